"""What a command did, and following one that runs."""

import base64
import json
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from ._connection import Body, Connection, Json, given, segment
from ._errors import CommandError, SpaceError, UnavailableError, error_from_json
from ._modes import Mode, Scoped, either, run

EVENTS = {"Accept": "text/event-stream"}
_STDERR_SHOWN = 2000
_INPUT_PIECE = 1 << 20


def encode(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


@dataclass(frozen=True)
class Result:
    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    oom_killed: bool
    truncated: bool
    """Some of the output is missing."""

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def check(self) -> Self:
        """Raises CommandError unless the exit code is 0."""
        if self.exit_code == 0:
            return self
        cause = "timed out" if self.timed_out else f"exited with {self.exit_code}"
        if self.oom_killed:
            cause += ", for lack of memory"
        message = f"the command {cause}\n{self.stderr[-_STDERR_SHOWN:]}".strip()
        raise CommandError(message, details={"exit_code": str(self.exit_code)})


@dataclass(frozen=True)
class Output:
    """A piece as it was written. It may end inside a line, or inside a character."""

    channel: Literal["stdout", "stderr"]
    data: bytes


@dataclass
class Events:
    """The API's server-sent events, each of which is one line of JSON."""

    body: Body
    buffer: bytearray = field(default_factory=bytearray)

    async def next(self) -> tuple[Json, str | None]:
        """The event, and its id."""
        while True:
            while (end := self.buffer.find(b"\n\n")) < 0:
                if not (piece := await self.body.read()):
                    raise UnavailableError("the server ended the command's stream early")
                self.buffer += piece
            lines = self.buffer[:end].decode().split("\n")
            del self.buffer[: end + 2]
            fields = {name: value.strip() for name, _, value in (x.partition(":") for x in lines)}
            if "data" in fields:
                return json.loads(fields["data"]), fields.get("id")


class Process(Scoped[Mode]):
    """A command in a sandbox. Iterate over it for its output; a later iteration goes on from where
    the last one stopped. Leaving a loop or a `with` disconnects, and the command runs on."""

    def __init__(
        self, connection: Connection, sandbox_path: str, id: str, events: Events | None = None
    ) -> None:
        super().__init__(connection)
        self.id = id
        self.exit_code: int | None = None
        self.truncated = False
        """The guest dropped some output while nobody was reading."""
        self._path = f"{sandbox_path}/processes/{segment(id)}"
        self._events = events
        self._last_event_id: str | None = None
        self._exit: Json = {}

    async def _release(self) -> None:
        events, self._events = self._events, None
        if events:
            await events.body.close()

    async def _attach(self) -> Events:
        handle = await self._connection.call("POST", f"{self._path}:attach")
        body = await self._connection.open(
            "GET",
            f"/v1/sessions/{handle['session_id']}/events",
            query=given(last_event_id=self._last_event_id),
            headers=EVENTS | {"Authorization": f"Bearer {handle['attach']['token']}"},
        )
        return Events(body)

    async def _read(self, events: Events) -> Output | None:
        while True:
            event, event_id = await events.next()
            self._last_event_id = event_id or self._last_event_id
            match event["type"]:
                case "stdout" | "stderr":
                    return Output(event["type"], base64.b64decode(event["data_base64"]))
                case "resync_required":
                    self.truncated = True
                case "process_exited":
                    self._exit, self.exit_code = event, event["exit_code"]
                    return None
                case "error" if not event["retryable"]:
                    raise error_from_json(event)
                case "closed" if event["reason"] == "revoked":
                    raise SpaceError("the command's session was revoked", "revoked")

    async def _next(self) -> Output | None:
        deadline = None
        while self.exit_code is None:
            began = time.monotonic()
            self._events = self._events or await self._attach()
            try:
                return await self._read(self._events)
            except UnavailableError:
                await self._release()
                # A stream that was silent for long has met an outage of its own.
                if deadline is None or time.monotonic() - began > self._connection.retry_for:
                    deadline = time.monotonic() + self._connection.retry_for
                if time.monotonic() >= deadline:
                    raise
                await self._connection.sleep(0.1)
        return None

    def __iter__(self) -> Iterator[Output]:
        self._require_blocking("for")
        with self:
            while output := run(self._next()):
                yield output

    async def __aiter__(self) -> AsyncIterator[Output]:
        async with self:
            while output := await self._next():
                yield output

    @either
    async def wait(self, *, max_output_bytes: int = 16 << 20) -> Result:
        """Waits for the end. The result has the output that has not been read yet."""
        kept = {"stdout": bytearray(), "stderr": bytearray()}
        is_cut = False
        async with self:
            while output := await self._next():
                room = max_output_bytes - len(kept[output.channel])
                kept[output.channel] += output.data[:room]
                is_cut |= len(output.data) > room
        return Result(
            self._exit["exit_code"],
            bytes(kept["stdout"]),
            bytes(kept["stderr"]),
            timed_out=self._exit["status"] == "timed_out",
            oom_killed=self._exit["oom_killed"],
            truncated=is_cut or self.truncated,
        )

    @either
    async def write(self, data: str | bytes = b"", *, close: bool = False) -> None:
        """For one that was started with `stdin=True`. Returns once it can read the data."""
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data) or 1, _INPUT_PIECE):
            end = start + _INPUT_PIECE
            body = {"data_base64": encode(data[start:end]), "close": close and end >= len(data)}
            await self._connection.call("POST", f"{self._path}:input", body, repeats=False)

    @either
    async def signal(self, number: int) -> None:
        """Sends Linux's signal of that number to its process group."""
        body = {"signal": number}
        await self._connection.call("POST", f"{self._path}:signal", body, repeats=False)

    @either
    async def kill(self) -> None:
        """Ends it, and every process that it started."""
        await self._connection.call("POST", f"{self._path}:kill")
