"""The command line, the topology file and the admin routes."""

import json
import shutil
import signal
import subprocess
import urllib.request

import pytest
from prometheus_client import parser

from client import wait_until
from mesh import FERRYMQ, HOST, free_port
from traffic import PATIENCE, DrivenMesh, expect, numbered

pytestmark = pytest.mark.ferrymq_only

TOPOLOGY = """\
nodes:
  fra:
    address: fra.example.com:7400
  nyc:
    address: nyc.example.com:7400
links:
  - between: [fra, nyc]
"""


def ferrymq(*arguments):
    return subprocess.run([FERRYMQ, *map(str, arguments)], capture_output=True, text=True, timeout=60, check=False)


def get(node, route):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{HOST}:{node.admin}{route}", timeout=10) as answer:
        return answer.read().decode()


def link_of(node):
    [link] = json.loads(get(node, "/api/v1/status"))["links"]
    return link


@pytest.fixture
def file(tmp_path):
    return tmp_path / "mesh.yaml"


# The topology file


@pytest.mark.core
def test_check_describes_a_topology_without_certificates_or_a_network(file):
    file.write_text(TOPOLOGY)
    result = ferrymq("check", file)
    assert result.returncode == 0
    assert "fra" in result.stdout and "nyc" in result.stdout


@pytest.mark.core
@pytest.mark.parametrize(
    ("right", "wrong", "line", "named"),
    [
        pytest.param("address: nyc", "adress: nyc", 5, "adress", id="misspelt key"),
        pytest.param("[fra, nyc]", "[fra, sin]", 7, "sin", id="unknown node"),
        pytest.param("[fra, nyc]", "[fra, fra]", 7, "fra", id="link to itself"),
        pytest.param("  nyc:\n", "  fra:\n", 4, "fra", id="repeated node"),
        pytest.param("nyc.example.com:7400", "${NO_SUCH_VARIABLE}", 5, "NO_SUCH_VARIABLE", id="unset variable"),
    ],
)
def test_check_names_the_place_and_the_cause(file, right, wrong, line, named):
    file.write_text(TOPOLOGY.replace(right, wrong))
    result = ferrymq("check", file)
    assert result.returncode == 2
    assert f"mesh.yaml:{line}" in result.stderr and named in result.stderr


@pytest.mark.core
def test_an_open_listener_with_no_users_is_refused(file):
    file.write_text(f"nodes:\n  a:\n    listen: ['tcp://0.0.0.0:{free_port()}']\n    store: {{kind: memory}}\n")
    result = ferrymq("run", file, "--node", "a")
    assert result.returncode == 2
    assert "anonymous" in result.stderr


# Certificates


@pytest.mark.core
def test_certs_keeps_what_exists_and_hides_the_keys(file):
    file.write_text("certs: certs\n" + TOPOLOGY)

    def made():
        assert ferrymq("certs", file).returncode == 0
        return {path: path.read_bytes() for path in (file.parent / "certs").rglob("*") if path.is_file()}

    first = made()
    keys = [path for path, content in first.items() if b"PRIVATE KEY" in content]
    assert len(keys) >= 3 and not any(key.stat().st_mode & 0o077 for key in keys)
    assert made() == first


@pytest.mark.core
def test_a_node_with_a_certificate_from_another_ca_gets_nothing(tmp_path):
    with DrivenMesh("a b", "a-b", down="b") as mesh:
        real, mesh.file = mesh.file, shutil.copy(mesh.file, tmp_path)
        assert ferrymq("certs", mesh.file).returncode == 0
        mesh.start("b")
        stranger = mesh.consumer("b", "/queue/orders")
        mesh.send("a", "/queue/orders", numbered(5))
        assert stranger.receive(10) is None

        mesh.file = real
        mesh.restart("b")
        expect(numbered(5), mesh.consumer("b", "/queue/orders"))


# Running nodes


@pytest.mark.core
def test_the_command_line_sends_and_receives_over_two_hops():
    with DrivenMesh("a b c", "a-b b-c") as mesh:
        a, c = (f"tcp://{HOST}:{mesh.nodes[name].stomp}" for name in "ac")
        assert ferrymq("send", "queue://orders", "grüß dich", "--count", 3, "--url", a).returncode == 0
        result = ferrymq("receive", "queue://orders", "--count", 2, "--url", c)
        assert (result.returncode, result.stdout.splitlines()) == (0, ["grüß dich"] * 2)
        expect(["grüß dich"], mesh.consumer("a", "/queue/orders"))


@pytest.mark.core
def test_receive_shows_the_headers_before_the_body(node, name):
    queue = (f"queue://{name}", "--url", f"tcp://{HOST}:{node.stomp}")
    assert ferrymq("send", *queue, "two crates", "-H", "region:eu", "--priority", 7).returncode == 0
    headers, body = ferrymq("receive", *queue, "--count", 1, "--show-headers").stdout.split("\n\n")
    assert {"region:eu", "priority:7", "persistent:true"} <= set(headers.splitlines())
    assert body == "two crates\n"


@pytest.mark.core
def test_what_is_sent_as_non_persistent_does_not_outlast_a_crash():
    with DrivenMesh() as mesh:
        send = ("send", "queue://orders", "--url", f"tcp://{HOST}:{mesh.nodes['a'].stomp}")
        assert ferrymq(*send, "fleeting", "--non-persistent").returncode == 0
        assert ferrymq(*send, "lasting").returncode == 0
        assert json.loads(get(mesh.nodes["a"], "/api/v1/status"))["messages"] == 2
        mesh.restart("a")
        expect(["lasting"], mesh.consumer("a", "/queue/orders"))


@pytest.mark.core
def test_sending_to_a_node_that_is_down_fails_and_names_it():
    address = f"{HOST}:{free_port()}"
    result = ferrymq("send", "queue://orders", "hello", "--url", f"tcp://{address}")
    assert result.returncode == 1
    assert address in result.stderr


@pytest.mark.core
def test_status_follows_the_link_and_the_backlog():
    with DrivenMesh("a b", "a-b") as mesh:
        a, b = mesh.nodes.values()
        mesh.send("a", "/queue/orders", numbered(7))
        status = json.loads(ferrymq("status", "--admin", f"{HOST}:{a.admin}", "--json").stdout)
        assert {entry["name"]: entry["depth"] for entry in status["destinations"]}["queue://orders"] == 7

        expect(numbered(7), mesh.consumer("b", "/queue/orders"))
        wait_until(lambda: link_of(a)["sent"] == link_of(b)["received"] == 7, PATIENCE, "both ends count them")
        settled = {"peer": "b", "state": "up", "in_doubt": 0}
        wait_until(lambda: settled.items() <= link_of(a).items(), PATIENCE, "the link is settled")

        mesh.link("a", "b").cut()
        wait_until(lambda: link_of(a)["state"] == "down", PATIENCE, "the cut shows")


@pytest.mark.core
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_a_signal_stops_a_node_cleanly(how):
    with DrivenMesh("a b", "a-b") as mesh:
        mesh.await_demand("a", "b")
        get(mesh.nodes["a"], "/healthz")
        assert mesh.kill("a", how) == 0


@pytest.mark.operations
def test_metrics_show_a_queues_depth_whatever_its_name():
    with DrivenMesh() as mesh:
        mesh.send("a", '/queue/say "hi" {now}', numbered(37))
        families = parser.text_string_to_metric_families(get(mesh.nodes["a"], "/metrics"))
        samples = [sample for family in families for sample in family.samples]
        assert any(s.value == 37 and 'say "hi" {now}' in "".join(s.labels.values()) for s in samples)


@pytest.mark.operations
def test_a_reload_applies_a_new_rule_and_an_invalid_file_changes_nothing():
    with DrivenMesh() as mesh:
        process, billing = mesh.nodes["a"].process, mesh.consumer("a", "/queue/billing")
        rule = "destinations:\n  - {match: 'queue://events', forward_to: ['queue://billing']}\n"
        mesh.file.write_text(mesh.file.read_text() + rule)
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: mesh.send("a", "/queue/events", ["probe"]) or billing.drain(ack=True), 20, "the rule holds")

        mesh.file.write_text("nodez: [")
        process.send_signal(signal.SIGHUP)
        mesh.await_log("a", "the topology in force stays")
        expect([], billing)
        mesh.send("a", "/queue/events", ["after"])
        expect(["after"], billing)
