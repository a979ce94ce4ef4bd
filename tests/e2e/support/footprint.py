"""What a daemon takes of the host, for the tests that it takes no more, or gives it all back."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from support import host
from support.daemon import Daemon

ROLES = ("api", "worker", "dialer")


def kib(process: host.Process, field: str) -> int:
    return int(process.status()[field].split()[0])


def link_targets(links: Iterator[Path]) -> list[str]:
    found = []
    for link in links:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found.append(os.readlink(link))
    return found


def descriptors(process: host.Process) -> list[str]:
    return link_targets((process.proc / "fd").iterdir())


def files_under(folder: Path) -> Iterator[str]:
    for top, *kinds in os.walk(folder):
        yield from (os.path.join(top, name) for name in itertools.chain(*kinds))


def belongings(daemon: Daemon) -> set[object]:
    """All that a sandbox or a snapshot could leave behind on the host."""
    held = descriptors(daemon.child("worker"))
    return {
        *daemon.jailed(),
        *host.cgroups_of(daemon.instance),
        *host.mounts_under(daemon.state_dir),
        *files_under(daemon.state_dir / "pool"),
        *(target for target in held if re.match(r"(net|mnt|pid|user):|.*\(deleted\)$", target)),
    }


def thread_count(process: host.Process, name: str = "") -> int:
    """Of the threads whose names begin so."""
    count = 0
    for task in (process.proc / "task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            count += (task / "comm").read_text().startswith(name)
    return count


@contextlib.contextmanager
def growing_at_most(process: host.Process, mib: int) -> Iterator[None]:
    """Bounds the peak of its memory, except under a sanitizer, which holds freed memory back."""
    (process.proc / "clear_refs").write_text("5")
    before = kib(process, "VmHWM")
    yield
    growth = (kib(process, "VmHWM") - before) / 1024
    print(f"{process.name} grew by {growth:.1f} MiB at its peak")
    assert host.SANITIZED or growth <= mib
