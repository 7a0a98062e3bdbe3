"""Two processes as one node: one serves, the other waits, and nothing is lost or doubled between them."""

from pathlib import Path

import pytest

import databases
from client import PERSISTENT, Refused, wait_until
from jms import Java
from mesh import free_port
from standby import TwinMesh
from traffic import DISCONNECTED, PATIENCE, Orders, expect, numbered

pytestmark = [pytest.mark.store, pytest.mark.ferrymq_only]


def database_of(kind):
    return None if kind == "journal" else databases.shared(kind, free_port)


@pytest.mark.parametrize(("kind", "link"), [("journal", "b-a"), ("postgres", "a-b"), ("mariadb", "b-a")])
def test_a_standby_takes_over_as_the_same_mesh_node_from_another_address(kind, link):
    with TwinMesh(database_of(kind), link) as mesh:
        mesh.start("twin")
        assert not mesh.serves("twin")
        mesh.send("a", "/queue/kept", numbered(10))
        with Orders(mesh, "/queue/out", "a twin", "b") as out, Orders(mesh, "/queue/in", "b", "a twin") as back:
            for _ in range(3):
                out.await_deliveries()
                back.await_deliveries()
                mesh.disturb("kill")
        expect(numbered(10), mesh.consumer("b", "/queue/kept"))
        assert "new store" not in mesh.log("b") and "two processes" not in mesh.log("b")


@pytest.mark.parametrize("kind", databases.KINDS)
def test_a_displaced_master_confirms_nothing_and_exits(kind):
    with TwinMesh(database_of(kind)) as mesh:
        mesh.start("twin")
        mesh.send("a", "/queue/work", ["before"])
        clients = [(mesh.client("a"), headers) for headers in (PERSISTENT, {})]
        with mesh.frozen("a"):
            with mesh.database.down():
                pass
            wait_until(lambda: mesh.serves("twin"), PATIENCE, "the standby takes over")
            mesh.send("twin", "/queue/work", ["after"])
            for client, headers in clients:
                client.connection.send("/queue/work", "too late", headers=headers | {"receipt": "late"})
        for client, _ in clients:
            with pytest.raises(Refused):
                client._reply(PATIENCE)
        mesh.await_displacement("a")
        mesh.restart("twin")
        expect(["before", "after"], mesh.consumer("twin", "/queue/work"))


def test_a_master_whose_lock_file_is_removed_makes_way():
    with TwinMesh() as mesh:
        mesh.start("twin")
        client = mesh.client("a")
        client.send("/queue/work", "before")
        with mesh.frozen("a"):
            (mesh.dir / "data" / "a" / "lock").unlink()
            wait_until(lambda: mesh.serves("twin"), PATIENCE, "the standby takes over")
        with pytest.raises(DISCONNECTED):
            client.send("/queue/work", "too late")
        assert mesh.nodes["a"].process.wait(PATIENCE) == 1
        assert "lost its lock" in mesh.log("a")
        mesh.restart("twin")
        expect(["before"], mesh.consumer("twin", "/queue/work"))


def test_a_neighbour_reports_two_processes_that_share_a_name_and_no_store():
    with TwinMesh(link="a-b", shared_store=False) as mesh:
        mesh.start("twin")
        mesh.await_log("b", "two processes are running as node a")


@pytest.fixture(scope="module")
def java():
    with Java(Path(__file__).parent / "clients" / "standby") as java:
        yield java


@pytest.mark.parametrize(
    ("kind", "fault", "rounds"),
    [
        ("journal", "kill", 20),
        ("postgres", "kill", 20),
        ("journal", "pause", 1),
        ("postgres", "pause", 2),
        ("postgres", "database", 2),
    ],
)
def test_a_java_client_on_failover_loses_and_doubles_nothing(java, kind, fault, rounds):
    with TwinMesh(database_of(kind)) as mesh:
        java.run("Takeover.aStreamOutlivesEveryFault", mesh, fault=fault, rounds=rounds)
