"""The journal's upkeep under kills and limits, its damage and repair, and several journals on one node."""

import contextlib
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from client import wait_until
from disk import churn, files_holding
from mesh import BROKER, FERRYMQ, Mesh
from wire import Closed, Wire, frame

pytestmark = [pytest.mark.store, pytest.mark.skipif(BROKER != "ferrymq", reason="uses FerryMQ's settings and tools")]

MIB = 1 << 20
SMALL_SEGMENTS = {"segment_size": "1MiB", "cleanup_interval": "2s"}


def connect(mesh):
    return Wire(mesh.nodes["a"].stomp).connect()


def send_all(mesh, queue, bodies):
    with connect(mesh) as wire:
        for body in bodies:
            wire.write(frame("SEND", f"destination:{queue}", "persistent:true", "receipt:r", body=body))
        for _ in bodies:
            wire.expect("RECEIPT")


def consume_all(mesh, queue):
    """Every body in the queue, up to a marker that is sent behind them."""
    send_all(mesh, queue, [b"end"])
    with connect(mesh) as wire:
        wire.write(frame("SUBSCRIBE", f"destination:{queue}", "id:1", "ack:client-individual"))
        bodies = []
        while b"end" not in bodies[-1:]:
            message = wire.expect("MESSAGE")
            wire.write(frame("ACK", f"id:{message.headers['ack']}"))
            bodies.append(message.body)
        wire.call("DISCONNECT")
    return bodies[:-1]


def numbered(count, size):
    return [b"%d:" % n + os.urandom(size // 2).hex().encode() for n in range(count)]


def store_command(mesh, verb):
    return subprocess.run([FERRYMQ, "store", verb, mesh.file], capture_output=True, text=True, check=False)


def test_old_messages_pin_no_segments_although_the_node_is_killed_as_it_compacts():
    kept = numbered(200, 1024)
    with Mesh(node_settings={"store": SMALL_SEGMENTS}) as mesh:
        for n, body in enumerate(kept):
            send_all(mesh, "/queue/keep", [body])
            churn(mesh.nodes["a"].stomp, "/queue/churn", 1)
            # Each MiB seals a segment with one live message, so upkeep is always under way.
            if n % 9 == 8:
                mesh.kill("a")
                mesh.start("a")
        wait_until(lambda: mesh.disk_bytes("a") < 10 * MIB, 60, "the store shrinks")
        assert consume_all(mesh, "/queue/churn") == []
        assert consume_all(mesh, "/queue/keep") == kept


def test_a_store_that_is_at_its_limit_is_emptied_and_shrinks():
    with Mesh(node_settings={"store": SMALL_SEGMENTS, "limits": {"store": "24MiB"}}) as mesh:
        send_all(mesh, "/queue/keep", [b"old"])
        bodies = numbered(500, 64 << 10)
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(send_all, mesh, "/queue/work", bodies)
            wait_until(lambda: mesh.disk_bytes("a") > 24 * MIB, 60, "the store fills")
            assert not sending.done()
            with connect(mesh) as wire:
                wire.write(frame("SUBSCRIBE", "destination:/queue/work", "id:1", "ack:client-individual"))
                for body in bodies:
                    message = wire.expect("MESSAGE")
                    assert message.body == body
                    wire.write(frame("ACK", f"id:{message.headers['ack']}"))
                wire.call("DISCONNECT")
            sending.result(60)
        wait_until(lambda: mesh.disk_bytes("a") < 10 * MIB, 60, "the store shrinks")
        assert consume_all(mesh, "/queue/keep") == [b"old"]


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 1
    file.write_bytes(data)


HARMS = {
    "flipped": flip,
    "truncated": os.truncate,
    "deleted": lambda file, _: file.unlink(),
}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "stop"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_middle_segment_stops_the_node_until_it_is_repaired(harm, how):
    bodies = numbered(1000, 2600)
    with Mesh(node_settings={"store": SMALL_SEGMENTS | {"write_batch": "64KiB"}}) as mesh:
        for start in range(0, 1000, 10):
            send_all(mesh, "/queue/work", bodies[start : start + 10])
        mesh.kill("a", how)
        [(file, offset)] = files_holding(mesh.dir / "data" / "a", bodies[500])
        HARMS[harm](file, offset)
        remains = file.read_bytes() if file.exists() else b""
        store = b"".join(segment.read_bytes() for segment in file.parent.glob("*.segment"))
        sound = [body for body in bodies if body in store]

        with contextlib.suppress(RuntimeError, Closed, OSError):
            mesh.start("a")
            with connect(mesh) as wire:
                wire.write(frame("SUBSCRIBE", "destination:/queue/work", "id:1", "ack:client"))
                wire.hangs_up()
        assert mesh.nodes["a"].process.wait(30) == 1
        assert file.name in mesh.log("a") and f"ferrymq store repair {mesh.file} --node a" in mesh.log("a")
        assert "at offset" in mesh.log("a") or harm == "deleted"
        assert store_command(mesh, "verify").returncode == 1

        repair = store_command(mesh, "repair")
        assert repair.returncode == 0 and file.name in repair.stdout and "Lost" in repair.stdout
        assert not remains or (file.parent / "before-repair-1" / file.name).read_bytes() == remains
        mesh.start("a")
        assert consume_all(mesh, "/queue/work") == sound


def test_a_damaged_checkpoint_loses_nothing():
    bodies = numbered(1000, 2600)
    with Mesh(node_settings={"store": SMALL_SEGMENTS}) as mesh:
        send_all(mesh, "/queue/work", bodies)
        mesh.kill("a", signal.SIGTERM)
        checkpoint = mesh.dir / "data" / "a" / "checkpoint"
        flip(checkpoint, checkpoint.stat().st_size // 2)
        mesh.start("a")
        mesh.await_log("a", "the checkpoint is damaged at offset")
        assert consume_all(mesh, "/queue/work") == bodies


def test_transactions_across_journals_are_whole_after_kills_and_new_patterns():
    journals = [
        {"name": "left", "match": "queue://left", "path": "elsewhere"},
        {"match": "queue://right", "per_destination": True},
    ]
    queues, confirmed = ["/queue/left", "/queue/right", "/queue/other"], []

    def transact(first):
        with contextlib.suppress(Closed, OSError), connect(mesh) as wire:
            for n in range(first, first + 1_000_000):
                wire.write(frame("BEGIN", "transaction:t"))
                for queue in queues:
                    wire.write(
                        frame("SEND", f"destination:{queue}", "persistent:true", "transaction:t", body=b"%d" % n)
                    )
                wire.call("COMMIT", "transaction:t")
                confirmed.append(b"%d" % n)

    with Mesh(node_settings={"store": SMALL_SEGMENTS | {"journals": journals}}) as mesh, ThreadPoolExecutor() as pool:
        for life in range(6):
            transacting, goal = pool.submit(transact, life * 1_000_000), len(confirmed) + 50
            try:
                wait_until(lambda goal=goal: len(confirmed) >= goal, 60, "transactions commit")
            finally:
                mesh.kill("a")
            transacting.result(60)
            if life == 3:
                mesh.topology["nodes"]["a"]["store"]["journals"] = [{"match": "queue://other", "per_destination": True}]
                mesh.file.write_text(yaml.safe_dump(mesh.topology))
            mesh.start("a")
        assert list((mesh.dir / "elsewhere").glob("*.segment"))
        left, right, other = (consume_all(mesh, queue) for queue in queues)
        assert left == right == other and len(set(left)) == len(left) and set(confirmed) <= set(left)

        wait_until(lambda: not list((mesh.dir / "elsewhere").iterdir()), 60, "the dropped journal goes")
        mesh.kill("a")
        shutil.rmtree(mesh.dir / "elsewhere")
        mesh.start("a")
