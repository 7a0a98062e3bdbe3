"""A mesh and real ActiveMQ brokers in one network. `old`, `x` and `y` are brokers, and `a` and `b` are nodes."""

import re
import time
from pathlib import Path

import pytest

from client import PERSISTENT, texts, wait_until
from jms import Java, each_case
from operate import Operator, fetch
from pki import ferrymq
from sites import PATIENCE, Sites, await_demand

pytestmark = [pytest.mark.jms, pytest.mark.ferrymq_only]

SOURCES = Path(__file__).parent / "clients" / "network"
NUMBERS = [str(number) for number in range(20)]
DIRECTIONS = pytest.mark.parametrize("way", ["old b", "b old"])


def linked(how):
    """The broker is linked to `a`, and clients use `b`, so that everything also crosses the mesh."""
    sites = Sites("a b", "old", "a-b")
    if how != "node-dials":
        sites.connector("old", "a", f'duplex="{str(how == "duplex").lower()}"')
    if how == "node-dials":
        sites.dial("a", "old")
    elif how == "one-each-way":
        sites.dial("b", "old", **{"from": "b", "to": "old"})
    return sites


@pytest.fixture(scope="module", params=["node-dials", "duplex", "one-each-way"])
def sites(request):
    with linked(request.param) as sites:
        sites.await_bridges("a")
        yield sites


@pytest.fixture(scope="module")
def java():
    with Java(SOURCES) as java:
        yield java


def durable(sites, site, name, topic):
    client = sites.client(site, {"client-id": name})
    client.subscribe(topic, "client-individual", {"activemq.subscriptionName": name, "id": name})
    return client


def flagged(messages):
    return [message for message in messages if message.headers.get("redelivered") == "true"]


def assert_each_once_unless_flagged(messages, wanted):
    assert set(texts(messages)) == set(wanted)
    unflagged = [message.body for message in messages if message.headers.get("redelivered") != "true"]
    assert len(unflagged) == len(set(unflagged))


@each_case("Linked", SOURCES)
def test_java(java, sites, case):
    java.run(case, sites)


@DIRECTIONS
def test_a_queues_backlog_crosses_to_its_consumer_in_order_with_its_headers(sites, name, way):
    with sites.clients(way) as (producer, consumer):
        producer.send_all(f"/queue/{name}", NUMBERS, PERSISTENT | {"region": "süd", "correlation-id": "c1"})
        consumer.subscribe(f"/queue/{name}")
        messages = consumer.take(len(NUMBERS))
        assert texts(messages) == NUMBERS and not flagged(messages) and not consumer.drain()
        wanted = {"region": "süd", "correlation-id": "c1", "persistent": "true"}
        assert messages[0].headers.items() >= wanted.items()
        assert not [header for header in messages[0].headers if "FerryMQ" in header]


@DIRECTIONS
def test_wildcards_and_selectors_take_only_their_messages(sites, name, way):
    with sites.clients(way) as (producer, consumer):
        consumer.subscribe(f"/queue/{name}.>", headers={"selector": "colour = 'red'"})
        producer.send(f"/queue/{name}.one", "blue", PERSISTENT | {"colour": "blue"})
        producer.send(f"/queue/{name}.two", "red", PERSISTENT | {"colour": "red"})
        assert texts(consumer.take(1) + consumer.drain()) == ["red"]
        producer.subscribe(f"/queue/{name}.one")
        assert texts(producer.take(1)) == ["blue"]


@DIRECTIONS
def test_overlapping_subscriptions_each_get_a_topics_message_once(sites, name, way):
    with sites.clients(way) as (producer, consumer):
        ids = [consumer.subscribe(f"/topic/{name}.{part}") for part in ("x", "*", ">")]
        await_demand(producer, consumer, name)
        producer.send_all(f"/topic/{name}.x", NUMBERS, {})
        messages = consumer.take(3 * len(NUMBERS)) + consumer.drain()
        for subscription in ids:
            assert texts(m for m in messages if m.headers["subscription"] == subscription) == NUMBERS


@DIRECTIONS
def test_a_backlog_follows_its_consumer_to_and_fro_and_keeps_its_ids(sites, name, way):
    first, second = way.split()
    with sites.client(first) as producer:
        producer.send_all(f"/queue/{name}", NUMBERS)
    ids = []
    for turn, site in enumerate([second, first, second, first]):
        with sites.client(site) as consumer:
            consumer.subscribe(f"/queue/{name}", "client-individual")
            messages = consumer.take(len(NUMBERS), ack=turn == 3)
            assert sorted(texts(messages)) == sorted(NUMBERS)
            ids.append({it.headers.get("ferrymqOriginalId", it.headers["message-id"]) for it in messages})
        time.sleep(1)
    assert ids[1] == ids[2] == ids[3]
    with sites.clients(way) as consumers:
        for consumer in consumers:
            consumer.subscribe(f"/queue/{name}")
        assert not [message for consumer in consumers for message in consumer.drain()]


@DIRECTIONS
def test_requests_are_answered_through_temporary_queues(sites, name, way):
    with sites.clients(way) as (asker, answerer):
        answerer.subscribe(f"/queue/{name}")
        for number in NUMBERS[:5]:
            asker.subscribe(f"/temp-queue/{number}")
            asker.send(f"/queue/{name}", number, {"reply-to": f"/temp-queue/{number}"})
            (request,) = answerer.take(1)
            answerer.send(request.headers["reply-to"], f"re {number}", {})
            assert texts(asker.take(1)) == [f"re {number}"]


@DIRECTIONS
def test_a_virtual_topics_group_and_a_plain_subscriber_each_get_one_copy(sites, name, way):
    topic = f"/topic/VirtualTopic.{name}"
    with sites.clients(f"{way} {way.split()[1]}") as (producer, group, subscriber):
        group.subscribe(f"/queue/Consumer.billing.VirtualTopic.{name}")
        subscriber.subscribe(topic)
        await_demand(producer, subscriber, name)
        producer.send_all(topic, NUMBERS)
        assert texts(group.take(len(NUMBERS)) + group.drain()) == NUMBERS
        assert texts(subscriber.drain()) == NUMBERS


@pytest.mark.parametrize("how", ["node-dials", "duplex"])
def test_durable_subscribers_miss_nothing_while_the_link_is_down_and_each_side_restarts(how):
    with linked(how) as sites:
        ways = [("old", "b"), ("b", "old")]
        for source, home in ways:
            with sites.client(source) as producer, durable(sites, home, f"at-{home}", f"/topic/to.{home}") as client:
                await_demand(producer, client, home)
        sites.link("a", "old").cut()
        for source, home in ways:
            with sites.client(source) as producer:
                producer.send_all(f"/topic/to.{home}", NUMBERS)
        for site in ("a", "old"):
            sites.kill(site)
        sites.start("a", "old")
        sites.link("a", "old").heal()
        for _, home in ways:
            with durable(sites, home, f"at-{home}", f"/topic/to.{home}") as client:
                assert texts(client.take(len(NUMBERS), PATIENCE, ack=True) + client.drain()) == NUMBERS


def test_what_is_kept_for_a_brokers_durable_subscription_ends_with_it_or_when_the_broker_is_forgotten():
    with Sites("a", "old").dial("a", "old") as sites:
        operator = Operator(sites)

        def await_kept(count):
            wait_until(lambda: len(operator.get("subscriptions")["rows"]) == count, PATIENCE, f"{count} are kept")

        with durable(sites, "old", "stays", "/topic/one"), durable(sites, "old", "goes", "/topic/two") as client:
            await_kept(2)
            client.call("UNSUBSCRIBE", {"id": "goes"})
            client.call("UNSUBSCRIBE", {"id": "goes", "activemq.subscriptionName": "goes"})
        # The broker's advisories do not say whose a STOMP subscription is. Its list, at the next connection, does.
        sites.kill("a")
        sites.start("a")
        sites.await_bridges("a")
        await_kept(1)
        assert "still linked" in operator.attempt("forget", "old", "--yes").stderr
        sites.kill("old")
        sites.await_bridges("a", 0)
        assert "1 durable subscription" in operator.run("forget", "old", "--yes")
        await_kept(0)


@pytest.mark.parametrize("ttl", [1, 3])
def test_two_links_between_the_networks_make_no_loop_and_no_second_copy(ttl):
    sites = Sites("a b", "x y", "a-b").connector("x", "y", f'duplex="true" networkTTL="{ttl}"')
    with sites.dial("a", "x").dial("b", "y"), sites.clients("a b x y") as producers:
        with sites.clients("a b x y") as consumers:
            for consumer in consumers:
                consumer.subscribe("/topic/news")
            for producer in producers:
                for consumer in consumers:
                    await_demand(producer, consumer, "news")
            for number, producer in enumerate(producers):
                producer.send_all("/topic/news", [f"{number}-{text}" for text in NUMBERS[:5]])
            wanted = sorted(f"{number}-{text}" for number in range(4) for text in NUMBERS[:5])
            for consumer in consumers:
                messages = consumer.take(len(wanted)) + consumer.drain()
                assert sorted(texts(messages)) == wanted

            consumers[3].subscribe("/queue/jobs")
            for number, producer in enumerate(producers):
                producer.send_all("/queue/jobs", [f"{number}-{text}" for text in NUMBERS[:5]])
            assert sorted(texts(consumers[3].take(len(wanted)) + consumers[3].drain())) == wanted

        # Demand that fed itself would keep the subscriptions for the brokers alive.
        for node in "ab":
            consumers_of = Operator(sites, node)
            wait_until(lambda it=consumers_of: not it.get("consumers")["rows"], PATIENCE, "all demand has ended")


@DIRECTIONS
def test_a_link_that_keeps_breaking_loses_nothing_and_flags_what_it_repeats(way):
    with linked("node-dials") as sites, sites.clients(way) as (producer, consumer):
        consumer.subscribe("/queue/jobs")
        sent = []
        for turn in range(4):
            sites.await_bridges("a")
            batch = [f"{turn}-{number}" for number in range(100)]
            producer.send_all("/queue/jobs", batch[:50])
            sites.kill("a")
            producer.send_all("/queue/jobs", batch[50:])
            sites.start("a")
            sent += batch
        messages = consumer.take(len(sent), PATIENCE) + consumer.drain(3)
        assert_each_once_unless_flagged(messages, sent)


def test_a_links_filter_holds_in_both_directions_against_a_wildcard():
    sites = Sites("a", "old").dial("a", "old", exclude=["queue://pay.>", "topic://pay.>"])
    with sites:
        for way in ("old a", "a old"):
            with sites.clients(way) as (producer, consumer):
                consumer.subscribe("/queue/*.eu")
                consumer.subscribe("/topic/*.eu")
                await_demand(producer, consumer, "filter")
                for to in ("/queue/pay.eu", "/topic/pay.eu", "/queue/news.eu", "/topic/news.eu"):
                    producer.send(to, to)
                assert sorted(texts(consumer.take(2) + consumer.drain())) == ["/queue/news.eu", "/topic/news.eu"]
                producer.subscribe("/queue/pay.eu")
                assert texts(producer.take(1)) == ["/queue/pay.eu"]


def test_a_connectors_static_and_excluded_destinations_hold():
    lists = (
        '<staticallyIncludedDestinations><queue physicalName="audit"/></staticallyIncludedDestinations>'
        '<excludedDestinations><queue physicalName="secret"/></excludedDestinations>'
    )
    with Sites("a", "old").connector("old", "a", 'duplex="true"', lists) as sites, sites.clients("old a") as (old, a):
        sites.await_bridges("a")
        old.send_all("/queue/audit", NUMBERS)
        old.subscribe("/queue/secret")
        a.send("/queue/secret", "stays")

        def depths():
            return {row["name"]: row["depth"] for row in Operator(sites).get("status")["destinations"]}

        wait_until(lambda: depths().get("queue://audit") == len(NUMBERS), PATIENCE, "the static queue has crossed")
        assert not old.drain() and depths()["queue://secret"] == 1


def test_status_explain_and_the_metrics_show_a_broker():
    with Sites("a", "old", down="old").dial("a", "old") as sites, sites.client("a") as producer:
        operator = Operator(sites)
        assert re.search(r"a <-> old +tcp://", operator_check(sites))
        producer.send("/queue/jobs", "1")
        wait_until(lambda: sites.brokers_of("a")[0]["error"], PATIENCE, "the first attempt has failed")
        assert "the broker old may have consumers, but its link is down" in operator.run("explain", "queue://jobs")
        sites.start("old")
        with sites.client("old") as consumer:
            consumer.subscribe("/queue/jobs")
            consumer.take(1)
        assert re.search(r"old +up +1 +0", operator.run("status"))
        assert re.search(r'broker_link_up\{.*broker="old".*\} 1', fetch(sites.nodes["a"], "/metrics")[1])


def operator_check(sites):
    done = ferrymq("check", sites.file)
    assert done.returncode == 0, done.stderr
    return done.stdout


USERS = (
    "<plugins><simpleAuthenticationPlugin><users>"
    '<authenticationUser username="mesh" password="sécret: 1" groups="all"/>'
    "</users></simpleAuthenticationPlugin></plugins>"
)


@pytest.mark.parametrize("password", ["sécret: 1", "wrong"])
def test_a_node_logs_in_at_a_broker_or_says_why_it_cannot(password):
    sites = Sites("a", "old").dial("a", "old", {"user": "mesh", "password": password})
    sites.inside["old"] = USERS
    with sites:
        if password == "wrong":
            sites.await_log("a", "password is invalid")
            sites.await_log("old", "password is invalid")
            return
        with sites.client("a") as producer, sites.client("old", {"login": "mesh", "passcode": password}) as consumer:
            consumer.subscribe("/queue/jobs")
            producer.send("/queue/jobs", "1")
            assert texts(consumer.take(1)) == ["1"]


def guarded():
    users = [{"name": name, "password": f"{name}-pw", "groups": [name]} for name in ("bridge", "app")]
    access = [
        {"match": "queue://>", "read": ["app"], "write": ["app"]},
        {"match": "queue://open", "read": ["bridge"], "write": ["bridge"]},
        {"match": "topic://ActiveMQ.Advisory.>", "read": ["bridge"]},
    ]
    return Sites("a", "old", settings={"users": users, "access": access})


def test_a_broker_with_a_wrong_login_is_told_so_and_its_password_is_not_logged():
    with guarded().connector("old", "a", 'userName="bridge" password="not-it"') as sites:
        sites.await_log("old", "SecurityException")
        sites.await_log("a", "the ActiveMQ broker old")
        assert "not-it" not in sites.log("a")


def test_a_bridge_without_a_right_is_told_so_keeps_its_messages_and_carries_the_rest():
    sites = guarded().connector("old", "a", 'duplex="true" userName="bridge" password="bridge-pw"')
    with sites, sites.client("old") as old, sites.client("a", {"login": "app", "passcode": "app-pw"}) as app:
        for queue in ("closed", "open"):
            app.subscribe(f"/queue/{queue}")
            old.send(f"/queue/{queue}", queue)
        for site in ("old", "a"):
            sites.await_log(site, 'the user "bridge" may not write to queue://closed')
        assert texts(app.take(1, PATIENCE) + app.drain()) == ["open"]
        old.subscribe("/queue/closed")
        assert texts(old.take(1)) == ["closed"]


def test_a_broker_that_has_the_name_of_a_node_is_refused():
    sites = Sites("a b", "old", "a-b").connector("old", "a")
    command = sites.command

    def renamed(name):
        words = command(name)
        if name == "old":
            file = sites.dir / "old.xml"
            file.write_text(file.read_text().replace('brokerName="old"', 'brokerName="b"'))
        return words

    sites.command = renamed
    with sites:
        for site in ("old", "a"):
            sites.await_log(site, 'the broker name "b" is taken by a node')
