"""Takes all that comes to a consumer, and compares it with what was confirmed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from stomp.utils import Frame

from client import Client


def collect(consumer: Client, count: int, seconds: float = 8) -> list[Frame]:
    """What comes, acknowledged, until `count` different bodies have and it is quiet, or nothing has for `seconds`."""
    messages: list[Frame] = []
    bodies: set[bytes] = set()
    while message := consumer.receive(seconds if len(bodies) < count else 2):
        consumer.connection.ack(message.headers["ack"])
        messages.append(message)
        bodies.add(message.body)
    return messages


def assert_once_each(bodies: Sequence[str], arrived: Iterable[str]) -> None:
    counts = Counter(arrived)
    lost, doubled = sum(body not in counts for body in bodies), sum(counts[body] > 1 for body in bodies)
    assert not (lost or doubled), f"of {len(bodies)} confirmed messages, {lost} were lost and {doubled} doubled"
