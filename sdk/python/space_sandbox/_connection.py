"""Requests to the native API: retries, errors, operations and pages.

This is the only module that does I/O. With a blocking client, none of its coroutines ever suspends,
which is what lets _modes.py run them without an event loop.
"""

import asyncio
import random
import socket
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import IO, Any
from urllib.parse import quote

import httpx

from ._endpoint import Endpoint
from ._errors import InvalidRequestError, SpaceError, UnavailableError, error_from_json

Json = dict[str, Any]

_WAIT = {"Prefer": "wait=30"}
_PASSING_STATUSES = (429, 502, 503, 504)
_UPLOAD_PIECE = 1 << 20
# A command may be silent for hours, so it is TCP that notices a server which has gone.
_KEEPALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10))
        if hasattr(socket, name)
    ),
]


def segment(name: str) -> str:
    """A name as one part of a path, where it cannot lead to another route."""
    if name in ("", ".", ".."):
        raise InvalidRequestError(f"{name!r} is not a name or an id")
    return quote(name, safe="")


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _refusal(response: httpx.Response) -> tuple[SpaceError, bool]:
    """The error, and whether it may pass."""
    is_passing = response.status_code in _PASSING_STATUSES
    try:
        body = response.json()
        body = body.get("error", body)
        return error_from_json(body), is_passing and body["retryable"]
    except (ValueError, LookupError, TypeError, AttributeError):
        text = f"{response.status_code} {response.reason_phrase}"
        kind = UnavailableError if is_passing else SpaceError
        return kind(f"{response.url} answered {text}, which is no answer of space's"), is_passing


class Body:
    """A response that is still arriving."""

    def __init__(self, response: httpx.Response, is_async: bool) -> None:
        self._response = response
        self._pieces = response.aiter_bytes() if is_async else response.iter_bytes()

    async def read(self) -> bytes:
        """The next piece; empty at the end."""
        try:
            if isinstance(self._pieces, AsyncIterator):
                return await anext(self._pieces, b"")
            return next(self._pieces, b"")
        except httpx.TransportError as cause:
            raise UnavailableError(f"the server broke its answer off: {cause!r}") from cause

    async def close(self) -> None:
        if isinstance(self._pieces, AsyncIterator):
            await self._response.aclose()
        else:
            self._response.close()


class Connection:
    def __init__(self, endpoint: Endpoint, is_async: bool, retry_for: float) -> None:
        self.url = endpoint.url
        self.is_async = is_async
        self.retry_for = retry_for
        self._token = endpoint.token
        self._has_reached_server = False
        link: Json = {
            "verify": endpoint.tls_context(),
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=100),
            "socket_options": _KEEPALIVE,
        }
        settings: Json = {"timeout": httpx.Timeout(None, connect=30), "trust_env": False}
        self._http = (
            httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(**link), **settings)
            if is_async
            else httpx.Client(transport=httpx.HTTPTransport(**link), **settings)
        )

    async def close(self) -> None:
        if isinstance(self._http, httpx.AsyncClient):
            await self._http.aclose()
        else:
            self._http.close()

    async def sleep(self, seconds: float) -> None:
        if self.is_async:
            await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)

    def _upload(self, file: IO[bytes]) -> Iterator[bytes] | AsyncIterator[bytes]:
        async def pieces() -> AsyncIterator[bytes]:
            while piece := await asyncio.to_thread(file.read, _UPLOAD_PIECE):
                yield piece

        return pieces() if self.is_async else iter(lambda: file.read(_UPLOAD_PIECE), b"")

    async def _exchange(self, request: httpx.Request, streams: bool) -> httpx.Response:
        if isinstance(self._http, httpx.AsyncClient):
            response = await self._http.send(request, stream=streams)
            if not response.is_success:
                await response.aread()
        else:
            response = self._http.send(request, stream=streams)
            if not response.is_success:
                response.read()
        self._has_reached_server = True
        return response

    async def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Json | None = None,
        content: bytes | IO[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        repeats: bool = True,
        streams: bool = False,
    ) -> httpx.Response:
        """A 2xx response. Every try has the same Idempotency-Key. With `repeats` false, for a route
        that takes none, there is another try only if the server cannot have acted on the first."""
        sent = {"Authorization": f"Bearer {self._token}", **(headers or {})}
        if method != "GET":
            sent["Idempotency-Key"] = str(uuid.uuid4())
        upload = content if content is None or isinstance(content, bytes) else self._upload(content)
        request = self._http.build_request(
            method, self.url + path, json=body, params=query, content=upload, headers=sent
        )
        deadline, pause = None, 0.05
        while True:
            began = time.monotonic()
            try:
                response = await self._exchange(request, streams)
                if response.is_success:
                    return response
                error, may_pass = _refusal(response)
                is_untouched = response.status_code == 429
            except httpx.TransportError as cause:
                is_untouched = isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
                # A server that was never there is more likely a wrong address than a restart.
                may_pass = self._has_reached_server or not is_untouched
                error = UnavailableError(f"no answer from {self.url}: {cause or repr(cause)}")
                # A try that ran for long, as a command's may, has met an outage of its own.
                if not is_untouched and time.monotonic() - began > self.retry_for:
                    deadline = None
            deadline = deadline or time.monotonic() + self.retry_for
            may_repeat = (repeats or is_untouched) and upload is content
            if not (may_pass and may_repeat and time.monotonic() < deadline):
                raise error
            await self.sleep(pause * random.uniform(1, 1.5))
            pause = min(pause * 2, 2)

    async def call(self, method: str, path: str, body: Json | None = None, **options: Any) -> Json:
        response = await self.send(method, path, body, **options)
        return response.json() if response.content else {}

    async def open(self, method: str, path: str, body: Json | None = None, **options: Any) -> Body:
        return Body(await self.send(method, path, body, streams=True, **options), self.is_async)

    async def items(self, path: str, **query: Any) -> list[Json]:
        found: list[Json] = []
        cursor = None
        while True:
            page = await self.call("GET", path, query=given(**query, limit=1000, cursor=cursor))
            found += page["data"]
            if not (cursor := page["next_cursor"]):
                return found

    async def accept(self, method: str, path: str, body: Json | None = None) -> Json:
        return await self.call(method, path, body, headers=_WAIT)

    async def finish(self, accepted: Json) -> Json:
        """The result of an accepted operation, once it has succeeded."""
        operation = accepted.get("operation")
        while not (operation and operation["completed_at"]):
            path = f"/v1/operations/{accepted['operation_id']}"
            operation = await self.call("GET", path, headers=_WAIT)
        if failure := operation["terminal_error"]:
            error = error_from_json(failure | {"code": operation["terminal_error_code"]})
            error.details = given(reason=failure.get("reason"), sandbox_id=accepted["sandbox_id"])
            raise error
        return dict(operation["result"])

    async def operate(self, method: str, path: str, body: Json | None = None) -> Json:
        return await self.finish(await self.accept(method, path, body))
