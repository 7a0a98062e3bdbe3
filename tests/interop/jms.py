"""Runs the cases in clients/java, which use ActiveMQ's own Java client, in one long-lived JVM.

A case is a `public void` method of a subclass of `Case`. Each request and answer is one line: we name a
case and its settings; Java may ask us to `kill`, `start` or `disturb` a node, and ends with `pass` or `fail`.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
import threading
import uuid
from pathlib import Path
from subprocess import PIPE
from typing import Any, Self
from urllib.parse import unquote_plus

import pytest

from activemq_config import LIB
from mesh import HOST, Mesh, free_port

SOURCES = Path(__file__).parent / "clients" / "java"
CASE = re.compile(r'(?:@BeyondActiveMQ\("(.+)"\)\s+)?public void (\w+)\(\) throws')
JARS = f"{LIB}/*:{LIB}/optional/*"
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
SECONDS_PER_CASE = 240
PASSWORD = "changeit"
LOG4J = """log4j.rootLogger=WARN,err
log4j.appender.err=org.apache.log4j.ConsoleAppender
log4j.appender.err.target=System.err
log4j.appender.err.layout=org.apache.log4j.SimpleLayout
"""


def each_case(java_class: str, folder: Path = SOURCES) -> pytest.MarkDecorator:
    """Makes one pytest case of each case in a Java class."""
    cases = [
        pytest.param(f"{java_class}.{method}", id=method, marks=[pytest.mark.beyond_activemq(why)] if why else [])
        for why, method in CASE.findall((folder / f"{java_class}.java").read_text(encoding="utf-8"))
    ]
    assert cases, f"{java_class} has no cases"
    return pytest.mark.parametrize("case", cases)


class Java:
    """Compiles clients/java, and any further folders of sources, and runs cases from them."""

    def __init__(self, *folders: Path) -> None:
        self._sources = [file for folder in (SOURCES, *folders) for file in sorted(folder.glob("*.java"))]
        self._dir = Path(tempfile.mkdtemp(prefix="jms-"))
        self._log = self._dir / "client.log"
        self._jvm: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        (self._dir / "log4j.properties").write_text(LOG4J)
        options = [*(f"-J{option}" for option in QUICK_START), "-encoding", "UTF-8", "-proc:none"]
        subprocess.run(["javac", *options, "-cp", JARS, "-d", self._dir, *self._sources], check=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        shutil.rmtree(self._dir, ignore_errors=True)

    def run(self, case: str, mesh: Mesh, **settings: object) -> None:
        """Runs `Class.method`. Its destinations are called `name`; each node's port goes by the node's name."""
        # An earlier case may have left a node down.
        mesh.start(*(n.name for n in mesh.nodes.values() if not n.process or n.process.poll() is not None))
        settings = {"name": f"t{uuid.uuid4().hex[:12]}"} | {n.name: n.openwire for n in mesh.nodes.values()} | settings
        self._log.write_text("")
        try:
            verdict, detail = self._converse([case, *(f"{key}={value}" for key, value in settings.items())], mesh)
        except BaseException:
            self._stop()
            raise
        if died := [n.name for n in mesh.nodes.values() if n.process and n.process.poll() is not None]:
            verdict, detail = "fail", f"these nodes ended unasked: {died}\n{detail}"
        if verdict != "pass":
            self._stop()  # its threads and connections must not reach into the next case
            logs = {"the client": self._log.read_text(errors="replace")} | {n: mesh.log(n) for n in mesh.nodes}
            for source, text in logs.items():
                print(f"--- log of {source}\n{text[-3000:]}")
            pytest.fail(f"{case}: {unquote_plus(detail) or 'the JVM ended without an answer'}", pytrace=False)

    def _converse(self, request: list[str], mesh: Mesh) -> tuple[str, str]:
        jvm = self._jvm = self._jvm or self._start()
        assert jvm.stdin and jvm.stdout
        watchdog = threading.Timer(SECONDS_PER_CASE, jvm.kill)
        watchdog.start()
        try:
            print(*request, sep="\t", file=jvm.stdin, flush=True)
            while True:
                word, _, detail = jvm.stdout.readline().strip().partition(" ")
                if word not in ("kill", "start", "disturb"):
                    return word, detail
                getattr(mesh, word)(detail)
                print("done", file=jvm.stdin, flush=True)
        finally:
            watchdog.cancel()

    def _start(self) -> subprocess.Popen[str]:
        command = ["java", "-Xmx512m", *QUICK_START, "-cp", f"{self._dir}:{JARS}", "Runner"]
        with open(self._log, "ab") as log:
            return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, encoding="utf-8")

    def _stop(self) -> None:
        jvm, self._jvm = self._jvm, None
        if jvm:
            jvm.kill()
            jvm.communicate()


class TlsMesh(Mesh):
    """One node with two TLS ports, `ssl` and `mutual`, and stores made as ActiveMQ's how-to makes them."""

    def __init__(self, stores: Path, store_type: str, **options: Any) -> None:
        self._stores, self._store_type = stores, store_type
        for party, trusted_by in (("broker", "client"), ("client", "broker")):
            self.make_key(party, f"CN={party}")
            self.trust(party, f"{trusted_by}.ts")
        ssl, mutual = free_port(), free_port()
        self._urls = [f"ssl://{HOST}:{ssl}", f"ssl://{HOST}:{mutual}?needClientAuth=true"]
        self.settings = {"ssl": ssl, "mutual": mutual, "stores": stores, "type": store_type, "password": PASSWORD}
        tls = {"keystore": f"{stores}/broker.ks", "truststore": f"{stores}/broker.ts", "password": PASSWORD}
        super().__init__(node_settings={"listen": self._urls, "tls": tls}, **options)

    def make_key(self, party: str, subject: str) -> None:
        """Writes `party`.ks, with a self-signed certificate."""
        key = ("-keyalg", "RSA", "-keypass", PASSWORD, "-dname", subject, "-ext", f"san=ip:{HOST}")
        self._keytool("-genkeypair", party, f"{party}.ks", *key)

    def trust(self, party: str, truststore: str) -> None:
        self._keytool("-exportcert", party, f"{party}.ks", "-file", f"{party}.cer")
        self._keytool("-importcert", party, truststore, "-file", f"{party}.cer", "-noprompt")

    def _keytool(self, action: str, alias: str, store: str, *arguments: str) -> None:
        options = ("-alias", alias, "-keystore", store, "-storetype", self._store_type, "-storepass", PASSWORD)
        command = ["keytool", *(f"-J{option}" for option in QUICK_START), action, *options, *arguments]
        done = subprocess.run(command, cwd=self._stores, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    def command(self, name: str) -> list[str]:
        command = super().command(name)
        if self.broker == "activemq":
            file, anchor = self.dir / f"{name}.xml", "<transportConnectors>"
            context = (
                f'<sslContext><sslContext keyStore="file:{self._stores}/broker.ks" keyStorePassword="{PASSWORD}"'
                f' trustStore="file:{self._stores}/broker.ts" trustStorePassword="{PASSWORD}"/></sslContext>'
            )
            connectors = "".join(f'<transportConnector uri="{url}"/>' for url in self._urls)
            file.write_text(file.read_text().replace(anchor, context + anchor + connectors))
        return command
