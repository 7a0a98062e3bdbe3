#!/usr/bin/env python3
"""Measures the journal at scale: the space that stragglers keep, and a long backlog's memory and restart time."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "interop"))

from mesh import Mesh
from wire import Wire, frame

MIB = 1 << 20
BODY = os.urandom(512).hex().encode()
SEGMENT_BYTES = 32 * MIB
STRAGGLER_EVERY = 10_000
# Sent before a receipt is awaited.
BURST = 1000
MEMORY_GOAL = 256 * MIB


def message(*headers: str) -> bytes:
    return frame("SEND", "destination:/queue/work", "persistent:true", *headers, body=BODY)


def send(wire: Wire, count: int, *last_headers: str) -> None:
    wire.write(message() * (count - 1) + message("receipt:burst", *last_headers))
    wire.expect("RECEIPT", 300)


def consume(wire: Wire, count: int) -> None:
    """Takes that many messages, and acknowledges them all at once."""
    for _ in range(count):
        last = wire.expect("MESSAGE", 300)
        assert last.body == BODY, "a message came back changed"
    wire.call("ACK", f"id:{last.headers['ack']}")


def space(gibibytes: float) -> bool:
    """Passes traffic through one queue, of which one message in 10,000 is never consumed."""
    rounds = max(1, round(gibibytes * (1 << 30) / len(BODY) / STRAGGLER_EVERY))
    goal, peak = 3 * SEGMENT_BYTES + 2 * rounds * len(BODY), 0
    with Mesh() as mesh:
        port = mesh.nodes["a"].stomp
        with Wire(port).connect() as producer, Wire(port).connect() as consumer:
            options = ["ack:client", f"activemq.prefetchSize:{BURST}", "selector:straggler IS NULL"]
            consumer.call("SUBSCRIBE", "destination:/queue/work", "id:1", *options)
            for burst in range(rounds * STRAGGLER_EVERY // BURST):
                leaves_one = burst * BURST % STRAGGLER_EVERY == 0
                send(producer, BURST, *(["straggler:yes"] if leaves_one else []))
                consume(consumer, BURST - leaves_one)
                peak = max(peak, mesh.disk_bytes("a"))
        at_once = mesh.disk_bytes("a")
        time.sleep(30)
        at_rest = mesh.disk_bytes("a")
        mesh.kill("a")
        mesh.start("a")
        with Wire(port).connect() as wire:
            wire.write(frame("SUBSCRIBE", "destination:/queue/work", "id:1"))
            assert all("straggler" in wire.expect("MESSAGE").headers for _ in range(rounds)), "a consumed one is back"
            assert wire.is_quiet(1), "a consumed message is back"
    print(f"{rounds * STRAGGLER_EVERY:,} messages passed, {rounds} left; the goal is {goal / MIB:.1f} MiB")
    print(f"  store: {peak / MIB:.1f} MiB at most, {at_once / MIB:.1f} at the end, {at_rest / MIB:.1f} after 30 s")
    return at_rest <= goal


def restart(mesh: Mesh) -> float:
    """Seconds from starting the killed node to its first message, which stays in the queue."""
    node = mesh.nodes["a"]
    mesh.kill("a")
    started = time.perf_counter()
    mesh.launch("a")
    while True:
        try:
            wire = Wire(node.stomp)
            break
        except ConnectionRefusedError:
            assert node.process and node.process.poll() is None, mesh.log("a")
            time.sleep(0.001)
    with wire.connect():
        wire.write(frame("SUBSCRIBE", "destination:/queue/work", "id:1", "ack:client", "activemq.prefetchSize:1"))
        assert wire.expect("MESSAGE").body == BODY
        return time.perf_counter() - started


def backlog(count: int, kills: int) -> tuple[int, float, float]:
    """Peak memory, and the median restart of a node that was killed while it was filling, and at rest."""
    peak, busy, rested = 0, [], []
    # The kills fall at different distances from the last checkpoint.
    stops = [count - kill * 7 * BURST for kill in reversed(range(kills))]
    with Mesh() as mesh:
        for done, stop in zip([0, *stops], stops, strict=False):
            with Wire(mesh.nodes["a"].stomp).connect() as wire:
                for sent in range(done, stop, BURST):
                    send(wire, min(BURST, stop - sent))
            peak = max(peak, mesh.memory_bytes("a"))
            busy.append(restart(mesh))
        time.sleep(7)
        for _ in range(kills):
            peak = max(peak, mesh.memory_bytes("a"))
            rested.append(restart(mesh))
    print(f"{count:,} queued: {peak / MIB:.0f} MiB resident at most; from start to the first message, after a kill")
    for when, times in (("while filling", busy), ("at rest", rested)):
        print(
            f"  {when}: {statistics.median(times) * 1000:.0f} ms ({min(times) * 1000:.0f} to {max(times) * 1000:.0f})"
        )
    return peak, statistics.median(busy), statistics.median(rested)


def scale(count: int, kills: int) -> bool:
    (_, *small), (peak, *large) = backlog(count // 10, kills), backlog(count, kills)
    ratios = [one / other for one, other in zip(large, small, strict=True)]
    print(f"ten times the backlog takes {ratios[0]:.2f} and {ratios[1]:.2f} times as long; the goal is 2")
    return peak < MEMORY_GOAL and max(ratios) <= 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    rows = parser.add_subparsers(dest="row", required=True)
    rows.add_parser("space").add_argument("--gibibytes", type=float, default=2)
    options = rows.add_parser("backlog")
    options.add_argument("--messages", type=int, default=5_000_000)
    options.add_argument("--kills", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.row == "backlog" and not 0 < arguments.kills * 70 * BURST <= arguments.messages:
        parser.error(f"--kills must be at least 1, and each needs {70 * BURST:,} --messages")
    met = space(arguments.gibibytes) if arguments.row == "space" else scale(arguments.messages, arguments.kills)
    print("met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
