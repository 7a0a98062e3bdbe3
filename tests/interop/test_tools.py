"""A command does what it said, and no more."""

import contextlib
import json
import resource
import signal
import subprocess

import pytest
import yaml

from client import Refused, texts, wait_until
from mesh import FERRYMQ, HOST, free_port
from operate import Operator, fetch
from pki import ferrymq
from traffic import PATIENCE, DrivenMesh, numbered

pytestmark = [pytest.mark.operations, pytest.mark.ferrymq_only]


@pytest.fixture(scope="module")
def pair():
    with DrivenMesh(
        "a b", "a-b", settings={"destinations": [{"match": "queue://>", "redelivery": {"max": 0}}]}
    ) as mesh:
        Operator(mesh).await_mesh()
        yield mesh


def receive(mesh, name, *flags):
    return [FERRYMQ, "receive", f"queue://{name}", "--url", f"tcp://{HOST}:{mesh.nodes['a'].openwire}", *flags]


def left_in(mesh, name, count):
    with mesh.consumer("a", f"/queue/{name}") as consumer:
        return consumer.take(count, ack=True) + consumer.drain(0.3)


def depth(mesh, queue):
    return sum(holding["depth"] for holding in Operator(mesh).get("explain", destination=queue)["holdings"])


# `receive`


@pytest.mark.parametrize(
    ("flags", "lines"), [([], 1), (["--json"], 7), (["--count", "30"], 3)], ids=["bodies", "json", "count"]
)
def test_receive_into_head_consumes_only_what_was_read(pair, name, flags, lines):
    pair.send("a", f"/queue/{name}", bodies := numbered(40))
    with subprocess.Popen(receive(pair, name, *flags), stdout=subprocess.PIPE) as receiver:
        head = subprocess.Popen(["head", f"-{lines}"], stdin=receiver.stdout, stdout=subprocess.PIPE, text=True)
        receiver.stdout.close()
        shown = head.communicate(timeout=60)[0].split()
    left = left_in(pair, name, len(bodies) - lines)
    assert [json.loads(line)["body"] if "--json" in flags else line for line in shown] + texts(left) == bodies
    assert not any("redelivered" in message.headers for message in left[1:])


def test_receive_that_is_stopped_behind_a_stuck_reader_consumes_what_was_read(pair, name):
    pair.send("a", f"/queue/{name}", bodies := numbered(10))
    with subprocess.Popen(receive(pair, name), stdout=subprocess.PIPE, bufsize=0) as receiver:
        shown = [receiver.stdout.readline().decode().strip() for _ in range(3)]
        receiver.terminate()
        receiver.wait(60)
    assert shown + texts(left_in(pair, name, 7)) == bodies


def test_receive_into_a_file_that_fills_up_consumes_the_whole_lines(pair, name, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (14, 14))

    pair.send("a", f"/queue/{name}", bodies := numbered(10))
    with (tmp_path / "out").open("w") as file:
        done = subprocess.run(
            receive(pair, name), stdout=file, stderr=subprocess.PIPE, preexec_fn=limit_files, check=False
        )
    assert done.returncode == 1 and b"cannot write a message" in done.stderr
    assert (tmp_path / "out").read_text().split("\n")[:-1] + texts(left_in(pair, name, 7)) == bodies


def test_receive_into_a_folder_consumes_what_it_saved_though_nobody_reads_the_names(pair, name, tmp_path):
    pair.send("a", f"/queue/{name}", bodies := numbered(5))
    with subprocess.Popen(
        receive(pair, name, "--out", tmp_path, "--timeout", "5s"), stdout=subprocess.PIPE
    ) as receiver:
        receiver.stdout.close()
    saved = [file.read_text() for file in sorted(tmp_path.iterdir())]
    assert saved and saved + texts(left_in(pair, name, len(bodies) - len(saved))) == bodies


def test_no_property_blocks_a_queue(pair, name):
    draft = {"destination": f"queue://{name}", "body": "odd", "properties": {"": "x"}}
    status, text = fetch(pair.nodes["a"], "/api/v1/messages", json.dumps(draft).encode())
    assert status == 400 and "needs a name" in text
    awkward = {"a:b\n": "\0\r", "content-length": "1", "destination": "elsewhere"}
    for properties in (awkward, dict.fromkeys(numbered(1500), "")):
        Operator(pair).post("messages", **draft | {"properties": properties})
    done = subprocess.run(receive(pair, name, "--count", "2"), capture_output=True, text=True, timeout=60, check=False)
    assert done.stdout.split() == ["odd", "odd"], done.stderr


# Limits


@pytest.mark.parametrize("route", ["messages/purge", "messages/move", "destinations/delete"])
def test_a_limit_holds_for_the_whole_mesh(pair, name, route):
    queue, operator = f"queue://{name}", Operator(pair)
    for node in "ab":
        pair.send(node, f"/queue/{name}", numbered(4, node))
    assert operator.get("messages", destination=queue, limit=5)["count"] == 5
    assert operator.get("messages", destination=queue, limit=7, dry_run="true")["count"] == 7
    assert len(operator.get("destinations", match=queue, limit=1)["rows"]) == 1
    to = {"to": f"{queue}.moved"} if route == "messages/move" else {}
    assert operator.post(route, destination=queue, limit=6, **to)["count"] == 6
    assert depth(pair, queue) == 2


def test_a_limit_on_a_retry_holds_for_the_whole_mesh(pair, name):
    for node in "ab":
        pair.send(node, f"/queue/{name}", numbered(2, node))
        with pair.consumer(node, f"/queue/{name}") as consumer:
            for message in consumer.take(2):
                consumer.nack(message)
    wait_until(lambda: depth(pair, "queue://ActiveMQ.DLQ") == 4, PATIENCE, "all are dead")
    assert Operator(pair).post("messages/retry", destination="queue://ActiveMQ.DLQ", limit=3)["count"] == 3
    assert depth(pair, f"queue://{name}") == 3


# `reload`


@pytest.mark.parametrize("key", ["subscriptions", "destinations"])
def test_a_reload_that_reports_success_has_applied_its_limits(key):
    with DrivenMesh(node_settings={"limits": {key: 8}}) as mesh:

        def reload(limits):
            mesh.topology["nodes"]["a"]["limits"] = limits
            mesh.file.write_text(yaml.safe_dump(mesh.topology, sort_keys=False))
            return Operator(mesh).attempt("reload")

        def takes_twenty():
            with contextlib.suppress(Refused), mesh.client("a") as client:
                return all(client.subscribe(f"/queue/{name}") for name in numbered(20))

        refusal = reload({key: 1000, "buffers": "64MiB", "connections": 7}).stderr
        assert "`limits.connections`, `limits.buffers`" in refusal and not takes_twenty()
        assert reload({key: 1000}).returncode == 0 and takes_twenty()


# `init`


def adjacent_ports(count):
    """The first of so many free ports in a row."""
    ports = [free_port() for _ in range(count)]
    return ports[-1] if ports[0] - ports[-1] == count - 1 else adjacent_ports(count)


@contextlib.contextmanager
def up(file):
    """Gives the URL of the file's first node."""
    url = next(iter(yaml.safe_load(file.read_text())["nodes"].values()))["listen"][0]
    process = subprocess.Popen([FERRYMQ, "up", file], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        assert any("is up" in line for line in process.stdout)
        yield url
    finally:
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=30)


def test_two_files_from_init_in_one_folder_share_no_store_and_no_authority(tmp_path):
    trial, live = tmp_path / "trial.yaml", tmp_path / "live.yaml"
    for file in (trial, live):
        assert ferrymq("init", file, "--nodes", "fra,nyc", "--first-port", adjacent_ports(10)).returncode == 0
    with up(trial) as url:
        assert ferrymq("send", "queue://orders", "a trial order", "--url", url).returncode == 0
    with up(live) as url:
        assert ferrymq("receive", "queue://orders", "--url", url, "--timeout", "1s").stdout == ""
    assert len({file.read_bytes() for file in tmp_path.rglob("ca.pem")}) == 2
