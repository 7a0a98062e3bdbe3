//! The `destinations` rules, and the policy that they give each destination.

use std::sync::Arc;
use std::time::Duration;

use crate::base::identity::NodeName;
use crate::message::{Destination, Kind, Pattern, VirtualNaming, VirtualQueue};
use crate::selector::Selector;

#[derive(Clone, Debug, Default)]
pub(crate) struct Policies {
    /// The most specific first.
    pub(crate) rules: Vec<Rule>,
    /// The virtual topics that the rules add to the usual ones.
    pub(crate) virtual_namings: Arc<[VirtualNaming]>,
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub(crate) pattern: Pattern,
    /// Whether less specific rules give the settings that this one lacks.
    pub(crate) inherits: bool,
    /// The destinations that the pattern names exist on every node, even if unused.
    pub(crate) declares: bool,
    pub(crate) memory_limit: Option<u64>,
    pub(crate) store_limit: Option<u64>,
    pub(crate) send_timeout: Option<Duration>,
    pub(crate) time_to_live: TimeToLive,
    pub(crate) prioritized: Option<bool>,
    pub(crate) redelivery: Option<RedeliveryRule>,
    pub(crate) dead_letter: DeadLetterRule,
    pub(crate) forwarding: Option<Arc<Forwarding>>,
    pub(crate) history: Option<Arc<HistoryRule>>,
    pub(crate) slow_subscribers: Option<SlowSubscribers>,
    pub(crate) pending_prefetches: f64,
    pub(crate) remove_after: Option<Duration>,
}

/// The lifetime that the node gives a message as it enters the mesh.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TimeToLive {
    /// For a message whose producer gave it none.
    pub(crate) default: Option<Duration>,
    /// Shortens a longer one. It gives none to a message that has none.
    pub(crate) max: Option<Duration>,
}

/// The parts of a [`Redelivery`] that one rule sets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RedeliveryRule {
    pub(crate) max: Option<u16>,
    pub(crate) delay: Option<Duration>,
    pub(crate) backoff: Option<f64>,
}

/// What one rule says of dead letters.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeadLetterRule {
    pub(crate) queue: Option<DeadLetter>,
    pub(crate) refused: Option<bool>,
    pub(crate) expired: Option<bool>,
    pub(crate) non_persistent: Option<bool>,
    pub(crate) expire_after: Option<Duration>,
}

/// Which messages become dead letters, and for how long. The others are dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeptLetters {
    pub(crate) refused: bool,
    pub(crate) expired: bool,
    pub(crate) non_persistent: bool,
    pub(crate) expire_after: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) enum DeadLetter {
    Shared(Destination),
    /// A queue for each destination, whose name stands between these.
    Individual {
        prefix: String,
        suffix: String,
    },
}

#[derive(Debug)]
pub(crate) struct Forwarding {
    pub(crate) targets: Vec<(Destination, Option<Selector>)>,
    /// The destination gets the message too.
    pub(crate) keep: bool,
}

/// What a topic keeps for retroactive subscribers: the newest messages that are within every bound.
#[derive(Debug)]
pub(crate) struct HistoryRule {
    pub(crate) count: u64,
    pub(crate) size: u64,
    pub(crate) age: Option<Duration>,
    /// Where it is kept. Empty means everywhere.
    pub(crate) nodes: Vec<NodeName>,
}

/// What happens to a topic's subscriber that falls behind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SlowSubscribers {
    /// Producers wait at the topic's memory limit.
    Wait,
    /// Its oldest messages beyond this many are dropped.
    Drop(u64),
    Disconnect(u64),
}

/// The settings of one destination.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) memory_limit: Option<u64>,
    pub(crate) store_limit: Option<u64>,
    pub(crate) send_timeout: Option<Duration>,
    pub(crate) time_to_live: TimeToLive,
    pub(crate) prioritized: bool,
    pub(crate) redelivery: Redelivery,
    pub(crate) dead_letter: Destination,
    pub(crate) kept_letters: KeptLetters,
    pub(crate) forwarding: Option<Arc<Forwarding>>,
    pub(crate) history: Option<Arc<HistoryRule>>,
    pub(crate) slow_subscribers: SlowSubscribers,
    /// A subscriber may be behind by this many times its prefetch, on top of the limit in `slow_subscribers`.
    pub(crate) pending_prefetches: f64,
    pub(crate) declared: bool,
    /// It is a virtual topic.
    pub(crate) feeds_queues: bool,
    /// For a queue, how long it may be empty and unused; for a durable subscription, without its subscriber.
    pub(crate) remove_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Redelivery {
    pub(crate) max: u16,
    pub(crate) delay: Duration,
    /// At least 1.
    pub(crate) backoff: f64,
}

impl Default for Redelivery {
    fn default() -> Self {
        Self { max: 6, delay: Duration::from_secs(1), backoff: 1.0 }
    }
}

impl TimeToLive {
    /// The longest that the node lets a message live, whatever its own expiry time.
    pub(crate) fn limit(self, has_expiry: bool) -> Option<Duration> {
        if has_expiry { self.max } else { self.default.map(|default| self.max.unwrap_or(default).min(default)) }
    }
}

impl HistoryRule {
    pub(crate) fn is_kept_on(&self, node: &NodeName) -> bool {
        self.count > 0 && (self.nodes.is_empty() || self.nodes.contains(node))
    }
}

impl DeadLetter {
    fn of(&self, names: &Pattern) -> Option<Destination> {
        match self {
            Self::Shared(queue) => Some(queue.clone()),
            // A dead-letter queue is its own dead-letter queue. Otherwise each refusal would make a longer name.
            Self::Individual { prefix, suffix }
                if names.kind() == Kind::Queue
                    && names.name().starts_with(prefix)
                    && names.name().ends_with(suffix) =>
            {
                names.exact()
            }
            Self::Individual { prefix, suffix } => {
                let parts = names.name().split('.').map(|part| if matches!(part, "*" | ">") { "ANY" } else { part });
                Destination::new(Kind::Queue, &format!("{prefix}{}{suffix}", parts.collect::<Vec<_>>().join("."))).ok()
            }
        }
    }
}

impl Policies {
    /// What the rules declare: single destinations, and the queues of virtual topics.
    pub(crate) fn declared(&self) -> impl Iterator<Item = &Pattern> {
        self.rules.iter().filter(|rule| rule.declares).map(|rule| &rule.pattern)
    }

    pub(crate) fn virtual_namings(&self) -> impl Iterator<Item = &VirtualNaming> + Clone {
        self.virtual_namings.iter().chain([VirtualNaming::usual()])
    }

    /// The namings under which a topic is virtual.
    pub(crate) fn namings_of<'a>(&'a self, topic: &'a Destination) -> impl Iterator<Item = &'a VirtualNaming> {
        self.virtual_namings().filter(|naming| naming.topics.draws(topic))
    }

    /// The consumer group whose queues of virtual topics these are.
    pub(crate) fn virtual_queue(&self, queues: &Pattern) -> Option<VirtualQueue> {
        self.virtual_namings().find_map(|naming| naming.queue_of(queues))
    }

    /// A durable subscription's hidden queue has the settings of its topic.
    pub(crate) fn of(&self, destination: &Destination) -> Policy {
        let names = Pattern::visible_of(destination);
        let applies =
            |rule: &&Rule| rule.pattern.covers(&names) && (rule.pattern.is_advisory() || !names.is_advisory());
        let last = self.rules.iter().position(|rule| !rule.inherits && applies(&rule));
        let rules = || self.rules[..last.map_or(self.rules.len(), |last| last + 1)].iter().filter(applies);
        let slow = rules().find(|rule| rule.slow_subscribers.is_some());
        let default = Redelivery::default();
        Policy {
            memory_limit: rules().find_map(|rule| rule.memory_limit),
            store_limit: rules().find_map(|rule| rule.store_limit),
            send_timeout: rules().find_map(|rule| rule.send_timeout),
            time_to_live: TimeToLive {
                default: rules().find_map(|rule| rule.time_to_live.default).filter(|time| !time.is_zero()),
                max: rules().find_map(|rule| rule.time_to_live.max).filter(|time| !time.is_zero()),
            },
            prioritized: rules().find_map(|rule| rule.prioritized).unwrap_or(false),
            redelivery: Redelivery {
                max: rules().find_map(|rule| rule.redelivery?.max).unwrap_or(default.max),
                delay: rules().find_map(|rule| rule.redelivery?.delay).unwrap_or(default.delay),
                backoff: rules().find_map(|rule| rule.redelivery?.backoff).unwrap_or(default.backoff),
            },
            dead_letter: rules()
                .find_map(|rule| rule.dead_letter.queue.as_ref())
                .and_then(|dead_letter| dead_letter.of(&names))
                .unwrap_or_else(|| "queue://ActiveMQ.DLQ".parse().expect("a valid name")),
            kept_letters: KeptLetters {
                refused: rules().find_map(|rule| rule.dead_letter.refused).unwrap_or(true),
                expired: rules().find_map(|rule| rule.dead_letter.expired).unwrap_or(true),
                non_persistent: rules().find_map(|rule| rule.dead_letter.non_persistent).unwrap_or(false),
                expire_after: rules().find_map(|rule| rule.dead_letter.expire_after).filter(|after| !after.is_zero()),
            },
            forwarding: rules().find_map(|rule| rule.forwarding.clone()).filter(|rule| !rule.targets.is_empty()),
            history: rules().find_map(|rule| rule.history.clone()).filter(|_| destination.kind() == Kind::Topic),
            slow_subscribers: slow.and_then(|rule| rule.slow_subscribers).unwrap_or(SlowSubscribers::Wait),
            pending_prefetches: slow.map_or(0.0, |rule| rule.pending_prefetches),
            declared: rules().any(|rule| rule.declares && rule.pattern.exact().as_ref() == Some(destination)),
            feeds_queues: self.namings_of(destination).next().is_some(),
            remove_after: rules().find_map(|rule| rule.remove_after),
        }
    }
}
