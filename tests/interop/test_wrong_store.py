"""A node starts on a store that is not its latest: none at all, as when a mount fails, or an older copy."""

import shutil
import signal
import time

import pytest

from client import texts, wait_until
from operate import Operator
from tally import assert_once_each, collect
from traffic import PATIENCE, DrivenMesh, numbered

pytestmark = [pytest.mark.store, pytest.mark.ferrymq_only]

JOURNAL = {"store": {}}


def hold_messages_for_a(mesh):
    """Leaves node a stopped, and node b with messages for a's durable subscription."""
    mesh.consumer("a", "/topic/news", durable="reader").close()
    mesh.await_demand("b", "a")
    mesh.kill("a", signal.SIGTERM)
    mesh.send("b", "/topic/news", bodies := numbered(50))
    return bodies


def test_one_start_on_a_missing_store_costs_no_message_that_a_neighbour_holds():
    """Node b keeps what it holds for a's durable subscription until a is back on its right store."""
    with DrivenMesh("a b", "a-b", node_settings=JOURNAL) as mesh:
        bodies = hold_messages_for_a(mesh)
        store, aside = mesh.dir / "data" / "a", mesh.dir / "unmounted"
        store.rename(aside)
        mesh.start("a")
        mesh.consumer("a", "/topic/news")
        mesh.await_log("a", "ferrymq accept-store a")
        mesh.send("b", "/topic/news", later := numbered(10, "later"))
        time.sleep(6)
        mesh.kill("a", signal.SIGTERM)
        shutil.rmtree(store)
        aside.rename(store)
        mesh.start("a")
        assert_once_each(bodies + later, texts(collect(mesh.consumer("a", "/topic/news", durable="reader"), 60)))


def test_one_command_gives_a_replaced_store_its_subscriptions_back():
    with DrivenMesh("a b", "a-b") as mesh:
        bodies, operator = hold_messages_for_a(mesh), Operator(mesh, "b")
        mesh.wipe("a")
        mesh.start("a")
        mesh.await_log("a", "ferrymq accept-store a")
        assert "accept-store a" in operator.attempt("explain", "topic://news").stdout
        assert "taken up 1 durable subscription" in operator.attempt("accept-store", "a", "--yes").stdout
        wait_until(lambda: operator.get("status")["messages"] == 0, PATIENCE, "b hands the messages over")
        assert_once_each(bodies, texts(collect(mesh.consumer("a", "/topic/news", durable="reader"), 50)))


@pytest.mark.parametrize("copied", ["stopped", "running"])
@pytest.mark.parametrize("reader", ["a", "b"])
def test_a_store_restored_from_an_older_copy_repeats_no_consumed_message_unflagged(copied, reader):
    """The mesh has seen a later state of a's store, so what comes again is flagged."""
    with DrivenMesh("a b", "a-b", node_settings=JOURNAL) as mesh:
        store, backup = mesh.dir / "data" / "a", mesh.dir / "backup"
        mesh.await_demand("a", "b")
        mesh.send("a", "/queue/payments", bodies := numbered(50))
        if copied == "stopped":
            mesh.kill("a", signal.SIGTERM)
            shutil.copytree(store, backup)
            mesh.start("a")
        else:
            with mesh.frozen("a"):
                shutil.copytree(store, backup)
        with mesh.consumer(reader, "/queue/payments") as consumer:
            consumer.take(50, ack=True)
        mesh.await_demand("a", "b")
        mesh.kill("a", signal.SIGTERM)
        shutil.rmtree(store)
        backup.rename(store)
        mesh.start("a")
        again = collect(mesh.consumer(reader, "/queue/payments"), 50)
        assert_once_each(bodies, texts(again))
        assert {message.headers.get("redelivered") for message in again} == {"true"}
