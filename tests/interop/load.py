"""Puts heavy load on nodes over STOMP, and measures their work as processor time, which a busy machine leaves alone."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from mesh import Mesh
from wire import RawFrame, Wire, frame

NOISE = 0.05  # seconds of processor time that say nothing


def send(to: str, *headers: str, body: bytes = b"x") -> bytes:
    return frame("SEND", f"destination:{to}", *headers, body=body)


def subscribe(to: str, number: int, *headers: str) -> bytes:
    return frame("SUBSCRIBE", f"destination:{to}", f"id:{number}", *headers)


def wire(mesh: Mesh, node: str = "a", *headers: str) -> Wire:
    return Wire(mesh.nodes[node].stomp).connect(*headers)


def carry_out(client: Wire, frames: Iterable[bytes]) -> None:
    """Returns when the node has taken them all. No message may come meanwhile."""
    client.write(b"".join(frames) + send("/queue/marker", "persistent:true", "receipt:done"))
    client.expect("RECEIPT", 120)


def take(client: Wire, count: int) -> list[RawFrame]:
    """The messages, without their bodies."""
    return [client.expect("MESSAGE", 120)._replace(body=b"") for _ in range(count)]


def work(mesh: Mesh) -> float:
    """Seconds of processor time that the nodes have used."""
    total = 0
    for node in mesh.nodes.values():
        assert node.process
        for thread in Path(f"/proc/{node.process.pid}/task").iterdir():
            with contextlib.suppress(OSError):
                total += int((thread / "schedstat").read_text().split()[0])
    return total / 1e9


def assert_grows_in_step(job: Callable[[int], float], small: int, large: int) -> None:
    """`job(size)` gives its work. That may grow two and a half times as fast as the size."""
    few, many = job(small), job(large)
    print(f"{small}: {few:.3f} s; {large}: {many:.3f} s")
    assert many < 2.5 * large / small * few + NOISE, f"{large // small} times the size: {many / few:.0f} times the work"
