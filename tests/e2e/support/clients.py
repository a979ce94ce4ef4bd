"""Clients on bare sockets, which may stall or vanish at any point."""

import json
import socket
import struct
import uuid
from typing import Any
from urllib.parse import urlsplit

from support.api import Api
from support.host import TIMEOUT


def request_bytes(api: Api, method: str, path: str, body: Any = None, **headers: object) -> bytes:
    """In the names of `headers`, _ stands for -."""
    content = b"" if body is None else json.dumps(body).encode()
    usual = {
        "Host": urlsplit(api.url).netloc,
        "Authorization": f"Bearer {api.token}",
        "Idempotency_Key": uuid.uuid4(),
        "Content_Type": "application/json",
        "Content_Length": len(content),
    }
    lines = (f"{name.replace('_', '-')}: {value}" for name, value in (usual | headers).items())
    return "\r\n".join([f"{method} {path} HTTP/1.1", *lines, "", ""]).encode() + content


def send(api: Api, data: bytes) -> socket.socket:
    address = urlsplit(api.url)
    connection = socket.create_connection((address.hostname, address.port), TIMEOUT)
    connection.sendall(data)
    return connection


def read_until(connection: socket.socket, wanted: bytes) -> bytes:
    data = b""
    while wanted not in data:
        more = connection.recv(65536)
        assert more, f"the connection ended before {wanted!r}: {data[-500:]!r}"
        data += more
    return data


def reset(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
