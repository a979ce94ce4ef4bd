"""Building templates, and looking into the result without booting it."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from support.daemon import Daemon
from support.secrets import database

TEMPLATES = "/admin/api/v1/templates"


def write_tree(root: Path, files: dict[str, str | bytes]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def build(daemon: Daemon, *arguments: str | Path, **options: Any) -> Any:
    """Returns the build, which must succeed, with the CLI's `log`."""
    done = daemon.cli("template", "build", "--json", *arguments, timeout=900, **options)
    return json.loads(done.stdout) | {"log": done.stderr}


def refusal(daemon: Daemon, *arguments: str | Path, **options: Any) -> str:
    """Returns what the CLI says about a build that must fail."""
    return str(daemon.cli("template", "build", *arguments, status=1, **options).stderr)


class Disk:
    """The filesystem of a build's release, checked for consistency."""

    def __init__(self, daemon: Daemon, finished: Any) -> None:
        with database(daemon) as store:
            query = "SELECT image FROM releases WHERE id = ?"
            (image,) = store.execute(query, [finished["release_id"]]).fetchone()
        self.path = daemon.state_dir / "pool/images" / image.removeprefix("sha256:") / "disk"
        check_filesystem(self.path)

    def ask(self, request: str) -> str:
        command = ["debugfs", "-R", request, str(self.path)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def read(self, path: str) -> str:
        return self.ask(f'cat "{path}"')

    def ls(self, path: str) -> dict[str, str]:
        """From each name to its octal mode, owner and group, as in "100644 0:0"."""
        rows = re.findall(
            r"^/[1-9]\d*/0?(\d+)/(\d+)/(\d+)/([^/]+)/", self.ask(f"ls -p {path}"), re.M
        )
        return {name: f"{mode} {uid}:{gid}" for mode, uid, gid, name in rows if name.strip(".")}


def holds(path: Path, wanted: bytes) -> bool:
    """Searches a file that may be mostly holes."""
    with path.open("rb") as opened, contextlib.suppress(OSError):  # ENXIO after the last data
        end = 0
        while True:
            start = os.lseek(opened.fileno(), end, os.SEEK_DATA)
            end = os.lseek(opened.fileno(), start, os.SEEK_HOLE)
            if wanted in os.pread(opened.fileno(), end - start, start):
                return True
    return False


def check_filesystem(path: Path) -> None:
    check = subprocess.run(["e2fsck", "-fn", path], capture_output=True, text=True, check=False)
    assert check.returncode == 0, check.stdout + check.stderr
