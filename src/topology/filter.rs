//! Which messages may cross a link.
//!
//! A filter also applies to the destinations that a message was in before. A copy, or a message that was moved, does
//! not cross if its source is excluded. Its source must also be included, unless an `include` names the new queue
//! explicitly.

use serde::{Deserialize, Serialize};

use crate::message::{Destination, Head, Pattern, VirtualNaming};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Filter {
    /// Empty means all.
    pub(crate) include: Vec<Pattern>,
    pub(crate) exclude: Vec<Pattern>,
}

impl Filter {
    pub(crate) fn is_open(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub(crate) fn allows_all(&self, names: &Pattern) -> bool {
        (self.include.is_empty() || self.include.iter().any(|pattern| pattern.covers(names))) && !self.excludes(names)
    }

    /// The parts of `names` that are included, without those that are wholly excluded.
    pub(crate) fn narrow(&self, names: &Pattern) -> Vec<Pattern> {
        let is_whole = self.include.is_empty() || self.include.iter().any(|pattern| pattern.covers(names));
        let mut parts = match is_whole || names.kind().is_temporary() {
            true => vec![names.clone()],
            false => self.include.iter().filter_map(|pattern| pattern.intersection(names)).collect(),
        };
        parts.retain(|part| !self.exclude.iter().any(|pattern| pattern.covers(part)));
        parts
    }

    fn excludes(&self, names: &Pattern) -> bool {
        self.exclude.iter().any(|pattern| pattern.overlaps(names))
    }

    /// Checks only the destination's name. A durable subscription's backlog passes if all its topics do. A temporary
    /// destination always passes here, because its route depends on the requests that have named it.
    pub(crate) fn allows_name(&self, destination: &Destination) -> bool {
        destination.kind().is_temporary() || self.allows_all(&Pattern::visible_of(destination))
    }

    /// [`Self::allows_name`], and for a virtual topic's queue of the usual naming the topic must pass too.
    pub(crate) fn allows(&self, destination: &Destination) -> bool {
        let topic = || VirtualNaming::usual().queue_of(&destination.into())?.topics.exact();
        self.is_open()
            || (self.allows_name(destination) && topic().is_none_or(|it| self.allows_source(&it, destination)))
    }

    /// Whether the destinations that a message has been in let it pass.
    pub(crate) fn allows_past(&self, head: &Head) -> bool {
        let last = head.died_in().unwrap_or(&head.destination);
        head.died_in().is_none_or(|queue| self.allows(queue))
            && head.former_destinations().iter().all(|source| self.allows_source(source, last))
    }

    /// Whether the message may cross, by its destination and by those that it has been in.
    pub(crate) fn allows_message(&self, head: &Head) -> bool {
        self.is_open() || (self.allows(&head.destination) && self.allows_past(head))
    }

    fn allows_source(&self, source: &Destination, copy: &Destination) -> bool {
        let names_copy = |pattern: &Pattern| !pattern.name().starts_with(['*', '>']) && pattern.matches(copy);
        if self.include.iter().any(names_copy) { !self.excludes(&source.into()) } else { self.allows_name(source) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{DEAD_LETTER_CAUSE, Message, Value};

    fn filter(include: &str, exclude: &str) -> Filter {
        let patterns = |text: &str| text.split_whitespace().map(|it| it.parse().unwrap()).collect();
        Filter { include: patterns(include), exclude: patterns(exclude) }
    }

    #[test]
    fn a_virtual_topics_queue_passes_if_its_topic_does_or_it_is_included_by_name() {
        let queue = "queue://Consumer.lab.VirtualTopic.pay".parse().unwrap();
        for (include, exclude, passes) in [
            ("", "topic://VirtualTopic.menu", true),
            ("", "topic://VirtualTopic.pay", false),
            ("queue://>", "", false),
            ("queue://> topic://VirtualTopic.*", "", true),
            ("queue://Consumer.>", "", true),
            ("queue://Consumer.>", "topic://>", false),
        ] {
            assert_eq!(filter(include, exclude).allows(&queue), passes, "{include} but {exclude}");
        }
    }

    #[test]
    fn a_dead_letter_passes_only_if_the_queue_that_it_died_in_does() {
        let mut head = Message::sample("queue://pay", 1, b"").redirected("queue://DLQ".parse().unwrap()).head;
        assert!(filter("queue://DLQ", "").allows_past(&head) && !filter("", "queue://pay").allows_past(&head));
        head.set_property(DEAD_LETTER_CAUSE, Value::Null);
        assert!(
            !filter("queue://DLQ", "").allows_past(&head) && filter("queue://DLQ queue://pay", "").allows_past(&head)
        );
    }
}
