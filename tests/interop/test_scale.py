"""What a node holds does not grow with the size of a backlog, or with what has come and gone."""

import json
import urllib.request

import pytest

from client import Client, texts, wait_until
from mesh import HOST, Mesh
from traffic import DrivenMesh
from wire import Wire, frame

pytestmark = [pytest.mark.semantics, pytest.mark.ferrymq_only]

MIB = 1 << 20


def status(node):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{HOST}:{node.admin}/api/v1/status", timeout=30) as answer:
        return json.load(answer)


def await_nothing_left(mesh):
    def bare():
        states = [status(node) for node in mesh.nodes.values()]
        return all(not state["destinations"] and state["usage"] == {"memory": 0, "store": 0} for state in states)

    wait_until(bare, 60, "every destination is forgotten")


def resident(mesh):
    return sum(mesh.memory_bytes(name, "RssAnon") for name in mesh.nodes)


def test_a_selector_finds_the_last_of_a_million_within_the_memory_limit():
    grey = frame("SEND", "destination:/queue/deep", "persistent:true", "colour:grey", body=b"x" * 200)
    with Mesh(node_settings={"limits": {"memory": "64MiB"}}) as mesh:
        node, idle = mesh.nodes["a"], mesh.memory_bytes("a", "VmRSS")
        with Wire(node.stomp).connect() as producer, Client(node.stomp) as consumer:
            for _ in range(1000):
                producer.write(grey * 999)
                producer.send_bytes("/queue/deep", b"hay", "colour:grey")
            producer.send_bytes("/queue/deep", b"needle", "colour:red")
            consumer.subscribe("/queue/deep", headers={"selector": "colour = 'red'"})
            assert texts(consumer.take(1, 120)) == ["needle"]
        grown = mesh.memory_bytes("a") - idle
        print(f"peak memory above idle: {grown / MIB:.0f} MiB")
        assert grown < 64 * MIB


def subscribe_and_leave(mesh, batch):
    topics = [f"/topic/t.{batch}.{n}" for n in range(10_000)]
    with Wire(mesh.nodes["a"].stomp).connect() as subscriber, Wire(mesh.nodes["b"].stomp).connect() as publisher:
        subscriber.write(b"".join(frame("SUBSCRIBE", f"destination:{to}", f"id:{to}") for to in topics[1:]))
        subscriber.call("SUBSCRIBE", f"destination:{topics[0]}", "id:last")
        publisher.write(b"".join(frame("SEND", f"destination:{to}") for to in topics))
        assert {subscriber.expect("MESSAGE").headers["destination"] for _ in topics} == set(topics)


def ask_and_leave(mesh, _batch):
    """25,000 temporary queues, each of which gets a reply from the other node."""
    with Wire(mesh.nodes["b"].stomp).connect() as responder:
        responder.call("SUBSCRIBE", "destination:/topic/service", "id:1")
        for _ in range(50):
            with Wire(mesh.nodes["a"].stomp).connect() as requester:
                for own in (f"/temp-queue/{n}" for n in range(500)):
                    request = frame("SEND", "destination:/topic/service", f"reply-to:{own}")
                    requester.write(frame("SUBSCRIBE", f"destination:{own}", f"id:{own}") + request)
                addresses = [responder.expect("MESSAGE").headers["reply-to"] for _ in range(500)]
                responder.write(b"".join(frame("SEND", f"destination:{to}") for to in addresses))
                assert len({requester.expect("MESSAGE").headers["destination"] for _ in addresses}) == 500


@pytest.mark.parametrize("churn", [subscribe_and_leave, ask_and_leave])
def test_what_has_come_and_gone_leaves_nothing_behind(churn, monkeypatch):
    # Left to itself, an idle allocator keeps anything up to what the busiest round took, which would hide a leak.
    monkeypatch.setenv("MIMALLOC_PURGE_DELAY", "0")
    with DrivenMesh("a b", "a-b", relays=False) as mesh:
        mesh.await_demand("a b", "a b")
        sizes, disks = [], []
        for batch in range(4):
            churn(mesh, batch)
            await_nothing_left(mesh)
            sizes.append(resident(mesh))
            disks.append(sum(map(mesh.disk_bytes, mesh.nodes)))
        print("resident MiB after each round:", [round(size / MIB) for size in sizes])
        assert min(sizes[2:]) < max(sizes[:2]) + 8 * MIB
        assert disks[-1] == disks[0]
