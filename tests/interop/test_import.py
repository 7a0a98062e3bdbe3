"""`ferrymq import`, `init` and `schema`, on ActiveMQ's own examples and with a real validator of JSON Schema."""

import json
import re
import subprocess
import urllib.request
from pathlib import Path

import jsonschema
import pytest
import yaml

import activemq_config
from client import Client, Refused, texts
from mesh import FERRYMQ, HOST, Mesh, free_port
from pki import ferrymq

pytestmark = [pytest.mark.operations, pytest.mark.ferrymq_only]

ROOT = Path(__file__).parents[2]
EXAMPLES = Path("/usr/share/doc/activemq/examples/conf")
INSTANCE = Path("/etc/activemq/instances-available/main/activemq.xml")
RULES = [
    {"match": "queue://orders.>", "memory_limit": "64MiB", "prioritized": True, "dead_letter": "queue://Dead"},
    {"match": "queue://retry.>", "redelivery": {"max": 3, "delay": "200ms", "backoff": 2}},
    {"match": "queue://events.in", "forward_to": ["queue://billing", "topic://audit"]},
    {"match": "topic://prices.>", "history": 10},
]
USERS = [{"name": "app", "password": 'a"b: #c', "groups": ["apps"]}]
ACCESS = [{"match": "queue://>", "read": ["apps"], "write": ["apps"], "admin": ["apps"]}]


@pytest.fixture(scope="module")
def schema():
    schema = json.loads(ferrymq("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.fixture
def imported(schema, tmp_path):
    """Imports files into tmp_path/mesh.yaml, which must pass `check` and the schema."""

    def run(*files):
        done = ferrymq("import", *files, "--out", tmp_path / "mesh.yaml", "--force")
        assert done.returncode == 0, done.stderr
        checked = ferrymq("check", tmp_path / "mesh.yaml")
        assert checked.returncode == 0, checked.stderr
        topology = yaml.safe_load((tmp_path / "mesh.yaml").read_text())
        schema.validate(topology)
        return topology, done.stderr

    return run


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Slim images tell dpkg to leave /usr/share/doc out, so the package may have to be unpacked."""
    if (EXAMPLES / "activemq-demo.xml").exists():
        return EXAMPLES
    folder = tmp_path_factory.mktemp("debian")
    subprocess.run(["apt-get", "download", "-qq", "activemq"], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder], check=True)
    return folder / EXAMPLES.relative_to("/")


def generated(tmp_path, *arguments, **options):
    """The files that the cases give to ActiveMQ for such a mesh, and that mesh, never started."""
    mesh = Mesh(*arguments, broker="activemq", **options)
    mesh.__exit__()
    for name in mesh.nodes:
        activemq_config.command(mesh.topology, name, tmp_path)
    return mesh, [tmp_path / f"{name}.xml" for name in mesh.nodes]


def test_each_of_debians_examples_imports_and_every_note_points_at_what_it_names(imported, examples):
    files = [*sorted(examples.glob("activemq*.xml")), INSTANCE]
    assert len(files) >= 15
    for file in files:
        topology, notes = imported(file)
        assert len(topology["nodes"]) == 1
        lines = file.read_text().splitlines()
        for line, column, name in re.findall(rf"{file}:(\d+):(\d+): (?:<|`(?=\w+` of))(\w+)", notes):
            assert lines[int(line) - 1][int(column) - 1 :].lstrip("<").startswith(name)
    assert len(imported(*files)[0]["nodes"]) == len(files)


def test_debians_networks_become_linked_nodes(imported, examples):
    static, _ = imported(*sorted(examples.glob("activemq-static-network-*.xml")))
    assert static["links"] == [{"between": ["static-broker2", "static-broker1"]}]
    dynamic, notes = imported(*sorted(examples.glob("activemq-dynamic-network-*.xml")))
    assert dynamic["links"] == [{"between": ["dynamic-broker1", "dynamic-broker2"]}]
    assert "there is no discovery" in notes


@pytest.mark.parametrize("relays", [False, True], ids=["direct", "through-relays"])
def test_a_topology_that_was_written_as_xml_comes_back(imported, tmp_path, relays):
    filters = {"a-b": {"exclude": ["queue://private.>"]}, "c>a": {"include": ["queue://results.>", "topic://news"]}}
    mesh, files = generated(
        tmp_path,
        "a b c",
        "a-b b-c c>a",
        settings={"destinations": RULES, "users": USERS, "access": ACCESS},
        node_settings={"limits": {"memory": "256MiB", "message_size": "1MiB"}, "store": {"sync": "never"}},
        link_settings=filters,
        relays=relays,
    )
    topology, notes = imported(*files)
    assert "Not carried over\n" not in notes
    links = [{key: value for key, value in link.items() if key != "dial"} for link in mesh.topology["links"]]
    assert sorted(topology["links"], key=str) == sorted(links, key=str)
    # The file has a bare <virtualTopic/>, which makes every topic virtual.
    all_virtual = {"match": "topic://>", "virtual": {}}
    assert sorted(topology["destinations"], key=str) == sorted([*RULES, all_virtual], key=str)
    assert topology["users"] == [USERS[0] | {"groups": ["apps", "everyone"]}]
    assert topology["access"][0] == ACCESS[0]
    for name, node in mesh.topology["nodes"].items():
        assert all(topology["nodes"][name][key] == node[key] for key in ("listen", "limits"))
        assert topology["nodes"][name]["store"]["sync"] == "never"


def carries_a_message(file, first, last, admin):
    with subprocess.Popen([FERRYMQ, "up", file], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("is up" in line for line in process.stdout)
            with Client(first) as producer, Client(last) as consumer:
                producer.send("/queue/hello", "hello")
                consumer.subscribe("/queue/hello")
                assert texts(consumer.take(1, 60)) == ["hello"]
            assert urllib.request.urlopen(f"http://{admin}/healthz", timeout=30).status == 200
        finally:
            process.terminate()


def with_free_ports(file):
    """Gives every address a port that is free, and returns the topology."""
    file.write_text(re.sub(rf"{HOST}:\d+", lambda _: f"{HOST}:{free_port()}", file.read_text()))
    return yaml.safe_load(file.read_text())


@pytest.mark.parametrize("origin", ["import", "init"])
def test_up_runs_what_was_written(imported, schema, tmp_path, origin):
    file = tmp_path / "mesh.yaml"
    if origin == "import":
        imported(*generated(tmp_path, "a b c", "a-b b-c", relays=False)[1])
    else:
        assert ferrymq("init", file).returncode == 0
    topology = with_free_ports(file)
    schema.validate(topology)
    first, _, last = topology["nodes"].values()
    carries_a_message(file, *(int(node["listen"][1].split(":")[-1]) for node in (first, last)), last["admin"])


def test_the_schema_takes_every_example_and_finds_mistakes(schema):
    files = [*(ROOT / "topologies").glob("*.yaml"), *(ROOT / "deploy").glob("*.yaml")]
    pages = [page.read_text() for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))]
    blocks = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    examples = [yaml.safe_load(text) for text in [*(file.read_text() for file in files), *blocks]]
    topologies = [example for example in examples if "nodes" in example]
    assert len(topologies) > len(files) >= 4
    for topology in topologies:
        schema.validate(topology)
    for node in {"adress": "a:1"}, {"store": {"kind": "disk"}}, {"limits": {"memory": "much"}}, {"anonymous": "ja"}:
        assert not schema.is_valid({"nodes": {"a": node}})


def test_import_and_check_name_a_file_that_would_stop_a_node(imported, tmp_path):
    user = '<authenticationUser username="app" password="ENC(abc)"/>'
    plugin = f"<simpleAuthenticationPlugin><users>{user}</users></simpleAuthenticationPlugin>"
    (tmp_path / "a.xml").write_text(f'<broker brokerName="a"><plugins>{plugin}</plugins></broker>')
    secret = tmp_path / "secrets" / "user-app"
    complaint = f"node a: cannot read {secret}"
    assert complaint in imported(tmp_path / "a.xml")[1]
    assert complaint in ferrymq("check", tmp_path / "mesh.yaml").stdout
    secret.parent.mkdir()
    secret.write_text("s3cret")
    assert "would stop a node" not in ferrymq("check", tmp_path / "mesh.yaml").stdout


def test_users_and_rights_hold_only_on_their_nodes():
    users = [{"name": name, "password": "s3cret", "groups": ["apps"]} for name in ("local", "roaming")]
    users[0]["nodes"] = ["a"]
    access = [{"match": "queue://all", "write": ["apps"]}, {"match": "queue://own", "write": ["apps"], "nodes": ["a"]}]

    def may_send(node, user, queue):
        try:
            with Client(mesh.nodes[node].stomp, {"login": user, "passcode": "s3cret"}) as client:
                client.send(f"/queue/{queue}", "hello")
        except Refused:
            return False
        return True

    with Mesh("a b", "", settings={"users": users, "access": access}) as mesh:
        assert may_send("a", "local", "own") and may_send("b", "roaming", "all")
        assert not may_send("b", "local", "all")
        assert not may_send("b", "roaming", "own")
