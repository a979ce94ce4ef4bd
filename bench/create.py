"""From nothing to the end of a first command: `space` beside its peers, in turns."""

import argparse
from pathlib import Path

from bare import bare_vm, snapshot_of, vmm_command
from peers import peer_commands, run_peer
from plot import bar_chart
from rig import (
    Samples,
    median,
    new_samples,
    p90,
    platform,
    print_samples,
    print_target,
    rest,
    running_daemon,
    space_bench,
    timed,
)

# A shape that has no pool, since demand may grow none.
MISSED_DISK_MIB = 8191


def measure(rounds: int) -> Samples:
    samples = new_samples()
    with running_daemon("--warm-max", "0") as daemon, peer_commands(daemon.state_dir) as peers:
        with daemon.api.create(resources={"disk_mib": MISSED_DISK_MIB}) as sandbox:
            command, snapshot = vmm_command(daemon, sandbox.id), snapshot_of(daemon, sandbox.id)
        for _ in range(rounds):
            space_bench(daemon, samples, "pool", "--measure", "create")
            space_bench(daemon, samples, "miss", "--measure", "create", f"--disk={MISSED_DISK_MIB}")
            with bare_vm(command, snapshot) as vm:
                rest()
                with timed(samples, "bare restore and command"):
                    vm.restore()
                    vm.agent.run("echo hi")
            for name, peer in peers.items():
                rest()
                with timed(samples, name):
                    run_peer(peer)
        counts = [(pool["hits"], pool["misses"]) for pool in daemon.api.get("/v1/pools")["pools"]]
        assert counts[0] == (rounds, 0), f"not every create came from the pool: {counts}"
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--plot", type=Path, help="write an SVG here")
    options = parser.parse_args()
    samples = measure(options.rounds)
    print_samples(samples)

    runc, bare = median(samples["runc"]), samples["bare restore and command"]
    pooled, missed = samples["pool first_command_ms"], samples["miss first_command_ms"]
    print_target("Create from the pool / runc", median(samples["pool create_ms"]), runc, 0.15)
    print_target("With the first command / runc", median(pooled), runc, 0.5)
    print_target("Its 90th percentile / runc", p90(pooled), runc, 0.75)
    print_target("On a pool miss / a bare restore and command", median(missed), median(bare), 1.0)
    if options.plot:
        rows = {"space, from the pool": pooled, "space, pool miss": missed, "bare restore": bare}
        rows |= {name: samples[name] for name in ("runc", "gVisor", "bubblewrap")}
        title = f"sh -c 'echo hi' from nothing: median and p90. VMs: {platform()}"
        options.plot.write_text(bar_chart(title, rows))


if __name__ == "__main__":
    main()
