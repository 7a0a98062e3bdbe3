//! Settings mean after the import what they meant in ActiveMQ.

use super::*;
use crate::topology::KeptLetters;

const KEPT: KeptLetters = KeptLetters { refused: true, expired: true, non_persistent: false, expire_after: None };
const DROPPED: KeptLetters = KeptLetters { refused: false, expired: false, ..KEPT };

fn with_strategy(queue: &str, strategy: &str) -> String {
    format!("<policyEntry queue='{queue}'><deadLetterStrategy><{strategy}/></deadLetterStrategy></policyEntry>")
}

fn composites(listed: &str) -> String {
    format!(
        "<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>{listed}\
         </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>"
    )
}

#[test]
fn each_dead_letter_strategy_holds_for_its_own_entry_alone() {
    let entries = [
        (">", "discarding"),
        ("a.>", "sharedDeadLetterStrategy processExpired='false' processNonPersistent='yes' expiration='2000'"),
        ("a.b", "individualDeadLetterStrategy queuePrefix='' queueSuffix='_DLQ'"),
    ];
    let outcome = one(&policies(&entries.map(|(queue, strategy)| with_strategy(queue, strategy)).concat()));
    let letters = |queue| outcome.left_out(&[]).policy(queue).kept_letters;
    let unusual =
        KeptLetters { expired: false, non_persistent: true, expire_after: Some(Duration::from_secs(2)), ..KEPT };
    assert_eq!(["queue://x", "queue://a.x", "queue://a.b"].map(letters), [DROPPED, unusual, KEPT]);
    assert_eq!(outcome.policy("queue://a.b").dead_letter.name(), "a.b_DLQ");
}

#[test]
fn plugins_and_composites_come_on_top_of_every_policy_entry() {
    let outcome = one(&[
        policies("<policyEntry queue='>' prioritizedMessages='true'/><policyEntry queue='junk.mail'/>"),
        r"<plugins><discardingDLQBrokerPlugin dropAll='false' dropOnly='junk\..* one (a|b)'/></plugins>".into(),
        composites(
            "<compositeQueue name='junk.>'><forwardTo><queue physicalName='all'/></forwardTo></compositeQueue>\
             <compositeQueue name='junk.fax'><forwardTo><queue physicalName='fax'/></forwardTo></compositeQueue>",
        ),
    ]
    .concat());
    let mail = outcome.left_out(&["`(a|b)` in `dropOnly`"]).policy("queue://junk.mail");
    assert_eq!((mail.prioritized, mail.kept_letters, mail.forwarding.unwrap().targets.len()), (false, DROPPED, 1));
    assert_eq!(outcome.policy("queue://junk.fax").forwarding.unwrap().targets.len(), 2);
    assert_eq!(["topic://one", "queue://junk"].map(|name| outcome.policy(name).kept_letters), [DROPPED, KEPT]);
}

#[test]
fn what_drops_messages_holds_only_if_every_broker_had_it() {
    let files =
        [("a.xml", &*broker("a", "<plugins><discardingDLQBrokerPlugin/></plugins>")), ("b.xml", &broker("b", ""))];
    assert_eq!(try_files(&files[..1], &[]).unwrap().policy("queue://q").kept_letters, DROPPED);
    assert_eq!(try_files(&files, &[]).unwrap().policy("queue://q").kept_letters, KEPT);
}

#[test]
fn idle_queues_are_removed_only_with_a_period_and_a_timeout() {
    for (period, timeout, seconds) in [(0, 3000, None), (10, 3000, Some(3)), (10, 0, None)] {
        let entry =
            format!("<policyEntry queue='>' gcInactiveDestinations='true' inactiveTimoutBeforeGC='{timeout}'/>");
        let file = format!("<broker schedulePeriodForDestinationPurge='{period}'>{}</broker>", policies(&entry));
        let outcome = try_files(&[("a.xml", &file)], &[]).unwrap();
        assert_eq!(outcome.left_out(&[]).policy("queue://q").remove_after, seconds.map(Duration::from_secs));
    }
}

#[test]
fn pending_limits_count_from_the_end_of_the_prefetch() {
    for (strategy, limit, prefetches) in
        [("constantPendingMessageLimitStrategy limit='7'", 7, 1.0), ("prefetchRatePendingMessageLimitStrategy", 0, 1.5)]
    {
        let strategy = format!("<pendingMessageLimitStrategy><{strategy}/></pendingMessageLimitStrategy>");
        let policy = one(&policies(&format!("<policyEntry topic='>'>{strategy}</policyEntry>"))).policy("topic://t");
        assert_eq!((policy.slow_subscribers, policy.pending_prefetches), (SlowSubscribers::Drop(limit), prefetches));
    }
}

#[test]
fn of_what_is_given_twice_one_counts_and_the_other_is_listed() {
    let last =
        "<policyEntry queue='q' topic='t' memoryLimit='1mb'/><policyEntry topic='t' prioritizedMessages='true'/>";
    let outcome = one(&(policies("<policyEntry queue='q' memoryLimit='2mb'/>") + &policies(last)));
    outcome.left_out(&[
        "<destinationPolicy>: ActiveMQ used only the last",
        "`queue`: ActiveMQ ignores",
        "one entry for",
    ]);
    assert_eq!(["queue://q", "topic://t"].map(|name| outcome.policy(name).memory_limit), [None, Some(1 << 20)]);
}

#[test]
fn imported_files_old_encodings_and_document_types_are_read() {
    let folder = TempDir::new().unwrap();
    let main = b"<?xml version='1.0' encoding='ISO-8859-1'?><!DOCTYPE beans><beans><import resource='more.xml'/>\
        <broker><destinations><ref bean='q'/><queue physicalName='caf\xE9'/></destinations></broker></beans>";
    fs::write(folder.path().join("a.xml"), main).unwrap();
    let more = "<beans><import resource='a.xml'/><queue id='q' physicalName='q'/></beans>";
    fs::write(folder.path().join("more.xml"), more).unwrap();
    let outcome = Outcome(import(&[folder.path().join("a.xml")], &[].into(), &[].into()).unwrap());
    assert!(outcome.left_out(&[]).policy("queue://q").declared && outcome.policy("queue://café").declared);
}
