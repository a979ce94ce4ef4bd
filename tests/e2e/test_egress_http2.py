"""HTTP/2 and gRPC through the gateway. Most clients run on the host, in the sandbox's network."""

import base64
import contextlib
import gzip
import json
import socket
import ssl
import struct
import subprocess
import sys
import threading

import pytest
from h2.errors import ErrorCodes

from support import ROOT, TIMEOUT, host, wait_until
from support.egress import admit_host_clients, request, status
from support.http2 import Peer, Server, request_fields
from support.secrets import set_policy, store_secret
from support.world import NAMESPACE, World, inside

HOST, OTHER, CATALOG = "api.example.com", "other.example.com", "catalog.example.com"
H2_PORT, H2C_PORT, GRPC_PORT = 9450, 9451, 9452
GRPC = ("content-type", "application/grpc")
DATA, HEADERS, PRIORITY, RESET, SETTINGS, PING, WINDOW, CONTINUATION = 0, 1, 2, 3, 4, 6, 8, 9


@pytest.fixture(scope="module")
def module_origin(world):
    tls = world.certify("h2", ["example.com"])
    server = Server(tls)
    world.serve_tcp(H2_PORT, server, tls)
    world.serve_tcp(H2C_PORT, server)
    return server


@pytest.fixture
def origin(module_origin):
    module_origin.requests.clear()
    return module_origin


@pytest.fixture(scope="module")
def secret(world_daemon):
    return store_secret(world_daemon.api, "TOKEN")["value"]


@pytest.fixture(scope="module")
def network(module_probe, world_daemon, secret):
    """The sandbox's network namespace. HOST gets the secret, and OTHER none."""
    binding = {"header_name": "Authorization", "credential_name": "TOKEN"}
    rules = [
        {
            "rule_id": str(port),
            "destination": {"exact_host": HOST, "port": port},
            "credential_header_bindings": [binding],
        }
        for port in (443, H2_PORT, GRPC_PORT)
    ]
    ports = [443, H2_PORT, GRPC_PORT]
    allow = [{"domain": name, "ports": ports} for name in (HOST, OTHER)]
    allow.append({"domain": OTHER, "ports": [H2C_PORT], "access": "read"})
    allow.append({"domain": CATALOG, "ports": [GRPC_PORT], "access": "read"})
    allow.append(
        {"domain": CATALOG, "ports": [GRPC_PORT], "methods": ["POST"], "paths": ["/T/Do*"]}
    )
    egress = {"default_action": "deny", "allow": allow}
    egress["deny"] = [{"domain": HOST, "paths": ["/Admin/**"]}]
    set_policy(module_probe.sandbox, {"egress": egress, "network_credential_rules": rules})
    return admit_host_clients(world_daemon.gateway(module_probe.sandbox.id))


@pytest.fixture(scope="module")
def root(world_daemon):
    return world_daemon.api.get("/v1/egress-ca")["certificate_pem"]


@pytest.fixture
def connect(network, root, probe):
    def make(name=HOST, port=H2_PORT, protocol="h2"):
        with inside(network):
            connection = socket.create_connection((World.ADDRESS, port), TIMEOUT)
        if protocol:
            tls = ssl.create_default_context(cadata=root)
            tls.set_alpn_protocols([protocol])
            connection = tls.wrap_socket(connection, server_hostname=name)
            assert connection.selected_alpn_protocol() == protocol
        cleanup.enter_context(connection)
        return connection if protocol == "http/1.1" else Peer(connection)

    with contextlib.ExitStack() as cleanup:
        yield make


def read_to_end(connection):
    data = b""
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while more := connection.recv(65536):
            data += more
    return data


def test_a_guest_speaks_http2_to_a_server_of_either_version(probe, world, network, origin, secret):
    assert status(probe.http2(HOST, "/x", method="POST")) == 200
    assert status(probe.http2(OTHER, "/x", "Cookie: a=1", "Cookie: b=2")) == 200
    first, second = (dict(seen.headers) for seen in world.web.requests)
    assert {"Host": HOST, "authorization": secret, "Content-Length": "0"}.items() <= first.items()
    assert second == {"Host": OTHER, "cookie": "a=1; b=2"}
    said = probe.sandbox.sh(f"curl -sS -w ' %{{http_version}}' -d hi https://{HOST}:{H2_PORT}/")
    assert said == "hi 2"
    assert origin.requests[0].head["authorization"] == secret


def test_a_client_of_http1_reaches_a_server_of_http2(connect, origin):
    def trail(peer, stream):
        peer.h2.send_headers(stream, [(":status", "200")])
        peer.send(stream, peer.result(stream).body, ends=False)
        peer.h2.send_headers(stream, [("x-sum", "7")], end_stream=True)

    origin.routes["/trail"] = trail
    client = connect(OTHER, protocol="http/1.1")
    head = request(OTHER, "/trail", "Transfer-Encoding: chunked", method="POST")
    client.sendall(head + b"2\r\nhi\r\n0\r\nX-Late: 1\r\n\r\n")
    assert read_to_end(client).endswith(b"\r\n\r\n2\r\nhi\r\n0\r\nx-sum: 7\r\n\r\n")
    assert origin.requests[0].head == dict(request_fields(OTHER, "/trail", method="POST"))
    assert origin.requests[0].trailers == {}


def test_requests_share_one_connection_where_the_server_can(connect, world, origin):
    for port in (H2_PORT, 443):
        client = connect(OTHER, port)
        streams = [client.start(request_fields(OTHER, f"/{n}")) for n in range(20)]
        assert {client.result(stream).status for stream in streams} == {200}
    assert world.arrivals.count((World.ADDRESS, H2_PORT)) == 1
    assert len(origin.requests) == len(world.web.requests) == 20


def test_without_tls_the_first_request_fixes_the_host(connect, origin):
    client = connect(port=H2C_PORT, protocol=None)
    plain = {"scheme": "http"}
    assert client.ask(request_fields(OTHER, **plain)).status == 200
    assert client.ask(request_fields(OTHER, method="DELETE", **plain)).status == 403
    assert client.ask(request_fields(HOST, **plain)).status == 421
    assert [seen.head[":method"] for seen in origin.requests] == ["GET"]


def test_each_stream_is_checked_and_a_refusal_spares_the_rest(connect, world, probe):
    client = connect(port=443)
    cases = [
        (request_fields(OTHER), 421),
        (request_fields(HOST, "/", ("host", OTHER)), 400),
        (request_fields(HOST, "/Admin/x"), 403),
        (request_fields(HOST, f"https://{OTHER}/", scheme="x"), 400),
        ([(":method", "CONNECT"), (":authority", f"{HOST}:443")], 400),
        (request_fields(HOST, "/", *[("x", "x" * 7000)] * 10), 431),
    ]
    assert [client.ask(fields).status for fields, _ in cases] == [code for _, code in cases]
    broken = [
        request_fields(HOST, "/", ("transfer-encoding", "chunked")),
        request_fields(HOST, "/", ("x", f"1\r\nHost: {OTHER}")),
        request_fields(HOST, f"/ HTTP/1.1\r\nHost: {OTHER}\r\nX: "),
        request_fields(HOST, "/", (":protocol", "websocket"), method="CONNECT"),
    ]
    assert {client.ask(fields).reset for fields in broken} == {ErrorCodes.PROTOCOL_ERROR}
    assert world.arrivals == []
    assert client.ask(request_fields(HOST, "/", ("host", HOST))).status == 200
    wait_until(lambda: probe.records(reason="malformed") and probe.records(reason="host_mismatch"))


def test_a_request_cannot_hide_behind_a_short_length(connect, world):
    client = connect(port=443)
    fields = request_fields(HOST, "/", ("content-length", "0"), method="POST")
    assert client.ask(fields, request(OTHER)).reset == ErrorCodes.PROTOCOL_ERROR
    assert client.ask(request_fields(HOST)).status == 200
    assert not world.web.seen(OTHER)


def message(payload, flags=0):
    return struct.pack("!BI", flags, len(payload)) + payload


def test_a_secret_is_masked_in_messages_and_trailers(connect, origin, world, secret):
    def echo(peer, stream):
        value = peer.streams[stream].head["authorization"]
        peer.h2.send_headers(stream, [(":status", "200"), GRPC, ("grpc-encoding", "gzip")])
        for byte in message(value.encode()) + message(gzip.compress(value.encode()), 1):
            peer.send(stream, bytes([byte]), ends=False)
        binary = base64.b64encode(b"x" + value.encode()).decode().rstrip("=")
        peer.h2.send_headers(stream, [("a", value), ("b-bin", binary)], end_stream=True)

    def echo_in_http1(upstream):
        upstream.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n")
        upstream.wfile.write(f"A: {upstream.headers['Authorization']}\r\n\r\n".encode())

    origin.routes["/echo"], world.web.routes["/echo"] = echo, echo_in_http1
    stars = "*" * len(secret)
    reply = connect().ask(request_fields(HOST, "/echo", GRPC, ("te", "trailers"), method="POST"))
    assert reply.body == message(stars.encode()) * 2
    assert reply.trailers == {"a": stars, "b-bin": base64.b64encode(f"x{stars}".encode()).decode()}
    assert origin.requests[0].head["te"] == "trailers"
    assert connect(port=443).ask(request_fields(HOST, "/echo")).trailers == {"a": stars}


@pytest.mark.parametrize(
    ("kind", "label", "expected"),
    [
        ("Application/GRPC", "grpc-encoding", 200),
        ("text/plain", "grpc-encoding", 502),
        ("application/grpc-web-text", "grpc-encoding", 502),
        ("application/connect+proto", "connect-content-encoding", 502),
    ],
)
def test_a_compressed_message_is_masked_or_refused(connect, origin, secret, kind, label, expected):
    packed = message(gzip.compress(secret.encode()), 1)
    origin.routes["/packed"] = lambda peer, stream: peer.reply(
        stream, packed, GRPC, (label, "gzip")
    )
    offers = [(f"{name}-accept-encoding", "gzip") for name in ("grpc", "connect")]
    fields = request_fields(HOST, "/packed", ("content-type", kind), *offers, method="POST")
    reply = connect().ask(fields)
    assert reply.status == expected
    assert (reply.body == message(b"*" * len(secret))) == (expected == 200)
    assert "gzip" not in origin.requests[0].head.values()


def test_resets_pass_both_ways(connect, origin):
    origin.routes["/reset"] = lambda peer, stream: peer.h2.reset_stream(stream, ErrorCodes.CANCEL)
    origin.routes["/wait"] = lambda peer, stream: peer.h2.send_headers(stream, [(":status", "200")])
    client = connect(OTHER)
    assert client.ask(request_fields(OTHER, "/reset")).reset == ErrorCodes.CANCEL
    stream = client.start(request_fields(OTHER, "/wait"))
    client.until(lambda: client.streams[stream].head)
    client.h2.reset_stream(stream, ErrorCodes.CANCEL)
    client.flush()
    wait_until(lambda: origin.requests[1].reset == ErrorCodes.CANCEL)


def test_a_request_that_the_server_turned_away_is_sent_again(connect, origin):
    def refuse_once(peer, stream):
        peer.result(stream)
        del origin.routes["/busy"]
        peer.h2.reset_stream(stream, ErrorCodes.REFUSED_STREAM)

    origin.routes["/busy"] = refuse_once
    assert connect().ask(request_fields(HOST, "/busy", method="POST"), b"again").body == b"again"
    assert len(origin.requests) == 2


def test_a_cut_reply_is_never_taken_for_a_whole_one(connect, world):
    def cut(upstream):
        upstream.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
        upstream.close_connection = True

    world.web.routes["/cut"] = cut
    reply = connect(OTHER, 443).ask(request_fields(OTHER, "/cut"))
    assert (reply.has_ended, reply.reset) == (False, ErrorCodes.INTERNAL_ERROR)


def test_a_stream_that_is_not_read_holds_back_its_server_alone(connect, origin):
    stalled = threading.Event()

    def flood(peer, stream):
        peer.h2.send_headers(stream, [(":status", "200")])
        peer.socket.settimeout(1)
        try:
            peer.send(stream, bytes(8 << 20))
        except TimeoutError:
            stalled.set()
        peer.socket.settimeout(TIMEOUT)

    origin.routes["/flood"] = flood
    client = connect(OTHER)
    client.unread.add(client.start(request_fields(OTHER, "/flood")))
    client.flush()
    assert stalled.wait(TIMEOUT)
    body = bytes(range(256)) * 4096
    assert client.ask(request_fields(OTHER, method="POST"), body).body == body


def test_a_server_that_does_not_read_holds_back_the_guest(connect, origin):
    origin.routes["/deaf"] = lambda peer, stream: peer.unread.add(stream)
    client = connect(OTHER)
    stream = client.start(request_fields(OTHER, "/deaf", method="POST"), ends=False)
    client.flush()
    wait_until(lambda: origin.requests)
    client.socket.settimeout(1)
    with pytest.raises(TimeoutError):
        client.send(stream, bytes(8 << 20))


def frame(kind, stream, payload=b"", flags=0):
    return struct.pack("!I", len(payload))[1:] + struct.pack("!BBI", kind, flags, stream) + payload


GET = b"\x82\x87\x84\x01" + bytes([len(OTHER)]) + OTHER.encode()
OPEN = frame(HEADERS, 1, GET, 4)
LARGE_FIELD = b"\x40\x01x\x7f\x81\x1e" + b"x" * 3968
IDS = range(1, 6000, 2)
FLOODS = {
    "rapid reset": b"".join(frame(HEADERS, n, GET, 5) + frame(RESET, n, bytes(4)) for n in IDS),
    "provoked reset": b"".join(frame(HEADERS, n, b"\x82", 5) for n in IDS),
    "continuation": frame(HEADERS, 1, GET) + frame(CONTINUATION, 1) * 3000,
    "ping": frame(PING, 0, bytes(8)) * 3000,
    "settings": frame(SETTINGS, 0) * 3000,
    "priority": b"".join(frame(PRIORITY, n, bytes(5)) for n in IDS),
    "empty data": OPEN + frame(DATA, 1) * 3000,
    "window": frame(WINDOW, 0, b"\0\0\0\1") * 3000,
    "unknown frames": frame(200, 0) * 3000,
    "header bomb": frame(HEADERS, 1, GET + LARGE_FIELD + b"\xbe" * 10000, 5),
}


@pytest.mark.parametrize("kind", FLOODS)
def test_a_flood_ends_its_connection_alone(connect, kind):
    bystander, client = connect(OTHER), connect(OTHER)
    client.flush()
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        client.socket.sendall(FLOODS[kind])
    client.socket.settimeout(60)  # less than an idle connection gets
    read_to_end(client.socket)
    assert bystander.ask(request_fields(OTHER)).status == 200


def test_interim_responses_are_capped(connect, origin):
    def hint(peer, stream):
        for count in range(1, 21):
            peer.h2.send_headers(stream, [(":status", "103")])
            peer.flush()
            wait_until(lambda count=count: len(seen.interim) == count or seen.head)
            if seen.head:
                return
        peer.reply(stream)

    origin.routes["/hints"] = hint
    client = connect(OTHER)
    stream = client.start(request_fields(OTHER, "/hints"))
    seen = client.streams[stream]
    assert (client.result(stream).status, len(seen.interim)) == (502, 16)


def test_open_requests_are_capped(connect, origin, probe):
    origin.routes["/hold"] = lambda *_: None
    clients = [connect(OTHER) for _ in range(6)]
    for client in clients[:5]:
        for _ in range(100):
            client.start(request_fields(OTHER, "/hold"))
        client.flush()
    wait_until(lambda: len(origin.requests) == 500)
    streams = [clients[5].start(request_fields(OTHER, "/hold")) for _ in range(13)]
    assert clients[5].result(streams[-1]).reset == ErrorCodes.REFUSED_STREAM
    wait_until(lambda: len(origin.requests) == 512)
    wait_until(lambda: probe.records(reason="too_many_connections", method="GET", path="/hold"))


def run_grpc(world, network, root, command, name):
    """What the client got, and the methods that reached the server."""
    peer = [sys.executable, ROOT / "tests/e2e/guest/grpc_peer.py"]
    identity = [world.folder / "site.key", world.folder / "site.pem"]
    serve = ["nsenter", f"--net=/run/netns/{NAMESPACE}", *peer, "serve", str(GRPC_PORT), *identity]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline() == b"listening\n"
            call = [command, f"{World.ADDRESS}:{GRPC_PORT}", name, root]
            results = json.loads(host.run("nsenter", f"--net={network}", *peer, *call))
        finally:
            server.kill()
        return results, server.stdout.read().decode().split()


@pytest.mark.slow
def test_a_grpc_client_reads_and_its_write_reaches_no_server(world, network, root):
    results, arrived = run_grpc(world, network, root, "read", CATALOG)
    assert results == {"write": "PERMISSION_DENIED", "read": ["", "a", "aa"]}
    assert arrived == ["/T/Down"]


@pytest.mark.slow
def test_every_kind_of_grpc_call_works_with_a_secret(world, network, root, secret):
    results, arrived = run_grpc(world, network, root, "call", HOST)
    assert "/T/Unary" in arrived and "/Admin/Drop" not in arrived
    stars = "*" * len(secret)
    code, text = results.pop("denied")
    assert code == "PERMISSION_DENIED" and "the sandbox may not" in text
    assert results == {
        "unary": "x" * 1000 + stars,
        "trailers": {"seen": repr(stars), "seen-bin": repr(b"\0" + stars.encode())},
        "down": ["", "a", "aa"],
        "up": 8 << 20,
        "slow": "DEADLINE_EXCEEDED",
        "both": ["ONE", "TWO"],
        "rejected": ["UNAUTHENTICATED", f"{stars} is wrong"],
    }
