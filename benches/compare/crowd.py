"""A crowd of STOMP subscribers that comes all at once, idles, and goes all at once."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Iterator

from brokers import HOST, Chain, Failed
from rows import Effort, Figures, Row

PATIENCE = 60
TICK, QUIET_TICKS = 0.02, 25
QUIET_SHARE, BUSY_SHARE = 0.1, 0.5  # of a core
GREETING = Chain.greeting[0].decode()


def _cpu_seconds(chain: Chain) -> float:
    """From each process's CPU clock, as `clock_getcpuclockid` numbers it: /proc's ticks are too coarse for idling."""
    chain.check_alive()
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in chain.processes.values())


def _await_quiet(chain: Chain) -> float:
    """Waits for half a second in which the nodes do next to nothing, and tells when they last were hard at work."""
    began = time.monotonic()
    busy = began + TICK  # no shorter time can be told
    used = [_cpu_seconds(chain)]
    while len(used) <= QUIET_TICKS or used[-1] - used[-1 - QUIET_TICKS] > QUIET_SHARE * QUIET_TICKS * TICK:
        if time.monotonic() - began > PATIENCE:
            raise Failed(f"still busy after {PATIENCE} s")
        time.sleep(TICK)
        used.append(_cpu_seconds(chain))
        if used[-1] - used[-2] > BUSY_SHARE * TICK:
            busy = time.monotonic()
    return busy


def _await_frames(client: socket.socket, command: bytes, count: int) -> None:
    """Reads to the end of that many frames of one kind. No body here holds a NUL."""
    rest = b""
    while count > 0:
        if not (data := client.recv(1 << 16)):
            raise Failed("the connection was closed")
        *frames, rest = (rest + data).split(b"\0")
        for frame in map(bytes.lstrip, frames):
            if frame.startswith(b"ERROR"):
                raise Failed(" ".join(frame.decode(errors="replace").split())[:300])
            count -= frame.startswith(command)


@contextlib.contextmanager
def _subscribed(chain: Chain, wishes: list[list[str]]) -> Iterator[None]:
    """A client on the last node for each list of destinations. Each subscription has had a message from the first."""
    ports = list(chain.ports.values())
    with contextlib.ExitStack() as stack:

        def dial(port: int, frames: str) -> socket.socket:
            client = stack.enter_context(socket.create_connection((HOST, port), PATIENCE))
            client.sendall((GREETING + frames).encode())
            return client

        def requests(destinations: list[str]) -> str:
            return "".join(f"SUBSCRIBE\nid:{to}\ndestination:{to}\nreceipt:{to}\n\n\0" for to in destinations)

        clients = [(dial(ports[-1], requests(wish)), len(wish)) for wish in wishes]
        for client, count in clients:
            _await_frames(client, b"RECEIPT", count)
        destinations = dict.fromkeys(to for wish in wishes for to in wish)
        dial(ports[0], "".join(f"SEND\ndestination:{to}\n\nhello\0" for to in destinations))
        for client, count in clients:
            _await_frames(client, b"MESSAGE", count)
        yield


def come_and_go(chain: Chain, row: Row, effort: Effort) -> Figures:
    """`clients` each subscribe to `each` destinations, whose names are `name` with the two numbers filled in."""
    name, clients, each = (row.options[key] for key in ("name", "clients", "each"))
    wishes = [[name.format(client, number) for number in range(each)] for client in range(clients)]
    with _subscribed(chain, [["/queue/warm-up"]]):
        _await_quiet(chain)

    empty, cpu_before, began = chain.resident_mib(), _cpu_seconds(chain), time.monotonic()
    with _subscribed(chain, wishes):
        set_up = time.monotonic() - began
        _await_quiet(chain)
        cpu_set_up, idle_since = _cpu_seconds(chain), time.monotonic()
        # Long enough to take in what is done only every few seconds.
        time.sleep(2 * effort.seconds)
        held, cpu_idled, left = chain.resident_mib(), _cpu_seconds(chain), time.monotonic()
    torn_down = _await_quiet(chain)
    return {
        "set_up_ms": set_up * 1000,
        "set_up_cpu": (cpu_set_up - cpu_before) * 1e6 / (clients * each),
        "subscription_kib": (held - empty) * 1024 / (clients * each),
        "idle_percent": (cpu_idled - cpu_set_up) * 100 / (left - idle_since),
        "tear_down_ms": (torn_down - left) * 1000,
        "tear_down_cpu": (_cpu_seconds(chain) - cpu_idled) * 1e6 / (clients * each),
    }
