"""What one node has confirmed outlives the node."""

import contextlib
import itertools
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from client import PERSISTENT, Client, texts, wait_until
from mesh import Mesh
from wire import Closed, Wire, frame

pytestmark = pytest.mark.core

MIB = 1 << 20
either_way = pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "stop"])


@pytest.fixture
def mesh():
    with Mesh() as mesh:
        yield mesh


def connect(mesh):
    return Client(mesh.nodes["a"].stomp)


def restart(mesh, how=signal.SIGKILL):
    mesh.kill("a", how)
    mesh.start("a")


@either_way
def test_confirmed_messages_come_back_in_order_and_ahead_of_new_ones(mesh, how):
    numbers = [str(n) for n in range(300)]
    with connect(mesh) as client:
        client.send_all("/queue/work", numbers)
        restart(mesh, how)
    with connect(mesh) as client:
        client.send("/queue/work", "new")
        client.subscribe("/queue/work")
        assert texts(client.take(301)) == [*numbers, "new"]


@either_way
def test_what_was_acknowledged_stays_acknowledged(mesh, how):
    with connect(mesh) as client:
        client.send_all("/queue/work", "abcdef")
        client.subscribe("/queue/work", "client-individual")
        for message in client.take(6)[::2]:
            client.ack(message)
        client.send("/queue/other", "confirmed after the acks")
        restart(mesh, how)
    with connect(mesh) as client:
        client.subscribe("/queue/work")
        assert texts(client.take(3) + client.drain(0.5)) == ["b", "d", "f"]


def test_a_message_is_the_same_after_a_crash(mesh):
    headers = PERSISTENT | {"correlation-id": "17", "reply-to": "/topic/answers", "priority": "8", "city": "Köln"}
    with connect(mesh) as client:
        client.send("/queue/work", bytes(range(256)), headers)
        client.subscribe("/queue/work", "client-individual")
        [before] = client.take(1)
        restart(mesh)
    with connect(mesh) as client:
        client.subscribe("/queue/work")
        [after] = client.take(1)
    assert after.body == bytes(range(256))
    for key in [*headers, "message-id", "timestamp"]:
        assert after.headers[key] == before.headers[key]


@pytest.mark.beyond_activemq("forgets in a crash that it had delivered the message, and repeats it with no flag")
def test_a_repeat_after_a_crash_is_flagged_redelivered(mesh):
    with connect(mesh) as client:
        client.send("/queue/work", "once")
        client.subscribe("/queue/work", "client-individual")
        client.take(1)
        restart(mesh)
    with connect(mesh) as client:
        client.subscribe("/queue/work")
        assert client.take(1)[0].headers.get("redelivered") == "true"


def test_a_crash_amid_busy_producers_loses_and_repeats_nothing(mesh):
    confirmed = dict.fromkeys("wxyz", 0)

    def produce(producer):
        with contextlib.suppress(Closed, OSError), Wire(mesh.nodes["a"].stomp).connect() as wire:
            for n in itertools.count():
                wire.send_bytes("/queue/work", f"{producer}{n}".encode())
                confirmed[producer] += 1

    with ThreadPoolExecutor(len(confirmed)) as pool:
        producers = pool.map(produce, confirmed)
        try:
            wait_until(lambda: min(confirmed.values()) >= 100, 60, "every producer gets going")
        finally:
            mesh.kill("a")
        list(producers)
    mesh.start("a")
    with connect(mesh) as client:
        client.subscribe("/queue/work")
        got = texts(client.take(sum(confirmed.values()), 60) + client.drain())
    for producer, count in confirmed.items():
        numbers = [int(text[1:]) for text in got if text[0] == producer]
        assert numbers in (list(range(count)), list(range(count + 1)))  # the last send may lack only its receipt


def test_a_backlog_of_30_times_the_memory_limit_stays_on_disk_and_comes_back():
    count, filler = 1920, random.Random(1).randbytes(MIB // 4)
    with Mesh(node_settings={"limits": {"memory": "16MiB"}}) as mesh:
        idle = mesh.memory_bytes("a", "RssAnon")
        with Wire(mesh.nodes["a"].stomp).connect() as wire:
            for n in range(count):
                wire.send_bytes("/queue/backlog", filler, f"n:{n}")
        assert mesh.memory_bytes("a", "RssAnon") - idle < 240 * MIB

        restart(mesh)
        with Wire(mesh.nodes["a"].stomp).connect() as wire:
            options = ["id:1", "ack:client-individual", "activemq.prefetchSize:10"]
            wire.write(frame("SUBSCRIBE", "destination:/queue/backlog", *options))
            for n in range(count):
                message = wire.expect("MESSAGE")
                assert (message.headers["n"], message.body == filler) == (str(n), True)
                wire.write(frame("ACK", f"id:{message.headers['ack']}"))
        assert mesh.memory_bytes("a", "RssAnon") - idle < 240 * MIB
