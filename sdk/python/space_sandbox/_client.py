"""The ways in: a client of one server, and the default ones behind Sandbox.create."""

import asyncio
import builtins
import functools
import os
from collections.abc import AsyncGenerator, Callable
from typing import Any, ClassVar, Generic, Literal, Unpack

from ._connection import Connection
from ._endpoint import VARIABLES, find_endpoint
from ._errors import SpaceError
from ._modes import Async, Mode, Scoped, Sync, either
from ._options import CreateOptions, Labels, create_body, selector
from ._resources import Checkpoint, Networks, Secrets, Templates, Volumes
from ._sandbox import BaseSandbox, Box

Verb = Literal["delete", "pause", "suspend", "wake", "start", "stop", "kill"]


class BaseClient(Scoped[Mode], Generic[Mode, Box]):
    _is_async: ClassVar[bool]
    _sandbox: Callable[[Connection, str], Box]

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_for: float = 60
    ) -> None:
        """By default it finds the server and the key as the command line does. A request that
        meets a restart or a rate limit is tried again for `retry_for` seconds."""
        super().__init__(Connection(find_endpoint(url, token), self._is_async, retry_for))
        self.secrets: Secrets[Mode] = Secrets(self._connection)
        self.volumes: Volumes[Mode] = Volumes(self._connection)
        self.networks: Networks[Mode] = Networks(self._connection)
        self.templates: Templates[Mode] = Templates(self._connection)

    async def _release(self) -> None:
        await self._connection.close()

    @either
    async def close(self) -> None:
        """Closes its connections. Its sandboxes stay."""
        await self._release()

    @either
    async def create(self, template: str = "seed", **options: Unpack[CreateOptions]) -> Box:
        """A running sandbox, from a template or a checkpoint's id."""
        body = create_body(template, options)
        result = await self._connection.operate("POST", "/v1/sandboxes", body)
        return self._sandbox(self._connection, result["sandbox_id"])

    def sandbox(self, id: str) -> Box:
        """One that exists. This makes no request."""
        return self._sandbox(self._connection, id)

    @either
    async def list(self, labels: Labels | None = None) -> builtins.list[Box]:
        """Those that have all of these labels, or all of them; newest first."""
        label = None if labels is None else selector(labels)
        found = await self._connection.items("/v1/sandboxes", label=label)
        return [self._sandbox(self._connection, body["id"]) for body in found]

    @either
    async def apply(self, verb: Verb, labels: Labels) -> builtins.list[str]:
        """Does that to every sandbox with these labels, and returns their ids. If it fails for
        some, the first error is raised once all have ended."""
        path, body = f"/v1/sandboxes:{verb}", {"labels": dict(labels)}
        results = (await self._connection.accept("POST", path, body))["results"]
        failure = None
        for accepted in results:
            try:
                await self._connection.finish(accepted)
            except SpaceError as error:
                failure = failure or error
        if failure:
            raise failure
        return [accepted["sandbox_id"] for accepted in results]

    @either
    async def checkpoints(self) -> builtins.list[Checkpoint[Mode]]:
        found = await self._connection.items("/v1/snapshots")
        return [Checkpoint(self._connection, body["id"], body["label"]) for body in found]


class Sandbox(BaseSandbox[Sync, "Sandbox"]):
    """A microVM. It is deleted at the end of a `with`."""

    @staticmethod
    def create(template: str = "seed", **options: Unpack[CreateOptions]) -> "Sandbox":
        return _default_client(_settings()).create(template, **options)

    @staticmethod
    def connect(id: str) -> "Sandbox":
        return _default_client(_settings()).sandbox(id)


class AsyncSandbox(BaseSandbox[Async, "AsyncSandbox"]):
    """A microVM. It is deleted at the end of an `async with`."""

    @staticmethod
    async def create(template: str = "seed", **options: Unpack[CreateOptions]) -> "AsyncSandbox":
        return await (await _default_async_client()).create(template, **options)

    @staticmethod
    async def connect(id: str) -> "AsyncSandbox":
        return (await _default_async_client()).sandbox(id)


class Client(BaseClient[Sync, Sandbox]):
    """Threads may share it."""

    _is_async = False
    _sandbox = Sandbox


class AsyncClient(BaseClient[Async, AsyncSandbox]):
    """The tasks of one event loop may share it."""

    _is_async = True
    _sandbox = AsyncSandbox


def _settings() -> tuple[object, ...]:
    """With the pid, since a forked process must not share its parent's connections."""
    return os.getpid(), *map(os.environ.get, VARIABLES)


@functools.cache
def _default_client(_settings: object) -> Client:
    return Client()


_async_clients: dict[object, tuple[AsyncClient, AsyncGenerator[None, Any]]] = {}


async def _default_async_client() -> AsyncClient:
    key = asyncio.get_running_loop(), _settings()

    # An event loop closes its unfinished generators as it shuts down, and has no other such hook.
    async def close_with_loop(client: AsyncClient) -> AsyncGenerator[None, Any]:
        try:
            yield
        finally:
            del _async_clients[key]
            await client.close()

    if key not in _async_clients:
        client = AsyncClient()
        _async_clients[key] = client, close_with_loop(client)
        await anext(_async_clients[key][1])
    return _async_clients[key][0]
