"""The SQL stores, on real PostgreSQL and MariaDB servers."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest

import databases
from client import Client, texts
from databases import PASSWORD, TABLES
from mesh import FERRYMQ, HOST, free_port
from relay import TcpRelay
from traffic import DISCONNECTED, KIB, PATIENCE, DrivenMesh, expect, noise, numbered

pytestmark = [pytest.mark.store, pytest.mark.ferrymq_only]

ROOT = Path(__file__).resolve().parents[2]
AWAY = "until the database is back"


@pytest.fixture(params=databases.KINDS)
def database(request):
    return databases.shared(request.param, free_port)


def node_on(store, name="a", **options):
    return DrivenMesh(name, node_settings={"store": store}, **options)


def refusal(store, name="a"):
    """All that a node says before it exits with 1."""
    with node_on(store, name, down=name) as mesh:
        done = subprocess.run(
            [*mesh.command(name), "--log-level=trace"], capture_output=True, text=True, check=False, timeout=120
        )
    assert done.returncode == 1, done.stderr
    assert "s3cret" not in done.stderr and quote(PASSWORD, safe="") not in done.stderr
    return done.stderr


def last_words(mesh):
    assert mesh.nodes["a"].process.wait(PATIENCE) == 1
    return mesh.log("a")


def round_trip(store):
    with node_on(store) as mesh:
        mesh.send("a", "/queue/work", ["kept"])
        mesh.restart("a")
        with mesh.consumer("a", "/queue/work") as consumer:
            assert texts(consumer.take(1, ack=True)) == ["kept"]


def test_the_conformance_suite(database):
    command = ["cargo", "test", "--locked", "--features", "planted", "--lib", "store::conformance"]
    environment = os.environ | {"FERRYMQ_TEST_DATABASE": database.url()}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    used = "SELECT COUNT(*) FROM information_schema.tables WHERE table_name LIKE 'conformance%node'"
    assert int(database.sql(used)[0]) > 30, "the suite did not run on the database"


def test_the_stored_sample_of_schema_1_opens(database):
    database.sql((ROOT / "tests" / "samples" / "sql-v1" / f"{database.scheme}.sql").read_text())
    for table in TABLES:
        database.allow_guest(f"sample_{table}")
    with node_on(database.store(url=database.url(user="guest"), table_prefix="sample_")) as mesh:
        seen, fresh = mesh.consumer("a", "/queue/work").take(2)
        assert (seen.body, seen.headers["redelivered"], seen.headers["city"]) == (b"seen", "true", "Köln")
        assert (fresh.body, fresh.headers.get("redelivered")) == (b"\0\xff", None)
        for subscriber in ("one", "two"):
            assert texts(mesh.consumer("a", "/topic/news", durable=subscriber).take(1)) == ["shared"]


def test_consumed_messages_leave_no_row_behind(database):
    store = database.store()
    rows = " UNION ALL ".join(f"SELECT COUNT(*) FROM {store['table_prefix']}{table}" for table in ("places", "bodies"))
    with node_on(store) as mesh:
        for subscriber in ("one", "two"):
            mesh.consumer("a", "/topic/news", durable=subscriber).close()
        mesh.send("a", "/topic/news", ["shared"])
        assert database.sql(rows) == ["2", "1"]
        for subscriber, left in (("one", ["1", "1"]), ("two", ["0", "0"])):
            mesh.consumer("a", "/topic/news", durable=subscriber).take(1, ack=True)
            assert database.sql(rows) == left


def test_a_node_moves_from_a_journal_to_the_database_and_back(database, tmp_path):
    bodies = [*numbered(50), *noise(1, 700 * KIB)]
    with node_on({}) as first, node_on(database.store(), down="a") as second, node_on({}, down="a") as third:
        first.send("a", "/queue/work", bodies)
        first.kill("a")
        for source, target in ((first, second), (second, third)):
            export = tmp_path / source.dir.name
            subprocess.run([FERRYMQ, "store", "export", source.file, "--to", export], check=True)
            subprocess.run([FERRYMQ, "store", "import", target.file, "--from", export], check=True)
        assert "51 messages" in subprocess.check_output([FERRYMQ, "store", "verify", second.file], text=True)
        assert "queue://work" in subprocess.check_output([FERRYMQ, "store", "inspect", second.file], text=True)
        for mesh in (second, third):
            mesh.start("a")
            expect(bodies, mesh.consumer("a", "/queue/work"))


def test_a_user_who_may_make_no_table_runs_on_the_printed_schema(database):
    store = database.store(url=database.url(user="guest"))
    assert "ferrymq store schema" in refusal(store)
    with node_on(store, down="a") as mesh:
        database.sql(subprocess.check_output([FERRYMQ, "store", "schema", mesh.file], text=True))
    for table in TABLES:
        database.allow_guest(store["table_prefix"] + table)
    round_trip(store)


def test_a_store_of_another_node_or_a_newer_version_is_refused_untouched(database):
    store = database.store()
    table = f"{store['table_prefix']}node"
    with node_on(store):
        assert "belongs to node a, not to b" in refusal(store, "b")
    before = database.sql(f"SELECT name, epoch, batch FROM {table}")
    assert "belongs to node a, not to b" in refusal(store, "b")
    database.sql(f"UPDATE {table} SET version = 2")
    assert "schema has version 2" in refusal(store)
    assert database.sql(f"SELECT name, epoch, batch FROM {table}") == before


def test_a_failed_login_is_named_without_the_password(database):
    assert f"mq@{HOST}:{database.port}/mq" in refusal(database.store(url=database.url(password="s3cret, but wrong")))
    assert "absent" in refusal(database.store(url=database.url().removesuffix("mq") + "absent"))


def test_a_password_of_its_own_and_a_unix_socket(database):
    round_trip(database.store(url=f"{database.scheme}://mq@/mq?socket={database.socket}", password=PASSWORD))


def test_a_password_in_a_file(database, tmp_path):
    file = tmp_path / "password"
    store = database.store(url=f"{database.scheme}://mq@{HOST}:{database.port}/mq", password={"file": str(file)})
    assert f"cannot read {file}" in refusal(store)
    file.write_text(f"{PASSWORD}\n")
    round_trip(store)


def test_tls_verifies_the_server_and_proves_the_node(database):
    def store(options, **login):
        return database.store(url=database.url(options.replace("=./", f"={database.dir}/"), **login))

    database.demand_certificate()
    round_trip(store("sslrootcert=./ca.pem&sslcert=./client.pem&sslkey=./client.key", user="certified"))
    assert "certified" in refusal(store("sslrootcert=./ca.pem", user="certified"))
    assert "TLS failed" in refusal(store("sslrootcert=./stranger.pem"))
    assert "TLS failed" in refusal(store("sslmode=require"))
    assert "TLS failed" in refusal(store("sslrootcert=./ca.pem", server=f"localhost:{database.port}"))
    assert "absent.pem" in refusal(store("sslrootcert=./absent.pem"))


@pytest.mark.parametrize("crash", [False, True], ids=["stop", "crash"])
def test_nothing_is_confirmed_while_the_database_is_away_and_all_goes_on_after(database, crash):
    with node_on(database.store()) as mesh, ThreadPoolExecutor() as pool:
        client = mesh.client("a")
        client.send("/queue/work", "before")
        with database.down(crash=crash):
            sending = pool.submit(client.send, "/queue/work", "during", seconds=120)
            mesh.await_log("a", AWAY)
            with pytest.raises(TimeoutError):
                sending.result(2)
        sending.result()
        assert "s3cret" not in mesh.log("a")
        mesh.restart("a")
        expect(["before", "during"], mesh.consumer("a", "/queue/work"))


def test_a_node_stops_cleanly_gives_up_or_starts_late_without_its_database(database):
    with (
        node_on(database.store()) as patient,
        node_on(database.store(max_outage="1s")) as impatient,
        ThreadPoolExecutor() as pool,
    ):
        impatient.send("a", "/queue/work", ["it is running"])
        client = patient.client("a")
        with database.down():
            assert "max_outage" in last_words(impatient)
            client.connection.send("/queue/work", "unconfirmed", persistent="true")
            assert patient.kill("a", signal.SIGTERM) == 0
            starting = pool.submit(patient.start, "a")
            patient.await_log("a", "waiting to start")
        starting.result()


class Trap(TcpRelay):
    """Breaks the connection that carries `bait` to the database: before it gets there, or before its answer is back."""

    def __init__(self, target, bait, arrives):
        super().__init__(free_port(), target)
        self.bait, self._arrives, self._sprung = bait, arrives, None

    def _pump(self, source, end, sink):
        try:
            while (data := source.recv(1 << 20)) and source is not self._sprung:
                if self.bait and self.bait in data:
                    self.bait, self._sprung = None, sink
                    if not self._arrives:
                        break
                sink.sendall(data)
        except OSError:
            pass
        self.cut()
        self.heal()


@pytest.mark.parametrize("committed", [True, False])
def test_a_commit_whose_answer_was_lost_takes_effect_once(database, committed):
    trap = Trap(database.port, b"in doubt".hex().encode(), committed)
    bodies = ["before", "in doubt", "after"]
    try:
        with node_on(database.store(url=database.url(server=f"{HOST}:{trap.port}"))) as mesh:
            mesh.send("a", "/queue/work", bodies)
            assert trap.bait is None
            mesh.restart("a")
            assert texts(expect(bodies, mesh.consumer("a", "/queue/work"))) == bodies
    finally:
        trap.close()


@pytest.mark.parametrize(
    ("meddling", "cause"),
    [
        ("UPDATE {}node SET epoch = epoch + 1", "another process has taken over"),
        ("UPDATE {}node SET batch = 1", "lost commits"),
        ("DROP TABLE {}bodies", "bodies"),
    ],
    ids=["epoch", "rollback", "table"],
)
def test_a_batch_that_finds_the_store_changed_is_neither_stored_nor_confirmed(database, meddling, cause):
    store = database.store()
    with node_on(store) as mesh, Client(mesh.nodes["a"].stomp) as client:
        client.send("/queue/work", "before")
        database.sql(meddling.format(store["table_prefix"]))
        with pytest.raises(DISCONNECTED):
            client.send("/queue/work", "too late")
        assert cause in last_words(mesh)
    assert database.sql(f"SELECT COUNT(*) FROM {store['table_prefix']}places") == ["1"]


def test_a_damaged_message_stops_the_node_and_names_its_row(database):
    store = database.store()
    with node_on(store) as mesh:
        mesh.send("a", "/queue/work", ["sound"])
        mesh.kill("a")
        database.sql(f"UPDATE {store['table_prefix']}bodies SET data = 'rotten'")
        # The node may find the damage before it has served anyone.
        with contextlib.suppress(RuntimeError, *DISCONNECTED):
            mesh.start("a")
            mesh.consumer("a", "/queue/work")
        assert f"of {store['table_prefix']}bodies cannot be read" in last_words(mesh)
