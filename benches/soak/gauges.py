"""Samples what each node takes of the machine, and judges whether that is flat."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

from mesh import Mesh

MIB = 1 << 20
FEWEST_SEGMENTS = 10
WARM_UP_ROUNDS = 5  # at least: buffers grow until the nodes have met each kind of fault
PHASES = ["warm-up", "early", "middle", "late"]
FEWEST_ROUNDS = WARM_UP_ROUNDS + 3


@dataclass(frozen=True)
class Gauge:
    name: str
    read: Callable[[Mesh, str], float]
    slack: float
    survives_a_kill: bool = False


def _descriptors(mesh: Mesh, node: str) -> int:
    process = mesh.nodes[node].process
    assert process
    return len(os.listdir(f"/proc/{process.pid}/fd"))


GAUGES = [
    # The rest of resident memory is the program's own file, which the kernel pages in and out as it likes.
    Gauge("memory MiB", lambda mesh, node: mesh.memory_bytes(node, "RssAnon") / MIB, slack=4),
    Gauge("descriptors", _descriptors, slack=4),
    Gauge("disk MiB", lambda mesh, node: mesh.disk_bytes(node) / MIB, slack=1, survives_a_kill=True),
]


class Samples:
    """A backlog raises a gauge for a while, and a leak raises its lowest value: so the lowest are compared."""

    def __init__(self, mesh: Mesh, spared: str) -> None:
        self._mesh, self._spared = mesh, spared
        self._rounds: list[dict[tuple[str, Gauge], list[float]]] = []

    def begin_round(self) -> None:
        self._rounds.append({(node, gauge): [] for node in self._mesh.nodes for gauge in GAUGES})

    def take(self) -> None:
        for (node, gauge), values in self._rounds[-1].items():
            if self._mesh.nodes[node].process:
                # A node that has just died has no such figures; the soak reports its death.
                with contextlib.suppress(IndexError, OSError):
                    values.append(gauge.read(self._mesh, node))

    def latest(self) -> str:
        """The spared node's lowest values in this round."""
        return ", ".join(f"{min(self._rounds[-1][self._spared, gauge]):.3g} {gauge.name}" for gauge in GAUGES)

    def _phases(self, node: str, gauge: Gauge) -> list[list[float]]:
        count = len(self._rounds)
        # Memory levels off only after some 200,000 messages, which take a third of half an hour.
        warm_up = max(WARM_UP_ROUNDS, count // 2)
        phases: list[list[float]] = [[] for _ in PHASES]
        for index, samples in enumerate(self._rounds):
            phases[0 if index < warm_up else 1 + (index - warm_up) * 3 // (count - warm_up)] += samples[node, gauge]
        return phases

    def _segments(self, node: str) -> int:
        return max(int(file.stem) for file in (self._mesh.dir / "data" / node).glob("*.segment"))

    def table(self) -> list[str]:
        lines = [f"{'lowest to highest':<18}" + "".join(f"{phase:>16}" for phase in PHASES)]
        for node, gauge in self._rounds[0]:
            spans = (f"{min(values):.3g} to {max(values):.3g}" for values in self._phases(node, gauge))
            lines.append(f"{f'{node} {gauge.name}':<18}" + "".join(f"{span:>16}" for span in spans))
        return [*lines, "segments written: " + ", ".join(f"{node} {self._segments(node)}" for node in self._mesh.nodes)]

    def complaints(self) -> list[str]:
        complaints = []
        for node, gauge in self._rounds[0]:
            warm_up, early, _, late = self._phases(node, gauge)
            # A restart resets the gauge, and the late phase may have had none.
            before = min(early) if gauge.survives_a_kill or node == self._spared else max(warm_up + early)
            if min(late) > before + gauge.slack:
                complaints.append(f"not flat: {gauge.name} of {node} rose from {before:.3g} to {min(late):.3g}")
        for node in self._mesh.nodes:
            if (count := self._segments(node)) < FEWEST_SEGMENTS:
                complaints.append(f"too little traffic to judge the disk: {node} wrote {count} segments")
        return complaints
