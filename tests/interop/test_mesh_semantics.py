"""Selectors, durable subscriptions, replies, virtual topics, transactions, expiry and groups across links."""

import contextlib
import time

import pytest

from client import PERSISTENT, Refused, texts
from traffic import KIB, MIB, NOTICE, ONE_AT_A_TIME, QUIET, DrivenMesh, expect, in_order, noise, numbered

pytestmark = pytest.mark.semantics

CHAIN = ("a b c", "a-b b-c")
EXCLUSIVE = {"activemq.exclusive": "true"}


@pytest.fixture(scope="module")
def shared_chain():
    with DrivenMesh(*CHAIN) as mesh:
        mesh.await_demand("a c", "a c")
        yield mesh


@pytest.fixture
def chain(shared_chain):
    """a-b-c, for the cases that break nothing."""
    yield shared_chain
    shared_chain.close_clients()


def only(colour):
    return {"selector": f"colour = '{colour}'"}


def expires_in(seconds):
    return {"expires": str(int((time.time() + seconds) * 1000))}


# Selectors


@pytest.mark.parametrize("kind", ["queue", "topic"])
@pytest.mark.beyond_activemq("bridges ignore selectors: all 2 MiB crossed; passes with conduitSubscriptions=false")
def test_what_a_remote_selector_rejects_does_not_cross(chain, name, kind):
    consumer = chain.consumer("c", f"/{kind}/{name}", only("red"))
    chain.await_demand("a", "c")
    crossed = chain.meter("a", "b")
    chain.send("a", f"/{kind}/{name}", noise(32, 64 * KIB), {"colour": "blue"})
    chain.send("a", f"/{kind}/{name}", numbered(5), {"colour": "red"})
    expect(numbered(5), consumer)
    assert crossed() < MIB / 4


@pytest.mark.beyond_activemq(
    "10 of 20 were stranded on the broker that rejects them; passes with conduitSubscriptions=false"
)
def test_selectors_split_a_queue_between_nodes_and_the_rest_stays_consumable(chain, name):
    red, blue = chain.consumer("a", f"/queue/{name}", only("red")), chain.consumer("c", f"/queue/{name}", only("blue"))
    chain.await_demand("b", "a c")
    producer = chain.client("b")
    for n in range(20):
        for colour in ("red", "blue", "green"):
            producer.send(f"/queue/{name}", f"{colour}-{n}", PERSISTENT | {"colour": colour})
    expect(numbered(20, "red"), red)
    expect(numbered(20, "blue"), blue)
    expect(numbered(20, "green"), chain.consumer("b", f"/queue/{name}"))


@pytest.mark.beyond_activemq(
    "never looks as far as message 1,501; passes with conduitSubscriptions=false and a maxPageSize above the backlog"
)
def test_a_remote_selector_finds_its_message_behind_a_backlog_it_rejects(chain, name):
    chain.send("a", f"/queue/{name}", numbered(1500), {"colour": "blue"})
    chain.send("a", f"/queue/{name}", ["wanted"], {"colour": "red"})
    expect(["wanted"], chain.consumer("c", f"/queue/{name}", only("red")))


@pytest.mark.beyond_activemq(
    "0 of 5 came back; passes with conduitSubscriptions=false and a selectorAware replay filter"
)
def test_a_consumer_that_rejects_a_message_does_not_pin_it_to_its_node(chain, name):
    chain.consumer("c", f"/queue/{name}", only("red"))
    chain.send("a", f"/queue/{name}", numbered(5), {"colour": "blue"})
    with chain.consumer("c", f"/queue/{name}") as leaving:
        leaving.take(5)
    expect(numbered(5), chain.consumer("a", f"/queue/{name}"))


@pytest.mark.beyond_activemq(
    "the closed consumer's demand lives on: 2 MiB crossed for nobody; passes with conduitSubscriptions=false"
)
def test_a_consumer_of_two_queues_leaves_no_demand_behind_and_takes_none_away(chain, name):
    first, second = f"/queue/{name}.1", f"/queue/{name}.2"
    both = chain.consumer("c", f"{first},{second}")
    chain.send("a", second, ["for both"])
    expect(["for both"], both)
    single = chain.consumer("c", first)
    both.close()
    time.sleep(QUIET)
    chain.await_demand("a", "c")
    crossed = chain.meter("a", "b")
    chain.send("a", second, noise(32, 64 * KIB))
    chain.send("a", first, numbered(10))
    expect(numbered(10), single)
    assert crossed() < MIB / 4


# Durable subscriptions


def subscribe_and_leave(mesh, node, topic, durable="billing"):
    """Leaves a durable subscription on `node`, which node a knows of and has served."""
    with mesh.consumer(node, topic, durable=durable) as subscriber:
        mesh.await_demand("a", node)
        mesh.send("a", topic, ["hello"])
        expect(["hello"], subscriber)


def test_an_absent_durable_subscriber_gets_what_was_published_two_hops_away(chain, name):
    subscribe_and_leave(chain, "c", f"/topic/{name}", name)
    chain.send("a", f"/topic/{name}", numbered(50))
    assert in_order(expect(numbered(50), chain.consumer("c", f"/topic/{name}", durable=name)), numbered(50))


@pytest.mark.beyond_activemq("the backlog stays on the first broker, as its manual warns: 10 of 20 arrived")
def test_a_durable_subscriber_that_reconnects_to_another_node_finds_its_backlog(chain, name):
    subscribe_and_leave(chain, "c", f"/topic/{name}", name)
    chain.send("a", f"/topic/{name}", numbered(10, "away"))
    with chain.consumer("b", f"/topic/{name}", durable=name) as moved:
        chain.await_demand("a", "b")
        chain.send("a", f"/topic/{name}", numbered(10, "moved"))
        expect(numbered(10, "away") + numbered(10, "moved"), moved)
    expect([], chain.consumer("c", f"/topic/{name}", durable=name))


@pytest.mark.parametrize(
    "crashed",
    [
        pytest.param("", id="no_crash"),
        pytest.param("ab", id="publishing_side_crashes"),
        pytest.param("c", id="subscribing_side_crashes"),
    ],
)
def test_a_durable_subscriber_misses_nothing_published_during_a_partition(crashed):
    with DrivenMesh(*CHAIN) as mesh:
        subscribe_and_leave(mesh, "c", "/topic/prices")
        mesh.link("b", "c").cut()
        mesh.send("a", "/topic/prices", numbered(20, "early"))
        time.sleep(NOTICE)
        mesh.restart(*crashed)
        mesh.send("a", "/topic/prices", numbered(20, "late"))
        mesh.link("b", "c").heal()
        expect(numbered(20, "early") + numbered(20, "late"), mesh.consumer("c", "/topic/prices", durable="billing"))


def test_unsubscribing_during_a_partition_ends_the_demand_once_it_heals():
    with DrivenMesh("a b", "a-b") as mesh:
        subscribe_and_leave(mesh, "b", "/topic/prices")
        mesh.link("a", "b").cut()
        time.sleep(NOTICE)
        owner = mesh.client("b", {"client-id": "billing"})
        owner.call("UNSUBSCRIBE", {"id": "gone", "activemq.subscriptionName": "billing"})
        mesh.link("a", "b").heal()
        mesh.await_demand("a", "b")
        crossed = mesh.meter("a", "b")
        mesh.send("a", "/topic/prices", noise(32, 64 * KIB))
        time.sleep(QUIET)
        assert crossed() < MIB / 4


# Request and reply


def ask(mesh, node, service, body, kind="queue"):
    """A new client sends its request the moment it has subscribed to its temporary destination."""
    requester = mesh.client(node)
    requester.subscribe(f"/temp-{kind}/replies")
    requester.send(service, body, {"reply-to": f"/temp-{kind}/replies"})
    return requester


def answer(responder):
    [request] = responder.take(1, ack=True)
    responder.send(request.headers["reply-to"], b"re: " + request.body, {})


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_a_reply_finds_a_brand_new_temporary_destination_two_hops_away(chain, name, kind):
    responder = chain.consumer("c", f"/queue/{name}")
    for body in numbered(40):
        with ask(chain, "a", f"/queue/{name}", body, kind) as requester:
            answer(responder)
            assert texts(requester.take(1)) == [f"re: {body}"]


def test_replies_to_requesters_that_have_gone_do_not_disturb_the_one_that_waits(chain, name):
    responder = chain.consumer("c", f"/queue/{name}")
    addresses = []
    for body in numbered(10):
        with ask(chain, "a", f"/queue/{name}", body):
            addresses.append(responder.take(1, ack=True)[0].headers["reply-to"])
    waiting = ask(chain, "a", f"/queue/{name}", "patient")
    for address in addresses:
        with contextlib.suppress(Refused):  # a node may refuse an address that it knows is gone
            chain.client("c").send(address, "too late", {})
    answer(responder)
    assert texts(waiting.take(1) + waiting.drain(QUIET)) == ["re: patient"]


# Virtual topics


def test_each_group_of_a_virtual_topic_gets_a_message_once_wherever_its_members_are(chain, name):
    topic = f"VirtualTopic.{name}"
    billing = [chain.consumer(node, f"/queue/Consumer.billing.{topic}") for node in "bc"]
    audit = chain.consumer("c", f"/queue/Consumer.audit.{topic}")
    chain.await_demand("a", "b c")
    chain.send("a", f"/topic/{topic}", numbered(30))
    expect(numbered(30), *billing)
    expect(numbered(30), audit)


def test_a_plain_subscriber_of_a_virtual_topic_does_not_double_its_queues(chain, name):
    topic = f"VirtualTopic.{name}"
    billing, plain = chain.consumer("c", f"/queue/Consumer.billing.{topic}"), chain.consumer("c", f"/topic/{topic}")
    chain.await_demand("a", "c")
    chain.send("a", f"/topic/{topic}", numbered(30))
    expect(numbered(30), plain)
    expect(numbered(30), billing)


def test_a_virtual_topics_queue_fills_while_its_consumer_is_away_and_cut_off():
    queue = "/queue/Consumer.billing.VirtualTopic.orders"
    with DrivenMesh("a b", "a-b") as mesh:
        with mesh.consumer("b", queue) as consumer:
            mesh.await_demand("a", "b")
            mesh.send("a", "/topic/VirtualTopic.orders", ["hello"])
            expect(["hello"], consumer)
        mesh.link("a", "b").cut()
        mesh.restart("a")
        mesh.send("a", "/topic/VirtualTopic.orders", numbered(10))
        mesh.link("a", "b").heal()
        expect(numbered(10), mesh.consumer("b", queue))


def test_forward_to_copies_a_message_once_though_every_node_has_the_rule():
    rule = {"match": "queue://events.in", "forward_to": ["queue://billing", "topic://audit"]}
    with DrivenMesh("a b", "a-b", settings={"destinations": [rule]}) as mesh:
        billing = [mesh.consumer(node, "/queue/billing") for node in "ab"]
        audit = mesh.consumer("b", "/topic/audit")
        mesh.await_demand("a", "b")
        mesh.send("a", "/queue/events.in", numbered(20))
        expect(numbered(20), *billing)
        expect(numbered(20), audit)


# Transactions, expiry and priority


def test_only_committed_sends_reach_another_node(chain, name):
    consumer, producer = chain.consumer("c", f"/queue/{name}"), chain.client("a")
    chain.await_demand("a", "c")
    for transaction in ("kept", "dropped"):
        producer.call("BEGIN", {"transaction": transaction})
        producer.send_all(f"/queue/{name}", numbered(10, transaction), PERSISTENT | {"transaction": transaction})
    expect([], consumer)
    producer.call("ABORT", {"transaction": "dropped"})
    producer.call("COMMIT", {"transaction": "kept"})
    assert in_order(expect(numbered(10, "kept"), consumer), numbered(10, "kept"))


def test_work_that_a_crashed_remote_worker_never_committed_is_undone(chain, name):
    orders, invoices = f"/queue/{name}.orders", f"/queue/{name}.invoices"
    chain.send("a", orders, ["order-0", "order-1"])
    worker = chain.consumer("c", orders)
    for transaction, order in zip(("done", "open"), worker.take(2), strict=True):
        worker.call("BEGIN", {"transaction": transaction})
        worker.ack(order, {"transaction": transaction})
        worker.send(invoices, b"invoice for " + order.body, PERSISTENT | {"transaction": transaction})
    worker.call("COMMIT", {"transaction": "done"})
    worker.drop()
    expect(["invoice for order-0"], chain.consumer("a", invoices))
    expect(["order-1"], chain.consumer("b", orders))


def test_a_message_that_expires_on_its_way_is_not_delivered():
    with DrivenMesh(*CHAIN) as mesh:
        consumer = mesh.consumer("c", "/queue/quotes")
        mesh.await_demand("a", "c")
        mesh.link("b", "c").cut()
        lasting = expires_in(3600)
        mesh.send("a", "/queue/quotes", numbered(10, "stale"), expires_in(5))
        mesh.send("a", "/queue/quotes", ["lasting"], lasting)
        time.sleep(NOTICE)
        mesh.link("b", "c").heal()
        [message] = expect(["lasting"], consumer)
        assert int(message.headers["expires"]) == pytest.approx(int(lasting["expires"]), abs=5000)


def test_priority_crosses_links_and_order_holds_within_each(chain, name):
    producer = chain.client("a")
    for n in range(30):
        for priority in "194":
            producer.send(f"/queue/{name}", f"{priority}-{n}", PERSISTENT | {"priority": priority})
    lots = [numbered(30, priority) for priority in "194"]
    messages = expect([body for lot in lots for body in lot], chain.consumer("c", f"/queue/{name}"))
    assert [message.headers["priority"] for message in messages] == [body[0] for body in texts(messages)]
    assert all(in_order(messages, lot) for lot in lots)


def test_an_urgent_message_overtakes_the_backlog_that_waits_for_a_link():
    with DrivenMesh("a b", "a-b", settings={"destinations": [{"match": "queue://jobs", "prioritized": True}]}) as mesh:
        mesh.send("a", "/queue/jobs", numbered(100), {"priority": "2"})
        mesh.send("a", "/queue/jobs", ["urgent"], {"priority": "9"})
        assert texts(mesh.consumer("b", "/queue/jobs", ONE_AT_A_TIME).take(1)) == ["urgent"]


# Exclusive consumers and message groups


def test_one_exclusive_consumer_gets_everything_and_one_on_another_node_takes_over(chain, name):
    consumers = [chain.consumer(node, f"/queue/{name}", EXCLUSIVE | ONE_AT_A_TIME) for node in "ac"]
    chain.await_demand("b", "a c")
    chain.send("b", f"/queue/{name}", numbered(60))
    assert in_order(expect(numbered(60), *consumers), numbered(60))
    standby, active = sorted(consumers, key=lambda consumer: len(consumer.got))
    assert not standby.got
    active.close()
    chain.send("b", f"/queue/{name}", numbered(20, "after"))
    expect(numbered(20, "after"), standby)


def test_a_message_group_stays_with_one_consumer_though_consumers_sit_on_two_nodes(chain, name):
    consumers = [chain.consumer(node, f"/queue/{name}", ONE_AT_A_TIME) for node in "ac"]
    chain.await_demand("b", "a c")
    groups, producer = "pqrstuv", chain.client("b")
    for n in range(15):
        for group in groups:
            producer.send(f"/queue/{name}", f"{group}-{n}", PERSISTENT | {"JMSXGroupID": group})
    expect([body for group in groups for body in numbered(15, group)], *consumers)
    for group in groups:
        assert any(in_order(consumer.got, numbered(15, group)) for consumer in consumers), f"group {group} was split"


@pytest.mark.beyond_activemq(
    "0 of 10 reached the idle consumer; passes with conduitSubscriptions=false and a maxPageSize above the backlog"
)
def test_a_stalled_message_group_does_not_hold_up_another_behind_it(chain, name):
    hung = chain.consumer("c", f"/queue/{name}", ONE_AT_A_TIME)
    chain.send("a", f"/queue/{name}", noise(1200, 4 * KIB), {"JMSXGroupID": "big"})
    hung.take(1)
    idle = chain.consumer("c", f"/queue/{name}", ONE_AT_A_TIME)
    chain.send("a", f"/queue/{name}", numbered(10), {"JMSXGroupID": "small"})
    expect(numbered(10), idle)


@pytest.mark.parametrize(
    ("subscription", "message"),
    [pytest.param(EXCLUSIVE, {}, id="exclusive"), pytest.param({}, {"JMSXGroupID": "customer-7"}, id="group")],
)
@pytest.mark.beyond_activemq("each broker chooses for itself: both consumers were active, and got 20 each")
def test_one_consumer_is_chosen_for_the_whole_mesh_when_two_nodes_produce(chain, name, subscription, message):
    consumers = [chain.consumer(node, f"/queue/{name}", subscription) for node in "ac"]
    chain.await_demand("a c", "a c")
    for node in "ac":
        chain.send(node, f"/queue/{name}", numbered(20, node), message)
    expect(numbered(20, "a") + numbered(20, "c"), *consumers)
    assert sorted(len(consumer.got) for consumer in consumers) == [0, 40]
