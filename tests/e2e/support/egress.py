"""Policies in short form, and a guest that makes connections on request."""

import ast
import ipaddress
from pathlib import Path
from typing import Any

from support import host
from support.api import Sandbox
from support.host import ROOT
from support.http2 import Codec, request_fields
from support.secrets import set_policy

SERVFAIL = (2, [])
NXDOMAIN = (3, [])
EMPTY = (0, [])


def destination(text: str) -> dict[str, Any]:
    """From `a.example.com`, `*.example.com`, `203.0.113.10` or a range, with optional `:1,2`."""
    target, _, ports = text.partition(":")
    kind = "domain"
    if target.startswith("*"):
        kind = "wildcard_domain"
    elif target[0].isdigit():
        kind = "cidr" if "/" in target else "ip"
    return {kind: target} | ({"ports": [int(p) for p in ports.split(",")]} if ports else {})


def policy(*allow: str, default: str = "deny", deny: Any = (), **more: Any) -> dict[str, Any]:
    lists = {"allow": [destination(t) for t in allow], "deny": [destination(t) for t in deny]}
    return {"egress": {"default_action": default} | lists} | more


def request(name: str, target: str = "/", *headers: str, method: str = "GET") -> bytes:
    """A head that asks for the connection's end, unless `headers` has its own Connection."""
    ending = [] if any(h.startswith("Connection") for h in headers) else ["Connection: close"]
    lines = [f"{method} {target} HTTP/1.1", f"Host: {name}", *headers, *ending]
    return "\r\n".join([*lines, "", ""]).encode()


def status(response: bytes | str) -> int | bytes | str:
    """That of an HTTP response; anything else as it is."""
    return int(response[9:12]) if response[:5] == b"HTTP/" else response


def is_synthetic(address: str) -> bool:
    return ipaddress.ip_address(address) in ipaddress.ip_network("198.18.0.0/15")


def admit_host_clients(gateway: host.Process) -> Path:
    """Returns the gateway's network namespace, where a client of the host can now reach it as the
    guest does through its tap, by dialling the mock hosts' address."""
    network = gateway.proc / "ns/net"
    # Replies pass the same chain, on their way to a higher port.
    for rule in ("accept", "tcp dport < 10000 tproxy ip to 127.0.0.1:15001 accept"):
        host.run(
            "nsenter",
            f"--net={network}",
            "nft",
            f"insert rule inet space arriving iifname lo {rule}",
        )
    return network


class Probe:
    """Calls the functions of guest/network_probe.py: probe.lookup("a.example.com")."""

    def __init__(self, sandbox: Sandbox, *, is_running: bool = False) -> None:
        self.sandbox = sandbox
        if not is_running:
            source = (ROOT / "tests/e2e/guest/network_probe.py").read_text()
            root = sandbox.api.get("/v1/egress-ca")["certificate_pem"]
            start = 'setsid python3 -c "$1" "$2" >/root/probe.log 2>&1 </dev/null &'
            pipes = "cd /root; mkfifo probe.in probe.out probe.later"
            sandbox.sh(["sh", "-c", f"{pipes}; {start}", "-", source, root])

    def __getattr__(self, name: str) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            text = repr((name, args, kwargs))
            parts = [text[at : at + 8000] for at in range(0, len(text), 8000)]
            script = 'cd /root; (printf %s "$@" >probe.in &); cat probe.out probe.log'
            return ast.literal_eval(self.sandbox.sh(["sh", "-c", script, "-", *parts]))

        return call

    def set_policy(self, *allow: str, **more: Any) -> None:
        set_policy(self.sandbox, policy(*allow, **more))

    def address_of(self, name: str) -> str:
        _, (address,) = self.lookup(name)
        return address

    def http(
        self, name: str, target: str = "/", *headers: str, at: str = "", port: int = 80
    ) -> Any:
        """The whole response. `at` is what to dial, if not the name."""
        return self.talk(at or name, port, request(name, target, *headers))

    def https(self, name: str, target: str = "/", *headers: str, at: str = "", **more: Any) -> Any:
        data = request(name, target, *headers, method=more.pop("method", "GET"))
        return self.talk(at or name, more.pop("port", 443), data, tls=True, **{"sni": name} | more)

    def http2(self, name: str, target: str = "/", *headers: str, at: str = "", **more: Any) -> Any:
        """As https, with `body` (below 64 KiB) and `tls=False` too. A reset stream gives b""."""
        tls, body = more.pop("tls", True), more.pop("body", b"")
        pairs = [(key.lower(), value.strip()) for key, value in (h.split(":", 1) for h in headers)]
        line = {"method": more.pop("method", "GET"), "scheme": "https" if tls else "http"}
        codec = Codec()
        codec.h2.send_headers(1, request_fields(name, target, *pairs, **line), end_stream=not body)
        for start in range(0, len(body), 16384):
            codec.h2.send_data(1, body[start : start + 16384], start + 16384 >= len(body))
        port, data = more.pop("port", 443 if tls else 80), codec.h2.data_to_send()
        frames = self.talk_http2(at or name, port, data, tls=tls, **{"sni": name} | more)
        if isinstance(frames, str):
            return frames
        codec.take(frames)
        return codec.streams[1].as_text()

    def records(self, **wanted: Any) -> list[dict[str, Any]]:
        """The sandbox's audit records that have these values."""
        found = self.sandbox.api.items(f"/v1/audit?sandbox_id={self.sandbox.id}&limit=1000")
        return [record for record in found if wanted.items() <= record.items()]
