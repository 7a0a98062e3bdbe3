"""Java applications, on ActiveMQ's own client, work unchanged. The cases themselves are in clients/java."""

import pytest

from client import PERSISTENT, Client
from jms import Java, TlsMesh, each_case
from mesh import Mesh

pytestmark = pytest.mark.jms

SMALL_QUEUES = {"destinations": [{"match": "queue://small.>", "memory_limit": "1MiB", "store_limit": "1MiB"}]}
LOGINS = {
    "users": [
        {"name": "app", "password": "secret", "groups": ["writers", "readers"]},
        {"name": "auditor", "password": "hidden", "groups": ["readers"]},
    ],
    "access": [{"match": "queue://>", "read": ["readers"], "write": ["writers"], "admin": ["readers"]}],
}


@pytest.fixture(scope="module")
def java():
    with Java() as java:
        yield java


@pytest.fixture(scope="module")
def single():
    with Mesh(settings=SMALL_QUEUES) as mesh:
        yield mesh


@pytest.fixture(scope="module")
def pair():
    with Mesh("a b", "a-b") as mesh:
        yield mesh


@pytest.fixture(scope="module")
def guarded():
    with Mesh(settings=LOGINS) as mesh:
        yield mesh


@pytest.fixture(scope="module", params=["JKS", "PKCS12"])
def tls(request, tmp_path_factory):
    with TlsMesh(tmp_path_factory.mktemp("stores"), request.param) as mesh:
        mesh.make_key("stranger", "CN=client")
        yield mesh


@each_case("Messages")
def test_messages(java, single, case):
    java.run(case, single)


@each_case("Wire")
def test_wire(java, single, case):
    java.run(case, single)


@each_case("Acknowledgements")
def test_acknowledgements(java, single, case):
    java.run(case, single)


@each_case("Transactions")
def test_transactions(java, single, case):
    java.run(case, single)


@each_case("Queues")
def test_queues(java, single, case):
    java.run(case, single)


@each_case("Topics")
def test_topics(java, single, case):
    java.run(case, single)


@each_case("Destinations")
def test_destinations(java, single, case):
    java.run(case, single)


@each_case("Producers")
def test_producers(java, single, case):
    java.run(case, single)


@each_case("Spring")
def test_spring(java, single, case):
    java.run(case, single)


def stomp_headers(name):
    return {"correlation-id": "c-1", "type": "order", "priority": "7", "reply-to": f"/topic/{name}", "count": "42"}


def texts(fault):
    """Java's modified UTF-8 and real UTF-8 differ in the second of these."""
    return pytest.mark.parametrize(
        "text",
        [
            pytest.param("Grüße, 世界", id="letters"),
            pytest.param("ahoy 🚢", id="emoji", marks=pytest.mark.beyond_activemq(fault)),
        ],
    )


@texts("hands the STOMP client Java's modified UTF-8, which is not valid UTF-8")
def test_jms_messages_reach_a_stomp_client(java, single, name, text):
    java.run("StompSteps.sendTextAndBytes", single, name=name, text=text)
    with Client(single.nodes["a"].stomp) as client:
        client.subscribe(f"/queue/{name}")
        messages = client.take(4)
    assert [message.body for message in messages] == [text.encode(), b"\x00\xff\x01"] * 2
    assert messages[0].headers.items() >= stomp_headers(name).items()
    assert messages[1].headers["content-length"] == "3"


@texts("hands the Java client real UTF-8, on which getText() throws")
def test_stomp_messages_reach_a_jms_client(java, single, name, text):
    with Client(single.nodes["a"].stomp) as client:
        client.send(f"/queue/{name}", text, PERSISTENT | stomp_headers(name))
        client.send(f"/queue/{name}", b"\x00\xff\x01", PERSISTENT | {"priority": "7"})
    java.run("StompSteps.receiveTextAndBytes", single, name=name, text=text)


@each_case("Xa")
def test_xa(java, single, case):
    java.run(case, single)


@each_case("Failover")
def test_failover(java, single, case):
    java.run(case, single)


@each_case("TwoNodes")
def test_two_nodes(java, pair, case):
    java.run(case, pair)


@pytest.mark.security
@each_case("Logins")
def test_logins(java, guarded, case):
    java.run(case, guarded)


@pytest.mark.security
@each_case("Tls")
def test_tls(java, tls, case):
    java.run(case, tls, **tls.settings)
