"""Usage: producer.py HOST PORT QUEUE BODY..."""

import sys

import stomp


def main(host: str, port: str, queue: str, *bodies: str) -> None:
    # Without a content-length, Java consumers get a TextMessage.
    connection = stomp.Connection12([(host, int(port))], auto_content_length=False)
    connection.connect(wait=True)
    for body in bodies:
        connection.send(f"/queue/{queue}", body, persistent="true")
    # This receipt comes once everything before it is on disk.
    connection.disconnect(receipt="done")


if __name__ == "__main__":
    main(*sys.argv[1:])
