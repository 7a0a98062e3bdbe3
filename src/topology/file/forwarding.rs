//! The `forward_to` of a rule, and the search for loops among them.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::message::{Destination, Pattern};
use crate::selector::{Selector, Typing};
use crate::topology::{Forwarding, Policies};
use crate::yaml::{Error, OneOrMany, Parsed, Place, ShortOrLong, Spanned};

pub(super) type TargetEntry = ShortOrLong<Parsed<Destination>, SelectiveTarget>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SelectiveTarget {
    /// A destination.
    to: Parsed<Destination>,
    /// The destination gets only the messages that match this JMS selector.
    selector: Option<Spanned<String>>,
}

pub(super) fn resolve(
    targets: Option<OneOrMany<TargetEntry>>,
    keep: Option<Spanned<bool>>,
) -> Result<Option<Forwarding>, Error> {
    let Some(OneOrMany(targets)) = targets else {
        return keep.map_or(Ok(None), |keep| Err(keep.error("`keep` needs `forward_to`")));
    };
    let target = |entry: TargetEntry| {
        let SelectiveTarget { to, selector } = entry.into_long(|to| SelectiveTarget { to, selector: None });
        // Lenient, since the rule also judges STOMP's messages, whose headers are all strings.
        let compile =
            |text: Spanned<String>| Selector::parse(&text.value, Typing::Lenient).map_err(|cause| text.error(cause));
        Ok((to.0, selector.map(compile).transpose()?))
    };
    let targets = targets.into_iter().map(target).collect::<Result<_, Error>>()?;
    Ok(Some(Forwarding { targets, keep: keep.is_some_and(|keep| keep.value) }))
}

/// `places` says where each rule stands in the file.
pub(super) fn refuse_loops(policies: &Policies, places: &BTreeMap<Pattern, Place>) -> Result<(), Error> {
    let forwarding_rules = || policies.rules.iter().filter(|rule| rule.forwarding.is_some());
    let targets_of = |forwarding: Option<&Forwarding>| -> Vec<Destination> {
        forwarding.into_iter().flat_map(|forwarding| &forwarding.targets).map(|(to, _)| to.clone()).collect()
    };
    let onward = |from: &Destination| {
        let mut next = targets_of(policies.of(from).forwarding.as_deref());
        let virtual_queues = forwarding_rules().filter_map(|rule| policies.virtual_queue(&rule.pattern));
        next.extend(virtual_queues.filter(|queue| queue.topics.matches(from)).filter_map(|queue| queue.fed_by(from)));
        next
    };
    // Every loop passes through some rule's target.
    let mut cleared = BTreeSet::new();
    for rule in forwarding_rules() {
        for start in targets_of(rule.forwarding.as_deref()) {
            let mut path = vec![(onward(&start), start)];
            while let Some((untried, at)) = path.last_mut() {
                let Some(next) = untried.pop() else {
                    cleared.insert(at.clone());
                    path.pop();
                    continue;
                };
                if let Some(first) = path.iter().position(|(_, earlier)| *earlier == next) {
                    let names: Vec<_> =
                        path[first..].iter().map(|(_, name)| name).chain([&next]).map(ToString::to_string).collect();
                    let looping_rule = forwarding_rules().find(|rule| rule.pattern.matches(&next)).unwrap_or(rule);
                    let cause = format!("`forward_to` makes a loop: {}", names.join(" -> "));
                    return Err(places[&looping_rule.pattern].error(cause));
                }
                if !cleared.contains(&next) {
                    path.push((onward(&next), next));
                }
            }
        }
    }
    Ok(())
}
