"""Logins, access rules, and input that no sound client would send."""

import contextlib

import pytest

from client import Client, Refused, texts
from mesh import Mesh
from wire import Closed, Wire, frame

pytestmark = pytest.mark.security

MIB = 1 << 20
ALL = ["sellers", "packers", "staff"]
SETTINGS = {
    "users": [
        {"name": "shop", "password": "shop-secret", "groups": ["sellers"]},
        {"name": "depot", "password": "depot-secret", "groups": ["packers"]},
        {"name": "boss", "password": "boss-secret", "groups": ALL},
    ],
    "access": [
        {"match": "queue://orders.>", "read": ["packers"], "write": ["sellers"], "admin": ALL},
        {"match": "queue://wages.>", "read": ["staff"], "write": ["staff"], "admin": ALL},
    ],
}


@pytest.fixture(scope="module")
def port():
    with Mesh(settings=SETTINGS, node_settings={"limits": {"message_size": "1MiB"}}) as mesh:
        yield mesh.nodes["a"].stomp


def login(port, user):
    return Client(port, {"login": user, "passcode": f"{user}-secret"})


def wire_login(port):
    return Wire(port).connect("login:boss", "passcode:boss-secret")


def assert_serving_and_empty(port, queue):
    """The node carries a message through the queue, and the queue held nothing else."""
    with login(port, "boss") as client:
        client.send(queue, "probe")
        client.subscribe(queue)
        assert [m.body for m in client.take(1) + client.drain(0.2)] == [b"probe"]


# Logins


def test_without_users_a_loopback_listener_takes_any_login(node):
    with Client(node.stomp, {"login": "admin", "passcode": "admin"}) as client:
        assert client.connected.cmd == "CONNECTED"


@pytest.mark.parametrize(
    "credentials",
    [
        pytest.param(["login:shop", "passcode:depot-secret"], id="wrong password"),
        pytest.param(["login:admin", "passcode:admin"], id="unknown user"),
        pytest.param([], id="none"),
    ],
)
def test_a_bad_login_gets_an_error_and_a_hang_up(port, credentials):
    with Wire(port) as wire:
        wire.write(frame("CONNECT", "accept-version:1.2", "host:localhost", *credentials))
        wire.expect("ERROR")
        assert wire.hangs_up()


def test_nothing_is_sent_without_a_login(port, name):
    with Wire(port) as wire:
        assert wire.is_turned_away(frame("SEND", f"destination:/queue/orders.{name}", "receipt:1"))
    assert_serving_and_empty(port, f"/queue/orders.{name}")


# Access rules


def test_a_writer_reaches_a_reader(port, name):
    with login(port, "shop") as shop, login(port, "depot") as depot:
        shop.send(f"/queue/orders.{name}", "two crates")
        depot.subscribe(f"/queue/orders.{name}")
        assert texts(depot.take(1)) == ["two crates"]


def test_a_reader_may_not_write(port, name):
    with login(port, "depot") as depot, pytest.raises(Refused):
        depot.send(f"/queue/orders.{name}", "forged")
    assert_serving_and_empty(port, f"/queue/orders.{name}")


def test_a_writer_may_not_read(port, name):
    with login(port, "shop") as shop, pytest.raises(Refused):
        shop.subscribe(f"/queue/orders.{name}")


def test_what_no_rule_covers_is_closed(port, name):
    with login(port, "boss") as boss, pytest.raises(Refused):
        boss.send(f"/topic/orders.{name}", "the rule is for queues")


def test_a_wildcard_reads_nothing_that_its_user_may_not(port, name):
    with login(port, "boss") as boss, login(port, "depot") as depot:
        boss.send(f"/queue/wages.{name}", "private")
        with contextlib.suppress(Refused):
            depot.subscribe(f"/queue/*.{name}")
        assert depot.receive(1) is None
        boss.subscribe(f"/queue/wages.{name}")
        assert texts(boss.take(1)) == ["private"]


# Bad input


def test_garbage_is_turned_away(port, name):
    with Wire(port) as wire:
        assert wire.is_turned_away(bytes(range(255, -1, -1)) * 4 + b"\n\n\0", 65)
    assert_serving_and_empty(port, f"/queue/orders.{name}")


def test_an_endless_header_is_turned_away(port, name):
    with Wire(port) as wire:
        assert wire.is_turned_away(b"CONNECT\nlogin:" + b"x" * 16 * MIB, 15)
    assert_serving_and_empty(port, f"/queue/orders.{name}")


@pytest.mark.parametrize("length", ["2000000000", "99999999999999999999", "-1"])
def test_an_absurd_content_length_is_turned_away(port, name, length):
    with wire_login(port) as wire:
        bad = frame("SEND", f"destination:/queue/orders.{name}", f"content-length:{length}", "receipt:1", body=b"x")
        assert wire.is_turned_away(bad)
    assert_serving_and_empty(port, f"/queue/orders.{name}")


def test_message_size_is_a_limit(port, name):
    with wire_login(port) as wire:
        wire.send_bytes(f"/queue/orders.{name}.fits", bytes(MIB // 2))
        headers = [f"destination:/queue/orders.{name}", f"content-length:{2 * MIB}", "receipt:1"]
        assert wire.is_turned_away(frame("SEND", *headers, body=bytes(2 * MIB)))
    assert_serving_and_empty(port, f"/queue/orders.{name}")


def test_a_frame_cut_short_is_not_delivered(port, name):
    with wire_login(port) as wire:
        wire.write(frame("SEND", f"destination:/queue/orders.{name}", body=b"half a mess")[:-1])
    assert_serving_and_empty(port, f"/queue/orders.{name}")


def test_a_very_deep_selector_does_not_end_the_node(port, name):
    selector = "(" * 4000 + "a = 1" + ")" * 4000
    with wire_login(port) as wire, contextlib.suppress(Closed):
        wire.write(frame("SUBSCRIBE", f"destination:/queue/orders.{name}", "id:1", f"selector:{selector}", "receipt:1"))
        assert wire.read().command in ("RECEIPT", "ERROR")
    assert_serving_and_empty(port, f"/queue/orders.{name}")


def test_silent_connections_hinder_nobody_and_are_closed_within_a_minute(port, name):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(Wire(port)) for _ in range(20)]
        assert_serving_and_empty(port, f"/queue/orders.{name}")
        assert all(wire.hangs_up(65) for wire in silent)
