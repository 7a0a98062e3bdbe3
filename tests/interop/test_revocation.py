"""Who may vouch for a client, and how an open connection loses its rights."""

import contextlib
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import slapd
from callers import login
from client import wait_until
from mesh import HOST, free_port
from pki import NEW_KEY, Pki, SecureWire
from relay import TcpRelay
from traffic import DISCONNECTED, DrivenMesh
from wire import Closed

pytestmark = [pytest.mark.security, pytest.mark.ferrymq_only]

PAST = "-startdate 20200101000000Z -enddate 20200203000000Z"


# Client certificates


def certified(pki, trusted, subjects, **settings):
    """A TLS port that needs a certificate, and its mesh. `trusted` are the files that make up the truststore."""
    pki.issue("node")
    Path(pki / "trusted.pem").write_text("".join(Path(file).read_text() for file in trusted))
    Path(pki / "subjects").write_text("".join(f"{name}=CN={name}\n" for name in subjects))
    port, tls = free_port(), {"cert": pki / "node.pem", "key": pki / "node.key", "ca": pki / "trusted.pem"}
    node = {"listen": [f"ssl://{HOST}:{port}?needClientAuth=true"], "tls": tls}
    return port, DrivenMesh(node_settings=node, settings={"logins": {"subjects_file": pki / "subjects"}} | settings)


def gets_in(port, own):
    with contextlib.suppress(OSError, Closed, AssertionError), SecureWire(port, own) as wire:
        return bool(wire.connect())
    return False


def issue_by(pki, issuer, file, name):
    pki.request(file, name)
    signer = f"-CA {issuer}.pem -CAkey {issuer}.key -copy_extensions copy"
    pki.openssl(f"x509 -req -in {file}.csr {signer} -days 30 -out {file}.pem")


def lets_in_only(port, mesh, rightful, impostor):
    with mesh:
        assert not gets_in(port, impostor), f"{Path(impostor).name}.pem was let in"
        assert gets_in(port, rightful)


def test_a_users_own_certificate_in_the_truststore_vouches_for_nobody_else(tmp_path):
    """`openssl req -x509` marks a certificate as a CA. Its owner, a user, must not be able to issue another's."""
    pki = Pki(tmp_path)
    pki.openssl(f"req -x509 {NEW_KEY} -keyout kiosk.key -out kiosk.pem -subj /CN=kiosk")
    issue_by(pki, "kiosk", "issued-by-kiosk", "boss")
    port, mesh = certified(pki, [pki / "kiosk.pem", pki / "ca.pem"], ["kiosk", "boss"])
    lets_in_only(port, mesh, pki / "kiosk", pki / "issued-by-kiosk")


def expired_authority(pki, file):
    pki.openssl(f"req -new {NEW_KEY} -keyout {file}.key -out {file}.csr -subj /CN=Old -addext basicConstraints=CA:TRUE")
    pki.sign(f"{file}.csr", f"{file}.pem", f"-selfsign -keyfile {file}.key {PAST}")


def test_an_expired_authority_in_the_truststore_vouches_for_nobody(tmp_path):
    """A CA that expired in 2020 was left in the truststore, and signs a certificate today."""
    pki = Pki(tmp_path)
    expired_authority(pki, "old")
    issue_by(pki, "old", "issued-by-old", "boss")
    pki.issue("boss")
    port, mesh = certified(pki, [pki / "ca.pem", pki / "old.pem"], ["boss"])
    lets_in_only(port, mesh, pki / "boss", pki / "issued-by-old")


# Open connections


def test_a_user_removed_from_the_subjects_file_does_not_go_on_as_anonymous(tmp_path):
    pki = Pki(tmp_path)
    pki.issue("till")
    port, mesh = certified(pki, [pki / "ca.pem"], ["till", "boss"], anonymous=True)
    with mesh, SecureWire(port, pki / "till").connect() as till:
        Path(pki / "subjects").write_text("boss=CN=boss\n")
        assert till.hangs_up(45)


def test_a_connection_ends_when_its_certificate_or_its_ca_expires(tmp_path):
    pki = Pki(tmp_path)
    pki.issue("boss")
    end = f"-enddate {datetime.now(UTC) + timedelta(seconds=20):%Y%m%d%H%M%SZ}"
    pki.issue("till", options=end)
    pki.openssl(f"req -new {NEW_KEY} -keyout brief.key -out brief.csr -subj /CN=Brief -addext basicConstraints=CA:TRUE")
    pki.sign("brief.csr", "brief.pem", f"-selfsign -keyfile brief.key {end}")
    issue_by(pki, "brief", "clerk", "clerk")
    port, mesh = certified(pki, [pki / "ca.pem", pki / "brief.pem"], ["till", "clerk", "boss"])
    with mesh, contextlib.ExitStack() as stack:
        till, clerk, boss = (stack.enter_context(SecureWire(port, pki / own)) for own in ("till", "clerk", "boss"))
        for wire in (till, clerk, boss):
            wire.connect()
        assert till.hangs_up(65) and clerk.hangs_up(45)
        boss.send_bytes("/queue/takings", b"still here")
        mesh.await_log("a", "`CN=Brief`, that expired on", "its connections end")


@contextlib.contextmanager
def changing_directory(folder, **groups):
    """Yields the settings of a directory, and a function after which it has these groups, or is down."""
    pkis = Pki(folder / "before"), Pki(folder / "after", "Second CA")
    (folder / "cas.pem").write_text("".join(Path(pki / "ca.pem").read_text() for pki in pkis))
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        before = stack.enter_context(slapd.directory(pkis[0]))
        patch.setattr(slapd, "GROUPS", slapd.GROUPS | groups)
        after = stack.enter_context(slapd.directory(pkis[1]))
        first, second = (int(urls["ldaps"].rpartition(":")[2]) for urls in (before, after))
        relay = stack.enter_context(contextlib.closing(TcpRelay(free_port(), first)))

        def change(*, down=False):
            relay.target = (HOST, free_port() if down else second)
            relay.cut()
            relay.heal()

        ldap = {"servers": [f"ldaps://{HOST}:{relay.port}"], "ca": str(folder / "cas.pem"), "timeout": "20s"}
        ldap |= {"bind_dn": f"uid=ferrymq,{slapd.BASE}", "bind_password": "s3cret-ferrymq"}
        yield {"logins": {"ldap": ldap | {"user_base": slapd.BASE, "group_base": slapd.BASE}}}, change


def is_stopped(client, queue):
    time.sleep(1)
    try:
        client.send(queue, "x")
    except DISCONNECTED:
        return True
    return False


def test_changes_in_the_directory_reach_open_connections_and_its_failure_does_not(tmp_path):
    """`shop` is removed, `star*(x)` ceases to be a seller, and `depot` stays as it is."""
    access = [{"match": "queue://>", "write": ["sellers", "packers"]}]
    with (
        changing_directory(tmp_path, sellers=["new"], idlers=["star*(x)"]) as (logins, change),
        DrivenMesh(settings=logins | {"access": access}) as mesh,
    ):
        shop, star, depot = clients = [mesh.client("a", login(user)) for user in ("shop", "star*(x)", "depot")]
        change(down=True)
        wait_until(lambda: "keep their users' groups for now" in mesh.log("a"), 45, "a review that fails")
        assert not any(is_stopped(client, "/queue/orders") for client in clients)
        change()
        wait_until(lambda: not shop.connection.is_connected(), 45, "the removed user is disconnected")
        assert is_stopped(star, "/queue/orders") and not is_stopped(depot, "/queue/orders")
        mesh.await_log("a", "may not write to queue://orders")
