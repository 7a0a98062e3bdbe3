"""Private PostgreSQL and MariaDB servers, each in a temporary folder and on a loopback port, with TLS on offer."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

HOST = "127.0.0.1"
PASSWORD = "s3cret/p@ss:word"
TABLES = ("node", "places", "bodies", "records")

# PostgreSQL refuses to run as root.
AS_OWNER: dict[str, Any] = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}


class Database(ABC):
    """Has the database `mq`, whose user `mq` may make tables, and the user `guest`, who may only log in."""

    scheme: str
    stop_signal: signal.Signals
    crash_signal: signal.Signals

    def __init__(self, port: int) -> None:
        self.port = port
        self.dir = Path(tempfile.mkdtemp(prefix="database-"))
        self.socket = self.dir / f".s.PGSQL.{port}"
        self._server: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _install(self) -> None: ...

    @abstractmethod
    def _server_command(self) -> list[str]: ...

    @abstractmethod
    def _client_command(self, database: str | None) -> list[str]:
        """Runs the statements on its standard input as the administrator."""

    @abstractmethod
    def _make_users(self) -> None: ...

    @abstractmethod
    def allow_guest(self, table: str) -> None:
        """Lets `guest` read and write a table."""

    @abstractmethod
    def demand_certificate(self) -> None:
        """Makes the user `certified`, who needs TLS and the certificate `client.pem`."""

    def __enter__(self) -> Self:
        try:
            if AS_OWNER:
                shutil.chown(self.dir, AS_OWNER["user"], AS_OWNER["group"])
            self._make_certificates()
            self._install()
            self.start()
            self._make_users()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(crash=True)
        shutil.rmtree(self.dir, ignore_errors=True)

    def _run(self, command: list[str], script: str = "") -> str:
        done = subprocess.run(
            command, cwd=self.dir, input=script, capture_output=True, text=True, check=False, **AS_OWNER
        )
        assert done.returncode == 0, f"{command[0]}: {done.stdout}{done.stderr}"
        return str(done.stdout)

    def _make_certificates(self) -> None:
        def make(name: str, subject: str, *options: str) -> None:
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
            self._run(["openssl", "req", "-x509", *key, "-out", f"{name}.pem", "-subj", f"/CN={subject}", *options])

        issued = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        make("ca", "authority")
        make("stranger", "another authority")
        make("server", "server", *issued, "-addext", f"subjectAltName=IP:{HOST}")
        make("client", "certified", *issued)

    def start(self) -> None:
        with open(self.dir / "log", "ab") as log:
            self._server = subprocess.Popen(self._server_command(), cwd=self.dir, stdout=log, stderr=log, **AS_OWNER)
        deadline = time.monotonic() + 120
        while self._server.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(AssertionError):
                self.sql("SELECT 1", None)
                return
            time.sleep(0.1)
        raise RuntimeError(f"the database did not start:\n{(self.dir / 'log').read_text()[-3000:]}")

    def stop(self, *, crash: bool = False) -> None:
        server, self._server = self._server, None
        if server:
            server.send_signal(self.crash_signal if crash else self.stop_signal)
            server.wait(120)

    @contextlib.contextmanager
    def down(self, *, crash: bool = False) -> Iterator[None]:
        self.stop(crash=crash)
        try:
            yield
        finally:
            self.start()

    def sql(self, script: str, database: str | None = "mq") -> list[str]:
        """The rows of the answer, with a tab between columns."""
        return self._run(self._client_command(database), script).splitlines()

    def url(self, options: str = "", *, user: str = "mq", password: str = PASSWORD, server: str = "") -> str:
        login = f"{user}:{quote(password, safe='')}"
        return f"{self.scheme}://{login}@{server or f'{HOST}:{self.port}'}/mq{'?' if options else ''}{options}"

    def store(self, **keys: Any) -> dict[str, Any]:
        """A node's `store`, with tables of its own."""
        return {"kind": "sql", "url": self.url(), "table_prefix": f"t{uuid.uuid4().hex[:12]}_"} | keys

    def drop(self, prefix: str) -> None:
        self.sql(f"DROP TABLE IF EXISTS {', '.join(prefix + table for table in TABLES)}")


class Postgres(Database):
    scheme = "postgres"
    stop_signal = signal.SIGINT
    crash_signal = signal.SIGQUIT

    @staticmethod
    def _program(name: str) -> str:
        """Debian keeps the server's programs off the path."""
        return str(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name))

    def _install(self) -> None:
        self._run([self._program("initdb"), "--pgdata=data", "--username=admin", "--no-sync", "--no-locale"])
        rules = ["local all admin trust", "local all all scram-sha-256", "hostssl all certified all cert"]
        (self.dir / "data" / "pg_hba.conf").write_text("\n".join([*rules, "host all all all scram-sha-256\n"]))

    def _server_command(self) -> list[str]:
        files = {"ssl_cert_file": "server.pem", "ssl_key_file": "server.key", "ssl_ca_file": "ca.pem"}
        tls = [f"--{setting}={self.dir / file}" for setting, file in files.items()]
        places = ["-D", "data", "-h", HOST, "-p", str(self.port), "-k", str(self.dir)]
        return [self._program("postgres"), *places, "--ssl=on", *tls]

    def _client_command(self, database: str | None) -> list[str]:
        place = ["-h", str(self.dir), "-p", str(self.port), "-U", "admin", "-d", database or "postgres"]
        return [self._program("psql"), *place, "-XqAt", "-F", "\t", "-v", "ON_ERROR_STOP=1"]

    def _make_users(self) -> None:
        users = "".join(f"CREATE USER {user} PASSWORD '{PASSWORD}';" for user in ("mq", "guest"))
        self.sql(users + "CREATE DATABASE mq OWNER mq", None)
        self.sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT CREATE ON SCHEMA public TO mq")

    def allow_guest(self, table: str) -> None:
        self.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO guest")

    def demand_certificate(self) -> None:
        self.sql("CREATE USER certified IN ROLE mq")


class Mariadb(Database):
    scheme = "mysql"
    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL

    def _options(self) -> list[str]:
        return ["--no-defaults", f"--datadir={self.dir / 'data'}", f"--tmpdir={self.dir}", "--innodb-log-file-size=32M"]

    def _install(self) -> None:
        self._run(
            ["mariadb-install-db", *self._options(), "--auth-root-authentication-method=normal", "--skip-test-db"]
        )

    def _server_command(self) -> list[str]:
        files = {"ssl-cert": "server.pem", "ssl-key": "server.key", "ssl-ca": "ca.pem"}
        tls = [f"--{setting}={self.dir / file}" for setting, file in files.items()]
        places = [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={self.socket}"]
        program = shutil.which("mariadbd") or "/usr/sbin/mariadbd"
        return [program, *self._options(), *places, *tls, "--max-allowed-packet=2M"]

    def _client_command(self, database: str | None) -> list[str]:
        return ["mariadb", "--no-defaults", f"--socket={self.socket}", "--user=root", "-BN", database or "mysql"]

    def _make_users(self) -> None:
        users = "".join(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}';" for user in ("mq", "guest"))
        self.sql(users + "CREATE DATABASE mq; GRANT ALL ON mq.* TO mq; GRANT SELECT ON mq.* TO guest", None)

    def allow_guest(self, table: str) -> None:
        self.sql(f"GRANT INSERT, UPDATE, DELETE ON {table} TO guest")

    def demand_certificate(self) -> None:
        self.sql(f"CREATE USER certified IDENTIFIED BY '{PASSWORD}' REQUIRE X509; GRANT ALL ON mq.* TO certified")


KINDS: dict[str, Callable[[int], Database]] = {"postgres": Postgres, "mariadb": Mariadb}
_shared: dict[str, Database] = {}


def shared(kind: str, free_port: Callable[[], int]) -> Database:
    """This process's server of that kind, which is started on first use. A case that stops it starts it again."""
    if kind not in _shared:
        _shared[kind] = KINDS[kind](free_port()).__enter__()
        atexit.register(_shared[kind].__exit__)
    return _shared[kind]
