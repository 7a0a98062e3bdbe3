"""A database that is set up so that it cannot keep a promise is made safe, or refused by the name of the setting."""

import contextlib
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import databases
from client import wait_until
from mesh import FERRYMQ, HOST, free_port
from test_sql import node_on, refusal, round_trip
from traffic import KIB, PATIENCE, expect, noise, numbered

pytestmark = [pytest.mark.store, pytest.mark.ferrymq_only]


def server_with(kind, *options):
    """A private server of that kind, with further options."""

    class Server(databases.KINDS[kind]):
        def _server_command(self):
            return [*super()._server_command(), *options]

    return Server(free_port())


@contextlib.contextmanager
def changed(database, change, undo):
    database.sql(change)
    try:
        yield
    finally:
        database.sql(undo)


@pytest.mark.parametrize(
    ("kind", "others", "settings"),
    [
        ("postgres", [], {"fsync": "off", "full_page_writes": "off"}),
        (
            "mariadb",
            ["--log-bin=binlog"],
            {
                "sync_binlog": 0,
                "innodb_flush_log_at_trx_commit": 2,
                "innodb_doublewrite": 0,
                "innodb_flush_method": "nosync",
            },
        ),
    ],
    ids=["postgres", "mariadb"],
)
def test_a_database_that_a_power_cut_would_harm_is_refused_unless_its_storage_is_vouched_for(kind, others, settings):
    with server_with(kind, *others, *(f"--{name}={value}" for name, value in settings.items())) as server:
        said = refusal(server.store())
        assert [name for name in settings if f"{name} is " not in said] == []
        store = server.store()
        round_trip(store | {"accept_unsafe": list(settings)})
        with node_on(store, down="a") as mesh:
            subprocess.run([FERRYMQ, "store", "verify", mesh.file], check=True)


@pytest.mark.parametrize(
    ("kind", "setting", "change", "undo"),
    [
        ("postgres", "fsync", "ALTER SYSTEM SET {} = off", "ALTER SYSTEM RESET {}"),
        ("postgres", "default_transaction_read_only", "ALTER SYSTEM SET {} = on", "ALTER SYSTEM RESET {}"),
        ("mariadb", "innodb_flush_log_at_trx_commit", "SET GLOBAL {} = 0", "SET GLOBAL {} = 1"),
        ("mariadb", "read_only", "SET GLOBAL {} = 1", "SET GLOBAL {} = 0"),
    ],
)
def test_a_node_confirms_nothing_from_when_a_setting_turns_bad_until_it_is_mended(kind, setting, change, undo):
    database = databases.shared(kind, free_port)
    reload = "; SELECT pg_reload_conf()" if kind == "postgres" else ""
    with node_on(database.store()) as mesh, ThreadPoolExecutor() as pool:
        client = mesh.client("a")
        client.send("/queue/work", "before")
        with changed(database, change.format(setting) + reload, undo.format(setting) + reload):
            mesh.await_log("a", f"{setting} is ")
            sending = pool.submit(client.send, "/queue/work", "during", seconds=120)
            with pytest.raises(TimeoutError):
                sending.result(1)
        sending.result()


@pytest.mark.parametrize(
    ("kind", "change", "cause"), [("postgres", "SET UNLOGGED", "unlogged"), ("mariadb", "ENGINE = MyISAM", "myisam")]
)
def test_a_table_that_would_not_survive_a_crash_is_refused(kind, change, cause):
    database = databases.shared(kind, free_port)
    store = database.store()
    with node_on(store):
        pass
    database.sql(f"ALTER TABLE {store['table_prefix']}bodies {change}")
    said = refusal(store)
    assert cause in said and f"ALTER TABLE {store['table_prefix']}bodies" in said


def test_mariadb_s_limits_for_a_session_cut_nothing_short():
    database = databases.shared("mariadb", free_port)
    limits = {"sql_select_limit": 1, "sql_safe_updates": 1, "max_join_size": 1, "sql_mode": "''"}
    change = "SET " + ", ".join(f"GLOBAL {name} = {value}" for name, value in limits.items())
    undo = "SET " + ", ".join(f"GLOBAL {name} = DEFAULT" for name in limits)
    bodies = [*numbered(5), *noise(1, 1500 * KIB)]
    with changed(
        database, f"{change}, GLOBAL max_allowed_packet = 1048576", f"{undo}, GLOBAL max_allowed_packet = 2097152"
    ):
        with node_on(database.store()) as mesh:
            mesh.send("a", "/queue/work", bodies)
            mesh.restart("a")
            expect(bodies, mesh.consumer("a", "/queue/work"))
        database.sql("SET GLOBAL max_allowed_packet = 524288")
        assert "max_allowed_packet is 524288" in refusal(database.store())


@contextlib.contextmanager
def pgbouncer(database, *options):
    """Gives the URL of the database behind it."""
    port = free_port()
    users, settings = database.dir / f"users-{port}.txt", database.dir / f"pgbouncer-{port}.ini"
    log = database.dir / f"pgbouncer-{port}.log"
    users.write_text(f'"mq" "{databases.PASSWORD}"\n')
    own = [f"listen_addr = {HOST}", f"listen_port = {port}", "unix_socket_dir =", f"logfile = {log}"]
    login = ["auth_type = scram-sha-256", f"auth_file = {users}"]
    lines = ["[databases]", f"mq = host={HOST} port={database.port}", "[pgbouncer]", *own, *login, *options]
    settings.write_text("\n".join(lines) + "\n")
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    with subprocess.Popen([program, settings], stderr=subprocess.DEVNULL, **databases.AS_OWNER) as process:
        try:
            wait_until(lambda: log.exists() and "process up" in log.read_text(), PATIENCE, "PgBouncer starts")
            yield database.url(server=f"{HOST}:{port}")
        finally:
            process.kill()


@pytest.mark.parametrize(
    "options",
    [
        ["pool_mode = transaction"],
        ["pool_mode = transaction", "server_round_robin = 1", "min_pool_size = 3"],
        ["pool_mode = statement"],
    ],
    ids=["transaction", "round_robin", "statement"],
)
def test_a_pooler_that_shares_sessions_is_refused(options):
    database = databases.shared("postgres", free_port)
    with pgbouncer(database, *options) as url:
        for _ in range(2):
            assert "PgBouncer" in refusal(database.store(url=url))


def test_a_pooler_that_keeps_sessions_apart_is_used():
    database = databases.shared("postgres", free_port)
    with pgbouncer(database, "pool_mode = session") as url:
        round_trip(database.store(url=url))
