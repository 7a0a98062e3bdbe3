"""STOMP 1.0 to 1.2 on one node: the wire format, acknowledgements, queues and topics."""

import json
import random
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from client import PERSISTENT, Client, texts
from wire import Wire, frame

pytestmark = pytest.mark.core


# Connecting


@pytest.mark.parametrize(("offer", "agreed"), [(None, "1.0"), ("1.0,1.1", "1.1"), ("1.0,1.1,1.2", "1.2")])
def test_the_highest_common_version_is_agreed(node, offer, agreed):
    with Wire(node.stomp).connect(version=offer) as wire:
        assert wire.connected.headers.get("version", "1.0") == agreed


def test_no_common_version_is_an_error(node):
    with Wire(node.stomp) as wire:
        wire.write(frame("CONNECT", "accept-version:7.0", "host:localhost"))
        wire.expect("ERROR")
        assert wire.hangs_up()


def test_a_1_0_client_subscribes_without_an_id_and_acks_by_message_id(node, name):
    with Client(node.stomp) as client:
        client.send_all(f"/queue/{name}", ["acked", "left"])
        with Wire(node.stomp).connect(version=None) as old:
            old.write(frame("SUBSCRIBE", f"destination:/queue/{name}", "ack:client"))
            first, _ = old.expect("MESSAGE"), old.expect("MESSAGE")
            old.call("ACK", f"message-id:{first.headers['message-id']}")
        client.subscribe(f"/queue/{name}")
        assert texts(client.take(1)) == ["left"]


def test_a_1_0_client_acks_a_message_once_for_each_subscription_that_holds_it(node, name):
    with Client(node.stomp) as client, Wire(node.stomp).connect(version=None) as old:
        for destination in (f"{name}.x", f"{name}.*"):
            old.call("SUBSCRIBE", f"destination:/topic/{destination}", "ack:client", "activemq.prefetchSize:1")
        client.send_all(f"/topic/{name}.x", ["first", "second"])
        for body in (b"first", b"second"):
            copies = [old.expect("MESSAGE"), old.expect("MESSAGE")]
            assert [copy.body for copy in copies] == [body, body]
            for copy in copies:
                old.write(frame("ACK", f"message-id:{copy.headers['message-id']}"))


def test_the_broker_sends_heart_beats_when_asked(node):
    with Wire(node.stomp).connect("heart-beat:0,500") as wire:
        promised = int(wire.connected.headers["heart-beat"].split(",")[0])
        assert promised > 0
        assert wire.is_quiet(6 * max(promised, 500) / 1000)
        assert wire.beats >= 3


def test_a_client_stays_connected_only_while_its_heart_beats(node):
    with Wire(node.stomp).connect("heart-beat:1000,0") as wire:
        for _ in range(16):
            wire.write(b"\n")
            assert wire.is_quiet(0.25)
        assert wire.hangs_up()


# Frames


def test_escaped_headers_arrive_as_sent(node, name):
    with Wire(node.stomp).connect() as wire, Client(node.stomp) as consumer:
        wire.call("SEND", f"destination:/queue/{name}", r"odd\ckey:a\cb\nc\\d\re")
        consumer.subscribe(f"/queue/{name}")
        assert consumer.take(1)[0].headers["odd:key"] == "a:b\nc\\d\re"


def test_a_colon_in_a_header_is_escaped_for_1_2_clients_and_plain_for_1_0_clients(node, name):
    with Wire(node.stomp).connect(version=None) as old, Wire(node.stomp).connect() as new:
        old.call("SUBSCRIBE", f"destination:/topic/{name}")
        new.call("SUBSCRIBE", f"destination:/topic/{name}", "id:1")
        old.write(frame("SEND", f"destination:/topic/{name}", "time:12:30"))
        assert old.expect("MESSAGE").headers["time"] == "12:30"
        assert new.expect("MESSAGE").headers["time"] == r"12\c30"


def test_lines_may_end_in_crlf(node, name):
    with Wire(node.stomp) as wire:
        wire.write(frame("CONNECT", "accept-version:1.2", "host:localhost", eol="\r\n"))
        wire.expect("CONNECTED")
        wire.write(frame("SUBSCRIBE", f"destination:/queue/{name}", "id:1", eol="\r\n"))
        wire.write(frame("SEND", f"destination:/queue/{name}", "colour:red", body=b"one\r\ntwo", eol="\r\n"))
        message = wire.expect("MESSAGE")
        assert (message.headers["colour"], message.body) == ("red", b"one\r\ntwo")


def test_content_length_lets_a_body_hold_nuls(node, name):
    body = b"\0before\0\n\nSEND\n\n\0" + bytes(range(256))
    with Client(node.stomp) as client:
        client.send(f"/queue/{name}", body)
        client.subscribe(f"/queue/{name}")
        [message] = client.take(1)
        assert (message.body, message.headers["content-length"]) == (body, str(len(body)))


def test_the_first_of_repeated_headers_counts(node, name):
    with Wire(node.stomp).connect() as wire:
        wire.write(frame("SUBSCRIBE", f"destination:/queue/{name}", "id:1"))
        wire.write(frame("SEND", f"destination:/queue/{name}", "colour:red", "colour:blue"))
        assert wire.expect("MESSAGE").headers["colour"] == "red"


def test_frames_may_arrive_a_byte_at_a_time(node, name):
    conversation = (
        frame("CONNECT", "accept-version:1.2", "host:localhost")
        + frame("SUBSCRIBE", f"destination:/queue/{name}", "id:1")
        + frame("SEND", f"destination:/queue/{name}", "content-length:3", body=b"a\0b")
    )
    with Wire(node.stomp) as wire:
        for byte in conversation:
            wire.write(bytes([byte]))
            time.sleep(0.002)
        wire.expect("CONNECTED")
        assert wire.expect("MESSAGE").body == b"a\0b"


def test_pipelined_frames_each_get_their_receipt_and_keep_their_order(node, name):
    numbers = [str(n) for n in range(200)]
    sends = [frame("SEND", f"destination:/queue/{name}", f"receipt:{n}", body=n.encode()) for n in numbers]
    with Wire(node.stomp).connect() as wire, Client(node.stomp) as consumer:
        wire.write(b"\n".join(sends))
        assert {wire.expect("RECEIPT").headers["receipt-id"] for _ in numbers} == set(numbers)
        consumer.subscribe(f"/queue/{name}")
        assert texts(consumer.take(200)) == numbers


def test_the_receipt_for_disconnect_covers_everything_sent_before(node, name):
    with Wire(node.stomp).connect() as wire:
        wire.write(frame("SEND", f"destination:/queue/{name}", "persistent:true", body=b"x") * 50)
        wire.call("DISCONNECT")
    with Client(node.stomp) as consumer:
        consumer.subscribe(f"/queue/{name}")
        assert texts(consumer.take(50)) == ["x"] * 50


@pytest.mark.parametrize(
    "bad",
    [
        pytest.param(["SHOUT"], id="unknown command"),
        pytest.param(["SEND"], id="send without destination"),
        pytest.param(["SUBSCRIBE", "destination:/queue/unused"], id="subscribe without id"),
    ],
)
def test_a_bad_frame_gets_an_error_that_names_its_receipt(node, bad):
    with Wire(node.stomp).connect() as wire:
        wire.write(frame(*bad, "receipt:77"))
        assert wire.expect("ERROR").headers["receipt-id"] == "77"


# Messages


def test_a_message_names_its_destination_and_subscription_and_has_its_own_id(node, name):
    with Client(node.stomp) as client:
        subscription = client.subscribe(f"/queue/{name}")
        client.send_all(f"/queue/{name}", ["same", "same"])
        first, second = (message.headers for message in client.take(2))
        assert (first["destination"], first["subscription"]) == (f"/queue/{name}", subscription)
        assert first["message-id"] != second["message-id"]


def test_jms_headers_and_properties_reach_the_consumer(node, name):
    now = int(time.time() * 1000)
    headers = {
        "persistent": "true",
        "correlation-id": "order-17",
        "reply-to": "/queue/answers",
        "type": "invoice",
        "priority": "7",
        "expires": str(now + 3_600_000),
        "content-type": "application/json",
        "customer": "acme",
    }
    with Client(node.stomp) as client:
        client.send(f"/queue/{name}", "{}", headers)
        client.subscribe(f"/queue/{name}")
        got = client.take(1)[0].headers
        assert {key: got.get(key) for key in headers} == headers
        assert abs(int(got["timestamp"]) - now) < 60_000


def test_utf_8_survives_in_bodies_headers_and_destination_names(node, name):
    queue, text = f"/queue/{name}.größe", "żółć 渡し船 ⛴ 🚢"
    with Client(node.stomp) as client:
        client.send(queue, text, PERSISTENT | {"title": text})
        client.subscribe(queue)
        [message] = client.take(1)
        assert (message.body.decode(), message.headers["title"], message.headers["destination"]) == (text, text, queue)


def test_a_10_mib_body_arrives_whole(node, name):
    body = random.Random(1).randbytes(10 << 20)
    with Wire(node.stomp).connect() as wire:
        wire.send_bytes(f"/queue/{name}", body)
        wire.write(frame("SUBSCRIBE", f"destination:/queue/{name}", "id:1"))
        intact = wire.expect("MESSAGE", 60).body == body
        assert intact


# Acknowledgements


@pytest.mark.parametrize(("mode", "back"), [("client", ["c"]), ("client-individual", ["a", "c"])])
def test_what_an_ack_covers_depends_on_the_mode(node, name, mode, back):
    with Client(node.stomp) as first:
        first.send_all(f"/queue/{name}", "abc")
        first.subscribe(f"/queue/{name}", mode)
        first.ack(first.take(3)[1])
    with Client(node.stomp) as second:
        second.subscribe(f"/queue/{name}")
        assert texts(second.take(len(back))) == back


def test_auto_mode_needs_no_ack(node, name):
    with Client(node.stomp) as first:
        first.send(f"/queue/{name}", "taken")
        first.subscribe(f"/queue/{name}", "auto")
        first.take(1)
    with Client(node.stomp) as second:
        second.subscribe(f"/queue/{name}")
        second.send(f"/queue/{name}", "next")
        assert texts(second.take(1) + second.drain(0.5)) == ["next"]


def test_what_a_dropped_consumer_held_goes_to_another_flagged_redelivered(node, name):
    with Client(node.stomp) as first, Client(node.stomp) as second:
        first.send_all(f"/queue/{name}", "abc")
        first.subscribe(f"/queue/{name}", "client-individual")
        assert [m.headers.get("redelivered", "false") for m in first.take(3)] == ["false"] * 3
        second.subscribe(f"/queue/{name}")
        first.drop()
        again = second.take(3)
        assert texts(again) == ["a", "b", "c"]
        assert [m.headers.get("redelivered") for m in again] == ["true"] * 3


def test_prefetch_bounds_what_is_unacknowledged(node, name):
    with Client(node.stomp) as client:
        client.send_all(f"/queue/{name}", "abcdef")
        client.subscribe(f"/queue/{name}", "client-individual", {"activemq.prefetchSize": "2"})
        held = client.take(2)
        assert client.receive(0.5) is None
        client.ack(held[0])
        assert texts(client.take(1) + client.drain(0.5)) == ["c"]


# Queues and topics


def test_consumers_of_a_queue_take_turns(node, name):
    with Client(node.stomp) as producer, Client(node.stomp) as one, Client(node.stomp) as two:
        one.subscribe(f"/queue/{name}")
        two.subscribe(f"/queue/{name}")
        producer.send_all(f"/queue/{name}", "abcdefgh")
        assert sorted("".join(texts(c.take(4))) for c in (one, two)) == ["aceg", "bdfh"]


def test_unsubscribing_ends_delivery(node, name):
    with Client(node.stomp) as gone, Client(node.stomp) as other:
        gone.call("UNSUBSCRIBE", {"id": gone.subscribe(f"/queue/{name}")})
        other.send_all(f"/queue/{name}", "ab")
        other.subscribe(f"/queue/{name}")
        assert texts(other.take(2)) == ["a", "b"]
        assert gone.receive(0.2) is None


def test_a_topic_gives_each_subscriber_what_is_published_after_it_came(node, name):
    with Client(node.stomp) as producer, Client(node.stomp) as early, Client(node.stomp) as late:
        early.subscribe(f"/topic/{name}")
        producer.send(f"/topic/{name}", "a")
        late.subscribe(f"/topic/{name}")
        producer.send_all(f"/topic/{name}", "bc")
        assert texts(early.take(3)) == ["a", "b", "c"]
        assert texts(late.take(2)) == ["b", "c"]


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [("eu.*", ["eu.de", "eu.fr"]), ("eu.>", ["eu.de", "eu.de.berlin", "eu.fr"]), ("*.de", ["eu.de", "us.de"])],
)
def test_topic_wildcards(node, name, pattern, matches):
    with Client(node.stomp) as client:
        client.subscribe(f"/topic/{name}.{pattern}")
        for place in ["eu.de", "eu.de.berlin", "europe.fr", "eu.fr", "us.de"]:
            client.send(f"/topic/{name}.{place}", place)
        assert sorted(texts(client.take(len(matches)) + client.drain(0.3))) == matches


def test_a_wildcard_consumer_takes_from_old_and_new_queues(node, name):
    with Client(node.stomp) as client:
        client.send(f"/queue/{name}.old", "x")
        client.subscribe(f"/queue/{name}.*")
        client.send(f"/queue/{name}.new", "x")
        assert {m.headers["destination"] for m in client.take(2)} == {f"/queue/{name}.old", f"/queue/{name}.new"}


# Other clients


def test_round_trip_with_the_node_js_client_stompit(node, name, tmp_path):
    for file in ("package.json", "round_trip.js"):
        shutil.copyfile(Path(__file__).parent / "clients" / "node" / file, tmp_path / file)
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=tmp_path, check=True)
    command = ["node", "round_trip.js", str(node.stomp), f"/queue/{name}", "grüße"]
    message = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=60))
    assert (message["body"], message["headers"]["note"]) == ("grüße", "from: node")
