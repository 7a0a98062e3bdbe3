//! Subscribing, unsubscribing and acknowledging.

use super::*;

async fn settle(wire: &mut Wire, broker: &mut Broker, head: &str) -> Settlement {
    wire.write(format!("{head}\n\n\0")).await;
    match broker.next().await.action {
        Action::Settle(settlement) => settlement,
        other => panic!("not a settlement: {other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_has_patterns_a_mode_and_a_prefetch() {
    for (headers, patterns, mode, prefetch) in [
        ("/queue/a.*", &["queue://a.*"][..], AckMode::Auto, 1000),
        ("/topic/eu.>\nack:client", &["topic://eu.>"], AckMode::Cumulative, 32_766),
        ("/topic/a, /queue/b,/topic/a\nack:auto", &["topic://a", "queue://b"], AckMode::Auto, 1000),
        ("a\nack:client-individual\nactivemq.prefetchSize:2", &["queue://a"], AckMode::Individual, 2),
    ] {
        let (mut wire, mut broker) = connect("1.2").await;
        wire.write(format!("SUBSCRIBE\nid:1\ndestination:{headers}\n\n\0")).await;
        let Action::Subscribe(_, got) = broker.next().await.action else { panic!("not a subscription") };
        assert_eq!(got.patterns.iter().map(ToString::to_string).collect::<Vec<_>>(), patterns);
        assert_eq!((got.mode, got.prefetch), (mode, prefetch));
    }
}

#[tokio::test(start_paused = true)]
async fn a_1_0_client_needs_no_subscription_id() {
    let (mut wire, mut broker) = connect("1.0").await;
    wire.write("SUBSCRIBE\ndestination:/queue/a\nack:client\n\n\0SUBSCRIBE\ndestination:/queue/b\n\n\0").await;
    assert_eq!(broker.drain().await.len(), 2);
    broker.deliver(FIRST, sample(b""));
    let heard = wire.expect("MESSAGE").await;
    assert_eq!(["message-id", "subscription", "ack"].map(|name| heard.get(name)), [Some("ID:test:7"), None, None]);
    let named = settle(&mut wire, &mut broker, "ACK\nmessage-id:ID:test:7").await.delivery;
    assert!(matches!(named, DeliveryRef::AnyHolder(id) if id == sample(b"").head.id));
    wire.write("UNSUBSCRIBE\ndestination:/queue/b\n\n\0").await;
    assert!(matches!(broker.next().await.action, Action::Unsubscribe(ConsumerId(2))));
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_names_one_delivery_of_this_connection_or_none() {
    let (mut wire, mut broker) = subscribed("accept-version:1.2\n").await;
    wire.write("SUBSCRIBE\ndestination:/queue/a\nid:t\nack:client\n\n\0").await;
    broker.next().await;
    let mut ack = String::new();
    for (consumer, verb, outcome) in [(FIRST, "ACK", Outcome::Consumed), (ConsumerId(2), "NACK", Outcome::Refused)] {
        let tag = broker.deliver(consumer, sample(b""));
        ack = wire.expect("MESSAGE").await.get("ack").unwrap().into();
        let got = settle(&mut wire, &mut broker, &format!("{verb}\nid:{ack}\ncontent-length:9")).await;
        assert!(matches!(got.delivery, DeliveryRef::Tag(c, t) if (c, t, got.outcome) == (consumer, tag, outcome)));
    }
    for (headers, consumer) in
        [("id:ID\\ctest\\c7", None), ("message-id:ID\\ctest\\c7\nsubscription:t", Some(ConsumerId(2)))]
    {
        let named = settle(&mut wire, &mut broker, &format!("ACK\n{headers}")).await.delivery;
        assert!(matches!(named, DeliveryRef::Message(c, id) if c == consumer && id == sample(b"").head.id));
    }

    let (mut wire, mut broker) = broker.node.connect("accept-version:1.2\n").await;
    for name in [&ack, "nonsense", "ID\\ctest\\c7\nsubscription:t"] {
        let named = settle(&mut wire, &mut broker, &format!("ACK\nid:{name}")).await.delivery;
        assert!(matches!(named, DeliveryRef::Stale), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn unsubscribing_ends_delivery_and_frees_the_id_and_the_window() {
    let (mut wire, mut broker) = subscribed("accept-version:1.2\n").await;
    wire.write("UNSUBSCRIBE\nid:s\n\n\0SUBSCRIBE\nid:s\ndestination:b\n\n\0").await;
    assert!(matches!(broker.next().await.action, Action::Unsubscribe(FIRST)));
    assert!(matches!(broker.next().await.action, Action::Subscribe(ConsumerId(2), _)));
    let late = broker.deliver(FIRST, sample(b"late"));
    assert!(wire.is_quiet().await);
    broker.expect_withheld(late).await;
}

#[tokio::test(start_paused = true)]
async fn subscriptions_are_capped() {
    let (mut wire, mut broker) = connect("1.0").await;
    let subscribe = async {
        wire.write("SUBSCRIBE\ndestination:a\n\n\0".repeat(10_001)).await;
        wire.expect_error("limit of 10000 subscriptions").await;
    };
    assert_eq!(tokio::join!(biased; subscribe, broker.drain()).1.len(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_client_may_say_which_message_it_saw_last() {
    let (mut wire, mut broker) = subscribed("accept-version:1.2\n").await;
    let seen = broker.deliver(FIRST, sample(b"seen"));
    let ack = wire.expect("MESSAGE").await.get("ack").unwrap().to_owned();
    wire.write(format!("UNSUBSCRIBE\nid:s\nferrymq.last-seen:{ack}\n\n\0")).await;
    assert!(matches!(broker.next().await.action, Action::Close(FIRST, tag) if tag == seen));
    wire.write(format!("SUBSCRIBE\nid:s\ndestination:b\n\n\0UNSUBSCRIBE\nid:s\nferrymq.last-seen:{ack}\n\n\0")).await;
    wire.expect_error("ferrymq.last-seen").await;
}
