"""What the API adds to a command, to its output and to a file, over talking to the agent."""

import argparse
import contextlib
import time
from collections.abc import Iterator

from direct import agent_of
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

# As in `space bench`.
TRANSFER_MIB = 64
COMMANDS_BEFORE = 3


@contextlib.contextmanager
def rated(samples: Samples, name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    samples[name].append(TRANSFER_MIB / (time.perf_counter() - start))


def measure_direct(daemon: Daemon, samples: Samples, moves_bytes: bool) -> None:
    """The same steps as a round of `space bench`, in a sandbox from the same pool."""
    rest()
    size = TRANSFER_MIB << 20
    with daemon.api.create() as sandbox, agent_of(daemon, sandbox.id) as agent:
        for _ in range(1 if moves_bytes else COMMANDS_BEFORE):
            agent.run("echo hi")
        if not moves_bytes:
            with timed(samples, "direct command_ms"):
                agent.run("echo hi")
            return
        with rated(samples, "direct output_mib_s"):
            assert agent.run(f"dd if=/dev/zero bs=1M status=none count={TRANSFER_MIB}") == size
        with rated(samples, "direct upload_mib_s"):
            agent.upload("/tmp/bench", size)
        with rated(samples, "direct download_mib_s"):
            assert agent.download("/tmp/bench") == size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=21, help="of commands; a third as many move bytes"
    )
    rounds = parser.parse_args().rounds
    samples = new_samples()
    with running_daemon("--warm-max", "0") as daemon:
        for index in range(rounds + rounds // 3):
            moves_bytes = index >= rounds
            space_bench(
                daemon, samples, "API", "--measure", "output,files" if moves_bytes else "command"
            )
            measure_direct(daemon, samples, moves_bytes)
    for name in [name for name in samples if "create" in name or "first" in name]:
        del samples[name]
    print_samples(samples)
    for name in ("command_ms", "output_mib_s", "upload_mib_s", "download_mib_s"):
        ours, direct = (median(samples[f"{way} {name}"]) for way in ("API", "direct"))
        is_rate = name.endswith("_s")
        print_target(f"{name}, API / direct", ours, direct, 0.7 if is_rate else 1.2, is_rate)


if __name__ == "__main__":
    main()
