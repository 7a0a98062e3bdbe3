"""Real ActiveMQ brokers beside a mesh, for the cases in which the two form one network."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import yaml

import activemq_config
from broker_from_xml import FILE
from client import Client, wait_until
from mesh import HOST, Mesh, Node, free_port
from operate import Operator
from relay import TcpRelay

PATIENCE = 60


class Sites(Mesh):
    """A mesh of `nodes` and `links`, and the ActiveMQ brokers named in `brokers`. Describe the rest before `with`."""

    def __init__(self, nodes: str, brokers: str, links: str = "", **options: Any) -> None:
        super().__init__(nodes, links, broker="ferrymq", **options)
        self.inside = dict.fromkeys(brokers.split(), "")
        self._connectors: dict[str, list[str]] = {name: [] for name in self.inside}
        self.nodes |= {name: Node(name) for name in self.inside}

    def _relay(self, source: str, target: str) -> str:
        relay = self.relays[frozenset((source, target))] = TcpRelay(free_port(), self.nodes[target].openwire)
        return f"tcp://{HOST}:{relay.port}"

    def connector(self, broker: str, target: str, attributes: str = "", inside: str = "") -> Self:
        """Gives a broker a `networkConnector` to a node or another broker."""
        uri = f"static:({self._relay(broker, target)})?initialReconnectDelay=300&amp;useExponentialBackOff=false"
        element = f'<networkConnector name="to-{target}" uri="{uri}" {attributes}>{inside}</networkConnector>'
        self._connectors[broker].append(element)
        return self

    def dial(self, node: str, broker: str, entry: dict[str, Any] | None = None, **link: Any) -> Self:
        """Links a node to a broker in the topology. All nodes reach one broker through the same relay."""
        brokers = self.topology.setdefault("brokers", {})
        if broker not in brokers:
            brokers[broker] = {"url": self._relay(node, broker)} | (entry or {})
        self.topology["links"].append(link if "from" in link else {"between": [node, broker]} | link)
        self.file.write_text(yaml.safe_dump(self.topology, sort_keys=False))
        return self

    def command(self, name: str) -> list[str]:
        if name not in self.inside:
            return super().command(name)
        connectors = "".join(self._connectors[name])
        inside = self.inside[name] + (connectors and f"<networkConnectors>{connectors}</networkConnectors>")
        parts = {"inside": inside, "attributes": 'schedulerSupport="true"', "beans": "", "connectors": ""}
        text = FILE.format(data=self.dir / "data" / name, host=HOST, node=self.nodes[name], **parts)
        file = self.dir / f"{name}.xml"
        file.write_text(text.replace('brokerName="a"', f'brokerName="{name}"'))
        return activemq_config.command_for(file)

    def brokers_of(self, node: str) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = Operator(self, node).get("status")["brokers"]
        return rows

    def await_bridges(self, node: str, count: int = 1) -> None:
        def are_up() -> bool:
            return sum(row["state"] == "up" for row in self.brokers_of(node)) == count

        wait_until(are_up, PATIENCE, f"{node} has {count} bridges up")

    def migration(self, source: str, target: str) -> list[str]:
        """The arguments of `ferrymq migrate`."""
        urls = [f"tcp://{HOST}:{self.nodes[site].openwire}" for site in (source, target)]
        return ["migrate", "--from", urls[0], "--to", urls[1]]

    def client(self, site: str, headers: dict[str, str] | None = None) -> Client:
        return Client(self.nodes[site].stomp, headers, auto_content_length=False)

    @contextlib.contextmanager
    def clients(self, sites: str) -> Iterator[list[Client]]:
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(self.client(site)) for site in sites.split()]


def await_demand(producer: Client, consumer: Client, name: str) -> None:
    """Returns once the consumer's earlier subscriptions are known at the producer's site. Demand travels in order."""
    probe = f"/topic/probe.{name}.{free_port()}"
    consumer.subscribe(probe)

    def arrives() -> object:
        producer.send(probe, "probe", {})
        return consumer.receive(0.2)

    wait_until(arrives, PATIENCE, "demand has crossed")
    assert all(message.body == b"probe" for message in consumer.drain(0.5))
