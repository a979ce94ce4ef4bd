"""The outside world of the network tests: mock hosts and a mock resolver in a namespace of their
own, which is all that the test's namespace has a route to.

    world.resolver.add("api.example.com", world.ADDRESS)   # *.example.com and .org resolve already
    world.web.routes["/simple/"] = lambda request: request.reply(200, b"...")
    world.web.seen("api.example.com")                      # the requests that arrived

The web server answers for every name, on ports 80, 8080 (plain), 443 and 8443 (TLS).
"""

import contextlib
import ctypes
import http.server
import os
import socket
import socketserver
import ssl
import struct
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any

from support import host

NAMESPACE = "world"
CLONE_NEWNET = 0x40000000
TYPE_A, TYPE_TXT, TYPE_AAAA = 1, 16, 28
CERTIFIED = ["example.com", "example.org", "xn--bcher-kva.example.com"]


@contextlib.contextmanager
def inside(namespace: str | Path) -> Iterator[None]:
    """Sockets that this thread makes meanwhile belong to that network namespace."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home, open(namespace) as away:
        assert libc.setns(away.fileno(), CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


class Resolver:
    """`queries` holds every (name, type) that it was asked."""

    def __init__(self, default: str) -> None:
        self.default = default
        self.records: dict[str, list[str]] = {}
        self.queries: list[tuple[str, int]] = []
        self._later_records: dict[str, list[str]] = {}

    def add(self, name: str, *addresses: str) -> None:
        self.records[name] = list(addresses)

    def rebind(self, name: str, first: str, later: str) -> None:
        """Only the next A query gets the first address."""
        self.add(name, first)
        self._later_records[name] = [later]

    def asked(self, text: str) -> bool:
        return any(text in name for name, _ in self.queries)

    def answer(self, query: bytes) -> bytes:
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode("latin-1"))
            at += 1 + size
        name, kind = ".".join(labels), struct.unpack_from("!H", query, at + 1)[0]
        self.queries.append((name, kind))
        known = name.endswith(("example.com", "example.org"))
        addresses = self.records.get(name, [self.default] if known else [])
        if kind == TYPE_A and name in self._later_records:
            self.records[name] = self._later_records.pop(name)
        values = {
            TYPE_A: [socket.inet_aton(a) for a in addresses if ":" not in a],
            TYPE_AAAA: [socket.inet_pton(socket.AF_INET6, a) for a in addresses if ":" in a],
            TYPE_TXT: [b"\x05hello"] if addresses else [],
        }.get(kind, [])
        head = struct.pack("!5H", 0x8180 if addresses else 0x8183, 1, len(values), 0, 0)
        records = (struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(v)) + v for v in values)
        return query[:2] + head + query[12 : at + 5] + b"".join(records)


@dataclass
class Seen:
    """A request that reached the web server."""

    method: str
    target: str
    headers: Message
    address: str
    port: int

    @property
    def host(self) -> str:
        return self.headers.get("Host", "")


class Request(http.server.BaseHTTPRequestHandler):
    """What a route gets. It may also write raw bytes to `wfile`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    web: "Web"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("do_"):
            return self._dispatch
        raise AttributeError(name)

    def _dispatch(self) -> None:
        address, port = self.connection.getsockname()
        self.web.requests.append(Seen(self.command, self.path, self.headers, address, port))
        prefixes = [prefix for prefix in self.web.routes if self.path.startswith(prefix)]
        if prefixes:
            self.web.routes[max(prefixes, key=len)](self)
        else:
            self.body()
            self.reply(200, f"site {self.headers['Host']}".encode())

    def body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def reply(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class Web:
    """`routes` maps the start of a path to a function of a Request."""

    def __init__(self) -> None:
        self.routes: dict[str, Callable[[Request], None]] = {}
        self.requests: list[Seen] = []
        self.server_names: list[str | None] = []

    def seen(self, name: str) -> list[Seen]:
        return [request for request in self.requests if name in request.host.lower()]


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def handle_error(self, *_: Any) -> None:
        """Tests cut connections on purpose."""


class World:
    ADDRESS = "203.0.113.10"  # of every name, unless the resolver is told otherwise
    OTHER_ADDRESS = "203.0.113.11"
    PRIVATE_ADDRESS = "192.168.77.10"
    RESOLVER_ADDRESS = "203.0.113.53"
    HOST_ADDRESS = "203.0.113.1"  # the daemon's side
    ECHO_PORTS = (7000, 7001)  # TCP and UDP
    BANNER_PORT = 2222  # the server speaks first, then echoes

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ca_path = folder / "ca.pem"
        self.resolver = Resolver(self.ADDRESS)
        self.web = Web()
        # (address, port) of every TCP connection and every datagram, but the resolver's
        self.arrivals: list[tuple[str, int]] = []
        self._cleanup = contextlib.ExitStack()

    @property
    def env(self) -> dict[str, str]:
        """For a daemon that trusts the mock hosts."""
        return {"SSL_CERT_FILE": str(self.ca_path)}

    def __enter__(self) -> "World":
        with self._cleanup:
            self._make_network()
            self._make_authority()
            self._start_servers()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def forget(self) -> None:
        """Empties every log."""
        for log in (self.arrivals, self.web.requests, self.web.server_names, self.resolver.queries):
            log.clear()

    def _make_network(self) -> None:
        def ip(words: str) -> None:
            host.run("ip", *words.split())

        ip(f"netns add {NAMESPACE}")
        self._cleanup.callback(ip, f"netns delete {NAMESPACE}")
        ip(f"link add to-world type veth peer name eth0 netns {NAMESPACE}")
        self._cleanup.callback(ip, "link delete to-world")
        for address in (self.HOST_ADDRESS, "192.168.77.1"):
            ip(f"address add {address}/24 dev to-world")
        # An IPv6 address would appear seconds later, and Chromium then aborts its requests.
        with contextlib.suppress(FileNotFoundError):
            Path("/proc/sys/net/ipv6/conf/to-world/disable_ipv6").write_text("1")
        ip("link set to-world up")
        for address in (self.ADDRESS, self.OTHER_ADDRESS, self.PRIVATE_ADDRESS):
            ip(f"-n {NAMESPACE} address add {address}/24 dev eth0")
        ip(f"-n {NAMESPACE} address add {self.RESOLVER_ADDRESS}/24 dev eth0")
        ip(f"-n {NAMESPACE} link set eth0 up")
        ip(f"-n {NAMESPACE} link set lo up")
        host.wait_until(lambda: "state UP" in host.run("ip", "link", "show", "to-world"), "a link")
        settings = self.folder / "resolv.conf"
        settings.write_text(f"nameserver {self.RESOLVER_ADDRESS}\nsearch corp.example.org\n")
        settings.chmod(0o644)
        host.run("mount", "--bind", settings, "/etc/resolv.conf")
        self._cleanup.callback(host.run, "umount", "/etc/resolv.conf")

    def _new_certificate(self, stem: str, *options: str | Path) -> None:
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        files = ["-keyout", self.folder / f"{stem}.key", "-out", self.folder / f"{stem}.pem"]
        host.run("openssl", "req", "-x509", *key.split(), "-subj", f"/CN={stem}", *files, *options)

    def _make_authority(self) -> None:
        self._new_certificate("ca", "-addext", "keyUsage=keyCertSign")

    def certify(self, stem: str, names: list[str], *, trusted: bool = True) -> ssl.SSLContext:
        """Writes <stem>.pem and <stem>.key, for those names and all one level below them."""
        signer = ["-CA", self.ca_path, "-CAkey", self.folder / "ca.key"] if trusted else []
        listed = ",".join(f"DNS:{name},DNS:*.{name}" for name in names)
        leaf = ["-addext", f"subjectAltName={listed}", "-addext", "basicConstraints=CA:FALSE"]
        self._new_certificate(stem, *leaf, *signer)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / f"{stem}.pem", self.folder / f"{stem}.key")
        return context

    def certify_by_intermediate(self, stem: str, name: str) -> ssl.SSLContext:
        """As real servers are: the leaf and its issuer are sent, and only the root is trusted."""
        issuer, leaf = self.folder / f"{stem}-issuer", self.folder / stem
        self._new_certificate(issuer.name, "-CA", self.ca_path, "-CAkey", self.folder / "ca.key")
        signer = ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
        self._new_certificate(stem, "-addext", f"subjectAltName=DNS:{name}", *signer)
        chain = self.folder / f"{stem}.chain"
        chain.write_text("".join(Path(f"{path}.pem").read_text() for path in (leaf, issuer)))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(chain, f"{leaf}.key")
        return context

    def _run(self, server: socketserver.BaseServer) -> None:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)

    def serve_tcp(
        self,
        port: int,
        handle: Callable[[socket.socket], object],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Runs `handle` on a thread for each connection to that port of any mock address."""

        def accept(connection: socket.socket, *_: Any) -> None:
            self.arrivals.append(connection.getsockname())
            with tls.wrap_socket(connection, server_side=True) if tls else connection as ready:
                handle(ready)

        with inside(f"/run/netns/{NAMESPACE}"):
            self._run(_Server(("0.0.0.0", port), accept))  # type: ignore[arg-type]

    def serve_web(self, port: int, tls: ssl.SSLContext | None = None) -> None:
        kind = type("Request", (Request,), {"web": self.web})
        self.serve_tcp(port, lambda connection: kind(connection, ("", 0), None), tls)

    def _serve_udp(self, address: str, port: int, answer: Callable[[bytes], bytes]) -> None:
        def take(request: tuple[bytes, socket.socket], peer: Any, _: Any) -> None:
            if port != 53:
                self.arrivals.append((address, port))
            request[1].sendto(answer(request[0]), peer)

        with inside(f"/run/netns/{NAMESPACE}"):
            server = socketserver.UDPServer((address, port), take)  # type: ignore[arg-type]
        server.max_packet_size = 65536
        self._run(server)

    def _start_servers(self) -> None:
        self.tls = self.certify("site", CERTIFIED)
        self.tls.sni_callback = lambda _, name, __: self.web.server_names.append(name)
        for port in (80, 8080):
            self.serve_web(port)
        for port in (443, 8443):
            self.serve_web(port, self.tls)
        self._serve_udp(self.RESOLVER_ADDRESS, 53, self.resolver.answer)
        for port in self.ECHO_PORTS:
            self.serve_tcp(port, echo)
            self._serve_udp(self.ADDRESS, port, bytes)
        self.serve_tcp(
            self.BANNER_PORT, lambda peer: (peer.sendall(b"SSH-2.0-mock\r\n"), echo(peer))
        )


def echo(connection: socket.socket) -> None:
    while data := connection.recv(65536):
        connection.sendall(data)
