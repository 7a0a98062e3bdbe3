"""OpenWire beyond test_jms.py: negotiation, ActiveMQ's extensions, awkward reconnects and bad frames.

The Java halves are in clients/openwire. With RECORD=1, the samples in tests/samples/openwire are recorded anew.
"""

import contextlib
import os
import signal
import socket
import struct
import threading
from pathlib import Path

import pytest
import yaml

from client import PERSISTENT, Client
from jms import Java, each_case
from mesh import HOST, Mesh

pytestmark = [pytest.mark.jms, pytest.mark.ferrymq_only]

SOURCES = Path(__file__).parent / "clients" / "openwire"
SAMPLES = Path(__file__).parents[1] / "samples" / "openwire"
MESSAGE_SIZE = 1 << 20
RULES = [
    {"match": "queue://small.>", "memory_limit": "1MiB", "store_limit": "1MiB"},
    {"match": "topic://history.>", "history": 10},
    {"match": "topic://small.>", "memory_limit": "1MiB"},
    {"match": "topic://lossy.>", "slow_subscribers": "drop", "pending_limit": 100},
]


@pytest.fixture(scope="module")
def java():
    with Java(SOURCES) as java:
        yield java


@pytest.fixture(scope="module")
def single():
    with Mesh(settings={"destinations": RULES}, node_settings={"limits": {"message_size": "1MiB"}}) as mesh:
        yield mesh


@pytest.fixture(scope="module")
def pair():
    with Mesh("a b", "a-b") as mesh:
        yield mesh


@each_case("Negotiation", SOURCES)
def test_negotiation(java, single, case):
    java.run(case, single, message_size=MESSAGE_SIZE)


@each_case("Features", SOURCES)
def test_features(java, single, case):
    java.run(case, single)


@each_case("Containers", SOURCES)
def test_containers(java, single, case):
    java.run(case, single)


@each_case("Branches", SOURCES)
def test_branches(java, single, case):
    java.run(case, single)


@each_case("Reconnects", SOURCES)
def test_reconnects(java, single, case):
    java.run(case, single)


@each_case("AcrossNodes", SOURCES)
def test_across_nodes(java, pair, case):
    java.run(case, pair)


@contextlib.contextmanager
def tap(port):
    """A relay to a node. Yields its port, and for each connection what the client said and what it heard."""
    streams = []

    def carry(source, sink, record):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                record += data
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def serve(listener):
        with contextlib.suppress(OSError):
            while True:
                client, node = listener.accept()[0], socket.create_connection((HOST, port))
                streams.append((said := bytearray(), heard := bytearray()))
                for way in (client, node, said), (node, client, heard):
                    threading.Thread(target=carry, args=way, daemon=True).start()

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        yield listener.getsockname()[1], streams


def test_tight_encoding_and_the_cache_each_shorten_both_directions(java):
    formats = {
        "v12-tight-cached": "wireFormat.version=12",
        "v12-loose-cached": "wireFormat.tightEncodingEnabled=false",
        "v12-tight": "wireFormat.cacheEnabled=false",
        "v9-loose": "wireFormat.version=9&wireFormat.tightEncodingEnabled=false&wireFormat.cacheEnabled=false",
        "v10-compressed": "wireFormat.version=10&jms.useCompression=true",
    }
    sizes = {}
    for label, options in formats.items():
        # A node of its own, since other cases' temporary destinations would add advisories.
        with Mesh() as mesh, tap(mesh.nodes["a"].openwire) as (port, streams):
            java.run("Steps.converse", mesh, name="sample", tap=port, options=options)
        sizes[label] = [len(stream) for stream in streams[0]]
        if os.environ.get("RECORD"):
            for kind, (said, _) in zip(("jms", "xa"), streams, strict=True):
                (SAMPLES / f"{label}.{kind}").write_bytes(said)
    for plainer in "v12-loose-cached", "v12-tight":
        assert all(best + 100 < other for best, other in zip(sizes["v12-tight-cached"], sizes[plainer], strict=True))


def test_stomp_bodies_are_text_or_bytes_after_a_restart_and_a_link(java, pair, name):
    pair.start(*(node.name for node in pair.nodes.values() if not node.process))
    with Client(pair.nodes["a"].stomp) as client:
        client.send(f"/queue/{name}", b"one", PERSISTENT)
        client.send(f"/queue/{name}", "two", PERSISTENT)
        client.send(f"/queue/{name}", b"three", PERSISTENT | {"amq-msg-type": "text"})
        client.send(f"/queue/{name}", b"\0\4\0", PERSISTENT)
    pair.kill("a", signal.SIGKILL)
    java.run("Steps.receiveBytesTextTextBytes", pair, name=name)


def test_java_answers_a_stomp_request_from_another_node(java, pair, name):
    with Client(pair.nodes["a"].stomp) as client:
        client.subscribe("/temp-queue/replies")
        client.send(f"/queue/{name}", "hello", {"reply-to": "/temp-queue/replies"})
        java.run("Steps.answerOneRequest", pair, name=name)
        assert client.take(1)[0].body == b"hello from Java"


def test_nodes_that_advertise_themselves_are_found_by_a_client_that_knew_one(java):
    mesh = Mesh("a b", "a-b")
    for node in mesh.nodes.values():
        mesh.topology["nodes"][node.name]["advertise"] = f"tcp://{HOST}:{node.openwire}"
    mesh.file.write_text(yaml.safe_dump(mesh.topology))
    with mesh:
        java.run("Steps.failOverToANodeThatOnlyTheMeshNamed", mesh)


def frame(payload):
    return struct.pack(">I", len(payload)) + payload


def hello(version=12):
    return frame(b"\x01ActiveMQ" + struct.pack(">i?", version, False))


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (hello(5), "version 5 is not supported"),
        (hello() + frame(b"\xfe"), "type 254 is unknown"),
        (hello() + frame(b"\x03\0\0"), "a command is truncated"),
        (hello() + b"\x7f\xff\xff\xff", "a frame of 2147483647 bytes exceeds"),
        (hello() + b"\0\0\1\0\x03", "the stream ended 5 bytes into it"),
    ],
    ids=["old", "unknown", "truncated", "oversized", "cut"],
)
def test_a_bad_frame_closes_its_connection_with_a_logged_cause(single, name, sent, cause):
    node = single.nodes["a"]
    with socket.create_connection((HOST, node.openwire), 30) as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(65536):
            pass
    single.await_log("a", cause)
    with Client(node.stomp) as client:
        client.send(f"/queue/{name}", "the node goes on")
