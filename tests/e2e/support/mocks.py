"""Mocks that take the place of a running sandbox's agent or VMM. The product has no hook for them.

Each runs its `behaviour` on a thread for each connection.
"""

import contextlib
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from support import host
from support.api import Sandbox
from support.daemon import Daemon
from support.world import inside

Behaviour = Callable[[socket.socket], object]
AGENT_ADDRESS = ("10.12.0.2", 1024)
# As good as endless: far past every limit of the product's.
FLOOD_MAX = 1 << 30


def text(value: str) -> bytes:
    """This and the next two are the fields and frames of src/wire/frame.h."""
    return struct.pack("<I", len(value.encode())) + value.encode() + b"\0"


def texts(*values: str) -> bytes:
    return struct.pack("<I", len(values)) + b"".join(map(text, values))


def frame(kind: int, payload: bytes = b"") -> bytes:
    return struct.pack("<II", len(payload), kind) + payload


def silent(connection: socket.socket) -> None:
    while connection.recv(65536):
        pass


def saying(data: bytes) -> Behaviour:
    return lambda connection: (connection.sendall(data), silent(connection))


def repeating(first: bytes, again: bytes, pause: float = 0) -> Behaviour:
    """With a pause it trickles; without, it floods."""

    def behave(connection: socket.socket) -> None:
        block = again if pause else again * (65536 // len(again) + 1)
        connection.sendall(first)
        for _ in range(int(host.TIMEOUT * 2 / pause) if pause else FLOOD_MAX // len(block)):
            connection.sendall(block)
            threading.Event().wait(pause)

    return behave


class Mock:
    def __init__(self, sandbox: Sandbox, listener: socket.socket, behaviour: Behaviour) -> None:
        self.sandbox = sandbox
        self.behaviour = behaviour
        self.connections: set[socket.socket] = set()
        self._listener = listener
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            self.behaviour(connection)
        self.connections.discard(connection)

    def wait_for_connections(self, count: int) -> None:
        host.wait_until(lambda: len(self.connections) == count, f"{count} connections to the mock")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _shut_down([self._listener, *self.connections.copy()])
        self._listener.close()


def _shut_down(sockets: Iterable[socket.socket]) -> None:
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def mock_agent(daemon: Daemon, sandbox: Sandbox, behaviour: Behaviour = silent) -> Mock:
    """The agent's address moves to the loopback of the sandbox's network namespace, which lasts
    until the sandbox is suspended or stopped."""
    sandbox.sh(["true"])
    with inside(daemon.vmm(sandbox.id).proc / "ns/net"):
        host.run("ip", "address", "add", AGENT_ADDRESS[0], "dev", "lo")
        host.run("nft", "insert rule inet space arriving iifname lo accept")
        return Mock(sandbox, socket.create_server(AGENT_ADDRESS), behaviour)


class MockVmm(Mock):
    """Stands before the VMM's control socket from the worker's next start. It passes everything
    on until `fault` is set, which then answers in the VMM's place."""

    def __init__(self, daemon: Daemon, sandbox: Sandbox) -> None:
        self.fault: Behaviour | None = None
        self.process = daemon.vmm(sandbox.id)
        self.path = self.process.proc / "root/run/control"
        self._real = self.path.rename(self.path.with_name("real"))
        super().__init__(sandbox, listen_at(self.path), self._relay)

    def _relay(self, worker: socket.socket) -> None:
        with socket.socket(socket.AF_UNIX) as vmm:
            vmm.connect(os.fspath(self._real))
            while True:
                ready = select.select([worker, vmm], [], [])[0][0]
                if not (data := ready.recv(65536)):
                    return
                if ready is worker and self.fault:
                    self.fault(worker)
                    return
                (vmm if ready is worker else worker).sendall(data)


def listen_at(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(os.fspath(path))
    listener.listen()
    return listener
