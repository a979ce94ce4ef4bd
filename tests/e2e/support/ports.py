"""Servers in a guest, and the ways to them."""

import contextlib
import inspect
import select
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from support.api import Api, Response, Sandbox
from support.cli import Cli

WEB, ECHO, LENT = 8000, 8001, 9222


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


RELAY = """
import select, socket, threading
clients, lenders = (socket.create_server(("127.0.0.1", port)) for port in (9222, 9223))
print("listening", flush=True)
while True:
    pair = (clients.accept()[0], lenders.accept()[0])
    pair[1].send(b"!")
    threading.Thread(target=join, args=pair).start()
"""


def join(one: "socket.socket", other: "socket.socket") -> None:
    with one, other:
        try:
            while data := (source := select.select([one, other], [], [])[0][0]).recv(65536):
                (other if source is one else one).sendall(data)
        except ConnectionError:
            return


def _lend(forwarded: int, host_port: int) -> None:
    """Answers the guest's clients of port 9222 with the host's server, one after the other."""
    with contextlib.suppress(OSError):
        while (guest := socket.create_connection(("127.0.0.1", forwarded))).recv(1):
            pair = (guest, socket.create_connection(("127.0.0.1", host_port)))
            threading.Thread(target=join, args=pair, daemon=True).start()


@contextlib.contextmanager
def lent_port(cli: Cli, sandbox: Sandbox, host_port: int) -> Iterator[None]:
    """Makes the guest's port LENT lead back out to a server on the host."""
    with sandbox.start(["python3", "-c", inspect.getsource(join) + RELAY]) as stream:
        stream.until("stdout")
    with cli.start("port-forward", sandbox.id, "9223") as forward:
        try:
            assert forward.stdout
            forward.stdout.readline()
            threading.Thread(target=_lend, args=(9223, host_port), daemon=True).start()
            yield
        finally:
            forward.terminate()
