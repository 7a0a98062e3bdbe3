//! Moves all that an ActiveMQ broker holds to a node: its scheduled jobs, its durable subscriptions and its queues.
//!
//! The broker gives up each thing only after the node has confirmed it, and the node recognizes what it gets twice. So a
//! run can stop anywhere, and the next one goes on from there.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use smol_str::{SmolStr, format_smolstr};
use tokio::time::{Instant, sleep, timeout};

use super::super::client::{Client, ClientError, Failover};
use super::super::codec::commands::{ConsumerInfo, RemoveSubscriptionInfo};
use super::super::moved::{self, MOVER};
use super::super::names;
use super::super::network::is_of_bridge;
use super::backlog::{self, Backlog};
use super::probe::{Probe, destination, request};
use super::{Bridge, ConnectionPair, Endpoint, Interruption, LOGIN_TIME_LIMIT, Route, Side, jobs};
use crate::message::{JOB_ID, Kind, Pattern, Value};
use crate::protocol::node_info::NODE_ID_PREFIX;

const SCHEDULER: &str = "ActiveMQ.Scheduler.Management";
const ACTION: &str = "AMQ_SCHEDULER_ACTION";

/// A backlog is taken to have ended after this long without an old message. The broker is then asked if it has.
const QUIET: Duration = Duration::from_secs(1);

/// The time for new subscriptions on the node to become known to the brokers that it is linked to.
const ANNOUNCING_TIME: Duration = Duration::from_secs(3);

const IN_USE: &str = "its client is still connected to the broker";

/// What has become of one thing that the broker held.
pub(crate) struct Outcome {
    pub(crate) what: String,
    pub(crate) moved: u64,
    /// Why it, or some of it, is still on the broker.
    pub(crate) left: Option<String>,
}

pub(crate) struct Mover<'a, C> {
    /// Opens a socket to one side.
    contact: C,
    nonce: u64,
    connections: u64,
    /// Counts the messages that the node has confirmed.
    moved: &'a AtomicU64,
}

fn refusal(side: Side, cause: &str) -> Interruption {
    Interruption { side, cause: cause.into(), refused: true }
}

fn at_source(error: impl Into<ClientError>) -> Interruption {
    Side::Source.lost(error.into())
}

fn at_target(error: ClientError) -> Interruption {
    Side::Target.lost(error)
}

fn topics_of(durable: &ConsumerInfo) -> Option<Pattern> {
    Pattern::new(Kind::Topic, durable.destination.as_ref()?.name.as_deref()?).ok()
}

fn describe(durable: &ConsumerInfo) -> String {
    let (key, topic) = (backlog::key_of(durable), durable.destination.as_deref().map(names::shown));
    format!("subscription {} of {} to {}", key.name, key.client_id, topic.unwrap_or_default())
}

impl<'a, C: AsyncFn(Side) -> Result<Endpoint<'a>, Interruption>> Mover<'a, C> {
    /// `nonce` is random.
    pub(crate) fn new(contact: C, nonce: u64, moved: &'a AtomicU64) -> Self {
        Self { contact, nonce, connections: 0, moved }
    }

    /// Jobs come first, because one that fires meanwhile adds to a queue or a subscription.
    pub(crate) async fn run(&mut self, mut report: impl FnMut(Outcome)) -> Result<(), Interruption> {
        self.check_sides().await?;
        report(self.move_jobs().await?);
        self.move_durables(&mut report).await?;
        report(self.move_queues().await?);
        Ok(())
    }

    /// An older node would publish one subscription's backlog to all the topic's subscribers.
    async fn check_sides(&self) -> Result<(), Interruption> {
        for side in [Side::Source, Side::Target] {
            let greeting = timeout(LOGIN_TIME_LIMIT, Client::greet((self.contact)(side).await?.0)).await;
            let (.., info) = greeting.unwrap_or(Err(ClientError::Handshake)).map_err(|error| side.lost(error))?;
            let is_node = info.broker.and_then(|id| id.value.clone()).is_some_and(|id| id.starts_with(NODE_ID_PREFIX));
            match (side, is_node) {
                (Side::Source, true) => {
                    return Err(refusal(side, "it is a node, whose messages `ferrymq drain` moves"));
                }
                (Side::Target, false) => return Err(refusal(side, "it is not a FerryMQ node of this version")),
                _ => {}
            }
        }
        Ok(())
    }

    /// `None` if a subscriber is using the client id.
    async fn connect_as(&mut self, side: Side, client_id: Option<&SmolStr>) -> Result<Option<Client>, Interruption> {
        self.connections += 1;
        let id = format_smolstr!("{MOVER}-{:016x}-{}", self.nonce, self.connections);
        let (stream, login) = (self.contact)(side).await?;
        let client = Client::connect(stream, id.clone(), client_id.cloned().unwrap_or(id), login, Failover::No);
        match timeout(LOGIN_TIME_LIMIT, client).await.unwrap_or(Err(ClientError::Handshake)) {
            Err(error) if error.is_class("InvalidClientIDException") => Ok(None),
            outcome => outcome.map(Some).map_err(|error| side.lost(error)),
        }
    }

    async fn connect(&mut self, side: Side) -> Result<Client, Interruption> {
        self.connect_as(side, None).await?.ok_or_else(|| refusal(side, "it refuses the client id"))
    }

    async fn probe(&mut self, side: Side) -> Result<Probe, Interruption> {
        self.connect(side).await.map(Probe::new)
    }

    async fn source_clock(&mut self) -> Result<i64, Interruption> {
        let mut probe = self.probe(Side::Source).await?;
        let time = probe.clock().await.map_err(at_source)?;
        probe.client.close().await.map_err(at_source).map(|()| time)
    }

    /// Runs a bridge until the backlog has ended, and returns how many messages it has moved.
    async fn bridge(&mut self, source: Client, from: Pattern, backlog: Backlog) -> Result<u64, Interruption> {
        let (target, before) = (self.connect(Side::Target).await?, self.moved.load(Ordering::Relaxed));
        let route = Route { queues: vec![from], selector: None, idle_limit: QUIET };
        let nonce = self.nonce.wrapping_add(self.connections);
        let mut bridge = Bridge { backlog: Some(backlog), ..Bridge::new(route, nonce, self.moved) };
        bridge.run(ConnectionPair::new(source, target), std::future::pending()).await?;
        Ok(bridge.moved() - before)
    }
}

/// Scheduled jobs.
impl<'a, C: AsyncFn(Side) -> Result<Endpoint<'a>, Interruption>> Mover<'a, C> {
    async fn move_jobs(&mut self) -> Result<Outcome, Interruption> {
        let (started, clock) = (Instant::now(), self.source_clock().await?);
        let (mut remover, mut target) = (self.probe(Side::Source).await?, self.probe(Side::Target).await?);
        let (mut list, mut moved) = (self.list_jobs().await?, 0);
        while let Some(job) = list.take().await.map_err(at_source)?
            && let Some(id) = jobs::id_of(&job).map_err(at_source)?
        {
            let now = clock + started.elapsed().as_millis() as i64;
            let Some(message) = jobs::rescheduled(job, &id, now).map_err(at_source)? else { continue };
            target.send(message).await.map_err(at_target)?;
            let properties = [(ACTION, Value::String("REMOVE".into())), (JOB_ID, Value::String(id))];
            remover.send(request(destination(Kind::Topic, SCHEDULER), &properties)).await.map_err(at_source)?;
            self.moved.fetch_add(1, Ordering::Relaxed);
            moved += 1;
        }
        let (mut check, mut left) = (self.list_jobs().await?, 0);
        while let Some(job) = check.take().await.map_err(at_source)?
            && jobs::id_of(&job).map_err(at_source)?.is_some()
        {
            left += 1;
        }
        for mut probe in [remover, list, check] {
            probe.client.close().await.map_err(at_source)?;
        }
        let left = (left > 0).then(|| format!("{left} are new, or have no timestamp to tell when they are due"));
        Ok(Outcome { what: "scheduled messages".into(), moved, left })
    }

    /// A connection that receives the jobs, and then a message that is no job.
    async fn list_jobs(&mut self) -> Result<Probe, Interruption> {
        let mut probe = self.probe(Side::Source).await?;
        let queue = probe.create_temporary_queue().await.map_err(at_source)?;
        let mut browse = request(destination(Kind::Topic, SCHEDULER), &[(ACTION, Value::String("BROWSE".into()))]);
        browse.fields.reply_to = Some(queue.clone());
        for message in [browse, request(queue.clone(), &[("end", Value::Bool(true))])] {
            probe.send(message).await.map_err(at_source)?;
        }
        probe.listen(ConsumerInfo { destination: Some(queue.into()), ..ConsumerInfo::default() });
        Ok(probe)
    }
}

/// Durable subscriptions.
impl<'a, C: AsyncFn(Side) -> Result<Endpoint<'a>, Interruption>> Mover<'a, C> {
    async fn list_durables(&mut self) -> Result<Vec<ConsumerInfo>, Interruption> {
        let mut probe = self.probe(Side::Source).await?;
        let mut list = probe.durable_subscriptions().await.map_err(at_source)?;
        list.sort_by_key(backlog::key_of);
        probe.client.close().await.map_err(at_source).map(|()| list)
    }

    /// Each subscription is on the node before it leaves the broker, so that no message falls between the two.
    async fn move_durables(&mut self, report: &mut impl FnMut(Outcome)) -> Result<(), Interruption> {
        let is_bridges = |durable: &ConsumerInfo| durable.subscription.as_deref().is_none_or(is_of_bridge);
        let mut ready = Vec::new();
        for durable in self.list_durables().await?.into_iter().filter(|durable| !is_bridges(durable)) {
            match self.prepare(&durable).await? {
                Ok(topics) => ready.push((durable, topics)),
                Err(cause) => report(Outcome { what: describe(&durable), moved: 0, left: Some(cause.into()) }),
            }
        }
        if ready.is_empty() {
            return Ok(());
        }
        sleep(ANNOUNCING_TIME).await;
        let (until, all) = (self.source_clock().await?, self.list_durables().await?);
        let forwarded = Vec::from_iter(all.iter().filter(|durable| is_bridges(durable)).filter_map(topics_of));
        for (durable, topics) in ready {
            let is_linked = forwarded.iter().any(|pattern| pattern.covers(&topics));
            let before = self.moved.load(Ordering::Relaxed);
            let left = self.move_durable(&durable, &topics, until, is_linked).await?.err().map(Into::into);
            report(Outcome { what: describe(&durable), moved: self.moved.load(Ordering::Relaxed) - before, left });
        }
        Ok(())
    }

    /// Makes the subscription on the node, unless it is there. The inner error says why it stays on the broker.
    async fn prepare(&mut self, durable: &ConsumerInfo) -> Result<Result<Pattern, &'static str>, Interruption> {
        let (key, Some(topics)) = (backlog::key_of(durable), topics_of(durable)) else {
            return Ok(Err("a node has no durable subscription to a composite topic"));
        };
        let Some(mut source) = self.connect_as(Side::Source, Some(&key.client_id)).await? else {
            return Ok(Err(IN_USE));
        };
        source.close().await.map_err(at_source)?;
        // Subscribing would delete the backlog of one that has another selector. An expired message finds out harmlessly.
        let mut test =
            request(destination(Kind::Topic, topics.name().replace(['*', '>'], "x")), &moved::address_to(&key));
        (test.fields.expiration, test.fields.received_by_bridge, test.fields.broker_in_time) = (1, true, 1);
        match self.probe(Side::Target).await?.send(test).await {
            Err(error) if error.is_class("InvalidDestinationException") => {}
            outcome => return outcome.map(|()| Ok(topics)).map_err(at_target),
        }
        let Some(client) = self.connect_as(Side::Target, Some(&key.client_id)).await? else {
            return Ok(Err("its client is connected to the node, and has not subscribed there"));
        };
        let mut target = Probe::new(client);
        target.subscribe(backlog::resuming(durable, ConsumerInfo::default())).await.map_err(at_target)?;
        target.client.close().await.map_err(at_target).map(|()| Ok(topics))
    }

    /// What the broker receives after `until` reaches the node by their link, if they have one.
    async fn move_durable(
        &mut self,
        durable: &ConsumerInfo,
        topics: &Pattern,
        until: i64,
        is_linked: bool,
    ) -> Result<Result<(), &'static str>, Interruption> {
        let (key, backlog) = (backlog::key_of(durable), || Backlog::new(until, Some(durable.clone())));
        loop {
            let Some(client) = self.connect_as(Side::Source, Some(&key.client_id)).await? else {
                return Ok(Err(IN_USE));
            };
            let mut check = Probe::new(client);
            check.subscribe(backlog().consumer(ConsumerInfo::default())).await.map_err(at_source)?;
            let next = check.pull(durable.destination.clone()).await.map_err(at_source)?;
            check.client.close().await.map_err(at_source)?;
            let Some(mut source) = self.connect_as(Side::Source, Some(&key.client_id)).await? else {
                return Ok(Err(IN_USE));
            };
            match next.map(|message| message.fields.broker_in_time <= until) {
                Some(true) => _ = self.bridge(source, topics.clone(), backlog()).await?,
                Some(false) if !is_linked => {
                    return Ok(Err("messages keep coming, and no link takes them to the node"));
                }
                _ => {
                    let (base, connection) = (source.request(), Some(Arc::new(source.connection())));
                    let (subscription, client_id) = (Some(key.name), Some(key.client_id));
                    let info = RemoveSubscriptionInfo { base, connection, subscription, client_id };
                    source.queue(&info);
                    source.answer(info.base.id).await.map_err(at_source)?;
                    return source.close().await.map_err(at_source).map(Ok);
                }
            }
        }
    }
}

/// Queues.
impl<'a, C: AsyncFn(Side) -> Result<Endpoint<'a>, Interruption>> Mover<'a, C> {
    async fn move_queues(&mut self) -> Result<Outcome, Interruption> {
        let (until, all) = (self.source_clock().await?, Pattern::new(Kind::Queue, ">").expect("a valid pattern"));
        let mut moved = 0;
        loop {
            let source = self.connect(Side::Source).await?;
            let (count, left) =
                (self.bridge(source, all.clone(), Backlog::new(until, None)).await?, self.count_queued(until).await?);
            moved += count;
            if left == 0 || count == 0 {
                let left = (left > 0).then(|| format!("{left} are held by consumers, or by prepared transactions"));
                return Ok(Outcome { what: "queues".into(), moved, left });
            }
        }
    }

    /// Browses all queues. The broker marks the end only if it has a queue, and then only that of one.
    async fn count_queued(&mut self, until: i64) -> Result<u64, Interruption> {
        let (mut browser, mut count) = (self.probe(Side::Source).await?, 0);
        let destination = Some(destination(Kind::Queue, ">").into());
        browser.listen(ConsumerInfo { browser: true, destination, ..ConsumerInfo::default() });
        let mut deadline = Instant::now() + QUIET;
        while let Ok(taken) = tokio::time::timeout_at(deadline, browser.take()).await {
            if taken.map_err(at_source)?.is_some_and(|message| message.fields.broker_in_time <= until) {
                (count, deadline) = (count + 1, Instant::now() + QUIET);
            }
        }
        browser.client.close().await.map_err(at_source).map(|()| count)
    }
}
