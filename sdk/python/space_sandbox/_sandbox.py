"""One sandbox. _client.py has the two classes that callers use."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar, Unpack, cast

from ._commands import EVENTS, Events, Process, Result, encode
from ._connection import Connection, Json, given
from ._errors import NotFoundError, error_from_json
from ._files import Files
from ._modes import Mode, either
from ._options import CommandOptions, Labels, PolicyOptions, command_body, policy_body
from ._resources import Checkpoint, Secret, Stored, store_secret
from ._services import Services

Box = TypeVar("Box")
"""Sandbox or AsyncSandbox."""


@dataclass(frozen=True)
class SandboxInfo:
    name: str | None
    state: str
    labels: Labels
    template: str | None
    parent_id: str | None
    created_at: datetime
    delete_at: datetime | None
    raw: Json
    """All that the API says."""


class BaseSandbox(Stored[Mode], Generic[Mode, Box]):
    """A command is a list of words, or a text for `sh -c`. A method that changes the sandbox
    returns once the change is complete."""

    def __init__(self, connection: Connection, id: str) -> None:
        super().__init__(connection, "/v1/sandboxes", id)
        self.files: Files[Mode] = Files(connection, self._path)
        self.services: Services[Mode] = Services(connection, self._path)

    async def _release(self) -> None:
        with suppress(NotFoundError):
            await self._connection.operate("DELETE", self._path)

    async def _act(self, verb: str, **fields: Any) -> Json:
        return await self._connection.operate("POST", f"{self._path}:{verb}", given(**fields))

    @either
    async def info(self) -> SandboxInfo:
        body = await self._connection.call("GET", self._path)
        return SandboxInfo(
            body["name"],
            body["state"],
            body["metadata"],
            body["template"],
            body["parent_id"],
            datetime.fromisoformat(body["created_at"]),
            body["delete_at"] and datetime.fromisoformat(body["delete_at"]),
            body,
        )

    @either
    async def set_labels(self, labels: Labels) -> None:
        """Replaces them all."""
        await self._connection.operate("PATCH", self._path, {"metadata": dict(labels)})

    # Commands

    @either
    async def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes | None = None,
        check: bool = False,
        max_output_bytes: int | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Runs it to its end. With `check`, an exit code other than 0 raises CommandError."""
        request = command_body(command, options) | given(
            encoding="base64",
            stdin_base64=None if stdin is None else encode(stdin),
            max_output_bytes=max_output_bytes,
        )
        body = await self._connection.call("POST", f"{self._path}:exec", request)
        result = Result(
            body["exit_code"],
            base64.b64decode(body["stdout"]),
            base64.b64decode(body["stderr"]),
            timed_out=body["timed_out"],
            oom_killed=body["oom_killed"],
            truncated=body["stdout_truncated"] or body["stderr_truncated"],
        )
        return result.check() if check else result

    @either
    async def stream(
        self, command: str | Sequence[str], **options: Unpack[CommandOptions]
    ) -> Process[Mode]:
        """Starts it attached: it is slowed to the reader's pace, and loses no output."""
        path, request = f"{self._path}/commands", command_body(command, options)
        events = Events(await self._connection.open("POST", path, request, headers=EVENTS))
        first, _ = await events.next()
        return Process(self._connection, self._path, first["command"]["process_id"], events)

    @either
    async def spawn(
        self,
        command: str | Sequence[str],
        *,
        stdin: bool = False,
        **options: Unpack[CommandOptions],
    ) -> Process[Mode]:
        """Starts it detached. While nobody reads, the guest keeps the last 4 MiB of its output."""
        request = command_body(command, options) | {"detach": True, "stdin": stdin}
        handle = await self._connection.call("POST", f"{self._path}/commands", request)
        return Process(self._connection, self._path, handle["process_id"])

    def process(self, id: str) -> Process[Mode]:
        """One that was started earlier, here or in the sandbox that this is a fork of."""
        return Process(self._connection, self._path, id)

    # States

    @either
    async def pause(self) -> None:
        await self._act("pause")

    @either
    async def suspend(self) -> None:
        await self._act("suspend")

    @either
    async def wake(self) -> None:
        await self._act("wake")

    @either
    async def stop(self) -> None:
        await self._act("stop")

    @either
    async def kill(self) -> None:
        await self._act("kill")

    @either
    async def start(self) -> None:
        await self._act("start")

    # Copies

    @either
    async def checkpoint(
        self, label: str | None = None, *, disk_only: bool = False
    ) -> Checkpoint[Mode]:
        """It stays until it is deleted, even when the sandbox is gone."""
        result = await self._act("checkpoint", label=label, disk_only=disk_only)
        return Checkpoint(self._connection, result["snapshot_id"], label)

    @either
    async def checkpoints(self) -> list[Checkpoint[Mode]]:
        found = await self._connection.items(f"{self._path}/snapshots")
        return [Checkpoint(self._connection, body["id"], body["label"]) for body in found]

    @either
    async def rollback(self, checkpoint: Checkpoint[Mode] | str) -> None:
        """Goes back to its own or an ancestor's checkpoint, or to that id or label, and runs."""
        name = checkpoint if isinstance(checkpoint, str) else checkpoint.id
        await self._act("rollback", snapshot_name=name, auto_restart=True)

    @either
    async def fork(self, count: int | None = None, *, names: list[str] | None = None) -> list[Box]:
        """Running copies, which outlive it. If one cannot be made, the others are deleted."""
        results = (await self._act("fork", count=count, names=names))["results"]
        ids = [each["sandbox_id"] for each in results if "sandbox_id" in each]
        children = [type(self)(self._connection, id) for id in ids]
        if errors := [each["error"] for each in results if "error" in each]:
            for child in children:
                await child._release()
            raise error_from_json(errors[0])
        return cast(list[Box], children)

    @either
    async def commit(self, template: str, *, memory: bool = False, keep_env: bool = False) -> str:
        """Makes a release of the template `name[:tag]` from it, and returns its reference."""
        result = await self._act("commit", template=template, memory=memory, keep_env=keep_env)
        return str(result["template"])

    # The network

    @either
    async def policy(self) -> Json:
        return await self._connection.call("GET", f"{self._path}/network-policy")

    @either
    async def set_policy(self, **options: Unpack[PolicyOptions]) -> None:
        """Replaces the whole network policy. With no arguments, the sandbox reaches nothing."""
        change = {"network_policy": {"mode": "set", "policy": policy_body(options)}}
        await self._connection.operate("PATCH", self._path, change)

    @either
    async def denials(self) -> list[Json]:
        """What its policy has lately denied, each with `what` and `reason`."""
        return list((await self._connection.call("GET", f"{self._path}/denials"))["denials"])

    @either
    async def lend_secret(
        self, name: str, value: str, hosts: Sequence[str], *, copy_to_forks: bool = True
    ) -> Secret[Mode]:
        """Stores a secret that only this sandbox's SecretRules can use, and that goes with it."""
        body = await store_secret(
            self._connection,
            name=name,
            value=value,
            allowed_hosts=hosts,
            scope="sandbox",
            sandbox_id=self.id,
            copy_to_forks=copy_to_forks,
        )
        return Secret(self._connection, body)

    # Ports

    @either
    async def preview(self, port: int, path: str = "/") -> str:
        """A link that lets one browser in to that port."""
        route = f"{self._path}/ports/{port:d}/tickets"
        return str((await self._connection.call("POST", route, {"path": path}))["url"])

    @either
    async def port_session(self, port: int) -> tuple[str, dict[str, str]]:
        """A base URL and the headers with which an HTTP client reaches that port for 5 minutes."""
        return await self._session("port", port, "http")

    @either
    async def cdp_session(self, port: int = 9222) -> tuple[str, dict[str, str]]:
        """The URL and headers for Playwright's `connect_over_cdp`, good for 5 minutes."""
        return await self._session("protocol", port, "cdp")

    async def _session(self, kind: str, port: int, protocol: str) -> tuple[str, dict[str, str]]:
        request = {"port": port, "protocol": protocol}
        session = await self._connection.call("POST", f"{self._path}/{kind}-sessions", request)
        url = f"{self._connection.url}/v1/sessions/{session['id']}/proxy"
        return url, {"Authorization": f"Bearer {session['attach']['token']}"}

    @either
    async def publish_port(self, port: int) -> str:
        """Lets everybody in to that port, and returns its URL."""
        route = f"{self._path}/ports/{port:d}/open"
        body = await self._connection.call("POST", route, {"visibility": "public"})
        return str(body["exposure"]["url"])

    @either
    async def close_port(self, port: int) -> None:
        await self._connection.call("POST", f"{self._path}/ports/{port:d}/close", {})

    # The desktop

    @either
    async def screenshot(self) -> bytes:
        """A PNG of its desktop."""
        return (await self._connection.send("GET", f"{self._path}/desktop/screenshot")).content

    @either
    async def desktop_input(self, *actions: Json) -> None:
        """Does them in order. Each is the API's, such as `{"type": "click", "x": 1, "y": 2}`."""
        body = {"actions": actions}
        await self._connection.call("POST", f"{self._path}/desktop:input", body, repeats=False)
