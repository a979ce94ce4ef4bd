"""Work on a volume, beside the same work on the sandbox's own disk."""

import argparse

from rig import (
    Samples,
    median,
    new_samples,
    print_samples,
    print_target,
    rest,
    running_daemon,
    timed,
)
from support import Daemon, Sandbox, wait_until
from support.host import Process
from support.mounts import Volume

PLACES = {"disk": "/home/user/bench", "volume": "/data"}
WAIT: dict[str, str | None] = {"Prefer": "wait=30"}
LARGE_MIB = 256
# Runs in the guest: packs COUNT files of 1 to 4 KiB, 50 to a directory.
PACK = """
import io, sys, tarfile
with tarfile.open(sys.argv[1], "w", format=tarfile.GNU_FORMAT) as archive:
    for number in range(int(sys.argv[2])):
        member = tarfile.TarInfo(f"d{number // 50}/f{number}")
        member.size = 1024 * (1 + number % 4)
        archive.addfile(member, io.BytesIO(b"%7d\\n" % number * (member.size // 8)))
"""


def cpu_ms(process: Process) -> float:
    threads = process.proc.glob("task/*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e6


def jailed_cpu_ms(daemon: Daemon, sandbox: Sandbox, before: dict[int, float]) -> float:
    """What its VMM, gateway and file servers have used since."""
    return sum(cpu_ms(each) - before.get(each.pid, 0) for each in daemon.jailed(sandbox.id))


class Work:
    def __init__(self, daemon: Daemon, sandbox: Sandbox, samples: Samples) -> None:
        self.daemon, self.sandbox, self.samples = daemon, sandbox, samples

    def run(self, place: str, script: str) -> None:
        self.sandbox.sh(f"set -e; cd {PLACES[place]}; {script}", user="user")

    def measure(self, name: str, place: str, script: str) -> None:
        """Also in CPU time, which a busy host disturbs less."""
        before = {process.pid: cpu_ms(process) for process in self.daemon.jailed()}
        with timed(self.samples, f"{name}, {place}"):
            self.run(place, script)
        used = jailed_cpu_ms(self.daemon, self.sandbox, before)
        self.samples[f"{name}, {place} (CPU)"].append(used)

    def drop_caches(self) -> None:
        self.sandbox.sh(
            "sync; echo 3 >/proc/sys/vm/drop_caches; dd if=/dev/null 2>&-; tar --version"
        )

    def large_file(self, place: str) -> None:
        write = f"dd if=/dev/zero of=large bs=1M count={LARGE_MIB} conv=fsync"
        self.measure("write", place, write)
        self.drop_caches()
        self.measure("read", place, "dd if=large of=/dev/null bs=1M")
        self.run(place, "rm large")

    def unpack(self, place: str) -> None:
        self.measure("unpack", place, "mkdir small; tar xf /dev/shm/small.tar -C small")
        self.run(place, "rm -r small")

    def make_repository(self, place: str) -> None:
        self.run(place, "mkdir repo; cd repo; tar xf /dev/shm/repo.tar")
        git = "git --git-dir=.git -c user.name=a -c user.email=a@b.test -c gc.auto=0"
        self.run(
            place, f"cd repo; git init -q; git -c core.bigFileThreshold=1 add .; {git} commit -qm a"
        )
        self.run(place, "cd repo; git status; git status")

    def status(self, place: str) -> None:
        self.measure("git status", place, "cd repo; git status")


def measure_work(
    daemon: Daemon, volume: Volume, samples: Samples, options: argparse.Namespace
) -> None:
    with daemon.api.create(volume_mounts=[volume.at("/data")]) as sandbox:
        work = Work(daemon, sandbox, samples)
        sandbox.sh(f"mkdir {PLACES['disk']}", user="user")
        steps = []
        if "large" in options.parts:
            steps.append(work.large_file)
        if "unpack" in options.parts:
            sandbox.sh(["python3", "-c", PACK, "/dev/shm/small.tar", str(options.files)])
            steps.append(work.unpack)
        if "status" in options.parts:
            sandbox.sh(["python3", "-c", PACK, "/dev/shm/repo.tar", str(2 * options.files)])
            steps.append(work.status)
        for step in steps:
            for place in PLACES if step == work.status else ():
                work.make_repository(place)
            for place in [*PLACES] * options.rounds:
                step(place)


def measure_creates(daemon: Daemon, volume: Volume, samples: Samples, rounds: int) -> None:
    api = daemon.api
    for place in [*PLACES] * rounds:
        request = {"template": "seed", "volume_mounts": [volume.at("/data")] * (place == "volume")}
        wait_until(lambda: api.get("/v1/pools")["pools"][0]["ready"] == 2, "a full pool")
        rest()
        before = {process.pid: cpu_ms(process) for process in daemon.jailed()}
        with timed(samples, f"create and command, {place}"):
            made = api.post("/v1/sandboxes", request, headers=WAIT)
            sandbox = Sandbox(api, made["sandbox_id"])
            sandbox.sh("echo hi", user="user")
        samples[f"create and command, {place} (CPU)"].append(jailed_cpu_ms(daemon, sandbox, before))
        sandbox.delete()


def main() -> None:
    parts = ["large", "status", "unpack", "create"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="creates get four times as many")
    parser.add_argument("--files", type=int, default=5000, help="git gets twice as many")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    samples = new_samples()
    with running_daemon("--warm-max", "0") as daemon:
        volume = Volume(daemon.api)
        try:
            if set(options.parts) - {"create"}:
                measure_work(daemon, volume, samples, options)
            if "create" in options.parts:
                measure_creates(daemon, volume, samples, 4 * options.rounds)
        finally:
            for sandbox in daemon.sandboxes():
                sandbox.delete()
            daemon.api.delete(volume.path)
    print_samples(samples)
    for name in ("write", "read"):
        if f"{name}, disk" in samples:
            ours, theirs = (
                LARGE_MIB * 1000 / median(samples[f"{name}, {p}"]) for p in ("volume", "disk")
            )
            print_target(f"Sequential {name}, MiB/s: volume / disk", ours, theirs, 0.5, True)
    for name, bound in {"git status": 2.0, "unpack": 3.0, "create and command": 2.0}.items():
        if f"{name}, disk" in samples:
            ours, theirs = (median(samples[f"{name}, {place}"]) for place in ("volume", "disk"))
            print_target(f"{name}, ms: volume / disk", ours, theirs, bound)


if __name__ == "__main__":
    main()
