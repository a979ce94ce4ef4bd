"""CPU time and peak memory for each kind of input, at one size and at ten times that."""

import argparse
import base64
import contextlib
import io
import json
import resource
import statistics
import tarfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from support import Daemon, Sandbox
from support.api import Api
from support.builds import TEMPLATES, write_tree
from support.e2b import Box, Rest
from support.store import Store, copy_state

Action = Callable[[], object]


@dataclass
class Scene:
    daemon: Daemon
    sandbox: Sandbox
    box: Box  # the same sandbox, through E2B's API
    folder: Path

    @property
    def api(self) -> Api:
        return self.daemon.api

    def sending(self, method: str, path: str, body: Any, status: int, **options: Any) -> Action:
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | options

        def send() -> None:
            answer = self.api.request(method, path, body=data, headers=headers)
            assert answer.status == status, answer.body[:300]

        return send


def headers(scene: Scene, size: int) -> Action:
    return scene.sending("GET", "/healthz", None, 200, **{f"H{n}": "v" * 200 for n in range(size)})


def stat_with(scene: Scene, padding: Any) -> Action:
    return scene.sending(
        "POST", f"{scene.sandbox.path}/files:stat", {"path": "/", "x": padding}, 200
    )


def json_values(scene: Scene, size: int) -> Action:
    return stat_with(scene, {f"key{n}": n for n in range(size)})


def json_depth(scene: Scene, size: int) -> Action:
    return stat_with(scene, [json.loads("[" * size + "]" * size)] * 500)


def variables(scene: Scene, size: int) -> Action:
    command = {"command": ["true"], "env": {f"V{n}": "v" * 200 for n in range(size)}}
    return scene.sending("POST", f"{scene.sandbox.path}/commands", command, 201)


def metadata(scene: Scene, size: int) -> Action:
    change = {"metadata": {f"key{n}": "v" * 250 for n in range(size)}}
    return scene.sending("PATCH", scene.sandbox.path, change, 202, Prefer="wait=60")


def policy(scene: Scene, size: int) -> Action:
    egress = {"default_action": "deny", "allow": [{"domain": f"h{n}.test"} for n in range(size)]}
    change = {"network_policy": {"mode": "set", "policy": {"egress": egress}}}
    return scene.sending("PATCH", scene.sandbox.path, change, 202, Prefer="wait=60")


def e2b_ranges(scene: Scene, size: int) -> Action:
    starts = [f"8.{n // 256}.{n % 256}.0" for n in range(size)]
    network = {"denyOut": [f"{a}/24" for a in starts], "allowOut": [f"{a}/25" for a in starts]}
    return scene.sending("PUT", f"{scene.box.path}/network", network, 204)


def dockerfile(scene: Scene, size: int) -> Action:
    """Its last line is refused, so it is read and not built."""
    steps = "".join(
        f"ENV {' '.join(f'V{v}=${{A:-{n}}}' for v in range(20))}\n" for n in range(size)
    )
    origin = {"from_dockerfile": {"dockerfile": f"FROM seed\n{steps}ONBUILD RUN true\n"}}
    return scene.sending("POST", f"{TEMPLATES}/none/builds", {"recipe": {"origin": origin}}, 400)


def batch_write(scene: Scene, size: int) -> Action:
    data = base64.b64encode(bytes(10_000)).decode()
    entries = [{"path": f"/dev/shm/batch{n}", "data_base64": data} for n in range(size)]
    return scene.sending(
        "POST", f"{scene.sandbox.path}/files:write_batch", {"entries": entries}, 200
    )


def tar_upload(scene: Scene, size: int) -> Action:
    with io.BytesIO() as packed:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for number in range(size):
                member = tarfile.TarInfo(f"file{number}")
                member.size = 1000
                archive.addfile(member, io.BytesIO(bytes(member.size)))
        path = f"{scene.sandbox.path}/files/tar?path=/dev/shm/tree{size}&parents=true"
        return scene.sending("PUT", path, packed.getvalue(), 200)


def tar_download(scene: Scene, size: int) -> Action:
    tar_upload(scene, size)()
    return scene.sending(
        "GET", f"{scene.sandbox.path}/files/tar?path=/dev/shm/tree{size}", None, 200
    )


def file_listing(scene: Scene, size: int) -> Action:
    tar_upload(scene, size)()
    request = {"path": f"/dev/shm/tree{size}"}
    return scene.sending("POST", f"{scene.sandbox.path}/files:list", request, 200)


def e2b_pages(scene: Scene, size: int) -> Action:
    rest = Rest(scene.api)
    for number in range(len(list(scene.api.items("/v1/credentials"))), size):
        assert rest("POST", "/secrets", {"name": f"s{number}", "value": "v" * 40}).status == 201

    def read_all() -> None:
        token: str | None = ""
        while token is not None:
            token = rest("GET", f"/secrets?nextToken={token}").headers["X-Next-Token"]

    return read_all


def ignoring(scene: Scene, rules: list[str], names: list[str]) -> Action:
    """The seed cannot be built, which the CLI hears once it has uploaded the context."""
    files: dict[str, str | bytes] = dict.fromkeys(names, "")
    files["Dockerfile"] = "FROM seed\nCOPY . /\n"
    files[".dockerignore"] = "\n".join(rules)
    context = write_tree(scene.folder / f"{len(rules)}-{len(names)}-{len(names[0])}", files)
    return partial(scene.daemon.cli, "template", "build", "seed", context, status=1)


def ignore_rules(scene: Scene, size: int) -> Action:
    return ignoring(scene, [f"**/*.x{n}" for n in range(size)], [f"a/f{n}" for n in range(200)])


def ignore_files(scene: Scene, size: int) -> Action:
    return ignoring(scene, [f"**/*.x{n}" for n in range(20)], [f"a/f{n}" for n in range(size)])


def ignore_stars(scene: Scene, size: int) -> Action:
    return ignoring(scene, ["*a*a*a*a*a*a*ab"], [f"b{'a' * size}{n}" for n in range(100)])


Case = tuple[str, int, Callable[[Scene, int], Action]]
API_CASES: list[Case] = [
    ("Headers", 25, headers),
    ("JSON values", 6000, json_values),
    ("JSON depth", 6, json_depth),
    ("Variables of a command", 25, variables),
    ("Metadata entries", 6, metadata),
    ("Hosts of a policy", 100, policy),
    ("E2B ranges, denied and allowed", 100, e2b_ranges),
    ("Steps of a Dockerfile", 99, dockerfile),
    ("Entries of a batch write", 25, batch_write),
    ("Members of a tar, in", 100, tar_upload),
    ("Members of a tar, out", 100, tar_download),
    ("Files of a listing", 100, file_listing),
    ("E2B secrets, through all pages", 100, e2b_pages),
]
CLI_CASES: list[Case] = [
    ("Rules of a .dockerignore", 100, ignore_rules),
    ("Files of a context", 200, ignore_files),
    ("Length of names, under 7 stars", 20, ignore_stars),
]


def median_ms(action: Action, seconds_used: Callable[[], float], rounds: int) -> float:
    def once() -> float:
        before = seconds_used()
        action()
        return (seconds_used() - before) * 1000

    return statistics.median(once() for _ in range(rounds))


def measure_api(daemon: Daemon, action: Action, rounds: int) -> tuple[float, int]:
    """Milliseconds of CPU, and how many KiB the first request adds to a new process's peak."""
    daemon.restart()
    process = daemon.child("api")
    (process.proc / "clear_refs").write_text("5")
    before = int(process.status()["VmHWM"].split()[0])
    action()
    added = int(process.status()["VmHWM"].split()[0]) - before
    clock = ~process.pid << 3 | 2  # as clock_getcpuclockid makes it
    return median_ms(action, partial(time.clock_gettime, clock), rounds), added


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def report(scene: Scene, rounds: int) -> None:
    print(f"{'':36}{'1x':>6}{'CPU ms':>9}{'at 10x':>9}{'ratio':>7}{'peak KiB':>10}{'at 10x':>9}")
    for name, size, prepare in API_CASES:
        (cpu, memory), (more_cpu, more_memory) = (
            measure_api(scene.daemon, prepare(scene, size * factor), rounds) for factor in (1, 10)
        )
        times = f"{cpu:9.2f}{more_cpu:9.2f}{more_cpu / cpu:7.1f}"
        print(f"{name:36}{size:6}{times}{memory:10}{more_memory:9}", flush=True)
    for name, size, prepare in CLI_CASES:
        cpu, more_cpu = (
            median_ms(prepare(scene, size * factor), children_seconds, rounds) for factor in (1, 10)
        )
        print(f"{name + ' (CLI)':36}{size:6}{cpu:9.2f}{more_cpu:9.2f}{more_cpu / cpu:7.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with contextlib.closing(Store()) as store:
        folder = store.new_folder()
        copy_state(store.prepare(), folder / "state")
        with (
            contextlib.closing(Daemon(folder, folder / "state", [], {})) as daemon,
            Rest(daemon.start().api).sandbox() as box,
        ):
            report(Scene(daemon, daemon.sandboxes()[0], box, folder), rounds)


if __name__ == "__main__":
    main()
