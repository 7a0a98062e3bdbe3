"""A mesh in which two processes, `a` and `twin`, run as node a, each on ports of its own."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterator

import yaml

from client import wait_until
from databases import Database, shared
from mesh import FERRYMQ, HOST, Node, free_port
from relay import TcpRelay
from traffic import PATIENCE, DrivenMesh

WAITING = "waiting as a standby"


class TwinMesh(DrivenMesh):
    """They share a journal, or tables in `database`. `link` is `a-b` or `b-a`, and adds a node b on a journal."""

    def __init__(self, database: Database | None = None, link: str = "", *, shared_store: bool = True) -> None:
        super().__init__("a twin b" if link else "a twin", link, relays=False, node_settings={"store": {}}, down="twin")
        self.database = database
        nodes = self.topology["nodes"]
        first, second = nodes["a"], nodes.pop("twin")
        if database:
            first["store"] = database.store(lock_timeout="3s")
        if shared_store:
            second["store"] = first["store"]
        addresses = [first["address"], second["address"]]
        for entry in self.topology["links"]:
            del entry["dial"]
        for process, entry in (("a", first), ("twin", second)):
            own = entry | {"address": addresses, "bind": entry["address"]}
            (self.dir / f"{process}.yaml").write_text(yaml.safe_dump(self.topology | {"nodes": nodes | {"a": own}}))

    def command(self, name: str) -> list[str]:
        file, node = ("twin.yaml", "a") if name == "twin" else ("a.yaml", name)
        return [FERRYMQ, "run", str(self.dir / file), "--node", node]

    def start(self, *names: str) -> None:
        """Returns once each of them serves clients, or waits as a standby."""
        for name in names:
            (self.dir / f"{name}.log").write_text("")
        super().start(*names)

    def _await_port(self, node: Node, seconds: float = 120) -> None:
        wait_until(lambda: self.serves(node.name) or WAITING in self.log(node.name), seconds, f"{node.name} starts")

    def serves(self, name: str) -> bool:
        with contextlib.suppress(OSError), socket.create_connection((HOST, self.nodes[name].stomp), 1):
            return True
        return False

    def roles(self) -> tuple[str, str]:
        """The master and the standby, once there is a master."""
        wait_until(lambda: self.serves("a") or self.serves("twin"), PATIENCE, "one of them serves")
        return ("a", "twin") if self.serves("a") else ("twin", "a")

    def await_displacement(self, name: str) -> None:
        process, self.nodes[name].process = self.nodes[name].process, None
        assert process
        try:
            assert process.wait(PATIENCE) == 1
        finally:
            process.kill()
        assert "another process has taken over" in self.log(name)

    def disturb(self, how: str) -> None:
        """One fault, after which there is a master and a standby again."""
        master, standby = self.roles()
        faults = {"kill": self._kill_in_turn, "pause": self._pause, "database": self._crash_database}
        faults[how](master, standby)

    def _kill_in_turn(self, master: str, standby: str) -> None:
        self.restart(standby)
        self.kill(master)
        assert self.roles()[0] == standby
        self.start(master)

    def _pause(self, master: str, standby: str) -> None:
        with self.frozen(master):
            if not self.database:
                # The kernel keeps a file's lock for a process that stands still.
                with contextlib.suppress(AssertionError):
                    wait_until(lambda: self.serves(standby), 4, "")
                assert not self.serves(standby)
                return
            wait_until(lambda: self.serves(standby), PATIENCE, "the standby takes over")
        self.await_displacement(master)
        self.start(master)

    def _crash_database(self, master: str, _standby: str) -> None:
        assert self.database
        returns = self.log(master).count("the database is back\n")
        with self.database.down(crash=True):
            wait_until(lambda: self.log(master).count("is confirmed until") > returns, PATIENCE, "the master notices")
        process = self.nodes[master].process
        assert process
        wait_until(
            lambda: self.log(master).count("the database is back\n") > returns or process.poll() is not None,
            PATIENCE,
            "the master goes on, or makes way",
        )
        if process.poll() is not None:
            self.await_displacement(master)
            self.start(master)


@contextlib.contextmanager
def behind_a_relay(kind: str, link: str = "") -> Iterator[tuple[TwinMesh, TcpRelay]]:
    """A mesh in which only process `a` reaches the database through a relay, and that relay."""
    database = shared(kind, free_port)
    mesh = TwinMesh(database, link)
    line = TcpRelay(free_port(), database.port)
    file = mesh.dir / "a.yaml"
    topology = yaml.safe_load(file.read_text())
    topology["nodes"]["a"]["store"]["url"] = database.url(server=f"{HOST}:{line.port}")
    file.write_text(yaml.safe_dump(topology))
    with contextlib.closing(line), mesh:
        yield mesh, line
