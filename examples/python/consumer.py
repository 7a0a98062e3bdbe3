"""Usage: consumer.py HOST PORT QUEUE COUNT"""

import sys
from queue import SimpleQueue

import stomp


def main(host: str, port: str, queue: str, count: str) -> None:
    frames: SimpleQueue[stomp.utils.Frame] = SimpleQueue()
    listener = stomp.ConnectionListener()
    listener.on_message = frames.put
    connection = stomp.Connection12([(host, int(port))])
    connection.set_listener("frames", listener)
    connection.connect(wait=True)
    connection.subscribe(f"/queue/{queue}", id="1", ack="client-individual")
    for _ in range(int(count)):
        frame = frames.get()
        print(frame.body)
        connection.ack(frame.headers["ack"])
    connection.disconnect(receipt="done")


if __name__ == "__main__":
    main(*sys.argv[1:])
