"""A gateway against nginx as a TLS-terminating proxy: scripts/bench gateway [--seconds N]

wrk (HTTP/1.1) and h2load (HTTP/2) run in the sandbox's network namespace, so no guest is in the
path. Both proxies terminate TLS with a P-256 key, match the last of 100 path rules, verify the same
nginx origin, and keep their HTTP/1.1 connections to it. Rounds alternate.
Beside each rate is the CPU time that the proxy took for one request or MiB, which other load on
the host disturbs less.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from support import Daemon, host, wait_until
from support.egress import admit_host_clients
from support.store import Store, copy_state
from support.world import NAMESPACE, World

NAME = "bench.example.com"
ORIGIN_PORT, PROXY_PORT = 9443, 9444
TARGET_RATIO = 1.0
PREFIXES = [f"/v1/group{number}/" for number in range(100)]
IDLE_MEMORY_KIB = 2048
UNITS = {"": 1, "KB": 2**-10, "MB": 1, "GB": 2**10}


class Case(NamedTuple):
    title: str
    path: str
    connections: int
    line: str  # of wrk's report
    streams: int = 0  # of HTTP/2, on each connection


CASES = [
    Case("HTTP/1.1 requests a second, 1 connection", "small", 1, "Requests"),
    Case("HTTP/1.1 requests a second, 32 connections", "small", 32, "Requests"),
    Case("HTTP/1.1 MiB a second, 4 connections", "large", 4, "Transfer"),
    Case("HTTP/2 requests a second, 1 connection", "small", 1, "Requests", 1),
    Case("HTTP/2 requests a second, 32 connections", "small", 32, "Requests", 1),
    Case("HTTP/2 requests a second, 32 streams on 1", "small", 1, "Requests", 32),
    Case("HTTP/2 MiB a second, 4 connections", "large", 4, "Transfer", 1),
]


class Proxy(NamedTuple):
    client_prefix: list[str]
    port: int
    pid: int


@contextlib.contextmanager
def nginx(folder: Path, label: str, prefix: list[str], settings: str) -> Iterator[int]:
    config, pid = folder / f"{label}.conf", folder / f"{label}.pid"
    config.write_text(f"""
        user root; daemon off; worker_processes auto; pid {pid}; error_log stderr;
        events {{}}
        http {{
            access_log off; keepalive_requests 100000000;
            ssl_certificate {folder}/site.pem; ssl_certificate_key {folder}/site.key;
            ssl_protocols TLSv1.3;
            {settings}
        }}""")
    with subprocess.Popen([*prefix, "nginx", "-c", config]) as server:
        try:
            wait_until(pid.exists, f"the {label} to start")
            yield server.pid
        finally:
            server.terminate()


def origin_settings(folder: Path) -> str:
    (folder / "small").write_bytes(os.urandom(100))
    (folder / "large").write_bytes(os.urandom(16 << 20))
    files = f"location {PREFIXES[-1]} {{ alias {folder}/; }}"
    return f"server {{ listen {ORIGIN_PORT} ssl; {files} }}"


def proxy_settings(world: World) -> str:
    rule = "{ limit_except GET { deny all; } proxy_pass https://origin; }"
    return f"""
        upstream origin {{
            server {World.ADDRESS}:{ORIGIN_PORT}; keepalive 64; keepalive_requests 100000000;
        }}
        server {{
            listen 127.0.0.1:{PROXY_PORT} ssl http2;
            proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host {NAME};
            proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
            proxy_ssl_protocols TLSv1.3; proxy_ssl_server_name on; proxy_ssl_name {NAME};
            proxy_ssl_verify on; proxy_ssl_trusted_certificate {world.ca_path};
            location / {{ return 403; }}
            {" ".join(f"location {prefix} {rule}" for prefix in PREFIXES)}
        }}"""


def gateway_policy() -> dict[str, object]:
    place = {"domain": NAME, "ports": [ORIGIN_PORT], "methods": ["GET"]}
    allow = [place | {"paths": [f"{prefix}**"]} for prefix in PREFIXES]
    return {"egress": {"default_action": "deny", "allow": allow}}


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, in user and kernel mode."""
    family = [process for process in host.processes() if pid in (process.pid, process.parent)]
    fields = [(process.proc / "stat").read_text().rpartition(") ")[2].split() for process in family]
    return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")


def measure(proxy: Proxy, case: Case, seconds: int) -> tuple[float, float]:
    """The rate, and the proxy's microseconds of CPU for each unit."""
    load = ["wrk", "-t1", f"-c{case.connections}", f"-d{seconds}s", "--timeout=30s"]
    pattern = rf"{case.line}/sec:\s+([\d.]+)(\w*)"
    if case.streams:
        load = ["h2load", f"-c{case.connections}", f"-m{case.streams}", f"-D{seconds}"]
        pattern = r"([\d.]+)() req/s," if case.line == "Requests" else r"req/s, ([\d.]+)(\w+)/s"
    url = f"https://{NAME}:{proxy.port}{PREFIXES[-1]}{case.path}"
    before = cpu_seconds(proxy.pid)
    report = host.run(*proxy.client_prefix, *load, url)
    spent = cpu_seconds(proxy.pid) - before
    found = re.search(pattern, report)
    is_clean = " 0 failed" in report and "protocol: h2" in report if case.streams else True
    if not found or not is_clean or "Non-2xx" in report or not float(found[1]):
        sys.exit(f"the load failed:\n{report}")
    rate = float(found[1]) * UNITS[found[2]]
    return rate, 1e6 * spent / (rate * seconds)


def resolving_to(address: str, folder: Path) -> list[str]:
    """A prefix for a client, which takes its SNI from the URL and resolves it first."""
    hosts = folder / f"hosts-{address}"
    hosts.write_text(f"{address} {NAME}\n")
    return ["unshare", "--mount", "sh", "-c", f'mount --bind {hosts} /etc/hosts && exec "$@"', "-"]


def compare(ours: Proxy, theirs: Proxy, seconds: int, rounds: int) -> bool:
    print(f"{'':44}{'gateway':>10}{'nginx':>10}{'ratio':>8}{'CPU µs: gateway':>18}{'nginx':>8}")
    ratios: list[float] = []
    for case in CASES:
        samples = [
            (*measure(ours, case, seconds), *measure(theirs, case, seconds)) for _ in range(rounds)
        ]
        rate, cpu, their_rate, their_cpu = map(statistics.median, zip(*samples, strict=True))
        ratios.append(rate / their_rate)
        rates = f"{rate:10.0f}{their_rate:10.0f}{ratios[-1]:8.2f}"
        print(f"{case.title:44}{rates}{cpu:18.1f}{their_cpu:8.1f}", flush=True)
    return min(ratios) >= TARGET_RATIO


def private_kib(gateway: host.Process) -> int:
    return int(gateway.status()["RssAnon"].split()[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="of each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        store = cleanup.enter_context(contextlib.closing(Store()))
        home = store.new_folder()
        copy_state(store.prepare(), home / "state")
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        world = cleanup.enter_context(World(folder))
        outside = ["nsenter", f"--net=/run/netns/{NAMESPACE}"]
        cleanup.enter_context(nginx(folder, "origin", outside, origin_settings(folder)))
        nginx_pid = cleanup.enter_context(nginx(folder, "proxy", [], proxy_settings(world)))
        daemon = Daemon(home, home / "state", [], world.env)
        cleanup.callback(daemon.close)
        sandbox = daemon.start().api.create(network_policy=gateway_policy())
        sandbox.act("pause")
        gateway = daemon.gateway(sandbox.id)
        unused = private_kib(gateway)
        enter = ["nsenter", f"--net={admit_host_clients(gateway)}"]
        ours = Proxy([*enter, *resolving_to(World.ADDRESS, folder)], ORIGIN_PORT, gateway.pid)
        theirs = Proxy(resolving_to("127.0.0.1", folder), PROXY_PORT, nginx_pid)
        is_fast = compare(ours, theirs, options.seconds, options.rounds)
        time.sleep(3)
        idle = private_kib(gateway)
        print(f"Private memory: {unused} KiB unused, {idle} KiB idle after the load")
    return 0 if is_fast and idle <= IDLE_MEMORY_KIB else 1


if __name__ == "__main__":
    sys.exit(main())
