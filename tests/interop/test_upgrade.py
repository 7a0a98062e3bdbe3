"""A mesh of the last release is upgraded one node at a time, with traffic flowing.

RELEASED names that release's program. `run` builds it from the git history.
"""

import os
import signal

import pytest

from client import texts
from operate import Operator
from tally import assert_once_each, collect
from traffic import DrivenMesh, Orders, numbered

RELEASED = os.environ.get("RELEASED", "")

pytestmark = [
    pytest.mark.operations,
    pytest.mark.ferrymq_only,
    pytest.mark.skipif(not RELEASED, reason="the last release was not built"),
]


class AgingMesh(DrivenMesh):
    """Each node runs the last release until it is upgraded."""

    upgraded = frozenset()

    def command(self, name):
        program, *arguments = super().command(name)
        return [program if name in self.upgraded else RELEASED, *arguments]

    def upgrade(self, name, how):
        self.kill(name, how)
        self.upgraded |= {name}
        self.start(name)


@pytest.mark.parametrize(("order", "how"), [("bac", signal.SIGTERM), ("cab", signal.SIGKILL)])
def test_nothing_is_lost_or_doubled_in_a_rolling_upgrade(order, how):
    with AgingMesh("a b c", "a-b b-c", relays=False) as mesh:
        for node in "ac":
            mesh.consumer(node, "/topic/news", durable=f"reader-{node}").close()
        mesh.await_demand("a b c", "a c")
        mesh.send("a", "/queue/kept", kept := numbered(100))
        news = []
        with Orders(mesh, "/queue/out", "a b", "c") as out, Orders(mesh, "/queue/in", "c", "a b") as back:
            for step, upgrading in enumerate([*order, None]):
                out.await_deliveries(100)
                back.await_deliveries(100)
                for node in "abc":
                    Operator(mesh, node).await_mesh()
                    mesh.send(node, "/topic/news", bodies := numbered(20, f"{node}{step}"))
                    news += bodies
                if upgrading:
                    mesh.upgrade(upgrading, how)
        for node, home in ["ac", "ca"]:
            reader = mesh.consumer(node, "/topic/news", durable=f"reader-{home}")
            assert_once_each(news, texts(collect(reader, len(news))))
        backlog = collect(mesh.consumer("c", "/queue/kept"), 100)
        assert texts(backlog) == kept and all("redelivered" not in message.headers for message in backlog)
        assert not any("older copy" in mesh.log(node) or "another store" in mesh.log(node) for node in "abc")
