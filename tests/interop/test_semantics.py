"""The messaging features that applications written for ActiveMQ rely on, on one node, over STOMP."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from client import PERSISTENT, Client, Refused, texts, wait_until
from mesh import Mesh
from traffic import ONE_AT_A_TIME, DrivenMesh
from wire import Wire, frame

pytestmark = pytest.mark.semantics

DLQ = "/queue/ActiveMQ.DLQ"
RULES = [
    {"match": "queue://retry.>", "redelivery": {"max": 2, "delay": "1s", "backoff": 2}, "dead_letter": "queue://dead"},
    {"match": "queue://urgent.>", "prioritized": True},
    {"match": "queue://small.>", "store_limit": "1MiB"},
    {"match": "queue://paged.>", "memory_limit": "1MiB"},
    {"match": "queue://events.in", "forward_to": ["queue://billing", "topic://audit"]},
    {"match": "topic://news.>", "history": 3},
]


@pytest.fixture(scope="module")
def tuned():
    """A node with the destination rules above."""
    with Mesh(settings={"destinations": RULES}) as mesh:
        yield mesh.nodes["a"]


def now_ms():
    return int(time.time() * 1000)


def everything(client, count):
    """The bodies of `count` messages, and of any that follow hard on them."""
    return texts(client.take(count) + client.drain(0.3))


# Selectors
#
# STOMP headers are strings, and in JMS a string never equals a number. For a STOMP subscription ActiveMQ
# converts the string to the type of whatever it is compared with, so `weight > 5` works; so must FerryMQ.
# Left open, because ActiveMQ matches nothing there: arithmetic on a header, and "2.5" against an integer.

PARCELS = {
    "a": {"colour": "red", "weight": "5", "code": "AB_1", "fragile": "true", "priority": "9", "type": "box"},
    "b": {"colour": "blue", "weight": "10", "code": "ABX1", "fragile": "false", "correlation-id": "17"},
    "c": {"colour": "Red", "weight": "20", "code": "it's", "price": "2.5"},
    "d": {},
}


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ("colour = 'red'", "a"),
        ("colour <> 'red'", "bc"),
        ("code = 'it''s'", "c"),
        ("weight > 5", "bc"),
        ("price < 2.75", "c"),
        ("weight BETWEEN 5 AND 10", "ab"),
        ("weight = 2 + 4 * 2", "b"),
        ("fragile = TRUE", "a"),
        ("colour IN ('red', 'blue')", "ab"),
        ("colour NOT IN ('red', 'green')", "bc"),
        ("code LIKE 'A%1'", "ab"),
        ("code LIKE 'AB!_%' ESCAPE '!'", "a"),
        ("colour is null", "d"),
        ("colour = 'red' OR colour = 'blue' AND weight = 20", "a"),
        ("JMSPriority > 4 AND JMSType = 'box' OR JMSCorrelationID = '17'", "ab"),
        # A missing property makes a comparison unknown, which is neither true nor false.
        ("NOT (weight > 5)", "a"),
        ("price > 1.5 OR colour = 'red'", "ac"),
        ("NOT (price > 9.5 AND colour = 'red')", "bc"),
    ],
)
def test_a_selector_takes_its_matches_and_leaves_the_rest(node, name, selector, selected):
    with Client(node.stomp) as picky, Client(node.stomp) as other:
        picky.subscribe(f"/queue/{name}", headers={"selector": selector})
        for body, properties in PARCELS.items():
            other.send(f"/queue/{name}", body, PERSISTENT | properties)
        assert texts(picky.take(len(selected), 10)) == list(selected)
        other.subscribe(f"/queue/{name}")
        assert texts(other.take(len(PARCELS) - len(selected), 10)) == [p for p in PARCELS if p not in selected]


def test_a_malformed_selector_is_refused(node, name):
    with Client(node.stomp) as client, pytest.raises(Refused):
        client.subscribe(f"/queue/{name}", headers={"selector": "colour = = 'red'"})


@pytest.mark.beyond_activemq("looks only at the first page of a queue, so the match is never delivered")
def test_a_selector_finds_its_match_behind_a_long_backlog(node, name):
    with Wire(node.stomp).connect() as producer, Client(node.stomp) as consumer:
        producer.write(frame("SEND", f"destination:/queue/{name}", "persistent:true", "colour:grey") * 1000)
        producer.send_bytes(f"/queue/{name}", b"needle", "colour:red")
        consumer.subscribe(f"/queue/{name}", headers={"selector": "colour = 'red'"})
        assert texts(consumer.take(1, 5)) == ["needle"]


# Durable subscriptions

DURABLE = {"activemq.subscriptionName": "inbox", "id": "inbox"}


def test_a_durable_subscription_collects_while_away_and_repeats_only_what_was_not_acked(node, name):
    with Client(node.stomp, {"client-id": name}) as client:
        client.subscribe(f"/topic/{name}", "client-individual", DURABLE)
        client.send_all(f"/topic/{name}", ["acked", "seen"])
        client.ack(client.take(2)[0])
    with Client(node.stomp) as producer:
        producer.send(f"/topic/{name}", "missed")
    with Client(node.stomp, {"client-id": name}) as client:
        client.subscribe(f"/topic/{name}", "client-individual", DURABLE)
        assert everything(client, 2) == ["seen", "missed"]


def test_a_durable_subscription_and_its_selector_outlive_crashes():
    red = DURABLE | {"selector": "colour = 'red'"}
    with Mesh() as mesh:
        port = mesh.nodes["a"].stomp
        with Client(port, {"client-id": "app"}) as client:
            client.subscribe("/topic/paint", headers=red)
        for batch in "12":
            with Client(port) as producer:
                for colour in ("red", "blue"):
                    producer.send("/topic/paint", colour + batch, PERSISTENT | {"colour": colour})
            mesh.kill("a")
            mesh.start("a")
        with Client(port, {"client-id": "app"}) as client:
            client.subscribe("/topic/paint", headers=red)
            assert everything(client, 2) == ["red1", "red2"]


def test_a_durable_subscription_in_use_is_not_deleted(node, name):
    """A client that leaves with the headers that it subscribed with keeps its backlog."""
    headers = (f"destination:/topic/{name}", "id:1", "ack:client", "activemq.subscriptionName:feed")
    with Wire(node.stomp) as subscriber, Client(node.stomp) as publisher:
        subscriber.connect(f"client-id:{name}").call("SUBSCRIBE", *headers)
        publisher.send(f"/topic/{name}", "not acknowledged")
        subscriber.expect("MESSAGE")
        subscriber.write(frame("UNSUBSCRIBE", *headers, "receipt:leave"))
        answer = subscriber.read().command
    time.sleep(1)  # for the broker to see that the client id is free
    with Client(node.stomp, {"client-id": name}) as subscriber:
        subscriber.subscribe(f"/topic/{name}", headers={"activemq.subscriptionName": "feed"})
        assert (answer, everything(subscriber, 1)) == ("ERROR", ["not acknowledged"])


def test_unsubscribing_by_name_deletes_a_durable_subscription_and_its_backlog(node, name):
    with Client(node.stomp, {"client-id": name}) as client:
        client.subscribe(f"/topic/{name}", headers=DURABLE)
        client.call("UNSUBSCRIBE", {"id": "inbox"})
        client.send(f"/topic/{name}", "deleted")
        client.call("UNSUBSCRIBE", DURABLE)
        client.subscribe(f"/topic/{name}", headers=DURABLE)
        client.send(f"/topic/{name}", "fresh")
        assert everything(client, 1) == ["fresh"]


def test_a_client_id_serves_one_connection_at_a_time(node, name):
    with Client(node.stomp, {"client-id": name}), pytest.raises(Refused):
        Client(node.stomp, {"client-id": name})


# Transactions

TX = {"transaction": "tx"}


def test_sends_in_a_transaction_appear_at_commit(node, name):
    with Client(node.stomp) as producer, Client(node.stomp) as consumer:
        consumer.subscribe(f"/queue/{name}")
        producer.call("BEGIN", TX)
        producer.send_all(f"/queue/{name}", "ab", PERSISTENT | TX)
        producer.send(f"/queue/{name}", "outside")
        assert everything(consumer, 1) == ["outside"]
        producer.call("COMMIT", TX)
        assert texts(consumer.take(2)) == ["a", "b"]


@pytest.mark.parametrize(("end", "left"), [("COMMIT", "output"), ("ABORT", "input")])
def test_an_ack_and_a_send_in_one_transaction_stand_or_fall_together(node, name, end, left):
    with Client(node.stomp) as worker:
        worker.send(f"/queue/{name}.in", "input")
        worker.subscribe(f"/queue/{name}.in", "client-individual")
        worker.call("BEGIN", TX)
        worker.ack(worker.take(1)[0], TX)
        worker.send(f"/queue/{name}.out", "output", PERSISTENT | TX)
        worker.call(end, TX)
    with Client(node.stomp) as client:
        client.subscribe(f"/queue/{name}.in")
        client.subscribe(f"/queue/{name}.out")
        assert everything(client, 1) == [left]


def test_committing_a_transaction_that_never_began_is_an_error(node):
    with Client(node.stomp) as client, pytest.raises(Refused):
        client.call("COMMIT", TX)


def test_a_crash_keeps_committed_transactions_and_scheduled_messages_but_no_open_transaction():
    with Mesh() as mesh:
        with Client(mesh.nodes["a"].stomp) as client:
            for tx in ("open", "committed"):
                client.call("BEGIN", {"transaction": tx})
                client.send_all("/queue/work", [f"{tx} 1", f"{tx} 2"], PERSISTENT | {"transaction": tx})
            client.call("COMMIT", {"transaction": "committed"})
            client.send("/queue/work", "scheduled", PERSISTENT | {"AMQ_SCHEDULED_DELAY": "3000"})
            mesh.kill("a")
        mesh.start("a")
        with Client(mesh.nodes["a"].stomp) as client:
            client.subscribe("/queue/work")
            assert everything(client, 3) == ["committed 1", "committed 2", "scheduled"]


# Dead letters and expiry


def test_a_message_that_is_always_nacked_ends_in_the_dead_letter_queue(node, name):
    with Client(node.stomp) as worker, Client(node.stomp) as undertaker:
        undertaker.subscribe(DLQ, headers={"selector": f"sender = '{name}'"})
        worker.send(f"/queue/{name}", "poison", PERSISTENT | {"sender": name})
        worker.subscribe(f"/queue/{name}", "client-individual")
        deadline = time.monotonic() + 120
        while not (dead := undertaker.receive(0.1)):
            assert time.monotonic() < deadline, "no dead letter"
            if message := worker.receive(0.1):
                worker.nack(message)
        assert (dead.body, dead.headers["original-destination"]) == (b"poison", f"/queue/{name}")


def test_redelivery_backs_off_and_then_gives_up(tuned, name):
    with Client(tuned.stomp) as worker, Client(tuned.stomp) as undertaker:
        undertaker.subscribe("/queue/dead")
        worker.send(f"/queue/retry.{name}", "poison")
        worker.subscribe(f"/queue/retry.{name}", "client-individual")
        [message] = worker.take(1)
        for delay in (1, 2):
            start = time.monotonic()
            worker.nack(message)
            [message] = worker.take(1)
            assert time.monotonic() - start > delay - 0.6  # ActiveMQ rounds due times down to half seconds
            assert message.headers.get("redelivered") == "true"
        worker.nack(message)
        assert texts(undertaker.take(1)) == ["poison"]


def test_an_expired_message_goes_to_the_dead_letter_queue_and_not_to_a_consumer(node, name):
    with Client(node.stomp) as client, Client(node.stomp) as undertaker:
        for body, life in [("stale", 1000), ("fresh", 600_000)]:
            client.send(f"/queue/{name}", body, PERSISTENT | {"expires": str(now_ms() + life), "sender": name})
        time.sleep(1.2)
        client.subscribe(f"/queue/{name}")
        assert everything(client, 1) == ["fresh"]
        undertaker.subscribe(DLQ, headers={"selector": f"sender = '{name}'"})
        assert texts(undertaker.take(1)) == ["stale"]


# Who gets what, and when


def test_a_backlog_leaves_by_priority_and_in_order_within_one(tuned, name):
    with Client(tuned.stomp) as client:
        for body in ["1a", "4a", "9a", "1b", "9b", "4b"]:
            client.send(f"/queue/urgent.{name}", body, PERSISTENT | {"priority": body[0]})
        client.subscribe(f"/queue/urgent.{name}")
        assert texts(client.take(6)) == ["9a", "9b", "4a", "4b", "1a", "1b"]


def test_an_exclusive_consumer_gets_everything_until_it_leaves(node, name):
    with Client(node.stomp) as first, Client(node.stomp) as second:
        for consumer in (first, second):
            consumer.subscribe(f"/queue/{name}", "client", {"activemq.exclusive": "true"})
        second.send_all(f"/queue/{name}", "abcd")
        first.ack(first.take(4)[1])
        assert second.receive(0.2) is None
        first.drop()
        assert texts(second.take(2)) == ["c", "d"]


def test_a_message_group_stays_with_one_consumer(node, name):
    with Client(node.stomp) as producer, Client(node.stomp) as one, Client(node.stomp) as two:
        one.subscribe(f"/queue/{name}")
        two.subscribe(f"/queue/{name}")
        for group in "xyyxxxyy":
            producer.send(f"/queue/{name}", group, PERSISTENT | {"JMSXGroupID": group})
        assert sorted("".join(texts(c.take(4))) for c in (one, two)) == ["xxxx", "yyyy"]


def test_a_browser_sees_the_queue_and_takes_nothing(node, name):
    with Client(node.stomp) as browser, Client(node.stomp) as consumer:
        browser.send_all(f"/queue/{name}", "abc")
        browser.subscribe(f"/queue/{name}", headers={"browser": "true"})
        *seen, end = browser.take(4)
        assert (texts(seen), end.headers["browser"]) == (["a", "b", "c"], "end")
        consumer.subscribe(f"/queue/{name}")
        assert texts(consumer.take(3)) == ["a", "b", "c"]


def test_replies_reach_each_requesters_own_temporary_queue(node, name):
    with Client(node.stomp) as server, Client(node.stomp) as ann, Client(node.stomp) as bob:
        for requester, body in [(ann, "ann"), (bob, "bob")]:
            requester.subscribe("/temp-queue/replies")
            requester.send(f"/queue/{name}", body, {"reply-to": "/temp-queue/replies"})
        server.subscribe(f"/queue/{name}")
        for request in reversed(server.take(2)):
            server.send(request.headers["reply-to"], f"hello {request.body.decode()}", {})
        assert (everything(ann, 1), everything(bob, 1)) == (["hello ann"], ["hello bob"])


def test_a_scheduled_message_waits_and_holds_up_no_other(node, name):
    with Client(node.stomp) as client:
        client.subscribe(f"/queue/{name}")
        start = time.monotonic()
        client.send(f"/queue/{name}", "later", PERSISTENT | {"AMQ_SCHEDULED_DELAY": "3000"})
        client.send(f"/queue/{name}", "now")
        assert texts(client.take(2)) == ["now", "later"]
        assert time.monotonic() - start > 2.4


def test_only_a_retroactive_subscriber_gets_the_topics_history(tuned, name):
    with Client(tuned.stomp) as retroactive, Client(tuned.stomp) as plain:
        plain.send_all(f"/topic/news.{name}", "abcde")
        retroactive.subscribe(f"/topic/news.{name}", headers={"activemq.retroactive": "true"})
        plain.subscribe(f"/topic/news.{name}")
        plain.send(f"/topic/news.{name}", "f")
        assert texts(retroactive.take(4)) == ["c", "d", "e", "f"]
        assert texts(plain.take(1)) == ["f"]


# One send, several destinations


def test_a_composite_destination_sends_to_each_part(node, name):
    with Client(node.stomp) as client:
        parts = [f"/queue/{name}.a", f"/queue/{name}.b", f"/topic/{name}"]
        subscriptions = [client.subscribe(part) for part in parts]
        client.send(",".join(parts), "copy")
        assert sorted(m.headers["subscription"] for m in client.take(3) + client.drain(0.3)) == subscriptions


def test_forward_to_copies_to_its_targets_and_keeps_nothing(tuned):
    with Client(tuned.stomp) as client:
        client.subscribe("/queue/events.in")
        targets = [client.subscribe("/queue/billing"), client.subscribe("/topic/audit")]
        client.send("/queue/events.in", "sold")
        assert sorted(m.headers["subscription"] for m in client.take(2) + client.drain(0.3)) == targets


def test_a_virtual_topic_fills_a_queue_for_each_group_even_while_it_is_away(node, name):
    billing, shipping = (f"/queue/Consumer.{group}.VirtualTopic.{name}" for group in ("billing", "shipping"))
    with Client(node.stomp) as away:
        away.subscribe(shipping)
    with Client(node.stomp) as one, Client(node.stomp) as two, Client(node.stomp) as back:
        one.subscribe(billing)
        two.subscribe(billing)
        back.send_all(f"/topic/VirtualTopic.{name}", "abcd")
        assert sorted(everything(one, 2) + everything(two, 2)) == ["a", "b", "c", "d"]
        back.subscribe(shipping)
        assert texts(back.take(4)) == ["a", "b", "c", "d"]


# Advisories


def test_advisories_count_the_consumers_of_a_queue(node, name):
    with Client(node.stomp) as watcher, Client(node.stomp) as consumer:
        watcher.subscribe(f"/topic/ActiveMQ.Advisory.Consumer.Queue.{name}")
        consumer.subscribe(f"/queue/{name}")
        consumer.call("UNSUBSCRIBE", {"id": consumer.subscribe(f"/queue/{name}")})
        assert [m.headers["consumerCount"] for m in watcher.take(3, 10)] == ["1", "2", "1"]


@pytest.mark.ferrymq_only
def test_an_advisory_tells_of_a_producer_that_starts_to_wait():
    rules = [{"match": "queue://small", "store_limit": "4KiB", "send_timeout": "100ms"}]
    with Mesh(settings={"destinations": rules}) as mesh, Client(mesh.nodes["a"].stomp) as watcher:
        watcher.subscribe("/topic/ActiveMQ.Advisory.FULL.>")
        with Client(mesh.nodes["a"].stomp) as producer, pytest.raises(Refused):
            producer.send_all("/queue/small", ["x" * 1000] * 20)
        [advisory] = watcher.take(1) + watcher.drain(0.3)
        assert advisory.headers["destination"] == "/topic/ActiveMQ.Advisory.FULL.Queue.small"
        assert (advisory.headers["orignalDestination"], advisory.headers["originBrokerName"]) == ("queue://small", "a")


@pytest.mark.ferrymq_only
def test_advisories_name_the_messages_that_a_slow_subscriber_loses():
    rules = [{"match": "topic://ticks", "slow_subscribers": "drop", "pending_limit": 2}]
    with DrivenMesh(settings={"destinations": rules}) as mesh:
        watcher = mesh.consumer("a", "/topic/ActiveMQ.Advisory.MessageDiscarded.Topic.ticks")
        quick, slow = mesh.consumer("a", "/topic/ticks"), mesh.client("a")
        slow.subscribe("/topic/ticks", "client-individual", ONE_AT_A_TIME)
        ids = []
        for body in "abcdef":
            quick.send("/topic/ticks", body, {})
            ids.append(quick.take(1)[0].headers["message-id"])
        lost = [(m.headers["orignalDestination"], m.headers["orignalMessageId"]) for m in watcher.take(3)]
        assert lost == [("topic://ticks", id) for id in ids[1:4]]
        assert texts(slow.take(3, ack=True)) == ["a", "e", "f"]


# Resends


@pytest.mark.ferrymq_only
def test_a_resend_is_dropped_only_within_the_window():
    with DrivenMesh(node_settings={"limits": {"resend_window": 3}}) as mesh:
        client = mesh.consumer("a", "/queue/orders")
        # Each is consumed before the next, as a resend is also dropped while a consumer holds the first copy.
        for number, (key, delivered) in enumerate(zip("abcada", (True, True, True, False, True, True), strict=True)):
            client.send("/queue/orders", str(number), PERSISTENT | {"_AMQ_DUPL_ID": key})
            if delivered:
                assert texts(client.take(1, ack=True)) == [str(number)]


# Flow control


def test_a_full_queue_makes_its_producer_wait_and_nobody_else(tuned, name):
    count, confirmed = 64, []

    def produce():
        with Wire(tuned.stomp).connect() as wire:
            for n in range(count):
                wire.send_bytes(f"/queue/small.{name}", bytes(64 << 10), f"n:{n}")
                confirmed.append(n)

    with ThreadPoolExecutor() as pool, Client(tuned.stomp) as client:
        producer = pool.submit(produce)
        wait_until(lambda: len(confirmed) >= 4, 30, "the queue starts to fill")
        time.sleep(3)
        assert len(confirmed) < count / 2
        client.subscribe(f"/queue/small.{name}-other")
        client.send(f"/queue/small.{name}-other", "unhindered")
        assert texts(client.take(1)) == ["unhindered"]
        client.subscribe(f"/queue/small.{name}", "client-individual")
        assert [int(m.headers["n"]) for m in client.take(count, 60, ack=True)] == list(range(count))
        producer.result()


@pytest.mark.beyond_activemq("its expiry scan reads the backlog back into memory, which then stops the producer")
def test_persistent_messages_page_out_past_a_memory_limit_without_stopping_the_producer(tuned, name):
    with Client(tuned.stomp) as client:
        for n in range(128):
            client.send(f"/queue/paged.{name}", bytes(64 << 10), PERSISTENT | {"n": str(n)}, seconds=10)
            if n == 64:
                time.sleep(3)  # lets background work meet the backlog
        client.subscribe(f"/queue/paged.{name}")
        assert [int(m.headers["n"]) for m in client.take(128, 60)] == list(range(128))
