//! Virtual topics, whose messages are copied to a queue for each consumer group.
//!
//! By ActiveMQ's usual naming, `topic://VirtualTopic.X` feeds each `queue://Consumer.GROUP.VirtualTopic.X`. A topology
//! may add other namings.

use std::sync::LazyLock;

use smol_str::{SmolStr, format_smolstr};

use super::{Destination, Kind, Pattern};

pub(crate) const USUAL_PREFIX: &str = "Consumer.*.";

static USUAL: LazyLock<VirtualNaming> = LazyLock::new(|| {
    let topics = Pattern::new(Kind::Topic, "VirtualTopic.>").expect("a valid pattern");
    VirtualNaming { topics, prefix: USUAL_PREFIX.into(), postfix: SmolStr::default(), selector_aware: false }
});

/// Some virtual topics, and how their queues are named.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct VirtualNaming {
    pub(crate) topics: Pattern,
    /// Ends with a dot. Each `*` in it stands for a part of the group's name.
    pub(crate) prefix: SmolStr,
    /// Empty, or starts with a dot.
    pub(crate) postfix: SmolStr,
    /// A queue gets only the messages that one of its present consumers selects.
    pub(crate) selector_aware: bool,
}

/// The queues through which one consumer group reads one or more virtual topics.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct VirtualQueue {
    /// With the usual prefix and no postfix, the group's name. Otherwise what stands before and after a topic's name
    /// in its queue's, joined by a comma.
    pub(crate) group: SmolStr,
    pub(crate) topics: Pattern,
}

fn is_wildcard(part: &str) -> bool {
    matches!(part, "*" | ">")
}

impl VirtualNaming {
    pub(crate) fn usual() -> &'static Self {
        &USUAL
    }

    fn prefix_parts(&self) -> usize {
        self.prefix.matches('.').count()
    }

    /// The one group whose queues these are, if they are named in this way.
    pub(crate) fn queue_of(&self, queues: &Pattern) -> Option<VirtualQueue> {
        let name = queues.name().strip_suffix(self.postfix.as_str()).filter(|_| queues.kind() == Kind::Queue)?;
        let (dot, _) = name.match_indices('.').nth(self.prefix_parts() - 1)?;
        let (prefix, topics) = name.split_at(dot + 1);
        let fits = |(wanted, part)| !is_wildcard(part) && (wanted == part || wanted == "*");
        self.prefix.split('.').zip(prefix.split('.')).all(fits).then_some(())?;
        let topics = Pattern::new(Kind::Topic, topics).ok().filter(|topics| self.topics.covers(topics))?;
        let group = match prefix.split('.').nth(1) {
            Some(group) if self.prefix == USUAL_PREFIX && self.postfix.is_empty() => group.into(),
            _ => format_smolstr!("{prefix},{}", self.postfix),
        };
        Some(VirtualQueue { group, topics })
    }

    /// Covers all the queues that these topics can feed. With a postfix, it covers others too.
    pub(crate) fn queues_of(&self, topics: &Pattern) -> Option<Pattern> {
        let rest = if self.postfix.is_empty() || topics.name().ends_with('>') { "" } else { ".>" };
        Pattern::new(Kind::Queue, &format!("{}{}{rest}", self.prefix, topics.name())).ok()
    }

    /// Covers all the virtual topics that could feed one of these queues. `None` if there are none.
    pub(crate) fn topics_behind(&self, queues: &Pattern) -> Option<Pattern> {
        let shared = self.queues_of(&self.topics)?.intersection(queues)?;
        let rest = shared.name().splitn(self.prefix_parts() + 1, '.').last()?;
        Pattern::new(Kind::Topic, rest.strip_suffix(self.postfix.as_str()).unwrap_or(rest)).ok()
    }

    /// Whether a pattern of queues was written with these virtual topics in mind, and does not just happen to cover them.
    pub(crate) fn is_named_by(&self, queues: &Pattern) -> bool {
        let first_literal = self.topics.name().split('.').position(|part| !is_wildcard(part));
        let index = first_literal.map_or(0, |index| self.prefix_parts() + index);
        queues.name().split('.').nth(index).is_some_and(|part| !is_wildcard(part))
    }
}

impl VirtualQueue {
    /// The queue that gets the group's copy of a message to `topic`.
    pub(crate) fn fed_by(&self, topic: &Destination) -> Option<Destination> {
        Destination::new(Kind::Queue, &self.name_for(topic.name())).ok()
    }

    /// All the queues that it stands for.
    pub(crate) fn queues(&self) -> Option<Pattern> {
        Pattern::new(Kind::Queue, &self.name_for(self.topics.name())).ok()
    }

    /// A queue that a consumer of [`Self::queues`] reads, and that consumers of the single topics' queues do not.
    pub(crate) fn wildcard_queue(&self) -> Option<Destination> {
        let parts = self.topics.name().split('.').map(|part| if is_wildcard(part) { "ANY" } else { part });
        Destination::new(Kind::Queue, &self.name_for(&Vec::from_iter(parts).join("."))).ok()
    }

    fn name_for(&self, topics: &str) -> String {
        match self.group.split_once(',') {
            Some((prefix, postfix)) => format!("{prefix}{topics}{postfix}"),
            None => format!("Consumer.{}.{topics}", self.group),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naming(topics: &str, prefix: &str, postfix: &str) -> VirtualNaming {
        let topics = Pattern::new(Kind::Topic, topics).unwrap();
        VirtualNaming { topics, prefix: prefix.into(), postfix: postfix.into(), selector_aware: false }
    }

    #[test]
    fn a_queues_name_leads_to_its_group_and_back() {
        for (naming, queue, topics) in [
            (VirtualNaming::usual().clone(), "Consumer.a.VirtualTopic.x.>", Some("VirtualTopic.x.>")),
            (VirtualNaming::usual().clone(), "Consumer.*.VirtualTopic.x", None),
            (VirtualNaming::usual().clone(), "Consumer.a.>", None),
            (naming(">", "Consumer.*.", ""), "Consumer.a.orders", Some("orders")),
            (naming("events.>", "Sub.*.*.", ".in"), "Sub.eu.mail.events.x.in", Some("events.x")),
            (naming("events.>", "Sub.*.", ".in"), "Sub.mail.events.x", None),
            (naming("events.>", "Sub.*.", ""), "Sub.mail.orders", None),
        ] {
            let queue = Pattern::new(Kind::Queue, queue).unwrap();
            let found = naming.queue_of(&queue);
            assert_eq!(found.as_ref().map(|it| it.topics.name()), topics, "{queue}");
            assert!(found.is_none_or(|it| it.queues() == Some(queue)));
        }
    }

    #[test]
    fn a_wide_pattern_of_queues_exposes_the_topics_behind_it() {
        let behind = |naming: &VirtualNaming, queues| {
            naming.topics_behind(&Pattern::new(Kind::Queue, queues).unwrap()).map(|it| it.name().to_owned())
        };
        let renamed = naming("events.>", "Sub.*.", ".in");
        assert_eq!(behind(VirtualNaming::usual(), ">").unwrap(), "VirtualTopic.>");
        assert_eq!(behind(VirtualNaming::usual(), "Consumer.a.*.pay").unwrap(), "VirtualTopic.pay");
        assert_eq!(behind(&renamed, "Sub.a.events.pay.in").unwrap(), "events.pay");
        assert_eq!(behind(&renamed, "orders.>"), None);
    }
}
