"""`ferrymq bridge` between a real ActiveMQ and a node. The Java halves are in clients/bridge."""

import collections
import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from client import PERSISTENT, Client, texts, wait_until
from jms import Java, each_case
from mesh import FERRYMQ, HOST, Mesh, free_port
from operate import Operator
from pki import ferrymq
from relay import TcpRelay

pytestmark = [pytest.mark.operations, pytest.mark.ferrymq_only]

SOURCES = Path(__file__).parent / "clients" / "bridge"
PADDING = "." * 1000
# More than a bridge has under way at once, which is 500.
BACKLOG = 700


@pytest.fixture(scope="module")
def activemq():
    with Mesh(broker="activemq") as mesh:
        yield mesh


@pytest.fixture(scope="module")
def ferry():
    with Mesh(node_settings={"limits": {"message_size": "1MiB"}}) as mesh:
        yield mesh


@pytest.fixture(scope="module")
def java():
    with Java(SOURCES) as java:
        yield java


def url(mesh):
    return f"tcp://{HOST}:{mesh.nodes['a'].openwire}"


def client(mesh, headers=None):
    return Client(mesh.nodes["a"].stomp, headers)


def fill(mesh, queue, bodies):
    with client(mesh) as producer:
        for body in bodies[:-1]:
            producer.connection.send_frame("SEND", {"destination": queue} | PERSISTENT, body)
        producer.send(queue, bodies[-1], seconds=120)


def take_until(mesh, queue, last):
    with client(mesh) as consumer:
        consumer.subscribe(queue)
        bodies = []
        while last not in bodies[-1:]:
            bodies += texts(consumer.take(1, 120))
        return bodies + texts(consumer.drain())


def is_empty(mesh, name):
    status = json.loads(ferrymq("status", "--json", "--admin", f"{HOST}:{mesh.nodes['a'].admin}").stdout)
    return not any(entry["depth"] for entry in status["destinations"] if entry["name"] == f"queue://{name}")


@contextlib.contextmanager
def bridge(name, source, target):
    process = subprocess.Popen([FERRYMQ, "bridge", f"queue://{name}", "--from", source, "--to", target])
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@each_case("Bridged", SOURCES)
def test_java(java, activemq, ferry, case):
    java.run(case, activemq, ferry=ferry.nodes["a"].openwire, program=FERRYMQ)


@pytest.mark.parametrize("victim", ["source", "target", "bridge"])
@pytest.mark.parametrize("direction", ["from-activemq", "to-activemq"])
def test_a_crash_while_messages_are_stored_but_unconfirmed_loses_none(activemq, ferry, name, direction, victim):
    source, target = (activemq, ferry) if direction == "from-activemq" else (ferry, activemq)
    queue, bodies = f"/queue/{name}", [f"{number}{PADDING}" for number in range(BACKLOG)]
    with contextlib.ExitStack() as stack:
        relay = stack.enter_context(contextlib.closing(TcpRelay(free_port(), target.nodes["a"].openwire)))
        ends = name, url(source), f"tcp://{HOST}:{relay.port}"
        process = stack.enter_context(bridge(*ends))
        fill(source, queue, ["first"])
        assert take_until(target, queue, "first") == ["first"]

        relay.mute("target")
        fill(source, queue, bodies)
        wait_until(lambda: relay.bytes > 450 * len(PADDING), 60, "a window of messages has gone to the target")
        if victim == "bridge":
            process.kill()
            process.wait()
        else:
            (source if victim == "source" else target).kill("a")
        relay.cut()
        relay.heal()
        if victim == "bridge":
            process = stack.enter_context(bridge(*ends))
        else:
            (source if victim == "source" else target).start("a")

        # ActiveMQ is sure to know a resend only while it holds the first copy, as it no longer does that of "first".
        wait_until(lambda: source is activemq or is_empty(ferry, name), 120, "all have moved")
        arrived = [body for body in take_until(target, queue, bodies[-1]) if body != "first"]
        process.terminate()
        assert process.wait(60) == 0

    assert set(arrived) == set(bodies)
    # A restarted ActiveMQ sometimes sends its pages of 200 messages out of order.
    assert (direction, victim) == ("from-activemq", "source") or list(dict.fromkeys(arrived)) == bodies
    doubled = [body.rstrip(".") for body, count in collections.Counter(arrived).items() if count > 1]
    assert (direction, victim) == ("to-activemq", "bridge") or not doubled
    fill(source, queue, ["end"])
    assert take_until(source, queue, "end") == ["end"]


@pytest.mark.parametrize("size", [1_100_000, 2_000_000], ids=["body", "frame"])
def test_a_message_that_the_target_refuses_stays_and_is_named(activemq, ferry, name, size):
    queue, large = f"/queue/{name}", "x" * size
    fill(activemq, queue, ["small", large])
    done = ferrymq("bridge", f"queue://{name}", "--from", url(activemq), "--to", url(ferry))
    assert (done.returncode, done.stdout) == (1, "Moved 1 message.\n")
    assert f"of queue://{name} stays where it is" in done.stderr
    assert take_until(ferry, queue, "small") == ["small"]
    assert take_until(activemq, queue, large) == [large]


def test_each_end_gets_its_own_login(name):
    def guarded(user, **options):
        return Mesh(settings={"users": [{"name": user, "password": f"{user}-secret", "groups": ["all"]}]}, **options)

    with guarded("old", broker="activemq") as source, guarded("new") as target:
        with client(source, {"login": "old", "passcode": "old-secret"}) as producer:
            producer.send(f"/queue/{name}", "hello")
        command = ["bridge", "queue://>", "--from", url(source), "--to", url(target), "--timeout", "3s"]
        command += ["--from-user", "old", "--to-user", "new"]
        wrong = ferrymq(*command, FERRYMQ_FROM_PASSWORD="new-secret", FERRYMQ_TO_PASSWORD="new-secret")
        assert wrong.returncode == 1 and "the source" in wrong.stderr and "secret" not in wrong.stderr
        right = ferrymq(*command, FERRYMQ_FROM_PASSWORD="old-secret", FERRYMQ_TO_PASSWORD="new-secret")
        assert (right.returncode, right.stdout) == (0, "Moved 1 message.\n"), right.stderr


def test_a_copy_that_the_source_has_forwarded_is_not_forwarded_again():
    rules = [{"match": "queue://orders", "forward_to": ["queue://audit"], "keep": True}]
    with Mesh(settings={"destinations": rules}) as source, Mesh(settings={"destinations": rules}) as target:
        fill(source, "/queue/orders", ["once"])
        with bridge(">", url(source), url(target)):
            wait_until(lambda: is_empty(source, "orders") and is_empty(source, "audit"), 60, "both have moved")
        assert [take_until(target, f"/queue/{queue}", "once") for queue in ("orders", "audit")] == [["once"]] * 2


def test_what_the_source_may_have_delivered_is_flagged_at_a_node(activemq, ferry, name):
    fill(activemq, f"/queue/{name}", ["seen"])
    with client(activemq) as consumer:
        consumer.subscribe(f"/queue/{name}", "client")
        consumer.take(1)
    fill(activemq, f"/queue/{name}", ["new"])
    with bridge(name, url(activemq), url(ferry)), client(ferry) as consumer:
        consumer.subscribe(f"/queue/{name}")
        flags = {message.body: message.headers.get("redelivered") for message in consumer.take(2)}
    assert flags == {b"seen": "true", b"new": None}


def test_messages_that_show_one_id_all_come_back_from_activemq(activemq, ferry, name):
    """They reach ActiveMQ within the same few milliseconds, as one does that goes round between two bridges."""
    copies = [f"{name}.{number}" for number in range(50)]
    with client(ferry) as producer:
        producer.send(",".join(f"/queue/{copy}" for copy in copies), "twin", {})
    for copy in copies:
        Operator(ferry).post("messages/move", destination=f"queue://{copy}", to=f"queue://{name}")
    with bridge(name, url(ferry), url(activemq)):
        wait_until(lambda: is_empty(ferry, name), 60, "all have gone to ActiveMQ")
    with bridge(name, url(activemq), url(ferry)), client(ferry) as consumer:
        consumer.subscribe(f"/queue/{name}")
        consumer.take(len(copies))
