//! G1 to G7, with clients that only send and acknowledge.

use super::{Edit, Fixture, contrast_in, flagged, plain, rules};
use crate::sim::check::Fate;
use crate::sim::check::Rule::{self, *};
use crate::sim::event_log::{Event, StoreFate};

const CLIENTS: &str = r#"
producers:
  - {name: orders, node: a, to: "queue://orders", count: 99}
  - {name: prices, node: a, to: "topic://prices", count: 99}
  - {name: private, node: b, to: "queue://private", count: 99}
  - {name: small, node: a, to: "queue://small", count: 99, size: 1MiB, persistent: false}
consumers:
  - {name: any-queue, node: b, from: "queue://>"}
  - {name: ticker, node: b, from: "topic://prices"}
  - {name: hung, node: b, from: "queue://>", stalls: [{at: 0}]}
"#;

const ORDERS: usize = 0;
const PRICES: usize = 1;
const PRIVATE: usize = 2;
const SMALL: usize = 3;
const ANY_QUEUE: usize = 0;
const TICKER: usize = 1;
const HUNG: usize = 2;

fn fixture(more: &str) -> Fixture {
    Fixture::of(&format!("{CLIENTS}{more}"))
}

#[track_caller]
fn contrast(rule: Rule, play: impl Fn(&mut Fixture, bool)) {
    contrast_in(CLIENTS, rule, play);
}

#[test]
fn a_confirmed_message_that_is_nowhere_is_lost_unless_its_own_store_was_wiped() {
    contrast(NoLoss, |fixture, wrong| {
        let session = fixture.subscribe(ANY_QUEUE, "b");
        let message = fixture.send(ORDERS);
        fixture.cross(message, ["a", "b"], &["b"]);
        fixture.then(Event::Left { session });
        fixture.restart(if wrong { "a" } else { "b" }, StoreFate::Wiped);
    });
}

#[test]
fn wiping_a_receiver_does_not_excuse_what_it_never_acknowledged() {
    let mut fixture = fixture("");
    fixture.subscribe(ANY_QUEUE, "b");
    let message = fixture.send(ORDERS);
    fixture.write(message, ["a", "b"], &["b"], 100);
    fixture.restart("b", StoreFate::Wiped);
    assert_eq!(fixture.broken(), [NoLoss]);
}

#[test]
fn a_restart_excuses_only_a_non_persistent_message() {
    contrast(NoLoss, |fixture, wrong| {
        fixture.send(if wrong { ORDERS } else { SMALL });
        fixture.restart("a", StoreFate::Kept);
    });
    let mut fixture = fixture("");
    fixture.send(SMALL);
    assert_eq!(fixture.broken(), [NoLoss]);
}

#[test]
fn a_changed_body_is_a_loss_and_a_needless_dead_letter_is_stuck() {
    let edits: [(Rule, Edit); 2] = [(NoLoss, |it| it.intact = false), (NothingStuck, |it| it.dead_letter = true)];
    for (rule, edit) in edits {
        contrast(rule, |fixture, wrong| {
            let (session, message) = (fixture.subscribe(ANY_QUEUE, "a"), fixture.send(ORDERS));
            fixture.consume_as(session, message, if wrong { edit } else { plain });
        });
    }
}

#[test]
fn a_repeat_needs_the_flag_an_unconfirmed_acknowledgement_and_a_holder_that_is_gone() {
    for fault in ["unflagged", "confirmed", "held"] {
        contrast(NoDuplicate, |fixture, wrong| {
            let has = |this| wrong && fault == this;
            let [first, second] = [fixture.subscribe(ANY_QUEUE, "a"), fixture.subscribe(ANY_QUEUE, "a")];
            let message = fixture.send(ORDERS);
            if has("confirmed") {
                fixture.consume(first, message);
            } else {
                fixture.deliver(first, message, plain);
            }
            if !has("held") {
                fixture.then(Event::Left { session: first });
            }
            fixture.consume_as(second, message, if has("unflagged") { plain } else { flagged });
        });
    }
}

#[test]
fn a_replaced_leaders_late_delivery_is_the_first_of_the_two() {
    for fault in ["unflagged", "confirmed"] {
        contrast(NoDuplicate, |fixture, wrong| {
            let has = |this| wrong && fault == this;
            let (old, message) = (fixture.subscribe(ANY_QUEUE, "a"), fixture.send(ORDERS));
            fixture.restart("a", StoreFate::Kept);
            let new = fixture.subscribe(ANY_QUEUE, "a");
            fixture.consume_as(new, message, if has("unflagged") { plain } else { flagged });
            let late = fixture.deliver(old, message, plain);
            if has("confirmed") {
                fixture.settle(late, false);
            }
        });
    }
}

#[test]
fn after_a_wipe_a_repeat_must_be_flagged() {
    contrast(NoDuplicate, |fixture, wrong| {
        let (session, message) = (fixture.subscribe(ANY_QUEUE, "b"), fixture.send(ORDERS));
        fixture.write(message, ["a", "b"], &["b"], 100);
        fixture.consume(session, message);
        fixture.restart("b", StoreFate::Wiped);
        let session = fixture.subscribe(ANY_QUEUE, "b");
        fixture.cross(message, ["a", "b"], &["b"]);
        fixture.consume_as(session, message, if wrong { plain } else { flagged });
    });
}

#[test]
fn a_topic_message_reaches_each_subscription_once() {
    contrast(NoDuplicate, |fixture, wrong| {
        let sessions = [fixture.subscribe(TICKER, "a"), fixture.subscribe(TICKER, "a")];
        let message = fixture.send(PRICES);
        sessions.iter().chain(wrong.then_some(&sessions[0])).for_each(|&session| fixture.consume(session, message));
    });
}

#[test]
fn what_the_sweep_finds_was_stuck_only_if_a_consumer_with_room_could_be_reached() {
    for (producer, consumer, faults, fate) in [
        (ORDERS, ANY_QUEUE, "", Fate::Stuck),
        (ORDERS, HUNG, "", Fate::Waiting),
        (PRIVATE, ANY_QUEUE, "", Fate::Waiting),
        (ORDERS, ANY_QUEUE, "faults: [{at: 1s, cut: [b, c]}]", Fate::Waiting),
    ] {
        let mut fixture = fixture(faults);
        fixture.subscribe(consumer, "c");
        let message = fixture.send(producer);
        let verdict = fixture.sweep(if producer == ORDERS { "a" } else { "b" }, &[message]);
        assert_eq!((verdict.fates.len(), verdict.count(fate)), (1, 1));
        assert_eq!(rules(&verdict).contains(&NothingStuck), fate == Fate::Stuck);
    }
}

#[test]
fn a_producer_that_waits_for_no_backlog_is_stuck() {
    contrast(NothingStuck, |fixture, wrong| {
        fixture.log.events.retain(|(_, event)| !(wrong && matches!(event, Event::Finished { producer: ORDERS })));
    });
}

#[test]
fn a_transfer_needs_a_consumer_whose_demand_may_still_be_believed() {
    contrast(OnlyOnDemand, |fixture, wrong| {
        let session = fixture.subscribe(ANY_QUEUE, "b");
        fixture.then(Event::Left { session });
        fixture.wait(if wrong { 10 } else { 0 });
        let message = fixture.send(ORDERS);
        fixture.cross(message, ["a", "b"], &["b"]);
        let session = fixture.subscribe(ANY_QUEUE, "b");
        fixture.consume(session, message);
    });
}

#[test]
fn a_transfer_keeps_to_the_filters() {
    contrast(OnlyOnDemand, |fixture, wrong| {
        let to = if wrong { "c" } else { "a" };
        let (session, message) = (fixture.subscribe(ANY_QUEUE, to), fixture.send(PRIVATE));
        fixture.cross(message, ["b", to], &[to]);
        fixture.consume(session, message);
    });
}

#[test]
fn a_topic_message_crosses_a_link_once() {
    contrast(OnlyOnDemand, |fixture, wrong| {
        let sessions = [fixture.subscribe(TICKER, "b"), fixture.subscribe(TICKER, "c")];
        let message = fixture.send(PRICES);
        ["b", "c"].chunks(if wrong { 1 } else { 2 }).for_each(|targets| fixture.cross(message, ["a", "b"], targets));
        fixture.cross(message, ["b", "c"], &["c"]);
        for session in sessions {
            fixture.consume(session, message);
        }
    });
}

#[test]
fn only_a_message_that_was_redelivered_or_in_doubt_may_be_overtaken() {
    for excuse in ["redelivered", "in doubt"] {
        contrast(Order, |fixture, wrong| {
            let has = |this| !wrong && excuse == this;
            let session = fixture.subscribe(ANY_QUEUE, "b");
            let [first, second] = [fixture.send(ORDERS), fixture.send(ORDERS)];
            fixture.cross(second, ["a", "b"], &["b"]);
            fixture.consume(session, second);
            if has("in doubt") {
                fixture.write(first, ["a", "b"], &["b"], 100)
            } else {
                fixture.cross(first, ["a", "b"], &["b"])
            }
            fixture.consume_as(session, first, if has("redelivered") { flagged } else { plain });
        });
    }
}

#[test]
fn a_backlog_may_not_hold_up_another_destination() {
    contrast(Isolation, |fixture, wrong| {
        let ticker = fixture.subscribe(TICKER, "a");
        let backlogged = fixture.send(ORDERS);
        fixture.wait(5);
        let message = fixture.send(PRICES);
        fixture.wait(if wrong { 10 } else { 1 });
        fixture.consume(ticker, message);
        let session = fixture.subscribe(ANY_QUEUE, "a");
        fixture.consume(session, backlogged);
    });
}

#[test]
fn a_transfer_may_not_overdraw_its_flow() {
    contrast(BoundedMemory, |fixture, wrong| {
        let (session, message) = (fixture.subscribe(ANY_QUEUE, "b"), fixture.send(ORDERS));
        fixture.write(message, ["a", "b"], &["b"], if wrong { 99 } else { 100 });
        fixture.consume(session, message);
    });
}

#[test]
fn a_node_may_not_draw_far_more_than_it_passes_on() {
    contrast(BoundedMemory, |fixture, wrong| {
        let session = fixture.subscribe(ANY_QUEUE, "b");
        let mut messages = Vec::new();
        for _ in 0..if wrong { 12 } else { 4 } {
            messages.push(fixture.send(SMALL));
            fixture.cross(messages[messages.len() - 1], ["a", "b"], &["b"]);
        }
        for message in messages {
            fixture.consume(session, message);
        }
    });
}

#[test]
fn producers_must_wait_at_the_memory_limit_or_without_a_consumer_at_both_limits() {
    for (is_read, most) in [(true, 3), (false, 4)] {
        contrast(BoundedMemory, |fixture, wrong| {
            let early = is_read.then(|| fixture.subscribe(ANY_QUEUE, "a"));
            let messages: Vec<_> = (0..most + usize::from(wrong)).map(|_| fixture.send(SMALL)).collect();
            let session = early.unwrap_or_else(|| fixture.subscribe(ANY_QUEUE, "a"));
            for message in messages {
                fixture.consume(session, message);
            }
        });
    }
}

#[test]
fn a_panic_fails_the_run() {
    contrast(NoCrash, |fixture, wrong| {
        fixture.then(if wrong { Event::Broke { cause: "a panic".into() } } else { Event::Finished { producer: 0 } });
    });
}

#[test]
fn each_expectation_can_be_met_and_missed() {
    for (expectation, met, missed) in [
        ("delivered: {within: X}", "3s", "1s"),
        ("relinked: {within: X}", "1s", "1ms"),
        ("latency: {of: orders, at_most: X}", "3s", "1s"),
        ("latency: {of: orders, to: X, at_most: 3s}", "any-queue", "hung"),
        ("consumed: {by: any-queue, at_least: X}", "1", "2"),
        ("crossed: {from: a, to: b, at_most: X}", "1", "0"),
        ("backlog: {node: b, at_most: X}", "1", "0"),
        ("connections: {between: [a, b], at_most: X}", "1", "0"),
        ("dead_lettered: {at_least: X}", "0", "1"),
    ] {
        for (value, expected) in [(met, vec![]), (missed, vec![Expectation])] {
            let mut fixture = fixture(&format!("expect: [{{{}}}]", expectation.replace('X', value)));
            let (session, message) = (fixture.subscribe(ANY_QUEUE, "b"), fixture.send(ORDERS));
            fixture.cross(message, ["a", "b"], &["b"]);
            fixture.wait(2);
            fixture.consume(session, message);
            assert_eq!(fixture.broken(), expected, "{expectation} with {value}");
        }
    }
}

#[test]
fn throughput_counts_from_the_start_of_the_producer() {
    // 1 MiB by the twelfth second.
    for (rate, expected) in [("690kbit", vec![]), ("710kbit", vec![Expectation])] {
        let mut fixture = fixture(&format!("expect: [{{throughput: {{of: small, at_least: {rate}}}}}]"));
        let (session, message) = (fixture.subscribe(ANY_QUEUE, "a"), fixture.send(SMALL));
        fixture.wait(2);
        fixture.consume(session, message);
        assert_eq!(fixture.broken(), expected, "{rate}");
    }
}

#[test]
fn the_trace_hash_covers_each_event_and_its_time() {
    let hash = |wait, edit| {
        let mut fixture = fixture("");
        let (session, message) = (fixture.subscribe(ANY_QUEUE, "a"), fixture.send(ORDERS));
        fixture.wait(wait);
        fixture.deliver(session, message, edit);
        fixture.log.trace_hash()
    };
    assert_eq!(hash(0, plain), hash(0, plain));
    assert_ne!(hash(0, plain), hash(1, plain));
    assert_ne!(hash(0, plain), hash(0, flagged));
}
