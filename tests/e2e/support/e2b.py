"""Speaking to a daemon's E2B API: with plain HTTP, and with the official SDKs."""

import json
import os
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from support import host, mirrors
from support.api import Api, Response
from support.daemon import Daemon

SDKS = host.ROOT / "tests/e2e/sdks"
FRAMEWORKS = host.ROOT / "tests/e2e/frameworks"
REQUIREMENTS = host.ROOT / "src/cli/template/interpreter/requirements.txt"
STREAM = "application/connect+json"


@contextmanager
def pointed_at(daemon: Daemon) -> Iterator[None]:
    """Sets what `space env` prints. Without that, an SDK would look for E2B's own hosts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("E2B_DEBUG", raising=False)
        for name, value in json.loads(daemon.cli("env", "--json").stdout).items():
            patch.setenv(name, value)
        yield


def client_environment(daemon: Daemon, home: Path) -> dict[str, str]:
    """For a client that is a program: what `space env` prints, and no settings of the user's."""
    settings: dict[str, str] = json.loads(daemon.cli("env", "--json").stdout)
    return settings | {"PATH": os.environ["PATH"], "HOME": str(home)}


def node(*arguments: str, source: str | None = None) -> str:
    """Runs Node where it finds the pinned SDKs, and returns its output."""
    if int(host.run("node", "--version").removeprefix("v").split(".")[0]) < 20:
        pytest.skip("E2B's JavaScript SDKs need Node 20 or later")
    done = subprocess.run(
        ["node", *arguments], input=source, cwd=SDKS, capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def interpreter_packages() -> Path:
    return mirrors.python_packages("interpreter", REQUIREMENTS)


def envelope(message: Any) -> bytes:
    body = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(body)) + body


class Rest:
    def __init__(self, api: Api) -> None:
        self.key = api.token
        self.api = api.with_token(None)

    def __call__(self, method: str, path: str, body: Any = None, **headers: str) -> Response:
        sent = {"X-API-Key": self.key, "Idempotency-Key": None}
        sent |= {name.replace("_", "-"): value for name, value in headers.items()}
        return self.api.request(method, path, body, headers=sent)

    @contextmanager
    def sandbox(self, **fields: Any) -> Iterator["Box"]:
        made = self("POST", "/v2/sandboxes", {"templateID": "base", "timeout": 3600} | fields)
        assert made.status == 201, made.body
        box = Box(self.api, made.json)
        try:
            yield box
        finally:
            self("DELETE", box.path)


class Box:
    """A sandbox, as the holder of its tokens reaches it."""

    def __init__(self, api: Api, reply: dict[str, Any]) -> None:
        self.api = api
        self.reply = reply
        self.id = reply["sandboxID"]
        self.path = f"/sandboxes/{self.id}"

    def request(
        self, method: str, path: str, body: bytes | None = None, **headers: Any
    ) -> Response:
        sent = {"E2b-Sandbox-Id": self.id, "X-Access-Token": self.reply["envdAccessToken"]}
        sent |= {name.replace("_", "-"): value for name, value in headers.items()}
        return self.api.request(method, path, body=body, headers=sent)

    def filesystem(self, method: str, message: Any) -> Any:
        body = json.dumps(message).encode()
        path = f"/filesystem.Filesystem/{method}"
        return self.request("POST", path, body, Content_Type="application/json").json

    def stream(self, method: str, body: bytes) -> list[Any]:
        """Every message of the answer, with the end's last."""
        rest = self.request("POST", f"/process.Process/{method}", body, Content_Type=STREAM).body
        messages = []
        while rest:
            end = 5 + struct.unpack(">I", rest[1:5])[0]
            messages.append(json.loads(rest[5:end]))
            rest = rest[end:]
        return messages

    def sh(self, text: str) -> int:
        """Returns the exit status."""
        process = {"cmd": "sh", "args": ["-c", text]}
        *_, last, end = self.stream("Start", envelope({"process": process}))
        assert end == {}
        return int(last["event"]["end"]["exitCode"])
