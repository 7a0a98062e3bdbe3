//! Turns virtual destinations into the `forward_to` and `virtual` of rules.

use indexmap::IndexMap;

use super::draft::{Entry, Map};
use super::notes::Origin;
use super::rules::{Rules, everything};
use super::xml::Element;
use crate::message::{Kind, Pattern, USUAL_PREFIX, VirtualNaming};

struct Composite {
    pattern: Pattern,
    targets: Vec<Entry>,
    keeps: bool,
    origin: Origin,
}

pub(super) fn read(broker: &Element, rules: &mut Rules) {
    broker.accept("useVirtualTopics", "true");
    broker.accept("useMirroredQueues", "false");
    let interceptors = broker.find("destinationInterceptors");
    let lists = interceptors.into_iter().flat_map(|all| all.all("virtualDestinationInterceptor"));
    let elements: Vec<_> = lists.flat_map(|interceptor| interceptor.within("virtualDestinations")).collect();
    if let Some(interceptors) = interceptors.filter(|_| elements.iter().all(|element| element.name != "virtualTopic")) {
        interceptors.origin.check("this switched virtual topics off, and on a node VirtualTopic.NAME always is one");
    }
    for element in elements.iter().filter(|element| element.name == "virtualTopic") {
        virtual_topic(broker, element, rules);
    }
    let mut composites = IndexMap::<Pattern, Vec<Composite>>::new();
    for composite in elements.iter().flat_map(|element| read_one(element)) {
        composites.entry(composite.pattern.clone()).or_default().push(composite);
    }
    // ActiveMQ applies every composite that matches, and a node only the closest rule.
    let wide: Vec<_> = composites.values().flatten().filter(|composite| composite.pattern.exact().is_none()).collect();
    for (pattern, own) in &composites {
        let sharing = wide.iter().copied().filter(|it| it.pattern.overlaps(pattern) && !pattern.covers(&it.pattern));
        let (wider, crossing): (Vec<_>, Vec<_>) = sharing.partition(|other| other.pattern.covers(pattern));
        for other in crossing {
            other.origin.check(format_args!("a name that {pattern} matches too is forwarded by only one of them"));
        }
        let (all, origin) = (|| own.iter().chain(wider.iter().copied()), &own[0].origin);
        let targets = Entry::list(all().flat_map(|composite| composite.targets.clone())).at(origin);
        let keep = all().any(|composite| composite.keeps).then(|| Entry::plain(true).at(origin));
        rules.add(pattern.clone(), Map::default().with("forward_to", targets).with("keep", keep), origin);
    }
}

fn read_one(element: &Element) -> Vec<Composite> {
    let kind = match element.name.as_str() {
        "compositeQueue" => Kind::Queue,
        "compositeTopic" => Kind::Topic,
        _ => return Vec::new(),
    };
    let (mut targets, mut takes_all) = (Vec::new(), false);
    for target in element.take().within("forwardTo") {
        if target.name != "filteredDestination" {
            targets.extend(target.destinations().iter().flatten().map(|to| Entry::text(to).at(&target.origin)));
            takes_all = true;
        } else if let Some(selector) = target.take().text("selector") {
            let selective = |to| Map::default().with("to", Entry::text(to)).with("selector", Entry::text(selector));
            targets.extend(target.patterns().into_iter().map(|to| selective(to).entry().at(&target.origin)));
        } else {
            target.leave_out("without a selector it matches nothing");
        }
    }
    element.ignore("copyMessage");
    let mut keeps = element.flag("forwardOnly") == Some(false);
    if element.flag("sendWhenNotMatched") == Some(true) {
        keeps = !takes_all;
        if keeps {
            element.origin.check("it now keeps every message, and not only those that no selector matches");
        }
    }
    let patterns = element.get("name").and_then(|name| name.patterns(kind)).unwrap_or_default();
    // With no target left, the rule would swallow every message.
    if targets.is_empty() || patterns.is_empty() {
        element.leave_out("it needs a name, and something to forward to");
        return Vec::new();
    }
    let composite = |pattern| Composite { pattern, targets: targets.clone(), keeps, origin: element.origin.clone() };
    patterns.into_iter().map(composite).collect()
}

fn virtual_topic(broker: &Element, element: &Element, rules: &mut Rules) {
    let prefix = element.take().text("prefix").filter(|prefix| *prefix != USUAL_PREFIX);
    let postfix = element.text("postfix").filter(|postfix| !postfix.is_empty());
    let mut selector_aware = element.flag("selectorAware") == Some(true);
    if selector_aware && broker.within("plugins").iter().any(|it| it.name == "virtualSelectorCacheBrokerPlugin") {
        element.origin.check("a node remembers no absent consumer's selector, so its queues get every message");
        selector_aware = false;
    }
    let naming = Map::default()
        .with("prefix", prefix.map(Entry::text))
        .with("postfix", postfix.map(Entry::text))
        .with("selector_aware", selector_aware.then(|| Entry::plain(true)));
    let names = element.get("name").map_or(Some(vec![everything(Kind::Topic)]), |name| name.patterns(Kind::Topic));
    for topics in names.into_iter().flatten() {
        if !naming.0.is_empty() || !VirtualNaming::usual().topics.covers(&topics) {
            rules.add(
                topics,
                Map::default().with("virtual", naming.clone().entry().at(&element.origin)),
                &element.origin,
            );
        }
    }
}
