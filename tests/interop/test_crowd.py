"""A node with little memory serves a well-behaved client among thousands that are not."""

import contextlib
import os
import resource
import socket
import threading
import time

import pytest

from mesh import HOST, Mesh
from wire import Wire, frame

pytestmark = [pytest.mark.security, pytest.mark.ferrymq_only]

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
EACH = 1000
LOGIN = ("login:app", "passcode:pw")
CONNECT = frame("CONNECT", "accept-version:1.2", *LOGIN)
HUGE = CONNECT + frame("SEND", "destination:/queue/huge", f"content-length:{100 * MIB}")[:-1]
ROUNDS = 40


class CappedMesh(Mesh):
    def command(self, name):
        # Left to itself, the allocator reserves all of the cap at once.
        return ["env", "MIMALLOC_ARENA_RESERVE=64MiB", "prlimit", f"--data={GIB}", *super().command(name)]


def dial(stack, port, greeting):
    """With small buffers in the kernel, so that it is the node that must hold what is not read."""
    client = stack.enter_context(socket.socket())
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, KIB)
    for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
        client.setsockopt(socket.SOL_SOCKET, buffer, 16 * KIB)
    client.connect((HOST, port))
    client.sendall(greeting)
    client.setblocking(False)
    return client


def feed(clients, data):
    for client in clients:
        with contextlib.suppress(OSError):
            client.send(data)


def test_five_thousand_clients_that_idle_trickle_never_read_or_announce_huge_frames():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with CappedMesh(settings={"users": [{"name": "app", "password": "pw"}]}) as mesh, contextlib.ExitStack() as stack:
        port = mesh.nodes["a"].stomp

        def crowd(*greetings):
            return [dial(stack, port, greetings[number % len(greetings)]) for number in range(EACH)]

        idle = crowd(b"", CONNECT)
        tricklers = crowd(b"CONNECT\nlogin:", CONNECT + b"SEND\ndestination:/queue/slow\n\n")
        crowd(CONNECT + frame("SUBSCRIBE", "destination:/topic/news", "id:1"))
        crowd(HUGE, b"\x7f\xff\xff\xff\x01ActiveMQ", b"\x00\xff\xff\xff\x01ActiveMQ")
        senders = crowd(HUGE)

        def misbehave():
            while not done.wait(0.05):
                feed(tricklers, b"x")
                feed(senders, bytes(32 * KIB))

        good = stack.enter_context(Wire(port)).connect(*LOGIN)
        reader = stack.enter_context(Wire(port)).connect(*LOGIN)
        reader.call("SUBSCRIBE", "destination:/queue/good", "id:1")
        done, slowest = threading.Event(), 0.0
        thread = threading.Thread(target=misbehave)
        thread.start()
        try:
            for number in range(ROUNDS):
                start = time.monotonic()
                # In all, more than a MiB for each of those that never read.
                good.write(frame("SEND", "destination:/topic/news", body=b"n" * 8 * KIB) * 4)
                body = os.urandom(MIB if number % 20 == 19 else KIB)
                good.send_bytes("/queue/good", body)
                assert reader.expect("MESSAGE").body == body
                slowest = max(slowest, time.monotonic() - start)
                time.sleep(0.25)
            with Wire(port) as newcomer:
                newcomer.connect(*LOGIN).send_bytes("/queue/good", b"welcome")
        finally:
            done.set()
            thread.join()

        peak = mesh.memory_bytes("a")
        print(f"peak memory {peak // MIB} MiB; slowest round {slowest:.2f} s")
        assert peak < GIB // 2
        assert all(client.recv(KIB).startswith(b"CONNECTED") for client in idle[1::2])
