"""What the clients saw, and whether that keeps G1 and G2."""

from __future__ import annotations

import threading

UNFLAGGED, FLAGGED, ACKNOWLEDGED = 1, 2, 4


class Broken(Exception):
    """The soak has found a fault."""


class Account:
    """One producer's numbered messages, as one queue's consumers or one subscriber got them.

    No check depends on the order in which the clients' threads report.
    """

    def __init__(self, name: str, persistent: bool, owed_from: int | None) -> None:
        """With no `owed_from`, messages are owed from the first that arrives: a topic owes nothing before that."""
        self.name = name
        self.confirmed = self.received = self.repeats = 0
        self.newest = -1
        self._persistent = persistent
        self._owed_from = owed_from
        self._owed: set[int] = set()
        self._marks = bytearray()
        self._lock = threading.Lock()

    def confirm(self, number: int) -> None:
        with self._lock:
            self.confirmed += 1
            owed = self._persistent and self._owed_from is not None and number >= self._owed_from
            if owed and not self._mark(number, 0):
                self._owed.add(number)

    def deliver(self, number: int, flagged: bool) -> None:
        with self._lock:
            before = self._mark(number, FLAGGED if flagged else UNFLAGGED)
            if before & UNFLAGGED and not flagged:
                raise Broken(f"doubled: {self.name} got message {number} again, not flagged redelivered")
            self.repeats += bool(before)
            self.received += not before
            self.newest = max(self.newest, number)
            self._owed.discard(number)
            if self._owed_from is None:
                self._owed_from = number

    def acknowledge(self, number: int) -> None:
        """The node has confirmed an acknowledgement."""
        with self._lock:
            if self._mark(number, ACKNOWLEDGED) & ACKNOWLEDGED:
                raise Broken(f"doubled: {self.name} got message {number} again after a confirmed acknowledgement")

    def missing(self, below: int) -> list[int]:
        """The confirmed persistent messages with lower numbers that have not arrived."""
        with self._lock:
            return sorted(number for number in self._owed if number < below)

    def _mark(self, number: int, mark: int) -> int:
        """Returns the marks that the message had before."""
        self._marks.extend(bytes(max(0, number + 1 - len(self._marks))))
        before = self._marks[number]
        self._marks[number] |= mark
        return before
