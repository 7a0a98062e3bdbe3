"""Many backlogs, subscriptions and unacknowledged deliveries keep within `limits.memory`, and all still move."""

import contextlib
import time

import pytest

from load import carry_out, send, subscribe, take, wire
from traffic import KIB, MIB, DrivenMesh
from wire import frame

pytestmark = [pytest.mark.semantics, pytest.mark.ferrymq_only]

SMALL = {"limits": {"memory": "16MiB"}}
QUEUES = 200


@contextlib.contextmanager
def growing_less_than(mebibytes, mesh):
    before = mesh.memory_bytes("a")
    yield
    grown = (mesh.memory_bytes("a") - before) // MIB
    print(f"grew by {grown} MiB")
    assert grown < mebibytes, f"the node grew by {grown} MiB under a limit of 16"


def fill_queues(mesh, sizes, *headers):
    """Then starts the node again, so that all is paged out."""
    with wire(mesh) as producer:
        for n in range(QUEUES):
            to = f"/queue/shop.{n}"
            carry_out(producer, (send(to, "persistent:true", *headers, body=b"x" * size) for size in sizes))
    mesh.restart("a")


def test_a_start_on_many_backlogs_that_expire_some_day_keeps_within_the_memory():
    """Under a cap on memory, a node that fails this can never start again."""
    with DrivenMesh(node_settings=SMALL) as mesh:
        idle = mesh.memory_bytes("a")
        fill_queues(mesh, [50 * KIB] * 20, f"expires:{int(time.time() + 86_400) * 1000}")
        with wire(mesh) as client:
            # A backlog that nobody reads is found to have expired only after the others have had their turns.
            client.call("SEND", "destination:/queue/brief", "persistent:true", f"expires:{int(time.time() + 3) * 1000}")
            client.write(subscribe("/queue/ActiveMQ.DLQ", 1))
            take(client, 1)
        assert mesh.memory_bytes("a") - idle < 64 * MIB


@pytest.mark.parametrize(
    ("sizes", "home", "options"),
    [
        ([50 * KIB] * 20, "a", []),
        ([50 * KIB] * 20, "a", ["browser:true"]),
        ([MIB] + [1] * 99, "a", []),
        ([MIB], "b", []),
    ],
    ids=["consumer", "browser", "a large message first", "link"],
)
def test_a_reader_of_many_backlogs_at_once_keeps_within_the_memory(sizes, home, options):
    with DrivenMesh("a b", "a-b", node_settings=SMALL, relays=False) as mesh:
        fill_queues(mesh, sizes)
        with wire(mesh, home) as consumer, growing_less_than(80, mesh):
            consumer.write(subscribe("/queue/shop.>", 1, *options))
            messages = take(consumer, QUEUES * len(sizes))
        assert len({message.headers["message-id"] for message in messages}) == len(messages)


@pytest.mark.parametrize("home", ["a", "b"], ids=["durable", "remote"])
def test_wildcard_subscriptions_and_many_topics_keep_within_the_memory(home):
    """1,000 subscriptions and 2,000 topics are two million pairs."""
    with (
        DrivenMesh("a b", "a-b", node_settings=SMALL, relays=False) as mesh,
        wire(mesh) as publisher,
        wire(mesh, home, "client-id:fleet") as subscriber,
    ):
        names = [[f"activemq.subscriptionName:s{n}"] if home == "a" else [] for n in range(1000)]
        owners = (subscribe("/topic/device.>", n, f"selector:owner = 'o{n}'", *names[n]) for n in range(1000))
        carry_out(subscriber, owners)
        mesh.await_demand("a", "b")
        with growing_less_than(40, mesh):
            carry_out(publisher, (send(f"/topic/device.{n}") for n in range(2000)))
            publisher.write(send("/topic/device.7", "owner:o7"))
            assert subscriber.expect("MESSAGE").headers["subscription"] == "7"


def test_a_consumer_that_never_acknowledges_gets_part_of_a_backlog_and_holds_up_nobody():
    huge = ["ack:client", "activemq.prefetchSize:2000000000"]
    with DrivenMesh(node_settings=SMALL) as mesh, wire(mesh) as hoarder, wire(mesh) as other:
        carry_out(other, [send("/queue/deep", "persistent:true")] * 70_000)
        hoarder.write(subscribe("/queue/deep", 1, *huge))
        last = take(hoarder, 65_536)[-1]
        assert hoarder.is_quiet(1)
        other.write(subscribe("/queue/deep", 1, *huge))
        take(other, 1024)
        assert other.is_quiet(1)
        other.socket.close()
        hoarder.write(frame("ACK", "id:" + last.headers["ack"]))
        take(hoarder, 70_000 - 65_536)
