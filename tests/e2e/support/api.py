"""A small client of the native API."""

import base64
import http.client
import json as jsonlib
import ssl
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from websockets.sync.client import ClientConnection, connect

from support.host import TIMEOUT, wait_until

# A value of None leaves out a header that would be sent by default.
Headers = dict[str, str | None]
# Keep-alives defeat a socket's timeout, and pytest's timeout cannot end a test's other threads.
EVENT_SECONDS_MAX = 900


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return jsonlib.loads(self.body)


@dataclass
class Event:
    type: str
    id: str | None
    data: Any


class EventStream:
    """Server-sent events: iterate over it, or call next() on it."""

    def __init__(self, response: http.client.HTTPResponse) -> None:
        self.response = response

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        fields: dict[str, str] = {}
        deadline = time.monotonic() + EVENT_SECONDS_MAX
        while raw := self.response.readline():
            assert time.monotonic() < deadline, f"no event came in {EVENT_SECONDS_MAX} s"
            if line := raw.decode().rstrip("\r\n"):
                name, _, value = line.partition(":")
                fields[name] = value.removeprefix(" ")
            elif "data" in fields:
                data = jsonlib.loads(fields["data"])
                return Event(fields.get("event", "message"), fields.get("id"), data)
        self.close()
        raise StopIteration

    def until(self, kind: str) -> Event:
        """Skips to the next event of that type."""
        for event in self:
            if event.type == kind:
                return event
        raise AssertionError(f"the stream ended before a {kind} event")

    def close(self) -> None:
        self.response.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass
class Result:
    """What a command did. `status` is exited, signaled, timed_out or unknown."""

    exit_code: int
    status: str
    stdout: bytes
    stderr: bytes

    @classmethod
    def collect(cls, stream: Iterable[Event]) -> Self:
        events = list(stream)
        exits = [event.data for event in events if event.type == "process_exited"]
        assert exits, f"the stream ended with no exit: {events[-3:]}"

        def output(kind: str) -> bytes:
            chunks = (event.data["data_base64"] for event in events if event.type == kind)
            return b"".join(map(base64.b64decode, chunks))

        return cls(exits[0]["exit_code"], exits[0]["status"], output("stdout"), output("stderr"))

    @property
    def text(self) -> str:
        return self.stdout.decode().strip()


class Api:
    """Sends the key, and a new Idempotency-Key with each write.

    request() returns any answer. get(), post() and the like insist on success and return the JSON.
    """

    # Each is shown the method, the path and the answer of every request().
    observers: ClassVar[list[Callable[[str, str, Response], None]]] = []

    def __init__(self, url: str, token: str | None) -> None:
        self.url = url
        self.token = token

    def with_token(self, token: str | None) -> "Api":
        return Api(self.url, token)

    def _connect(self) -> http.client.HTTPConnection:
        scheme, place = urlsplit(self.url)[:2]
        if scheme == "http":
            return http.client.HTTPConnection(place, timeout=TIMEOUT)
        trusting = ssl._create_unverified_context()
        return http.client.HTTPSConnection(place, timeout=TIMEOUT, context=trusting)

    def open(
        self,
        method: str,
        path: str,
        json: Any = None,
        *,
        body: bytes | Iterable[bytes] | None = None,
        headers: Headers | None = None,
    ) -> http.client.HTTPResponse:
        """Returns the response with its body unread. Closing it closes the connection."""
        sent: Headers = {"Authorization": self.token and f"Bearer {self.token}"}
        if method not in ("GET", "HEAD"):
            sent["Idempotency-Key"] = str(uuid.uuid4())
        if json is not None:
            body = jsonlib.dumps(json).encode()
            sent["Content-Type"] = "application/json"
        sent |= {name.title(): value for name, value in (headers or {}).items()}
        connection = self._connect()
        connection.request(method, path, body, {k: v for k, v in sent.items() if v is not None})
        # The response reads through its own handle, which keeps the socket open.
        with connection.sock:
            return connection.getresponse()

    def request(self, method: str, path: str, json: Any = None, **options: Any) -> Response:
        with self.open(method, path, json, **options) as response:
            answer = Response(response.status, response.headers, response.read())
        # With either header, the request is for a sandbox: a preview, or E2B's envd.
        if {"Host", "E2B-Sandbox-Id"}.isdisjoint(map(str.title, options.get("headers") or ())):
            for observe in self.observers:
                observe(method, path, answer)
        return answer

    def call(self, method: str, path: str, json: Any = None, **options: Any) -> Any:
        response = self.request(method, path, json, **options)
        assert response.status < 300, f"{method} {path}: {response.status} {response.body!r}"
        return response.json if response.body else None

    def get(self, path: str, **options: Any) -> Any:
        return self.call("GET", path, **options)

    def post(self, path: str, json: Any = None, **options: Any) -> Any:
        return self.call("POST", path, json, **options)

    def put(self, path: str, json: Any = None, **options: Any) -> Any:
        return self.call("PUT", path, json, **options)

    def patch(self, path: str, json: Any = None, **options: Any) -> Any:
        return self.call("PATCH", path, json, **options)

    def delete(self, path: str, **options: Any) -> Any:
        return self.call("DELETE", path, **options)

    def items(self, path: str) -> Iterator[Any]:
        """Every item of a paged collection."""
        page = self.get(path)
        yield from page["data"]
        while cursor := page.get("next_cursor"):
            page = self.get(f"{path}{'&' if '?' in path else '?'}cursor={cursor}")
            yield from page["data"]

    def events(self, path: str, json: Any = None, headers: Headers | None = None) -> EventStream:
        """Opens an event stream: by POST if there is a body, else by GET."""
        headers = {"Accept": "text/event-stream"} | (headers or {})
        response = self.open("GET" if json is None else "POST", path, json, headers=headers)
        kind = response.headers.get_content_type()
        assert kind == "text/event-stream", f"{path}: {response.status} {response.read()!r}"
        return EventStream(response)

    def websocket(self, path: str, **options: Any) -> ClientConnection:
        """`options` go to websockets.sync.client.connect."""
        if self.token:
            options.setdefault("additional_headers", {"Authorization": f"Bearer {self.token}"})
        defaults = {"open_timeout": TIMEOUT, "max_size": None, "proxy": None, "ping_interval": None}
        return connect(self.url.replace("http", "ws", 1) + path, **defaults | options)

    def wait(self, accepted: dict[str, Any], expect: str | None = "succeeded") -> Any:
        """Returns the operation of a 202 answer once it has ended; expect=None takes any end."""

        def ended() -> Any:
            operation = self.get(f"/v1/operations/{accepted['operation_id']}")
            ends = ("succeeded", "failed", "canceled", "expired")
            return operation if operation["state"] in ends else None

        operation = wait_until(ended, f"operation {accepted['operation_id']}")
        assert expect in (None, operation["state"]), operation
        return operation

    def create(self, **fields: Any) -> "Sandbox":
        """A running sandbox, of the seed template unless `fields` names another."""
        accepted = self.post("/v1/sandboxes", {"template": "seed"} | fields)
        self.wait(accepted)
        return Sandbox(self, accepted["sandbox_id"])


class Sandbox:
    """A command is an argv, or a string for `sh -c`; `fields` are those of a command request."""

    def __init__(self, api: Api, sandbox_id: str) -> None:
        self.api = api
        self.id = sandbox_id
        self.path = f"/v1/sandboxes/{sandbox_id}"

    def get(self) -> Any:
        return self.api.get(self.path)

    def wait_for_state(self, state: str) -> None:
        wait_until(lambda: self.get()["state"] == state, f"{self.id} to be {state}")

    def wait_until_detached(self, session_id: str) -> None:
        """Until the server has noted that a client hung up, the next one is told to try again."""
        path = f"{self.path}/sessions/{session_id}"
        wait_until(lambda: self.api.get(path)["state"] != "open", "the session to be free")

    def act(self, action: str, json: Any = None) -> Any:
        """Runs an action such as "suspend" and returns its operation, which must succeed."""
        return self.api.wait(self.api.post(f"{self.path}:{action}", json))

    def start(self, command: str | list[str], **fields: Any) -> EventStream:
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        return self.api.events(f"{self.path}/commands", {"command": argv} | fields)

    def run(self, command: str | list[str], **fields: Any) -> Result:
        with self.start(command, **fields) as stream:
            return Result.collect(stream)

    def sh(self, command: str | list[str], **fields: Any) -> str:
        """Runs it as root, insists on success and returns its output, stripped."""
        result = self.run(command, **{"user": "root"} | fields)
        assert result.exit_code == 0, f"{command!r}: {result}"
        return result.text

    def delete(self) -> None:
        """Does nothing if it is gone already."""
        response = self.api.request("DELETE", self.path)
        if response.status != 404:
            assert response.status == 202, response.body
            self.api.wait(response.json)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()
