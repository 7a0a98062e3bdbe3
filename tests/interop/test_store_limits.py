"""A node that runs short of disk space or of file descriptors turns away what is too much, and goes on."""

import contextlib
import os
import resource
import socket
import subprocess
from pathlib import Path

import pytest

from client import wait_until
from mesh import HOST
from operate import fetch
from traffic import MIB, PATIENCE, DrivenMesh
from wire import Wire, frame

pytestmark = [pytest.mark.store, pytest.mark.ferrymq_only]

BUSY_STORE = {"checkpoint_interval": "1s", "segment_size": "64KiB"}


def connect(mesh):
    return Wire(mesh.nodes["a"].stomp).connect()


def start_under(mesh, *wrapper):
    plain = mesh.command
    mesh.command = lambda name: [*wrapper, *plain(name)]
    mesh.start("a")


def start_on_small_disk(mesh, size, folder="data"):
    """The folder is a file system of that size, which node `a` alone sees. Returns it, by way of that process."""
    (mesh.dir / folder).mkdir()
    script = f'mount -t tmpfs -o size={size} none {folder} && exec "$@"'
    apart = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
    if subprocess.run([*apart, "true"], cwd=mesh.dir, capture_output=True, check=False).returncode:
        pytest.skip("this user cannot make a small file system")
    start_under(mesh, *apart)
    return Path(f"/proc/{mesh.nodes['a'].process.pid}/cwd") / folder


def consume(mesh, queue, count):
    with connect(mesh) as consumer:
        consumer.write(frame("SUBSCRIBE", f"destination:{queue}", "id:1"))
        for _ in range(count):
            consumer.expect("MESSAGE")


def send(to, size, *headers):
    return frame("SEND", f"destination:{to}", "persistent:true", *headers, body=b"x" * size)


@pytest.mark.parametrize("transacted", [False, True], ids=["send", "commit"])
def test_what_does_not_fit_the_disk_is_refused_and_stops_nobody(transacted):
    with DrivenMesh(down="a") as mesh:
        start_on_small_disk(mesh, "32m")
        with connect(mesh) as producer:
            for _ in range(15):
                producer.send_bytes("/queue/orders", b"x" * MIB)
            if transacted:
                sends = [send("/queue/scans", MIB, "transaction:t")] * 20
                producer.write(b"".join([frame("BEGIN", "transaction:t"), *sends, frame("COMMIT", "transaction:t")]))
            else:
                producer.write(send("/queue/scans", 20 * MIB))
            assert "do not fit the node's disk" in producer.expect("ERROR").headers["message"]
        consume(mesh, "/queue/orders", 15)
        assert fetch(mesh.nodes["a"], "/healthz")[0] == 200


def test_a_side_journal_on_a_small_disk_refuses_only_its_own_messages():
    journals = [{"name": "scans", "match": "queue://scans", "path": "small"}]
    with DrivenMesh(node_settings={"store": {"journals": journals}}, down="a") as mesh:
        start_on_small_disk(mesh, "8m", "small")
        with connect(mesh) as producer:
            producer.send_bytes("/queue/orders", b"x" * 10 * MIB)
            assert producer.is_turned_away(send("/queue/scans", 10 * MIB))
        consume(mesh, "/queue/orders", 1)


def test_health_tells_of_a_store_that_can_write_nothing():
    with DrivenMesh(down="a") as mesh:
        disk = start_on_small_disk(mesh, "32m")
        with connect(mesh) as producer:
            producer.send_bytes("/queue/orders", b"first")
            with mesh.frozen("a"), open(disk / "filler", "wb", buffering=0) as filler:
                # Another program takes the reserve too, as a file system with snapshots does.
                os.truncate(disk / "a" / "reserve", 0)
                with contextlib.suppress(OSError):
                    while filler.write(bytes(MIB)):
                        pass
                producer.write(send("/queue/orders", 300_000, "receipt:r"))
            wait_until(lambda: fetch(mesh.nodes["a"], "/healthz")[0] == 503, PATIENCE, "health turns bad")
            (disk / "filler").unlink()
            producer.expect("RECEIPT")
            assert fetch(mesh.nodes["a"], "/healthz")[0] == 200


def test_sockets_that_never_log_in_leave_descriptors_for_the_store_and_the_admin_port():
    with DrivenMesh(node_settings={"store": BUSY_STORE}, down="a") as mesh, contextlib.ExitStack() as crowd:
        start_under(mesh, "prlimit", "--nofile=256:256")
        node, producer = mesh.nodes["a"], crowd.enter_context(connect(mesh))
        for port, count in ((node.stomp, 280), (node.admin, 100)):
            for _ in range(count):
                crowd.enter_context(socket.create_connection((HOST, port), 5))
            mesh.await_log("a", f"turning new connections to {HOST}:{port} away")
            assert port == node.admin or fetch(node, "/healthz")[0] == 200
        for _ in range(100):
            producer.send_bytes("/queue/orders", b"x" * 10_000)
        crowd.close()
        wait_until(lambda: len(os.listdir(f"/proc/{node.process.pid}/fd")) < 100, PATIENCE, "the sockets are closed")
        consume(mesh, "/queue/orders", 100)


def test_a_store_has_more_side_journals_than_the_process_has_descriptors():
    store = {"journals": [{"match": "queue://tenant.*", "per_destination": True}]}
    with DrivenMesh(node_settings={"store": store}, down="a") as mesh:
        start_under(mesh, "prlimit", "--nofile=128:128")
        with connect(mesh) as producer:
            for n in range(150):
                producer.send_bytes(f"/queue/tenant.{n}", b"kept")
        mesh.restart("a")
        consume(mesh, "/queue/tenant.*", 150)


def test_a_store_outlasts_a_time_with_no_descriptor_at_all():
    with DrivenMesh(node_settings={"store": BUSY_STORE}) as mesh, connect(mesh) as producer:
        pid = mesh.nodes["a"].process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        producer.write(send("/queue/orders", 100_000) * 3 + send("/queue/orders", 1, "receipt:r"))
        mesh.await_log("a", "the store waits for a file descriptor")
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        producer.expect("RECEIPT")
        consume(mesh, "/queue/orders", 4)


def test_a_journal_on_a_mount_whose_locks_stay_on_one_machine_is_refused(tmp_path):
    """The node is shown a table of mounts in which its folder is on NFS."""
    with DrivenMesh(down="a") as mesh:
        table = tmp_path / "mountinfo"
        script = f'mount --bind {table} /proc/$$/mountinfo && exec "$@"'
        apart = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
        table.write_text(f"30 1 0:40 / {mesh.dir.resolve()} rw - nfs files:/a rw,vers=3,nolock,local_lock=all\n")
        if subprocess.run([*apart, "true"], capture_output=True, check=False).returncode:
            pytest.skip("this user cannot mount")
        done = subprocess.run([*apart, *mesh.command("a")], capture_output=True, text=True, check=False, timeout=60)
        assert done.returncode == 1 and "mounted with nolock" in done.stderr

        table.write_text(f"30 1 0:40 / {mesh.dir.resolve()} rw - nfs4 files:/a rw,local_lock=none\n")
        start_under(mesh, *apart)
        mesh.send("a", "/queue/work", ["kept"])
        (mesh.dir / "data" / "a" / "lock").write_text("another's")
        assert mesh.nodes["a"].process.wait(PATIENCE) == 1
        assert "another process has taken it" in mesh.log("a")
