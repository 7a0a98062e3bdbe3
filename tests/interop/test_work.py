"""A node's work grows no faster than the job: ten times the consumers and messages cost about ten times as much."""

import random

import pytest

from load import assert_grows_in_step, carry_out, send, subscribe, take, wire, work
from traffic import DrivenMesh
from wire import Wire, frame

pytestmark = [pytest.mark.semantics, pytest.mark.ferrymq_only]

ONE_NODE = ("a", "", "a")
A_LINK = ("a b", "a-b", "b")
TWO_LINKS = ("a b c", "a-b b-c", "c")


def shuffled(items):
    return random.Random(1).sample(list(items), len(items))


def check_a_message_for_each_consumer(layout, to, option, header, *, together=False):
    """Consumers come, each gets a message, and they go: one at a time, or `together`. `$` is a consumer's number."""
    nodes, links, home = layout

    def job(count):
        with DrivenMesh(nodes, links, relays=False) as mesh, wire(mesh) as producer:
            consumer = wire(mesh, home, "client-id:fleet")
            numbers = range(count)

            def in_steps(client, frames, answers):
                for step in [frames] if together else [[one] for one in frames]:
                    client.write(b"".join(step))
                    for _ in step:
                        consumer.expect(answers, 120)

            before = work(mesh)
            options = [option.replace("$", str(n)).splitlines() for n in numbers]
            in_steps(consumer, [subscribe(to, n, *options[n], "receipt:r") for n in numbers], "RECEIPT")
            if links:
                mesh.await_demand("a", home)
            for order in numbers, shuffled(numbers):
                in_steps(producer, [send(to, header.replace("$", str(n))) for n in order], "MESSAGE")
            in_steps(consumer, [frame("UNSUBSCRIBE", f"id:{n}", "receipt:r") for n in numbers], "RECEIPT")
            return work(mesh) - before

    # Each step across a link takes a round trip.
    size = 100 if links and not together else 200
    assert_grows_in_step(job, size, 10 * size)


@pytest.mark.parametrize("together", [False, True])
def test_consumers_of_groups_take_linear_time(together):
    check_a_message_for_each_consumer(ONE_NODE, "/queue/orders", "", "JMSXGroupID:g$", together=together)


@pytest.mark.parametrize("layout", [ONE_NODE, A_LINK], ids=["one node", "a link"])
def test_exclusive_consumers_take_linear_time(layout):
    check_a_message_for_each_consumer(layout, "/queue/one", "activemq.exclusive:true", "n:$")


@pytest.mark.parametrize(
    ("layout", "to", "together"),
    [
        (ONE_NODE, "/queue/replies", False),
        (ONE_NODE, "/topic/replies", False),
        (A_LINK, "/queue/replies", False),
        (TWO_LINKS, "/queue/replies", True),
    ],
    ids=["queue", "topic", "a link", "two links"],
)
def test_a_reply_for_each_of_many_selectors_takes_linear_time(layout, to, together):
    selector = "selector:JMSCorrelationID = 'r$'"
    check_a_message_for_each_consumer(layout, to, selector, "correlation-id:r$", together=together)


def test_selectors_that_come_one_by_one_to_a_backlog_take_linear_time():
    def job(count):
        with DrivenMesh() as mesh, wire(mesh) as client:
            carry_out(client, (send("/queue/replies", f"ticket:{n}") for n in range(count)))
            before = work(mesh)
            for n in shuffled(range(count)):
                client.write(subscribe("/queue/replies", n, f"selector:ticket = {n}"))
                assert client.expect("MESSAGE").headers["ticket"] == str(n)
                client.write(frame("UNSUBSCRIBE", f"id:{n}"))
            return work(mesh) - before

    assert_grows_in_step(job, 300, 3000)


def test_consumers_that_leave_with_a_stored_message_each_take_linear_time():
    """The others have room, and each is a candidate for the message that comes back."""

    def job(count):
        with DrivenMesh() as mesh, wire(mesh) as client:
            own = (subscribe("/queue/jobs", n, "ack:client", f"selector:ticket = {n}") for n in range(count))
            carry_out(client, own)
            client.write(b"".join(send("/queue/jobs", "persistent:true", f"ticket:{n}") for n in range(count)))
            take(client, count)
            before = work(mesh)
            for n in range(count):
                client.call("UNSUBSCRIBE", f"id:{n}")
            return work(mesh) - before

    assert_grows_in_step(job, 200, 2000)


@pytest.mark.parametrize("pattern", ["device.$.>", "*.$.*"])
def test_a_wildcard_subscription_and_a_topic_for_each_device_take_linear_time(pattern):
    """Half the subscriptions come before their topics, and half after."""

    def job(count):
        with DrivenMesh() as mesh, wire(mesh) as publisher, wire(mesh) as subscriber:
            before = work(mesh)
            for half, messages in (range(count // 2), count // 2), (range(count // 2, count), count):
                carry_out(subscriber, (subscribe("/topic/" + pattern.replace("$", str(n)), n) for n in half))
                carry_out(publisher, (send(f"/topic/device.{n}.state") for n in range(count)))
                take(subscriber, messages)
            return work(mesh) - before

    assert_grows_in_step(job, 400, 4000)


def test_a_consumer_of_many_backlogs_that_takes_one_message_at_a_time_takes_linear_time():
    def job(count):
        with DrivenMesh() as mesh, wire(mesh) as client:
            carry_out(client, (send(f"/queue/shop.{n}") for n in range(count)))
            before = work(mesh)
            client.write(subscribe("/queue/shop.>", 1, "ack:client", "activemq.prefetchSize:1"))
            for _ in range(count):
                client.write(frame("ACK", "id:" + client.expect("MESSAGE").headers["ack"]))
            return work(mesh) - before

    assert_grows_in_step(job, 200, 2000)


def test_durable_subscribers_come_in_linear_time_while_a_java_client_is_connected():
    """By default each Java connection listens to the advisories of temporary destinations, as `watcher` does here."""

    def job(count):
        with DrivenMesh() as mesh, wire(mesh) as watcher, wire(mesh, "a", "client-id:fleet") as subscriber:
            watcher.call("SUBSCRIBE", "destination:/topic/ActiveMQ.Advisory.TempQueue", "id:1")
            before = work(mesh)
            carry_out(
                subscriber, (subscribe("/topic/news", n, f"activemq.subscriptionName:s{n}") for n in range(count))
            )
            carry_out(subscriber, (frame("UNSUBSCRIBE", f"id:{n}") for n in range(count)))
            return work(mesh) - before

    assert_grows_in_step(job, 500, 5000)


@pytest.mark.parametrize(
    ("version", "names"),
    [
        ("1.2", {"id": "ack"}),
        ("1.1", {"message-id": "message-id", "subscription": "subscription"}),
        (None, {"message-id": "message-id"}),
    ],
    ids=["1.2", "1.1", "1.0"],
)
def test_acknowledgements_out_of_order_take_linear_time(version, names):
    def job(count):
        with DrivenMesh() as mesh, Wire(mesh.nodes["a"].stomp).connect(version=version) as client:
            carry_out(client, [send("/queue/jobs")] * count)
            client.write(subscribe("/queue/jobs", 1, "ack:client-individual", f"activemq.prefetchSize:{count}"))
            held = shuffled(take(client, count))
            before = work(mesh)
            carry_out(client, (frame("ACK", *(f"{to}:{it.headers[of]}" for to, of in names.items())) for it in held))
            spent = work(mesh) - before
            client.call("UNSUBSCRIBE", "id:1")
            client.write(send("/queue/jobs", "last:yes") + subscribe("/queue/jobs", 2))
            assert "last" in client.expect("MESSAGE").headers
            return spent

    assert_grows_in_step(job, 3000, 30_000)
