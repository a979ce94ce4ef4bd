"""Servers in a guest, and the ways to them."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from support.api import Api, Response, Sandbox

WEB, ECHO = 8000, 8001


def start_servers(sandbox: Sandbox) -> None:
    source = (Path(__file__).parents[1] / "guest/port_server.py").read_text()
    with sandbox.start(["python3", "-c", source]) as stream:
        stream.until("stdout")


def visit(api: Api, url: str, method: str = "GET", **headers: str) -> Response:
    """Asks for a preview URL with no key. Only browsers and curl resolve *.localhost."""
    parts = urlsplit(url)
    target = url.partition(parts.netloc)[2] or "/"
    sent: dict[str, str | None] = {name.replace("_", "-"): value for name, value in headers.items()}
    return api.with_token(None).request(method, target, headers=sent | {"Host": parts.netloc})


def link(sandbox: Sandbox, port: int = WEB, **fields: Any) -> str:
    return str(sandbox.api.post(f"{sandbox.path}/ports/{port}/tickets", fields)["url"])


def origin(url: str) -> str:
    return "{}://{}".format(*urlsplit(url))
