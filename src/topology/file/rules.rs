//! The `destinations` rules of a file. A new setting is a field here, in `Rule` and in `Policy`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::dead_letters::{self, DeadLetterEntry};
use super::forwarding::{self, TargetEntry};
use super::values::{LIMIT_SIZES, size_within};
use super::virtual_topics::VirtualEntry;
use crate::base::identity::NodeName;
use crate::message::{Kind, Pattern};
use crate::topology::{HistoryRule, Policies, RedeliveryRule, Rule, SlowSubscribers, TimeToLive};
use crate::yaml::{Error, Interval, OneOrMany, Parsed, ShortOrLong, Size, Spanned};

/// What one topic's history may take if its rule gives no size.
const HISTORY_BYTES: u64 = 16 << 20;

/// How far a slow subscriber may fall behind if its rule does not say.
const PENDING_LIMIT: u64 = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleEntry {
    /// The destinations that the rule is for.
    #[serde(rename = "match")]
    pattern: Spanned<Parsed<Pattern>>,
    /// If false, less specific rules add nothing to this one.
    inherit: Option<bool>,
    /// The destination exists from the start, and is never removed.
    declare: Option<Spanned<bool>>,
    /// Above this, persistent messages are paged out, and producers of other messages wait.
    memory_limit: Option<Spanned<Size>>,
    /// Above this, producers wait.
    store_limit: Option<Spanned<Size>>,
    /// How long a producer waits for room before it is refused.
    send_timeout: Option<Interval>,
    /// The lifetime of a message whose producer gave it none. 0s sets none.
    time_to_live: Option<Interval>,
    /// Shortens any longer lifetime to this. 0s sets no limit.
    max_time_to_live: Option<Interval>,
    /// Dispatches messages by priority.
    prioritized: Option<bool>,
    /// What happens to a message that a consumer refuses.
    redelivery: Option<RedeliveryEntry>,
    /// Where dead letters go, and which are kept.
    dead_letter: Option<DeadLetterEntry>,
    /// Destinations that get the message instead.
    forward_to: Option<OneOrMany<TargetEntry>>,
    /// With `forward_to`, the destination itself gets the message too.
    keep: Option<Spanned<bool>>,
    /// Makes these topics virtual: each consumer group's queue gets a copy of their messages.
    #[serde(rename = "virtual")]
    virtual_topic: Option<Spanned<VirtualEntry>>,
    /// Keeps the last messages of a topic, for retroactive subscribers.
    history: Option<Spanned<ShortOrLong<u64, HistoryEntry>>>,
    /// What the node does about a topic's slow subscriber.
    slow_subscribers: Option<Spanned<SlowAction>>,
    /// How many messages a slow subscriber may be behind.
    pending_limit: Option<Spanned<u64>>,
    /// Adds this many times the subscriber's prefetch to `pending_limit`.
    #[schemars(range(min = 1))]
    pending_prefetches: Option<Spanned<f64>>,
    /// Removes a queue or a durable subscription that has been unused this long.
    remove_after: Option<Interval>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RedeliveryEntry {
    /// How often a refused message is redelivered before it becomes a dead letter.
    max: Option<u16>,
    /// The wait before the first redelivery.
    delay: Option<Interval>,
    /// Multiplies the wait each time.
    #[schemars(range(min = 1))]
    backoff: Option<Spanned<f64>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct HistoryEntry {
    /// How many messages to keep.
    count: Option<u64>,
    /// How many bytes to keep.
    size: Option<Size>,
    /// How long to keep a message.
    age: Option<Interval>,
    /// The nodes that keep the history. The default is all.
    nodes: Vec<Spanned<String>>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SlowAction {
    Wait,
    Drop,
    Disconnect,
}

pub(super) fn resolve(entries: Vec<RuleEntry>, is_node: impl Fn(&NodeName) -> bool) -> Result<Policies, Error> {
    let mut places = BTreeMap::new();
    let namings =
        entries.iter().filter_map(|it| Some(VirtualEntry::resolve(it.virtual_topic.as_ref()?, &it.pattern.value.0)));
    let mut policies = Policies { rules: Vec::new(), virtual_namings: namings.collect::<Result<_, _>>()? };
    for entry in entries {
        let Parsed(pattern) = &entry.pattern.value;
        if let Some(first) = places.insert(pattern.clone(), entry.pattern.place) {
            let line = first.line;
            return Err(entry.pattern.error(format_args!("`{pattern}` already has a rule on line {line}; merge them")));
        }
        policies.rules.push(entry.resolve(&policies, &is_node)?);
    }
    policies.rules.sort_by_cached_key(|rule| generality(&rule.pattern));
    forwarding::refuse_loops(&policies, &places)?;
    Ok(policies)
}

/// A sort key that puts a pattern before every pattern that covers it, so the order in the file never matters. First
/// comes the one with more literal parts, then one without `>`, then more parts, then the later first wildcard.
fn generality(pattern: &Pattern) -> impl Ord + use<> {
    let wildcards: Vec<bool> = pattern.name().split('.').map(|part| matches!(part, "*" | ">")).collect();
    let literals = wildcards.iter().filter(|wildcard| !**wildcard).count();
    let open_ended = pattern.name().rsplit('.').next() == Some(">");
    (Reverse(literals), open_ended, Reverse(wildcards.len()), wildcards)
}

impl RuleEntry {
    fn resolve(self, policies: &Policies, is_node: impl Fn(&NodeName) -> bool) -> Result<Rule, Error> {
        let Parsed(pattern) = self.pattern.value;
        let history = self.history.as_ref().map(|history| ("history", history.place));
        let slow = self.slow_subscribers.as_ref().map(|slow| ("slow_subscribers", slow.place));
        if let Some((key, place)) = history.or(slow).filter(|_| pattern.kind() != Kind::Topic) {
            return Err(place.error(format_args!("`{key}` is for topics, and `{pattern}` is not one")));
        }
        let declare = self.declare.filter(|declare| declare.value);
        if let Some(declare) = &declare
            && pattern.exact().is_none()
            && policies.virtual_queue(&pattern).is_none()
        {
            return Err(declare.error(
                "`declare` needs one destination, or one group's queues, as in queue://Consumer.GROUP.VirtualTopic.>",
            ));
        }
        let action = self.slow_subscribers.map(|slow| slow.value);
        Ok(Rule {
            pattern,
            inherits: self.inherit.unwrap_or(true),
            declares: declare.is_some(),
            memory_limit: size_within("memory_limit", self.memory_limit.as_ref(), LIMIT_SIZES)?,
            store_limit: size_within("store_limit", self.store_limit.as_ref(), LIMIT_SIZES)?,
            send_timeout: self.send_timeout.map(|timeout| timeout.0),
            time_to_live: TimeToLive {
                default: self.time_to_live.map(|time| time.0),
                max: self.max_time_to_live.map(|time| time.0),
            },
            prioritized: self.prioritized,
            redelivery: self.redelivery.map(RedeliveryEntry::resolve).transpose()?,
            dead_letter: self.dead_letter.map(dead_letters::resolve).transpose()?.unwrap_or_default(),
            forwarding: forwarding::resolve(self.forward_to, self.keep)?.map(Arc::new),
            history: self.history.map(|history| resolve_history(history.value, is_node)).transpose()?.map(Arc::new),
            slow_subscribers: slow_subscribers(action, self.pending_limit)?,
            pending_prefetches: pending_prefetches(action, self.pending_prefetches)?,
            remove_after: self.remove_after.map(|idle| idle.0),
        })
    }
}

fn resolve_history(
    entry: ShortOrLong<u64, HistoryEntry>,
    is_node: impl Fn(&NodeName) -> bool,
) -> Result<HistoryRule, Error> {
    let entry = entry.into_long(|count| HistoryEntry { count: Some(count), ..HistoryEntry::default() });
    let node = |name: &Spanned<String>| {
        let unknown = || name.error(format_args!("`{}` is not a node of this topology", name.value));
        Some(NodeName::new(&name.value)).filter(&is_node).ok_or_else(unknown)
    };
    Ok(HistoryRule {
        count: entry.count.unwrap_or(u64::MAX),
        size: entry.size.map_or(HISTORY_BYTES, |size| size.0),
        age: entry.age.map(|age| age.0),
        nodes: entry.nodes.iter().map(node).collect::<Result<_, _>>()?,
    })
}

fn slow_subscribers(action: Option<SlowAction>, limit: Option<Spanned<u64>>) -> Result<Option<SlowSubscribers>, Error> {
    let pending = limit.as_ref().map_or(PENDING_LIMIT, |limit| limit.value);
    match (action, limit) {
        (Some(SlowAction::Drop), _) => Ok(Some(SlowSubscribers::Drop(pending))),
        (Some(SlowAction::Disconnect), _) => Ok(Some(SlowSubscribers::Disconnect(pending))),
        (_, Some(limit)) => Err(limit.error("`pending_limit` needs `slow_subscribers: drop` or `disconnect`")),
        (action, None) => Ok(action.map(|_| SlowSubscribers::Wait)),
    }
}

fn pending_prefetches(action: Option<SlowAction>, factor: Option<Spanned<f64>>) -> Result<f64, Error> {
    match (action, factor) {
        (_, None) => Ok(0.0),
        (None | Some(SlowAction::Wait), Some(factor)) => {
            Err(factor.error("`pending_prefetches` needs `slow_subscribers: drop` or `disconnect`"))
        }
        (_, Some(factor)) if factor.value >= 1.0 => Ok(factor.value),
        (_, Some(factor)) => Err(factor.error("`pending_prefetches` must be at least 1")),
    }
}

impl RedeliveryEntry {
    fn resolve(self) -> Result<RedeliveryRule, Error> {
        if let Some(backoff) = self.backoff.as_ref().filter(|backoff| backoff.value < 1.0) {
            return Err(backoff.error("`backoff` multiplies the delay, and must be at least 1"));
        }
        Ok(RedeliveryRule {
            max: self.max,
            delay: self.delay.map(|delay| delay.0),
            backoff: self.backoff.map(|backoff| backoff.value),
        })
    }
}
