//! ActiveMQ's wildcards: `*` is one part of a dotted name, and a final `>` is any number of parts, or none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};
use smol_str::{SmolStr, format_smolstr};

use super::destination::{ADVISORY_PREFIX, Destination, Kind, NameError, check_name, has_wildcard};

/// A set of destinations of one kind. Written `queue://orders.>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Pattern {
    kind: Kind,
    name: SmolStr,
}

impl Pattern {
    pub(crate) fn new(kind: Kind, mut name: &str) -> Result<Self, NameError> {
        check_name(name)?;
        // As in ActiveMQ, a final `>` may be repeated.
        while let Some(shorter) = name.strip_suffix(".>").filter(|rest| *rest == ">" || rest.ends_with(".>")) {
            name = shorter;
        }
        if name.split('.').rev().skip(1).any(|part| part == ">") {
            return Err(NameError::Misplaced);
        }
        if kind.is_temporary() && has_wildcard(name) {
            return Err(NameError::TemporaryWildcard);
        }
        Ok(Self { kind, name: name.into() })
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The one destination that this stands for, if it has no wildcard.
    pub(crate) fn exact(&self) -> Option<Destination> {
        let wild = self.kind != Kind::Subscription && has_wildcard(&self.name);
        (!wild).then(|| Destination::unchecked(self.kind, &self.name))
    }

    /// The hidden queue of a durable subscription to this topic.
    pub(crate) fn subscription(&self, identity: &str) -> Destination {
        Destination::unchecked(Kind::Subscription, &format!("{},{identity}", self.name))
    }

    /// The topic, or topics, whose messages a durable subscription's hidden queue holds.
    pub(crate) fn subscribed_by(hidden: &Destination) -> Option<Self> {
        let (topic, _) = hidden.name().split_once(',').filter(|_| hidden.kind() == Kind::Subscription)?;
        Some(Self { kind: Kind::Topic, name: topic.into() })
    }

    /// The pattern that rules, filters and operators see. For a durable subscription's hidden queue, that is its
    /// topics.
    pub(crate) fn visible(&self) -> Self {
        self.exact().as_ref().and_then(Self::subscribed_by).unwrap_or_else(|| self.clone())
    }

    /// Like [`Self::visible`], for one destination.
    pub(crate) fn visible_of(destination: &Destination) -> Self {
        Self::subscribed_by(destination).unwrap_or_else(|| destination.into())
    }

    pub(crate) fn is_advisory(&self) -> bool {
        self.kind == Kind::Topic && self.name.starts_with(ADVISORY_PREFIX)
    }

    /// Whether a consumer of this pattern receives the destination's messages. Advisories match only advisory patterns.
    pub(crate) fn draws(&self, destination: &Destination) -> bool {
        self.matches(destination) && (self.is_advisory() || !destination.is_advisory())
    }

    /// Whether some destination matches both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let agree = |one: &str, other: &str| one == other || one == "*" || other == "*";
        self.compare(other, |one, other| one == Some(">") || other == Some(">"), agree)
    }

    /// Whether every destination that matches `other` matches this too.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.compare(other, |own, _| own == Some(">"), |own, other| own == other || (own == "*" && other != ">"))
    }

    /// The destinations that match both.
    pub(crate) fn intersection(&self, other: &Self) -> Option<Self> {
        let (mut own, mut others, mut parts) = (self.name.split('.'), other.name.split('.'), Vec::new());
        loop {
            match (own.next(), others.next()) {
                (Some(">"), part) => break parts.extend(part.into_iter().chain(others)),
                (part, Some(">")) => break parts.extend(part.into_iter().chain(own)),
                (Some("*"), Some(part)) | (Some(part), Some(_)) => parts.push(part),
                _ => break,
            }
        }
        Self::new(self.kind, &parts.join(".")).ok().filter(|_| self.overlaps(other))
    }

    fn compare(
        &self,
        other: &Self,
        settles: impl Fn(Option<&str>, Option<&str>) -> bool,
        agree: impl Fn(&str, &str) -> bool,
    ) -> bool {
        let (mut own, mut others) = (self.name.split('.'), other.name.split('.'));
        self.kind == other.kind
            && loop {
                match (own.next(), others.next()) {
                    (one, other) if settles(one, other) => break true,
                    (Some(one), Some(other)) if agree(one, other) => {}
                    (one, other) => break one.is_none() && other.is_none(),
                }
            }
    }

    pub(crate) fn matches(&self, destination: &Destination) -> bool {
        if self.kind != destination.kind() || self.kind == Kind::Subscription {
            return self.kind == destination.kind() && self.name == destination.name();
        }
        let mut parts = destination.name().split('.');
        for wanted in self.name.split('.') {
            if wanted == ">" {
                return true;
            }
            if !parts.next().is_some_and(|part| wanted == "*" || wanted == part) {
                return false;
            }
        }
        parts.next().is_none()
    }
}

impl From<&Destination> for Pattern {
    fn from(destination: &Destination) -> Self {
        Self { kind: destination.kind(), name: destination.name().into() }
    }
}

impl FromStr for Pattern {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (kind, name) = Kind::split(text)?;
        Self::new(kind, name)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.kind.scheme(), self.name)
    }
}

/// Values by pattern, searched by destination.
pub(crate) struct PatternMap<V> {
    exact: BTreeMap<Pattern, V>,
    /// Sorted by name, so that those with the same first parts lie together, as in a trie.
    wildcards: BTreeMap<Pattern, V>,
}

impl<V> Default for PatternMap<V> {
    fn default() -> Self {
        Self { exact: BTreeMap::new(), wildcards: BTreeMap::new() }
    }
}

/// A value that a [`PatternMap`] need not keep once it is empty.
pub(crate) trait Contents: Default {
    fn is_empty(&self) -> bool;
}

impl<K, V> Contents for BTreeMap<K, V> {
    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

impl<T> Contents for BTreeSet<T> {
    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

impl<V: Contents> PatternMap<V> {
    /// Edits the value at `pattern`. A value that is left empty is removed.
    pub(crate) fn edit<R>(&mut self, pattern: &Pattern, edit: impl FnOnce(&mut V) -> R) -> R {
        let map = if pattern.exact().is_none() { &mut self.wildcards } else { &mut self.exact };
        let value = map.entry(pattern.clone()).or_default();
        let result = edit(value);
        if value.is_empty() {
            map.remove(pattern);
        }
        result
    }

    pub(crate) fn get(&self, pattern: &Pattern) -> Option<&V> {
        self.exact.get(pattern).or_else(|| self.wildcards.get(pattern))
    }

    /// The values of the patterns that share a destination with `pattern`.
    pub(crate) fn overlapping<'a>(&'a self, pattern: &Pattern) -> Vec<&'a V> {
        if let Some(name) = pattern.exact() {
            return self.matching(&name).collect();
        }
        let all = self.exact.iter().chain(&self.wildcards);
        all.filter(|(own, _)| own.overlaps(pattern)).map(|(_, value)| value).collect()
    }

    /// The values of the patterns that [draw](Pattern::draws) the destination.
    pub(crate) fn matching<'a>(&'a self, destination: &Destination) -> impl Iterator<Item = &'a V> + use<'a, V> {
        let mut found = SmallVec::<[_; 4]>::new();
        if !self.exact.is_empty() {
            found.extend(self.exact.get(&destination.into()));
        }
        if self.wildcards.is_empty() {
            return found.into_iter();
        }
        let pattern = |name| Pattern { kind: destination.kind(), name };
        let wildcard = |name| {
            let (pattern, value) = self.wildcards.get_key_value(&pattern(name))?;
            pattern.draws(destination).then_some(value)
        };
        // A stack of wildcard prefixes that match the destination so far, each with the rest of the destination's name.
        let mut beginnings: SmallVec<[_; 4]> = smallvec![(SmolStr::default(), Some(destination.name()))];
        while let Some((beginning, rest)) = beginnings.pop() {
            let start = pattern(beginning);
            let next = self.wildcards.range(&start..).next();
            if !next.is_some_and(|(next, _)| next.kind == start.kind && next.name.starts_with(start.name())) {
                continue;
            }
            found.extend(wildcard(format_smolstr!("{}>", start.name)));
            let Some(rest) = rest else { continue };
            let (part, rest) = rest.split_once('.').map_or((rest, None), |(part, rest)| (part, Some(rest)));
            for part in [part, "*"] {
                if rest.is_none() {
                    found.extend(wildcard(format_smolstr!("{}{part}", start.name)));
                }
                beginnings.push((format_smolstr!("{}{part}.", start.name), rest));
            }
        }
        found.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, destination: &str) -> bool {
        pattern.parse::<Pattern>().unwrap().matches(&destination.parse().unwrap())
    }

    #[test]
    fn wildcards_match_as_in_activemq() {
        assert!(matches("topic://eu.*", "topic://eu.de"));
        assert!(!matches("topic://eu.*", "topic://eu.de.berlin"));
        assert!(!matches("topic://eu.*", "topic://eu"));
        assert!(matches("topic://eu.>", "topic://eu.de.berlin"));
        assert!(matches("topic://eu.>", "topic://eu"));
        assert!(!matches("topic://eu.>", "topic://europe.fr"));
        assert!(!matches("topic://>", "queue://eu"));
        assert_eq!("topic://eu.>.>.>".parse::<Pattern>(), "topic://eu.>".parse());
        assert_eq!("topic://>.eu".parse::<Pattern>(), Err(NameError::Misplaced));
    }

    #[test]
    fn patterns_are_compared_as_sets() {
        let pattern = |name: &str| Pattern::new(Kind::Topic, name).unwrap();
        for (one, other, overlap, cover) in [
            ("a.>", "a.b.*", true, true),
            ("a.>", "a", true, true),
            ("a.*", "a.>", true, false),
            ("a.*", "*.b", true, false),
            ("a.*", "a.b.c", false, false),
            ("a.b", "a.c", false, false),
        ] {
            let (one, other) = (pattern(one), pattern(other));
            assert_eq!((one.overlaps(&other), other.overlaps(&one), one.covers(&other)), (overlap, overlap, cover));
        }
    }

    #[test]
    fn a_map_finds_what_a_look_at_each_pattern_would_and_forgets_empty_entries() {
        let names = |parts: &[&str]| {
            let mut names = Vec::from_iter(parts.iter().map(ToString::to_string));
            for index in 0..parts.len() * (1 + parts.len()) {
                let longer = Vec::from_iter(parts.iter().map(|part| format!("{}.{part}", names[index])));
                names.extend(longer);
            }
            names
        };
        let mut map = PatternMap::<BTreeSet<Pattern>>::default();
        let all = names(&["a", "ab", "*", ">"]).into_iter().filter_map(|name| Pattern::new(Kind::Queue, &name).ok());
        let mut patterns = Vec::from_iter(BTreeSet::from_iter(all));
        for pattern in &patterns {
            map.edit(pattern, |set| set.insert(pattern.clone()));
        }
        while let Some(last) = patterns.pop() {
            map.edit(&last, BTreeSet::clear);
            for name in names(&["a", "ab", "c"]) {
                let destination = Destination::new(Kind::Queue, &name).unwrap();
                let mut found = Vec::from_iter(map.matching(&destination).map(|set| set.first().unwrap()));
                found.sort();
                let expected = BTreeSet::from_iter(patterns.iter().filter(|pattern| pattern.draws(&destination)));
                assert_eq!(found, Vec::from_iter(expected));
            }
        }
    }
}
