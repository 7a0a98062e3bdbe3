"""Starts a mesh of real broker processes on loopback, and breaks it on request.

BROKER picks the product: `ferrymq` (the default) or `activemq` (Debian's package, the reference).
FERRYMQ names the program (default: the project's target/release/ferrymq).
STORE puts every node whose case asks for no particular store on `postgres` or `mariadb`.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

import activemq_config
import databases
from relay import Relay, TcpRelay, UdpRelay

HOST = "127.0.0.1"
BROKER = os.environ.get("BROKER", "ferrymq")
STORE = os.environ.get("STORE", "journal")
RELEASE_BUILD = Path(__file__).resolve().parents[2] / "target" / "release" / "ferrymq"
FERRYMQ = str(Path(os.environ.get("FERRYMQ") or RELEASE_BUILD).resolve())

_claims: list[socket.socket] = []
_spare_ports: list[int] = []


def _claim_ports() -> None:
    """Takes a block of 100 ports. Holding its first keeps other runs on this machine out of the rest."""
    while not _spare_ports:
        first = 10000 + int.from_bytes(os.urandom(2), "big") % 200 * 100
        with contextlib.suppress(OSError):
            _claims.append(socket.create_server((HOST, first)))
            _spare_ports.extend(range(first + 1, first + 100))


def free_port() -> int:
    """A port that is free for both TCP and UDP, below the range that outgoing connections use."""
    while True:
        _claim_ports()
        port = _spare_ports.pop()
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp, contextlib.suppress(OSError):
            tcp.bind((HOST, port))
            udp.bind((HOST, port))
            return port


@dataclass
class Node:
    name: str
    openwire: int = field(default_factory=free_port)
    stomp: int = field(default_factory=free_port)
    quic: int = field(default_factory=free_port)
    admin: int = field(default_factory=free_port)
    process: subprocess.Popen[bytes] | None = None


class Mesh:
    """`Mesh("a b c", "a-b b-c")` is a chain; `a>b` is a one-way link.

    `settings` holds top-level topology keys (destinations, users, access), `node_settings` keys for
    every node, `link_settings` keys per link (`{"a-b": {"exclude": [...]}}`). With `relays`, each link
    runs through a relay that can be cut and that counts bytes. `down` names nodes left for the case to start.
    """

    def __init__(
        self,
        nodes: str = "a",
        links: str = "",
        *,
        settings: dict[str, Any] | None = None,
        node_settings: dict[str, Any] | None = None,
        link_settings: dict[str, dict[str, Any]] | None = None,
        relays: bool = True,
        broker: str = BROKER,
        down: str = "",
    ) -> None:
        self.broker = broker
        self._down = down.split()
        self._database: databases.Database | None = None
        self.dir = Path(tempfile.mkdtemp(prefix="mesh-"))
        self.nodes = {name: Node(name) for name in nodes.split()}
        self.relays: dict[frozenset[str], Relay] = {}
        self.topology: dict[str, Any] = {
            "mesh": "acceptance",
            "certs": "certs",
            "nodes": {n.name: self._node_entry(n, node_settings or {}) for n in self.nodes.values()},
            "links": [self._link_entry(link, relays) | (link_settings or {}).get(link, {}) for link in links.split()],
            **(settings or {}),
        }
        self.file = self.dir / "topology.yaml"
        self.file.write_text(yaml.safe_dump(self.topology, sort_keys=False))

    def _node_entry(self, node: Node, extra: dict[str, Any]) -> dict[str, Any]:
        store = {"kind": "journal", "path": f"data/{node.name}"} | extra.get("store", {})
        if STORE != "journal" and "store" not in extra:
            self._database = databases.shared(STORE, free_port)
            store |= self._database.store()
        if store["kind"] != "journal":
            del store["path"]
        listen = [f"tcp://{HOST}:{node.openwire}", f"tcp://{HOST}:{node.stomp}"]
        return extra | {
            "address": f"{HOST}:{node.quic}",
            "listen": listen + extra.get("listen", []),
            "admin": f"{HOST}:{node.admin}",
            "store": store,
        }

    def _link_entry(self, link: str, relayed: bool) -> dict[str, Any]:
        source, target = link.replace(">", "-").split("-")
        entry: dict[str, Any] = {"from": source, "to": target} if ">" in link else {"between": [source, target]}
        peer = self.nodes[target]
        port = peer.openwire if self.broker == "activemq" else peer.quic
        if relayed:
            kind = TcpRelay if self.broker == "activemq" else UdpRelay
            relay = self.relays[frozenset((source, target))] = kind(free_port(), port)
            port = relay.port
        return entry | {"dial": f"{HOST}:{port}"}

    def __enter__(self) -> Self:
        try:
            if self.broker == "ferrymq":
                self.make_certificates()
            self.start(*(name for name in self.nodes if name not in self._down))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in self.nodes:
            self.kill(name)
        for relay in self.relays.values():
            relay.close()
        if os.environ.get("KEEP"):
            print(f"logs and stores kept in {self.dir}")
        else:
            for name in self.topology["nodes"]:
                self.wipe(name)
            shutil.rmtree(self.dir, ignore_errors=True)

    def wipe(self, name: str) -> None:
        """Destroys the store of a node that is down."""
        if self._database:
            self._database.drop(self.topology["nodes"][name]["store"]["table_prefix"])
        shutil.rmtree(self.dir / "data" / name, ignore_errors=True)

    def make_certificates(self) -> None:
        subprocess.run([FERRYMQ, "certs", self.file], check=True, stdout=subprocess.DEVNULL)

    def command(self, name: str) -> list[str]:
        if self.broker == "activemq":
            return activemq_config.command(self.topology, name, self.dir)
        return [FERRYMQ, "run", str(self.file), "--node", name]

    def launch(self, name: str) -> None:
        with open(self.dir / f"{name}.log", "ab") as log:
            self.nodes[name].process = subprocess.Popen(self.command(name), cwd=self.dir, stdout=log, stderr=log)

    def start(self, *names: str) -> None:
        """Starts nodes on their existing stores and waits until they take connections."""
        for name in names:
            self.launch(name)
        for name in names:
            self._await_port(self.nodes[name])

    def _await_port(self, node: Node, seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while node.process and node.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection((HOST, node.stomp), 1):
                return
            time.sleep(0.02)
        raise RuntimeError(f"node {node.name} did not start:\n{self.log(node.name)[-3000:]}")

    def kill(self, name: str, how: signal.Signals = signal.SIGKILL) -> int | None:
        """Ends a node, by default as a crash would, and returns its exit code."""
        process, self.nodes[name].process = self.nodes[name].process, None
        if process is None:
            return None
        process.send_signal(how)
        try:
            return process.wait(30)
        finally:
            process.kill()

    @contextlib.contextmanager
    def frozen(self, name: str) -> Iterator[None]:
        """The node stands still with its sockets open, as on a paused virtual machine."""
        process = self.nodes[name].process
        assert process, f"node {name} is not running"
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def mute(self, speaker: str, listener: str) -> None:
        """Silences one direction of a link, until the link is healed."""
        relay, node = self.link(speaker, listener), self.nodes[speaker]
        relay.mute("target" if relay.target[1] in (node.openwire, node.quic) else "dialler")

    def link(self, a: str, b: str) -> Relay:
        """The relay of a link: `.cut()`, `.heal()`, `.bytes`."""
        return self.relays[frozenset((a, b))]

    def log(self, name: str) -> str:
        return (self.dir / f"{name}.log").read_text(errors="replace")

    def await_log(self, name: str, *phrases: str, seconds: float = 40) -> None:
        """A node may log an event after its effect shows."""
        deadline = time.monotonic() + seconds
        while missing := [phrase for phrase in phrases if phrase not in self.log(name)]:
            assert time.monotonic() < deadline, f"node {name} has not logged {missing}:\n{self.log(name)[-3000:]}"
            time.sleep(0.05)

    def disk_bytes(self, name: str) -> int:
        total = 0
        for path in (self.dir / "data" / name).rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_blocks * 512
        return total

    def memory_bytes(self, name: str, row: str = "VmHWM") -> int:
        """Resident memory: its peak, or `VmRSS` for now."""
        process = self.nodes[name].process
        assert process, f"node {name} is not running"
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split(f"{row}:")[1].split()[0]) * 1024
