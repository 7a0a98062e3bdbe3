//! The parts of a bridge that decide without a broker. `tests/interop/test_network.py` has the real ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::super::codec::commands::{BrokerId, BrokerInfo, ConsumerId, ConsumerInfo, RemoveSubscriptionInfo, Subject};
use super::super::names;
use super::adverts::{Adverts, Scope};
use super::broker_demand::BrokerDemand;
use super::peer::path_to_wire;
use super::stamp::{self, Stamp};
use super::terms::Terms;
use super::ways::{Choice, Ways};
use crate::base::identity::NodeName;
use crate::base::time::Timestamp;
use crate::broker::api::AdvertUpdate;
use crate::demand::{Advert, BridgeFact, selects};
use crate::message::{Head, Message, Pattern};
use crate::selector::Selector;

fn try_terms(broker: &str, properties: &str) -> Result<Terms, String> {
    let info = BrokerInfo {
        broker: Some(BrokerId { value: Some(format!("id-{broker}").into()) }.into()),
        name: Some(broker.into()),
        duplex: true,
        network_properties: Some(properties.into()),
        ..BrokerInfo::default()
    };
    Terms::of_connector(&info, Arc::default())
}

fn consumer(value: i64, path: &[&str], durable: Option<&str>) -> ConsumerInfo {
    ConsumerInfo {
        consumer: Some(ConsumerId { connection: Some("c".into()), session: 1, value }.into()),
        destination: Some(names::pattern_to_wire(&"topic://news".parse().unwrap()).into()),
        broker_path: path_to_wire(&Vec::from_iter(path.iter().map(|&id| id.into()))),
        client_id: durable.map(Into::into),
        subscription: durable.map(|_| "feed".into()),
        ..ConsumerInfo::default()
    }
}

fn news() -> Head {
    Message::sample("topic://news", 1, b"").head
}

/// A bridge to `broker`, which has reported these consumers, each at its time.
fn bridge(broker: &str, consumers: Vec<(ConsumerInfo, u64)>) -> (Terms, BrokerDemand) {
    let (terms, mut demand) = (try_terms(broker, "consumerTTL=-1").unwrap(), BrokerDemand::default());
    for (info, time) in consumers {
        demand.learn(&terms, Subject::Consumer(Box::new(info)), Timestamp(time));
    }
    (terms, demand)
}

fn adverts_of(bridges: &[(Terms, BrokerDemand)]) -> Adverts {
    let mut changes = Vec::new();
    for (terms, demand) in bridges {
        let known = BridgeFact::Known(terms.settings.broker_id.clone());
        let facts = demand.in_scope(&Scope::Topics).cloned().chain([known]);
        changes
            .extend(facts.map(|it| (NodeName::new("a"), Advert::Bridge(Box::new((terms.name().clone(), it))), true)));
    }
    let mut adverts = Adverts::default();
    adverts.apply(AdvertUpdate { is_complete: true, changes }, &mut BTreeSet::new());
    adverts
}

fn choices(bridges: &[(Terms, BrokerDemand)]) -> Vec<Choice> {
    let adverts = adverts_of(bridges);
    let choose = |(terms, demand): &(Terms, _)| {
        Ways::new(terms, &adverts, demand).choose(terms.name(), &news(), &Stamp::default())
    };
    bridges.iter().map(choose).collect()
}

#[test]
fn a_connectors_lists_narrow_a_wildcard() {
    let narrowed = |properties, pattern: &str| {
        let parts = try_terms("x", properties).unwrap().narrow(&pattern.parse().unwrap());
        Vec::from_iter(parts.iter().map(Pattern::to_string)).join(" ")
    };
    let included = "dynamicallyIncludedDestinations=[queue\\://a.>, topic\\://b?forceDurable\\=true]";
    assert_eq!(narrowed(included, "queue://*.eu"), "queue://a.eu");
    assert_eq!(narrowed(included, "topic://>"), "topic://b");
    assert_eq!(narrowed("destinationFilter=ActiveMQ.Advisory.Consumer.>", "queue://>"), "queue://>");
    assert_eq!(narrowed("destinationFilter=ActiveMQ.Advisory.Consumer.Topic.>", "queue://>"), "");
    assert_eq!(narrowed("excludedDestinations=[queue://a.>]", "queue://a.b"), "");
    assert_eq!(narrowed("", "topic://ActiveMQ.Advisory.Connection"), "");
}

#[test]
fn an_error_in_a_connectors_properties_names_the_key_and_not_the_password() {
    let error = try_terms("x", "password=hunter2\nconsumerTTL=many").err().unwrap();
    assert_eq!(error, "the connector's consumerTTL is not a number");
}

#[test]
fn each_of_two_linked_brokers_is_kept_from_passing_a_message_to_the_other() {
    let bridges = [("x", "id-y"), ("y", "id-x")]
        .map(|(broker, other)| bridge(broker, vec![(consumer(1, &[], None), 0), (consumer(2, &[other], None), 0)]));
    let avoiding = |id: &str| Choice::Send { avoid: vec![id.into()] };
    assert_eq!(choices(&bridges), [avoiding("id-y"), avoiding("id-x")]);
}

#[test]
fn the_bridge_that_has_kept_a_durable_subscriptions_messages_longest_carries_them() {
    let [new, old] = [("A", 9), ("B", 5)].map(|(connector, time)| {
        let (terms, mut demand) = (try_terms("x", &format!("name={connector}")).unwrap(), BrokerDemand::default());
        demand.learn(&terms, Subject::Consumer(Box::new(consumer(1, &[], Some("app")))), Timestamp(time));
        (terms, demand)
    });
    assert_eq!(choices(&[new, old]), [Choice::Skip, Choice::Send { avoid: Vec::new() }]);
}

#[test]
fn no_bridge_counts_on_a_broker_to_pass_a_durable_subscriptions_messages_on() {
    let through_x = || bridge("x", vec![(consumer(1, &["id-y"], Some("app")), 5), (consumer(2, &[], None), 5)]);
    let direct = |durable| bridge("y", vec![(consumer(1, &[], durable), 9)]);
    let avoiding = |ids: &[&str]| Choice::Send { avoid: ids.iter().map(|&id| id.into()).collect() };
    assert_eq!(choices(&[direct(Some("app")), through_x()]), [avoiding(&[]), avoiding(&["id-y"])]);
    assert_eq!(choices(&[direct(None), through_x()]), [avoiding(&[]), Choice::SendFlagged]);
}

#[test]
fn no_bridge_counts_on_one_whose_filter_bars_the_message() {
    let wide = |value, path| ConsumerInfo {
        destination: Some(names::pattern_to_wire(&"topic://>".parse().unwrap()).into()),
        ..consumer(value, path, None)
    };
    let (terms, mut demand) =
        (try_terms("x", "name=A\nexcludedDestinations=[topic://news]").unwrap(), BrokerDemand::default());
    demand.learn(&terms, Subject::Consumer(Box::new(wide(1, &[]))), Timestamp(0));
    let bridges = [(terms, demand), bridge("x", vec![(wide(1, &[]), 0)])];
    assert_eq!(choices(&bridges), [Choice::Skip, Choice::Send { avoid: Vec::new() }]);
}

#[test]
fn a_narrower_filter_keeps_the_durable_demand_that_it_still_lets_through() {
    let all = Some(names::pattern_to_wire(&"topic://>".parse().unwrap()).into());
    let before = [bridge("x", vec![(ConsumerInfo { destination: all, ..consumer(1, &[], Some("app")) }, 1)])];
    let mut demand = BrokerDemand::default();
    demand.start(&try_terms("x", "dynamicallyIncludedDestinations=[topic://news]").unwrap(), &adverts_of(&before));
    assert_eq!(Vec::from_iter(demand.consumers(&Scope::Topics).map(|it| it.pattern.name())), ["news"]);
}

#[test]
fn the_meshs_own_demand_attracts_nothing() {
    let bridges = [bridge(
        "x",
        vec![(consumer(1, &["ID:ferrymq::a-1"], None), 0), (consumer(2, &["ID:ferrymq::b-1", "id-y"], None), 0)],
    )];
    assert_eq!(choices(&bridges), [Choice::Skip]);
}

#[test]
fn a_message_is_not_selected_for_a_broker_that_its_source_serves() {
    let bridges = [bridge("x", vec![(consumer(1, &["id-y"], None), 0)]), bridge("y", vec![]), bridge("z", vec![])];
    let (adverts, mut head) = (adverts_of(&bridges), news());
    let stamp = Ways::new(&bridges[0].0, &adverts, &bridges[0].1).stamp(&adverts, &head, vec!["id-x".into()]);
    stamp.put_on(&mut head);
    assert_eq!(Stamp::of(&head), stamp);
    let is_new = |broker| selects(Some(&Selector::and(None, &stamp::new_to(broker)).unwrap()), &head);
    assert_eq!(["x", "y", "z"].map(is_new), [false, false, true]);
}

#[test]
fn a_durable_subscription_ends_when_it_is_deleted_or_is_missing_from_the_list() {
    let clients = ["one", "two", "three"];
    let (terms, mut demand) = bridge("x", clients.map(|client| (consumer(1, &[], Some(client)), 1)).into());
    let info = RemoveSubscriptionInfo {
        client_id: Some("one".into()),
        subscription: Some("feed".into()),
        ..Default::default()
    };
    demand.learn(&terms, Subject::Unsubscribe(Box::new(info)), Timestamp(2));
    assert_eq!(demand.consumers(&Scope::Topics).count(), 2);
    demand.learn_list(&terms, &[consumer(7, &[], Some("two"))], Timestamp(3));
    let left = demand.consumers(&Scope::Topics).filter_map(|it| it.durable.as_ref());
    assert_eq!(Vec::from_iter(left.map(|(key, since)| (key.client_id.as_str(), since.0))), [("two", 1)]);
}
