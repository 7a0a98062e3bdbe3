"""`ferrymq migrate`, from a real ActiveMQ broker to a node."""

import re
import subprocess
import threading
import time

import pytest

from client import PERSISTENT, texts
from mesh import FERRYMQ
from pki import ferrymq
from sites import PATIENCE, Sites, await_demand

pytestmark = [pytest.mark.operations, pytest.mark.ferrymq_only]

NUMBERS = [str(number) for number in range(20)]


def subscriber(sites, site, name, topic, **headers):
    client = sites.client(site, {"client-id": name})
    client.subscribe(topic, "client-individual", {"activemq.subscriptionName": "feed", **headers})
    return client


def test_queues_durable_backlogs_and_scheduled_messages_move_once():
    with Sites("a", "old") as sites, sites.clients("old a") as (old, node):
        subscriber(sites, "old", "all", "/topic/news.>").close()
        subscriber(sites, "old", "few", "/topic/news.eu", selector="size > 17").close()
        for number in NUMBERS:
            old.send("/topic/news.eu", number, PERSISTENT | {"size": number})
        old.send_all("/queue/orders", NUMBERS)
        old.send("/queue/later", "due", PERSISTENT | {"AMQ_SCHEDULED_DELAY": "20000", "colour": "red"})
        due = time.monotonic() + 20
        node.subscribe("/topic/news.eu")

        done = ferrymq(*sites.migration("old", "a"))
        assert done.returncode == 0, done.stdout + done.stderr
        counts = dict(re.findall(r"^ +(.+?) +(\d+) +nothing$", done.stdout, re.MULTILINE))
        assert counts == {
            "scheduled messages": "1",
            "subscription feed of all to topic://news.>": "20",
            "subscription feed of few to topic://news.eu": "2",
            "queues": "20",
        }
        again = ferrymq(*sites.migration("old", "a"))
        assert again.returncode == 0 and set(re.findall(r"(\d+) +nothing", again.stdout)) == {"0"}

        assert not node.drain(), "another subscriber got a backlog"
        with subscriber(sites, "a", "all", "/topic/news.>") as client:
            messages = client.take(len(NUMBERS), ack=True) + client.drain()
            assert texts(messages) == NUMBERS and not [it for it in messages[0].headers if "Moved" in it]
        with subscriber(sites, "a", "few", "/topic/news.eu", selector="size > 17") as client:
            assert texts(client.take(2, ack=True) + client.drain()) == ["18", "19"]
        node.subscribe("/queue/orders")
        assert texts(node.take(len(NUMBERS))) == NUMBERS
        for client in (old, node):
            client.subscribe("/queue/later")
        (message,) = node.take(1, PATIENCE)
        assert time.monotonic() > due - 1 and message.headers["colour"] == "red" and not old.drain()


def test_a_subscriber_loses_nothing_when_its_backlog_moves_while_messages_keep_coming():
    with Sites("a", "old").dial("a", "old") as sites, sites.clients("old a") as producers:
        with subscriber(sites, "old", "app", "/topic/news") as client:
            await_demand(producers[1], client, "move")
        sent, stop = [], threading.Event()

        def publish():
            while not stop.wait(0.01):
                producers[len(sent) % 2].send("/topic/news", str(len(sent)))
                sent.append(str(len(sent)))

        publisher = threading.Thread(target=publish)
        publisher.start()
        try:
            time.sleep(1)
            done = ferrymq(*sites.migration("old", "a"))
            time.sleep(1)
        finally:
            stop.set()
            publisher.join()
        assert done.returncode == 0, done.stdout + done.stderr
        with subscriber(sites, "a", "app", "/topic/news") as client:
            messages = client.drain(3, ack=True)
        unflagged = texts(it for it in messages if it.headers.get("redelivered") != "true")
        assert set(texts(messages)) == set(sent) and len(unflagged) == len(set(unflagged))


def test_a_move_that_is_killed_goes_on_where_it_stopped():
    bodies = [f"{number:<1000}" for number in range(2000)]
    with Sites("a", "old") as sites, sites.clients("old a") as (old, node):
        for body in bodies[:-1]:
            old.connection.send_frame("SEND", {"destination": "/queue/orders"} | PERSISTENT, body)
        old.send("/queue/orders", bodies[-1], seconds=120)
        node.subscribe("/queue/orders")
        with subprocess.Popen([FERRYMQ, *sites.migration("old", "a")]) as first:
            messages = node.take(1, PATIENCE)
            first.kill()
        done = ferrymq(*sites.migration("old", "a"))
        assert done.returncode == 0, done.stdout + done.stderr
        assert sorted(texts(messages + node.drain(2))) == sorted(bodies)


def test_what_a_client_still_holds_is_reported_and_stays():
    with Sites("a", "old") as sites, sites.client("old") as old, subscriber(sites, "old", "app", "/topic/news"):
        old.subscribe("/queue/orders", "client")
        old.send("/queue/orders", "held")
        old.take(1)
        done = ferrymq(*sites.migration("old", "a"))
        assert done.returncode == 1
        assert "still connected to the broker" in done.stdout and "1 are held by consumers" in done.stdout
        backwards = ferrymq(*sites.migration("a", "old"))
        assert backwards.returncode == 1 and "it is a node" in backwards.stderr
