"""What a durable subscription keeps, and who may end it."""

import contextlib
import time

import pytest

from client import Client, Refused, texts
from operate import Operator
from tally import assert_once_each, collect
from traffic import DrivenMesh, numbered

pytestmark = pytest.mark.semantics


def test_an_absent_durable_subscriber_gets_what_stomp_sends_by_default(node, name):
    """A SEND without `persistent:true` is not persistent. ActiveMQ keeps it for as long as the broker runs."""
    durable = {"activemq.subscriptionName": "feed"}
    with Client(node.stomp, {"client-id": name}) as subscriber:
        subscriber.subscribe(f"/topic/{name}", headers=durable)
    time.sleep(1)  # for the broker to see that the subscriber has gone
    with Client(node.stomp) as publisher:
        publisher.send(f"/topic/{name}", "while away", {})
    with Client(node.stomp, {"client-id": name}) as subscriber:
        subscriber.subscribe(f"/topic/{name}", headers=durable)
        assert texts(subscriber.drain(3)) == ["while away"]


def check_the_backlog_outlasts(mesh, meddle):
    """`meddle` is given a client on node lab that has the subscriber's client id. It may be refused."""
    Operator(mesh, "hq").await_mesh()
    mesh.consumer("hq", "/topic/payments", durable="ledger").close()
    mesh.send("hq", "/topic/payments", bodies := numbered(50))
    with contextlib.suppress(Refused), mesh.client("lab", {"client-id": "ledger"}) as client:
        meddle(client)
    time.sleep(3)
    assert_once_each(bodies, texts(collect(mesh.consumer("hq", "/topic/payments", durable="ledger"), 50, 5)))


@pytest.mark.ferrymq_only
def test_a_site_that_may_only_send_cannot_unsubscribe_another_sites_subscription():
    """The link lets lab send queue://results and nothing else, so hq's backlog of topic://payments stays."""
    with DrivenMesh("hq lab", "lab>hq", link_settings={"lab>hq": {"include": ["queue://results"]}}) as mesh:
        names = {"id": "ledger", "activemq.subscriptionName": "ledger"}
        check_the_backlog_outlasts(mesh, lambda client: client.call("UNSUBSCRIBE", names))


@pytest.mark.ferrymq_only
def test_a_site_behind_a_filter_cannot_replace_another_sites_subscription_by_using_its_name():
    """A client at lab picks the same client id and name for a topic of its own, and hq's backlog stays."""
    with DrivenMesh("hq lab", "lab-hq", link_settings={"lab-hq": {"exclude": ["topic://>"]}}) as mesh:
        names = {"activemq.subscriptionName": "ledger"}
        check_the_backlog_outlasts(mesh, lambda client: client.subscribe("/topic/samples", headers=names))
