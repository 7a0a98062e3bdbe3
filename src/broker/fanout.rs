//! Works out the destinations that one send reaches: composites, `forward_to` and virtual topics.
//!
//! This happens once, on the node where the client sent. Each destination gets one copy, however many paths lead to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

use super::api::{Bridged, Error};
use super::destinations::{Durables, VirtualQueues};
use super::schedule;
use crate::base::time::Timestamp;
use crate::context::{Context, DestinationId};
use crate::demand::{DurableKey, selects};
use crate::message::{Destination, Head, Message, Pattern, Resend, VISITED_BROKERS, Value};
use crate::queues::Subqueues;
use crate::topology::Policy;

/// How many destinations one send may reach.
const MAX_COPIES: usize = 10_000;

/// A message as its producer addressed it.
#[derive(Clone)]
pub(super) struct Publish {
    pub(super) message: Arc<Message>,
    /// The other parts of a composite destination.
    pub(super) also: Vec<Destination>,
    pub(super) bridged: Option<Bridged>,
    /// The hidden queue of the one durable subscription that gets it. Such a send is in no transaction.
    pub(super) subscription: Option<Box<Destination>>,
}

/// One destination's copy of a [`Publish`].
pub(super) struct RoutedCopy {
    pub(super) destination: DestinationId,
    pub(super) message: Arc<Message>,
    /// If set, the copy is a job: it waits until this time, and is routed further only then.
    pub(super) due: Option<Timestamp>,
    /// A consumer may have seen it before, as on the broker that a bridge took it from.
    pub(super) redelivered: bool,
    /// It is dropped unless a consumer selects it as it is posted.
    pub(super) selective: bool,
}

pub(super) type Copies = SmallVec<[RoutedCopy; 1]>;

/// A destination that a send passes.
struct Reached {
    name: Destination,
    /// It keeps a copy, and does not only forward.
    keeps: bool,
    /// See [`RoutedCopy::selective`].
    selective: bool,
    /// The index of the destination that forwarded to this one. `None` if the producer named this one.
    from: Option<usize>,
}

/// The destinations that a send passes, by name. The caller opens each, and then asks for its copy.
pub(super) struct Fanout {
    message: Arc<Message>,
    reached: Vec<Reached>,
    due: Option<Timestamp>,
    redelivered: bool,
}

impl Publish {
    /// For a message that the node sends itself, to the one destination in its head.
    pub(super) fn of(message: Message) -> Self {
        Self { message: Arc::new(message), also: Vec::new(), bridged: None, subscription: None }
    }

    /// For a message of a backlog that is being moved here. The subscription may also have had it through a bridge, so
    /// it is marked as those are, by which the subscriber's node drops the second copy.
    pub(super) fn for_subscription(
        cx: &Context,
        durables: &Durables,
        key: &DurableKey,
        mut message: Arc<Message>,
        bridged: Option<Bridged>,
    ) -> Result<Self, Error> {
        let collects = |hidden: &Destination| Pattern::visible_of(hidden).matches(&message.head.destination);
        let hidden = durables.readable_queues(cx, key).into_iter().find(collects);
        let hidden = hidden.ok_or_else(|| Error::NoSuchDurable(key.name.clone()))?;
        let head = &mut Arc::make_mut(&mut message).head;
        head.set_property(VISITED_BROKERS, Value::String("".into()));
        head.resend = Resend::ById;
        Ok(Self { message, also: Vec::new(), bridged, subscription: Some(Box::new(hidden)) })
    }

    pub(super) fn is_redelivered(&self) -> bool {
        self.bridged.is_some_and(|bridged| bridged.redelivered)
    }

    /// The memory that it takes before it is routed.
    pub(super) fn cost(&self) -> u64 {
        let also = self.also.iter().map(|to| size_of::<Destination>() + to.name().len());
        self.message.cost() + also.sum::<usize>() as u64
    }

    /// The usual case, which needs no [`Fanout`]: a new message goes at once to one open destination, and no further.
    pub(super) fn sole_destination(&self, queues: &Subqueues) -> Option<DestinationId> {
        let head = &self.message.head;
        if !self.also.is_empty() || self.subscription.is_some() || self.is_redelivered() || schedule::is_job(head) {
            return None;
        }
        queues
            .find(&head.destination)
            .filter(|&id| queues[id].policy.forwarding.is_none() && !queues[id].policy.feeds_queues)
    }
}

pub(super) fn cost_of(copies: &[RoutedCopy]) -> u64 {
    copies.iter().map(|copy| copy.message.cost()).sum()
}

impl Fanout {
    pub(super) fn new(
        cx: &Context,
        queues: &Subqueues,
        virtual_queues: &VirtualQueues,
        publish: &Publish,
    ) -> Result<Self, Error> {
        let Publish { message, also, bridged, .. } = publish;
        let (first, redelivered) = (&message.head.destination, publish.is_redelivered());
        // A job is traced too, so that one that could never be sent is refused while its producer can still be told.
        let mut reached = trace(cx, queues, virtual_queues, message, also)?;
        // A queue that keeps what it forwards has already made its copies at the bridge's source. They arrive separately.
        let is_copied = |bridged: Bridged| bridged.is_copied || cx.policies().namings_of(first).next().is_none();
        if bridged.is_some_and(is_copied) && also.is_empty() && reached[0].keeps {
            reached.truncate(1);
        }
        let Some((job, due)) = schedule::hold(message, cx.now.wall)? else {
            return Ok(Self { message: Arc::clone(message), reached, due: None, redelivered });
        };
        let mut seen = BTreeSet::new();
        let addressed = [first].into_iter().chain(also).filter(|&name| seen.insert(name));
        let reached: Vec<_> =
            addressed.map(|name| Reached { name: name.clone(), keeps: true, selective: false, from: None }).collect();
        check_size(cx, &job, reached.len())?;
        Ok(Self { message: Arc::new(job), reached, due: Some(due), redelivered })
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Destination> {
        self.reached.iter().map(|reached| &reached.name)
    }

    /// The copy for the destination at `index` in [`Self::names`], unless that only forwards.
    pub(super) fn copy(&self, cx: &Context, index: usize, destination: DestinationId) -> Option<RoutedCopy> {
        let Reached { name, keeps: true, selective, from } = &self.reached[index] else { return None };
        let message = if *name == self.message.head.destination {
            Arc::clone(&self.message)
        } else {
            let sources = std::iter::successors(*from, |&source| self.reached[source].from);
            let mut copy = self.message.redirected(name.clone());
            note_sources(cx, &mut copy.head, &self.message.head, sources.map(|source| &self.reached[source].name));
            Arc::new(copy)
        };
        Some(RoutedCopy { destination, message, due: self.due, redelivered: self.redelivered, selective: *selective })
    }
}

/// Whether a job, once it is due, would pass only destinations that `allows` accepts.
pub(super) fn stays_within(
    cx: &Context,
    queues: &Subqueues,
    virtual_queues: &VirtualQueues,
    job: &Message,
    allows: impl Fn(&Destination) -> bool,
) -> bool {
    trace(cx, queues, virtual_queues, job, &[]).is_ok_and(|reached| reached.iter().all(|it| allows(&it.name)))
}

/// Records in a copy the destinations that `original` had been in, and those that it has `passed` since. Only the
/// links' filters need this.
pub(super) fn note_sources<'a>(
    cx: &Context,
    copy: &mut Head,
    original: &Head,
    passed: impl IntoIterator<Item = &'a Destination>,
) {
    if cx.topology().filters().next().is_some() {
        let mut names = original.former_destinations();
        names.extend(passed.into_iter().cloned());
        copy.set_former_destinations(names);
    }
}

/// Follows forwarding rules and virtual topics, depth first.
fn trace(
    cx: &Context,
    queues: &Subqueues,
    virtual_queues: &VirtualQueues,
    message: &Message,
    also: &[Destination],
) -> Result<Vec<Reached>, Error> {
    let mut stack: Vec<_> =
        also.iter().rev().chain([&message.head.destination]).map(|to| (to.clone(), None, false)).collect();
    let (mut seen, mut reached) = (BTreeSet::new(), Vec::new());
    while let Some((name, from, selective)) = stack.pop() {
        if !seen.insert(name.clone()) {
            continue;
        }
        if seen.len() > MAX_COPIES {
            return Err(Error::Limit { what: "destinations for one message", limit: MAX_COPIES });
        }
        let of = |policy: &Policy| (policy.forwarding.clone(), policy.feeds_queues);
        let (forwarding, feeds_queues) =
            queues.find(&name).map_or_else(|| of(&cx.policies().of(&name)), |id| of(&queues[id].policy));
        let targets = forwarding.iter().flat_map(|forwarding| forwarding.targets.iter().rev());
        let selected = targets.filter(|(_, selector)| selects(selector.as_ref(), &message.head));
        stack.extend(selected.map(|(to, _)| (to.clone(), Some(reached.len()), false)));
        if feeds_queues {
            let fed = virtual_queues.fed_by(cx.policies(), &name).into_iter();
            stack.extend(fed.map(|(queue, selective)| (queue, Some(reached.len()), selective)));
        }
        reached.push(Reached { name, keeps: forwarding.is_none_or(|forwarding| forwarding.keep), selective, from });
    }
    check_size(cx, message, reached.iter().filter(|it| it.keeps).count())?;
    Ok(reached)
}

/// A message's copies go to the store in one write, so they must all fit into memory at once.
fn check_size(cx: &Context, message: &Message, copies: usize) -> Result<(), Error> {
    let limit = cx.limits().memory;
    if message.cost() * copies.saturating_sub(1) as u64 > limit {
        return Err(Error::Limit { what: "bytes in the further copies of one message", limit: limit as usize });
    }
    Ok(())
}
