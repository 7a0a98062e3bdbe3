use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::timeout;

use super::*;

/// Long enough for what must not happen to show itself, mostly. A test never fails for being slow.
const MOMENT: Duration = Duration::from_millis(100);

async fn with_rules(rules: &str) -> Node {
    let topology = format!("nodes: {{a: {{store: {{kind: memory}}, limits: {{message_size: 1MiB}}}}}}\n{rules}");
    Node::start(Config::parse(&topology, "a").unwrap()).await.unwrap()
}

async fn send(node: &Node, destination: &str, text: &str) {
    node.producer().await.unwrap().send(destination, Message::text(text)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stream_beyond_every_window_arrives_in_order_and_stays_consumed() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::journal(folder.path().join("${not a variable}")).unwrap();
    let node = Node::start(config.clone()).await.unwrap();
    let body = |number: usize| format!("{number:04000}");
    let mut producer = node.producer().await.unwrap();
    let stream = Vec::from_iter((0..2000).map(|number| Message::text(body(number))));
    let sending = tokio::spawn(async move { producer.send_all("queue://q", stream).await });

    let mut consumer = node.consumer("queue://q").await.unwrap();
    let mut held = Vec::new();
    for number in 0..2000 {
        held.push(consumer.receive().await.unwrap());
        assert_eq!(held.last().unwrap().body(), &body(number));
        if held.len() == 500 {
            consumer.acknowledge_all(held.drain(..)).await.unwrap();
        }
    }
    sending.await.unwrap().unwrap();
    node.stop().await.unwrap();

    let node = Node::start(config).await.unwrap();
    send(&node, "queue://q", "next").await;
    assert_eq!(node.consumer("queue://q").await.unwrap().receive().await.unwrap().body(), "next");
}

#[tokio::test]
async fn what_a_consumer_leaves_comes_again_and_what_it_refuses_is_dead_lettered() {
    let node = with_rules("destinations: [{match: 'queue://q', redelivery: {max: 2, delay: 1ms}}]").await;
    send(&node, "queue://q", "x").await;
    let mut first = node.consumer("queue://q").await.unwrap();
    let left = first.receive().await.unwrap();
    drop(first);

    let mut second = node.consumer(Subscription::to("queue://q").prefetch(NonZeroU32::MIN)).await.unwrap();
    let id = left.id();
    assert!(matches!(second.acknowledge(left).await, Err(Error::Invalid(_))));
    for redeliveries in 1..=2 {
        let delivery = second.receive().await.unwrap();
        assert_eq!((delivery.id(), delivery.redeliveries()), (id.clone(), redeliveries));
        second.refuse(delivery).await.unwrap();
    }
    let dead = node.consumer("queue://ActiveMQ.DLQ").await.unwrap().receive().await.unwrap();
    assert_eq!((dead.destination().as_str(), &dead.body()[..]), ("queue://ActiveMQ.DLQ", &b"x"[..]));
}

#[tokio::test]
async fn a_full_destination_holds_its_producer_and_a_cancelled_call_breaks_nothing() {
    let node = with_rules("destinations: [{match: 'queue://q', memory_limit: 4KiB, store_limit: 1KiB}]").await;
    let mut producer = node.producer().await.unwrap();
    let large = |fill| Message::bytes(vec![fill; 3000]).non_persistent();
    let sending = producer.send_all("queue://q", [1, 2, 3, 4].map(large));
    assert!(timeout(MOMENT, sending).await.is_err());

    let mut consumer = node.consumer("queue://q").await.unwrap();
    let consuming = async {
        for fill in 1..=5 {
            let delivery = consumer.receive().await.unwrap();
            assert_eq!(delivery.body()[0], fill);
            consumer.acknowledge(delivery).await.unwrap();
        }
    };
    tokio::join!(producer.send("queue://q", large(5)), consuming).0.unwrap();
    assert!(timeout(MOMENT, consumer.receive()).await.is_err());
    producer.send("queue://q", Message::text("last").correlation_id("7")).await.unwrap();
    assert_eq!(consumer.receive().await.unwrap().correlation_id(), Some("7"));
}

#[tokio::test]
async fn bad_input_is_named_and_the_session_goes_on() {
    let node = with_rules("").await;
    let mut producer = node.producer().await.unwrap();
    for (destination, message, cause) in [
        ("orders", Message::text(""), "starts with queue://"),
        ("queue://a.*", Message::text(""), "wildcard"),
        ("queue://q", Message::text("").reply_to("nowhere"), "\"nowhere\""),
        ("queue://q", Message::bytes(vec![0; (1 << 20) + 1]), "message_size"),
        ("queue://q", Message::text("").property(" ", "x"), "needs a name"),
        ("queue://q", Message::text("").property("p", "x".repeat(1 << 20)), "headers and properties"),
    ] {
        let error = producer.send(destination, message).await.unwrap_err();
        assert!(matches!(&error, Error::Invalid(text) if text.contains(cause)), "{error}");
    }
    producer.send("queue://q", Message::text("fine")).await.unwrap();
    assert!(matches!(node.consumer(Subscription::to("queue://q").selector("a =")).await, Err(Error::Invalid(_))));

    let durable = Subscription::to("topic://t").durable("me", "mine");
    let holder = node.consumer(durable.clone()).await.unwrap();
    assert!(matches!(node.consumer(durable.clone()).await, Err(Error::Refused(_))));
    send(&node, "topic://t", "unread").await;
    holder.close().await.unwrap();
    assert_eq!(node.consumer(durable).await.unwrap().receive().await.unwrap().body(), "unread");
    assert!(Config::sql("oracle://db").unwrap_err().to_string().contains("postgres://"));
}

#[tokio::test]
async fn a_second_node_on_one_journal_starts_when_the_first_has_gone() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::journal(&folder).unwrap();
    let master = Node::start(config.clone()).await.unwrap();
    let mut standby = tokio::spawn(Node::start(config));
    send(&master, "queue://q", "kept").await;
    assert!(timeout(MOMENT, &mut standby).await.is_err());

    let mut orphan = master.consumer("queue://other").await.unwrap();
    drop(master);
    assert_eq!(orphan.receive().await.unwrap_err(), Error::Stopped);
    let standby = standby.await.unwrap().unwrap();
    assert_eq!(standby.consumer("queue://q").await.unwrap().receive().await.unwrap().body(), "kept");
}

#[tokio::test]
async fn a_node_whose_lock_file_was_removed_confirms_nothing_and_fails() {
    let folder = tempfile::tempdir().unwrap();
    let node = Node::start(Config::journal(&folder).unwrap()).await.unwrap();
    let mut producer = node.producer().await.unwrap();
    std::fs::remove_file(folder.path().join("lock")).unwrap();
    assert_eq!(producer.send("queue://q", Message::text("x")).await, Err(Error::Stopped));
    assert!(node.stop().await.unwrap_err().to_string().contains("lost its lock"));
}

#[tokio::test]
async fn a_loaded_topology_has_its_paths_beside_the_file_and_a_bad_url_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mesh.yaml");
    std::fs::write(&file, "nodes: {a: {store: {path: kept}}}").unwrap();
    Node::start(Config::load(&file, "a").unwrap()).await.unwrap().stop().await.unwrap();
    assert!(folder.path().join("kept").is_dir());

    assert!(Config::load(folder.path().join("absent.yaml"), "a").unwrap_err().to_string().contains("absent.yaml"));
    assert!(Config::sql("oracle://db/mq").unwrap_err().to_string().contains("postgres://"));
}
