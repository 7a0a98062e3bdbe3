//! Turns the destinations that network connectors let through into a link's `include` and `exclude`.
//!
//! If one filter cannot express what several connectors did, it lets less through, never more.

use std::collections::BTreeSet;

use super::notes::Origin;
use super::rules::everything;
use super::xml::Element;
use crate::message::{Kind, Pattern};
use crate::topology::Filter;

/// None if a part of it cannot be read, since a link without that part might let through what it must not.
pub(super) fn read(connector: &Element) -> Option<Filter> {
    let list = |name| {
        let lists = connector.within(name).iter().map(|item| match item.name.starts_with("temp") {
            true => Some(Vec::new()),
            false => item.destinations(),
        });
        lists.collect::<Option<Vec<_>>>().map(|lists| lists.concat()).filter(|_| connector.peek(name).is_none())
    };
    let (dynamic, fixed) = (list("dynamicallyIncludedDestinations")?, list("staticallyIncludedDestinations")?);
    if !fixed.is_empty() {
        connector.origin.check("statically included destinations cross only toward a consumer, like all others");
    }
    let is_static = connector.has("staticBridge") && connector.flag("staticBridge")?;
    let is_open = !is_static && connector.within("dynamicallyIncludedDestinations").is_empty();
    let include = match is_static {
        _ if is_open => Vec::new(),
        true => fixed,
        false => [dynamic, fixed].concat(),
    };
    let is_readable = (is_open || !include.is_empty()) && !connector.has("destinationFilter");
    is_readable.then_some(Filter { include, exclude: list("excludedDestinations")? })
}

/// Lets through what any of the filters does.
pub(super) fn union(filters: &[&Filter], origin: &Origin) -> Filter {
    let is_open = filters.iter().any(|filter| filter.include.is_empty());
    let include = filters.iter().flat_map(|filter| &filter.include).filter(|_| !is_open).cloned();
    let mut exclude: BTreeSet<_> = filters.iter().flat_map(|filter| &filter.exclude).cloned().collect();
    for filter in filters {
        let still_stopped = |pattern: Pattern| {
            let includes = |fits: fn(&Pattern, &Pattern) -> bool| filter.include.iter().any(|it| fits(it, &pattern));
            if filter.exclude.iter().any(|excluded| excluded.covers(&pattern)) {
                return vec![pattern];
            } else if filter.include.is_empty() || includes(Pattern::covers) {
                return filter.exclude.iter().filter_map(|excluded| excluded.intersection(&pattern)).collect();
            } else if includes(Pattern::overlaps) {
                origin
                    .left_out(format_args!("the link excludes all of {pattern}, though a connector let some through"));
            }
            vec![pattern]
        };
        exclude = exclude.into_iter().flat_map(still_stopped).collect();
    }
    Filter { include: sorted(include), exclude: sorted(exclude) }
}

/// Lets through what both do. None if they include nothing in common.
pub(super) fn intersection(one: &Filter, other: &Filter) -> Option<Filter> {
    let include = if one.include.is_empty() || other.include.is_empty() || one.include == other.include {
        sorted(one.include.iter().chain(&other.include).cloned())
    } else {
        let shared = one.include.iter().flat_map(|own| other.include.iter().filter_map(move |it| own.intersection(it)));
        Some(sorted(shared)).filter(|shared| !shared.is_empty())?
    };
    Some(Filter { include, exclude: sorted(one.exclude.iter().chain(&other.exclude).cloned()) })
}

/// Adapts a filter to virtual topics. ActiveMQ filtered a virtual topic's copy by its queue alone, but a link checks
/// its topic too. Also, a network of brokers had to exclude either the topics or their queues, or each message came
/// twice.
pub(super) fn for_copies(mut filter: Filter, origin: &Origin) -> Filter {
    let pattern = |text: &str| text.parse::<Pattern>().expect("it is a pattern");
    let (topics, queues) = (pattern("topic://VirtualTopic.>"), pattern("queue://Consumer.*.VirtualTopic.>"));
    for (half, other_half) in [(&topics, &queues), (&queues, &topics)] {
        if filter.exclude.contains(half) && filter.allows_all(other_half) {
            origin.check(format_args!("{half} now crosses, as {other_half} did; a mesh doubles no message"));
            filter.exclude.retain(|excluded| excluded != half);
        }
    }
    if filter.allows_all(&queues) && !filter.allows_all(&topics) {
        if filter.exclude.contains(&everything(Kind::Topic)) {
            filter.exclude.retain(|excluded| excluded.kind() == Kind::Queue);
            filter.include.retain(|included| included.kind() == Kind::Queue);
            filter.include.extend(filter.include.is_empty().then(|| everything(Kind::Queue)));
        }
        if !filter.include.is_empty() && !filter.include.contains(&queues) {
            filter.include.push(queues);
        }
    }
    for excluded in filter.exclude.iter().filter(|excluded| excluded.overlaps(&topics)) {
        origin.check(format_args!("the link also stops the copies that virtual topics' queues get from {excluded}"));
    }
    filter
}

fn sorted(patterns: impl IntoIterator<Item = Pattern>) -> Vec<Pattern> {
    BTreeSet::from_iter(patterns).into_iter().collect()
}
