"""The time and disk of `docker pull` for images that share a base, beside dockerd."""

import argparse
import contextlib
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from engines import adapter, dockerd
from rig import median, print_target, rest, running_daemon
from support import host, images
from support.docker import Docker

MIB = 1 << 20
BASE_LAYERS = 4
MEAN_FILE_BYTES = 40_000


def make_layer(name: str, size: int) -> bytes:
    """Files of many sizes, a hundred to a folder, which gzip halves."""
    generator = random.Random(name)
    members: list[images.Member] = []
    while size > 0:
        content = generator.randbytes(int(generator.expovariate(2 / MEAN_FILE_BYTES))).hex()
        members.append(images.file(f"{name}/d{len(members) // 100}/f{len(members)}", content))
        size -= len(content)
    return images.tar(*members)


def push_all(registry: images.Registry, count: int, base_mib: int, own_mib: int) -> list[str]:
    layers = [make_layer(f"base{i}", base_mib * MIB // BASE_LAYERS) for i in range(BASE_LAYERS)]
    return [
        registry.push(f"task{i}", images.Image([*layers, make_layer(f"own{i}", own_mib * MIB)]))
        for i in range(count)
    ]


def measure(docker: Docker, name: str, used_bytes: Callable[[], int]) -> tuple[float, float]:
    """Milliseconds, and MiB once all is on the disk."""
    os.sync()
    before, start = used_bytes(), time.perf_counter()
    docker("pull", "-q", name, timeout=900)
    elapsed = time.perf_counter() - start
    rest()
    os.sync()
    return elapsed * 1000, (used_bytes() - before) / MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--base-mib", type=int, default=500)
    parser.add_argument("--own-mib", type=int, default=20)
    options = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        registry = cleanup.enter_context(contextlib.closing(images.Registry(home)))
        names = push_all(registry, options.images, options.base_mib, options.own_mib)
        flags = ["--warm-max", "0", "--private-registry", f"http://{registry.address}"]
        daemon = cleanup.enter_context(running_daemon(*flags))
        ours = cleanup.enter_context(adapter(daemon))
        cleanup.callback(daemon.cli, "template", "prune")
        cleanup.callback(ours, "image", "prune", "-af")
        theirs, data = cleanup.enter_context(dockerd())
        print(f"dockerd's storage: {theirs('info', '--format', '{{.Driver}}')}\n")
        print(f"{'image':>5}{'space, ms':>12}{'MiB':>8}{'dockerd, ms':>14}{'MiB':>8}")

        # All of the pool's filesystem, since reflinks make `du` count shared blocks again.
        def in_pool() -> int:
            return shutil.disk_usage(daemon.state_dir / "pool").used

        def in_data() -> int:
            return int(host.run("du", "-sxB1", data).split()[0])

        rows = []
        for number, name in enumerate(names, 1):
            row = (*measure(ours, name, in_pool), *measure(theirs, name, in_data))
            print(f"{number:5}{row[0]:12.0f}{row[1]:8.1f}{row[2]:14.0f}{row[3]:8.1f}", flush=True)
            rows.append(row)
    print()
    middle = [median(list(column)) for column in zip(*rows[1:], strict=True)]
    for label, figures in (("the last image", rows[-1]), ("median after the first", middle)):
        print_target(f"{label}: ms to pull, space / dockerd", figures[0], figures[2], 1.0)
        print_target(f"{label}: MiB of disk, space / dockerd", figures[1], figures[3], 1.2)


if __name__ == "__main__":
    main()
