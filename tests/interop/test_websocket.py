"""STOMP over WebSocket, with @stomp/stompjs, and with websocket-client where the framing matters."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import websocket
from websocket import ABNF

from client import Client
from mesh import HOST, Mesh, free_port
from pki import Pki

pytestmark = [pytest.mark.operations, pytest.mark.ferrymq_only]

LOGIN = {"login": "app", "passcode": "secret"}
USERS = {"users": [{"name": "app", "password": "secret"}]}


@pytest.fixture(scope="module")
def open_node():
    """It takes any login. Its first WebSocket port names no origin."""
    urls = [f"ws://{HOST}:{free_port()}", f"ws://{HOST}:{free_port()}"]
    with Mesh(node_settings={"listen": [urls[0], f"{urls[1]}?origin=https://app.example"]}) as mesh:
        yield mesh, *urls


def connect(url, **options):
    socket = websocket.create_connection(url, timeout=30, subprotocols=["v12.stomp"], **options)
    socket.send("CONNECT\naccept-version:1.2\nhost:/\n\n\0")
    assert socket.recv().startswith("CONNECTED\n")
    return contextlib.closing(socket)


@pytest.mark.parametrize("scheme", ["ws", "wss"])
def test_round_trip_with_stompjs(scheme, name, tmp_path):
    shutil.copytree(Path(__file__).parent / "clients" / "stompjs", tmp_path, dirs_exist_ok=True)
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=tmp_path, check=True)
    pki, url = Pki(tmp_path / "pki"), f"{scheme}://{HOST}:{free_port()}"
    pki.issue("node")
    node = {"listen": [url], "tls": {"cert": pki / "node.pem", "key": pki / "node.key"}}
    with Mesh(settings=USERS, node_settings=node) as mesh:
        command, trust = (
            ["node", "round_trip.js", f"{url}/stomp", f"/queue/{name}"],
            {"NODE_EXTRA_CA_CERTS": pki / "ca.pem"},
        )
        result = json.loads(subprocess.check_output(command, cwd=tmp_path, env=os.environ | trust, timeout=120))
        bodies = [bytes.fromhex(message["hex"]) for message in result["messages"]]
        assert bodies == ["€123".encode(), "é".encode() * 50 * 1024, b"\0\xff\n"]
        assert (result["version"], result["messages"][0]["note"]) == ("1.2", "a:b")
        with Client(mesh.nodes["a"].stomp, LOGIN) as consumer:
            consumer.subscribe(f"/queue/{name}")
            assert consumer.drain() == []


def test_input_is_one_stream_of_bytes_and_output_is_one_frame_a_message(open_node, name):
    mesh, url, _ = open_node
    head, long = f"SEND\ndestination:/queue/{name}\n", "x" * (100 << 10)
    with connect(url) as socket, Client(mesh.nodes["a"].stomp) as other:
        socket.send(f"{head}content-length:6\n\n€123\0")
        frame = f"{head}\n{long}\0"
        for start in range(0, len(frame), 16 << 10):
            socket.send(frame[start : start + (16 << 10)])
        socket.send(f"{head}\none\0{head}receipt:r\n\ntwo\0")
        assert socket.recv() == "RECEIPT\nreceipt-id:r\n\n\0"
        other.send(f"/queue/{name}", b"\xff\0\xfe")

        socket.send(f"SUBSCRIBE\nid:0\ndestination:/queue/{name}\n\n\0")
        messages = [socket.recv_data() for _ in range(5)]
        assert [kind for kind, _ in messages] == [ABNF.OPCODE_TEXT] * 4 + [ABNF.OPCODE_BINARY]
        heads, bodies = zip(*(data.split(b"\n\n", 1) for _, data in messages), strict=True)
        assert bodies == ("€123\0".encode(), f"{long}\0".encode(), b"one\0", b"two\0", b"\xff\0\xfe\0")
        assert all(head.startswith(b"MESSAGE\n") for head in heads) and b"\ncontent-length:6" in heads[0]

        socket.ping("there?")
        assert socket.recv_data(control_frame=True) == (ABNF.OPCODE_PONG, b"there?")
        socket.send("NONSENSE\n\n\0")
        assert socket.recv().startswith("ERROR\n")
        assert socket.recv_data(control_frame=True)[0] == ABNF.OPCODE_CLOSE


def test_a_strange_page_cannot_use_a_node_that_takes_any_login(open_node):
    mesh, plain, listing = open_node
    for url, origin in (plain, "https://app.example"), (listing, "https://other.example"):
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            connect(url, origin=origin)
    mesh.await_log("a", "https://other.example")
    with connect(plain, origin="http://localhost:3000"), connect(listing, origin="https://app.example"):
        pass
