"""Commands that a sandbox keeps running."""

import builtins
from dataclasses import dataclass
from typing import Literal

from ._connection import Connection, Json, given, segment
from ._modes import Bound, Mode, either
from ._options import Duration, Service, duration, service_body


@dataclass(frozen=True)
class ServiceInfo:
    name: str
    state: Literal["running", "restarting", "exited", "inactive", "unknown"]
    ready: bool
    health: Literal["starting", "healthy", "unhealthy"] | None
    restarts: int
    exit_code: int | None
    """Of the last run that has ended."""
    process_id: str
    """For `Sandbox.process`, which follows its output and sends it signals."""
    raw: Json
    """All that the API says."""


def _info(body: Json) -> ServiceInfo:
    return ServiceInfo(
        body["name"],
        body["state"],
        body["ready"],
        body["health"] and body["health"]["status"],
        body["restarts"],
        body["exit_code"],
        body["process_id"],
        body,
    )


class Services(Bound[Mode]):
    def __init__(self, connection: Connection, sandbox_path: str) -> None:
        super().__init__(connection)
        self._path = f"{sandbox_path}/services"

    def _path_of(self, name: str) -> str:
        return f"{self._path}/{segment(name)}"

    @either
    async def add(self, service: Service) -> ServiceInfo:
        """Returns once its program runs. `get` can wait until it is ready."""
        request = service_body(service)
        return _info(await self._connection.call("POST", self._path, request, repeats=False))

    @either
    async def list(self) -> builtins.list[ServiceInfo]:
        return [*map(_info, (await self._connection.call("GET", self._path))["data"])]

    @either
    async def get(self, name: str, *, wait: Duration | None = None) -> ServiceInfo:
        """Waits up to `wait`, at most 60 seconds, until it is ready, unhealthy or over."""
        query = given(wait=duration(wait))
        return _info(await self._connection.call("GET", self._path_of(name), query=query))

    @either
    async def logs(self, name: str, *, max_bytes: int | None = None) -> str:
        """The end of its stdout and stderr together: 64 KiB by default."""
        path, query = f"{self._path_of(name)}/logs", given(max_bytes=max_bytes)
        return str((await self._connection.call("GET", path, query=query))["output"])

    @either
    async def stop(self, name: str) -> ServiceInfo:
        """Until `restart`, or the sandbox's next boot."""
        return _info(await self._connection.call("POST", f"{self._path_of(name)}:stop"))

    @either
    async def restart(self, name: str) -> ServiceInfo:
        path = f"{self._path_of(name)}:restart"
        return _info(await self._connection.call("POST", path, repeats=False))

    @either
    async def remove(self, name: str) -> None:
        await self._connection.call("DELETE", self._path_of(name), repeats=False)
