"""Crowds the console's pages without VMs: the browser gets the server's real items, and copies of
them with long names and in every state."""

import json
import re
from collections.abc import Callable
from itertools import cycle
from typing import Any

from support.console import Console

Item = dict[str, Any]
Vary = Callable[[int], Item]

LONG = "nightly-evaluation-of-the-refactoring-agent-on-the-large-repos"
LONG_HOST = f"{LONG}.storage.eu-west-1.example.com"
LONG_PATH = "/v2/projects/acme/locations/global/datasets" * 4


def one_of(number: int, *choices: Any) -> Any:
    return choices[number % len(choices)]


def name(number: int) -> str:
    return f"{one_of(number, LONG, 'eval', 'review', 'crawl', LONG.replace('-', '_'))}-{number}"


def id_of(prefix: str, number: int) -> str:
    """It sorts as older than any real id."""
    return f"{prefix}_00000000-0000-7000-8000-{999_999 - number:012}"


def sandbox(number: int) -> Item:
    states = ["running"] * 3 + ["suspended", "paused", "stopped", "suspending"]
    return {
        "id": id_of("sbx", number),
        "name": name(number) if number else "<b>a very long\u202e name " * 6,
        "state": one_of(number, *states),
        "state_reason": one_of(number, *[None] * 5, "memory_pressure", None),
        "template": one_of(number, "seed", "seed", f"{LONG}:v12"),
        "shape": {"vcpu": 32, "memory_mib": 131072, "disk_mib": 9000} if number % 4 == 1 else None,
    }


def approval(number: int) -> Item:
    return {
        "id": id_of("apr", number),
        "sandbox_id": id_of("sbx", number + 5),
        "summary": f"POST {one_of(number, LONG_HOST + LONG_PATH, 'hooks.example.com/deploy')}",
        "rule": {"domain": LONG_HOST, "methods": ["POST"], "paths": [LONG_PATH]},
        "note": "The task says to publish the results, so I need this host. " * 8,
    }


def record(number: int) -> Item:
    return {
        "sandbox_id": id_of("sbx", number),
        "host": one_of(number, LONG_HOST, "pypi.org"),
        "path": one_of(number, "/simple/", LONG_PATH, "/"),
        "rule": one_of(number, None, None, f"allow:{LONG_HOST} GET /v2/**"),
        "count": one_of(number, 1, 1, 1, 125_000),
    }


def service(number: int) -> Item:
    health = {"status": "unhealthy", "output": f"curl: (7) Failed to connect to {LONG_HOST}"}
    return {
        "name": name(number),
        "command": ["node", one_of(number, LONG_PATH, "server.js")],
        "state": one_of(number, "running", "exited", "restarting"),
        "health": one_of(number, health, None, None, None),
        "restarts": number**3,
    }


def node(number: int) -> Item:
    return {
        "node_id": one_of(number, f"worker-{number}", id_of("node", number)),
        "state": one_of(number, "ready", "ready", "draining", "unreachable"),
        "runtime": one_of(number, "firecracker", None),
        "accelerator": one_of(number, "kvm", None),
        "sandbox_count": 173 * number,
        "memory": {"total_mib": 768 << 10, "available_mib": (number * 60) << 10},
    }


def members(number: int) -> list[str]:
    return [id_of("sbx", each + 1) for each in range(one_of(number, 12, 0, 1, 3))]


# A path's pattern: how many copies its list gets, and how each differs from a real item.
LISTS: dict[str, tuple[int, Vary]] = {
    "/v1/audit": (40, record),
    "/v1/credentials": (
        40,
        lambda n: {
            "credential_reference_id": id_of("cred", n),
            "name": name(n).upper().replace("-", "_"),
            "allowed_hosts": one_of(n, [LONG_HOST] * 5, None),
            "sandbox_id": one_of(n, None, None, id_of("sbx", 5)),
            "rate_limit": one_of(n, {"requests": 1_000_000, "per": "24h"}, None, None, None),
        },
    ),
    "/v1/networks": (
        30,
        lambda n: {
            "id": id_of("net", n),
            "name": name(n),
            "members": [{"sandbox_id": one, "aliases": ["db", "cache"][:n]} for one in members(n)],
        },
    ),
    "/v1/nodes": (12, node),
    "/v1/operations": (
        900,
        lambda n: {
            "phases": {"queued": 300 + n, "performed": 9000 + (n % 30) * n + (n // 800) * n**2}
        },
    ),
    "/v1/templates/[^/?]+": (8, lambda n: {"reference": f"reports:{name(n)}"}),
    "/v1/pools": (12, lambda n: {"node_id": node(n)["node_id"], "template": name(n), "hits": n**6}),
    "/v1/sandboxes/[^/]+/services": (30, service),
    "/v1/snapshots": (
        30,
        lambda n: {"id": id_of("snap", n), "label": name(n), "size_bytes": n**7},
    ),
    "/v1/templates": (
        40,
        lambda n: {"name": name(n), "description": one_of(n, f"{LONG} " * 3, None)},
    ),
    "/admin/api/v1/templates/[^/]+/builds": (
        9,
        lambda n: {
            "job_id": id_of("bld", n),
            "state": one_of(n, "failed", "succeeded"),
            "error": one_of(n, f"step 7, RUN make -C {LONG_PATH}, exited with 2", None),
            "canceled": n == 2,
        },
    ),
    "/v1/volumes": (
        40,
        lambda n: {
            "id": id_of("vol", n),
            "name": name(n),
            "size_mib": 1000 << 10,
            "used_bytes": (n * 25) << 30,
            "sandbox_ids": members(n),
        },
    ),
}


def with_copies(real: list[Item], count: int, vary: Vary) -> list[Item]:
    """A field that `vary` gives as None keeps its real value."""
    return real + [
        item
        | {key: value for key, value in vary(number).items() if value is not None}
        | ({"sequence": -1000 * item["sequence"] - number} if "sequence" in item else {})
        for number, item in zip(range(count), cycle(real), strict=False)
    ]


def crowd_list(console: Console, path: str, count: int, vary: Vary) -> None:
    def answer(route: Any) -> None:
        body = route.fetch().json()
        key = next(key for key in ("data", "pools", "variants") if key in body)
        route.fulfill(json=body | {key: with_copies(body[key], count, vary)})

    console.page.route(re.compile(rf"^{console.daemon.url}{path}(\?.*)?$"), answer)


def crowd_stream(console: Console, path: str, event: str, items: list[Item]) -> None:
    body = "".join(f"event: {event}\ndata: {json.dumps(one)}\n\n" for one in items)
    body += "event: synced\ndata: {}\n\n"
    console.page.route_web_socket(f"**{path}", lambda socket: socket.send(body))


def crowd(console: Console, renamed_id: str) -> None:
    """Every list needs a real item to copy. One real sandbox gets a long name."""
    api = console.daemon.api
    sandboxes = list(api.items("/v1/sandboxes"))
    next(one for one in sandboxes if one["id"] == renamed_id)["name"] = LONG
    sandboxes = with_copies(sandboxes, 200 - len(sandboxes), sandbox)
    crowd_stream(console, "/v1/sandbox-events", "sandbox", sandboxes)
    approvals = with_copies(api.get("/v1/approvals")["data"], 30, approval)
    crowd_stream(console, "/v1/approvals", "approval", approvals[::-1])
    for path, (count, vary) in LISTS.items():
        crowd_list(console, path, count, vary)
    console.go("sandboxes")
    console.page.reload()
    console.see("200")
