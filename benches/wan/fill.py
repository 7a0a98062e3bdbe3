#!/usr/bin/env python3
"""Measures how much of a wide-area link one persistent queue fills, on two real nodes with a relay between them.

Needs Linux, PyYAML and a release build; FERRYMQ names another program. Exits with 1 if the share is below --goal.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import random
import select
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests" / "interop"), str(ROOT / "benches" / "compare")]

from mesh import HOST, Mesh, free_port  # noqa: E402
from rows import generator  # noqa: E402

MTU = 1500
# IPv4's and UDP's, which count against the MTU and the bandwidth.
HEADER_BYTES = 28
# The load keeps this much on its way, so that the link and not the producer sets the pace.
AHEAD_BYTES = 16 << 20

Address = tuple[str, int]


@dataclass
class Direction:
    """One way of the link: random loss, then a bottleneck with a bounded queue, then the distance. In seconds."""

    bits_per_second: float
    latency: float
    queue: float
    loss: float
    overflows: int = 0
    busy_until: float = 0.0
    under_way: deque[tuple[float, bytes, socket.socket, Address]] = field(default_factory=deque)

    def take(self, data: bytes, outlet: socket.socket, target: Address) -> None:
        size, now = len(data) + HEADER_BYTES, time.monotonic()
        if size > MTU or random.random() < self.loss:
            return
        if self.busy_until - now > self.queue:
            self.overflows += 1
            return
        self.busy_until = max(self.busy_until, now) + size * 8 / self.bits_per_second
        self.under_way.append((self.busy_until + self.latency, data, outlet, target))

    def deliver(self) -> None:
        now = time.monotonic()
        while self.under_way and self.under_way[0][0] <= now:
            _, data, outlet, target = self.under_way.popleft()
            outlet.sendto(data, target)


def bind(port: int) -> socket.socket:
    sock = socket.socket(type=socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    sock.bind((HOST, port))
    return sock


def relay(front: socket.socket, target: Address, there: Direction, back: Direction) -> None:
    """Carries datagrams between whoever dials `front` and `target`, a millisecond's worth at a time."""
    rear, dialler = bind(0), None
    while True:
        time.sleep(0.001)
        for sock in select.select([front, rear], [], [], 0)[0]:
            with contextlib.suppress(BlockingIOError):
                while True:
                    data, sender = sock.recvfrom(65535, socket.MSG_DONTWAIT)
                    if sock is front:
                        dialler = sender
                        there.take(data, rear, target)
                    elif dialler:
                        back.take(data, front, dialler)
        there.deliver()
        back.deliver()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--mbit", type=float, default=100, help="the bandwidth each way, in Mbit/s")
    parser.add_argument("--round-trip", type=float, default=100, help="in milliseconds")
    parser.add_argument("--queue", type=float, default=100, help="the milliseconds that the bottleneck can queue")
    parser.add_argument("--loss", type=float, default=0, help="the percentage of packets lost each way")
    parser.add_argument("--size", type=int, default=1024, help="of a body, in bytes")
    parser.add_argument("--seconds", type=float, default=30, help="for which messages are sent")
    parser.add_argument("--goal", type=float, default=0, help="the percentage of the link that bodies must fill")
    options = parser.parse_args()
    if min(options.mbit, options.size, options.seconds) <= 0 or min(options.round_trip, options.queue) < 0:
        parser.error("--mbit, --size and --seconds must be positive, and no time negative")
    if not 0 <= options.loss < 100:
        parser.error("--loss must be from 0 to below 100")
    return options


def main() -> int:
    options, load, port = parse_arguments(), generator(), free_port()
    link = (options.mbit * 1e6, options.round_trip / 2e3, options.queue / 1e3, options.loss / 100)
    there, back = Direction(*link), Direction(*link)
    mesh = Mesh("a b", "a-b", relays=False, broker="ferrymq", link_settings={"a-b": {"dial": f"{HOST}:{port}"}})
    a, b = mesh.nodes.values()
    threading.Thread(target=relay, args=(bind(port), (HOST, b.quic), there, back), daemon=True).start()
    flags = {
        "kind": "durable",
        "send-port": a.stomp,
        "receive-port": b.stomp,
        "size": options.size,
        "seconds": options.seconds,
        "window": max(AHEAD_BYTES // options.size, 4),
        "unconfirmed": 1024,
    }
    with mesh:
        command = [str(load), "run", *(word for name, value in flags.items() for word in (f"--{name}", str(value)))]
        run = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True)
    if run.returncode:
        return 1
    result = json.loads(run.stdout.splitlines()[-1])
    mbit = result["rate"] * options.size * 8 / 1e6
    share = 100 * mbit / options.mbit
    print(f"{result['messages']} messages of {options.size} bytes in {result['seconds']:.1f} s")
    print(f"bodies: {mbit:.1f} Mbit/s, {share:.1f}% of the link; its queue dropped {there.overflows} packets")
    return int(share < options.goal)


if __name__ == "__main__":
    sys.exit(main())
