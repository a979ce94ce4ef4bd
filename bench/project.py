"""The CPU time that a project takes into a sandbox and back, beside `git clone` and `cp -a`."""

import argparse
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rig import running_daemon
from support import Daemon


def make_project(top: Path, count: int) -> None:
    """One commit of text files of 2 KiB, a hundred to a folder."""
    generator = random.Random(1)
    for number in range(count):
        path = top / f"d{number // 100}/f{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(generator.randbytes(1024).hex("\n", 32))
    commit = "git -c user.name=b -c user.email=b@example.com -c gc.auto=0 commit -qm all"
    script = f"git init -q; git add .; {commit}; git gc -q"
    subprocess.run(["sh", "-ec", script], cwd=top, check=True)


def sandbox_seconds(daemon: Daemon) -> float:
    rows = json.loads(daemon.cli("stats", "--json").stdout)
    return float(sum(row["cpu_usage_usec"] for row in rows)) / 1e6


def report(daemon: Daemon, name: str, step: Callable[[], object]) -> None:
    inside = sandbox_seconds(daemon)
    before = os.times()
    step()
    after = os.times()
    here = after.children_user + after.children_system
    here -= before.children_user + before.children_system
    print(f"{name:32}{here:10.2f}{sandbox_seconds(daemon) - inside:10.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    count = parser.parse_args().files
    with tempfile.TemporaryDirectory() as folder, running_daemon("--warm-max", "0") as daemon:
        top = Path(folder) / "app"
        make_project(top, count)
        here = partial(subprocess.run, cwd=folder, check=True)
        space = partial(daemon.cli, timeout=900)
        steps = {
            "git clone --no-local": partial(here, ["git", "clone", "-q", "--no-local", "app", "a"]),
            "cp -a": partial(here, ["cp", "-a", "app", "b"]),
            "create --project": partial(space, "create", "--name", "p", "--project", top),
            "git clone in the sandbox": partial(space, "exec", "p", "git", "clone", ".", "/tmp/a"),
            "edit 100 files": partial(space, "exec", "p", "sh", "-c", "sed -i 1d d0/*"),
            "diff": partial(space, "diff", "p"),
            "apply": partial(space, "apply", "p"),
        }
        print(f"{'CPU seconds':32}{'client':>10}{'sandbox':>10}")
        for name, step in steps.items():
            report(daemon, name, step)


if __name__ == "__main__":
    main()
