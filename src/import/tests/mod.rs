use std::fs;
use std::time::Duration;

use tempfile::TempDir;

mod fidelity;
mod guards;

use super::*;
use crate::topology::{Policy, SlowSubscribers, StoreSettings, SyncPolicy};

struct Outcome(Imported);

/// Files whose names end in `.xml` are imported, and the others lie beside them.
fn try_files(files: &[(&str, &str)], hosts: &[(&str, &str)]) -> Result<Outcome, String> {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let xml = files.iter().filter(|(name, _)| name.ends_with(".xml")).map(|(name, _)| folder.path().join(name));
    let hosts = hosts.iter().map(|&(name, host)| (name.into(), host.into())).collect();
    import(&xml.collect::<Vec<_>>(), &[("port".into(), "6001".into())].into(), &hosts).map(Outcome)
}

fn broker(name: &str, inside: &str) -> String {
    format!("<broker xmlns='http://activemq.apache.org/schema/core' brokerName='{name}'>\n{inside}</broker>")
}

fn one(inside: &str) -> Outcome {
    try_files(&[("a.xml", &broker("a", inside))], &[]).unwrap()
}

/// Brokers a, b and so on, all on port 61616, with these network connectors.
fn network(connectors: &[&str], hosts: &[(&str, &str)]) -> Outcome {
    let listening = "<transportConnectors><transportConnector uri='tcp://0.0.0.0:61616'/></transportConnectors>";
    let file = |(name, own): (char, &&str)| {
        let inside = format!("<networkConnectors>{own}</networkConnectors>{listening}");
        (format!("{name}.xml"), broker(&name.to_string(), &inside))
    };
    let files: Vec<_> = ('a'..).zip(connectors).map(file).collect();
    try_files(&files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>(), hosts).unwrap()
}

fn policies(entries: &str) -> String {
    format!("<destinationPolicy><policyMap><policyEntries>{entries}</policyEntries></policyMap></destinationPolicy>")
}

impl Outcome {
    /// The text, less its comments, on one line.
    #[track_caller]
    fn has(&self, parts: &[&str]) -> &Self {
        let lines = self.0.text.lines().filter(|line| !line.starts_with('#'));
        let text = lines.map(str::trim).collect::<Vec<_>>().join(" ");
        parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{}", self.0.text));
        self
    }

    #[track_caller]
    fn notes(&self, title: &str, parts: &[&str]) -> &Self {
        let listed = self.0.notes.iter().find(|(known, _)| known.ends_with(title));
        let lines = listed.map_or(&[][..], |(_, lines)| lines);
        assert_eq!(lines.len(), parts.len(), "{}", self.0.text);
        for part in parts {
            assert!(lines.iter().any(|line| line.contains(part)), "no {part:?} in\n{}", self.0.text);
        }
        self
    }

    #[track_caller]
    fn left_out(&self, parts: &[&str]) -> &Self {
        self.notes("Not carried over", parts)
    }

    fn policy(&self, destination: &str) -> Policy {
        self.0.topology.policies.of(&destination.parse().unwrap())
    }

    fn links(&self) -> Vec<String> {
        self.0.topology.links.iter().map(ToString::to_string).collect()
    }
}

#[test]
fn whatever_is_not_read_is_reported_with_its_place_and_without_its_value() {
    let outcome = one("<plugins><novelPlugin secret='s3cret'><inner/></novelPlugin></plugins>\n\
                       <persistenceAdapter><kahaDB  novelKnob='s3cret'/></persistenceAdapter>\n\
                       <transportConnectors>stray<transportConnector uri='amqp://0.0.0.0:5672'/>\n\
                       <transportConnector uri='tcp://localhost:1?keyPassword=s3cret'/></transportConnectors>");
    outcome.left_out(&[
        "a.xml:2:10: <novelPlugin>",
        "a.xml:3:30: `novelKnob` of <kahaDB>",
        "a.xml:4:22: `value` of <transportConnectors>",
        "a.xml:4:27: <transportConnector>: `amqp://` is not supported",
        "a.xml:5:21: the option `keyPassword`",
    ]);
    assert!(!outcome.0.text.contains("s3cret"));
}

#[test]
fn connectors_limits_and_the_journal_are_carried_over() {
    let outcome = one("<transportConnectors>\
        <transportConnector uri='nio://0.0.0.0:${port}?maximumConnections=10&amp;wireFormat.maxFrameSize=2048'/>\
        <transportConnector uri='stomp+ssl://0.0.0.0:2?transport.needClientAuth=true&amp;maximumConnections=5'/>\
        <transportConnector uri='ws://localhost:${other:3}/'/></transportConnectors>\
        <sslContext><sslContext keyStore='file:/k.ks' keyStorePassword='p' trustStore='/t.ts'/></sslContext>\
        <systemUsage><systemUsage sendFailIfNoSpaceAfterTimeout='1500'><memoryUsage><memoryUsage limit='2 g'/>\
        </memoryUsage><storeUsage><storeUsage limit='1536 mb'/></storeUsage></systemUsage></systemUsage>\
        <persistenceAdapter><kahaDB directory='/fast/kahadb' journalDiskSyncStrategy='periodic' \
        journalMaxFileLength='16mb' cleanupInterval='2500'/></persistenceAdapter>");
    outcome.left_out(&[]).has(&[
        r#"- "tcp://0.0.0.0:6001" - "ssl://0.0.0.0:2?transport.needClientAuth=true" - "ws://localhost:3" anonymous: true"#,
        "tls: keystore: /k.ks password: p truststore: /t.ts",
        "store: path: /fast/ferrymq-a sync: 1s segment_size: 16MiB cleanup_interval: 3s",
        "limits: memory: 2GiB store: 1536MiB send_timeout: 1500ms connections: 15 message_size: 2KiB",
    ]);
}

#[test]
fn what_the_parser_would_refuse_is_taken_out_and_reported_at_its_source() {
    let outcome = one("<persistenceAdapter><kahaDB journalMaxFileLength='1k' enableJournalDiskSyncs='false'/>\
        </persistenceAdapter>\n\
        <transportConnectors><transportConnector uri='ssl://localhost:1'/></transportConnectors>\n\
        <destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>\
        <compositeQueue name='a'><forwardTo><queue physicalName='a'/></forwardTo></compositeQueue>\n\
        <compositeQueue name='b'><forwardTo><filteredDestination selector='x = ' queue='c'/></forwardTo></compositeQueue>\
        </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>");
    outcome.left_out(&[
        "a.xml:2:29: as `segment_size`",
        "a.xml:3:42: it would be refused: node `a` needs `tls`",
        "a loop",
        "a.xml:5:1: as `forward_to`",
    ]);
    let store = &outcome.0.topology.nodes.values().next().unwrap().store;
    assert!(matches!(store, StoreSettings::Journal { sync: SyncPolicy::Never, .. }));
    assert!(outcome.policy("queue://b").forwarding.is_none());
}

#[test]
fn a_narrow_policy_entry_inherits_nothing_that_it_did_not_in_activemq() {
    let outcome = one(&policies(
        "<policyEntry queue='>' prioritizedMessages='true' memoryLimit='5mb'><deadLetterStrategy>\
         <individualDeadLetterStrategy queuePrefix='DLQ.'/></deadLetterStrategy></policyEntry>\
         <policyEntry queue='plain.>,bare' gcInactiveDestinations='true' inactiveTimoutBeforeGC='30000'/>\
         <policyEntry topic='prices.>'><subscriptionRecoveryPolicy><lastImageSubscriptionRecoveryPolicy/>\
         </subscriptionRecoveryPolicy><pendingMessageLimitStrategy><constantPendingMessageLimitStrategy limit='9'/>\
         </pendingMessageLimitStrategy></policyEntry>",
    ));
    let (any, bare, prices) =
        (outcome.policy("queue://x"), outcome.policy("queue://bare"), outcome.policy("topic://prices.eu"));
    assert!(any.prioritized && any.dead_letter.name() == "DLQ.x");
    assert!(!bare.prioritized && bare.dead_letter.name() == "ActiveMQ.DLQ");
    assert_eq!((bare.remove_after, bare.memory_limit), (None, None));
    assert_eq!((prices.history.unwrap().count, prices.slow_subscribers), (1, SlowSubscribers::Drop(9)));
    outcome.left_out(&[]).notes("checked", &["`history` draws"]);
}

#[test]
fn redelivery_and_virtual_destinations_become_rules() {
    one("<plugins><redeliveryPlugin><redeliveryPolicyMap><redeliveryPolicyMap><redeliveryPolicyEntries>\
         <redeliveryPolicy queue='slow' maximumRedeliveries='-1' useExponentialBackOff='true' initialRedeliveryDelay='50'/>\
         </redeliveryPolicyEntries><defaultEntry><redeliveryPolicy maximumRedeliveries='2' backOffMultiplier='3'/>\
         </defaultEntry></redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin></plugins>\
         <destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>\
         <virtualTopic name='VirtualTopic.>'/><virtualTopic prefix='Mine.*.'/>\
         <compositeTopic name='in' forwardOnly='false'><forwardTo><queue physicalName='all'/>\
         <filteredDestination selector=\"kind = 'x'\" topic='some'/></forwardTo></compositeTopic>\
         </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>")
    .has(&[
        r#""queue://slow" redelivery: max: 65535 delay: 50ms backoff: 5"#,
        r#""topic://>" redelivery: max: 2 delay: 1s backoff: 1"#,
        r#"virtual: prefix: "Mine.*.""#,
        r#""topic://in" forward_to: - "queue://all" - to: "topic://some" selector: "kind = 'x'" keep: true"#,
    ]);
}

#[test]
fn brokers_that_disagree_on_a_rule_are_told_which_one_holds() {
    let limited = |name, limit| broker(name, &policies(&format!("<policyEntry queue='q' memoryLimit='{limit}'/>")));
    let outcome = try_files(&[("a.xml", &limited("x y", "1mb")), ("b.xml", &limited("x y", "2mb"))], &[]).unwrap();
    outcome.has(&["x-y: ", "x-y-2: ", "memory_limit: 1MiB"]).left_out(&["a.xml:2:69 says otherwise"]);
}

#[test]
fn links_keep_their_direction_and_their_filters() {
    let outcome = network(
        &[
            "<networkConnector uri='static:(tcp://b.example.com:61616)' duplex='true'><excludedDestinations>\
             <queue physicalName='private.>'/></excludedDestinations></networkConnector>",
            "<networkConnector uri='static:(tcp://10.0.0.3:61616,tcp://gone:61616)'><dynamicallyIncludedDestinations>\
             <topic physicalName='news'/></dynamicallyIncludedDestinations><staticallyIncludedDestinations>\
             <queue physicalName='logs'/></staticallyIncludedDestinations></networkConnector>",
            "",
        ],
        &[("c", "10.0.0.3"), ("a", "a.example.com")],
    );
    assert_eq!(outcome.links(), ["a <-> b", "b -> c"]);
    assert_eq!(Vec::from_iter(outcome.0.topology.broker_links.iter().map(ToString::to_string)), ["b -> old-gone"]);
    outcome.has(&[
        r#"brokers: old-gone: url: "tcp://gone:61616""#,
        r#"b: address: "b.example.com:7400" bind: "0.0.0.0:7400""#,
        r#"between: [a, b] exclude: ["queue://private.>"]"#,
        r#"to: c include: ["queue://logs", "topic://news"]"#,
    ]);
}

#[test]
fn several_connectors_between_two_brokers_become_one_link() {
    let excluding = |to, what| {
        format!(
            "<networkConnector uri='static:(tcp://{to}:61616)'><excludedDestinations>{what}</excludedDestinations></networkConnector>"
        )
    };
    let queues = excluding("b", "<topic physicalName='>'/><queue physicalName='secret.>'/>");
    let (topics, back) =
        (excluding("b", "<queue physicalName='>'/>"), excluding("a", "<queue physicalName='secret.>'/>"));
    network(&[&(queues + &topics), &back], &[])
        .left_out(&[])
        .has(&[r#"between: [a, b] exclude: ["queue://secret.>"]"#]);

    let unreadable = network(&[&excluding("b", "<queue physicalName='${unknown}'/>"), ""], &[]);
    assert!(unreadable.left_out(&["-D unknown=VALUE", "no link is made"]).links().is_empty());
}

#[test]
fn beans_and_properties_are_followed_to_a_database_and_its_password() {
    let file = format!(
        "<beans><bean class='org.springframework.beans.factory.config.PropertyPlaceholderConfigurer'>\
         <property name='locations'><list><value>file:${{activemq.conf}}/db.properties</value></list></property></bean>\
         {}<bean id='ds' class='Pool'><property name='url' value='jdbc:postgresql://${{host}}/mq?tcpKeepAlive=true'/>\
         <property name='username'><value>m q</value></property><property name='password' value='${{secret}}'/></bean>\
         <bean id='stray' class='com.example.Stray'/></beans>",
        broker("a", "<persistenceAdapter><jdbcPersistenceAdapter dataSource='#ds'/></persistenceAdapter>")
    );
    let outcome = try_files(&[("a.xml", &file), ("db.properties", "host=db:${port}\nsecret=a\"b: #c")], &[]).unwrap();
    outcome.has(&[r#"kind: sql url: "postgresql://m%20q@db:6001/mq" password: "a\"b: #c""#]);
    outcome.left_out(&["the JDBC option `tcpKeepAlive`", "<bean com.example.Stray>"]);
}

#[test]
fn the_journals_of_mkahadb_are_put_narrowest_first() {
    one("<persistenceAdapter><mKahaDB><filteredPersistenceAdapters><filteredKahaDB perDestination='true'/>\
         <filteredKahaDB queue='a.>'><persistenceAdapter><kahaDB directory='/b/k' journalMaxFileLength='1mb'/>\
         </persistenceAdapter></filteredKahaDB></filteredPersistenceAdapters></mKahaDB></persistenceAdapter>")
    .has(&[r#"- match: ["queue://a.>"] name: journal-2 path: /b/ferrymq-a-2 - match: ["queue://>", "topic://>"] per_"#])
    .left_out(&["`journalMaxFileLength`: the journals of a store share"]);
}

#[test]
fn users_and_rights_are_carried_over_and_an_unknown_password_goes_in_a_file() {
    let outcome = one("<plugins><simpleAuthenticationPlugin><users>\
        <authenticationUser username='app' password='true' groups='users, admins'/>\
        <authenticationUser username='../x' password='ENC(abc)'/><authenticationUser username='empty' password=''/>\
        </users></simpleAuthenticationPlugin><authorizationPlugin><map><authorizationMap><authorizationEntries>\
        <authorizationEntry queue='>' read='users' admin='admins'/>\
        <authorizationEntry topic='ActiveMQ.Advisory.>' read='users' admin='users'/>\
        </authorizationEntries></authorizationMap></map></authorizationPlugin></plugins>\
        <transportConnectors><transportConnector uri='tcp://0.0.0.0:1'/></transportConnectors>");
    outcome.left_out(&["it is encrypted; put it in the file secrets/user-x", "a password cannot be empty"]).has(&[
        r#"- name: app password: "true" groups: [users, admins] - name: "../x" password: file: secrets/user-x access:"#,
        r#""queue://>" read: [users] admin: [admins]"#,
    ]);
    assert!(!outcome.0.text.contains("anonymous") && !outcome.0.text.contains("admin: [users]"));
}

#[test]
fn security_that_cannot_be_read_closes_the_mesh() {
    one("<plugins><jaasAuthenticationPlugin configuration='absent'/>\
         <authorizationPlugin><map><cachedLDAPAuthorizationMap/></map></authorizationPlugin></plugins>")
    .has(&["users: [] access: []"])
    .left_out(&["login.config: cannot read", "only an <authorizationMap>"]);
    one("<plugins><bean class='com.example.AuthPlugin'/></plugins>").has(&["users: []"]);
}

#[test]
fn jaas_modules_become_sources_of_logins() {
    let config = r#"/* other { } */ other { Unused required; };
        mine { // "a comment
            org.apache.activemq.jaas.PropertiesLoginModule sufficient baseDir="/etc/mq"
                org.apache.activemq.jaas.properties.user = "a;\"b" reload=true;
            org.apache.activemq.jaas.LDAPLoginModule sufficient connectionURL="ldaps://dir" userBase="ou=people"
                userSearchMatching="(cn={0})" expandRoles=true;
            com.example.Kerberos required;
        };"#;
    let file = broker("a", "<plugins><jaasAuthenticationPlugin configuration='mine'/></plugins>");
    let outcome = try_files(&[("a.xml", &file), ("login.config", config)], &[]).unwrap();
    outcome.left_out(&["login.config:6:1: `expandRoles`", "login.config:7:1: <com.example.Kerberos>"]).has(&[
        r#"users_file: "/etc/mq/a;\"b" groups_file: /etc/mq/groups.properties"#,
        r#"servers: ["ldaps://dir"] user_base: "ou=people" user_scope: one user_filter: "(cn={0})""#,
    ]);
}

#[test]
fn a_file_that_is_no_broker_gets_its_cause_and_place() {
    for (text, cause) in [
        ("<broker>\n<a></b>", "a.xml:2:4: this is not XML"),
        ("", "a.xml:1:1: this is not XML"),
        ("<!DOCTYPE a [<!ENTITY e SYSTEM 'other.xml'>]><broker>&e;</broker>", "DTD"),
        ("<beans/>", "a.xml:1:1: there is no <broker>"),
        (&"<a>".repeat(100_000), "nested more than"),
    ] {
        let error = try_files(&[("a.xml", text)], &[]).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
    let circular = "<beans><property-placeholder location='p'/><broker brokerName='${a}'/></beans>";
    try_files(&[("a.xml", circular), ("p", "a=${a}${a}")], &[]).unwrap().left_out(&["`brokerName`"]);
}
