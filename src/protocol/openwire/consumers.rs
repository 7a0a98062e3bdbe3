//! One connection's consumers: what they ask for, what they are sent, and what they acknowledge.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::advisories::TemporariesWatcher;
use super::codec::Encoder;
use super::codec::commands::{
    self as wire, ConsumerControl, ConsumerInfo, MessageAck, MessageDispatch, MessagePull, NONE_DELIVERED, Throwable,
};
use super::exception::{Class, Failure, required};
use super::moved::MOVER;
use super::names::{self, Key};
use super::outbound::Outbound;
use crate::broker::api::{
    AckMode, Action, ConsumerId, CountedRange, Credit, Deliveries, Delivery, Outcome, RangeEnd, Settlement,
    Subscription, Tag, TransactionId,
};
use crate::message::{Pattern, TEMPORARY_ADVISORIES};
use crate::protocol::write_buffer::WriteBuffer;
use crate::selector::{CONVERT_STRINGS, Selector, SelectorError, Typing};

/// The kinds of [`MessageAck`].
pub(super) const DELIVERED: i8 = 0;
const POISON: i8 = 1;
pub(super) const STANDARD: i8 = 2;
const REDELIVERED: i8 = 3;
pub(super) const INDIVIDUAL: i8 = 4;
const UNMATCHED: i8 = 5;
const EXPIRED: i8 = 6;

/// Limits the reason that a client gives for a dead letter.
const MAX_CAUSE_CHARACTERS: usize = 2000;

/// The session of the consumers that a connection makes for itself.
const OWN_SESSION: i64 = -1;

/// A broker sequence has the delivery's tag in this many low bits. The high bits distinguish this socket from the
/// client's earlier ones.
const TAG_BITS: u32 = 40;

struct Consumer {
    id: Arc<wire::ConsumerId>,
    browser: bool,
}

pub(super) struct Consumers {
    by_key: BTreeMap<Key, ConsumerId>,
    by_number: BTreeMap<ConsumerId, Consumer>,
    added: u64,
    watcher: Option<(ConsumerId, TemporariesWatcher)>,
    outbound: Outbound,
    first_sequence: i64,
}

fn key(id: &wire::ConsumerId) -> Key {
    (id.session, id.value)
}

/// ActiveMQ puts a prefix before a STOMP client's selector. A subscription that is moved from there must have the selector
/// that the client will give the node, which would otherwise start the subscription anew.
fn parse_selector(text: &str, connection: &str) -> Result<Selector, SelectorError> {
    match text.strip_prefix(CONVERT_STRINGS).filter(|_| connection.starts_with(MOVER)) {
        Some(own) => Selector::parse(own, Typing::Lenient),
        None => Selector::parse(text, Typing::Strict),
    }
}

impl Consumers {
    pub(super) fn new(nonce: u64) -> Self {
        let (by_key, by_number, watcher, outbound) = Default::default();
        let first_sequence = ((nonce >> (TAG_BITS + 2) | 1) << TAG_BITS) as i64;
        Self { by_key, by_number, added: 0, watcher, outbound, first_sequence }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    fn find(&self, id: Option<&wire::ConsumerId>) -> Result<Option<ConsumerId>, Failure> {
        Ok(self.by_key.get(&key(required(id, "consumer id")?)).copied())
    }

    /// The tag in a broker sequence. `None` if the delivery came over another socket, before a failover.
    fn tag(&self, broker_sequence: i64) -> Option<Tag> {
        let tag = broker_sequence.checked_sub(self.first_sequence)?;
        (0..1 << TAG_BITS).contains(&tag).then_some(Tag(tag as u64))
    }

    /// Adds a consumer. Returns `None` if it exists already, since a request may be repeated after a failover.
    pub(super) fn add(
        &mut self,
        info: ConsumerInfo,
        connection: &SmolStr,
    ) -> Result<Option<(ConsumerId, Box<Subscription>)>, Failure> {
        let wire::ConsumerId { session, value, .. } = *required(info.consumer, "consumer id")?;
        let id = Arc::new(wire::ConsumerId { connection: Some(connection.clone()), session, value });
        if self.by_key.contains_key(&key(&id)) {
            return Ok(None);
        } else if info.network_subscription || info.predicate.is_some() {
            return Err(Class::Jms.because("ActiveMQ's network subscriptions are not supported"));
        }
        let (first, mut patterns) = names::parts(required(info.destination.as_deref(), "destination")?, Pattern::new)?;
        patterns.insert(0, first);
        let selector = info.selector.filter(|text| !text.trim().is_empty());
        let selector = selector.map(|text| parse_selector(&text, connection)).transpose();
        // The advisory consumer also gets advisories that the broker does not know of, so its acknowledgements are
        // ignored.
        let watches = id.session == OWN_SESSION
            && self.watcher.is_none()
            && patterns.iter().map(Pattern::name).eq(TEMPORARY_ADVISORIES);
        let subscription = Subscription {
            patterns,
            mode: if watches { AckMode::Auto } else { AckMode::Buffered },
            prefetch: prefetch(info.prefetch, info.browser || watches),
            selector: selector.map_err(|cause| Class::InvalidSelector.because(cause))?,
            exclusive: info.exclusive,
            priority: info.priority,
            pending_limit: u64::try_from(info.pending_limit).ok().filter(|&limit| limit > 0),
            label: Some(names::id_text(connection, id.session, id.value)),
            no_local: info.no_local,
            retroactive: info.retroactive,
            browse: info.browser,
            durable: info.subscription,
        };
        self.added += 1;
        let number = ConsumerId(self.added);
        if watches {
            self.watcher = Some((number, TemporariesWatcher::new(id.clone())));
        }
        self.by_key.insert(key(&id), number);
        self.by_number.insert(number, Consumer { id, browser: info.browser });
        Ok(Some((number, Box::new(subscription))))
    }

    pub(super) fn forget(&mut self, number: ConsumerId) {
        if let Some(consumer) = self.by_number.remove(&number) {
            self.by_key.remove(&key(&consumer.id));
        }
        self.watcher.take_if(|(watcher, _)| *watcher == number);
    }

    /// `last_delivered` is the highest broker sequence that the application has seen from any of them.
    pub(super) fn remove(&mut self, keys: RangeInclusive<Key>, last_delivered: i64) -> Vec<Action> {
        let last_seen = if last_delivered == NONE_DELIVERED { Some(Tag(0)) } else { self.tag(last_delivered) };
        let numbers: Vec<_> = self.by_key.range(keys).map(|(_, &number)| number).collect();
        for &number in &numbers {
            self.forget(number);
        }
        numbers.into_iter().map(|consumer| Action::Unsubscribe { consumer, last_seen }).collect()
    }

    fn is_watcher(&self, number: ConsumerId) -> bool {
        self.watcher.as_ref().is_some_and(|(watcher, _)| *watcher == number)
    }

    pub(super) fn control(&self, control: &ConsumerControl) -> Result<Action, Failure> {
        Ok(self.find(control.consumer.as_ref())?.map_or(Action::Barrier, |number| {
            let never_pulls = self.by_number[&number].browser || self.is_watcher(number);
            Action::Credit(number, Credit::Window(prefetch(control.prefetch, never_pulls)))
        }))
    }

    pub(super) fn pull(&self, pull: &MessagePull) -> Result<Action, Failure> {
        let timeout = (pull.timeout != 0).then(|| Duration::from_millis(pull.timeout.max(0) as u64));
        let number = self.find(pull.consumer.as_deref())?.filter(|number| !self.by_number[number].browser);
        Ok(number.map_or(Action::Barrier, |number| Action::Credit(number, Credit::One { timeout })))
    }

    /// The fast path of [`Self::acknowledge`], for a single delivery outside a transaction. Returns `None` for any
    /// other case.
    #[inline]
    pub(super) fn consumed(&self, ack: &MessageAck) -> Option<Action> {
        let [first, last] = [&ack.first, &ack.last].map(|end| self.tag(end.as_ref()?.broker_sequence));
        let single = ack.kind == INDIVIDUAL || (ack.kind == STANDARD && first == last && ack.count == 1);
        let tag = last.filter(|_| single && ack.transaction.is_none())?;
        let consumer = *self.by_key.get(&key(ack.consumer.as_ref()?))?;
        let settlement = Settlement::new(consumer, Deliveries::one(tag), Outcome::Accepted);
        (!self.is_watcher(consumer)).then_some(Action::Settle(settlement))
    }

    pub(super) fn acknowledge(&self, ack: &MessageAck, transaction: Option<TransactionId>) -> Result<Action, Failure> {
        let outcome = match ack.kind {
            DELIVERED => Outcome::Received,
            STANDARD | INDIVIDUAL | UNMATCHED => Outcome::Accepted,
            POISON => Outcome::Rejected,
            EXPIRED => Outcome::Expired,
            REDELIVERED => return Ok(Action::Barrier),
            kind => return Err(Failure::Violation(format!("acknowledgement type {kind} is unknown"))),
        };
        let consumer = self.find(ack.consumer.as_deref())?.unwrap_or(ConsumerId::UNKNOWN);
        if self.is_watcher(consumer) {
            return Ok(Action::Barrier);
        }
        let delivered = |id: &wire::MessageId| match self.tag(id.broker_sequence) {
            Some(tag) => Some(RangeEnd::Tag(tag)),
            None => Outbound::message_id(id).map(RangeEnd::Earlier),
        };
        let last = required(ack.last.as_ref().and_then(delivered), "last message id")?;
        let (first, count) = match ack.kind {
            INDIVIDUAL => (Some(last.clone()), 1),
            _ => (ack.first.as_ref().and_then(delivered), ack.count.max(0) as usize),
        };
        let cause = ack.poison_cause.as_ref().and_then(describe);
        let deliveries = Deliveries::Counted(Box::new(CountedRange { first, last, count }));
        Ok(Action::Settle(Settlement { consumer, deliveries, outcome, transaction, cause }))
    }

    pub(super) fn deliver(&mut self, delivery: &Delivery, encoder: &mut Encoder, output: &mut WriteBuffer) {
        let Some(consumer) = self.by_number.get(&delivery.consumer) else { return };
        if let Some((number, watcher)) = &mut self.watcher {
            if *number == delivery.consumer && !watcher.note(&delivery.message.head) {
                return;
            } else if let Some(advisory) = watcher.early_advisory(delivery) {
                encoder.encode(&dispatch(&watcher.consumer, Some(advisory)), output);
            }
        }
        self.outbound.deliver(&consumer.id, delivery, self.first_sequence + delivery.tag.0 as i64, encoder, output);
    }

    /// Ends a browse, or a pull that found nothing.
    pub(super) fn deliver_nothing(&self, number: ConsumerId, encoder: &mut Encoder, output: &mut WriteBuffer) {
        if let Some(consumer) = self.by_number.get(&number) {
            encoder.encode(&dispatch(&consumer.id, None), output);
        }
    }
}

/// An exception as Java prints it.
fn describe(Throwable { class, message }: &Throwable) -> Option<Box<str>> {
    let text = Vec::from_iter([class, message].into_iter().flatten().map(SmolStr::as_str)).join(": ");
    (!text.is_empty()).then(|| text.chars().take(MAX_CAUSE_CHARACTERS).collect())
}

/// A browser's prefetch is at least 1. With 0 it would pull, and it takes an empty pull for the end of the queue.
fn prefetch(asked: i32, never_pulls: bool) -> u32 {
    asked.max(never_pulls.into()) as u32
}

fn dispatch(consumer: &Arc<wire::ConsumerId>, message: Option<wire::Message>) -> MessageDispatch {
    MessageDispatch {
        base: wire::Base::default(),
        consumer: Some(consumer.clone()),
        destination: message.as_ref().and_then(|message| message.fields.destination.clone()),
        message,
        redeliveries: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Kind;

    #[test]
    fn only_the_acknowledgement_of_one_delivery_on_this_socket_takes_the_short_way() {
        let mut consumers = Consumers::new(1);
        let consumer = Some(Arc::new(wire::ConsumerId { connection: None, session: 1, value: 1 }));
        let destination = Some(Arc::new(wire::Destination { kind: Kind::Queue, name: Some("q".into()) }));
        let info = ConsumerInfo { consumer: consumer.clone(), destination, ..ConsumerInfo::default() };
        assert!(matches!(consumers.add(info, &"ID:a".into()), Ok(Some(_))));
        let id = |tag| Some(wire::MessageId { broker_sequence: consumers.first_sequence + tag, ..Default::default() });
        let usual = MessageAck { consumer, kind: STANDARD, first: id(7), last: id(7), count: 1, ..Default::default() };
        let is_short = |change: &dyn Fn(&mut MessageAck)| {
            let mut ack = usual.clone();
            change(&mut ack);
            matches!(consumers.consumed(&ack), Some(Action::Settle(it)) if it.deliveries == Deliveries::one(Tag(7)))
        };
        assert!(is_short(&|_| ()));
        assert!(is_short(&|ack| (ack.kind, ack.first) = (INDIVIDUAL, None)));
        assert!(!is_short(&|ack| ack.first = id(6)));
        assert!(!is_short(&|ack| ack.first = None));
        assert!(!is_short(&|ack| ack.kind = POISON));
        assert!(!is_short(&|ack| ack.kind = DELIVERED));
        assert!(!is_short(&|ack| ack.transaction = Some(wire::Id::Local(Arc::default()))));
        assert!(!is_short(&|ack| ack.consumer = Some(Arc::default())));
        assert!(!is_short(&|ack| (ack.first, ack.last) = (id(-1), id(-1))));
    }
}
