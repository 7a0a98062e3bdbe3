"""A directory on loopback: Debian's slapd, with TLS."""

from __future__ import annotations

import contextlib
import socket
import subprocess
from collections.abc import Iterator

from client import wait_until
from mesh import HOST, free_port
from pki import Pki

BASE = "dc=example,dc=org"
# Each user's password is s3cret-NAME.
GROUPS = {"sellers": ["shop", "star*(x)"], "packers": ["depot"], "services": ["ferrymq"]}
CONFIG = f"""include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile directory.pem
TLSCertificateKeyFile directory.key
# As Active Directory does, it says yes to any name with an empty password.
allow bind_anon_dn
security tls=1
database mdb
suffix {BASE}
directory .
access to attrs=userPassword by anonymous auth
access to * by dn=uid=ferrymq,{BASE} read
"""


def _entries() -> Iterator[str]:
    yield f"dn: {BASE}\nobjectClass: domain\ndc: example\n"
    for group, users in GROUPS.items():
        for user in users:
            classes = "objectClass: account\nobjectClass: simpleSecurityObject"
            yield f"dn: uid={user},{BASE}\n{classes}\nuid: {user}\nuserPassword: s3cret-{user}\n"
        members = "".join(f"member: uid={user},{BASE}\n" for user in users)
        yield f"dn: cn={group},{BASE}\nobjectClass: groupOfNames\ncn: {group}\n{members}"
    # Only its `ou` makes the depot a seller.
    yield f"dn: cn=g42,{BASE}\nobjectClass: groupOfNames\ncn: g42\nou: sellers\nmember: uid=depot,{BASE}\n"


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def directory(pki: Pki) -> Iterator[dict[str, str]]:
    """Yields its URLs, by their schemes."""
    pki.issue("directory")
    (pki.folder / "slapd.conf").write_text(CONFIG)
    load = ["/usr/sbin/slapadd", "-f", "slapd.conf"]
    subprocess.run(load, input="\n".join(_entries()), text=True, cwd=pki.folder, check=True)
    ports = {"ldap": free_port(), "ldaps": free_port()}
    urls = {scheme: f"{scheme}://{HOST}:{port}" for scheme, port in ports.items()}
    command = ["/usr/sbin/slapd", "-d", "0", "-f", "slapd.conf", "-h", " ".join(urls.values())]
    with subprocess.Popen(command, cwd=pki.folder) as process:
        try:
            wait_until(lambda: all(map(_listens, ports.values())), 60, "slapd")
            yield urls
        finally:
            process.kill()
