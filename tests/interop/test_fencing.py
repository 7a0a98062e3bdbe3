"""Of two processes that speak as one node, the neighbours listen to one."""

import contextlib
import time

import pytest

from client import texts, wait_until
from standby import TwinMesh, behind_a_relay
from tally import assert_once_each, collect
from traffic import PATIENCE, Orders
from wire import Wire, frame

pytestmark = [pytest.mark.store, pytest.mark.ferrymq_only]


@contextlib.contextmanager
def master_cut_off():
    """The standby serves, and the old master is still running."""
    with behind_a_relay("postgres", "a-b") as (mesh, line):
        mesh.start("twin")
        mesh.await_demand("a", "b")
        time.sleep(2)  # The master has written all that it had.
        line.cut()
        wait_until(lambda: mesh.serves("twin"), PATIENCE, "the standby takes over")
        yield mesh


def stream(mesh, node, to, seconds, burst):
    """Sends bursts of persistent messages for so long, and returns their bodies, which are all confirmed."""
    bodies, end = [], time.monotonic() + seconds
    head = ("SEND", f"destination:{to}", "persistent:true")
    with Wire(mesh.nodes[node].stomp).connect() as wire:
        while time.monotonic() < end:
            *first, last = batch = [f"m-{len(bodies) + number}" for number in range(burst)]
            wire.write(b"".join(frame(*head, body=it.encode()) for it in first))
            wire.call(*head, body=last.encode())
            bodies += batch
            time.sleep(0.005)
    return bodies


def test_a_master_that_is_cut_off_from_its_database_doubles_nothing_that_the_standby_sends():
    """Both processes dial b as node a, and each message that the standby confirms reaches b's consumer once."""
    with master_cut_off() as mesh:
        consumer = mesh.consumer("b", "/queue/orders", {"activemq.prefetchSize": "30000"})
        bodies = stream(mesh, "twin", "/queue/orders", 10, burst=5)
        mesh.kill("a")
        assert_once_each(bodies, texts(collect(consumer, len(bodies))))


def test_a_master_that_is_cut_off_from_its_database_hides_no_subscription_of_the_standby():
    """A durable subscription that b has heard of gets all that b confirms, while the old master is still running."""
    with master_cut_off() as mesh:
        subscriber = mesh.consumer("twin", "/topic/news", durable="reader")
        prober = mesh.client("b")
        wait_until(lambda: prober.send("/topic/news", "probe") or subscriber.poll(), PATIENCE, "b knows of it")
        bodies = stream(mesh, "b", "/topic/news", 8, burst=1)
        mesh.kill("a")
        assert_once_each(bodies, texts(collect(subscriber, len(bodies))))


def test_a_name_that_is_started_twice_keeps_its_first_process():
    """The second has a store of its own. It takes nothing from the first, and stops with the cause."""
    with TwinMesh(link="a-b", shared_store=False) as mesh:
        with Orders(mesh, "/queue/out", "a", "b") as out, Orders(mesh, "/queue/in", "b", "a") as back:
            out.await_deliveries()
            mesh.start("twin")
            assert mesh.nodes["twin"].process.wait(PATIENCE) == 1
            back.await_deliveries()
        assert "another process is running as node a" in mesh.log("twin")
