"""A link's filter follows a message, and only its owner reads a temporary destination."""

import contextlib
import time

import pytest

from callers import BareOpenWire, login, users
from client import texts, wait_until
from operate import Operator
from traffic import DISCONNECTED, QUIET, DrivenMesh

pytestmark = [pytest.mark.security, pytest.mark.ferrymq_only]

DLQ = "/queue/ActiveMQ.DLQ"
NO_PAYROLL = {"a-b": {"exclude": ["queue://payroll.>"]}}


def await_depth(operator, name, depth):
    def held():
        return sum(row["depth"] for row in operator.get("status")["destinations"] if row["name"] == name)

    wait_until(lambda: held() == depth, 30, f"{name} holds {depth}")


def let_expire(mesh, node, queue, body):
    """Leaves a dead letter on the node."""
    mesh.send(node, queue, [body], {"expires": str(int(time.time() * 1000) + 300)})
    await_depth(Operator(mesh, node), "queue://ActiveMQ.DLQ", 1)


def test_an_excluded_virtual_topic_does_not_cross_as_its_queues_copies():
    """The far side must not get round an excluded topic by consuming `Consumer.GROUP.` and the topic's name."""
    with DrivenMesh("a b", "a-b", link_settings={"a-b": {"exclude": ["topic://VirtualTopic.payroll"]}}) as mesh:
        far = mesh.consumer("b", "/queue/Consumer.lab.VirtualTopic.*")
        mesh.await_demand("a", "b")
        mesh.send("a", "/topic/VirtualTopic.payroll", ["salaries"])
        mesh.send("a", "/topic/VirtualTopic.menu", ["soup"])
        assert texts(far.take(1) + far.drain(QUIET)) == ["soup"]


def test_a_message_of_an_excluded_queue_does_not_cross_as_a_dead_letter():
    """All queues share `ActiveMQ.DLQ` by default, and that must not carry what the link excludes."""
    with DrivenMesh("a b", "a-b", link_settings=NO_PAYROLL) as mesh:
        let_expire(mesh, "a", "/queue/payroll.june", "salaries")
        far = mesh.consumer("b", DLQ)
        mesh.await_demand("a", "b")
        assert texts(far.drain(QUIET)) == []


def test_a_drain_does_not_hand_over_messages_of_an_excluded_queue():
    """Nobody on b asks for them, yet a drain moves them there as dead letters, and a retry there revives them."""
    with DrivenMesh("a b", "a-b", link_settings=NO_PAYROLL) as mesh:
        near = Operator(mesh, "a")
        near.await_mesh()
        let_expire(mesh, "a", "/queue/payroll.june", "salaries")
        near.attempt("drain", "a", "--to", "b", "--yes", "--timeout", "8s")
        Operator(mesh, "b").attempt("retry", "--node", "b", "--yes")
        assert texts(mesh.consumer("b", "/queue/>").drain(QUIET)) == []


def test_a_retry_from_beyond_a_filter_does_not_fill_an_excluded_queue():
    """Through another node, `move` fills only what the links would carry from that node, and so must `retry`."""
    with DrivenMesh("a b", "a-b", link_settings=NO_PAYROLL) as mesh:
        far = Operator(mesh, "b")
        far.await_mesh()
        let_expire(mesh, "a", "/queue/payroll.june", "pay out")
        assert far.attempt("move", "queue://ActiveMQ.DLQ", "queue://payroll.june", "--node", "a", "--yes").returncode
        far.attempt("retry", "--node", "a", "--yes")
        assert texts(mesh.consumer("a", "/queue/payroll.june").drain(QUIET)) == []


# Temporary destinations


def reply_address(asker, server):
    """Sends a request. Returns its reply's address as the server sees it, the full name, and the owner's id."""
    asker.subscribe("/temp-queue/replies")
    server.subscribe("/queue/requests")
    asker.send("/queue/requests", "my balance?", {"reply-to": "/temp-queue/replies"})
    address = server.take(1)[0].headers["reply-to"]
    name = address.removeprefix("/remote-temp-queue/")
    return address, name, name.rpartition(":")[0]


def overhears(node, owner, name, reply=lambda: None):
    """Whether the user `other`, by logging in with the owner's connection id, gets the reply."""
    with BareOpenWire(node.openwire, owner, "other") as other:
        subscribed = other.admitted and other.consume(other.TEMP_QUEUE, name)
        reply()
        return subscribed and b"the balance" in other.next_of(21)


def test_a_user_cannot_take_the_replies_of_an_anonymous_connection_on_another_node():
    """The manual says that no other user can take the id of a temporary destination's connection, on any node."""
    with DrivenMesh("a b", "a-b", settings={"users": users("bank", "other"), "anonymous": True}) as mesh:
        asker, bank = mesh.client("a"), mesh.client("b", login("bank"))
        address, name, owner = reply_address(asker, bank)
        mesh.await_demand("b", "a")
        assert not overhears(mesh.nodes["b"], owner, name, lambda: bank.send(address, "the balance", {}))


def test_a_user_cannot_take_a_reply_that_comes_after_its_asker_has_gone():
    """On a linked node a late reply waits for 30 seconds, and the asker's connection id is free meanwhile."""
    with DrivenMesh("a b", "a-b", settings={"users": users("asker", "bank", "other")}) as mesh:
        asker, bank = mesh.client("a", login("asker")), mesh.client("a", login("bank"))
        address, name, owner = reply_address(asker, bank)
        asker.close()
        with contextlib.suppress(*DISCONNECTED):
            bank.send(address, "the balance", {})
        assert not overhears(mesh.nodes["a"], owner, name)
