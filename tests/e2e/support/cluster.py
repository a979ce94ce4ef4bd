"""A cluster on one machine: each api and worker is in a network namespace of its own, on a bridge
that PostgreSQL and a real S3 server listen on."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from support import host
from support.api import Api, Sandbox
from support.daemon import Daemon

BRIDGE = "cluster"
SERVICES = "10.77.0.1"
LEASE_SECONDS = 10
JOIN_TOKEN = secrets.token_hex(32)


class S3:
    """SeaweedFS, which checks signatures, with the bucket `space`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.url = f"http://{SERVICES}:8333/space"
        self.secret = secrets.token_hex(16)
        self.filer = Api(f"http://{SERVICES}:8888", None)
        self.process: subprocess.Popen[bytes] | None = None
        self._has_bucket = False
        key = {"accessKey": "space", "secretKey": self.secret}
        identity = {"name": "space", "credentials": [key], "actions": ["Admin", "Read", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self) -> Self:
        options = (
            f"-dir=. -ip={SERVICES} -s3 -s3.config=s3.json -s3.localSocket=s3.sock"
            " -filer.localSocket=filer.sock -master.telemetry=false -master.electionTimeout=1s"
            " -master.volumeSizeLimitMB=1024 -volume.max=32 -volume.minFreeSpace=0"
            " -volume.preStopSeconds=0"
        )
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [host.BUILD / "conda/bin/weed", "server", *options.split()],
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        host.wait_until(self._takes_objects, "SeaweedFS to start")
        return self

    def _takes_objects(self) -> bool:
        assert self.process
        assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
        # An object put first would make a plain folder, which SeaweedFS may remove when empty.
        self._has_bucket = self._has_bucket or self.send("PUT", "") or self.send("GET", "")
        return self._has_bucket and self.send("PUT", "/probe", b"probe")

    def send(self, method: str, path: str, body: bytes = b"") -> bool:
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"space:{self.secret}"]
        unsigned = "-Hx-amz-content-sha256: UNSIGNED-PAYLOAD"
        curl = ["curl", "-sfm30", "-X", method, unsigned, *signing, "--data-binary", "@-"]
        done = subprocess.run([*curl, self.url + path], input=body, capture_output=True)
        return done.returncode == 0

    def stop(self) -> None:
        assert self.process
        self.process.kill()
        self.process.wait(host.TIMEOUT)

    def objects(self) -> dict[str, int]:
        """Sizes by name."""
        page = self.filer.get("/buckets/space/?limit=9999", headers={"Accept": "application/json"})
        found = {Path(each["FullPath"]).name: each["FileSize"] for each in page["Entries"] or []}
        return {name: size for name, size in found.items() if name.startswith("arc_")}

    def read(self, name: str) -> bytes:
        return self.filer.request("GET", f"/buckets/space/{name}").body

    def env(self) -> dict[str, str]:
        return {
            "SPACE_S3_URL": self.url,
            "SPACE_S3_ACCESS_KEY": "space",
            "SPACE_S3_SECRET_KEY": self.secret,
        }


def ip(command: str) -> None:
    host.run("ip", *command.split())


@contextlib.contextmanager
def bridge() -> Iterator[None]:
    ip(f"link add {BRIDGE} address 02:00:00:00:77:01 up type bridge")
    ip(f"address add {SERVICES}/24 dev {BRIDGE}")
    yield
    ip(f"link delete {BRIDGE}")


class Host:
    """A daemon in a network namespace, at 10.77.0.`number`."""

    def __init__(self, daemon: Daemon, number: int) -> None:
        self.daemon = daemon
        self.name = name = f"host{number}"
        self.address = f"10.77.0.{number}"
        if os.path.exists(f"/run/netns/{name}"):  # an earlier test's
            ip(f"link delete {name}")
            ip(f"netns delete {name}")
        ip(f"netns add {name}")
        ip(f"link add {name} master {BRIDGE} up type veth peer name eth0 netns {name}")
        ip(f"-n {name} address add {self.address}/24 dev eth0")
        ip(f"-n {name} link set eth0 up")
        ip(f"-n {name} link set lo up")
        daemon.launcher = ["nsenter", f"--net=/run/netns/{name}"]
        daemon.api.url = f"http://{self.address}:8080"
        daemon.env |= {"SPACE_JOIN_TOKEN": JOIN_TOKEN}

    @contextlib.contextmanager
    def cut_off(self) -> Iterator[None]:
        """Its packets vanish, both ways."""
        ip(f"link set {self.name} nomaster")
        try:
            yield
        finally:
            ip(f"link set {self.name} master {BRIDGE}")


class Worker(Host):
    @property
    def id(self) -> str:
        path = self.daemon.state_dir / "node-id"
        return host.wait_until(lambda: path.exists() and path.read_text().strip(), "a node id")

    def has(self, sandbox: Sandbox) -> bool:
        return (self.daemon.state_dir / "pool/sandboxes" / sandbox.id).exists()

    def lose_power(self) -> None:
        self.daemon.kill()
        for process in self.daemon.jailed():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)


class Cluster:
    def __init__(self, s3: S3, replicas: list[Host], workers: list[Worker]) -> None:
        self.s3, self.replicas, self.workers = s3, replicas, workers
        self.api = replicas[0].daemon.api
        self.cli = replicas[0].daemon.cli

    def node(self, worker: Worker) -> Any:
        return self.api.get(f"/v1/nodes/{worker.id}")

    def wait_for(self, worker: Worker, state: str) -> None:
        """Until every replica that runs says so."""
        path = f"/v1/nodes/{worker.id}"
        for api in (each.daemon.api for each in self.replicas if each.daemon.running):
            host.wait_until(
                lambda api=api: api.request("GET", path).json.get("state") == state,  # type: ignore[misc]
                f"{worker.name} to be {state}",
            )

    @contextlib.contextmanager
    def drained(self, worker: Worker) -> Iterator[None]:
        self.cli("node", "drain", worker.id)
        try:
            yield
        finally:
            self.cli("node", "undrain", worker.id)

    def other(self, worker: Worker) -> Worker:
        (other,) = (each for each in self.workers if each is not worker)
        return other

    def create_on(self, worker: Worker, count: int = 1, **fields: Any) -> list[Sandbox]:
        with self.drained(self.other(worker)):
            made = [self.api.create(**fields) for _ in range(count)]
        assert all(map(worker.has, made))
        return made
