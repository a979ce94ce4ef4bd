"""Many sandboxes: the memory of each, creates on a busy host, a burst, and a fork."""

import argparse
import contextlib
import os
import sqlite3
import time
from pathlib import Path

from bare import bare_vm, snapshot_of, vmm_command
from rig import (
    Samples,
    median,
    new_samples,
    print_samples,
    print_target,
    rest,
    running_daemon,
    space_bench,
)
from support import Daemon, wait_until

LIVE_SANDBOXES = 200
PAST_OPERATIONS = 100_000
COMPARED = 10


def private_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1024


def measure_memory(daemon: Daemon, samples: Samples) -> None:
    """With several of each alive, so that what clones share does not count as private."""
    roles = [daemon.child(role).pid for role in ("api", "worker", "dialer")]
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(daemon.api.create()).sh("echo hi", user="user")
        before = sum(map(private_mib, roles))
        sandboxes = [cleanup.enter_context(daemon.api.create()) for _ in range(COMPARED)]
        for sandbox in sandboxes:
            sandbox.sh("echo hi", user="user")
        command = vmm_command(daemon, sandboxes[0].id)
        snapshot = snapshot_of(daemon, sandboxes[0].id)
        with contextlib.ExitStack() as bare_cleanup:
            bare_pids = []
            for _ in range(COMPARED):
                vm = bare_cleanup.enter_context(bare_vm(command, snapshot))
                vm.restore()
                vm.agent.run("echo hi")
                assert vm.process
                bare_pids.append(vm.process.pid)
            rest()
            samples["bare VMM, private MiB"] = list(map(private_mib, bare_pids))
        share = (sum(map(private_mib, roles)) - before) / COMPARED
        samples["sandbox, all processes, private MiB"] = [
            share + sum(private_mib(process.pid) for process in daemon.jailed(sandbox.id))
            for sandbox in sandboxes
        ]


def measure_claimed_memory(daemon: Daemon, samples: Samples) -> None:
    """One from a pool has also been exercised."""

    def is_full() -> bool:
        return any(pool["ready"] == COMPARED for pool in daemon.api.get("/v1/pools")["pools"])

    wait_until(is_full, "the pool to fill")
    sandboxes = [daemon.api.create() for _ in range(COMPARED)]
    for sandbox in sandboxes:
        sandbox.sh("echo hi", user="user")
    rest()
    samples["from the pool, VMM and gateway, private MiB"] = [
        sum(private_mib(process.pid) for process in daemon.jailed(sandbox.id))
        for sandbox in sandboxes
    ]


def add_past_operations(daemon: Daemon) -> None:
    """Copies a finished operation, straight in the database."""
    daemon.stop()
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "api/space.db")) as database:
        names = [row[1] for row in database.execute("PRAGMA table_info(operations)")]
        ids = ("id", "sandbox_id")
        values = [f"printf('%.27s%012x', {name}, n)" if name in ids else name for name in names]
        database.execute(
            "WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies LIMIT ?)"
            f" INSERT INTO operations SELECT {', '.join(values)} FROM operations, copies"
            " WHERE id = (SELECT max(id) FROM operations)",
            (PAST_OPERATIONS,),
        )
        database.commit()
    daemon.start()


def measure_idle_load(samples: Samples, label: str) -> None:
    def idle_seconds() -> float:
        return float(Path("/proc/uptime").read_text().split()[1])

    for _ in range(3):
        before, start = idle_seconds(), time.monotonic()
        rest()
        idle_cores = (idle_seconds() - before) / (time.monotonic() - start)
        samples[f"{label} cores in use between creates"].append((os.cpu_count() or 1) - idle_cores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    samples = new_samples()
    flags = ("--overcommit-percent", "10000", "--warm-max", "0")
    with running_daemon(*flags, "--warm-memory-percent", "0") as daemon:
        measure_memory(daemon, samples)
    with running_daemon(*flags, "--warm-min", str(COMPARED)) as daemon:
        measure_claimed_memory(daemon, samples)
    with running_daemon(*flags) as daemon:
        for _ in range(rounds):
            space_bench(daemon, samples, "empty", "--measure=create")
        for _ in range(5):
            space_bench(daemon, samples, "into ten:", "--measure=fork")
        space_bench(daemon, samples, "100 at once:", "--measure=burst")
        for _ in range(LIVE_SANDBOXES):
            daemon.api.create()
        add_past_operations(daemon)
        for _ in range(10):
            rest()
        measure_idle_load(samples, "busy")
        for _ in range(rounds):
            space_bench(daemon, samples, "busy", "--measure=create")
        (pool,) = daemon.api.get("/v1/pools")["pools"]
        assert pool["hits"] == rounds, f"not every create on the busy host hit the pool: {pool}"
        # Tells the cost of guests' timers from that of the rows in the database.
        for sandbox in daemon.sandboxes():
            sandbox.act("pause")
        measure_idle_load(samples, "paused")
        for _ in range(rounds):
            space_bench(daemon, samples, "paused", "--measure=create")
    for name in [name for name in samples if "/" in name and ":" in name]:
        del samples[name]
    print_samples(samples)
    ours, bare = samples["sandbox, all processes, private MiB"], samples["bare VMM, private MiB"]
    print_target("Private MiB / a bare VMM's + 3", median(ours), median(bare) + 3, 1.0)
    busy, empty = (median(samples[f"{host} create_ms"]) for host in ("busy", "empty"))
    print_target("Create with 200 sandboxes and 100,000 operations / empty host", busy, empty, 1.3)


if __name__ == "__main__":
    main()
