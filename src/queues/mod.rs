//! The messages that a node holds, by destination. No I/O happens here.
//!
//! A message waits in a queue until a taker claims it, and a claim ends with the message removed or put back.
//! This module keeps the store and the accounts in step with that, and knows nothing of consumers or links.

mod backlog;
mod dead;
mod paging;
mod positions;
mod recovery;
mod usage;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use self::backlog::{Backlog, Search};
pub(crate) use self::backlog::{Entry, Queued, Taker, Travel, Verdict};
use self::dead::Mortality;
pub(crate) use self::dead::{Cause, Dead};
use self::positions::Counter;
use self::recovery::Declared;
pub(crate) use self::usage::Usage;
use crate::identity::NodeName;
use crate::ledger::{Ledger, Table};
use crate::message::{DEFAULT_PRIORITY, Destination, Message, Pattern};
use crate::selector::Selector;
use crate::store::{Health, History, Op, Place, Position, QueueId};
use crate::time::{Moment, Now, Timestamp};
use crate::topology::{Limits, Policies, Policy};

/// How many dead messages one search takes out before it lets other work run.
const BURIALS_PER_SEARCH: usize = 1024;

/// A destination, for as long as this node has it open. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DestinationId(u64);

/// The consumers on another node that a message is on its way to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) node: NodeName,
    /// For a queue, the selector that those consumers share. A topic's copy serves every subscriber on the node.
    pub(crate) selector: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// A queue destination's own messages, for any consumer anywhere.
    Main,
    /// Messages that are passing through, or a topic's copies for another node.
    Outbox(Target),
    /// A topic's copies for one local subscriber. Never stored.
    Subscriber,
}

pub(crate) struct Queue {
    pub(crate) destination: DestinationId,
    role: Role,
    backlog: Backlog,
    mortality: Mortality,
    claimed: u64,
    declared: Declared,
    last_used: Moment,
}

pub(crate) struct DestinationState {
    pub(crate) name: Destination,
    pub(crate) policy: Policy,
    pub(crate) usage: Usage,
    pub(crate) dropped: u64,
    pub(crate) main: Option<QueueId>,
    pub(crate) outboxes: BTreeMap<Target, QueueId>,
    main_counter: Counter,
    /// One for all the other queues, so that the copies of a message have the same position in each.
    copy_counter: Counter,
    queue_count: usize,
    reaping: BTreeSet<QueueId>,
    touched: bool,
    alarm: Option<Moment>,
}

/// The right, and the duty, to remove a message or to put it back.
#[derive(Debug)]
#[must_use]
pub(crate) struct Claim {
    pub(crate) queue: QueueId,
    pub(crate) entry: Entry,
    expires: Option<Timestamp>,
    /// Kept only if the store does not have it.
    message: Option<Arc<Message>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    Ready(Position),
    /// The destination is touched when the search can go on.
    Later,
    Nothing,
}

pub(crate) struct Queues {
    pub(crate) ledger: Ledger,
    pub(crate) health: Health,
    limits: Limits,
    linked: bool,
    policies: Policies,
    usage: Usage,
    /// Randomly keyed, since clients choose the names: never iterate over it.
    ids: HashMap<Destination, DestinationId>,
    destinations: FxHashMap<DestinationId, DestinationState>,
    queues: FxHashMap<QueueId, Queue>,
    next_destination: u64,
    next_queue: u64,
    touched: VecDeque<DestinationId>,
    alarms: BTreeSet<(Moment, DestinationId)>,
    dead: VecDeque<Dead>,
}

impl Queue {
    pub(crate) fn is_empty(&self) -> bool {
        self.backlog.is_empty()
    }

    /// Of the messages that wait, unclaimed.
    pub(crate) fn waiting_cost(&self) -> u64 {
        self.backlog.cost()
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.claimed == 0 && self.is_empty()
    }

    /// When a message was last taken, or came to an empty queue.
    pub(crate) fn last_used(&self) -> Moment {
        self.last_used
    }

    /// The message that [`Next::Ready`] names.
    pub(crate) fn at(&self, position: Position) -> &Queued {
        self.backlog.get(position).expect("a message that is ready is in memory")
    }

    pub(crate) fn forget_takers(&mut self, gone: impl FnMut(&Taker) -> bool) {
        self.backlog.forget_takers(gone);
    }

    /// Call when the rights to messages may have changed hands: see [`Verdict::NotNow`].
    pub(crate) fn reconsider(&mut self) {
        self.backlog.reconsider();
    }
}

impl Queues {
    pub(crate) fn new(ledger: Ledger, limits: Limits, linked: bool, policies: Policies) -> Self {
        Self {
            ledger,
            health: Health::default(),
            limits,
            linked,
            policies,
            usage: Usage::default(),
            ids: HashMap::new(),
            destinations: FxHashMap::default(),
            queues: FxHashMap::default(),
            next_destination: 0,
            next_queue: 0,
            touched: VecDeque::new(),
            alarms: BTreeSet::new(),
            dead: VecDeque::new(),
        }
    }

    pub(crate) fn find(&self, name: &Destination) -> Option<DestinationId> {
        self.ids.get(name).copied()
    }

    pub(crate) fn destinations(&self) -> impl ExactSizeIterator<Item = (DestinationId, &DestinationState)> {
        self.destinations.iter().map(|(&id, state)| (id, state))
    }

    pub(crate) fn matching(&self, pattern: &Pattern) -> Vec<DestinationId> {
        match pattern.exact() {
            Some(name) => self.find(&name).into_iter().collect(),
            None => self.destinations().filter(|(_, state)| pattern.matches(&state.name)).map(|(id, _)| id).collect(),
        }
    }

    pub(crate) fn open(&mut self, name: &Destination) -> DestinationId {
        if let Some(id) = self.find(name) {
            return id;
        }
        self.next_destination += 1;
        let id = DestinationId(self.next_destination);
        let state = DestinationState {
            name: name.clone(),
            policy: self.policies.of(name),
            usage: Usage::default(),
            dropped: 0,
            main: None,
            outboxes: BTreeMap::new(),
            main_counter: Counter::default(),
            copy_counter: Counter::default(),
            queue_count: 0,
            reaping: BTreeSet::new(),
            touched: false,
            alarm: None,
        };
        self.ids.insert(name.clone(), id);
        self.destinations.insert(id, state);
        id
    }

    /// Forgets a destination that has no queue left.
    pub(crate) fn close(&mut self, id: DestinationId) {
        let state = self.destinations.remove(&id).expect("only an open destination is closed");
        assert_eq!(state.queue_count, 0, "a destination outlives its queues");
        self.ids.remove(&state.name);
        if state.touched {
            self.touched.retain(|touched| *touched != id);
        }
    }

    pub(crate) fn main(&mut self, id: DestinationId) -> QueueId {
        self[id].main.unwrap_or_else(|| self.create(id, Role::Main))
    }

    pub(crate) fn outbox(&mut self, id: DestinationId, target: &Target) -> QueueId {
        self[id].outboxes.get(target).copied().unwrap_or_else(|| self.create(id, Role::Outbox(target.clone())))
    }

    pub(crate) fn create(&mut self, destination: DestinationId, role: Role) -> QueueId {
        let id = QueueId(self.next_queue);
        self.next_queue += 1;
        self.create_as(id, destination, role);
        id
    }

    fn create_as(&mut self, id: QueueId, destination: DestinationId, role: Role) {
        let state = &mut self[destination];
        state.queue_count += 1;
        match &role {
            Role::Main => state.main = Some(id),
            Role::Outbox(target) => drop(state.outboxes.insert(target.clone(), id)),
            Role::Subscriber => {}
        }
        let (backlog, mortality, declared, last_used) = Default::default();
        self.queues.insert(id, Queue { destination, role, backlog, mortality, claimed: 0, declared, last_used });
    }

    /// Deletes a queue that has no claim on it and nothing in the store, with whatever waits in it.
    pub(crate) fn delete(&mut self, id: QueueId) {
        while let Some(index) = self.dead.iter().position(|dead| dead.claim.queue == id) {
            let dead = self.dead.remove(index).expect("it was just found");
            self.remove(dead.claim);
        }
        while let Search::Found(position) = self[id].backlog.search(&Taker::Consumer(u64::MAX), |_| Verdict::Take) {
            let (claim, _) = self.take(id, position, Moment::default());
            self.remove(claim);
        }
        let queue = self.queues.remove(&id).expect("only an existing queue is deleted");
        assert!(queue.is_unused(), "a queue outlives its claims and its stored messages");
        let state = &mut self[queue.destination];
        state.queue_count -= 1;
        match &queue.role {
            Role::Main => state.main = None,
            Role::Outbox(target) => drop(state.outboxes.remove(target)),
            Role::Subscriber => {}
        }
        if queue.declared != Declared::No {
            self.ledger.delete(Table::Queue, &id);
        }
    }

    fn counter(&mut self, id: QueueId) -> &mut Counter {
        let (destination, main) = (self[id].destination, self[id].role == Role::Main);
        let state = &mut self[destination];
        if main { &mut state.main_counter } else { &mut state.copy_counter }
    }

    /// Adds a message to the end of each of `queues`. If it is persistent, one write stores it for all of them.
    pub(crate) fn insert(
        &mut self,
        message: &Arc<Message>,
        queues: &[QueueId],
        history: History,
        travel: Travel,
        now: Moment,
    ) {
        let (cost, head) = (message.cost(), &message.head);
        let mut places = SmallVec::new();
        let mut copy_position = None;
        for &id in queues {
            let queue = &mut self[id];
            let (destination, main) = (queue.destination, queue.role == Role::Main);
            let stored = head.persistent && queue.role != Role::Subscriber;
            if queue.is_empty() {
                queue.last_used = now;
            }
            head.expires.into_iter().for_each(|expires| queue.mortality.watch(expires));
            let state = &mut self[destination];
            let priority = if state.policy.prioritized { head.priority } else { DEFAULT_PRIORITY };
            let position = if main {
                state.main_counter.next(priority)
            } else {
                *copy_position.get_or_insert_with(|| state.copy_counter.next(priority))
            };
            let entry = Entry { position, cost, stored, history };
            if stored {
                self.declare(id, head.expires.is_some());
                places.push(Place { queue: id, position });
            }
            if stored && !self.may_cache(id, cost) {
                self[id].backlog.insert_paged(&entry);
            } else {
                self.edit_backlog(id, |backlog| backlog.insert(Queued { entry, travel, message: Arc::clone(message) }));
            }
            self.account(destination, |usage| {
                usage.depth += 1;
                *if stored { &mut usage.stored } else { &mut usage.pinned } += cost;
            });
            self.touch(destination);
        }
        if !places.is_empty() {
            self.ledger.push(Op::Add { message: Arc::clone(message), history, places });
        }
    }

    /// Finds the first live message that `judge` wants, of those that `taker` has not turned down before.
    pub(crate) fn next(
        &mut self,
        id: QueueId,
        taker: &Taker,
        now: Now,
        mut judge: impl FnMut(&Queued) -> Verdict,
    ) -> Next {
        for _ in 0..BURIALS_PER_SEARCH {
            let Queue { backlog, mortality, .. } = &mut self[id];
            let mut cause = None;
            let search = backlog.search(taker, |queued| {
                cause = mortality.cause(queued, now.wall);
                if cause.is_some() { Verdict::Take } else { judge(queued) }
            });
            match (search, cause) {
                (Search::Found(position), Some(cause)) => self.bury(id, position, cause, now.moment),
                (Search::Found(position), None) => return Next::Ready(position),
                (Search::Nothing, _) => return Next::Nothing,
                (Search::Load(position), _) => {
                    self.request_page(id, position);
                    return Next::Later;
                }
                (Search::Paused, _) => break,
            }
        }
        self.touch(self[id].destination);
        Next::Later
    }

    /// Claims the message that [`Next::Ready`] names.
    pub(crate) fn take(&mut self, id: QueueId, position: Position, now: Moment) -> (Claim, Queued) {
        let queued = self.edit_backlog(id, |backlog| backlog.take(position)).expect("a ready message is in memory");
        let queue = &mut self[id];
        queue.claimed += 1;
        queue.last_used = now;
        let message = (!queued.entry.stored).then(|| Arc::clone(&queued.message));
        (Claim { queue: id, entry: queued.entry, expires: queued.message.head.expires, message }, queued)
    }

    /// Records that a consumer may have been given the message, or was not after all.
    pub(crate) fn count_deliveries(&mut self, claim: &mut Claim, change: i16) {
        let history = &mut claim.entry.history;
        history.deliveries = history.deliveries.saturating_add_signed(change);
        if claim.entry.stored {
            self.ledger.push(Op::Update { place: claim.place(), history: claim.entry.history });
        }
    }

    pub(crate) fn remove(&mut self, claim: Claim) {
        let Entry { cost, stored, .. } = claim.entry;
        let queue = &mut self[claim.queue];
        queue.claimed -= 1;
        let destination = queue.destination;
        self.account(destination, |usage| {
            usage.depth -= 1;
            let used = if stored { &mut usage.stored } else { &mut usage.pinned };
            *used = used.saturating_sub(cost);
        });
        if stored {
            self.ledger.push(Op::Remove { place: claim.place() });
        }
        self.touch(destination);
    }

    /// Returns a message to its old place in the order.
    pub(crate) fn put_back(&mut self, claim: Claim) {
        let queue = &mut self[claim.queue];
        queue.claimed -= 1;
        claim.expires.into_iter().for_each(|expires| queue.mortality.watch(expires));
        match claim.message {
            Some(message) => queue.backlog.insert(Queued { entry: claim.entry, travel: Travel::default(), message }),
            None => queue.backlog.insert_paged(&claim.entry),
        }
        let destination = queue.destination;
        self.touch(destination);
        self.reap_queue_later(claim.queue);
    }

    /// Asks for a destination to be looked at: something in it may be able to move.
    pub(crate) fn touch(&mut self, id: DestinationId) {
        if let Some(state) = self.destinations.get_mut(&id)
            && !std::mem::replace(&mut state.touched, true)
        {
            self.touched.push_back(id);
        }
    }

    /// Only the earliest request counts, so whoever still waits must ask again at each look.
    pub(crate) fn touch_at(&mut self, id: DestinationId, moment: Moment) {
        if self[id].alarm.is_none_or(|alarm| moment < alarm) {
            if let Some(later) = self[id].alarm.replace(moment) {
                self.alarms.remove(&(later, id));
            }
            self.alarms.insert((moment, id));
        }
    }

    pub(crate) fn touched_count(&self) -> usize {
        self.touched.len()
    }

    pub(crate) fn pop_touched(&mut self) -> Option<DestinationId> {
        let id = self.touched.pop_front()?;
        self[id].touched = false;
        Some(id)
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.alarms.first().map(|&(moment, _)| moment).into_iter().chain(self.ledger.deadline()).min()
    }

    pub(crate) fn ring_alarms(&mut self, now: Moment) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(moment, _)| *moment <= now) {
            self.alarms.pop_first();
            self.destinations.entry(id).and_modify(|state| state.alarm = None);
            self.touch(id);
        }
    }

    pub(crate) fn tick(&mut self, now: Now) {
        self.evict_idle(now.moment);
        self.begin_sweeps(now);
    }
}

impl Claim {
    fn place(&self) -> Place {
        Place { queue: self.queue, position: self.entry.position }
    }
}

macro_rules! index_by {
    ($id:ty, $output:ty, $map:ident) => {
        impl Index<$id> for Queues {
            type Output = $output;

            fn index(&self, id: $id) -> &$output {
                &self.$map[&id]
            }
        }

        impl IndexMut<$id> for Queues {
            fn index_mut(&mut self, id: $id) -> &mut $output {
                self.$map.get_mut(&id).expect("an id is dropped with what it names")
            }
        }
    };
}

index_by!(DestinationId, DestinationState, destinations);
index_by!(QueueId, Queue, queues);
