"""Both ends of HTTP/2 on the h2 library, with nothing checked or tidied on the way out."""

import socket
import ssl
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import h2.events
from h2.config import H2Configuration
from h2.connection import H2Connection

Fields = Iterable[tuple[str, str]]


@dataclass
class Message:
    """What has come on one stream."""

    head: dict[str, str] = field(default_factory=dict)
    interim: list[str] = field(default_factory=list)
    body: bytes = b""
    trailers: dict[str, str] = field(default_factory=dict)
    has_ended: bool = False
    reset: int | None = None

    @property
    def status(self) -> int:
        return int(self.head.get(":status", 0))

    def as_text(self) -> bytes:
        """In the form of HTTP/1.1, or empty if no head has come."""
        lines = [f"{name}: {value}" for name, value in self.head.items() if name[0] != ":"]
        head = "\r\n".join([f"HTTP/2.0 {self.status} ", *lines, "", ""])
        return head.encode("latin-1") + self.body if self.head else b""


def request_fields(
    name: str, target: str = "/", *more: tuple[str, str], method: str = "GET", scheme: str = "https"
) -> list[tuple[str, str]]:
    return [
        (":method", method),
        (":scheme", scheme),
        (":authority", name),
        (":path", target),
        *more,
    ]


class Codec:
    """One end of a connection, without its socket."""

    def __init__(self, *, is_client: bool = True) -> None:
        unchecked = {"validate_outbound_headers": False, "normalize_outbound_headers": False}
        self.h2 = H2Connection(H2Configuration(is_client, "latin-1", **unchecked))
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.streams: dict[int, Message] = defaultdict(Message)
        self.unread: set[int] = set()  # streams that get no more window
        self.goaway: int | None = None

    def take(self, data: bytes) -> None:
        for event in self.h2.receive_data(data):
            if isinstance(event, h2.events.ConnectionTerminated):
                self.goaway = event.error_code
            elif stream := getattr(event, "stream_id", 0):
                self._take_event(stream, event)

    def _take_event(self, stream: int, event: Any) -> None:
        message = self.streams[stream]
        match event:
            case h2.events.RequestReceived() | h2.events.ResponseReceived():
                message.head = dict(event.headers)
            case h2.events.InformationalResponseReceived():
                message.interim.append(dict(event.headers)[":status"])
            case h2.events.TrailersReceived():
                message.trailers = dict(event.headers)
            case h2.events.DataReceived():
                message.body += event.data
                if stream not in self.unread:
                    self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
            case h2.events.StreamEnded():
                message.has_ended = True
            case h2.events.StreamReset():
                message.reset = event.error_code


class Peer(Codec):
    def __init__(self, connection: socket.socket, *, is_client: bool = True) -> None:
        super().__init__(is_client=is_client)
        self.socket = connection

    def flush(self) -> None:
        self.socket.sendall(self.h2.data_to_send())

    def until(self, condition: Callable[[], object]) -> None:
        self.flush()
        while not condition():
            data = self.socket.recv(65536)
            if not data:
                raise ConnectionResetError
            self.take(data)
            self.flush()

    def start(self, fields: Fields, *, ends: bool = True) -> int:
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, fields, end_stream=ends)
        return stream

    def send(self, stream: int, body: bytes, *, ends: bool = True) -> None:
        while body:
            self.until(lambda: self.h2.local_flow_control_window(stream))
            size = min(self.h2.local_flow_control_window(stream), 16384)
            self.h2.send_data(stream, body[:size])
            body = body[size:]
        if ends:
            self.h2.end_stream(stream)
        self.flush()

    def result(self, stream: int) -> Message:
        message = self.streams[stream]
        self.until(lambda: message.has_ended or message.reset is not None)
        return message

    def ask(self, fields: Fields, body: bytes | None = None) -> Message:
        stream = self.start(fields, ends=body is None)
        if body is not None:
            self.send(stream, body)
        return self.result(stream)

    def reply(self, stream: int, body: bytes = b"", *more: tuple[str, str]) -> None:
        self.h2.send_headers(stream, [(":status", "200"), *more])
        self.send(stream, body)


class Server:
    """For World.serve_tcp. `routes` maps a path to a function of the peer and the stream, which
    runs once the head has come. Other paths get the request's body back."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        tls.set_alpn_protocols(["h2"])
        self.routes: dict[str, Callable[[Peer, int], object]] = {}
        self.requests: list[Message] = []

    def __call__(self, connection: socket.socket) -> None:
        peer = Peer(connection, is_client=False)
        served: set[int] = set()
        while True:
            peer.until(lambda: peer.streams.keys() - served)
            stream = min(peer.streams.keys() - served)
            served.add(stream)
            self.requests.append(peer.streams[stream])
            if route := self.routes.get(peer.streams[stream].head[":path"]):
                route(peer, stream)
            else:
                peer.reply(stream, peer.result(stream).body)
