"""TLS listeners, on files as keytool and openssl write them, and their rotation."""

import json
import re
import shutil
import ssl
from pathlib import Path

import pytest

from client import wait_until
from mesh import HOST, Mesh, free_port
from pki import NEW_KEY, Pki, SecureWire, failure_to_start, ferrymq
from wire import Closed

pytestmark = [pytest.mark.security, pytest.mark.ferrymq_only]

PASSWORD = "s3cret-store"
PAST = "-startdate 20200101000000Z -enddate 20200203000000Z"


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    pki = Pki(tmp_path_factory.mktemp("pki"))
    pki.issue("node")
    return pki


def secure(tls, options="", **settings):
    port = free_port()
    return port, Mesh(node_settings={"listen": [f"ssl://{HOST}:{port}{options}"], "tls": tls}, settings=settings)


def der(path):
    text = Path(path).read_text()
    return ssl.PEM_cert_to_DER_cert(text[text.index("-----BEGIN") :])


def keytool_key(pki, file, alias, options):
    pki.keytool(f"-genkeypair -keystore {file} -alias {alias} -dname CN={alias} -storepass {PASSWORD} {options}")


@pytest.mark.parametrize(
    ("options", "more"),
    [
        (f"-storetype JKS -keyalg EC -groupname secp256r1 -keypass {PASSWORD}", {}),
        ("-storetype JKS -keyalg Ed25519 -keypass another", {"key_password": "another"}),
        ("-storetype PKCS12 -keyalg EC -groupname secp384r1", {}),
        ("-storetype PKCS12 -keyalg RSA -J-Dkeystore.pkcs12.legacy", {}),
    ],
)
def test_keytools_stores_load_whatever_they_are_called(pki, name, options, more):
    keytool_key(pki, f"{name}.pem", "broker", options)
    port, mesh = secure({"keystore": pki / f"{name}.pem", "password": PASSWORD} | more)
    with mesh:
        url = ("--url", f"ssl://{HOST}:{port}", "--truststore", pki / f"{name}.pem")
        assert ferrymq("send", "queue://q", "hi", *url, FERRYMQ_STORE_PASSWORD=PASSWORD).returncode == 0
        assert ferrymq("receive", "queue://q", "--count", 1, *url, FERRYMQ_STORE_PASSWORD=PASSWORD).stdout == "hi\n"


@pytest.mark.parametrize(
    ("command", "roles"),
    [
        (f"pkcs12 -export -in node.pem -inkey node.key -certfile ca.pem -passout pass:{PASSWORD}", ["keystore"]),
        (f"pkcs12 -export -legacy -in node.pem -inkey node.key -passout pass:{PASSWORD}", ["keystore"]),
        (f"pkcs8 -topk8 -in node.key -passout pass:{PASSWORD}", ["key", "cert"]),
        (f"pkcs8 -topk8 -in node.key -outform der -passout pass:{PASSWORD}", ["key", "cert"]),
        ("ec -in node.key -no_public", ["key", "cert"]),
        ("pkey -in node.key -outform der", ["key", "cert"]),
        ("x509 -in node.pem -outform der", ["cert", "key"]),
        ("x509 -req -in node.csr -CA ca.pem -CAkey ca.key", ["cert", "key"]),
    ],
)
def test_openssls_files_load(pki, name, command, roles):
    pki.openssl(f"{command} -out {name}")
    usual = {"cert": pki / "node.pem", "key": pki / "node.key"}
    port, mesh = secure({roles[0]: pki / name, "password": PASSWORD} | {role: usual[role] for role in roles[1:]})
    with mesh, SecureWire(port) as wire:
        wire.connect().send_bytes("/queue/q", bytes(1 << 20))


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_two_keys_in_a_store_and_each_fault_of_one(pki, name, kind):
    for alias in ("two", "one"):
        keytool_key(pki, name, alias, f"-storetype {kind} -keyalg EC -keypass {PASSWORD}")
    tls = {"keystore": pki / name, "password": PASSWORD}
    for choice, shown in (({}, b"one"), ({"alias": "TWO"}, b"two")):
        port, mesh = secure(tls | choice)
        with mesh, SecureWire(port) as wire:
            assert shown in wire.connect().shown

    Path(pki / f"{name}.cut").write_bytes(Path(pki / name).read_bytes()[:500])
    for fault, cause in (
        ({"password": "s3cret-wrong"}, "the password is wrong"),
        ({"alias": "three"}, 'no key with the alias "three", only ["one", "two"]'),
        ({"keystore": pki / f"{name}.cut"}, "damaged"),
    ):
        said = failure_to_start(secure(tls | fault)[1])
        assert name in said and cause in said and "s3cret" not in said


def test_clients_certificates_are_checked_and_name_their_users(pki, tmp_path):
    for file in ("till", "lost"):
        pki.issue(file, "till")
    pki.revoke("lost")
    pki.issue("old", "till", PAST)
    pki.request("v1", "till")
    pki.openssl("x509 -req -in v1.csr -CA ca.pem -CAkey ca.key -out v1.pem")
    pki.openssl(f"req -x509 {NEW_KEY} -keyout kiosk.key -out kiosk.pem -subj '/O=Acme, Inc./CN=kiosk'")
    # Its name is that of the real CA.
    alien = Pki(tmp_path / "alien")
    alien.issue("till")
    alien.request("v1", "till")
    alien.openssl("x509 -req -in v1.csr -CA ca.pem -CAkey ca.key -out v1.pem")
    (tmp_path / "trusted").write_text(Path(pki / "ca.pem").read_text() + Path(pki / "kiosk.pem").read_text())
    (tmp_path / "subjects").write_text('kiosk=CN=kiosk, O="Acme, Inc."\n')

    tls = {"cert": pki / "node.pem", "key": pki / "node.key", "ca": f"{tmp_path}/trusted", "revoked": pki / "crl.pem"}
    users = [{"name": "till", "subject": "CN=till"}, {"name": "app", "password": "pw"}]
    port, mesh = secure(tls, "?wantClientAuth=true", users=users, logins={"subjects_file": f"{tmp_path}/subjects"})
    with mesh:
        for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
            for own, user in ((pki / "till", "till"), (pki / "v1", "till"), (pki / "kiosk", "kiosk"), ("", "app")):
                with SecureWire(port, own, version) as wire:
                    wire.connect("login:app", "passcode:pw").send_bytes("/queue/q", b"", "JMSXUserID:boss")
                    wire.call("SUBSCRIBE", "destination:/queue/q", "id:1")
                    assert wire.expect("MESSAGE").headers["JMSXUserID"] == user
                    wire.call("DISCONNECT")
        for own, cause in (
            (pki / "old", "expired on 2020-02-03"),
            (pki / "lost", "is revoked"),
            (alien / "till", "was issued by another CA"),
            (alien / "v1", "was issued by another CA"),
        ):
            before = mesh.log("a").count(cause)
            with pytest.raises((OSError, Closed)), SecureWire(port, own) as wire:
                wire.connect("login:app", "passcode:pw")
            wait_until(lambda cause=cause, before=before: mesh.log("a").count(cause) > before, 30, cause)

        send = ("send", "queue://q", "x", "--url", f"ssl://{HOST}:{port}")
        assert ferrymq(*send, "--ca", pki / "ca.pem", "--cert", pki / "v1.pem", "--key", pki / "v1.key").returncode == 0
        assert re.search("was issued by another CA.*without --ca", ferrymq(*send).stderr)
        said = ferrymq(*send, "--ca", pki / "ca.pem", "--cert", pki / "lost.pem", "--key", pki / "lost.key").stderr
        assert "does not trust our certificate" in said


def test_the_command_line_logs_in_with_a_keystore(pki):
    pki.issue("clerk")
    pki.openssl(f"pkcs12 -export -in clerk.pem -inkey clerk.key -passout pass:{PASSWORD} -out clerk.p12")
    tls = {"cert": pki / "node.pem", "key": pki / "node.key", "ca": pki / "ca.pem"}
    port, mesh = secure(tls, "?needClientAuth=true", users=[{"name": "clerk", "subject": "CN=clerk"}])
    with mesh:
        queue = ("queue://q", "--url", f"ssl://{HOST}:{port}", "--ca", pki / "ca.pem")
        own = (*queue, "--keystore", pki / "clerk.p12")
        assert ferrymq("send", *queue, "nameless").returncode == 1
        assert "the password is wrong" in ferrymq("send", *own, "locked", FERRYMQ_STORE_PASSWORD="x").stderr
        assert ferrymq("send", *own, "signed", FERRYMQ_STORE_PASSWORD=PASSWORD).returncode == 0
        record = json.loads(ferrymq("receive", *own, "--count", 1, "--json", FERRYMQ_STORE_PASSWORD=PASSWORD).stdout)
        assert (record["body"], record["headers"]["JMSXUserID"]) == ("signed", "clerk")


def test_a_certificate_rotates_under_an_open_connection_and_a_bad_one_is_refused(pki, tmp_path):
    pki.issue("brief", "node", "-days 9")
    pki.issue("dead", "node", PAST)
    assert "dead.pem holds a certificate for `CN=node` that expired on 2020-02-03" in failure_to_start(
        secure({"cert": pki / "dead.pem", "key": pki / "dead.key"})[1]
    )

    def install(file):
        for kind in ("pem", "key"):
            shutil.copy(pki / f"{file}.{kind}", tmp_path / kind)

    def shown():
        with SecureWire(port) as wire:
            return wire.shown

    install("brief")
    port, mesh = secure({"cert": f"{tmp_path}/pem", "key": f"{tmp_path}/key"})
    admin = f"{HOST}:{mesh.nodes['a'].admin}"
    mesh.file.write_text(mesh.file.read_text().replace(admin, f"https://{admin}"))
    with mesh, SecureWire(port) as wire:
        wire.connect().send_bytes("/queue/q", b"before")
        wait_until(lambda: re.search("in [89] days", mesh.log("a")), 30, "a warning of the expiry")
        install("dead")
        mesh.await_log("a", "stay in force")
        assert shown() == der(pki / "brief.pem")
        install("node")
        wait_until(lambda: shown() == der(pki / "node.pem"), 30, "the new certificate")
        wire.send_bytes("/queue/q", b"after")
        status = json.loads(ferrymq("status", "--json", "--admin", f"https://{admin}", "--ca", pki / "ca.pem").stdout)
        assert [queue["depth"] for queue in status["destinations"]] == [2]
        assert {"file": f"{tmp_path}/pem", "subject": "CN=node"}.items() <= status["certificates"][0].items()
