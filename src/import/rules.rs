//! Policy entries, redelivery policies and virtual destinations: the topology's `destinations`.

use super::draft::{Entry, Map};
use super::notes::Origin;
use super::store::send_timeout;
use super::xml::Element;
use crate::message::{Kind, Pattern};

const SHARED_DEAD_LETTERS: &str = "queue://ActiveMQ.DLQ";

/// ActiveMQ's defaults.
const INACTIVE_MILLIS: u64 = 60_000;
const TOPIC_PREFETCH: i64 = i16::MAX as i64;

struct Rule {
    pattern: Pattern,
    settings: Map,
    origin: Origin,
}

#[derive(Default)]
pub(super) struct Rules(Vec<Rule>);

fn everything(kind: Kind) -> Pattern {
    Pattern::new(kind, ">").expect("it is a pattern")
}

/// Each entry of a policy map or a redelivery policy map, once for each pattern that it is for.
fn entries<'a>(map: Option<&'a Element>, list: &str, name: &str) -> Vec<(Pattern, &'a Element)> {
    let Some(map) = map else { return Vec::new() };
    let listed = map.within(list).iter().filter(|entry| entry.name == name).map(Element::take);
    let mut entries = Vec::new();
    for entry in listed {
        if entry.peek("queue").or(entry.peek("topic")).is_none() {
            entry.leave_out("rules are for queues and topics, and it names none");
        }
        entries.extend(entry.patterns().into_iter().map(|pattern| (pattern, entry)));
    }
    if let Some(default) = map.find("defaultEntry").and_then(|wrapper| wrapper.find(name)) {
        let all = [Kind::Queue, Kind::Topic].map(everything);
        let unnamed: Vec<_> = all.into_iter().filter(|all| entries.iter().all(|(named, _)| named != all)).collect();
        entries.extend(unnamed.into_iter().map(|pattern| (pattern, default)));
    }
    entries
}

impl Rules {
    pub(super) fn read(broker: &Element) -> Self {
        let mut rules = Self::default();
        for (pattern, entry) in entries(broker.find("destinationPolicy/policyMap"), "policyEntries", "policyEntry") {
            let settings = policy(entry, pattern.kind());
            rules.add(pattern, settings, &entry.origin);
        }
        rules.stop_inheritance();
        let plugin = broker.find("plugins/redeliveryPlugin").inspect(|plugin| {
            plugin.accept("fallbackToDeadLetter", "true");
            plugin.accept("sendToDlqIfMaxRetriesExceeded", "true");
            plugin
                .origin
                .check("`redelivery` is for STOMP's NACK; what a Java client gives up on is dead-lettered at once");
        });
        let map = plugin.and_then(|plugin| plugin.find("redeliveryPolicyMap/redeliveryPolicyMap"));
        for (pattern, entry) in entries(map, "redeliveryPolicyEntries", "redeliveryPolicy") {
            rules.add(pattern, Map::default().with("redelivery", redelivery(entry)), &entry.origin);
        }
        let interceptors = broker.find("destinationInterceptors").into_iter();
        for interceptor in interceptors.flat_map(|all| all.all("virtualDestinationInterceptor")) {
            interceptor.within("virtualDestinations").iter().for_each(|element| rules.read_virtual(element));
        }
        if let Some(timeout) = broker.positive("offlineDurableSubscriberTimeout", Entry::millis) {
            rules.add(everything(Kind::Topic), Map::default().with("remove_after", timeout), &broker.origin);
        }
        rules
    }

    /// Of two values for one setting, the first stays.
    fn add(&mut self, pattern: Pattern, settings: Map, origin: &Origin) {
        let Some(rule) = self.0.iter_mut().find(|rule| rule.pattern == pattern) else {
            return self.0.push(Rule { pattern, settings, origin: origin.clone() });
        };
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

    /// In ActiveMQ one entry decides everything, and here each setting comes from the closest rule that has it.
    fn stop_inheritance(&mut self) {
        let set: Vec<_> = self.0.iter().map(|rule| (rule.pattern.clone(), rule.settings.clone())).collect();
        for Rule { pattern, settings, origin } in &mut self.0 {
            let wider = set.iter().filter(|(wider, _)| wider != pattern && wider.covers(pattern));
            for (wider, key) in wider.flat_map(|(wider, map)| map.0.iter().map(move |(key, _)| (wider, key.as_str()))) {
                match key {
                    _ if settings.get(key).is_some() => {}
                    "prioritized" => settings.set(key, Entry::plain(false)),
                    "dead_letter" => settings.set(key, Entry::text(SHARED_DEAD_LETTERS)),
                    "slow_subscribers" => settings.set(key, Entry::plain("wait")),
                    "pending_limit" => {}
                    _ => origin.check(format_args!("{pattern} now inherits `{key}` from {wider}")),
                }
            }
        }
    }

    fn read_virtual(&mut self, element: &Element) {
        let kind = match element.name.as_str() {
            "compositeQueue" => Kind::Queue,
            "compositeTopic" => Kind::Topic,
            "virtualTopic" => return virtual_topic(element),
            _ => return,
        };
        let mut targets = Vec::new();
        for target in element.take().within("forwardTo") {
            if target.name != "filteredDestination" {
                targets.extend(target.destinations().iter().map(|to| Entry::text(to).at(&target.origin)));
            } else if let Some(selector) = target.take().text("selector") {
                let selective = |to| Map::default().with("to", Entry::text(to)).with("selector", Entry::text(selector));
                targets.extend(target.patterns().into_iter().map(|to| selective(to).entry().at(&target.origin)));
            }
        }
        let keep = element.flag("forwardOnly").filter(|only| !only).map(|_| Entry::plain(true).at(&element.origin));
        // With no target left, the rule would swallow every message.
        let Some(targets) = Entry::some(targets) else { return element.leave_out("it forwards to nothing") };
        let settings = Map::default().with("forward_to", targets.at(&element.origin)).with("keep", keep);
        for pattern in element.get("name").map(|name| name.patterns(kind)).unwrap_or_default() {
            self.add(pattern, settings.clone(), &element.origin);
        }
    }

    /// One list for the mesh, of those of its brokers.
    pub(super) fn merge(brokers: Vec<Self>) -> Option<Entry> {
        let mut merged = Self::default();
        for rule in brokers.iter().flat_map(|rules| &rules.0) {
            let is_shared = |key: &str| {
                let has = |other: &Rule| other.pattern == rule.pattern && other.settings.get(key).is_some();
                brokers.iter().all(|rules| rules.0.iter().any(has))
            };
            for (key, _) in rule.settings.0.iter().filter(|(key, _)| !is_shared(key)) {
                let pattern = &rule.pattern;
                rule.origin
                    .check(format_args!("`{key}` for {pattern} now holds on every node, and not all brokers had it"));
            }
            merged.add(rule.pattern.clone(), rule.settings.clone(), &rule.origin);
        }
        let rules = merged.0.into_iter().filter(|rule| !rule.settings.0.is_empty());
        Entry::some(rules.map(|Rule { pattern, settings, origin }| {
            Map([vec![("match".to_owned(), Entry::text(pattern))], settings.0].concat()).entry().at(&origin)
        }))
    }
}

fn policy(entry: &Element, kind: Kind) -> Map {
    entry.accept("producerFlowControl", "true");
    entry.find("dispatchPolicy");
    let inactive = entry.flag("gcInactiveDestinations").filter(|&collected| collected).map(|_| {
        // ActiveMQ has both spellings.
        let names = ["inactiveTimeoutBeforeGC", "inactiveTimoutBeforeGC"];
        names.iter().find_map(|name| entry.positive(name, Entry::millis)).unwrap_or(Entry::millis(INACTIVE_MILLIS))
    });
    let settings = Map::default()
        .with("memory_limit", entry.size("memoryLimit"))
        .with("send_timeout", send_timeout(entry))
        .with("prioritized", entry.flag("prioritizedMessages").filter(|&on| on).map(Entry::plain))
        .with("dead_letter", dead_letter(entry, kind));
    if kind == Kind::Queue {
        // A topic is forgotten by itself, and `remove_after` would end its durable subscriptions.
        return settings.with("remove_after", inactive);
    }
    entry.find("messageEvictionStrategy");
    let (action, limit) = slow_subscribers(entry).map(|(action, limit)| (Entry::plain(action), limit)).unzip();
    settings.with("history", history(entry)).with("slow_subscribers", action).with("pending_limit", limit.flatten())
}

fn dead_letter(entry: &Element, kind: Kind) -> Option<Entry> {
    let wrapper = entry.find("deadLetterStrategy")?;
    let strategy = wrapper.find("sharedDeadLetterStrategy").or(wrapper.find("individualDeadLetterStrategy"))?;
    let usual = ["processExpired", "useQueueForQueueMessages", "useQueueForTopicMessages"];
    usual.iter().for_each(|name| strategy.accept(name, "true"));
    strategy.accept("processNonPersistent", "false");
    let queue = if strategy.name.starts_with("shared") {
        let named = strategy.within("deadLetterQueue").iter().flat_map(Element::destinations).next();
        named.map_or(SHARED_DEAD_LETTERS.to_owned(), |queue| queue.to_string())
    } else {
        let (for_queues, for_topics) = (strategy.text("queuePrefix"), strategy.text("topicPrefix"));
        let prefix = match kind {
            Kind::Queue => for_queues.unwrap_or("ActiveMQ.DLQ.Queue."),
            _ => for_topics.unwrap_or("ActiveMQ.DLQ.Topic."),
        };
        if !prefix.ends_with('.') {
            strategy.leave_out("a dead-letter queue's prefix must end with a dot");
            return None;
        }
        format!("queue://{prefix}*")
    };
    Some(Entry::text(queue).at(&strategy.origin))
}

fn history(entry: &Element) -> Option<Entry> {
    let policy = entry.within("subscriptionRecoveryPolicy").first()?;
    let limited = |key, limit| Map::default().with(key, limit).entry();
    let history = match policy.name.strip_suffix("SubscriptionRecoveryPolicy")? {
        "lastImage" => Entry::plain(1),
        "fixedCount" => policy.positive("maximumSize", Entry::plain).unwrap_or(Entry::plain(100)),
        "fixedSized" => limited("size", policy.size("maximumSize").unwrap_or(Entry::size(64 << 10))),
        "timed" => limited("age", policy.positive("recoverDuration", Entry::millis).unwrap_or(Entry::millis(60_000))),
        _ => return None,
    };
    policy.origin.check("a `history` draws these topics' messages to every node; `history.nodes` limits that");
    Some(history.at(&policy.take().origin))
}

fn slow_subscribers(entry: &Element) -> Option<(&'static str, Option<Entry>)> {
    let strategy = entry.within("pendingMessageLimitStrategy").first();
    let limit = strategy.and_then(|strategy| match strategy.name.as_str() {
        "constantPendingMessageLimitStrategy" => strategy.take().number("limit"),
        "prefetchRatePendingMessageLimitStrategy" => {
            let rate = strategy.take().get("multiplier").and_then(|it| it.parse("a number", |text| text.parse().ok()));
            strategy.origin.check("`pending_limit` is fixed, so it is reckoned from the default prefetch");
            Some((rate.unwrap_or(0.5_f64) * TOPIC_PREFETCH as f64) as i64)
        }
        _ => None,
    });
    let limit = limit.filter(|&limit| limit >= 0).map(|limit| Entry::plain(limit).at(&entry.origin));
    match entry.find("slowConsumerStrategy/abortSlowConsumerStrategy") {
        Some(abort) => {
            abort.origin.check("a subscriber is disconnected once it is `pending_limit` behind, not after a time");
            Some(("disconnect", limit))
        }
        None => limit.map(|limit| ("drop", Some(limit))),
    }
}

fn redelivery(policy: &Element) -> Entry {
    let max = match policy.number("maximumRedeliveries").map_or(Ok(6), u16::try_from) {
        Ok(max) => max,
        Err(_) => {
            policy.origin.check(format_args!("a message comes again {} times at most", u16::MAX));
            u16::MAX
        }
    };
    let (first, later) = (policy.number("initialRedeliveryDelay").unwrap_or(1000), policy.number("redeliveryDelay"));
    let factor = policy.get("backOffMultiplier").and_then(|it| it.parse("a number", |text| text.parse::<f64>().ok()));
    let grows = policy.flag("useExponentialBackOff") == Some(true);
    let backoff = factor.or(Some(5.0)).filter(|factor| grows && *factor > 1.0);
    // ActiveMQ multiplies the first delay, unless that is 0.
    let delay = if backoff.is_some() && first > 0 { first } else { later.unwrap_or(1000) };
    if delay != first {
        policy.origin.check("the first redelivery waits as long as the second");
    }
    policy.accept("maximumRedeliveryDelay", "-1");
    let settings = Map::default().with("max", Entry::plain(max)).with("delay", Entry::millis(delay.max(0) as u64));
    settings.with("backoff", Entry::plain(backoff.unwrap_or(1.0))).entry().at(&policy.origin)
}

/// A node has ActiveMQ's usual virtual topics, and no others.
fn virtual_topic(element: &Element) {
    let (name, prefix) = (element.text("name").unwrap_or(">"), element.text("prefix").unwrap_or("Consumer.*."));
    if prefix != "Consumer.*." || !(name == ">" || name.starts_with("VirtualTopic.")) {
        let usual = "only VirtualTopic.NAME is virtual, with the queues Consumer.GROUP.VirtualTopic.NAME";
        return element.leave_out(format_args!("{usual}; name other queues in `forward_to`"));
    } else if name == ">" {
        element.origin.check("only topics named VirtualTopic.… are virtual, and not every topic");
    }
    element.take().accept("selectorAware", "false");
    element.accept("postfix", "");
}
