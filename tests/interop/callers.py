"""Users with known passwords, and an OpenWire client that writes its frames by hand."""

from __future__ import annotations

import contextlib
import socket
import ssl
import struct

from traffic import QUIET
from wire import Wire


def users(*names: str) -> list[dict[str, object]]:
    """Each is in a group of its own name."""
    return [{"name": name, "password": f"s3cret-{name}", "groups": [name]} for name in names]


def login(user: str) -> dict[str, str]:
    return {"login": user, "passcode": f"s3cret-{user}"}


class BareOpenWire(Wire):
    """OpenWire 12, loose and uncached, for a client that picks its connection id. Java's has `connectionIDPrefix`."""

    QUEUE, TEMP_QUEUE = 100, 102

    def __init__(self, port: int, connection: str, user: str = "", *, secure: bool = False) -> None:
        super().__init__(port)
        if secure:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            self.socket: socket.socket = context.wrap_socket(self.socket)
        self.id, self._input = self.text(connection), self.socket.makefile("rb")
        self.write(self.framed(1, b"ActiveMQ" + struct.pack(">i?", 12, False)))
        # No client id, the login, no broker path, then flags that say `failover:`, and no address.
        names = b"\0" + self.text(f"s3cret-{user}") + self.text(user)
        self.admitted = self.request(3, b"\1\x78" + self.id + names + b"\0" + b"\0\0\0\1\0" + b"\0")

    @staticmethod
    def text(text: str) -> bytes:
        return struct.pack(">?H", True, len(text)) + text.encode() if text else b"\0"

    @staticmethod
    def framed(code: int, fields: bytes) -> bytes:
        return struct.pack(">iB", len(fields) + 1, code) + fields

    def command(self, code: int, fields: bytes, answered: bool = True) -> bytes:
        return self.framed(code, struct.pack(">i?", 1, answered) + fields)

    def next_of(self, *codes: int, seconds: float = QUIET) -> bytes:
        """The next command of one of these types, or nothing."""
        self.socket.settimeout(seconds)
        with contextlib.suppress(OSError):
            while size := self._input.read(4):
                if (command := self._input.read(int.from_bytes(size)))[0] in codes:
                    return command
        return b""

    def request(self, code: int, fields: bytes) -> bool:
        """Whether it is answered with a Response, and not with an exception."""
        self.write(self.command(code, fields))
        return self.next_of(30, 31, seconds=30)[:1] == bytes([30])

    def consume(self, kind: int, name: str) -> bool:
        consumer = b"\1\x7a" + self.id + struct.pack(">qq", 1, 1)
        return self.request(5, consumer + bytes([0, 1, kind]) + self.text(name) + struct.pack(">i", 100) + bytes(18))

    def bytes_message(self, queue: str, number: int, size: int, packed: bytes) -> bytes:
        """The frame of a non-persistent message, as `jms.useCompression=true` makes it."""
        producer = b"\1\x7b" + self.id + struct.pack(">qq", 1, 1)
        head = producer + bytes([1, self.QUEUE]) + self.text(queue) + b"\0\0"
        head += b"\1\x6e\0" + producer + struct.pack(">qq", number, 0) + bytes(27)
        content = struct.pack(">?ii", True, len(packed) + 4, size) + packed
        return self.command(24, head + content + b"\0\0\0\1" + bytes(34), answered=False)

    def __exit__(self, *_: object) -> None:
        self._input.close()
        super().__exit__()
