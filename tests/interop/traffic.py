"""Producers and consumers for the mesh cases, and the bookkeeping that finds a lost or doubled message."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from stomp.exception import StompException
from stomp.utils import Frame

from client import PERSISTENT, Client, Headers, Refused, texts, wait_until
from mesh import Mesh

KIB, MIB = 1 << 10, 1 << 20
NOTICE = 12  # seconds after which a node must have noticed a silent cut
PATIENCE = 40  # seconds without progress after which a message counts as stuck
QUIET = 2  # seconds to wait for a message that must not come
ONE_AT_A_TIME = {"activemq.prefetchSize": "1"}
DISCONNECTED = (Refused, OSError, StompException)


def numbered(count: int, prefix: str = "m") -> list[str]:
    return [f"{prefix}-{n}" for n in range(count)]


def noise(count: int, size: int) -> list[bytes]:
    """Bodies that a link cannot compress. They hold no NUL, on which stomp.py reads very slowly."""
    return [os.urandom(size).replace(b"\0", b"\1") for _ in range(count)]


class Consumer(Client):
    """One subscription. `got` holds what `poll` has taken and acknowledged."""

    def __init__(self, port: int, destination: str, headers: Headers | None = None, durable: str = "") -> None:
        super().__init__(port, {"client-id": durable} if durable else None)
        self.got: list[Frame] = []
        self._acks = bool(durable) or destination.startswith("/queue/")
        headers = (headers or {}) | ({"activemq.subscriptionName": durable} if durable else {})
        self.id = self.subscribe(destination, "client-individual" if self._acks else "auto", headers)

    def poll(self) -> bool:
        if message := self.receive(0):
            self.got.append(message)
            if self._acks:
                self.ack(message)
        return bool(message)


def expect(bodies: Sequence[str | bytes], *consumers: Consumer) -> list[Frame]:
    """Between them, the consumers get each of these bodies once, and nothing else."""
    wanted = Counter(body.encode() if isinstance(body, str) else body for body in bodies)
    starts = [len(consumer.got) for consumer in consumers]
    missing, last = set(wanted), time.monotonic()
    while time.monotonic() - last < (PATIENCE if missing else QUIET):
        if served := [consumer for consumer in consumers if consumer.poll()]:
            missing -= {consumer.got[-1].body for consumer in served}
            last = time.monotonic()
        else:
            time.sleep(0.01)
    messages = [message for consumer, start in zip(consumers, starts, strict=True) for message in consumer.got[start:]]
    extra = Counter(message.body for message in messages) - wanted
    doubled = sum(count for body, count in extra.items() if body in wanted)
    unwanted = extra.total() - doubled
    assert not missing and not extra, (
        f"of {len(bodies)}: {len(missing)} missing, {doubled} doubled, {unwanted} unwanted"
    )
    return messages


def in_order(messages: Iterable[Frame], bodies: list[str]) -> bool:
    """Whether these bodies came in this order, whatever came between them."""
    ours = set(bodies)
    return [text for text in texts(messages) if text in ours] == bodies


class DrivenMesh(Mesh):
    """A mesh that opens clients on its nodes, and closes them."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._clients = contextlib.ExitStack()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.close_clients()

    def close_clients(self) -> None:
        self._clients.close()

    def client(self, node: str, headers: Headers | None = None) -> Client:
        return self._clients.enter_context(Client(self.nodes[node].stomp, headers))

    def consumer(self, node: str, destination: str, headers: Headers | None = None, durable: str = "") -> Consumer:
        return self._clients.enter_context(Consumer(self.nodes[node].stomp, destination, headers, durable))

    def send(self, node: str, to: str, bodies: Iterable[str | bytes], headers: Headers | None = None) -> None:
        """One producer's messages, each confirmed, and persistent unless `headers` say otherwise."""
        with Client(self.nodes[node].stomp) as producer:
            producer.send_all(to, bodies, PERSISTENT | (headers or {}))

    def await_demand(self, sources: str, sinks: str) -> None:
        """Returns once each source node knows what each sink node has asked for so far, and has a route to it.

        A node's demand spreads in the order it arose, so a new subscription that draws a probe vouches for the older.
        """
        topic = f"/topic/probe.{uuid.uuid4().hex}"
        with contextlib.ExitStack() as stack:
            listeners = {sink: stack.enter_context(Consumer(self.nodes[sink].stomp, topic)) for sink in sinks.split()}
            for source in sources.split():
                prober = stack.enter_context(Client(self.nodes[source].stomp))
                for sink, listener in listeners.items():
                    deadline = time.monotonic() + PATIENCE
                    while source not in texts(listener.drain(0.05)):
                        assert time.monotonic() < deadline, f"no probe got from {source} to {sink} in {PATIENCE} s"
                        prober.send(topic, source, {})

    def restart(self, *names: str) -> None:
        """Crashes these nodes together and starts them again."""
        for name in names:
            self.kill(name)
        self.start(*names)

    def meter(self, a: str, b: str) -> Callable[[], int]:
        """Tells how many bytes have crossed a link, either way, since this call."""
        relay = self.link(a, b)
        start = relay.bytes
        return lambda: relay.bytes - start


class Orders:
    """A steady flow of persistent messages through a queue, by clients that reconnect and never resend.

    Leaving the `with` block stops the producers and checks G1 to G3. A send without a receipt may arrive or not;
    a message whose acknowledgement had no receipt may come again, flagged.
    """

    def __init__(self, mesh: Mesh, queue: str, sources: str, sinks: str) -> None:
        self._mesh, self._queue = mesh, queue
        self._numbers = itertools.count()
        self._confirmed: list[str] = []
        self._delivered: list[str] = []
        self._unflagged: list[str] = []
        self._acknowledged: list[str] = []
        self._stop_producing, self._stop_consuming = threading.Event(), threading.Event()
        self._producers = [self._spawn(self._produce, node, self._stop_producing) for node in sources.split()]
        self._consumers = [self._spawn(self._consume, node, self._stop_consuming) for node in sinks.split()]

    def _spawn(self, work: Callable[[Client], None], node: str, stop: threading.Event) -> threading.Thread:
        def reconnect() -> None:
            while not stop.wait(0.2):
                with contextlib.suppress(*DISCONNECTED), Client(self._mesh.nodes[node].stomp) as client:
                    work(client)

        thread = threading.Thread(target=reconnect, daemon=True)
        thread.start()
        return thread

    def _produce(self, client: Client) -> None:
        while not self._stop_producing.wait(0.02):
            body = f"order-{next(self._numbers)}"
            client.send(self._queue, body)
            self._confirmed.append(body)

    def _consume(self, client: Client) -> None:
        client.subscribe(self._queue, "client-individual")
        while not self._stop_consuming.is_set() and client.connection.is_connected():
            if message := client.receive(0.1):
                body = message.body.decode()
                self._delivered.append(body)
                if message.headers.get("redelivered") != "true":
                    self._unflagged.append(body)
                client.ack(message)
                self._acknowledged.append(body)

    def await_deliveries(self, count: int = 30) -> None:
        goal = len(self._delivered) + count
        wait_until(lambda: len(self._delivered) >= goal, 2 * PATIENCE, f"{count} more deliveries")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stop(self._stop_producing, self._producers)
        if not failure:
            self._settle()
        self._stop(self._stop_consuming, self._consumers)
        if not failure:
            self._check()

    @staticmethod
    def _stop(stop: threading.Event, threads: list[threading.Thread]) -> None:
        stop.set()
        for thread in threads:
            thread.join(PATIENCE)

    def _missing(self) -> set[str]:
        return set(self._confirmed) - set(self._delivered)

    def _settle(self) -> None:
        seen, last = 0, time.monotonic()
        while time.monotonic() - last < (PATIENCE if self._missing() else 2 * QUIET):
            time.sleep(0.2)
            if seen != len(self._delivered):
                seen, last = len(self._delivered), time.monotonic()

    def _check(self) -> None:
        assert self._confirmed, "no send was confirmed"
        missing = len(self._missing())
        doubled, unflagged = (len(bodies) - len(set(bodies)) for bodies in (self._acknowledged, self._unflagged))
        assert not (missing or doubled or unflagged), (
            f"of {len(self._confirmed)}: {missing} missing, {doubled} acknowledged twice, "
            f"{unflagged} repeated unflagged"
        )
