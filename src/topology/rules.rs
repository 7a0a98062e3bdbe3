//! The `destinations` rules of a file. A new setting is a field here, in `Rule` and in `Policy`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Deserialize;

use super::nodes::{LIMIT_SIZES, size_within};
use super::{Policies, RedeliveryRule, Rule};
use crate::message::{Destination, Kind, Pattern};
use crate::yaml::{Error, Interval, Parsed, Size, Spanned, Unsupported};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleEntry {
    #[serde(rename = "match")]
    pattern: Spanned<Parsed<Pattern>>,
    memory_limit: Option<Spanned<Size>>,
    store_limit: Option<Spanned<Size>>,
    prioritized: Option<bool>,
    redelivery: Option<RedeliveryEntry>,
    dead_letter: Option<Spanned<Parsed<Destination>>>,
    #[serde(default, rename = "forward_to")]
    _forward_to: Unsupported,
    #[serde(default, rename = "history")]
    _history: Unsupported,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RedeliveryEntry {
    max: Option<u16>,
    delay: Option<Interval>,
    backoff: Option<Spanned<f64>>,
}

pub(super) fn resolve(entries: Vec<RuleEntry>) -> Result<Policies, Error> {
    let mut lines = BTreeMap::new();
    let mut rules = Vec::new();
    for entry in entries {
        let Parsed(pattern) = &entry.pattern.value;
        if let Some(line) = lines.insert(pattern.clone(), entry.pattern.place.line) {
            return Err(entry.pattern.error(format_args!("`{pattern}` already has a rule on line {line}; merge them")));
        }
        rules.push(entry.resolve()?);
    }
    rules.sort_by_cached_key(|rule| generality(&rule.pattern));
    Ok(Policies { rules })
}

/// Sorts a pattern before every pattern that covers it: by more literal parts, then no `>`, then more parts, then
/// the later first wildcard. So the order of the file never matters.
fn generality(pattern: &Pattern) -> impl Ord + use<> {
    let wildcards: Vec<bool> = pattern.name().split('.').map(|part| matches!(part, "*" | ">")).collect();
    let literals = wildcards.iter().filter(|wildcard| !**wildcard).count();
    let open_ended = pattern.name().rsplit('.').next() == Some(">");
    (Reverse(literals), open_ended, Reverse(wildcards.len()), wildcards)
}

impl RuleEntry {
    fn resolve(self) -> Result<Rule, Error> {
        if let Some(target) = self.dead_letter.as_ref().filter(|target| target.value.0.kind() != Kind::Queue) {
            return Err(target.error("`dead_letter` must be a queue: a topic would drop what nobody subscribes to"));
        }
        Ok(Rule {
            pattern: self.pattern.value.0,
            memory_limit: size_within("memory_limit", self.memory_limit.as_ref(), LIMIT_SIZES)?,
            store_limit: size_within("store_limit", self.store_limit.as_ref(), LIMIT_SIZES)?,
            prioritized: self.prioritized,
            redelivery: self.redelivery.map(RedeliveryEntry::resolve).transpose()?,
            dead_letter: self.dead_letter.map(|target| target.value.0),
        })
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
