"""A gateway against nginx as a TLS-terminating proxy: scripts/bench gateway [--seconds N]

wrk runs in the sandbox's network namespace, so no guest is in the path. Both proxies terminate TLS
with a P-256 key, verify the same nginx origin, and keep their connections to it. Rounds alternate.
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

from support import Daemon, host, wait_until
from support.egress import policy
from support.store import Store, copy_state
from support.world import NAMESPACE, World

NAME = "bench.example.com"
ORIGIN_PORT, PROXY_PORT = 9443, 9444
TARGET_RATIO = 0.8
IDLE_MEMORY_KIB = 2048
# Name, path, connections, and the line of wrk's report that counts.
CASES = [
    ("Requests a second, 1 connection", "small", 1, "Requests"),
    ("Requests a second, 32 connections", "small", 32, "Requests"),
    ("MiB a second, 4 connections", "large", 4, "Transfer"),
]
UNITS = {"": 1, "KB": 2**-10, "MB": 1, "GB": 2**10}


@contextlib.contextmanager
def nginx(folder: Path, label: str, prefix: list[str], settings: str) -> Iterator[None]:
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
            yield
        finally:
            server.terminate()


def origin_settings(folder: Path) -> str:
    (folder / "small").write_bytes(os.urandom(100))
    (folder / "large").write_bytes(os.urandom(16 << 20))
    return f"server {{ listen {ORIGIN_PORT} ssl; root {folder}; }}"


def proxy_settings(world: World) -> str:
    return f"""
        upstream origin {{
            server {World.ADDRESS}:{ORIGIN_PORT}; keepalive 64; keepalive_requests 100000000;
        }}
        server {{
            listen 127.0.0.1:{PROXY_PORT} ssl;
            location / {{
                proxy_pass https://origin; proxy_http_version 1.1;
                proxy_set_header Connection ""; proxy_set_header Host {NAME};
                proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
                proxy_ssl_protocols TLSv1.3; proxy_ssl_server_name on; proxy_ssl_name {NAME};
                proxy_ssl_verify on; proxy_ssl_trusted_certificate {world.ca_path};
            }}
        }}"""


def admit_loopback(enter: list[str]) -> None:
    """Lets a client in the namespace reach the gateway, as the guest does through its tap."""
    for rule in ("accept", f"tcp dport {ORIGIN_PORT} tproxy ip to 127.0.0.1:15001 accept"):
        host.run(*enter, "nft", f"insert rule inet space arriving iifname lo {rule}")


def measure(command: list[str], line: str) -> float:
    report = host.run(*command)
    found = re.search(rf"{line}/sec:\s+([\d.]+)(\w*)", report)
    if not found or "Non-2xx" in report or not float(found[1]):
        sys.exit(f"the load failed:\n{report}")
    return float(found[1]) * UNITS[found[2]]


def compare(enter: list[str], folder: Path, seconds: int, rounds: int) -> bool:
    # wrk takes its SNI from the URL, and resolves it first.
    hosts = folder / "hosts"
    clients = {}
    for label, address, port, prefix in (
        ("gateway", World.ADDRESS, ORIGIN_PORT, enter),
        ("nginx", "127.0.0.1", PROXY_PORT, []),
    ):
        hosts.with_suffix(f".{label}").write_text(f"{address} {NAME}\n")
        script = f'mount --bind {hosts}.{label} /etc/hosts && exec "$@"'
        clients[label] = ([*prefix, "unshare", "--mount", "sh", "-c", script, "-"], port)

    print(f"{'':36}{'gateway':>10}{'nginx':>10}{'ratio':>8}")
    ratios = []
    for title, path, connections, line in CASES:
        figures: dict[str, list[float]] = {label: [] for label in clients}
        for _ in range(rounds):
            for label, (prefix, port) in clients.items():
                load = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s"]
                url = f"https://{NAME}:{port}/{path}"
                figures[label].append(measure([*prefix, *load, url], line))
        ours, theirs = (statistics.median(values) for values in figures.values())
        ratios.append(ours / theirs)
        print(f"{title:36}{ours:10.0f}{theirs:10.0f}{ratios[-1]:8.2f}", flush=True)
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
        cleanup.enter_context(nginx(folder, "proxy", [], proxy_settings(world)))
        daemon = Daemon(home, home / "state", [], world.env)
        cleanup.callback(daemon.close)
        sandbox = daemon.start().api.create(network_policy=policy(f"{NAME}:{ORIGIN_PORT}"))
        sandbox.act("pause")
        gateway = daemon.gateway(sandbox.id)
        unused = private_kib(gateway)
        enter = ["nsenter", f"--net={gateway.proc}/ns/net"]
        admit_loopback(enter)
        is_fast = compare(enter, folder, options.seconds, options.rounds)
        time.sleep(3)
        idle = private_kib(gateway)
        print(f"Private memory: {unused} KiB unused, {idle} KiB idle after the load")
    return 0 if is_fast and idle <= IDLE_MEMORY_KIB else 1


if __name__ == "__main__":
    sys.exit(main())
