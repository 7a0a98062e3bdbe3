//! What a client's settings must satisfy among themselves.

use super::values::{MAX_SPAN, require};
use super::{Consumer, Located, Producer, Protocol, ResendMark, Span, Transaction};
use crate::message::{Kind, MAX_PRIORITY};
use crate::yaml::Error;

/// A requester keeps a subscription for each reply, and a connection can have no more.
const MAX_REQUESTS: u32 = 10_000;

/// Names that mean something else in a STOMP frame.
const HEADERS: [&str; 11] = [
    "ack",
    "browser",
    "destination",
    "expires",
    "persistent",
    "priority",
    "receipt",
    "redelivered",
    "subscription",
    "timestamp",
    "transaction",
];

const NO_ADVISORIES: &str = "the simulator's clients do not use advisory topics";

fn require_all<T>(at: &Located<T>, rules: &[(bool, &str)]) -> Result<(), Error> {
    rules.iter().try_for_each(|(holds, cause)| require(*holds, at, cause))
}

fn transaction<T>(transaction: Option<Transaction>, protocol: Protocol, at: &Located<T>) -> Result<(), Error> {
    let cause = "`xa` needs `protocol: openwire` or `failover`";
    require(protocol != Protocol::Stomp || transaction.is_none_or(|it| !it.xa), at, cause)?;
    let is_sound = |it: Transaction| it.size > 0 && it.abort_every.is_none_or(|every| every > 1);
    require(transaction.is_none_or(is_sound), at, "a transaction needs a `size` from 1, and an `abort_every` from 2")
}

pub(super) fn producer(producer: &Located<Producer>) -> Result<(), Error> {
    for (name, values) in &producer.properties {
        let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
            && !HEADERS.contains(&name.as_str())
            && name != "type";
        let cause = format!("{name:?} cannot name a property: use a word in lower case that is no header of STOMP");
        require(is_plain, producer, &cause)?;
        require(!values.is_empty(), producer, &format!("the property `{name}` needs a value"))?;
    }
    let Producer { protocol, count, window, every, schedule, resend, reply_to, .. } = **producer;
    let last_firing = producer.delay_of(producer.firings() - 1);
    let is_single = producer.transaction.is_none() && schedule.is_none() && reply_to.is_none();
    require_all(
        producer,
        &[
            (count > 0 && window > 0, "`count` and `window` must be at least 1"),
            (every.0 * count <= MAX_SPAN, &format!("`count` times `every` is longer than {}", Span(MAX_SPAN))),
            (!producer.addresses().any(|to| to.is_advisory()), NO_ADVISORIES),
            (producer.priorities.iter().all(|&it| it <= MAX_PRIORITY), "a priority is from 0 to 9"),
            (producer.groups.iter().all(|group| !group.is_empty()), "a group needs a name"),
            (schedule.is_none_or(|it| (it.repeat == 0) == it.period.0.is_zero()), "`repeat` and `period` go together"),
            (last_firing <= MAX_SPAN, &format!("the schedule is longer than {}", Span(MAX_SPAN))),
            (resend.is_none() || is_single, "`resend` does not go with `transaction`, `schedule` or `reply_to`"),
            (
                protocol == Protocol::Stomp || resend.is_none_or(|it| it.by == ResendMark::Header),
                "`by: id` is for STOMP; `protocol: failover` resends by id",
            ),
            (
                protocol != Protocol::Failover || (schedule.is_none() && reply_to.is_none()),
                "`protocol: failover` does not go with `schedule` or `reply_to`",
            ),
            (
                reply_to.is_none() || count <= MAX_REQUESTS,
                &format!("a producer can make at most {MAX_REQUESTS} requests"),
            ),
        ],
    )?;
    transaction(producer.transaction, protocol, producer)
}

pub(super) fn consumer(consumer: &Located<Consumer>) -> Result<(), Error> {
    let Consumer { start, stop, durable, unsubscribe, exclusive, retroactive, no_local, browse, refuse, .. } =
        **consumer;
    let Consumer { protocol, prefetch, batch, .. } = **consumer;
    let is_stomp = protocol == Protocol::Stomp;
    let mut times = consumer.moves.iter().map(|it| it.at).chain(consumer.stalls.iter().map(|it| it.at));
    let topic = consumer.from.kind() == Kind::Topic;
    let echoes = consumer.result_to.as_ref().is_some_and(|to| consumer.from.matches(to));
    let only_looks = consumer.is_prompt() && consumer.result_to.is_none() && !exclusive;
    let advised = consumer.from.is_advisory() || consumer.result_to.as_ref().is_some_and(|to| to.is_advisory());
    require_all(
        consumer,
        &[
            (!is_stomp || (prefetch > 0 && batch.is_none()), "STOMP has no `batch`, and no `prefetch` of 0"),
            (is_stomp || refuse.is_none(), "`refuse` is for STOMP"),
            (
                batch.is_none_or(|batch| batch > 1 && consumer.transaction.is_none()),
                "`batch` must be at least 2, and does not go with `transaction`",
            ),
            (protocol != Protocol::Failover || !no_local, "`protocol: failover` does not go with `no_local`"),
            (stop.is_none_or(|stop| stop > start), "`stop` must be later than `start`"),
            (times.all(|at| stop.is_none_or(|stop| at < stop)), "a consumer cannot move or stall once it has stopped"),
            (!advised, NO_ADVISORIES),
            (topic || !(durable || retroactive || no_local), "`durable`, `retroactive` and `no_local` are for topics"),
            (!topic || !(exclusive || browse), "`exclusive` and `browse` are for queues"),
            (!(durable && retroactive), "a durable subscription does not start with the history"),
            (!no_local || echoes, "`no_local` needs a `result_to` that the consumer subscribes to"),
            (
                !unsubscribe || (durable && stop.is_some() && !consumer.abrupt),
                "`unsubscribe` needs `durable` and `stop`, and does not go with `abrupt`",
            ),
            (!browse || only_looks, "a browser only looks: it cannot work, stall, refuse, send or be exclusive"),
            (refuse.is_none_or(|it| it.every > 0 && it.times != Some(0)), "`every` and `times` must be at least 1"),
        ],
    )?;
    transaction(consumer.transaction, protocol, consumer)
}
