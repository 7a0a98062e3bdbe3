//! Each test gives a checker two event logs: one that keeps a rule, and one that differs only in breaking it.

mod excuses;
mod guarantees;
mod receiving;
mod sending;

use std::path::Path;
use std::time::Duration;

use super::{Rule, Verdict, judge};
use crate::base::identity::NodeName;
use crate::mesh::wire::{ConnectionId, FlowId, FlowKey, LaneId, Target};
use crate::sim::event_log::{Channel, DeliveryId, Event, EventLog, Label, MessageKey, Receipt, SessionId, StoreFate};
use crate::sim::index::IndexedRun;
use crate::sim::plan::Plan;
use crate::sim::scenario;

const MESH: &str = r#"
mesh: |
  nodes: {a: {address: "a:1"}, b: {address: "b:1"}, c: {address: "c:1"}}
  links: [{between: [a, b]}, {between: [b, c], exclude: ["queue://private"]}]
  destinations:
    - {match: "queue://small", memory_limit: 2MiB, store_limit: 1MiB}
    - {match: "queue://limited", memory_limit: 2MiB}
    - {match: "queue://urgent", prioritized: true}
    - {match: "queue://tight", send_timeout: 5s}
    - {match: "queue://poison", redelivery: {max: 1, delay: 2s}}
    - {match: "queue://split", forward_to: ["queue://one", {to: "queue://other", selector: "color = 'red'"}]}
    - {match: "topic://news", history: 2}
    - {match: "topic://fleeting", remove_after: 1m}
    - {match: "queue://Consumer.fleeting.>", remove_after: 1m}
    - {match: "topic://poison", redelivery: {max: 0}}
    - {match: "topic://ticks", slow_subscribers: drop, pending_limit: 2}
"#;

type Edit = fn(&mut Receipt);

/// A hand-written event log. Its links are up from the start, and its first event comes at 10 s.
struct Fixture {
    plan: Plan,
    log: EventLog,
    now: Duration,
    sessions: usize,
    messages: u32,
    transfers: u64,
    deliveries: usize,
}

fn channel(from: &str, to: &str) -> Channel {
    Channel { from: NodeName::new(from), to: NodeName::new(to), connection: ConnectionId(1) }
}

impl Fixture {
    fn of(clients: &str) -> Self {
        let (scenario, topology) = scenario::parse(&format!("{MESH}{clients}"), Path::new("fixture")).unwrap();
        let (plan, log, now) = (Plan::new(scenario, &topology), EventLog::default(), Duration::ZERO);
        let mut fixture = Self { plan, log, now, sessions: 0, messages: 0, transfers: 0, deliveries: 0 };
        fixture.connect("a", "b");
        fixture.connect("b", "c");
        (0..fixture.plan.scenario.producers.len()).for_each(|producer| fixture.then(Event::Finished { producer }));
        fixture.wait(10);
        fixture
    }

    fn then(&mut self, event: Event) {
        self.now += Duration::from_millis(1);
        self.log.events.push((self.now, event));
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    /// A session of the consumer, or of the sweeper that takes its place.
    fn open(&mut self, index: usize, sweeps: bool, node: &str) -> SessionId {
        let (session, consumer) = (SessionId(self.sessions), &self.plan.scenario.consumers[index]);
        let (durable, pattern) = (consumer.durable.then_some(index), consumer.from.0.clone());
        self.sessions += 1;
        let consumer = (!sweeps).then_some(index);
        self.then(Event::Subscribing { session, consumer, durable, node: NodeName::new(node), pattern });
        self.then(Event::Subscribed { session });
        session
    }

    fn subscribe(&mut self, consumer: usize, node: &str) -> SessionId {
        self.open(consumer, false, node)
    }

    /// Sends, and waits for no receipt.
    fn offer(&mut self, producer: usize, staged: bool, session: Option<SessionId>) -> MessageKey {
        self.messages += 1;
        let message = MessageKey { producer, number: self.messages, attempt: 0 };
        self.then(Event::Sent { message, node: (*self.plan.producers[producer].node).clone(), staged, session });
        message
    }

    fn send(&mut self, producer: usize) -> MessageKey {
        let message = self.offer(producer, false, None);
        self.then(Event::Confirmed { message });
        message
    }

    fn label(&self, message: MessageKey) -> Label {
        Label { message, firing: 0, destination: self.plan.producers[message.producer].to.0.clone() }
    }

    /// A transfer on a flow of its own for each target, which have been granted `credit`.
    fn write(&mut self, message: MessageKey, [from, to]: [&str; 2], targets: &[&str], credit: u64) {
        let (channel, producer) = (channel(from, to), self.plan.producers[message.producer].clone());
        self.transfers += 1;
        let mut flows = Vec::new();
        for (index, target) in (0..).zip(targets) {
            let (flow, target) =
                (FlowId(self.transfers * 10 + index), Target { node: NodeName::new(target), selector: None });
            let key = FlowKey { destination: producer.to.0.clone(), target, loan: false, overflow_only: false };
            self.then(Event::Wanted { channel: channel.clone(), flow, key });
            self.then(Event::Credited { channel: channel.clone(), flow, bytes: credit });
            flows.push((flow, None));
        }
        let (number, cost) = (self.transfers, producer.size.0);
        self.then(Event::Transfer {
            channel,
            label: self.label(message),
            lane: LaneId(0),
            number,
            cost,
            flows,
            served: Vec::new(),
        });
    }

    fn cross(&mut self, message: MessageKey, link: [&str; 2], targets: &[&str]) {
        self.write(message, link, targets, 1 << 20);
        let (channel, number) = (channel(link[0], link[1]), self.transfers);
        self.then(Event::Taken { channel, lane: LaneId(0), number, late: false });
    }

    fn hand_over(&mut self, session: SessionId, label: Label, edit: Edit) -> DeliveryId {
        let mut receipt = Receipt { id: String::new(), redelivered: false, count: 1, intact: true, dead_letter: false };
        edit(&mut receipt);
        self.then(Event::Delivered { session, label, receipt });
        self.deliveries += 1;
        DeliveryId(self.deliveries - 1)
    }

    fn deliver(&mut self, session: SessionId, message: MessageKey, edit: Edit) -> DeliveryId {
        self.hand_over(session, self.label(message), edit)
    }

    fn settle(&mut self, delivery: DeliveryId, refusal: bool) {
        self.then(Event::Settling { delivery, refusal });
        self.then(Event::Settled { delivery });
    }

    fn consume_as(&mut self, session: SessionId, message: MessageKey, edit: Edit) {
        let delivery = self.deliver(session, message, edit);
        self.settle(delivery, false);
    }

    /// Consumes the copy that went to another destination.
    fn consume_in(&mut self, session: SessionId, message: MessageKey, destination: &str) {
        let delivery =
            self.hand_over(session, Label { message, firing: 0, destination: destination.parse().unwrap() }, plain);
        self.settle(delivery, false);
    }

    fn consume(&mut self, session: SessionId, message: MessageKey) {
        self.consume_as(session, message, plain);
    }

    fn restart(&mut self, node: &str, store: StoreFate) {
        self.then(Event::NodeDown { node: NodeName::new(node), store });
        self.then(Event::NodeUp { node: NodeName::new(node) });
        for peer in if node == "b" { &["a", "c"][..] } else { &["b"] } {
            self.connect(node, peer);
        }
    }

    fn connect(&mut self, one: &str, other: &str) {
        self.then(Event::Opened { channel: channel(one, other) });
        self.then(Event::Opened { channel: channel(other, one) });
    }

    /// Ends the run after a long pause, with a sweep that finds these messages on this node. The sweeper takes the
    /// first consumer's place.
    fn sweep(mut self, node: &str, found: &[MessageKey]) -> Verdict {
        self.wait(100);
        self.then(Event::Sweep);
        let sweeper = self.open(0, true, node);
        found.iter().for_each(|&message| self.consume(sweeper, message));
        judge(&IndexedRun::new(&self.plan, &self.log, self.now))
    }

    fn broken(self) -> Vec<Rule> {
        rules(&self.sweep("a", &[]))
    }
}

fn rules(verdict: &Verdict) -> Vec<Rule> {
    verdict.by_rule().into_keys().collect()
}

fn plain(_: &mut Receipt) {}

fn flagged(receipt: &mut Receipt) {
    (receipt.redelivered, receipt.count) = (true, 2);
}

fn dead(receipt: &mut Receipt) {
    receipt.dead_letter = true;
}

/// Plays a case twice: it must break `rule` when played with `true`, and nothing when played with `false`.
#[track_caller]
fn contrast_in(clients: &str, rule: Rule, play: impl Fn(&mut Fixture, bool)) {
    for (wrong, expected) in [(false, vec![]), (true, vec![rule])] {
        let mut fixture = Fixture::of(clients);
        play(&mut fixture, wrong);
        let verdict = fixture.sweep("a", &[]);
        assert_eq!(rules(&verdict), expected, "told with {wrong}: {:?}", verdict.violations);
    }
}
