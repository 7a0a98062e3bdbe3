//! Producers and consumers on one node, in no protocol's terms. No I/O happens here.

pub(crate) mod api;
mod audience;
mod consumer;
mod demand;
mod dispatch;
mod publish;
mod redelivery;
mod session;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use self::api::{Action, Command, ConsumerId, Output, Refusal, SessionId, Tag};
use self::audience::Audience;
pub(crate) use self::audience::Rivals;
use self::demand::Tally;
pub(crate) use self::demand::{Demand, Elsewhere, News, RemoteDemand, Round, Route, Seniority};
pub(crate) use self::publish::Arrival;
use self::publish::Parked;
use self::session::{Phase, Session};
use crate::identity::NodeName;
use crate::message::{Destination, Kind, PatternMap};
use crate::queues::{Claim, DestinationId, Queues};
use crate::status::DestinationStatus;
use crate::time::{Moment, Now};

/// Clients can open no more than this on one node.
const MAX_DESTINATIONS: usize = 200_000;

pub(crate) struct Broker {
    pub(crate) queues: Queues,
    pub(crate) ignored_acks: u64,
    /// Messages and topic copies that were discarded, in all.
    pub(crate) dropped: u64,
    name: NodeName,
    sessions: FxHashMap<SessionId, Session>,
    client_ids: BTreeSet<SmolStr>,
    /// Sessions with output that has not left.
    speaking: Vec<SessionId>,
    subscribers: PatternMap<BTreeSet<(SessionId, ConsumerId)>>,
    audiences: FxHashMap<DestinationId, Audience>,
    demand: Tally,
    announced: Round,
    parked: BTreeMap<DestinationId, VecDeque<Parked>>,
    orphaned_bytes: u64,
    redeliveries: BTreeMap<(Moment, u64), Claim>,
    /// Destinations that have been looked at since idle ones were last closed.
    recent: FxHashSet<DestinationId>,
    last_serial: u64,
}

impl Broker {
    pub(crate) fn new(name: NodeName, queues: Queues) -> Self {
        Self {
            queues,
            ignored_acks: 0,
            dropped: 0,
            name,
            sessions: FxHashMap::default(),
            client_ids: BTreeSet::new(),
            speaking: Vec::new(),
            subscribers: PatternMap::default(),
            audiences: FxHashMap::default(),
            demand: Tally::default(),
            announced: Round::default(),
            parked: BTreeMap::new(),
            orphaned_bytes: 0,
            redeliveries: BTreeMap::new(),
            recent: FxHashSet::default(),
            last_serial: 0,
        }
    }

    fn session(&mut self, id: SessionId) -> &mut Session {
        self.sessions.get_mut(&id).expect("a command comes from a live session")
    }

    fn note_write(&mut self, id: SessionId) {
        self.session(id).written = self.queues.ledger.latest();
    }

    pub(crate) fn begin_session(&mut self, id: SessionId) {
        self.sessions.insert(id, Session::default());
    }

    pub(crate) fn end_session(&mut self, id: SessionId) {
        if !self.sessions.contains_key(&id) {
            return;
        }
        self.leave(id);
        let mut session = self.sessions.remove(&id).expect("it was just found");
        while let Some(unflushed) = session.pop_flushed(Tag(u64::MAX)) {
            unflushed.claim.into_iter().for_each(|claim| self.queues.put_back(claim));
        }
        if session.parked > 0 {
            self.orphan_parked(id);
        }
    }

    fn leave(&mut self, id: SessionId) {
        for consumer in self.sessions[&id].consumers.keys().copied().collect::<Vec<_>>() {
            self.unsubscribe(id, consumer);
        }
        if let Some(client_id) = self.session(id).client_id.take() {
            self.client_ids.remove(&client_id);
        }
    }

    pub(crate) fn execute(&mut self, id: SessionId, commands: Vec<Command>, elsewhere: &mut impl Elsewhere, now: Now) {
        for command in commands {
            let Some(session) = self.sessions.get(&id) else { return };
            if matches!(session.phase, Phase::Open)
                || matches!(command.action, Action::Flushed(_) | Action::Withheld(_))
            {
                self.execute_one(id, command, elsewhere, now);
            }
        }
        self.attend(id);
    }

    fn execute_one(&mut self, id: SessionId, command: Command, elsewhere: &mut impl Elsewhere, now: Now) {
        let charge = command.cost();
        let Command { action, confirm } = command;
        let mut round = None;
        let result = match action {
            Action::Connect { client_id } => self.connect(id, client_id),
            Action::Send(message) => match self.open_for_client(&message.head.destination) {
                Ok(to) => return self.send(to, Parked { session: id, message, confirm, charge }, elsewhere, now),
                Err(refusal) => Err(refusal),
            },
            Action::Subscribe(consumer, subscription) => {
                // What is published after the confirmation must arrive, and a topic keeps nothing for later.
                if confirm.is_some() && subscription.patterns.iter().any(|pattern| pattern.kind() == Kind::Topic) {
                    round = Some(self.demand.await_round());
                }
                self.subscribe(id, consumer, *subscription, elsewhere)
            }
            Action::Unsubscribe(consumer) => Ok(self.unsubscribe(id, consumer)),
            Action::Settle(settlement) => Ok(self.settle(id, &settlement, now.moment)),
            Action::Flushed(through) => Ok(self.flushed(id, through)),
            Action::Withheld(tag) => Ok(self.take_back(id, tag)),
            Action::Disconnect => {
                self.leave(id);
                self.session(id).phase = Phase::Leaving(confirm);
                return;
            }
        };
        let session = self.sessions.get_mut(&id).expect("a command comes from a live session");
        match result {
            Ok(()) => session.confirm(confirm, round, &mut self.queues.ledger),
            Err(refusal) => {
                session.answer(Output::Refused(confirm, refusal), self.queues.ledger.hurry(session.written), None)
            }
        }
        session.owe(charge);
    }

    fn connect(&mut self, id: SessionId, client_id: Option<SmolStr>) -> Result<(), Refusal> {
        if let Some(client_id) = &client_id
            && !self.client_ids.insert(client_id.clone())
        {
            return Err(Refusal::ClientIdInUse(client_id.clone()));
        }
        self.session(id).client_id = client_id;
        Ok(())
    }

    /// Follows up on whatever was just done for a session.
    fn attend(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if session.is_drained()
            && let Phase::Leaving(confirm) = &mut session.phase
        {
            let confirm = confirm.take();
            session.confirm(confirm, None, &mut self.queues.ledger);
            session.answer(Output::Closed, self.queues.ledger.hurry(session.written), None);
            session.phase = Phase::Left;
        }
        session.list(id, &mut self.speaking);
    }

    /// Opens a destination, with the wildcard consumers that match it.
    pub(crate) fn open(&mut self, name: &Destination) -> DestinationId {
        self.queues.find(name).unwrap_or_else(|| {
            let id = self.queues.open(name);
            for (session, consumer) in self.subscribers.matching(name).flatten().copied().collect::<Vec<_>>() {
                self.attach(id, session, consumer);
            }
            self.recent.insert(id);
            id
        })
    }

    fn open_for_client(&mut self, name: &Destination) -> Result<DestinationId, Refusal> {
        match self.queues.find(name) {
            Some(id) => Ok(id),
            None if self.queues.destinations().len() < MAX_DESTINATIONS => Ok(self.open(name)),
            None => Err(Refusal::Limit { what: "destinations on one node", limit: MAX_DESTINATIONS }),
        }
    }

    /// Forgets the topics, and the queues passed through, that nothing has used since the last call.
    pub(crate) fn close_idle(&mut self, in_use: impl Fn(DestinationId) -> bool) -> Vec<DestinationId> {
        self.sessions.values_mut().for_each(Session::shrink);
        let recent = std::mem::take(&mut self.recent);
        let unused = self.queues.destinations().filter(|(id, state)| {
            let mut attachments = self.audiences.get(id).into_iter().flat_map(|audience| &audience.attachments);
            let bare = state.usage.depth == 0 && state.main.is_none() && state.outboxes.is_empty();
            bare && !recent.contains(id)
                && !self.parked.contains_key(id)
                && !in_use(*id)
                && attachments.all(|attachment| attachment.incidental)
        });
        let unused: Vec<_> = unused.map(|(id, _)| id).collect();
        for &id in &unused {
            for attachment in self.audiences.remove(&id).unwrap_or_default().attachments {
                let consumer = self.session(attachment.session).consumers.get_mut(&attachment.consumer);
                consumer.expect("an attachment's consumer is live").destinations.remove(&id);
                self.queues.delete(attachment.queue);
            }
            self.queues.close(id);
        }
        unused
    }

    pub(crate) fn take_news(&mut self) -> News {
        self.demand.take_news()
    }

    /// The mesh knows this node's demand as of `round`, or has had its time to learn it.
    pub(crate) fn announced(&mut self, round: Round) {
        self.announced = round;
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.redeliveries.keys().next().map(|&(due, _)| due).into_iter().chain(self.queues.deadline()).min()
    }

    pub(crate) fn ring_alarms(&mut self, now: Moment) {
        self.redeliver_due(now);
        self.queues.ring_alarms(now);
    }

    /// Hands over the outputs that wait for nothing any more.
    pub(crate) fn release_outputs(&mut self, mut send: impl FnMut(SessionId, Vec<Output>)) {
        for id in std::mem::take(&mut self.speaking) {
            if let Some(session) = self.sessions.get_mut(&id) {
                let outputs = session.release(self.announced, &self.queues.ledger);
                session.list(id, &mut self.speaking);
                if !outputs.is_empty() {
                    send(id, outputs);
                }
            }
        }
    }

    pub(crate) fn destination_status(&self) -> Vec<DestinationStatus> {
        let status = self.queues.destinations().map(|(id, state)| DestinationStatus {
            name: state.name.to_string(),
            depth: state.usage.depth,
            consumers: self.audiences.get(&id).map_or(0, |audience| audience.attachments.len() as u64),
            dropped: state.dropped,
        });
        let mut status: Vec<_> = status.collect();
        status.sort_by(|one, other| one.name.cmp(&other.name));
        status
    }
}
