"""The whole procedure of docs/migration.md. The applications are in clients/network/Migration.java."""

import itertools
import signal
from pathlib import Path

import pytest

from broker_from_xml import policies
from jms import Java
from pki import ferrymq
from sites import Sites, await_demand

pytestmark = [pytest.mark.rehearsal, pytest.mark.ferrymq_only]


class ThreeSites(Sites):
    """The brokers `x`, `y` and `z` are all linked, with ActiveMQ's defaults. The node `nx` replaces `x`, and so on."""

    def __init__(self):
        super().__init__("nx ny nz", "x y z", "nx-ny ny-nz nx-nz", down="nx ny nz")
        self.remaining = list("xyz")
        for name in self.nodes:
            (self.dir / f"{name}.log").touch()
        flagging = (f'<policyEntry {kind}="&gt;" persistJMSRedelivered="true"/>' for kind in ("queue", "topic"))
        self.inside = dict.fromkeys("xyz", policies(*flagging))
        for one, other in ("xy", "yz", "zx"):
            self.connector(one, other, 'duplex="true" decreaseNetworkConsumerPriority="true"')
        for index, site in enumerate("xyz"):
            for broker in "xyz"[index:]:
                self.dial(f"n{site}", broker)

    def start(self, *names):
        """The Java runner asks for all that are down, but a node joins only at its turn."""
        super().start(*(name for name in names if name in self.remaining))

    def disturb(self, request):
        step, _, site = request.partition(" ")
        if step == "join":
            self.remaining.append(f"n{site}")
            self.start(f"n{site}")
        elif step == "retire":
            done = ferrymq(*self.migration(site, f"n{site}"))
            assert done.returncode == 0, done.stdout + done.stderr
            self.kill(site, signal.SIGTERM)
            self.remaining.remove(site)
        for source, target in itertools.permutations(self.remaining, 2):
            with self.clients(f"{source} {target}") as (producer, consumer):
                await_demand(producer, consumer, "sites")


def test_three_brokers_are_replaced_one_by_one_under_load():
    with Java(Path(__file__).parent / "clients" / "network") as java, ThreeSites() as sites:
        java.run("Migration.threeBrokersAreReplacedOneByOneUnderLoad", sites)
