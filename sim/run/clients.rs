//! The scenario's clients, which run outside the nodes, and what they have in common.

use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::task::coop::unconstrained;
use tokio::time::Instant;

use super::consumer::{Role, consume};
use super::line::Line;
use super::nodes::CLIENT_PORT;
use super::producer::produce;
use super::recorder::Recorder;
use crate::identity::NodeName;
use crate::message::Pattern;
use crate::protocol::stomp::client::{Client, ClientError, Headers};
use crate::sim::history::{Event, MessageKey};
use crate::sim::plan::Plan;
use crate::sim::scenario::{Consumer, Parsed};
use crate::sim::world::{Network, World};

/// How long a client that is leaving a node waits for its receipts.
pub(super) const FAREWELL: Duration = Duration::from_secs(5);

/// The pause before a client tries again to connect.
const RETRY: Duration = Duration::from_millis(100);

const SWEEPER_PREFETCH: u32 = 1000;

type Task = Pin<Box<dyn Future<Output = ()>>>;

/// Where messages may be left when a scenario ends.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hoard {
    Queue(Pattern),
    /// The subscription of the consumer with this index.
    Durable(usize),
}

pub(super) struct Clients {
    pub(super) plan: Plan,
    pub(super) recorder: Recorder,
    network: Network,
    /// The start of the run, on the clients' clock.
    origin: OnceCell<Instant>,
    producing: Cell<usize>,
    /// Dropping it ends the clients.
    leash: Cell<Option<oneshot::Sender<()>>>,
}

impl Clients {
    pub(super) fn start(world: &World, plan: &Plan, recorder: &Recorder) -> Rc<Self> {
        let clients = Rc::new(Self {
            plan: plan.clone(),
            recorder: recorder.clone(),
            network: world.network().clone(),
            origin: OnceCell::new(),
            producing: Cell::new(plan.scenario.producers.len()),
            leash: Cell::default(),
        });
        let consumers = plan.scenario.consumers.iter().enumerate().map(|(index, consumer)| {
            let role = Role { consumer: Some(index), durable: consumer.durable.then_some(index) };
            clients.task(async move |clients| consume(clients, role, &clients.plan.scenario.consumers[index]).await)
        });
        let producers = (0..plan.scenario.producers.len())
            .map(|index| clients.task(async move |clients| produce(clients, index).await));
        clients.replace_all(world, consumers.chain(producers).collect());
        clients
    }

    /// Replaces the scenario's clients by a sweeper in each of these places.
    pub(super) fn sweep(self: &Rc<Self>, world: &World, places: impl IntoIterator<Item = (NodeName, Hoard)>) {
        let sweepers = places.into_iter().map(|(node, hoard)| {
            let (pattern, durable) = match hoard {
                Hoard::Queue(queue) => (queue, None),
                Hoard::Durable(index) => (self.plan.scenario.consumers[index].from.0.clone(), Some(index)),
            };
            let sweeper = Consumer {
                prefetch: SWEEPER_PREFETCH,
                // With another selector, it would be another subscription.
                selector: durable.and_then(|index| self.plan.scenario.consumers[index].selector.clone()),
                ..Consumer::new("the sweeper".to_owned(), node.into(), Parsed(pattern))
            };
            self.task(async move |clients| consume(clients, Role { consumer: None, durable }, &sweeper).await)
        });
        self.replace_all(world, sweepers.collect());
    }

    fn task(self: &Rc<Self>, client: impl AsyncFnOnce(&Self) + 'static) -> Task {
        let clients = self.clone();
        Box::pin(async move { client(&clients).await })
    }

    /// The clients share one tokio task, and always take their turns in the same order. The order in which they are
    /// woken will not do: a dying node drops its connections in the order of tokio's task ids, which are counted
    /// across all the runs of a process.
    fn replace_all(&self, world: &World, mut tasks: Vec<Task>) {
        let (leash, released) = oneshot::channel();
        self.leash.set(Some(leash));
        let take_turns = poll_fn(move |context| {
            tasks.retain_mut(|task| task.as_mut().poll(context).is_pending());
            Poll::<()>::Pending
        });
        world.spawn(async move {
            tokio::select! {
                biased;
                _ = released => {}
                () = unconstrained(take_turns) => {}
            }
        });
    }

    pub(super) fn finish(&self, producer: usize) {
        self.recorder.record(Event::Finished { producer });
        self.producing.update(|count| count - 1);
    }

    pub(super) fn producers_are_done(&self) -> bool {
        self.producing.get() == 0
    }

    pub(super) fn now(&self) -> Duration {
        self.origin.get_or_init(Instant::now).elapsed()
    }

    pub(super) async fn sleep_until(&self, time: Duration) {
        if time > self.now() {
            tokio::time::sleep(time - self.now()).await;
        }
    }

    /// Fails, after a pause, if the node does not serve.
    pub(super) async fn connect(&self, node: &NodeName, headers: Headers<'_>) -> Option<Line<'_>> {
        if let Ok(stream) = self.network.connect(node, CLIENT_PORT)
            && let Ok(Ok(client)) = tokio::time::timeout(FAREWELL, Client::connect(Box::new(stream), headers)).await
        {
            return Some(Line::new(client, &self.recorder));
        }
        tokio::time::sleep(RETRY).await;
        None
    }

    pub(super) async fn disconnected(&self, client: &str, error: &ClientError) {
        self.recorder.record(match error {
            ClientError::Malformed(_) => Event::Broke { cause: format!("{client} found that {error}") },
            _ => Event::Disconnected { client: client.to_owned(), cause: error.to_string() },
        });
        tokio::time::sleep(RETRY).await;
    }
}

/// Differs from message to message, and from place to place within one, so that any mix-up shows.
pub(super) fn body(message: MessageKey, size: u64) -> Bytes {
    let stamp = (message.producer as u64) << 32 | u64::from(message.number);
    let mut body = vec![0; size as usize];
    for (place, word) in (0_u64..).zip(body.chunks_mut(8)) {
        word.copy_from_slice(&(stamp ^ (place << 40)).to_le_bytes()[..word.len()]);
    }
    body.into()
}
