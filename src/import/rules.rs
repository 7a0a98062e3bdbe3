//! The rules for the topology's `destinations`, and how those of several brokers merge.
//!
//! In ActiveMQ one policy entry decides everything for a destination, and plugins and virtual destinations come on top.
//! Here each setting comes from the closest rule that has it, so an entry's rule may have to stop inheriting.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::draft::{Entry, Map};
use super::notes::Origin;
use super::xml::Element;
use crate::message::{Kind, Pattern};

/// Settings that discard messages. The importer keeps one only if every broker had it.
const LOSSY: [&str; 6] = [
    "dead_letter.refused",
    "dead_letter.expired",
    "dead_letter.expire_after",
    "remove_after",
    "time_to_live",
    "max_time_to_live",
];

/// Settings that narrower rules do not inherit, or that hold for them in any case.
const NOT_INHERITED: [&str; 2] = ["declare", "virtual"];

#[derive(Clone)]
struct Rule {
    /// The settings within `dead_letter` have the key `dead_letter.KEY`.
    settings: Map,
    origin: Origin,
}

#[derive(Default)]
pub(super) struct Rules(IndexMap<Pattern, Rule>);

pub(super) fn everything(kind: Kind) -> Pattern {
    Pattern::new(kind, ">").expect("it is a pattern")
}

/// Each entry of a policy map or a redelivery policy map, once for each pattern that it is for.
pub(super) fn entries<'a>(map: Option<&'a Element>, list: &str, name: &'a str) -> IndexMap<Pattern, &'a Element> {
    let mut entries = IndexMap::new();
    for entry in map.and_then(|map| map.find(list)).into_iter().flat_map(|list| list.all(name)) {
        let patterns = entry.patterns();
        if patterns.is_empty() {
            entry.leave_out("rules are for queues and topics, and it names none");
        }
        for pattern in patterns {
            let first: &Element = entries.entry(pattern.clone()).or_insert(entry);
            if !std::ptr::eq(first, entry) {
                entry.leave_out(format_args!("ActiveMQ used one entry for {pattern}, either this or {}", first.origin));
            }
        }
    }
    if let Some(default) = map.and_then(|map| map.find("defaultEntry")?.find(name)) {
        for kind in [Kind::Queue, Kind::Topic] {
            entries.entry(everything(kind)).or_insert(default);
        }
    }
    entries
}

impl Rules {
    /// Of two values for one setting, the first stays.
    pub(super) fn add(&mut self, pattern: Pattern, settings: Map, origin: &Origin) {
        let rule = self.0.entry(pattern.clone()).or_insert(Rule { settings: Map::default(), origin: origin.clone() });
        for (key, entry) in settings.0 {
            match rule.settings.get(&key) {
                Some(first) if *first != entry => entry.origin.as_ref().unwrap_or(origin).left_out(format_args!(
                    "`{key}` for {pattern}: a rule holds on every node, and {} says otherwise",
                    first.origin.as_ref().unwrap_or(&rule.origin)
                )),
                _ => rule.settings.set(&key, entry),
            }
        }
    }

    pub(super) fn extend(&mut self, other: Self) {
        for (pattern, Rule { settings, origin }) in other.0 {
            self.add(pattern, settings, &origin);
        }
    }

    /// The rules whose patterns have wildcards, the narrowest first.
    fn wildcards(&self) -> Vec<(Pattern, Rule)> {
        let all = self.0.iter().filter(|(pattern, _)| pattern.exact().is_none());
        let mut sorted: Vec<_> = all.clone().map(|(pattern, rule)| (pattern.clone(), rule.clone())).collect();
        sorted
            .sort_by_cached_key(|(pattern, _)| Reverse(all.clone().filter(|(wider, _)| wider.covers(pattern)).count()));
        sorted
    }

    /// Stops each policy entry's rule from inheriting the settings of other entries. Such a rule no longer inherits
    /// from `on_top` either, so those settings are copied into it.
    pub(super) fn stop_inheritance(&mut self, on_top: &Self) {
        let (entries, wide_on_top) = (self.wildcards(), on_top.wildcards());
        for (pattern, Rule { settings, origin }) in &mut self.0 {
            let shares = |(other, _): &&(Pattern, Rule)| other.overlaps(pattern) && !pattern.covers(other);
            let mut would_inherit = false;
            for (other, rule) in entries.iter().filter(shares) {
                would_inherit |= rule.settings.0.keys().any(|key| settings.get(key).is_none());
                if !other.covers(pattern) && rule.settings != *settings {
                    origin.check(format_args!("a name that {other} matches too may get another entry than before"));
                }
            }
            if !would_inherit {
                continue;
            }
            settings.set("inherit", Entry::plain(false));
            let own = on_top.0.get(pattern).map(|rule| &rule.settings);
            let mut copied = own.cloned().unwrap_or_default();
            for (other, rule) in wide_on_top.iter().filter(shares) {
                if !other.covers(pattern) {
                    rule.origin.check(format_args!("this may not hold for the names that {pattern} matches too"));
                    continue;
                }
                // `keep` belongs to the `forward_to` beside it.
                let forwards = copied.get("forward_to").is_some();
                let inherited = |key: &str| !NOT_INHERITED.contains(&key) && (key != "keep" || !forwards);
                for (key, entry) in rule.settings.0.iter().filter(|(key, _)| inherited(key)) {
                    copied.set(key, entry.clone());
                }
            }
            *settings = std::mem::take(settings).and(copied);
        }
    }

    /// Merges the rules of all brokers into one list for the mesh.
    pub(super) fn merge(brokers: Vec<Self>) -> Option<Entry> {
        let mut merged = Self::default();
        for (pattern, Rule { settings, origin }) in brokers.iter().flat_map(|rules| &rules.0) {
            let mut settings = settings.clone();
            settings.0.retain(|key, _| {
                let has = |rules: &Self| rules.0.get(pattern).is_some_and(|rule| rule.settings.get(key).is_some());
                let (is_shared, is_lossy) = (brokers.iter().all(has), LOSSY.contains(&key.as_str()));
                if !is_shared && is_lossy {
                    origin.left_out(format_args!("`{key}` for {pattern}: it would drop what other brokers kept"));
                } else if !is_shared {
                    origin.check(format_args!(
                        "`{key}` for {pattern} now holds on every node, and not all brokers had it"
                    ));
                }
                is_shared || !is_lossy
            });
            merged.add(pattern.clone(), settings, origin);
        }
        let rules = merged.0.into_iter().filter(|(_, rule)| !rule.settings.0.is_empty());
        Entry::some(rules.map(|(pattern, Rule { settings, origin })| {
            Map::default().with("match", Entry::text(pattern)).and(nest_dead_letter(settings)).entry().at(&origin)
        }))
    }
}

/// Gathers the keys that start with `dead_letter.` under one.
fn nest_dead_letter(settings: Map) -> Map {
    let (mut others, mut own) = (Map::default(), Map::default());
    for (key, entry) in settings.0 {
        match key.strip_prefix("dead_letter.") {
            Some(key) => own.set(key, entry),
            None => others.set(&key, entry),
        }
    }
    let short = own.get("queue").filter(|_| own.0.len() == 1).cloned();
    let origin = own.0.values().find_map(|entry| entry.origin.clone());
    others.with("dead_letter", short.or_else(|| Some(Entry { origin, ..own.some()? })))
}
