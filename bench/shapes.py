"""New sizes, the freeze in a checkpoint, forks, a burst of creates, and freed disk space."""

import argparse
import json
import os
import random
import resource
import time
from pathlib import Path
from typing import Any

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
    timed,
)
from support import Daemon, host
from support.api import Result, Sandbox

WAIT: dict[str, str | None] = {"Prefer": "wait=60"}
CORES = len(os.sched_getaffinity(0))
BURST = 100
TICKER = """
import json, os, time
os.write(1, b" ")
gaps, last = [], time.time()
while not os.path.exists("/dev/shm/stop"):
    time.sleep(0.003)
    now = time.time()
    gaps += [(last, now)] * (now - last > 0.008)
    last = now
os.unlink("/dev/shm/stop")
print(json.dumps(gaps))
"""
# Each is made a little smaller at random, so that no earlier run has left a base of it.
SIZES = {
    "640 MiB": {"memory_mib": 640},
    "2 GiB": {"memory_mib": 2048},
    "4 GiB": {"memory_mib": 4096},
    "8 GiB": {"memory_mib": 8192},
    "a disk of 2 GiB": {"disk_mib": 2048},
    "a disk of 20 GiB": {"disk_mib": 20480},
    "a disk of 128 GiB": {"disk_mib": 131072},
}


def act(sandbox: Sandbox, verb: str, body: Any = None) -> Any:
    operation = sandbox.api.post(f"{sandbox.path}:{verb}", body, headers=WAIT)["operation"]
    assert operation["state"] == "succeeded", operation
    return operation


def cpu_ms(sandbox: Sandbox) -> float:
    return float(sandbox.api.get(f"{sandbox.path}/stats")["cpu_usage_usec"]) / 1000


def measure_sizes(daemon: Daemon, samples: Samples) -> None:
    with daemon.api.create() as sandbox:
        sandbox.run("echo hi")
        act(sandbox, "suspend")
        rest()
        with timed(samples, "a wake and a command"):
            act(sandbox, "wake")
            sandbox.run("echo hi")
    for name, size in SIZES.items():
        resources = {part: value - random.randrange(1, 128) for part, value in size.items()}
        rest()
        with timed(samples, f"new size, {name}"):
            body = {"template": "seed", "resources": resources}
            accepted = daemon.api.post("/v1/sandboxes", body, headers=WAIT)
            sandbox = Sandbox(daemon.api, accepted["sandbox_id"])
            sandbox.run("echo hi")
        phases = accepted["operation"]["phases"]
        samples[f"new size, {name}, the resize alone"].append(phases.get("worker.resize", 0) / 1000)
        sandbox.delete()


def measure_freeze(sandbox: Sandbox, samples: Samples, name: str, rounds: int) -> None:
    """As a workload sees it. The first checkpoint, which has much to save, is left out."""
    spans = []
    with sandbox.start(["python3", "-c", TICKER], user="root") as stream:
        stream.until("stdout")
        for _ in range(rounds + 1):
            start = time.time()
            operation = act(sandbox, "checkpoint")
            spans.append((start, time.time()))
            sandbox.api.delete(f"/v1/snapshots/{operation['result']['snapshot_id']}")
            time.sleep(0.5)
        sandbox.sh("touch /dev/shm/stop")
        gaps = json.loads(Result.collect(stream).stdout)
    for start, end in spans[1:]:
        during = (until - since for since, until in gaps if since < end and until > start)
        samples[name].append(max(during) * 1000)


def measure_fork(sandbox: Sandbox, samples: Samples, count: int) -> None:
    rest()
    with timed(samples, f"a fork into {count}"):
        operation = act(sandbox, "fork", {"count": count})
    for result in operation["result"]["results"]:
        with Sandbox(sandbox.api, result["sandbox_id"]) as child:
            samples["a fork's child, the VMM's CPU"].append(cpu_ms(child))


def measure_bare(daemon: Daemon, sandbox: Sandbox, base: Path, samples: Samples) -> None:
    def children_ms() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return (usage.ru_utime + usage.ru_stime) * 1000

    with bare_vm(vmm_command(daemon, sandbox.id), base) as vm:
        before = children_ms()
        vm.restore()
        vm.agent.run("echo hi")
        vm.end()
        samples["a bare restore and a command, CPU"].append(children_ms() - before)


def measure_trim(daemon: Daemon, sandbox: Sandbox, samples: Samples) -> None:
    disk = daemon.state_dir / "pool/sandboxes" / sandbox.id / "disk"
    sandbox.sh("dd if=/dev/zero of=/big bs=1M count=256 conv=fsync status=none")
    held = disk.stat().st_blocks * 512
    sandbox.sh("rm /big")
    with timed(samples, "until a deleted file's space is back"):
        host.wait_until(lambda: held - disk.stat().st_blocks * 512 > 240 << 20, "a trim")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parts = ["sizes", "freeze", "fork", "burst", "trim"]
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    rounds, parts = arguments.rounds, arguments.only or parts
    samples = new_samples()
    with running_daemon("--overcommit-percent", "10000") as daemon:
        for _ in range(rounds if "sizes" in parts else 0):
            measure_sizes(daemon, samples)
        with daemon.api.create() as sandbox:
            base = snapshot_of(daemon, sandbox.id)
            for count in (1, 10) * (rounds if "fork" in parts else 0):
                measure_fork(sandbox, samples, count)
            for _ in range(rounds if "burst" in parts else 0):
                measure_bare(daemon, sandbox, base, samples)
            if "freeze" in parts:
                measure_freeze(sandbox, samples, "freeze, idle", 2 * rounds)
                sandbox.sh("mkdir /m; mount -t tmpfs -o size=600M m /m; yes | head -c 500M > /m/f")
                measure_freeze(sandbox, samples, "freeze, 500 MiB unchanged", 2 * rounds)
            if "trim" in parts:
                measure_trim(daemon, sandbox, samples)
        if "burst" in parts:
            space_bench(daemon, samples, "100 at once:", "--measure=burst")
    for name in [name for name in samples if ":" in name and "burst_all" not in name]:
        del samples[name]
    print_samples(samples)
    report({name: median(values) for name, values in samples.items()}, parts)


def report(medians: dict[str, float], parts: list[str]) -> None:
    for name in SIZES if "sizes" in parts else ():
        ours, wake = medians[f"new size, {name}"], medians["a wake and a command"]
        print_target(f"A new size, {name} / a wake and a command", ours, wake, 2.0)
    if "freeze" in parts:
        full, idle = medians["freeze, 500 MiB unchanged"], medians["freeze, idle"]
        print_target("The freeze with 500 MiB unchanged / idle", full, idle, 2.0)
    if "fork" in parts:
        ten, one = medians["a fork into 10"], medians["a fork into 1"]
        print_target("A fork into 10 / into 1", ten, one, 3.0)
    if "burst" in parts:
        floor = medians["a bare restore and a command, CPU"] * BURST / CORES
        ours = medians["100 at once: burst_all_ms"]
        print_target(
            "100 creates at once / the CPU time of bare ones, for each core", ours, floor, 1.5
        )


if __name__ == "__main__":
    main()
