"""Rows in pairs, one ten times the size of the other, which show what grows faster than the job."""

from __future__ import annotations

import dataclasses
from typing import Any

from brokers import Chain
from crowd import come_and_go
from rows import ROWS, Effort, Figures, Row, stream

MIB = 1 << 20


def per_delivery(chain: Chain, row: Row, effort: Effort) -> Figures:
    figures, copies = stream(chain, row, effort), row.options["consumers"]
    return figures | {"delivery_rate": figures["rate"] * copies, "delivery_cpu": figures["cpu"] / copies}


def per_byte(chain: Chain, row: Row, effort: Effort) -> Figures:
    figures, size = stream(chain, row, effort), row.options["size"]
    return figures | {"byte_rate": figures["rate"] * size / MIB, "byte_cpu": figures["cpu"] / 1e6 / size * (1 << 30)}


def _queues(nodes: int, **options: Any) -> Row:
    return Row({"size": 128} | options, nodes, stomp_only="kind" in options)


def _fanout(nodes: int) -> Row:
    return Row({"kind": "topic", "size": 128}, nodes, per_delivery, ("delivery_rate", "delivery_cpu", "rss"))


def _large(nodes: int, kind: str) -> Row:
    return Row({"kind": kind, "window": 2}, nodes, per_byte, ("byte_rate", "byte_cpu", "rss"), stomp_only=True)


def _crowd(nodes: int, name: str) -> Row:
    shown = ("set_up_ms", "set_up_cpu", "subscription_kib", "idle_percent", "tear_down_ms", "tear_down_cpu")
    return Row({"name": name, "clients": 1, "each": 1}, nodes, come_and_go, shown, stomp_only=True)


# A row, the option that makes it large, and the names of the small row and the large.
_PAIRS = [
    (ROWS["queues"], "destinations", 10_000, "queues", "queues-10k"),
    (_queues(2), "destinations", 10_000, "link-queues-1k", "link-queues-10k"),
    (_queues(2, kind="durable", unconfirmed=1024), "destinations", 10_000, "persist-queues-1k", "persist-queues-10k"),
    (ROWS["connections"], "consumers", 10_000, "connections", "connections-10k"),
    (_fanout(1), "consumers", 1000, "fanout-100", "fanout-1k"),
    (_fanout(2), "consumers", 1000, "link-fanout-100", "link-fanout-1k"),
    (_large(1, "queue"), "size", 100 * MIB, "queue-10m", "queue-100m"),
    (_large(1, "durable"), "size", 100 * MIB, "persist-10m", "persist-100m"),
    (_large(2, "queue"), "size", 100 * MIB, "link-10m", "link-100m"),
    (_large(2, "durable"), "size", 100 * MIB, "link-persist-10m", "link-persist-100m"),
    (_crowd(1, "/queue/own.{0}"), "clients", 10_000, "clients-1k", "clients-10k"),
    (_crowd(2, "/queue/own.{0}"), "clients", 10_000, "link-clients-1k", "link-clients-10k"),
    (_crowd(2, "/queue/own.{1}"), "each", 10_000, "link-subscriptions-1k", "link-subscriptions-10k"),
    (_crowd(2, "/topic/shared"), "clients", 10_000, "link-audience-1k", "link-audience-10k"),
]

TENTH_OF = {large: small for *_, small, large in _PAIRS}
SCALE_ROWS = {
    name: ROWS.get(name) or dataclasses.replace(row, options=row.options | {option: size}, on_request=True)
    for row, option, full, small, large in _PAIRS
    for name, size in ((small, full // 10), (large, full))
}
