"""A master that cannot prove its lock has closed everything before its standby serves, and then waits its turn."""

import pytest

from client import wait_until
from operate import fetch
from standby import WAITING, behind_a_relay
from traffic import PATIENCE, expect
from wire import Wire, frame

pytestmark = [pytest.mark.store, pytest.mark.ferrymq_only]


@pytest.mark.parametrize(("kind", "fault"), [("postgres", "reset"), ("postgres", "silence"), ("mariadb", "silence")])
def test_a_master_that_is_cut_off_closes_everything_and_becomes_the_standby(kind, fault):
    with behind_a_relay(kind, "b-a") as (mesh, line), Wire(mesh.nodes["a"].stomp).connect() as client:
        mesh.start("twin")
        client.send_bytes("/queue/work", b"before")
        line.cut() if fault == "reset" else line.mute("dialler")
        wait_until(lambda: mesh.serves("twin"), PATIENCE, "the standby takes over")
        assert "stepping down" in mesh.log("a") and not mesh.serves("a")
        assert client.hangs_up()
        mesh.send("twin", "/queue/work", ["after"])
        expect(["before", "after"], mesh.consumer("b", "/queue/work"))

        line.cut()
        line.heal()
        mesh.await_log("a", WAITING)
        mesh.send("twin", "/queue/last", ["kept"])
        mesh.kill("twin")
        expect(["kept"], mesh.consumer("b", "/queue/last"))


def test_a_master_with_no_standby_keeps_its_clients_and_what_is_in_memory_through_an_outage():
    with behind_a_relay("postgres", "b-a") as (mesh, line), Wire(mesh.nodes["a"].stomp).connect() as client:
        client.call("SEND", "destination:/queue/work", body=b"in memory")
        line.cut()
        wait_until(lambda: not mesh.serves("a"), PATIENCE, "the port closes")
        mesh.await_log("b", "the link to a is down")
        wait_until(lambda: fetch(mesh.nodes["a"], "/readyz")[0] == 503, PATIENCE, "the node is not ready")
        client.write(frame("SEND", "destination:/queue/work", "receipt:r", body=b"meanwhile"))
        with pytest.raises(TimeoutError):
            client.read(1)
        line.heal()
        client.expect("RECEIPT", PATIENCE)
        wait_until(lambda: mesh.serves("a"), PATIENCE, "the port opens")
        expect(["in memory", "meanwhile"], mesh.consumer("b", "/queue/work"))
