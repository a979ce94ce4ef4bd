"""Talks to a guest's agent with nothing in between. src/wire has the formats."""

import contextlib
import ctypes
import io
import json
import socket
import struct
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from support import Daemon
from support.mocks import AGENT_ADDRESS, frame, text, texts

MAGIC, VERSION, KIND_REQUEST = 0x47415053, 1, 1
REPLY_ERROR, REQUEST_SPAWN, REPLY_OUTPUT, REPLY_EXITED = 2, 0x200, 0x281, 0x282
FRAME_DATA, FRAME_END, REQUEST_READ, REQUEST_WRITE, FRAME_PUT = 3, 4, 0x302, 0x303, 0x340
OUTPUT_HEADER_SIZE = 20
FILE_CHUNK_SIZE = (256 << 10) - 8


def read_frame(stream: BinaryIO) -> tuple[int, bytes]:
    size, kind = struct.unpack("<II", stream.read(8))
    payload = stream.read(size)
    assert kind != REPLY_ERROR, payload
    return kind, payload


def reader(connection: socket.socket) -> BinaryIO:
    return io.BufferedReader(socket.SocketIO(connection, "rb"), 1 << 20)


class Agent:
    """Use it from inside the guest's network namespace."""

    def __init__(self, token: str) -> None:
        self.preamble = struct.pack("<IHH", MAGIC, VERSION, KIND_REQUEST) + bytes.fromhex(token)

    def send(self, request: bytes) -> socket.socket:
        connection = socket.create_connection(AGENT_ADDRESS, timeout=120)
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(self.preamble + request)
        return connection

    def run(self, script: str) -> int:
        """Returns the size of its output."""
        spec = text(f"proc_{uuid.uuid4()}") + struct.pack("<IQII", 0, 0, 0, 0)
        spec += text("user") + text("") + text("") + texts("sh", "-c", script) + texts()
        size = 0
        with self.send(frame(REQUEST_SPAWN, spec + bytes(8))) as connection:
            stream = reader(connection)
            while (reply := read_frame(stream))[0] != REPLY_EXITED:
                if reply[0] == REPLY_OUTPUT:
                    size += len(reply[1]) - OUTPUT_HEADER_SIZE
        assert struct.unpack_from("<II", reply[1]) == (1, 0), f"{script} failed"
        return size

    def upload(self, path: str, size: int) -> None:
        begin = frame(REQUEST_WRITE, text("user") + text("/") + bytes(8))
        put = frame(
            FRAME_PUT, struct.pack("<IIQ", 0o100644, 0, 0) + text(path) + text("") + texts()
        )
        chunk = frame(FRAME_DATA, b"x" * FILE_CHUNK_SIZE)
        with self.send(begin + put) as connection:
            for _ in range(size // FILE_CHUNK_SIZE):
                connection.sendall(chunk)
            rest = frame(FRAME_DATA, b"x" * (size % FILE_CHUNK_SIZE))
            connection.sendall(rest + frame(FRAME_END) * 2)
            read_frame(reader(connection))

    def download(self, path: str) -> int:
        """Returns its size."""
        request = text("user") + text(path) + struct.pack("<IQQ", 0, 0, 1 << 40)
        size = 0
        with self.send(frame(REQUEST_READ, request)) as connection:
            stream = reader(connection)
            while (reply := read_frame(stream))[0] != FRAME_END:
                size += len(reply[1]) if reply[0] == FRAME_DATA else 0
        return size


@contextlib.contextmanager
def inside_network(namespace: Path) -> Iterator[None]:
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as home, namespace.open() as there:
        assert setns(there.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(home.fileno(), 0) == 0


@contextlib.contextmanager
def agent_of(daemon: Daemon, sandbox_id: str) -> Iterator[Agent]:
    record = daemon.state_dir / "pool/sandboxes" / sandbox_id / "record.json"
    with inside_network(daemon.vmm(sandbox_id).proc / "ns/net"):
        yield Agent(json.loads(record.read_text())["token"])
