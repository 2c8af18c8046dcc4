"""Asks PostgreSQL, at the port given, a slow question. With its timeout, the socket waits in `poll`."""

import socket
import struct
import sys


class Order:
    def __init__(self, port: int) -> None:
        self.server = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.send(b"", struct.pack("!I", 3 << 16) + b"user\0shop\0database\0postgres\0\0")
        self.load()

    def send(self, kind: bytes, body: bytes) -> None:
        self.server.sendall(kind + struct.pack("!I", 4 + len(body)) + body)

    def load(self) -> None:
        answer = b""
        while not answer.endswith(b"Z\0\0\0\5I"):
            part = self.server.recv(4096)  # the wait
            assert part, answer
            answer += part


order = Order(int(sys.argv[1]))
order.send(b"Q", b"select pg_sleep(1.5)\0")
order.load()
