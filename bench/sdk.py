"""The Python SDK beside raw HTTP, and a reset beside a wake. Usage: scripts/bench sdk [ROUNDS]"""

import http.client
import json
import sys
import uuid
from typing import Any
from urllib.parse import urlsplit

import rig
from support import host

sys.path.insert(0, str(host.ROOT / "sdk/python"))

from space_sandbox import Client


def post(link: http.client.HTTPConnection, token: str, path: str, body: object) -> Any:
    """The least that a client can do: the standard library, on a connection that is open."""
    headers = {
        "Authorization": f"Bearer {token}",
        "Idempotency-Key": str(uuid.uuid4()),
        "Content-Type": "application/json",
        "Prefer": "wait=30",
    }
    link.request("POST", path, json.dumps(body), headers)
    return json.load(link.getresponse())


def time_creates(client: Client, url: str, token: str, samples: rig.Samples) -> None:
    link = http.client.HTTPConnection(urlsplit(url).netloc)
    link.connect()
    rig.rest()
    with rig.timed(samples, "create and command, raw HTTP"):
        made = post(link, token, "/v1/sandboxes", {"template": "seed"})["sandbox_id"]
        done = post(link, token, f"/v1/sandboxes/{made}:exec", {"command": ["true"]})
    assert done["exit_code"] == 0
    link.close()
    client.sandbox(made).delete()
    rig.rest()
    with rig.timed(samples, "create and command, SDK"):
        box = client.create()
        box.exec(["true"], check=True)
    box.delete()


def time_resets(client: Client, rounds: int, samples: rig.Samples) -> None:
    with client.create() as root, root.checkpoint() as start, root.fork()[0] as box:
        for _ in range(rounds):
            box.exec("echo played > note", check=True)
            rig.rest()
            with rig.timed(samples, "reset, SDK"):
                box.rollback(start)
            box.exec("test ! -e note", check=True)
            box.suspend()
            rig.rest()
            with rig.timed(samples, "wake, SDK"):
                box.wake()


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    samples = rig.new_samples()
    with rig.running_daemon() as daemon, Client(daemon.url, daemon.api.token) as client:
        token = str(daemon.api.token)
        time_creates(client, daemon.url, token, rig.new_samples())
        for _ in range(rounds):
            time_creates(client, daemon.url, token, samples)
        time_resets(client, rounds, samples)
    rig.print_samples(samples)
    for ours, theirs, bound in [
        ("create and command, SDK", "create and command, raw HTTP", 1.15),
        ("reset, SDK", "wake, SDK", 1.2),
    ]:
        medians = rig.median(samples[ours]), rig.median(samples[theirs])
        rig.print_target(f"{ours} / {theirs}", *medians, bound)


if __name__ == "__main__":
    main()
