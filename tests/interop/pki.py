"""Keys, certificates and stores, made by the tools that operators use."""

from __future__ import annotations

import shlex
import socket
import ssl
import subprocess
from pathlib import Path

from jms import QUICK_START
from mesh import FERRYMQ, HOST, Mesh
from wire import Wire

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
CA_CONFIG = """[ca]
default_ca = own
[own]
database = index
serial = serial
new_certs_dir = .
certificate = ca.pem
private_key = ca.key
default_md = sha256
default_days = 365
default_crl_days = 30
unique_subject = no
copy_extensions = copy
policy = any
[any]
commonName = supplied
"""


class Pki:
    """A folder with a CA, `ca.pem`."""

    def __init__(self, folder: Path, name: str = "Acme CA") -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)
        for file, text in (("ca.cnf", CA_CONFIG), ("index", ""), ("serial", "01")):
            (folder / file).write_text(text)
        self.openssl(f"req -x509 {NEW_KEY} -keyout ca.key -out ca.pem -days 3650 -subj '/CN={name}'")

    def __truediv__(self, name: str) -> str:
        return str(self.folder / name)

    def _run(self, command: list[str]) -> None:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    def openssl(self, arguments: str) -> None:
        self._run(["openssl", *shlex.split(arguments)])

    def keytool(self, arguments: str) -> None:
        self._run(["keytool", *(f"-J{option}" for option in QUICK_START), *shlex.split(arguments)])

    def request(self, file: str, name: str = "", key: str = NEW_KEY) -> None:
        names = f"-subj '/CN={name or file}' -addext subjectAltName=IP:{HOST}"
        self.openssl(f"req -new {key} -keyout {file}.key -out {file}.csr {names}")

    def sign(self, request: str, certificate: str, options: str = "") -> None:
        self.openssl(f"ca -batch -config ca.cnf -in {request} -out {certificate} {options}")

    def issue(self, file: str, name: str = "", options: str = "", key: str = NEW_KEY) -> None:
        """Writes `file`.key and `file`.pem."""
        self.request(file, name, key)
        self.sign(f"{file}.csr", f"{file}.pem", options)

    def revoke(self, file: str) -> None:
        """Lists the certificate in crl.pem."""
        self.openssl(f"ca -config ca.cnf -revoke {file}.pem")
        self.openssl("ca -config ca.cnf -gencrl -out crl.pem")


class SecureWire(Wire):
    """`own` is the path of a client's .pem and .key, without the extension. It trusts any server."""

    def __init__(self, port: int, own: str = "", version: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3) -> None:
        super().__init__(port)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode, context.maximum_version = False, ssl.CERT_NONE, version
        if own:
            context.load_cert_chain(f"{own}.pem", f"{own}.key")
        secured = context.wrap_socket(self.socket)
        self.socket: socket.socket = secured
        self.shown = secured.getpeercert(binary_form=True)


def ferrymq(*arguments: object, stdin: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
    command = [FERRYMQ, *map(str, arguments)]
    return subprocess.run(command, input=stdin, env=variables, capture_output=True, text=True, timeout=60, check=False)


def failure_to_start(mesh: Mesh) -> str:
    """What a node says that must not start. The mesh is never entered."""
    try:
        done = ferrymq("run", mesh.file, "--node", "a")
    finally:
        mesh.__exit__()
    assert done.returncode == 1, done.stderr
    return done.stderr
