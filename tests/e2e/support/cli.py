"""Runs the `space` program as a user would."""

import subprocess
from pathlib import Path
from typing import Any

from support import host, sanitizer


class Cli:
    def __init__(self, **variables: str) -> None:
        self.variables = variables

    def __call__(
        self,
        *args: str | Path,
        input: str | bytes = "",
        status: int | None = 0,
        env: dict[str, str] | None = None,
        text: bool = True,
        **options: Any,
    ) -> subprocess.CompletedProcess[Any]:
        """Runs it to its end and insists on `status`, unless that is None."""
        done = subprocess.run(
            [host.SPACE, *args],
            input=input.encode() if isinstance(input, str) else input,
            capture_output=True,
            env=host.environment(**self.variables | (env or {})),
            **{"timeout": host.TIMEOUT} | options,
        )
        errors = done.stderr.decode(errors="replace")
        sanitizer.check(errors, f"space {args}")
        assert status in (None, done.returncode), f"space {args}: exit {done.returncode}\n{errors}"
        if text:
            done.stdout, done.stderr = done.stdout.decode(errors="replace"), errors
        return done

    def start(
        self, *args: str | Path, env: dict[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[Any]:
        """Starts it with pipes for input and output. `options` go to Popen."""
        return subprocess.Popen(
            [host.SPACE, *args],
            env=host.environment(**self.variables | (env or {})),
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | options,
        )
