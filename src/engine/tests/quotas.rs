use super::*;

fn subscribing(number: u64, subscription: Subscription) -> Action {
    Action::Subscribe(ConsumerId(1000 + number), Box::new(subscription))
}

#[track_caller]
fn assert_limit(answer: Result<(), Error>, wanted: &str) {
    assert!(matches!(&answer, Err(Error::Limit { what, .. }) if what.starts_with(wanted)), "{answer:?}");
}

#[test]
fn subscriptions_are_counted_over_all_connections_by_their_size_and_reach() {
    let mut rig = Rig::new(&["subscriptions: 4, destinations: 30"], &[], "");
    let (one, other) = (rig.connect(A), rig.connect(A));
    let long = selector(&format!("a = '{}'", "x".repeat(1100)));
    rig.subscribe(one, Subscription { selector: long, ..to("queue://a") });
    rig.ask(other, Action::Manage(Management::AddProducer("p".into(), vec!["queue://a".parse().unwrap()]))).unwrap();
    assert_limit(rig.ask(other, subscribing(1, to("queue://a"))), "subscriptions");
    rig.hang_up(one);

    let open = |rig: &mut Rig, number| rig.ask(other, sending(message(&format!("queue://{number}"), 1), other, None));
    let wildcard = rig.connect(A);
    rig.subscribe(wildcard, to("queue://>"));
    (1..20).for_each(|number| open(&mut rig, number).unwrap());
    assert_limit(open(&mut rig, 20), "pairs");
    rig.hang_up(wildcard);
    (20..30).for_each(|number| open(&mut rig, number).unwrap());
    assert_limit(open(&mut rig, 30), "destinations");
}

#[test]
fn clients_that_never_read_hold_little_together_and_one_that_reads_gets_everything() {
    let mut rig = Rig::new(&["buffers: 1MiB"], &[], "");
    let deaf: Vec<_> = (0..20).map(|_| rig.consumer(A, to("topic://t"))).collect();
    deaf.iter().for_each(|consumer| rig.clients[consumer.client.0].deaf = true);
    let reader = rig.consumer(A, to("topic://t"));
    rig.send_all(A, 0..200, |number| message("topic://t", number).sized(4 * KIB).non_persistent());
    assert_eq!(numbers(&rig.drain(reader)), range(0..200));
    let unread: usize = deaf.iter().map(|&consumer| rig.take(consumer).len()).sum();
    assert!((100..200).contains(&unread), "{unread}");
}

#[test]
fn waiting_sends_first_hold_their_connections_and_then_are_refused() {
    let mut rig = Rig::new(&["buffers: 100KiB"], &[], "{match: 'queue://q', memory_limit: 1KiB, store_limit: 1KiB}");
    let mut offer = |number| {
        let client = rig.connect(A);
        let receipt = rig.offer(client, message("queue://q", number).sized(30 * KIB).non_persistent());
        rig.pass(10);
        (client, receipt)
    };
    // The first goes to the store, and fills it.
    let offers: Vec<_> = (0..10).map(&mut offer).collect();
    let held = |rig: &Rig| offers.iter().filter(|(client, _)| rig.clients[client.0].held).count();
    assert_eq!(held(&rig), 5);
    assert_limit(rig.wait_for(&offers[9].1), "bytes in sends");
    assert_eq!(rig.read(A, to("queue://q")), range(0..9));
    assert_eq!(held(&rig), 0);
}
