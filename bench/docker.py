"""`docker run --rm` and `docker exec` through one CLI: `space docker` beside dockerd, in turns."""

import argparse
import contextlib

from engines import both_engines
from rig import (
    Samples,
    median,
    new_samples,
    print_samples,
    print_target,
    rest,
    timed,
)
from support.docker import Docker

# The first run pulls and boots the image, and its miss gives the image a warm pool.
WARM_UP_RUNS = 2
BURST = 5


def take_turn(samples: Samples, name: str, docker: Docker, image: str) -> None:
    rest()
    with timed(samples, f"{name}: run --rm"):
        docker("run", "--rm", image, "true")
    rest()
    with timed(samples, f"{name}: exec"):
        docker("exec", "idle", "true")
    with timed(samples, f"{name}: the CLI alone, with a ping"):
        docker("version")


def measure(rounds: int) -> Samples:
    samples = new_samples()
    with both_engines() as (_, engines, image), contextlib.ExitStack() as cleanup:
        for name, docker in engines.items():
            print(name, docker("info", "--format", "{{.ServerVersion}} {{.Driver}}"))
            docker("run", "-d", "--name", "idle", image, "sleep", "100000")
            cleanup.callback(docker, "rm", "-f", "idle")
            for _ in range(WARM_UP_RUNS):
                take_turn(new_samples(), name, docker, image)
        for _ in range(rounds):
            for name, docker in engines.items():
                take_turn(samples, name, docker, image)
        # Last, since demand grows a pool.
        for _ in range(max(rounds // BURST, 1)):
            for name, docker in engines.items():
                rest()
                for _ in range(BURST):
                    with timed(samples, f"{name}: run --rm, {BURST} back to back"):
                        docker("run", "--rm", image, "true")
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    samples = measure(parser.parse_args().rounds)
    print_samples(samples)
    for what in ("run --rm", f"run --rm, {BURST} back to back", "exec"):
        ours, theirs = median(samples[f"space: {what}"]), median(samples[f"dockerd: {what}"])
        print_target(f"docker {what} / dockerd", ours, theirs, 0.5)


if __name__ == "__main__":
    main()
