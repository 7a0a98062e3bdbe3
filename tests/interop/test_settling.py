"""An operator decides in the place of a transaction manager or a peer that is gone."""

from pathlib import Path

import pytest

from client import texts, wait_until
from jms import Java
from operate import Operator
from traffic import PATIENCE, DrivenMesh, expect, numbered

pytestmark = [pytest.mark.operations, pytest.mark.ferrymq_only]


@pytest.fixture(scope="module")
def java():
    with Java(Path(__file__).parent / "clients" / "openwire") as java:
        yield java


@pytest.mark.parametrize(
    ("decision", "done", "left"),
    [("commit", "Committed", "sent"), ("rollback", "Rolled back", "taken")],
    ids=["commit", "rollback"],
)
def test_a_prepared_branch_is_settled_from_another_node(java, decision, done, left):
    with DrivenMesh("a b", "a-b") as mesh:
        java.run("Steps.abandonAPreparedBranch", mesh, name="orders")
        operator = Operator(mesh, "b")
        operator.await_mesh()
        [branch] = operator.get("branches")["rows"]
        settle = ("settle-branch", branch["xid"], decision)

        unknown = operator.attempt("settle-branch", "1:02:03", decision, "--yes")
        assert unknown.returncode == 1 and "no branch 1:02:03 is prepared" in unknown.stderr
        declined = operator.attempt(*settle, answer="n\n")
        assert declined.returncode == 1 and "1 send and 1 acknowledgement on a" in declined.stderr
        assert operator.run(*settle, "--yes") == f"{done} 1 send and 1 acknowledgement.\n"

        mesh.restart("a")
        assert Operator(mesh).get("branches", node="a")["rows"] == []
        expect([left], mesh.consumer("a", "/queue/orders"))


@pytest.mark.parametrize(
    ("decision", "done", "left"),
    [("resend", "Resent", numbered(3)), ("discard", "Discarded", [])],
    ids=["resend", "discard"],
)
def test_transfers_in_doubt_are_settled_without_the_peer(decision, done, left):
    with DrivenMesh("a b", "a-b") as mesh:
        operator, remote = Operator(mesh), mesh.consumer("b", "/queue/orders")
        # The first message earns the credit that the others cross on.
        mesh.send("a", "/queue/orders", ["first"])
        remote.take(1)
        wait_until(lambda: operator.get("status")["messages"] == 0, PATIENCE, "b has confirmed it")
        mesh.mute("b", "a")
        mesh.send("a", "/queue/orders", numbered(3))
        assert texts(remote.take(3)) == numbered(3)
        mesh.kill("b")
        # Sooner than a would notice the silence.
        mesh.restart("a")
        wait_until(lambda: operator.get("status")["links"][0]["in_doubt"] == 3, PATIENCE, "they are in doubt")

        local, settle = mesh.consumer("a", "/queue/orders"), ("settle-link", "a", "b", decision)
        declined = operator.attempt(*settle, answer="n\n")
        assert declined.returncode == 1 and "3 messages" in declined.stderr
        assert operator.run(*settle, "--yes") == f"{done} 3.\n"
        assert all(message.headers["redelivered"] == "true" for message in expect(left, local))
        again = operator.attempt(*settle, "--yes")
        assert again.returncode == 1 and "a has nothing in doubt toward b" in again.stderr
