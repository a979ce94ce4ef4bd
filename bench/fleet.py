"""The control plane's creates a second, as the number of workers grows. THE WORKERS ARE SIMULATED.

One real api serves real HTTP requests, or several, each for an organization of its own.
 Each worker joins, keeps its lease and answers over TLS as a
real one does, but it makes no VM, answers at once, and has no dialer to attend. They share this
process with the clients, and this machine's CPUs with the api and the database, which is on disk.

Usage: scripts/bench fleet [--store postgres|sqlite] [--replicas N] [--seconds N] [WORKERS...]
"""

import argparse
import asyncio
import asyncio.sslproto
import contextlib
import hashlib
import hmac
import itertools
import json
import os
import resource
import secrets
import ssl
import struct
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rig
from support import Daemon, host
from support.postgres import Postgres
from support.secrets import as_user

API_PORT = 7400
CLIENTS = 16
DISK = "/var/cache"  # a real one, since a create waits for the database's fsync
JOINS_AT_ONCE = 50
JOIN_TOKEN = secrets.token_hex(32)
SEED = "sha256:" + "5" * 64
SHAPE = {"vcpu": 2, "memory_mib": 1024, "disk_mib": 8192}
# Nothing is stored, since every worker has the seed and no sandbox rests.
UNUSED_BUCKET = "--s3-url=http://127.0.0.1:9/none --s3-access-key=none --s3-secret-key=none"


async def receive(reader: asyncio.StreamReader) -> Any:
    (size,) = struct.unpack("<I", await reader.readexactly(4))
    return json.loads(await reader.readexactly(size))


def send(writer: asyncio.StreamWriter, **message: Any) -> None:
    text = json.dumps(message).encode()
    writer.write(struct.pack("<I", len(text)) + text)


def make_identities(folder: Path, count: int) -> list[Path]:
    """Certificates of one key that differ in their name. The api goes by their digests alone."""
    key, blank = folder / "key.pem", "x" * 16
    request = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={blank}"
    model = ssl.PEM_cert_to_DER_cert(host.run("openssl", *request.split(), "-keyout", key))
    paths = [folder / f"{number:016}" for number in range(count)]
    for path in paths:
        certificate = model.replace(blank.encode(), path.name.encode())
        path.write_text(key.read_text() + ssl.DER_cert_to_PEM_cert(certificate))
    return paths


class Worker:
    def __init__(self, identity: Path) -> None:
        self.id = f"node_{uuid.uuid4()}"
        self.identity = identity
        pem = identity.read_text()
        certificate = ssl.PEM_cert_to_DER_cert(pem[pem.index(ssl.PEM_HEADER) :])
        self.fingerprint = hashlib.sha256(certificate).hexdigest()
        self.is_watched = asyncio.Event()
        self.statuses: list[Any] = []
        self.watchers: list[asyncio.StreamWriter] = []

    def context(self, side: Any) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.load_cert_chain(self.identity)
        if side == ssl.PROTOCOL_TLS_SERVER:
            context.num_tickets = 0
        return context

    def info(self) -> Any:
        committed = len(self.statuses) * SHAPE["memory_mib"]
        memory = {"total_mib": 1 << 18, "committed_mib": committed, "available_mib": 1 << 17}
        disk = {"total_mib": 1 << 21, "free_mib": 1 << 20}
        return {"node_id": self.id, "seed_image": SEED, "memory": memory, "disk": disk}

    def answer(self, method: str, params: Any, writer: asyncio.StreamWriter) -> None:
        if method == "node.info":
            send(writer, result=self.info())
        elif method == "node.watch":
            self.watchers.append(writer)
            self.is_watched.set()
            send(writer, event={"type": "sandboxes", "sandboxes": self.statuses})
        elif method == "sandbox.create":
            status = {"sandbox_id": params["sandbox_id"], "state": "running", "epoch": 1}
            self.statuses.append(status | {"shape": SHAPE, "runtime": "simulated"})
            for watcher in self.watchers:
                send(watcher, event={"type": "sandbox", "status": self.statuses[-1]})
            send(writer, result=self.statuses[-1])
        else:
            send(writer, error={"code": "not_found", "message": f"{method} is not simulated"})

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            while call := await receive(reader):
                self.answer(call["method"], call.get("params"), writer)

    async def run(self) -> None:
        tls = self.context(ssl.PROTOCOL_TLS_SERVER)
        server = await asyncio.start_server(self.serve, "127.0.0.1", 0, ssl=tls)
        tls = self.context(ssl.PROTOCOL_TLS_CLIENT)
        reader, writer = await asyncio.open_connection("127.0.0.1", API_PORT, ssl=tls)
        theirs = hashlib.sha256(writer.get_extra_info("ssl_object").getpeercert(True)).hexdigest()
        claim = f"worker {self.fingerprint} {theirs}".encode()
        proof = hmac.new(JOIN_TOKEN.encode(), claim, "sha256").hexdigest()
        send(writer, method="node.join", params={"node_id": self.id, "proof": proof})
        assert "result" in await receive(reader)
        report = {"port": str(server.sockets[0].getsockname()[1]), "sandboxes": []}
        with contextlib.closing(server), contextlib.closing(writer):
            while True:
                send(writer, method="node.heartbeat", params=report | {"info": self.info()})
                reply = await receive(reader)
                assert "result" in reply, f"a worker was refused its lease: {reply}"
                report.pop("sandboxes", None)
                await asyncio.sleep(reply["result"]["lease_ms"] / 6000)


async def create_many(daemon: Daemon, token: str | None, end: float, times: list[float]) -> None:
    """One after another, each until its operation has succeeded."""
    port = int(daemon.url.rpartition(":")[2])
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    body = '{"template":"seed"}'
    while (start := time.perf_counter()) < end:
        writer.write(
            f"POST /v1/sandboxes HTTP/1.1\r\nHost: 127.0.0.1\r\nPrefer: wait=60\r\n"
            f"Authorization: Bearer {token}\r\nIdempotency-Key: {uuid.uuid4()}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        size = int(head.partition(b"content-length:")[2].split()[0])
        reply = json.loads(await reader.readexactly(size))
        assert reply.get("operation", {}).get("state") == "succeeded", reply
        times.append((time.perf_counter() - start) * 1000)
    writer.close()


def count_ready(daemon: Daemon) -> int:
    return Counter(node["state"] for node in daemon.api.items("/v1/nodes?limit=100"))["ready"]


def cpu_ticks() -> Counter[str]:
    """What this run's processes have used so far, by their names."""
    used: Counter[str] = Counter()
    for process in host.processes():
        with contextlib.suppress(OSError):
            fields = (process.proc / "stat").read_text().rpartition(") ")[2].split()
            used[process.name] += int(fields[11]) + int(fields[12])
    return used


def await_workers(daemons: list[Daemon], count: int) -> None:
    host.wait_until(lambda: all(count_ready(daemon) == count for daemon in daemons), "joins")


async def join(daemons: list[Daemon], workers: list[Worker]) -> list[asyncio.Task[None]]:
    tasks = []
    # A few at a time, or the handshakes would keep this one process from its heartbeats.
    for first in range(0, len(workers), JOINS_AT_ONCE):
        batch = workers[first : first + JOINS_AT_ONCE]
        tasks += [asyncio.create_task(worker.run()) for worker in batch]
        async with asyncio.timeout(host.TIMEOUT):
            for worker in batch:
                await worker.is_watched.wait()
    await asyncio.to_thread(await_workers, daemons, len(workers))
    return tasks


async def measure(daemons: list[Daemon], workers: list[Worker], seconds: float) -> None:
    tasks = await join(daemons, workers)
    tokens = [as_user(d.api, organization=f"o{n}").token for n, d in enumerate(daemons)]
    targets = itertools.islice(itertools.cycle(zip(daemons, tokens, strict=True)), CLIENTS)
    times: list[float] = []
    before, start = cpu_ticks(), time.perf_counter()
    await asyncio.gather(*(create_many(*target, start + seconds, times) for target in targets))
    rate = len(times) / (time.perf_counter() - start)
    used = cpu_ticks() - before
    assert not any(task.done() for task in tasks), "a worker lost its lease"
    scale = 1000 / os.sysconf("SC_CLK_TCK") / len(times)
    costs = "".join(f"{used[name] * scale:10.2f}" for name in ("space-api", "postgres", "python"))
    loads = [len(worker.statuses) for worker in workers]
    memory = int(daemons[0].child("api").status()["VmRSS"].split()[0]) // 1024
    print(
        f"{len(workers):8}{rate:11.0f}{rig.median(times):11.1f}{rig.p90(times):9.1f}{costs}"
        f"{f'{min(loads)}-{max(loads)}':>13}{memory:9}",
        flush=True,
    )
    for task in tasks:
        task.cancel()
    for daemon in daemons:
        daemon.stop()


@contextlib.contextmanager
def simulated(
    worker_count: int, replica_count: int, env: dict[str, str]
) -> Iterator[tuple[list[Daemon], list[Worker]]]:
    with tempfile.TemporaryDirectory(dir=DISK) as name, contextlib.ExitStack() as cleanup:
        workers = [Worker(identity) for identity in make_identities(Path(name), worker_count)]
        env = env | {"SPACE_JOIN_TOKEN": JOIN_TOKEN}
        daemons = []
        for number in range(replica_count):
            folder = Path(name, f"replica-{number}")
            folder.mkdir()
            flags = (
                f"--role=api --cluster-listen=127.0.0.1:{API_PORT + number} --max-sandboxes=1000000"
            )
            daemon = Daemon(folder, folder / "state", f"{flags} {UNUSED_BUCKET}".split(), env)
            daemons.append(cleanup.enter_context(contextlib.closing(daemon)).start())
        yield daemons, workers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workers", type=int, nargs="*", default=[10, 100, 1000])
    parser.add_argument("--seconds", type=float, default=8, help="for each row")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--store", choices=("postgres", "sqlite"), default="postgres")
    options = parser.parse_args()
    # By default each of several thousand connections would fill a buffer of 256 KiB.
    asyncio.sslproto.SSLProtocol.max_size = 4096
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"\nSIMULATED workers; {options.replicas} api on {options.store}; {CLIENTS} clients\n")
    print(f"{'':39}{'CPU ms for each create':>30}")
    print(
        " workers  creates/s  median ms   p90 ms       api  postgres simulator"
        "  each worker  api MiB"
    )
    with contextlib.ExitStack() as cleanup:
        server = None
        if options.store == "postgres":
            server = cleanup.enter_context(contextlib.closing(Postgres(DISK).start()))
        for count in options.workers:
            env = server.new_database() if server else {}
            with simulated(count, options.replicas, env) as (daemons, workers):
                asyncio.run(measure(daemons, workers, options.seconds))


if __name__ == "__main__":
    main()
