"""From nothing to the end of a first command, by every way in, beside `runc run` in the same run.

Each way takes its turn in every round, after a rest. For a client in Python the time that this
process spent on a CPU is taken off. Usage: scripts/bench paths [--rounds N] [WAY...]
"""

import argparse
import contextlib
import http.client
import json
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import e2b

import rig
from peers import COMMAND, peer_commands, run_peer
from support import Daemon, host
from support.e2b import pointed_at
from support.secrets import injecting, store_secret

sys.path.insert(0, str(host.ROOT / "sdk/python"))

from space_sandbox import Client

STARTS = 200
# Rounds that are not counted, in which demand makes the pools.
SETTLING_ROUNDS = 2
PIP = {"egress": {"default_action": "deny", "allow": [{"profile": "pip"}]}}


class Link:
    """The least that a client can do: the standard library, on a connection that is open."""

    def __init__(self, daemon: Daemon) -> None:
        self.connection = http.client.HTTPConnection(urlsplit(daemon.url).netloc)
        self.connection.connect()
        self.headers = {
            "Authorization": f"Bearer {daemon.api.token}",
            "Content-Type": "application/json",
            "Prefer": "wait=30",
        }

    def post(self, path: str, body: object) -> Any:
        key = {"Idempotency-Key": str(uuid.uuid4())}
        self.connection.request("POST", path, json.dumps(body), self.headers | key)
        response = self.connection.getresponse()
        if session := response.getheader("Mcp-Session-Id"):
            self.headers["Mcp-Session-Id"] = session
        return json.load(response)


def by_http(link: Link, policy: Any = None) -> None:
    fields = {"template": "seed"} | ({"network_policy": policy} if policy else {})
    made = link.post("/v1/sandboxes", fields)["sandbox_id"]
    assert link.post(f"/v1/sandboxes/{made}:exec", {"command": COMMAND})["stdout"] == "hi\n"


def by_mcp(link: Link) -> None:
    link.post("/mcp", {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}})
    call = {"name": "run_command", "arguments": {"command": COMMAND[-1]}}
    answer = link.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    assert answer["result"]["content"][-2]["text"].strip() == "hi", answer


def by_sdk(client: Client) -> None:
    assert client.create().exec(COMMAND).stdout == "hi\n"


def by_e2b() -> None:
    assert e2b.Sandbox.create().commands.run(COMMAND[-1]).stdout == "hi\n"


def by_cli(daemon: Daemon) -> None:
    environment = host.environment(**daemon.cli.variables)
    done = subprocess.run([host.SPACE, "run", *COMMAND], env=environment, capture_output=True)
    assert done.stdout == b"hi\n", done.stderr


@contextlib.contextmanager
def timed_less_own_cpu(samples: rig.Samples, name: str) -> Iterator[None]:
    start = time.process_time()
    with rig.timed(samples, name):
        yield
    samples[name][-1] -= (time.process_time() - start) * 1000


def time_starts(samples: rig.Samples) -> None:
    for _ in range(STARTS):
        for argv in (["/bin/true"], [str(host.SPACE), "--version"]):
            with rig.timed(samples, " ".join(argv).rpartition("/")[2]):
                subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)


# What each does, how it is timed, and the most that it may take of runc's time.
Way = tuple[Callable[[Link], None], Callable[..., Any], float]


def list_ways(daemon: Daemon, client: Client) -> dict[str, Way]:
    store_secret(daemon.api, "TOKEN")
    secret = injecting("TOKEN", placeholder_env="TOKEN")
    return {
        "cli": (lambda _: by_cli(daemon), rig.timed, 0.8),
        "http": (by_http, rig.timed, 0.5),
        "allowlist": (lambda link: by_http(link, PIP), rig.timed, 0.5),
        "secret": (lambda link: by_http(link, secret), rig.timed, 0.5),
        "sdk": (lambda _: by_sdk(client), timed_less_own_cpu, 0.6),
        "mcp": (by_mcp, timed_less_own_cpu, 0.6),
        "e2b": (lambda _: by_e2b(), timed_less_own_cpu, 0.6),
    }


def take_turns(daemon: Daemon, ways: dict[str, Way], runc: list[str], samples: rig.Samples) -> None:
    for name, (act, timed, _) in ways.items():
        rig.rest()
        link = Link(daemon)
        with contextlib.closing(link.connection), timed(samples, name):
            act(link)
        for sandbox in daemon.sandboxes():
            sandbox.delete()
    rig.rest()
    with rig.timed(samples, "runc"):
        run_peer(runc)


def time_floors(daemon: Daemon, samples: rig.Samples, rounds: int) -> None:
    """Each way's command alone, in a guest that has just run it."""
    with daemon.api.create() as sandbox, contextlib.closing((link := Link(daemon)).connection):
        for shell in (["sh", "-c"], ["bash", "-c"], ["bash", "-l", "-c"]):
            request = {"command": [*shell, COMMAND[-1]]}
            rig.rest()  # while the pool is refilled
            link.post(f"{sandbox.path}:exec", request)
            for _ in range(rounds):
                with rig.timed(samples, f"floor: {' '.join(shell)} alone"):
                    assert link.post(f"{sandbox.path}:exec", request)["stdout"] == "hi\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("ways", nargs="*")
    options = parser.parse_args()
    samples = rig.new_samples()
    time_starts(samples)
    with (
        rig.running_daemon() as daemon,
        peer_commands(daemon.state_dir) as peers,
        Client(daemon.url, daemon.api.token) as client,
        pointed_at(daemon),
    ):
        ways = list_ways(daemon, client)
        ways = {name: ways[name] for name in options.ways or ways}
        for number in range(-SETTLING_ROUNDS, options.rounds):
            take_turns(daemon, ways, peers["runc"], samples if number >= 0 else rig.new_samples())
        time_floors(daemon, samples, options.rounds)
    rig.print_samples(samples)
    medians = {name: rig.median(values) for name, values in samples.items()}
    rig.print_target("space --version / true", medians["space --version"], medians["true"], 3)
    for name, (_, _, bound) in ways.items():
        rig.print_target(f"{name} / runc", medians[name], medians["runc"], bound)


if __name__ == "__main__":
    main()
