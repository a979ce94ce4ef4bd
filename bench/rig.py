"""What the benchmarks share: a daemon set up as a user's would be, and the reporting."""

import contextlib
import json
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from support import Daemon, host, store

# On the host's own filesystem, so with the btrfs image where that has no reflinks.
STATE_DIR = Path("/var/cache/space-bench")
# Long enough for a pool to refill and the host to fall quiet.
REST_SECONDS = 1.5

Samples = defaultdict[str, list[float]]
_platforms: set[str] = set()


def new_samples() -> Samples:
    return defaultdict(list)


@contextlib.contextmanager
def running_daemon(*flags: str) -> Iterator[Daemon]:
    """Starts with an empty database. The kernel and the seed are kept between runs."""
    init = [str(host.SPACE), "init", "--state-dir", str(STATE_DIR), *store.runtime_flags()]
    # This fails while another benchmark runs here, so it comes before anything is removed.
    host.run(*host.with_network(*init))
    shutil.rmtree(STATE_DIR / "api", ignore_errors=True)
    for leftover in STATE_DIR.glob("pool/sandboxes/*"):
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), STATE_DIR, list(flags), {"SPACE_WARM_MEMORY_PERCENT": ""})
        daemon.start()
        try:
            yield daemon
        finally:
            for sandbox in daemon.sandboxes():
                sandbox.delete()
            daemon.stop()
            for cgroup in host.cgroups_of(daemon.instance):
                with contextlib.suppress(OSError):
                    cgroup.rmdir()


def space_bench(daemon: Daemon, samples: Samples, label: str, *options: str) -> None:
    """Runs one round of `space bench`, and adds its samples under "<label> <name>"."""
    rest()
    done = daemon.cli("bench", "--json", "--phases", "--rounds", "1", *options, timeout=900)
    report = json.loads(done.stdout)
    emulated = " (emulated, with norandmaps)" if report["accelerator"] == "tcg" else ""
    _platforms.add(f"{report['runtime']}, {report['accelerator']}{emulated}")
    for row in report["results"]:
        samples[f"{label} {row['name']}"] += row["samples"]


def rest() -> None:
    time.sleep(REST_SECONDS)


@contextlib.contextmanager
def timed(samples: Samples, name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    samples[name].append((time.perf_counter() - start) * 1000)


def median(values: list[float]) -> float:
    return statistics.median(values)


def p90(values: list[float]) -> float:
    return sorted(values)[(len(values) * 9 + 9) // 10 - 1]


def platform() -> str:
    """What the sandboxes of `space bench` said that they ran on."""
    return "; ".join(sorted(_platforms))


def print_samples(samples: Samples) -> None:
    print(f"\n{platform()}\n")
    print(f"{'':52}{'n':>5}{'median':>10}{'p90':>10}")
    for name, values in samples.items():
        print(f"{name:52}{len(values):5}{median(values):10.2f}{p90(values):10.2f}")
    print()


def print_target(
    what: str, ours: float, theirs: float, bound: float, at_least: bool = False
) -> None:
    ratio = ours / theirs
    verdict = "holds" if (ratio >= bound if at_least else ratio <= bound) else "MISSED"
    sign = ">=" if at_least else "<="
    print(f"{what:66}{ours:8.1f} /{theirs:8.1f} ={ratio:6.2f}  {sign} {bound:<5}{verdict}")
