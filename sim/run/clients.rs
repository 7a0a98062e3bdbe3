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

use super::consumer::consume;
use super::nodes::CLIENT_PORT;
use super::producer::produce;
use super::recorder::Recorder;
use crate::identity::NodeName;
use crate::message::Destination;
use crate::protocol::stomp::client::{Client, ClientError};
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
        let consumers = (0..plan.scenario.consumers.len()).map(|index| {
            clients
                .task(async move |clients| consume(clients, Some(index), &clients.plan.scenario.consumers[index]).await)
        });
        let producers = (0..plan.scenario.producers.len()).map(|index| {
            clients.task(async move |clients| {
                produce(clients, index).await;
                clients.recorder.record(Event::Finished { producer: index });
                clients.producing.update(|count| count - 1);
            })
        });
        clients.replace_all(world, consumers.chain(producers).collect());
        clients
    }

    /// Replaces the scenario's clients by a consumer of each of these queues.
    pub(super) fn sweep(self: &Rc<Self>, world: &World, queues: impl IntoIterator<Item = (NodeName, Destination)>) {
        let sweepers = queues.into_iter().map(|(node, queue)| {
            let sweeper = Consumer::new("the sweeper".to_owned(), node.into(), Parsed((&queue).into()));
            let sweeper = Consumer { prefetch: SWEEPER_PREFETCH, ..sweeper };
            self.task(async move |clients| consume(clients, None, &sweeper).await)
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
    pub(super) async fn connect(&self, node: &NodeName) -> Option<Client> {
        if let Ok(stream) = self.network.connect(node, CLIENT_PORT)
            && let Ok(Ok(client)) = tokio::time::timeout(FAREWELL, Client::connect(Box::new(stream), &[])).await
        {
            return Some(client);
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
