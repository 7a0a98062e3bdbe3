"""Queues and topics across links: routing, demand, faults and isolation (G1 to G6)."""

import contextlib
import time

import pytest

from client import texts, wait_until
from traffic import (
    KIB,
    MIB,
    NOTICE,
    ONE_AT_A_TIME,
    PATIENCE,
    QUIET,
    DrivenMesh,
    Orders,
    expect,
    in_order,
    noise,
    numbered,
)

pytestmark = pytest.mark.core

SHAPES = {
    "chain": ("a b c", "a-b b-c"),
    "hub": ("a b c h", "a-h b-h c-h"),
    "triangle": ("a b c", "a-b b-c a-c"),
    "diamond": ("a b c d", "a-b a-c b-d c-d"),
    "ring": ("a b c d e", "a-b b-c c-d d-e e-a"),
    "full": ("a b c d", "a-b a-c a-d b-c b-d c-d"),
}
ACTIVEMQ_DOUBLES = {
    "triangle": "50 deliveries of 30 messages; passes with networkTTL=1, which gives up rerouting",
    "diamond": "70 deliveries of 40 messages, and 50 with the least networkTTL that reaches every broker",
    "ring": "90 deliveries of 50 messages; passes with networkTTL=2, which gives up rerouting",
    "full": "160 deliveries of 40 messages; passes with networkTTL=1, which gives up rerouting",
}
CYCLES = [pytest.param(cycle, marks=pytest.mark.beyond_activemq(why)) for cycle, why in ACTIVEMQ_DOUBLES.items()]


@pytest.fixture(scope="module")
def shape(request):
    with DrivenMesh(*SHAPES[request.param]) as mesh:
        everywhere = " ".join(mesh.nodes)
        mesh.await_demand(everywhere, everywhere)
        yield mesh


@pytest.fixture(scope="module")
def shared_chain():
    with DrivenMesh(*SHAPES["chain"]) as mesh:
        mesh.await_demand("a c", "a c")
        yield mesh


@pytest.fixture
def chain(shared_chain):
    """a-b-c, for the cases that break nothing."""
    yield shared_chain
    shared_chain.close_clients()


# Any shape


@pytest.mark.parametrize("shape", SHAPES, indirect=True)
def test_consumers_on_several_nodes_share_a_queue_exactly_once(shape, name):
    others = [node for node in shape.nodes if node != "a"]
    consumers = [shape.consumer(node, f"/queue/{name}", ONE_AT_A_TIME) for node in others]
    shape.await_demand("a", " ".join(others))
    shape.send("a", f"/queue/{name}", numbered(60))
    expect(numbered(60), *consumers)


@pytest.mark.parametrize("shape", ["chain", "hub", *CYCLES], indirect=True)
def test_a_topic_message_from_any_node_reaches_every_subscriber_once(shape, name):
    everywhere = " ".join(shape.nodes)
    subscribers = [shape.consumer(node, f"/topic/{name}") for node in (*shape.nodes, "c")]
    shape.await_demand(everywhere, everywhere)
    for node in shape.nodes:
        shape.send(node, f"/topic/{name}", numbered(10, node))
    for subscriber in subscribers:
        expect([body for node in shape.nodes for body in numbered(10, node)], subscriber)


# What arrives


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_each_producers_order_is_kept_over_two_hops(chain, name, kind):
    to = f"/{kind}/{name}"
    consumer = chain.consumer("c", to)
    chain.await_demand("a b", "c")
    far, near = chain.client("a"), chain.client("b")
    for n in range(150):
        far.send(to, f"far-{n}")
        near.send(to, f"near-{n}", {"persistent": "false"})
    messages = expect(numbered(150, "far") + numbered(150, "near"), consumer)
    assert in_order(messages, numbered(150, "far"))
    assert in_order(messages, numbered(150, "near"))


def test_a_large_message_crosses_two_hops_with_its_headers(chain, name):
    headers = {"correlation-id": "c-7", "type": "invoice", "reply-to": "/queue/answers", "customer": "Zoë & Søn"}
    bodies = noise(1, 8 * MIB)
    chain.send("a", f"/queue/{name}", bodies, headers)
    [message] = expect(bodies, chain.consumer("c", f"/queue/{name}"))
    assert {key: message.headers.get(key) for key in headers} == headers
    assert message.headers["persistent"] == "true"
    assert message.headers.get("redelivered") != "true"


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_a_wildcard_consumer_draws_only_what_it_matches(chain, name, kind):
    consumer = chain.consumer("c", f"/{kind}/{name}.*.paid")
    chain.await_demand("a", "c")
    for suffix in ("eu.paid", "eu.open", "us.paid", "eu.de.paid"):
        chain.send("a", f"/{kind}/{name}.{suffix}", [suffix])
    messages = expect(["eu.paid", "us.paid"], consumer)
    assert all(m.headers["destination"] == f"/{kind}/{name}.{m.body.decode()}" for m in messages)


@pytest.mark.beyond_activemq(
    "each hop sends a copy per matching pattern: 320 deliveries of 20 messages to one subscriber, with or "
    "without conduitSubscriptions"
)
def test_overlapping_wildcards_on_one_node_each_get_a_topic_message_once(chain, name):
    subscribers = [chain.consumer("c", f"/topic/{name}.{tail}") for tail in ("eu.paid", "*.paid", "eu.*", ">")]
    chain.await_demand("a", "c")
    chain.send("a", f"/topic/{name}.eu.paid", numbered(20))
    for subscriber in subscribers:
        expect(numbered(20), subscriber)


@pytest.mark.beyond_activemq("confirms a subscription before other brokers know of it: 1 of 50 arrived")
def test_what_is_published_after_a_remote_subscription_is_confirmed_arrives(chain, name):
    publisher = chain.client("a")
    subscriber = chain.client("c")
    for topic in numbered(50, f"/topic/{name}"):
        subscriber.subscribe(topic)
        publisher.send(topic, topic, {})
    assert sorted(texts(subscriber.drain(5))) == sorted(numbered(50, f"/topic/{name}"))


# Only on demand


def test_a_backlog_crosses_no_link_until_a_consumer_lies_beyond_it(chain, name):
    first, second = chain.meter("a", "b"), chain.meter("b", "c")
    bodies = noise(32, 64 * KIB)
    chain.send("a", f"/queue/{name}", bodies)
    chain.send("a", f"/topic/{name}", bodies)
    time.sleep(QUIET)
    assert first() < MIB / 4
    expect(bodies, chain.consumer("b", f"/queue/{name}"))
    assert first() > MIB
    assert second() < MIB / 4


def test_a_topic_message_crosses_a_link_once_for_all_subscribers_beyond(chain, name):
    subscribers = [chain.consumer(node, f"/topic/{name}") for node in "bbcc"]
    chain.await_demand("a", "b c")
    first, second = chain.meter("a", "b"), chain.meter("b", "c")
    bodies = noise(32, 64 * KIB)
    chain.send("a", f"/topic/{name}", bodies)
    for subscriber in subscribers:
        expect(bodies, subscriber)
    assert first() < 3.2 * MIB
    assert second() < 3.2 * MIB


def test_a_topic_stops_crossing_once_its_last_subscriber_has_vanished(chain, name):
    subscriber = chain.consumer("c", f"/topic/{name}")
    chain.await_demand("a", "c")
    chain.send("a", f"/topic/{name}", ["heard"])
    expect(["heard"], subscriber)
    subscriber.drop()
    time.sleep(QUIET)
    chain.await_demand("a", "c")
    crossed = chain.meter("a", "b")
    chain.send("a", f"/topic/{name}", noise(32, 64 * KIB))
    time.sleep(QUIET)
    assert crossed() < MIB / 4


def test_an_idle_local_consumer_comes_before_a_remote_one(chain, name):
    remote = chain.consumer("b", f"/queue/{name}")
    chain.await_demand("a", "b")
    local = chain.consumer("a", f"/queue/{name}")
    chain.send("a", f"/queue/{name}", numbered(20))
    expect(numbered(20), local, remote)
    assert len(local.got) == 20


def test_a_one_way_link_carries_nothing_back(name):
    with DrivenMesh("a b", "a>b") as mesh:
        at_a, at_b = mesh.consumer("a", f"/queue/{name}.back"), mesh.consumer("b", f"/queue/{name}.forth")
        mesh.send("b", f"/queue/{name}.back", numbered(10, "back"))
        mesh.send("a", f"/queue/{name}.forth", numbered(10, "forth"))
        expect(numbered(10, "forth"), at_b)
        expect([], at_a)
        expect(numbered(10, "back"), mesh.consumer("b", f"/queue/{name}.back"))


def test_a_link_carries_what_is_included_and_not_excluded():
    filters = {"include": ["queue://results.>"], "exclude": ["queue://results.private.>"]}
    queues = ["results.public", "results.private.keys", "other"]
    with DrivenMesh("a b", "a-b", link_settings={"a-b": filters}) as mesh:
        remote = [mesh.consumer("b", f"/queue/{queue}") for queue in queues]
        for queue in queues:
            mesh.send("a", f"/queue/{queue}", [queue])
        expect(queues[:1], *remote)
        expect(queues[1:], *(mesh.consumer("a", f"/queue/{queue}") for queue in queues))


@pytest.mark.beyond_activemq("the excluded messages are stranded: a local consumer got 0 of 5 until the bridge stopped")
def test_a_wildcard_consumer_draws_nothing_excluded_over_a_link():
    with DrivenMesh("a b", "a-b", link_settings={"a-b": {"exclude": ["queue://results.private.>"]}}) as mesh:
        remote = mesh.consumer("b", "/queue/results.>")
        mesh.await_demand("a", "b")
        mesh.send("a", "/queue/results.private.keys", numbered(5, "private"))
        mesh.send("a", "/queue/results.public", numbered(5, "public"))
        expect(numbered(5, "public"), remote)
        expect(numbered(5, "private"), mesh.consumer("a", "/queue/results.private.keys"))


# Nothing stuck


@pytest.mark.parametrize("stops", ["c a", "b c", "c a c a"])
def test_a_backlog_follows_its_consumer_from_node_to_node(chain, name, stops):
    *visits, last = stops.split()
    chain.send("a", f"/queue/{name}", numbered(100))
    done = []
    for node in visits:
        with chain.consumer(node, f"/queue/{name}") as consumer:
            done += texts(consumer.take(10, ack=True))
            time.sleep(1)
    assert len(set(done)) == len(done)
    expect([body for body in numbered(100) if body not in done], chain.consumer(last, f"/queue/{name}"))


def test_a_message_that_a_crashed_consumer_held_is_flagged_on_the_next_node(chain, name):
    chain.send("a", f"/queue/{name}", numbered(5))
    crashing = chain.consumer("c", f"/queue/{name}")
    crashing.take(5)
    crashing.drop()
    messages = expect(numbered(5), chain.consumer("b", f"/queue/{name}"))
    assert [message.headers.get("redelivered") for message in messages] == ["true"] * 5


@pytest.mark.beyond_activemq(
    "the backlog moves to the hung consumer's broker and stays: the idle consumer got 0 of 100, and 21 "
    "with prefetchSize=1 on the bridges"
)
def test_a_hung_consumer_holds_only_its_prefetch_back_from_other_nodes(chain, name):
    hung = chain.consumer("a", f"/queue/{name}", ONE_AT_A_TIME)
    chain.send("b", f"/queue/{name}", ["held", *numbered(100)])
    assert texts(hung.take(1)) == ["held"]
    expect(numbered(100), chain.consumer("c", f"/queue/{name}"))


@pytest.mark.beyond_activemq(
    "forwards all 32 MiB to a consumer that took one message, and 23 MiB within seconds with "
    "prefetchSize=1 on the bridge"
)
def test_a_backlog_stays_at_home_while_the_remote_consumer_does_not_drain(chain, name):
    hung = chain.consumer("b", f"/queue/{name}", ONE_AT_A_TIME)
    crossed = chain.meter("a", "b")
    chain.send("a", f"/queue/{name}", noise(512, 64 * KIB))
    hung.take(1)
    time.sleep(QUIET)
    assert crossed() < 16 * MIB


# Isolation


def test_many_stalled_queues_do_not_delay_another_on_the_same_links(chain, name):
    stalled, producer = chain.client("c"), chain.client("a")
    for queue in numbered(150, f"/queue/{name}"):
        stalled.subscribe(queue, "client-individual", ONE_AT_A_TIME)
        producer.send_all(queue, noise(3, 16 * KIB))
    stalled.take(150, 60)
    chain.send("a", f"/queue/{name}", numbered(50))
    expect(numbered(50), chain.consumer("c", f"/queue/{name}"))


@pytest.mark.parametrize("persistent", ["true", "false"])
def test_a_full_queue_does_not_delay_another_on_the_same_link(persistent):
    limits = {"match": "queue://slow", "memory_limit": "1MiB", "store_limit": "1MiB"}
    with DrivenMesh("a b", "a-b", settings={"destinations": [limits]}) as mesh:
        stalled, working = mesh.consumer("b", "/queue/slow", ONE_AT_A_TIME), mesh.consumer("b", "/queue/fast")
        mesh.await_demand("a", "b")
        flooder = mesh.client("a")
        with contextlib.suppress(TimeoutError):  # this producer is made to wait
            for body in noise(100, 64 * KIB):
                flooder.send("/queue/slow", body, {"persistent": persistent}, seconds=5)
        stalled.take(1)
        mesh.send("a", "/queue/fast", numbered(50), {"persistent": persistent})
        expect(numbered(50), working)


@pytest.mark.beyond_activemq(
    "one socket per bridge: the small message waited for all 32 MiB; a bridge per destination, not tried "
    "here, should avoid it"
)
def test_a_huge_message_on_a_slow_link_does_not_hold_up_another_queue():
    with DrivenMesh("a b", "a-b") as mesh:
        bulk, orders = mesh.consumer("b", "/queue/bulk"), mesh.consumer("b", "/queue/orders")
        mesh.await_demand("a", "b")
        mesh.link("a", "b").rate = 2 * MIB
        crossed, producer, huge = mesh.meter("a", "b"), mesh.client("a"), noise(1, 32 * MIB)
        mesh.send("a", "/queue/bulk", huge)
        wait_until(lambda: crossed() > MIB, 60, "the huge message starts to cross")
        producer.send("/queue/orders", "urgent")
        orders.take(1, 90)
        assert crossed() < 28 * MIB
        mesh.link("a", "b").rate = None
        expect(huge, bulk)


# Faults


def test_nodes_find_each_other_whatever_order_they_start_in():
    with DrivenMesh(*SHAPES["chain"], down="b c") as mesh:
        mesh.send("a", "/queue/orders", numbered(20))
        mesh.start("c")
        consumer = mesh.consumer("c", "/queue/orders")
        mesh.start("b")
        expect(numbered(20), consumer)


def test_both_sides_of_a_partition_keep_working_and_catch_up_when_it_heals():
    with DrivenMesh("a b", "a-b") as mesh:
        at_a, at_b = mesh.consumer("a", "/queue/for.a"), mesh.consumer("b", "/queue/for.b")
        mesh.await_demand("a b", "a b")
        mesh.link("a", "b").cut()
        mesh.send("a", "/queue/for.b", numbered(20, "early"))
        time.sleep(NOTICE)
        mesh.send("a", "/queue/for.b", numbered(20, "late"))
        mesh.send("b", "/queue/for.a", numbered(20, "remote"))
        mesh.send("a", "/queue/for.a", numbered(20, "local"))
        expect(numbered(20, "local"), at_a, at_b)
        mesh.link("a", "b").heal()
        expect(numbered(20, "early") + numbered(20, "late"), at_b)
        expect(numbered(20, "remote"), at_a)


@pytest.mark.parametrize("kind", ["queue", "topic"])
@pytest.mark.beyond_activemq(
    "never revives the route that it suppressed as a duplicate: 0 of 20 arrived; passes with "
    "suppressDuplicateQueueSubscriptions and suppressDuplicateTopicSubscriptions off"
)
def test_a_standing_consumer_is_served_round_whichever_link_is_cut(kind):
    with DrivenMesh(*SHAPES["triangle"]) as mesh:
        mesh.await_demand("a b c", "a b c")
        consumer = mesh.consumer("c", f"/{kind}/orders")
        mesh.await_demand("a b", "c")
        for ends in ("ac", "bc"):
            mesh.link(*ends).cut()
            time.sleep(NOTICE)
            mesh.await_demand("a b", "c")
            mesh.send(ends[0], f"/{kind}/orders", numbered(20, ends))
            expect(numbered(20, ends), consumer)
            mesh.link(*ends).heal()
        expect([], consumer)


@pytest.mark.parametrize(
    "victim",
    [
        pytest.param("a", id="origin"),
        pytest.param("b", id="middle"),
        pytest.param(
            "c",
            id="last",
            marks=pytest.mark.beyond_activemq(
                "1 of 2,114 came again, not flagged redelivered; passes with persistJMSRedelivered=true"
            ),
        ),
    ],
)
def test_a_crash_in_mid_stream_loses_and_doubles_nothing(victim):
    with DrivenMesh(*SHAPES["chain"]) as mesh, Orders(mesh, "/queue/orders", "a a a", "c") as orders:
        for _ in range(2):
            orders.await_deliveries(100)
            mesh.restart(victim)
        orders.await_deliveries()


def test_a_flapping_link_loses_and_doubles_nothing():
    with DrivenMesh("a b", "a-b") as mesh, Orders(mesh, "/queue/orders", "a a", "b") as orders:
        for seconds in (0.1, 1, 0.3, NOTICE, 0.1, 2, 0.5):
            orders.await_deliveries()
            mesh.link("a", "b").cut()
            time.sleep(seconds)
            mesh.link("a", "b").heal()


@pytest.mark.parametrize(
    "crashed",
    [
        pytest.param("", id="no_crash"),
        pytest.param("a", id="sender_crashes"),
        pytest.param(
            "b",
            id="receiver_crashes",
            marks=pytest.mark.beyond_activemq(
                "all 20 consumed messages came again, with auditNetworkProducers=true as well"
            ),
        ),
        pytest.param("ab", id="both_crash", marks=pytest.mark.beyond_activemq("all 20 consumed messages came again")),
    ],
)
def test_a_transfer_whose_acknowledgement_was_lost_is_not_delivered_again(crashed):
    with DrivenMesh("a b", "a-b") as mesh:
        consumer = mesh.consumer("b", "/queue/orders")
        mesh.send("a", "/queue/orders", ["first"])
        expect(["first"], consumer)
        mesh.mute("b", "a")
        mesh.send("a", "/queue/orders", numbered(20))
        done = texts(consumer.drain(QUIET, ack=True))
        consumer.close()
        mesh.link("a", "b").cut()
        mesh.restart(*crashed)
        time.sleep(NOTICE)
        mesh.link("a", "b").heal()
        mesh.send("a", "/queue/orders", ["last"])
        rest = [body for body in numbered(20) if body not in done]
        expect([*rest, "last"], mesh.consumer("b", "/queue/orders"), mesh.consumer("b", "/queue/ActiveMQ.DLQ"))


def test_a_link_that_breaks_again_and_again_while_it_connects_comes_up_in_the_end():
    with DrivenMesh("a b", "a-b") as mesh:
        consumer, link = mesh.consumer("b", "/queue/orders"), mesh.link("a", "b")
        link.cut()
        bodies = noise(20, KIB)
        mesh.send("a", "/queue/orders", bodies)
        for size in (100, 1500, 3000, 6000):
            time.sleep(NOTICE)
            link.cut_after(size)
            link.heal()
            wait_until(lambda: link.is_cut, PATIENCE, f"a new attempt sends {size} bytes")
        link.heal()
        expect(bodies, consumer)


@pytest.mark.parametrize("wiped", [pytest.param("a", id="sender"), pytest.param("b", id="receiver")])
def test_a_node_that_returns_with_an_empty_store_is_not_mistaken_for_its_old_self(wiped):
    with DrivenMesh("a b", "a-b") as mesh:
        with mesh.consumer("b", "/queue/orders") as consumer:
            mesh.send("a", "/queue/orders", numbered(100, "old"))
            expect(numbered(100, "old"), consumer)
        mesh.kill(wiped)
        mesh.wipe(wiped)
        mesh.start(wiped)
        mesh.send("a", "/queue/orders", numbered(10, "new"))
        expect(numbered(10, "new"), mesh.consumer("b", "/queue/orders"))


@pytest.mark.beyond_activemq("takes back what the broken bridge had not acknowledged: all 20 were consumed twice")
def test_a_transfer_in_doubt_is_not_also_given_to_a_consumer_at_the_origin():
    with DrivenMesh("a b", "a-b") as mesh:
        remote = mesh.consumer("b", "/queue/orders")
        mesh.send("a", "/queue/orders", ["first"])
        expect(["first"], remote)
        mesh.mute("b", "a")
        mesh.send("a", "/queue/orders", numbered(20))
        time.sleep(QUIET)
        mesh.link("a", "b").cut()
        local = mesh.consumer("a", "/queue/orders")
        time.sleep(NOTICE)
        mesh.link("a", "b").heal()
        mesh.await_demand("a", "b")
        expect(numbered(20), remote, local)
