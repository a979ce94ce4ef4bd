"""Saving costs what changed, not what the guest has; waking costs a bare restore."""

import argparse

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
from support import Daemon

WAIT: dict[str, str | None] = {"Prefer": "wait=30"}


def measure_wakes(daemon: Daemon, samples: Samples) -> None:
    """Each side gets a fresh suspend of the same guest, so neither finds the other's cache."""
    with daemon.api.create() as sandbox:
        command = vmm_command(daemon, sandbox.id)
        sandbox.sh("echo hi")
        sandbox.act("suspend")
        rest()
        with timed(samples, "wake"):
            woken = daemon.api.post(f"{sandbox.path}:wake", headers=WAIT)
        assert woken["operation"]["state"] == "succeeded", woken
        sandbox.sh("echo hi")
        sandbox.act("suspend")
        with bare_vm(command, snapshot_of(daemon, sandbox.id)) as vm:
            rest()
            with timed(samples, "bare restore until the agent answers"):
                vm.restore()
                vm.ping()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    samples = new_samples()
    with running_daemon("--warm-max", "0") as daemon:
        for _ in range(rounds):
            for size in ("512M", "4G"):
                space_bench(daemon, samples, size, "--measure=checkpoint", f"--memory={size}")
        for _ in range(rounds):
            measure_wakes(daemon, samples)
    for name in [name for name in samples if " create" in name or "first_command" in name]:
        del samples[name]
    print_samples(samples)
    large, small = (median(samples[f"{size} checkpoint_ms"]) for size in ("4G", "512M"))
    print_target("Checkpoint of an idle guest, 4 GiB / 512 MiB", large, small, 2.0)
    bare = median(samples["bare restore until the agent answers"])
    print_target("Wake / a bare restore", median(samples["wake"]), bare, 1.2)


if __name__ == "__main__":
    main()
