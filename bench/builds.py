"""`docker build` through one CLI: `space docker` beside dockerd, in turns."""

import argparse
import tempfile
import uuid
from pathlib import Path

from engines import both_engines
from rig import Samples, median, new_samples, print_samples, rest, timed
from support.builds import write_tree
from support.docker import Docker

FILE_COUNTS = (10, 5000)
CHANGES = ("all new", "nothing changed")


def time_builds(samples: Samples, engines: dict[str, Docker], image: str, count: int) -> None:
    salt = uuid.uuid4().hex
    files: dict[str, str | bytes] = {f"{n // 50}/{n}": f"{salt}{n}\n" * 30 for n in range(count)}
    files["Dockerfile"] = f"FROM {image}\nCOPY . /app\nRUN echo one >/one\nRUN echo two >/two\n"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        context = write_tree(Path(folder), files)
        for change in CHANGES:
            for name, docker in engines.items():
                rest()
                with timed(samples, f"{count} files, {change}: {name}"):
                    docker("build", "--quiet", "--tag", "built", context)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    samples = new_samples()
    with both_engines() as (_, engines, image):
        time_builds(new_samples(), engines, image, 1)
        for count in FILE_COUNTS * rounds:
            time_builds(samples, engines, image, count)
    print_samples(samples)
    for what in (f"{count} files, {change}" for count in FILE_COUNTS for change in CHANGES):
        ratio = median(samples[f"{what}: space"]) / median(samples[f"{what}: dockerd"])
        print(f"{what}: {ratio:.2f} of dockerd")


if __name__ == "__main__":
    main()
