"""The journal as it ages: disk space, torn and damaged files, and a standby node."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from client import Client, texts, wait_until
from disk import churn, files_holding, lose_power_while_writing
from mesh import Mesh
from wire import Closed, Wire, frame

pytestmark = pytest.mark.store

MIB = 1 << 20


@pytest.fixture
def mesh():
    with Mesh(node_settings={"store": {"segment_size": "2MiB"}}) as mesh:
        yield mesh


def test_disk_space_comes_back_although_one_old_message_stays(mesh):
    port, empty = mesh.nodes["a"].stomp, mesh.disk_bytes("a")
    with Client(port) as client:
        client.send("/queue/forgotten", "old")
    churn(port, "/queue/busy", 64)
    wait_until(lambda: mesh.disk_bytes("a") < empty + 16 * MIB, 60, "the store shrinks")

    mesh.kill("a")
    mesh.start("a")
    with Client(port) as client:
        client.subscribe("/queue/busy")
        client.subscribe("/queue/forgotten")
        assert texts(client.take(1) + client.drain()) == ["old"]


@pytest.mark.beyond_activemq("keeps every journal file that holds one live message, so the store never shrinks")
def test_disk_space_comes_back_although_every_segment_holds_an_old_message(mesh):
    port, empty = mesh.nodes["a"].stomp, mesh.disk_bytes("a")
    stragglers = [str(n) for n in range(64)]
    with Client(port) as client:
        for body in stragglers:
            client.send("/queue/forgotten", body)
            churn(port, "/queue/busy", 1)
    wait_until(lambda: mesh.disk_bytes("a") < empty + 16 * MIB, 40, "the store shrinks")

    mesh.kill("a")
    mesh.start("a")
    with Client(port) as client:
        client.subscribe("/queue/forgotten")
        assert texts(client.take(64) + client.drain()) == stragglers


def test_a_torn_tail_is_cut_off_and_the_journal_goes_on(mesh):
    port = mesh.nodes["a"].stomp
    with Client(port) as client:
        client.send_all("/queue/work", "abc")
    lose_power_while_writing(mesh, "/queue/work", rest=lambda unwritten: unwritten)
    mesh.start("a")
    with Client(port) as client:
        client.send("/queue/work", "d")

    mesh.kill("a")
    mesh.start("a")
    with Client(port) as client:
        client.subscribe("/queue/work")
        assert [m.body for m in client.take(4) + client.drain()] == [b"a", b"b", b"c", b"d"]


@pytest.mark.beyond_activemq("logs a warning, drops the confirmed message, and carries on")
def test_damage_before_the_tail_stops_the_node_and_names_the_file(mesh):
    node, bodies = mesh.nodes["a"], [os.urandom(4096) for _ in range(10)]
    with Wire(node.stomp).connect() as wire:
        for body in bodies:
            wire.send_bytes("/queue/work", body)
    mesh.kill("a")
    damaged = files_holding(mesh.dir / "data" / "a", bodies[3])
    for file, offset in damaged:
        with file.open("r+b") as stream:
            stream.seek(offset)
            stream.write(b"rot!" * 4)

    # The node may find the damage at start, or only when it reads the message.
    with contextlib.suppress(RuntimeError, Closed, OSError):
        mesh.start("a")
        with Wire(node.stomp).connect() as wire:
            wire.write(frame("SUBSCRIBE", "destination:/queue/work", "id:1"))
            for body in bodies:
                message = wire.read()
                sound = message.command == "ERROR" or message.body == body
                assert sound, "a message was skipped, or delivered damaged"
    assert node.process.wait(30) == 1
    assert any(file.name in mesh.log("a") for file, _ in damaged)


def test_a_second_node_on_one_store_waits_and_then_takes_over(mesh):
    standby = Mesh(node_settings={"store": {"segment_size": "2MiB"}})
    (standby.dir / "data").symlink_to(mesh.dir / "data")
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as cleanup:
        cleanup.push(standby)
        serving = pool.submit(standby.__enter__)
        with Client(mesh.nodes["a"].stomp) as client:
            client.send("/queue/work", "before")
            time.sleep(6)
            client.send("/queue/work", "while it waited")
        assert not serving.done()

        mesh.kill("a")
        serving.result(60)
        with Client(standby.nodes["a"].stomp) as client:
            client.subscribe("/queue/work")
            assert texts(client.take(2)) == ["before", "while it waited"]
