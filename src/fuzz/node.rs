//! An engine with one client and at most one link, on a store in memory.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::base::identity::NodeName;
use crate::base::slab::SlabId;
use crate::base::time::{Monotonic, Now, Timestamp};
use crate::broker::api::{AckMode, Action, ClientKey, Command, ConsumerId, Output, SendOptions, Subscription};
use crate::engine::{Effect, Engine, Entropy, Event};
use crate::env::simulated_disk::SimulatedDisk;
use crate::mesh::LinkEffect;
use crate::mesh::wire::{ConnectionId, Frame};
use crate::message::{Head, Message, MessageId};
use crate::store::{self, Store};
use crate::topology::Topology;

const CLIENT: ClientKey = ClientKey(SlabId::at(0));
const CONNECTION: ConnectionId = ConnectionId(1);
const START: u64 = 1_700_000_000_000;

/// Enough for a write, and for what waited for it.
const TURNS: u64 = 3;
const TURN_MILLIS: u64 = 20;

static TOPOLOGY: LazyLock<Arc<Topology>> = LazyLock::new(|| {
    let text = "defaults: {store: {kind: memory}, limits: {memory: 16MiB}}\n\
                nodes: {a: {address: 'a:1'}, b: {address: 'b:1'}, c: {address: 'c:1'}}\n\
                links: [between: [a, b], between: [b, c]]\n\
                destinations: [{match: 'topic://t', history: 2}, {match: 'queue://small', memory_limit: 1KiB}]";
    Arc::new(Topology::parse(text, "".as_ref()).expect("the topology is valid"))
});

pub(super) struct Node {
    engine: Engine,
    store: Box<dyn Store>,
    millis: u64,
    /// What it has sent to its neighbour.
    pub(super) sent: Vec<Frame>,
}

impl Node {
    pub(super) fn new(name: &str) -> Self {
        let (seed, name) = (name.as_bytes()[0], NodeName::new(name));
        let (store, recovered) =
            store::open(Arc::new(SimulatedDisk::new(0)), &TOPOLOGY.nodes[&name].store, &name).unwrap();
        let engine = Engine::recover(&TOPOLOGY, &name, &recovered, &Entropy { store: [seed; 16], run: seed.into() });
        let mut node = Self { engine: engine.unwrap(), store, millis: 0, sent: Vec::new() };
        node.apply(Event::ClientOpened(CLIENT));
        node
    }

    /// A linked node that consumes from a topic and from a queue with its own name, and has sent a message to its
    /// peer's queue.
    pub(super) fn linked(name: &str, peer: &str) -> Self {
        let mut node = Self::new(name);
        node.act(Action::connect(name.into(), Some(name.into())));
        for (id, pattern, durable) in [(1, &*format!("queue://{name}"), None), (2, "topic://t", Some("d".into()))] {
            let subscription =
                Subscription { durable, ..Subscription::new(pattern.parse().unwrap(), AckMode::Auto, 10) };
            node.act(Action::Subscribe(ConsumerId(id), Box::new(subscription)));
        }
        node.send(&format!("queue://{peer}"));
        node.apply(Event::LinkUp(CONNECTION, NodeName::new(peer)));
        node
    }

    pub(super) fn sample(destination: &str) -> Message {
        let head =
            Head::new(MessageId { producer: "p".into(), sequence: 1 }, destination.parse().unwrap(), Timestamp(START));
        Message { head: Head { persistent: true, expires: Some(Timestamp(2 * START)), ..head }, body: "body".into() }
    }

    pub(super) fn send(&mut self, destination: &str) {
        self.act(Action::Send(Arc::new(Self::sample(destination)), SendOptions::default()));
    }

    fn act(&mut self, action: Action) {
        self.command(action.into());
    }

    pub(super) fn command(&mut self, command: Command) -> Vec<Output> {
        self.apply(Event::Commands(CLIENT, vec![command]))
    }

    pub(super) fn receive(&mut self, frame: Frame) {
        self.apply(Event::Frames(CONNECTION, vec![frame], Duration::from_millis(1)));
    }

    /// Closes the link, and advances the clock far enough for the node to clean up after it.
    pub(super) fn close_link(&mut self) {
        self.send("topic://t");
        self.apply(Event::LinkDown(CONNECTION));
        self.millis += 60_000;
        self.apply(Event::ClientEnded(CLIENT));
    }

    fn now(&self) -> Now {
        Now { monotonic: Monotonic(self.millis), wall: Timestamp(START + self.millis) }
    }

    fn apply(&mut self, event: Event) -> Vec<Output> {
        self.engine.apply(event, self.now());
        let mut outputs = Vec::new();
        for _ in 0..TURNS {
            self.millis += TURN_MILLIS;
            let mut requests = Vec::new();
            self.engine.end_turn(self.now(), |effect| match effect {
                Effect::Client(_, more) => outputs.extend(more),
                Effect::Link(LinkEffect::Send(_, frames)) => self.sent.extend(frames),
                Effect::Link(LinkEffect::Close(_)) | Effect::Answer(..) | Effect::Reload(_) => {}
                Effect::Store(request) => requests.push(request),
            });
            self.engine.check();
            for request in requests {
                self.engine.apply(Event::Store(request.perform(&mut *self.store).unwrap()), self.now());
            }
        }
        outputs
    }
}
