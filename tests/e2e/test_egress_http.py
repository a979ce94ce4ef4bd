"""What the gateway does to TLS and HTTP, with and without a secret."""

import base64
import gzip
import hashlib
import threading
import zlib

import pytest

from support import TIMEOUT, wait_until
from support.egress import destination, policy, request, status

HOST, OTHER = "api.example.com", "other.example.com"
SECRET = "sk-0123456789/abcdef"
STARS = b"*" * len(SECRET)
UPGRADE = ("Connection: Upgrade", "Upgrade: websocket")
SWITCH = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


def test_tls_is_terminated_unless_the_policy_opts_out(probe, world):
    upstream_ca = world.ca_path.read_text()
    probe.set_policy(HOST, OTHER, tls_interception_exemptions=[destination(OTHER)])
    assert probe.sandbox.api.get(f"{probe.sandbox.path}/network-policy")["tls_interception"] == "on"
    assert status(probe.https(HOST)) == 200
    assert probe.https(HOST, ca=upstream_ca) == "SSLCertVerificationError"
    assert status(probe.https(OTHER, ca=upstream_ca)) == 200
    wait_until(lambda: probe.records(host=HOST, reason="guest_handshake_failed"))

    probe.set_policy(HOST, tls_interception="off")
    assert status(probe.https(HOST, ca=upstream_ca)) == 200
    assert probe.https(OTHER, at=HOST, ca=upstream_ca) == "ConnectionResetError"


def test_each_sandbox_has_its_own_intermediate(probe, world_daemon):
    probe.set_policy(HOST)
    with world_daemon.api.create(network_policy=policy(HOST)) as second:
        seen = second.sh(f"curl -sv https://{HOST}/ 2>&1 | grep issuer:")
    assert second.id in seen and probe.sandbox.id in repr(probe.issuer(HOST))


def test_a_server_may_chain_to_the_root_through_an_intermediate(probe, world):
    world.serve_web(9445, world.certify_by_intermediate("chained", HOST))
    probe.set_policy(f"{HOST}:9445")
    assert status(probe.https(HOST, port=9445)) == 200


def test_tls_may_carry_other_protocols(probe, world):
    world.serve_tcp(6380, lambda peer: peer.sendall(b"+" + peer.recv(100)), world.tls)
    world.serve_tcp(993, lambda peer: peer.sendall(b"* OK\r\n"), world.tls)
    probe.set_policy(f"{HOST}:993,6380,8443")
    assert probe.talk(HOST, 6380, b"*1\r\n", tls=True) == b"+*1\r\n"
    assert probe.talk(HOST, 993, b"", tls=True) == b"* OK\r\n"
    assert status(probe.https(HOST, port=8443)) == 200
    assert status(probe.https(OTHER, at=HOST, sni=HOST, port=8443)) == 403


def test_ambiguous_requests_are_refused(probe, world):
    probe.set_policy(HOST, OTHER)
    bad = [
        request(HOST, "/", f"Host: {OTHER}"),
        request(HOST, "/", "Content-Length: 5", "Transfer-Encoding: chunked") + b"0\r\n\r\n",
        request(HOST, "/", "Content-Length: 0", "Content-Length: 5"),
        request(HOST, "/", "Transfer-Encoding: gzip, chunked") + b"0\r\n\r\n",
        request(HOST, "/", "X: " + "x" * 70000),
        request(HOST, f"{OTHER}:443", method="CONNECT"),
        request(HOST, f"http://{OTHER}/"),
    ]
    answers = probe.many("talk", [(HOST, 80, data) for data in bad])
    assert [status(answer) for answer in answers] == [400, 400, 400, 400, 431, 400, 400]
    assert status(probe.https(OTHER, at=HOST, sni=HOST)) == 403
    assert world.arrivals == []
    wait_until(lambda: probe.records(reason="malformed") and probe.records(reason="host_mismatch"))
    assert not probe.records(reason="malformed", method="GET", path="/")


def test_a_request_cannot_hide_in_a_body_that_the_server_ignores(probe, world):
    probe.set_policy(HOST)
    done = threading.Event()

    def ignore_body(upstream):
        upstream.finish = done.set
        upstream.reply(200)

    world.web.routes["/static"] = ignore_body
    hidden = request(OTHER)
    head = request(HOST, "/static", f"Content-Length: {len(hidden)}")
    assert status(probe.talk(HOST, 80, head + hidden)) == 200
    assert done.wait(TIMEOUT) and not world.web.seen(OTHER)


def test_hop_by_hop_headers_are_removed(probe, world):
    probe.set_policy(HOST)
    hops = ("Connection: close, X-Hop, Upgrade", "X-Hop: 1", "Upgrade: h2c", "Proxy-Connection: a")
    assert status(probe.https(HOST, "/", *hops, "X-End: 1")) == 200
    assert world.web.requests[0].headers.keys() == ["Host", "X-End"]


def switch_and_echo(upstream):
    upstream.wfile.write(SWITCH)
    upstream.wfile.write(upstream.rfile.read(4))
    upstream.close_connection = True


def test_only_a_requested_switch_opens_a_tunnel(probe, world):
    probe.set_policy(HOST)
    world.web.routes["/switch"] = switch_and_echo
    tunnel = probe.connect(HOST, 443, tls=True)
    assert status(probe.ask(tunnel, request(HOST, "/switch", *UPGRADE), b"\r\n\r\n")) == 101
    assert probe.ask(tunnel, b"\x81\x02hi") == b"\x81\x02hi"
    assert status(probe.https(HOST, "/switch")) == 502


def test_bodies_stream_both_ways(probe, world):
    def converse(upstream):
        upstream.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for _ in range(2):
            upstream.wfile.write(b"data: %s\n\n" % upstream.rfile.read(3))
        upstream.close_connection = True

    probe.set_policy(HOST)
    world.web.routes["/converse"] = converse
    flow = probe.connect(HOST, 443, tls=True)
    head = request(HOST, "/converse", "Content-Length: 6", "Expect: 100-continue", method="POST")
    assert status(probe.ask(flow, head, b"\r\n\r\n")) == 100
    assert b"data: one\n\n" in probe.ask(flow, b"one", b"one\n\n")
    assert b"data: two\n\n" in probe.ask(flow, b"two")


def test_a_guest_that_does_not_read_holds_back_the_server(probe, world):
    stalled = threading.Event()

    def flood(upstream):
        upstream.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        upstream.connection.settimeout(2)
        try:
            for _ in range(128):
                upstream.wfile.write(bytes(1 << 20))
        except TimeoutError:
            stalled.set()
        upstream.close_connection = True

    probe.set_policy(HOST)
    world.web.routes["/flood"] = flood
    probe.send(probe.connect(HOST, 443, tls=True), request(HOST, "/flood"))
    assert stalled.wait(TIMEOUT)


def credential_rule(port=443, path_prefix=None, **binding):
    where = {"exact_host": HOST, "port": port}
    return {
        "rule_id": f"rule-{port}",
        "destination": where | ({"path_prefix": path_prefix} if path_prefix else {}),
        "credential_header_bindings": [
            {"header_name": "Authorization", "credential_name": "TOKEN"} | binding
        ],
    }


@pytest.fixture(scope="module")
def credential(world_daemon):
    body = {"name": "TOKEN", "value": SECRET, "allowed_hosts": [HOST]}
    return world_daemon.api.post("/v1/credentials", body)["credential_reference_id"]


@pytest.fixture
def inject(probe, credential):
    def set_rules(*rules):
        probe.set_policy(f"{HOST}:80,443,8080,9443,9444", OTHER, network_credential_rules=rules)

    return set_rules


def authorizations(world):
    return [seen.headers.get_all("Authorization") for seen in world.web.requests]


def test_a_secret_replaces_the_guests_header(probe, world, inject, credential):
    inject(credential_rule(value_format="bearer"))
    own = ("Authorization: a", "authorization: b", "Connection: close, Authorization")
    assert status(probe.https(HOST, "/x?key=1", *own, "X-Original-URL: /y", method="PATCH")) == 200
    assert status(probe.https(HOST, "/", *own[:2], "X_HTTP_Method_Override: DELETE")) == 200
    assert authorizations(world) == [[f"Bearer {SECRET}"]] * 2
    assert "X-Original-URL" not in world.web.requests[0].headers
    assert "DELETE" not in world.web.requests[1].headers.values()
    (record,) = wait_until(lambda: probe.records(kind="inject", method="PATCH"))
    expected = {"rule": "credential:rule-443", "path": "/x", "credential_reference_id": credential}
    assert expected.items() <= record.items()


def test_a_header_can_join_text_and_secrets(probe, world, inject, credential):
    parts = [{"text": "a="}, {"credential_name": "TOKEN"}, {"text": "; b="}]
    rule = credential_rule()
    rule["credential_header_bindings"] = [
        {"header_name": "Cookie", "value_parts": [*parts, {"credential_reference_id": credential}]},
        {"header_name": "X-Plain", "value_parts": [{"text": "plain"}]},
    ]
    inject(rule)
    assert status(probe.https(HOST)) == 200
    headers = world.web.requests[0].headers
    assert (headers["Cookie"], headers["X-Plain"]) == (f"a={SECRET}; b={SECRET}", "plain")


def test_a_secret_goes_nowhere_else(probe, world, inject):
    moved = {"Location": f"https://{OTHER}/"}
    world.web.routes["/v1/moved"] = lambda upstream: upstream.reply(302, b"", moved)
    inject(credential_rule(path_prefix="/v1"), credential_rule(8080))
    assert status(probe.https(HOST, "/v1/moved")) == 302
    assert authorizations(world) == [[SECRET]]
    world.forget()
    answers = [
        probe.https(OTHER, "/v1"),
        probe.http(HOST, "/v1"),
        probe.http(HOST, "/v1", port=8080),
        probe.https(HOST, "/v1", method="TRACE"),
        *(probe.https(HOST, path) for path in ("/v2", "/v1/../v2", "/v1/%2e%2e/v2")),
    ]
    assert [status(answer) for answer in answers] == [200] * 7
    assert authorizations(world) == [None] * 7


def test_a_rule_for_one_place_brings_no_secret_of_another(probe, world, credential):
    def plain_rule(name, port):
        return {
            "rule_id": name,
            "destination": {"exact_host": name, "port": port},
            "credential_header_bindings": [{"header_name": "X", "value_parts": [{"text": "x"}]}],
        }

    rules = [credential_rule(), plain_rule(OTHER, 443), plain_rule(HOST, 8443)]
    probe.set_policy(f"{HOST}:443,8443", OTHER, network_credential_rules=rules)
    assert status(probe.https(OTHER)) == status(probe.https(HOST, port=8443)) == 200
    assert [seen.headers["X"] for seen in world.web.requests] == ["x", "x"]
    assert authorizations(world) == [None, None]


def test_a_new_policy_governs_the_next_request_of_an_open_connection(probe, world, inject):
    inject()
    flow = probe.connect(HOST, 443, tls=True)
    assert status(probe.ask(flow, request(HOST, "/", "Connection: x"), HOST.encode())) == 200
    inject(credential_rule())
    assert status(probe.ask(flow, request(HOST))) == 200
    assert authorizations(world) == [None, [SECRET]]


def test_nothing_is_sent_to_a_server_that_does_not_verify(probe, world, inject):
    world.serve_web(9443, world.certify("stranger", ["example.com"], trusted=False))
    world.serve_web(9444, world.certify("misnamed", ["example.net"]))
    inject(credential_rule(9443), credential_rule(9444))
    for port in (9443, 9444):
        answer = probe.https(HOST, port=port)
        assert status(answer) == 502 and b"does not verify" in answer
        wait_until(lambda port=port: probe.records(port=port, reason="upstream_handshake_failed"))
    assert world.web.requests == []


def test_a_missing_secret_fails_the_request(probe, world, inject):
    inject(credential_rule(credential_name="ABSENT"))
    assert status(probe.https(HOST)) == 403
    assert world.web.requests == []


def test_an_echoed_secret_is_masked(probe, world, inject):
    def echo(upstream):
        value = upstream.headers["Authorization"]
        head = f"HTTP/1.1 200 OK\r\nX-Echo: {value}\r\nTransfer-Encoding: chunked\r\n\r\n"
        upstream.wfile.write(head.encode())
        for byte in f"<{value} {SECRET}>".encode():
            upstream.wfile.write(b"1\r\n%c\r\n" % byte)
        upstream.wfile.write(f"0\r\nX-Trailer: {value}\r\n\r\n".encode())

    world.web.routes["/echo"] = echo
    inject(credential_rule(value_format="basic", username="git"))
    # As HTTP/1.0, so that the body comes without chunk borders.
    answer = probe.talk(HOST, 443, request(HOST, "/echo").replace(b"1.1", b"1.0"), tls=True)
    basic = base64.b64encode(f"git:{SECRET}".encode())
    assert authorizations(world) == [[f"Basic {basic.decode()}"]]
    masked = b"Basic " + b"*" * len(basic)
    assert b"X-Echo: " + masked in answer and answer.endswith(b"<%s %s>" % (masked, STARS))


def test_a_secret_cannot_be_read_in_ranges(probe, world, inject):
    def echo(upstream):
        whole = f"{'<' * 100}{upstream.headers['Authorization']}{'>' * 100}".encode()
        first, last = map(int, upstream.headers["Range"].removeprefix("bytes=").split("-"))
        said = {"Content-Range": f"bytes {first}-{last}/{len(whole)}"}
        upstream.reply(206, whole[first : last + 1], said)

    world.web.routes["/part"] = echo
    inject(credential_rule())
    for wanted, shown in (("98-103", b"<<****"), ("104-110", b"*" * 7), ("118-121", b"**>>")):
        head, _, body = probe.https(HOST, "/part", f"Range: bytes={wanted}").partition(b"\r\n\r\n")
        assert (status(head), body) == (206, shown)
        assert f"Content-Range: bytes {wanted}/220".encode() in head


def test_a_secret_is_masked_in_a_websocket(probe, world, inject):
    def echo(upstream):
        value = upstream.headers["Authorization"].encode()
        upstream.wfile.write(SWITCH + b"\x01\x05" + value[:5] + b"\x80\x0f" + value[5:])
        upstream.rfile.read(1)

    world.web.routes["/socket"] = echo
    inject(credential_rule())
    data = request(HOST, "/socket", *UPGRADE, "Sec-WebSocket-Extensions: permessage-deflate")
    frames = probe.talk(HOST, 443, data, STARS, tls=True).partition(b"\r\n\r\n")[2]
    assert frames == b"\x81\x14" + STARS
    assert "Sec-WebSocket-Extensions" not in world.web.requests[0].headers


def test_a_reply_is_searched_as_its_client_will_read_it(probe, world, inject):
    text = b"<%s>" % SECRET.encode()
    # Brotli's and Zstandard's frames for data that is stored as it is.
    brotli = ((len(text) - 1) << 7 | 0x80000B).to_bytes(3, "little") + text + b"\3"
    zstd = b"\x28\xb5\x2f\xfd\x20%c%c\0\0" % (len(text), len(text) << 3 | 1) + text
    readable = {
        "none": text,
        "UTF-8": text,
        "GZip": gzip.compress(text[:5]) + gzip.compress(text[5:]),
        "identity, x-gzip": gzip.compress(text),
        "deflate": zlib.compress(text),
        "Deflate": zlib.compress(text)[2:-4],
        "br": brotli,
        "zstd": zstd,
    }
    unreadable = {"compress": text, "gzip, gzip": gzip.compress(gzip.compress(text))}
    bodies = readable | unreadable

    def pack(upstream):
        label = upstream.headers["X-Coding"]
        upstream.reply(200, bodies[label], {"Content-Encoding": label})

    world.web.routes["/packed"] = pack
    inject(credential_rule())
    heads = [request(HOST, "/packed", f"X-Coding: {c}", "Accept-Encoding: br") for c in bodies]
    calls = [(HOST, 443, head.replace(b"HTTP/1.1", b"HTTP/1.0")) for head in heads]
    answers = dict(zip(bodies, probe.many("talk", calls, tls=True), strict=True))
    for label in readable:
        head, _, body = answers[label].partition(b"\r\n\r\n")
        assert (label, status(head), body) == (label, 200, b"<%s>" % STARS)
        assert (b"Content-Encoding" in head) == (bodies[label] == text)
    assert [status(answers[label]) for label in unreadable] == [502, 502]
    assert world.web.requests[0].headers["Accept-Encoding"] == "identity"
    assert probe.https(OTHER, "/packed", "X-Coding: br").endswith(brotli)


def test_a_compressed_reply_streams_and_is_whole_or_cut(probe, world, inject):
    packed = gzip.compress(bytes(3 << 20) + SECRET.encode())
    gzipped = {"Content-Encoding": "gzip"}
    world.web.routes["/whole"] = lambda upstream: upstream.reply(200, packed, gzipped)
    world.web.routes["/short"] = lambda upstream: upstream.reply(200, packed[:100], gzipped)
    inject(credential_rule())
    url = f"https://{HOST}"
    script = f"curl -s {url}/whole | md5sum; curl -so /dev/null {url}/short || echo cut"
    digest = hashlib.md5(bytes(3 << 20) + STARS).hexdigest()
    assert probe.sandbox.sh(script).split() == [digest, "-", "cut"]


def test_ordinary_escapes_keep_a_secret_and_dot_segments_do_not(probe, world, inject):
    scoped = credential_rule(path_prefix="/@scope") | {"rule_id": "npm"}
    inject(credential_rule(path_prefix="/v4/projects"), scoped)
    good = ["/v4/projects/a%2Fb", "/@scope%2fname", "/v4/projects/a%20b/100%25", "/%40scope/x"]
    tails = ["%2e%2e", ".%2E", "%252e%252e", "a%2f..%2f..", "..%5c", "..%3b", "%2e", "%c0%ae%c0%ae"]
    bad = [*(f"/v4/projects/{tail}/x" for tail in tails), "/v4%2fprojects/x", "/@scope%2dx"]
    probe.many("talk", [(HOST, 443, request(HOST, path)) for path in good + bad], tls=True)
    seen = {r.target: r.headers["Authorization"] for r in world.web.requests}
    assert seen == dict.fromkeys(good, SECRET) | dict.fromkeys(bad)


def test_a_large_body_passes_the_mask_unharmed(probe, world, inject):
    body = base64.b64encode(hashlib.shake_128().digest(300_000))
    world.web.routes["/large"] = lambda upstream: upstream.reply(200, body + SECRET.encode() + body)
    inject(credential_rule())
    flow = probe.connect(HOST, 443, tls=True)
    probe.send(flow, request(HOST, "/large"))
    assert probe.digest_rest(flow) == hashlib.sha256(body + STARS + body).hexdigest()


def test_removing_a_credential_rule_closes_its_tunnels(probe, world, inject):
    world.web.routes["/switch"] = switch_and_echo
    inject(credential_rule())
    tunnel = probe.connect(HOST, 443, tls=True)
    assert status(probe.ask(tunnel, request(HOST, "/switch", *UPGRADE), b"\r\n\r\n")) == 101
    inject()
    assert probe.ask(tunnel, b"\x81\x02hi") == b""
