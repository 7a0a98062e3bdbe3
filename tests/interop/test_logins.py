"""Logins from hashes, from ActiveMQ's files and from a directory; their rotation; and the audit log."""

import contextlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from client import Client, Refused, texts, wait_until
from jms import Java, each_case
from mesh import HOST, Mesh, free_port
from pki import Pki, ferrymq
from slapd import BASE, directory
from wire import Wire, frame

pytestmark = [pytest.mark.security, pytest.mark.ferrymq_only]

SOURCES = Path(__file__).parent / "clients" / "security"
ACCESS = [{"match": "queue://>", "read": "packers", "write": "sellers", "admin": "packers"}]
LOCAL = [{"name": "local", "password": "s3cret-local", "groups": ["packers", "sellers"]}]


def login(mesh, user, password=None, node="a"):
    return Client(
        mesh.nodes[node].stomp, {"login": user, "passcode": f"s3cret-{user}" if password is None else password}
    )


def refusal(mesh, user, password=None):
    with pytest.raises(Refused) as refused:
        login(mesh, user, password)
    return str(refused.value)


def test_the_command_line_logs_in_against_a_hash_and_the_audit_log_tells_of_it(tmp_path):
    hashed = ferrymq("passwd", stdin="s3cret:op\n").stdout.strip()
    assert hashed.startswith("$argon2id$")
    (tmp_path / "password").write_text("s3cret:op\n")
    users = [{"name": "op", "password": hashed, "groups": "packers,sellers"}]
    with Mesh(settings={"users": users, "access": ACCESS}, node_settings={"audit": "audit.log"}) as mesh:
        node = mesh.nodes["a"]
        url, admin = ("--url", f"tcp://{HOST}:{node.stomp}"), ("--admin", f"{HOST}:{node.admin}")
        op = ("--user", "op", "--password-file", tmp_path / "password")
        assert (
            "password is wrong"
            in ferrymq("send", "queue://q", "x", *url, "--user", "op", FERRYMQ_PASSWORD=hashed).stderr
        )
        assert "may not write to topic://t" in ferrymq("send", "topic://t", "x", *url, *op).stderr
        assert ferrymq("send", "queue://q", "x", *url, FERRYMQ_USER="op", FERRYMQ_PASSWORD="s3cret:op").returncode == 0
        assert "needs a login" in ferrymq("status", *admin).stderr
        assert "queue://q" in ferrymq("status", *admin, *op).stdout
        audit = mesh.dir / "audit.log"
        wait_until(lambda: audit.read_text().count("\n") == 4, 30, "the audit log")
        entries = [json.loads(line) for line in audit.read_text().splitlines()]
        assert [(entry["event"], entry["user"]) for entry in entries] == [("refusal", "op"), ("login", "op")] * 2
        assert not any(secret in audit.read_text() + mesh.log("a") for secret in ("s3cret", "argon2"))
        ferrymq("purge", "queue://purged", "--yes", *admin, *op)
        wait_until(lambda: "queue://purged" in audit.read_text(), 30, "the destination in the audit log")


def test_changed_files_reach_open_connections_and_the_sender_is_named_across_the_mesh(tmp_path):
    users, groups = tmp_path / "users.properties", tmp_path / "groups.properties"
    users.write_text("shop=s3cret-shop\ndepot=s3cret-depot\n")
    groups.write_text("sellers=shop\npackers=depot\n")
    settings = {"logins": {"users_file": str(users), "groups_file": str(groups)}, "access": ACCESS}
    with Mesh("a b", "a-b", settings=settings) as mesh, login(mesh, "shop") as shop:

        def change(file, text, says="new users and rules are in force"):
            before = {node: mesh.log(node).count(says) for node in "ab"}
            file.write_text(text)
            wait_until(lambda: all(mesh.log(node).count(says) > before[node] for node in "ab"), 30, says)

        with login(mesh, "depot", node="b") as depot:
            depot.subscribe("/queue/q", "client-individual")
            change(users, "shop=a\nshop=b\n", "users.properties:2:1: this name is also on line 1")
            login(mesh, "shop").close()
            change(users, "shop=new\ndepot=s3cret-depot\nrelief=s3cret-relief\n")
            assert "wrong" in refusal(mesh, "shop")
            shop.send("/queue/q", "held", {"persistent": "true", "JMSXUserID": "boss"})
            assert depot.take(1)[0].headers["JMSXUserID"] == "shop"
            change(groups, "sellers=shop\npackers=relief\n")
            wait_until(lambda: not depot.connection.is_connected(), 30, "the end of a consumer without the right")
        with login(mesh, "relief") as relief:
            relief.subscribe("/queue/q")
            assert texts(relief.take(1)) == ["held"]
        change(users, "relief=s3cret-relief\n")
        wait_until(lambda: not shop.connection.is_connected(), 30, "the end of a removed user's connection")


def test_failed_logins_beyond_the_limit_are_not_checked_for_a_while():
    mesh = Mesh(settings={"users": LOCAL}, node_settings={"limits": {"failed_logins": 2}})
    with mesh, contextlib.ExitStack() as stack:
        # Fewer than the default allows, and connected beforehand so that they come at once.
        wires = [stack.enter_context(Wire(mesh.nodes["a"].stomp)) for _ in range(18)]
        for wire in wires:
            wire.write(frame("CONNECT", "accept-version:1.2", "login:local", "passcode:wrong"))
        causes = [wire.expect("ERROR").headers["message"] for wire in wires]
        checked, unchecked = (sum(text in cause for cause in causes) for text in ("password is wrong", "too many"))
        assert checked >= 2 and unchecked >= 1 and checked + unchecked == len(wires), causes

        def gets_in():
            with contextlib.suppress(Refused), login(mesh, "local"):
                return True

        wait_until(gets_in, 30, "the right password is taken again")


@each_case("Guarded", SOURCES)
def test_java(case):
    users = [*LOCAL, {"name": "shop", "password": "s3cret-shop", "groups": "sellers"}]
    with Java(SOURCES) as java, Mesh(settings={"users": users, "access": ACCESS}) as mesh:
        java.run(case, mesh)


# LDAP


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("ldap"))


@pytest.fixture(scope="module")
def urls(pki):
    with directory(pki) as urls:
        yield urls


def with_directory(pki, servers, **more):
    ldap = {"servers": servers, "ca": pki / "ca.pem", "user_base": BASE, "group_base": BASE, "timeout": "20s"}
    ldap |= {"bind_dn": f"uid=ferrymq,{BASE}", "bind_password": "s3cret-ferrymq"} | more
    return Mesh(settings={"users": LOCAL, "logins": {"ldap": ldap}, "access": ACCESS})


@pytest.mark.parametrize("scheme", ["ldap", "ldaps"])
def test_a_directory_gives_logins_and_groups(pki, urls, scheme):
    with with_directory(pki, [f"ldaps://{HOST}:{free_port()}", urls[scheme]]) as mesh, login(mesh, "depot") as depot:
        depot.subscribe("/queue/q")
        for typed, user in (("SHOP", "shop"), ("star*(x)", "star*(x)")):
            with login(mesh, typed, f"s3cret-{user}") as seller:
                seller.send("/queue/q", "x")
                assert depot.take(1)[0].headers["JMSXUserID"] == user
        with pytest.raises(Refused, match="may not write"):
            depot.send("/queue/q", "x")
        for user, password in (("shop", ""), ("shop", "x"), ("sh*", "s3cret-shop"), ("x)(uid=shop", "s3cret-shop")):
            assert "password is wrong" in refusal(mesh, user, password)
        mesh.await_log("a", "the directory refuses the password")
        assert "s3cret" not in mesh.log("a")


def test_groups_are_named_by_the_chosen_attribute(pki, urls):
    with with_directory(pki, urls["ldaps"], group_attribute="ou") as mesh, login(mesh, "depot") as depot:
        depot.send("/queue/q", "x")
        with pytest.raises(Refused, match="may not read"):
            depot.subscribe("/queue/q")


def test_a_directory_that_is_set_up_wrongly_is_named_with_the_cause(pki, urls, tmp_path):
    for fault, cause in (
        ({"ca": Pki(tmp_path, "Other") / "ca.pem"}, "was issued by another CA"),
        ({"bind_password": "x"}, "refuses `bind_dn` and `bind_password`"),
    ):
        with with_directory(pki, urls["ldaps"], **fault) as mesh:
            assert "cannot be checked now" in refusal(mesh, "shop")
            mesh.await_log("a", urls["ldaps"], cause)


def test_a_silent_directory_refuses_logins_and_stalls_nobody_else(pki):
    with socket.create_server((HOST, free_port())) as silent, ThreadPoolExecutor(20) as pool:
        silent.settimeout(60)
        with with_directory(pki, f"ldaps://{HOST}:{silent.getsockname()[1]}", timeout="8s") as mesh:
            refusals = [pool.submit(refusal, mesh, f"user{number}") for number in range(20)]
            with silent.accept()[0], login(mesh, "local") as local:
                local.send("/queue/q", "x")
                assert not any(waiting.done() for waiting in refusals)
                assert all("cannot be checked now" in waiting.result() for waiting in refusals)
            mesh.await_log("a", "no answer within 8s")


def test_a_directory_that_talks_nonsense_ends_only_the_login(pki):
    def babble():
        with contextlib.suppress(OSError), server.accept()[0] as connection:
            connection.recv(1000)
            connection.sendall(b"\x30\x05\x02\x01\x01\x78\x00")
            connection.recv(1000)

    with socket.create_server((HOST, free_port())) as server:
        threading.Thread(target=babble, daemon=True).start()
        with with_directory(pki, f"ldap://{HOST}:{server.getsockname()[1]}") as mesh:
            assert "cannot be checked now" in refusal(mesh, "shop")
            login(mesh, "local").close()


@pytest.mark.parametrize("second_node", ["a", "b"])
def test_one_users_duplicate_id_does_not_suppress_another_users_message(second_node):
    """Neither where it comes in nor where it is consumed, and a restart still catches each user's own resend."""
    users = [{"name": name, "password": f"s3cret-{name}", "groups": ["all"]} for name in ("shop", "till")]
    marked = {"persistent": "true", "_AMQ_DUPL_ID": "order-1"}
    with Mesh("a b", "a-b", settings={"users": users}) as mesh:
        for user, node, expected in [("shop", "a", 1), ("till", second_node, 1), ("shop", second_node, 0)]:
            with login(mesh, user, node=node) as producer, login(mesh, user) as consumer:
                producer.send("/queue/orders", user, marked)
                producer.send("/queue/orders", "end")
                consumer.subscribe("/queue/orders", "client-individual")
                assert texts(consumer.take(expected + 1, ack=True)) == [user] * expected + ["end"]
                consumer.call("BEGIN", {"transaction": "after the acknowledgements"})
            mesh.kill("a")
            mesh.start("a")
