"""The build under test, and the host as seen from outside the product."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("SPACE_TEST_BUILD", ROOT / "build"))
SPACE = BUILD / "space"
SANITIZED = BUILD.name in ("build-sanitize", "build-tsan")
# The runtime that every daemon is told to use, or None to let it choose.
RUNTIME = os.environ.get("SPACE_TEST_RUNTIME")
USES_POSTGRES = "SPACE_TEST_POSTGRES" in os.environ
HAS_KVM = Path("/dev/kvm").exists() and bool(
    re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
)
# Seconds for any one step. Only a hang should reach it, even on a loaded, emulated host.
TIMEOUT = float(os.environ.get("SPACE_TEST_TIMEOUT", "180"))
CGROUPS = Path("/sys/fs/cgroup")
# In the environment of `space init` and of every daemon. It must reach no jail and no guest.
CANARY = "a-secret-of-the-host"

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], what: str = "", timeout: float = TIMEOUT) -> T:
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout:g} s for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return value


def run(*argv: str | Path) -> str:
    """Runs a program of the host, which must succeed, and returns its output."""
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, f"{argv} exited with {done.returncode}: {done.stderr}"
    return done.stdout


def with_network(*argv: str | Path) -> list[str | Path]:
    """An argv that runs in the host's network. Only for fetching packages."""
    network = f"/proc/{os.getpid()}/fd/{os.environ['SPACE_TEST_HOST_NETWORK_FD']}"
    return ["nsenter", f"--net={network}", *argv]


def environment(**extra: str) -> dict[str, str]:
    """Ours, without the settings of whoever runs the tests."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "SPACE_DEBUG" or not name.startswith("SPACE_")
    }
    ours = {"SPACE_CONFIG": "/dev/null", "UBSAN_OPTIONS": "print_stacktrace=1", "CANARY": CANARY}
    return kept | ours | extra


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    parent: int
    cgroups: str

    @property
    def proc(self) -> Path:
        return Path(f"/proc/{self.pid}")

    def status(self) -> dict[str, str]:
        lines = (self.proc / "status").read_text().splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def processes() -> list[Process]:
    """Every live process of this run, which has a PID namespace of its own."""
    found = []
    for proc in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            head, _, tail = (proc / "stat").read_text(errors="replace").rpartition(") ")
            state, parent, *rest = tail.split()
            # The first thread is a zombie while the others end, and they hold the sockets still.
            if state != "Z" or int(rest[15]) > 1:
                cgroups = (proc / "cgroup").read_text()
                found.append(Process(int(proc.name), head.partition("(")[2], int(parent), cgroups))
    return found


def mounts_under(folder: Path) -> list[Path]:
    points = (Path(line.split()[1]) for line in Path("/proc/mounts").read_text().splitlines())
    return [point for point in points if point.is_relative_to(folder)]


def loop_devices_under(folder: Path) -> list[str]:
    found = []
    for backing in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            if backing.read_text().startswith(f"{folder}/"):
                found.append(backing.parts[3])
    return found


def cgroups_of(instance: str) -> list[Path]:
    """A daemon's cgroups in every hierarchy, children first."""
    tops = [*CGROUPS.glob(f"space/{instance}"), *CGROUPS.glob(f"*/space/{instance}")]
    return [Path(path) for top in tops for path, _, _ in os.walk(top, topdown=False)]
