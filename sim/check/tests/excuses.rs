//! An excuse holds where its cause touched the message, and nowhere else.

use super::{Fixture, contrast_in, dead, flagged, plain, rules};
use crate::sim::check::Rule::*;
use crate::sim::check::{Excuse, Fate, Verdict};
use crate::sim::event_log::{Event, StoreFate};

/// A producer on `a` with these settings, a consumer with those, and one that hangs.
fn clients(destination: &str, producer: &str, consumer: &str) -> String {
    format!(
        "producers: [{{name: p, node: a, count: 9, to: '{destination}', {producer}}}]\n\
         consumers:\n  - {{name: c, node: a, from: '{destination}', {consumer}}}\n  \
         - {{name: hung, node: a, from: '{destination}', stalls: [{{at: 0}}]}}\n"
    )
}

const HUNG: usize = 1;

fn excuses(verdict: &Verdict) -> Vec<(Excuse, u64)> {
    verdict.tally.rules().filter(|(rule, _)| *rule != Links).flat_map(|(_, cases)| cases.excused.clone()).collect()
}

#[test]
fn a_gap_in_a_topic_needs_a_fault_on_its_path_and_for_a_persistent_message_a_long_one() {
    for (producer, fault, excuse) in [
        ("persistent: false", "for: 2s, cut: [a, b]", Some(Excuse::NotPersistent)),
        ("persistent: false", "for: 2s, cut: [b, c]", None),
        ("", "for: 9s, cut: [a, b]", None),
        ("", "for: 40s, degrade: {between: [a, b], loss: 60%}", Some(Excuse::Fault)),
        ("", "for: 40s, degrade: {between: [b, c], loss: 60%}", None),
    ] {
        let mut fixture = Fixture::of(&format!("{}faults: [{{at: 11s, {fault}}}]", clients("topic://t", producer, "")));
        let session = fixture.subscribe(0, "b");
        fixture.wait(1);
        let [_, second] = [fixture.send(0), fixture.send(0)];
        fixture.cross(second, ["a", "b"], &["b"]);
        fixture.consume(session, second);
        let verdict = fixture.sweep("a", &[]);
        assert_eq!(excuses(&verdict), Vec::from_iter(excuse.map(|it| (it, 1))), "{producer}, {fault}");
        assert_eq!(rules(&verdict), Vec::from_iter(excuse.is_none().then_some(NoLoss)), "{producer}, {fault}");
    }
}

#[test]
fn a_link_connects_again_only_after_a_fault_of_its_own_or_if_it_is_lossy() {
    for (setting, expected) in [
        ("", vec![Links]),
        ("faults: [{at: 5s, for: 3s, cut: [b, c]}]", vec![Links]),
        ("network: [{loss: 10%}]", vec![Links]),
        ("faults: [{at: 5s, for: 3s, cut: [a, b]}]", vec![]),
        ("network: [{between: [a, b], loss: 11%}]", vec![]),
    ] {
        let mut fixture = Fixture::of(&(clients("queue://q", "", "") + setting));
        fixture.connect("a", "b");
        assert_eq!(fixture.broken(), expected, "{setting}");
    }
}

#[test]
fn a_link_must_open_after_the_start_and_after_a_long_cut() {
    contrast_in(&clients("queue://q", "", ""), Links, |fixture, wrong| {
        fixture.log.events.retain(|(_, event)| !(wrong && matches!(event, Event::Opened { .. })));
    });
    contrast_in(
        &(clients("queue://q", "", "") + "faults: [{at: 5s, for: 20s, cut: [a, b]}]"),
        Links,
        |fixture, wrong| {
            fixture.wait(if wrong { 60 } else { 16 });
            fixture.connect("a", "b");
        },
    );
}

#[test]
fn only_a_full_limit_on_its_path_excuses_a_message_that_waits() {
    let clients = "producers:\n  - {name: p, node: a, count: 9, to: 'queue://limited', persistent: false}\n  \
                   - {name: on-b, node: b, count: 9, to: 'queue://limited', persistent: false, size: 1MiB, properties: {x: ['1']}}\n  \
                   - {name: on-c, node: c, count: 9, to: 'queue://limited', persistent: false, size: 1MiB, properties: {x: ['1']}}\n\
                   consumers: [{name: c, node: b, from: 'queue://limited', selector: 'x IS NULL'}]";
    for (filler, node, count, stuck) in [(1, "b", 2, 0), (1, "b", 1, 1), (2, "c", 2, 1)] {
        let mut fixture = Fixture::of(clients);
        fixture.subscribe(0, "b");
        let mut messages: Vec<_> = (0..count).map(|_| fixture.send(filler)).collect();
        messages.push(fixture.send(0));
        assert_eq!(fixture.sweep(node, &messages).count(Fate::Stuck), stuck, "{count} on {node}");
    }
}

#[test]
fn remove_after_and_a_lifetime_excuse_a_loss_only_once_they_have_passed() {
    for (topic, producer, excuse) in
        [("topic://fleeting", "", Excuse::EndedSubscription), ("topic://t", "lifetime: 150s", Excuse::Died)]
    {
        for (away, expected) in [(10, vec![NoLoss]), (70, vec![])] {
            let mut fixture = Fixture::of(&clients(topic, producer, "durable: true"));
            let session = fixture.subscribe(0, "a");
            fixture.then(Event::Left { session });
            fixture.send(0);
            fixture.wait(away);
            fixture.subscribe(0, "a");
            let verdict = fixture.sweep("a", &[]);
            assert_eq!(excuses(&verdict).contains(&(excuse, 1)), expected.is_empty());
            assert_eq!(rules(&verdict), expected, "{topic}");
        }
    }
}

#[test]
fn remove_after_ends_a_virtual_topics_queue_only_once_that_has_been_unused_for_so_long() {
    let clients = "producers: [{name: p, node: a, count: 9, to: 'topic://VirtualTopic.t'}]\n\
                   consumers: [{name: c, node: a, from: 'queue://Consumer.fleeting.VirtualTopic.t'}]";
    contrast_in(clients, NoLoss, |fixture, wrong| {
        let session = fixture.subscribe(0, "a");
        fixture.then(Event::Left { session });
        fixture.wait(if wrong { 10 } else { 70 });
        fixture.send(0);
    });
}

#[test]
fn a_wipe_costs_a_durable_subscription_only_what_lay_on_that_store() {
    for (crossed, wiped, fate) in
        [(true, "b", Fate::Wiped), (false, "a", Fate::Wiped), (true, "a", Fate::Lost), (false, "b", Fate::Lost)]
    {
        let mut fixture = Fixture::of(&clients("topic://t", "", "durable: true"));
        let session = fixture.subscribe(0, "b");
        fixture.then(Event::Left { session });
        let message = fixture.send(0);
        crossed.then(|| fixture.cross(message, ["a", "b"], &["b"]));
        fixture.restart(wiped, StoreFate::Wiped);
        let verdict = fixture.sweep("a", &[]);
        assert_eq!((verdict.fates.len(), verdict.count(fate)), (1, 1), "{crossed}, {wiped}: {:?}", verdict.fates);
    }
}

#[test]
fn a_durable_subscription_keeps_a_non_persistent_message_until_its_home_restarts() {
    contrast_in(&clients("topic://t", "persistent: false", "durable: true"), NoLoss, |fixture, wrong| {
        let session = fixture.subscribe(0, "a");
        fixture.then(Event::Left { session });
        fixture.send(0);
        fixture.restart(if wrong { "b" } else { "a" }, StoreFate::Kept);
    });
}

#[test]
fn a_store_that_is_set_aside_costs_only_what_its_stand_in_took() {
    contrast_in(&clients("queue://q", "", ""), NoLoss, |fixture, wrong| {
        wrong.then(|| fixture.send(0));
        fixture.restart("a", StoreFate::SetAside);
        fixture.send(0);
        fixture.restart("a", StoreFate::PutBack);
    });
}

#[test]
fn a_neighbours_restart_costs_only_what_waited_to_go_there() {
    contrast_in(&clients("queue://q", "persistent: false", ""), NoLoss, |fixture, wrong| {
        (!wrong).then(|| fixture.subscribe(0, "b"));
        fixture.send(0);
        fixture.restart("b", StoreFate::Kept);
    });
}

#[test]
fn a_topics_message_comes_to_a_later_connection_only_with_the_flag() {
    contrast_in(&clients("topic://t", "", ""), NoDuplicate, |fixture, wrong| {
        let (session, message) = (fixture.subscribe(0, "b"), fixture.send(0));
        fixture.write(message, ["a", "b"], &["b"], 100);
        fixture.consume(session, message);
        fixture.restart("b", StoreFate::Kept);
        let session = fixture.subscribe(0, "b");
        fixture.cross(message, ["a", "b"], &["b"]);
        fixture.consume_as(session, message, if wrong { plain } else { flagged });
    });
}

#[test]
fn a_topics_message_makes_one_dead_letter_for_each_subscription_that_refused_it() {
    contrast_in(&clients("topic://poison", "", "refuse: {every: 1}"), NoDuplicate, |fixture, wrong| {
        let (sessions, message) = ([fixture.subscribe(0, "a"), fixture.subscribe(HUNG, "a")], fixture.send(0));
        for (session, refusal) in sessions.into_iter().zip([true, !wrong]) {
            let delivery = fixture.deliver(session, message, plain);
            fixture.settle(delivery, refusal);
        }
        for session in sessions {
            fixture.consume_as(session, message, dead);
        }
    });
}

#[test]
fn neither_a_slow_subscriber_nor_a_delivery_elsewhere_hides_a_standstill() {
    contrast_in(&clients("topic://t", "", ""), NothingStuck, |fixture, wrong| {
        let [remote, local] = [fixture.subscribe(0, "b"), fixture.subscribe(HUNG, "a")];
        fixture.wait(5);
        let message = fixture.send(0);
        fixture.deliver(local, message, plain);
        fixture.wait(if wrong { 10 } else { 1 });
        fixture.cross(message, ["a", "b"], &["b"]);
        fixture.consume(remote, message);
    });
}

#[test]
fn a_fault_without_end_excuses_only_what_it_cuts_off() {
    for (fault, expected) in [("crash: c", vec![NothingStuck]), ("crash: a", vec![])] {
        let mut fixture = Fixture::of(&format!("{}faults: [{{at: 1s, {fault}}}]", clients("queue://q", "", "")));
        fixture.log.events.retain(|(_, event)| !matches!(event, Event::Finished { .. }));
        assert_eq!(fixture.broken(), expected, "a producer, {fault}");

        let clients = clients("topic://t", "", "durable: true");
        let mut fixture = Fixture::of(&format!("{clients}faults: [{{at: 20s, {fault}}}]"));
        fixture.subscribe(0, "b");
        let message = fixture.send(0);
        assert_eq!(rules(&fixture.sweep("b", &[message])), expected, "a durable subscription, {fault}");
    }
}

#[test]
fn a_stalled_consumer_excuses_only_its_own_groups() {
    let mut fixture = Fixture::of(&clients("queue://q", "groups: [one, other]", ""));
    let [_, hung] = [fixture.subscribe(0, "a"), fixture.subscribe(HUNG, "a")];
    let messages = [fixture.send(0), fixture.send(0), fixture.send(0)];
    fixture.deliver(hung, messages[0], plain);
    let fates: Vec<_> = fixture.sweep("a", &messages).fates.into_iter().map(|(_, fate)| fate).collect();
    assert_eq!(fates, [Fate::Waiting, Fate::Stuck, Fate::Waiting]);
}

#[test]
fn only_a_break_toward_its_target_lets_a_message_be_overtaken() {
    for (peer, expected) in [("c", vec![]), ("a", vec![Order])] {
        let mut fixture = Fixture::of(&format!(
            "producers: [{{name: p, node: b, count: 9, to: 'topic://t'}}]\n\
             consumers: [{{name: c, node: c, from: 'topic://t'}}]\n\
             faults: [{{at: 11s, for: 2s, cut: [b, {peer}]}}]"
        ));
        let session = fixture.subscribe(0, "c");
        let messages = [fixture.send(0), fixture.send(0)];
        fixture.wait(3);
        fixture.connect("b", peer);
        for message in messages.into_iter().rev() {
            fixture.cross(message, ["b", "c"], &["c"]);
            fixture.consume(session, message);
        }
        assert_eq!(fixture.broken(), expected, "{peer}");
    }
}

#[test]
fn a_topics_message_that_nobody_was_owed_has_a_fate_too() {
    let mut fixture = Fixture::of(&clients("topic://t", "", ""));
    fixture.send(0);
    assert_eq!(fixture.sweep("a", &[]).count(Fate::Unwanted), 1);
}
