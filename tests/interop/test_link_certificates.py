"""Links' certificates change under load, and a peer is held to its link."""

import json
import shutil

import pytest
import yaml

from client import wait_until
from pki import NEW_KEY, Pki, ferrymq
from traffic import DrivenMesh, Orders

pytestmark = [pytest.mark.security, pytest.mark.ferrymq_only]

RENEWED = "new certificates of the links are in force"


def certs(mesh, *arguments, file=None):
    done = ferrymq("certs", file or mesh.file, *arguments)
    assert done.returncode == 0, done.stderr


def is_up(mesh, node):
    status = json.loads(ferrymq("status", "--json", "--admin", f"127.0.0.1:{mesh.nodes[node].admin}").stdout)
    return status["links"][0]["state"] == "up"


def test_a_nodes_certificate_and_the_ca_are_renewed_under_load():
    with DrivenMesh("a b", "a-b") as mesh, Orders(mesh, "/queue/q", "a", "b") as orders:
        for step in ("--renew", "--renew-ca", "--renew", "--retire-ca"):
            orders.await_deliveries()
            before = {node: mesh.log(node).count(RENEWED) for node in "ab"}
            certs(mesh, step)
            wait_until(lambda was=before: all(mesh.log(n).count(RENEWED) > was[n] for n in "ab"), 30, step)
        # The connection that was made under the old CA has had to go.
        mesh.await_log("a", "was issued by another CA")
        orders.await_deliveries()


def test_a_revoked_node_is_shut_out_and_returns_with_a_key_that_never_leaves_it():
    with DrivenMesh("a b", "a-b", down="b") as mesh:
        office, own = mesh.dir / "certs", mesh.dir / "own"
        shutil.copytree(office, own, ignore=shutil.ignore_patterns("ca.key"))
        file = mesh.dir / "b.yaml"
        file.write_text(yaml.safe_dump(mesh.topology | {"certs": "own"}))
        mesh.file, topology = file, mesh.file
        mesh.start("b")
        mesh.file = topology
        with Orders(mesh, "/queue/q", "a", "b") as orders:
            orders.await_deliveries()
            certs(mesh, "--revoke", "b")
            wait_until(lambda: "cannot link to b" in mesh.log("a").partition("is revoked")[2], 30, "a refused redial")
            wait_until(lambda: not is_up(mesh, "a"), 30, "the link's end")

            (own / "nodes" / "b.key").unlink()
            certs(mesh, "--request", "b", file=file)
            certs(mesh, "--sign", own / "nodes" / "b.csr")
            shutil.copy(office / "nodes" / "b.pem", own / "nodes")
            assert not (office / "nodes" / "b.key").exists()
            orders.await_deliveries()


def test_links_use_the_operators_own_ca_and_its_revocation_list(tmp_path):
    pki = Pki(tmp_path / "pki")
    mesh = DrivenMesh("a b", "a-b")
    folder = mesh.dir / "certs"
    certs(mesh, "--request", "a")
    pki.sign(str(folder / "nodes" / "a.csr"), str(folder / "nodes" / "a.pem"))
    pki.issue("b", key="-newkey rsa:2048 -nodes")
    for file, to in (("ca.pem", "."), ("b.pem", "nodes"), ("b.key", "nodes")):
        shutil.copy(pki / file, folder / to)
    with mesh:
        mesh.await_demand("a", "b")
        pki.revoke("b")
        shutil.copy(pki / "crl.pem", folder / "revoked.pem")
        wait_until(lambda: not is_up(mesh, "a"), 30, "the link's end")
        mesh.await_log("a", "the certificate of `b` is revoked")


def test_a_nodes_own_certificate_among_the_cas_vouches_for_no_other_node(tmp_path):
    pki = Pki(tmp_path)
    pki.openssl(f"req -x509 {NEW_KEY} -keyout a.key -out a.pem -subj /CN=a")
    pki.request("b")
    pki.openssl("x509 -req -in b.csr -CA a.pem -CAkey a.key -copy_extensions copy -out b.pem")
    with DrivenMesh("a b", "a-b", down="b") as mesh:
        for source, target in (("a.pem", "ca.pem"), ("b.pem", "nodes/b.pem"), ("b.key", "nodes/b.key")):
            shutil.copy(pki / source, mesh.dir / "certs" / target)
        assert "`CN=a`, that is a user's or a node's own" in ferrymq("run", mesh.file, "--node", "b").stderr
