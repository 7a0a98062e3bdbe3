"""Only the party concerned waits: a full queue, a large commit, a job or a dead letter holds up nobody else."""

import contextlib
import time

import pytest

from client import PERSISTENT, Refused, texts, wait_until
from load import NOISE, carry_out, send, subscribe, wire, work
from operate import Operator
from traffic import KIB, MIB, DrivenMesh, numbered
from wire import frame

pytestmark = [pytest.mark.semantics, pytest.mark.ferrymq_only]

FULL = {"match": "queue://full", "store_limit": "16KiB"}


def fill(mesh, queue="/queue/full"):
    """One message may overshoot a limit, so this one leaves the queue full."""
    mesh.send("a", queue, ["x" * 20 * KIB])


def depths(mesh):
    return {entry["name"]: entry["depth"] for entry in Operator(mesh).get("status")["destinations"]}


def test_a_composite_send_that_waits_for_a_full_queue_holds_up_only_its_own_producer():
    with DrivenMesh(settings={"destinations": [FULL]}) as mesh, wire(mesh) as waiter:
        fill(mesh)
        carry_out(waiter, [send(to, "persistent:true") for to in ("/queue/free,/queue/full", "/queue/free")])
        mesh.send("a", "/queue/free", ["mine"])
        assert depths(mesh)["queue://free"] == 1
        assert "queue://full is at its store_limit" in Operator(mesh).run("explain", "queue://free")
        mesh.consumer("a", "/queue/full").take(2, ack=True)
        assert texts(mesh.consumer("a", "/queue/free").take(3)) == ["mine", "x", "x"]


def test_a_commit_and_many_sends_that_wait_for_room_add_no_work_to_another_senders():
    def cost(client):
        before = work(mesh)
        for _ in range(300):
            client.call("SEND", "destination:/topic/other", body=b"x")
        return work(mesh) - before

    rules = [{"match": "queue://full.>", "store_limit": "1KiB"}]
    with DrivenMesh(settings={"destinations": rules}) as mesh, wire(mesh) as other, wire(mesh) as batch:
        queues = [f"/queue/full.{n}" for n in range(500)]
        with wire(mesh) as many:
            large = [frame("SEND", f"destination:{to}", "persistent:true", body=b"x" * KIB) for to in queues]
            staged = [send(queues[0], "persistent:true", "transaction:t")] * 10_000
            carry_out(many, large)
            carry_out(batch, [frame("BEGIN", "transaction:t"), *staged])
            usual = cost(other)
            carry_out(many, (send(to, "persistent:true") for to in queues))
            batch.write(frame("COMMIT", "transaction:t", "receipt:commit"))
            wait_until(lambda: Operator(mesh).get("status")["blocked"] == 501, 30, "the commit to wait")
            assert cost(other) < 3 * usual + NOISE


def test_a_commit_to_a_virtual_topic_with_many_groups_keeps_within_the_memory():
    """5 MB of messages for 50 groups are 250 MB of copies."""
    with DrivenMesh(node_settings={"limits": {"memory": "16MiB"}}) as mesh, wire(mesh) as producer:
        with wire(mesh) as consumer:
            carry_out(consumer, (subscribe(f"/queue/Consumer.g{n}.VirtualTopic.v", n) for n in range(50)))
            consumer.call("DISCONNECT")
        headers = ("destination:/topic/VirtualTopic.v", "persistent:true", "transaction:t")
        sends = [frame("SEND", *headers, body=b"x" * KIB)] * 5000
        with contextlib.suppress(ConnectionError):
            producer.write(b"".join([frame("BEGIN", "transaction:t"), *sends, frame("COMMIT", "transaction:t")]))
        assert "bytes in open transactions" in producer.expect("ERROR").headers["message"]
        assert mesh.memory_bytes("a") < 160 * MIB


def test_a_scheduled_job_that_cannot_be_routed_holds_up_no_later_job():
    """The first job's `forward_to` would exceed `limits.destinations`; the second needs no new destination."""
    rule = {"match": "queue://jobs", "keep": True, "forward_to": [{"to": "queue://audit", "selector": "audit = 'y'"}]}
    with DrivenMesh(settings={"destinations": [rule]}, node_settings={"limits": {"destinations": 20}}) as mesh:
        consumer = mesh.consumer("a", "/queue/jobs")
        with pytest.raises(Refused, match="destinations"), mesh.client("a") as client:
            for name in numbered(30):
                client.send(f"/queue/{name}", "uses up a destination", {})
        mesh.send("a", "/queue/jobs", ["first"], {"AMQ_SCHEDULED_DELAY": "100", "audit": "y"})
        mesh.send("a", "/queue/jobs", ["second"], {"AMQ_SCHEDULED_DELAY": "200"})
        assert texts(consumer.take(1)) == ["second"]


def test_a_drain_moves_cron_periodic_and_far_off_jobs_to_the_heir():
    schedules = {
        "yearly": {"AMQ_SCHEDULED_CRON": "0 3 1 1 *"},
        "endless": {"AMQ_SCHEDULED_DELAY": "3600000", "AMQ_SCHEDULED_PERIOD": "1000", "AMQ_SCHEDULED_REPEAT": "-1"},
        "distant": {"AMQ_SCHEDULED_DELAY": "9000000000"},
    }
    with DrivenMesh("a b", "a-b") as mesh:
        operator = Operator(mesh, "b")
        operator.await_mesh()
        for body, schedule in schedules.items():
            mesh.send("a", "/queue/reports", [body], schedule)
        operator.run("drain", "a", "--yes", "--timeout", "30s")
        mesh.kill("a")
        shown = operator.attempt("browse", "queue://reports").stdout
        assert all(body in shown for body in schedules) and shown.count("scheduled") == len(schedules), shown


@pytest.mark.parametrize("death", ["expired", "refused"])
def test_dead_letters_do_not_fill_the_node_and_none_is_lost(death):
    """Each queue, that of dead letters too, may take a quarter of the store, so a third queue still has room."""
    rules = [{"match": "queue://>", "store_limit": "512KiB", "send_timeout": "3s", "redelivery": {"max": 0}}]
    with DrivenMesh(settings={"destinations": rules}, node_settings={"limits": {"store": "2MiB"}}) as mesh:
        producer, confirmed = mesh.client("a"), 0
        consumer = mesh.consumer("a", "/queue/quotes") if death == "refused" else None
        with pytest.raises(Refused, match="queue://quotes is full"):
            while confirmed < 120:
                lifetime = {} if consumer else {"expires": str(int(time.time() * 1000) + 200)}
                producer.send("/queue/quotes", "x" * 32 * KIB, PERSISTENT | lifetime)
                confirmed += 1
                if consumer:
                    consumer.nack(*consumer.take(1))
        mesh.send("a", "/queue/orders", ["x" * 32 * KIB])
        assert depths(mesh)["queue://ActiveMQ.DLQ"] <= 16
        assert "dead-letter queue is at its store_limit" in Operator(mesh).run("explain", "queue://quotes")
        mesh.consumer("a", "/queue/ActiveMQ.DLQ").take(confirmed, ack=True)
