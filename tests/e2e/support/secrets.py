"""Policies, credentials and the database, for the tests of secrets and the audit log."""

import contextlib
import secrets
import sqlite3
from collections.abc import Iterator
from typing import Any

from support.api import Api, Sandbox
from support.daemon import Daemon

HOST = "api.example.com"


def allowing(*hosts: str, rules: list[Any] | None = None) -> dict[str, Any]:
    egress = {"default_action": "deny", "allow": [{"domain": host} for host in hosts]}
    return {"egress": egress, "network_credential_rules": rules or []}


def rule(host: str, **binding: str) -> dict[str, Any]:
    return {
        "rule_id": host,
        "destination": {"exact_host": host},
        "credential_header_bindings": [{"header_name": "Authorization"} | binding],
    }


def injecting(name: str, host: str = HOST, **binding: str) -> dict[str, Any]:
    return allowing(host, rules=[rule(host, credential_name=name, **binding)])


def set_policy(sandbox: Sandbox, policy: Any) -> None:
    change = {"network_policy": {"mode": "set", "policy": policy}}
    sandbox.api.wait(sandbox.api.patch(sandbox.path, change))


def store_secret(api: Api, name: str, **fields: Any) -> dict[str, Any]:
    """The reply, with the random value that was stored."""
    request = {"name": name, "value": secrets.token_hex(20), "allowed_hosts": [HOST]} | fields
    return {"value": request["value"], **api.post("/v1/credentials", request)}


def as_user(api: Api, **fields: str) -> Api:
    return api.with_token(api.post("/v1/api-keys", {"name": "test"} | fields)["token"])


@contextlib.contextmanager
def database(daemon: Daemon) -> Iterator[sqlite3.Connection]:
    path = daemon.state_dir / "api/space.db"
    with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as opened:
        yield opened
