"""`space docker`, and Docker's own clients aimed at it."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any, Self

import pytest

from support import host, sanitizer
from support.cli import Cli

PROGRAMS = host.ROOT / "build/conda/bin"

# conda-forge's Compose calls its version "dev", which Inspect cannot compare.
COMPOSE_PLUGIN = """#!/bin/sh
[ "$*" != "compose version --format json" ] || exec echo '{"version": "%s"}'
exec '%s' "$@"
"""


def client_home(home: Path) -> dict[str, str]:
    """The variables that give Docker's CLI its Compose plugin, and none of the user's settings."""
    compose = sorted(PROGRAMS.parent.glob("conda-meta/docker-compose-*.json"))
    if not compose:
        pytest.skip("Docker's clients come from conda-forge, and micromamba is not installed")
    (home / "bin").mkdir(parents=True)
    (home / "bin/docker").symlink_to(PROGRAMS / "docker")
    plugin = home / "cli-plugins/docker-compose"
    plugin.parent.mkdir()
    version = json.loads(compose[0].read_text())["version"]
    plugin.write_text(COMPOSE_PLUGIN % (version, PROGRAMS / "docker-compose"))
    plugin.chmod(0o755)
    path = f"{home}/bin:{os.environ['PATH']}"
    return {"DOCKER_CONFIG": str(home), "HOME": str(home), "PATH": path}


class Docker:
    """Docker's CLI, aimed at one socket. Call it with the arguments."""

    def __init__(self, home: Path, socket: Path) -> None:
        self.socket = socket
        self.url = f"unix://{socket}"
        kept = {k: v for k, v in host.environment().items() if not k.startswith("DOCKER_")}
        self.environment = kept | client_home(home) | {"DOCKER_HOST": self.url}

    def run(
        self, *arguments: str | Path, status: int | None = 0, input: bytes = b"", **options: Any
    ) -> subprocess.CompletedProcess[bytes]:
        done = subprocess.run(
            ["docker", *arguments],
            input=input,
            capture_output=True,
            env=self.environment,
            **{"timeout": host.TIMEOUT} | options,
        )
        assert status in (None, done.returncode), (arguments, done.returncode, done.stderr[-3000:])
        return done

    def __call__(self, *arguments: str | Path, **options: Any) -> str:
        return self.run(*arguments, **options).stdout.decode().strip()

    def refusal(self, *arguments: str | Path, status: int = 1) -> str:
        return self.run(*arguments, status=status).stderr.decode()

    def start(self, *arguments: str | Path, **options: Any) -> subprocess.Popen[bytes]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(["docker", *arguments], env=self.environment, **pipes | options)

    def inspect(self, name: str) -> Any:
        return json.loads(self("inspect", name))[0]


class Adapter(Docker):
    """With a `space docker` behind the socket. `flags` may be changed between starts."""

    def __init__(self, cli: Cli, home: Path, *flags: str, env: dict[str, str] | None = None):
        super().__init__(home, home / "docker.sock")
        self.cli, self.flags, self.env = cli, list(flags), env
        self.log_path = home / "adapter.log"
        self.launch()

    def launch(self) -> None:
        with self.log_path.open("ab") as log:
            self.process = self.cli.start(
                "docker", "--socket", self.socket, *self.flags, env=self.env, stderr=log
            )
        printed = self.process.stdout.readline() + self.process.stdout.readline()
        assert printed, self.log()
        script = printed.decode() + "env"
        exported = subprocess.check_output(["/bin/sh", "-c", script], env={}, text=True)
        self.environment |= dict(line.split("=", 1) for line in exported.splitlines())
        del self.environment["PWD"]
        assert self.environment["DOCKER_HOST"] == self.url

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def kill(self) -> None:
        assert self.process.poll() is None, f"the adapter has ended:\n{self.log()[-4000:]}"
        with self.process:
            self.process.kill()
        sanitizer.check(self.log(), "space docker")

    def remove_containers(self) -> None:
        if ids := self("ps", "-aq").split():
            self.run("rm", "-fv", *ids, status=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.remove_containers()
        finally:
            print(self.log()[-4000:])
            self.kill()
