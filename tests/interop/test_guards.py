"""A file that says nothing more is safe: the admin port, compressed bodies, the store's files and failover URLs."""

import contextlib
import os
import re
import stat
import time
import urllib.error
import urllib.request
import zlib
from base64 import b64encode

import pytest
import yaml

from callers import BareOpenWire, login, users
from client import texts, wait_until
from mesh import HOST, Mesh, free_port
from operate import Operator
from pki import Pki, ferrymq
from traffic import MIB, DrivenMesh

pytestmark = [pytest.mark.security, pytest.mark.ferrymq_only]


def ask(node, path, body=None, user="", **headers):
    """The status of one request to the admin port."""
    if user:
        headers["authorization"] = "Basic " + b64encode(f"{user}:s3cret-{user}".encode()).decode()
    headers["content-type"] = "application/json"
    request = urllib.request.Request(f"http://{HOST}:{node.admin}{path}", body and body.encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as answer:
            return answer.status
    except urllib.error.HTTPError as answer:
        return answer.code


# Rights


def test_a_user_whom_no_rule_makes_an_administrator_administers_nothing():
    with DrivenMesh(settings={"users": users("shop", "depot"), "anonymous": True}) as mesh:
        node, depot = mesh.nodes["a"], mesh.client("a", login("depot"))
        depot.send("/queue/orders", "kept")
        for path, body in (
            ("messages/purge", '{"destination": "queue://orders"}'),
            ("destinations/delete", '{"destination": "queue://orders"}'),
            ("nodes/drain", '{"node": "a"}'),
            ("nodes/reload", "{}"),
            ("messages?destination=queue://orders", None),
        ):
            assert ask(node, f"/api/v1/{path}", body, "shop") == 403, path
        for user in ("shop", ""):
            with BareOpenWire(node.openwire, f"ID:{user}", user) as client:
                # A DestinationInfo that removes the queue.
                remove = b"\1\x78" + client.id + bytes([1, client.QUEUE]) + client.text("orders") + b"\1" + bytes(9)
                assert client.admitted and not client.request(8, remove)
        mesh.await_log("a", 'the user \\"anonymous\\" is no administrator')
        said = ferrymq("status", "--admin", f"{HOST}:{node.admin}", "--user", "shop", FERRYMQ_PASSWORD="s3cret-shop")
        assert "admin: [GROUP]" in said.stderr
        assert "nobody may use the admin port" in ferrymq("check", mesh.file).stdout
        depot.subscribe("/queue/orders")
        assert texts(depot.take(1)) == ["kept"]


def test_anonymous_clients_do_not_switch_off_the_admin_ports_host_check():
    """`anonymous` is about clients: a loopback admin port still refuses a site that points its own name at it."""
    with Mesh(settings={"anonymous": True}) as mesh:
        node = mesh.nodes["a"]
        assert ask(node, "/api/v1/status") == 200
        assert ask(node, "/api/v1/status", host=f"a:{node.admin}") == 200
        status = ask(node, "/api/v1/status", host=f"rebound.example:{node.admin}")
        assert 400 <= status < 500, "the port answers to another site's name"


def test_check_names_a_group_that_a_rule_has_and_no_user():
    """Where the file holds all the users, a misspelt group is an error or a warning, and not passed in silence."""
    access = [{"match": "queue://orders", "read": ["depto"], "write": ["shop"]}]
    mesh = Mesh(settings={"users": users("shop", "depot"), "access": access})
    checked = ferrymq("check", mesh.file)
    mesh.__exit__()
    assert "depto" in checked.stdout + checked.stderr


# Memory, files and addresses


def test_compressed_messages_are_inflated_within_the_nodes_limits():
    """30 clients send 30 KiB each, which inflate to 900 MiB, to a node that may use 128 MiB and 32 MiB of buffers."""
    limits = {"memory": "128MiB", "buffers": "32MiB", "message_size": "32MiB"}
    packed = zlib.compress(bytes(30 * MIB))
    with Mesh(node_settings={"limits": limits}) as mesh, contextlib.ExitStack() as stack:
        port = mesh.nodes["a"].openwire
        clients = [stack.enter_context(BareOpenWire(port, f"ID:client-{number}")) for number in range(30)]
        for client in clients:
            client.write(client.bytes_message("scans", 1, 30 * MIB, packed))
        wait_until(lambda: Operator(mesh).get("status")["messages"], 30, "the first message is taken")
        time.sleep(5)
        peak = mesh.memory_bytes("a") // MIB
    assert peak < 450, f"the node took {peak} MiB"


def test_a_compressed_body_stays_so_for_openwire_across_a_link_and_is_plain_for_stomp():
    body = b"scan " * 200_000
    with DrivenMesh("a b", "a-b") as mesh, BareOpenWire(mesh.nodes["b"].openwire, "ID:reader") as reader:
        plain = mesh.consumer("b", "/queue/plain")
        assert reader.consume(reader.QUEUE, "packed")
        with BareOpenWire(mesh.nodes["a"].openwire, "ID:writer") as writer:
            for number, queue in enumerate(("plain", "packed"), 1):
                writer.write(writer.bytes_message(queue, number, len(body), zlib.compress(body)))
            dispatch, (message,) = reader.next_of(21, seconds=30), plain.take(1)
    assert zlib.decompressobj().decompress(dispatch.partition(len(body).to_bytes(4))[2]) == body
    assert message.body == body
    assert len(dispatch) < 10_000 and "FerryMQ" not in f"{dispatch}{message.headers}"


def test_compressed_sends_that_wait_for_memory_outlast_their_connections():
    """Only one body at a time fits, and each client has gone before its turn."""
    packed = zlib.compress(bytes(2 * MIB))
    with Mesh(node_settings={"limits": {"buffers": "4MiB"}}) as mesh:
        with contextlib.ExitStack() as stack:
            port = mesh.nodes["a"].openwire
            for client in [stack.enter_context(BareOpenWire(port, f"ID:client-{number}")) for number in range(8)]:
                client.write(b"".join(client.bytes_message("scans", number, 2 * MIB, packed) for number in (1, 2, 3)))
        operator = Operator(mesh)
        wait_until(lambda: [row["depth"] for row in operator.get("status")["destinations"]] == [24], 30, "all are in")


@contextlib.contextmanager
def usual_umask():
    before = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(before)


def open_to_everyone(path):
    """The files at or below `path` that hold more than zeros, and that a user outside the owner's group can read."""
    if path.is_file():
        return [path.name] if path.stat().st_mode & stat.S_IROTH and any(path.read_bytes()) else []
    entered = path.iterdir() if path.stat().st_mode & stat.S_IXOTH else []
    return sorted(name for entry in entered for name in open_to_everyone(entry))


def test_other_users_of_the_machine_cannot_read_the_store():
    """Messages lie in the store in the clear, so it is closed to others whatever the umask, as exports and keys are."""
    with usual_umask(), DrivenMesh() as mesh:
        mesh.send("a", "/queue/payroll", ["salaries"])
        assert open_to_everyone(mesh.dir / "data" / "a") == []


def test_a_start_closes_a_store_that_was_open_to_other_users(tmp_path):
    (tmp_path / "archive").mkdir()
    (tmp_path / "archive" / "0000000001.segment").write_text("old salaries")
    with usual_umask(), DrivenMesh(node_settings={"store": {"archive": str(tmp_path / "archive")}}) as mesh:
        mesh.send("a", "/queue/payroll", ["salaries"])
        mesh.kill("a")
        folders = mesh.dir / "data" / "a", tmp_path / "archive"
        for path in [*folders, *(inner for folder in folders for inner in folder.rglob("*"))]:
            path.chmod(0o755 if path.is_dir() else 0o644)
        assert all(open_to_everyone(folder) for folder in folders)
        mesh.start("a")
        assert texts(mesh.consumer("a", "/queue/payroll").take(1)) == ["salaries"]
        assert not any(open_to_everyone(folder) for folder in folders)


def failover_addresses(tmp_path, own, other):
    """What a client of node a's TLS port is told, if a and b advertise their ports of these schemes."""
    pki = Pki(tmp_path)
    pki.issue("node")
    mesh, secure = Mesh("a b", "a-b", down="b"), {"a": free_port(), "b": free_port()}
    for name, scheme in (("a", own), ("b", other)):
        entry = mesh.topology["nodes"][name]
        entry["listen"].append(f"ssl://{HOST}:{secure[name]}")
        entry["tls"] = {"cert": pki / "node.pem", "key": pki / "node.key"}
        entry["advertise"] = entry["listen"][-1 if scheme == "ssl" else 0]
    mesh.file.write_text(yaml.safe_dump(mesh.topology))
    with mesh, BareOpenWire(secure["a"], "ID:careful", secure=True) as client:
        assert client.admitted
        return re.findall(r"(tcp|ssl)://", client.next_of(18).decode("latin-1"))


@pytest.mark.parametrize(("own", "other", "told"), [("ssl", "ssl", 2), ("ssl", "tcp", 1), ("tcp", "ssl", 0)])
def test_a_client_that_came_over_tls_is_not_told_to_fail_over_to_a_plain_port(tmp_path, own, other, told):
    """A `failover:` client adopts the addresses that it is told, and would send its password there in the clear."""
    assert failover_addresses(tmp_path, own, other) == ["ssl"] * told
