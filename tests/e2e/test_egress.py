"""Where a guest can go: names, addresses, ports and DNS.

Every name resolves to one mock address, so GOOD and BAD are two sites of one server.
"""

import socket
import subprocess
from pathlib import Path

import pytest

from support import host, wait_until
from support.egress import (
    EMPTY,
    NXDOMAIN,
    Probe,
    admit_host_clients,
    is_synthetic,
    policy,
    request,
    status,
)
from support.world import TYPE_AAAA, TYPE_TXT, World, echo, inside

GOOD, BAD = "good.example.com", "forbidden.example.org"
REAL = World.ADDRESS


def try_every_way_to_bad(probe, through):
    """`through` is an address for the guest to dial."""
    for server in ("10.11.0.1", World.RESOLVER_ADDRESS):
        assert probe.lookup(BAD, server=server) == NXDOMAIN
        assert probe.lookup(BAD, TYPE_TXT, server=server, tcp=True) == NXDOMAIN
    assert status(probe.http(BAD, at=through)) == 403
    assert status(probe.http(BAD, at=through, port=8080)) == 403
    assert status(probe.https(BAD, at=through)) == 403
    assert probe.talk(through, 7000, b"\0hello") in (b"", "ConnectionResetError")
    assert probe.datagram(through, 7000, b"hello") == "ConnectionRefusedError"


def test_without_a_policy_nothing_leaves(world, world_daemon):
    world.forget()
    with world_daemon.api.create() as sandbox:
        probe = Probe(sandbox)
        try_every_way_to_bad(probe, REAL)
        probe.set_policy()
        try_every_way_to_bad(probe, REAL)
    assert world.arrivals == world.resolver.queries == []


def test_an_allowed_name_does_not_open_its_neighbour(probe, world):
    probe.set_policy(f"{GOOD}:80,443,8080")
    assert probe.http(GOOD).endswith(b"site good.example.com")
    assert probe.https(GOOD).endswith(b"site good.example.com")
    try_every_way_to_bad(probe, REAL)
    try_every_way_to_bad(probe, probe.address_of(GOOD))
    # Domain fronting, and a second request on a connection that is open already.
    assert status(probe.https(BAD, at=GOOD, sni=GOOD)) == 403
    both = request(GOOD, "/", "Connection: keep-alive") + request(BAD)
    for port, tls in ((80, False), (443, True), (8080, False)):
        answers = probe.talk(GOOD, port, both, tls=tls)
        assert status(answers) == 200 and b"HTTP/1.1 403" in answers
    assert not world.web.seen(BAD) and BAD not in world.web.server_names
    assert not world.resolver.asked("forbidden")


def test_a_denial_names_the_host_and_the_rule(probe):
    probe.set_policy(default="allow", deny=["*.example.org"])
    for response in (probe.http(BAD, at=REAL), probe.https(BAD, at=REAL)):
        assert status(response) == 403
        assert BAD.encode() in response and b"deny:*.example.org" in response
    assert probe.lookup(BAD) == NXDOMAIN


def test_spelling_never_changes_a_verdict(probe, world):
    probe.set_policy("Bücher.Example.COM.", "*.example.org", deny=[BAD])
    name = "xn--bcher-kva.example.com"
    assert probe.lookup(name.upper()) == probe.lookup("bücher.example.com") == probe.lookup(name)
    assert status(probe.https(f"{name.upper()}.:9000", at=name, sni=name.title())) == 200
    assert [seen.host for seen in world.web.requests] == [f"{name}:443"]
    for spelling in (BAD.upper(), f"{BAD}.", f"{BAD}:80"):
        assert status(probe.http(spelling, at=name)) == 403
    for odd in ("a%2e.example.org", "[a.example.org]", "a\0.example.org", "a..example.org"):
        assert status(probe.http(odd, at=name)) in (400, 403)
    assert probe.lookup([b"a\0b", b"example", b"org"]) == NXDOMAIN
    assert probe.lookup([b"a.example", b"org"]) == NXDOMAIN
    assert probe.https(name, sni="a%b.example.org", ca="any") == "ConnectionResetError"
    assert len(world.web.requests) == 1


def test_a_wildcard_covers_what_is_below_it(probe):
    probe.set_policy("*.example.com")
    assert status(probe.http("a.b.example.com")) == 200
    for name in ("example.com", "xexample.com", REAL):
        assert status(probe.http(name, at=REAL)) == 403
    body = {"template": "seed", "network_policy": policy("*.com")}
    assert probe.sandbox.api.request("POST", "/v1/sandboxes", body).status == 400


def test_other_tcp_needs_a_listed_port(probe, world):
    probe.set_policy(GOOD, "ssh.example.com:2222,7000")
    assert probe.talk("ssh.example.com", 2222, b"", b"\n") == b"SSH-2.0-mock\r\n"
    for hello in (b"\0binary", b"ping", b"GET key\r\n"):
        assert probe.talk("ssh.example.com", 7000, hello, hello) == hello
    world.forget()
    assert probe.talk(GOOD, 2222, b"") == b""
    assert status(probe.http("ssh.example.com")) == 403
    assert probe.talk(REAL, 2222, b"") == b""
    assert world.arrivals == []


def test_the_web_ports_need_a_name(probe, world):
    probe.set_policy(GOOD)
    assert status(probe.talk(GOOD, 80, b"GET / HTTP/1.0\r\n\r\n")) == 403
    assert status(probe.http(REAL, at=GOOD)) == 403
    assert probe.https(GOOD, sni=None, ca="any") == "ConnectionResetError"
    assert probe.talk(GOOD, 443, b"SSH-2.0-client\r\n") == b""
    assert world.arrivals == []


@pytest.fixture
def serve_ssh_on_443(world, monkeypatch):
    """Has a function take the connections that start as SSH, as hosts that share the port do."""
    wrap = world.tls.wrap_socket

    def install(handle):
        def choose(connection, **options):
            if connection.recv(4, socket.MSG_PEEK) != b"SSH-":
                return wrap(connection, **options)
            handle(connection)
            raise ConnectionAbortedError

        monkeypatch.setattr(world.tls, "wrap_socket", choose)

    return install


def test_ssh_passes_on_443_where_the_rule_lists_that_port(probe, world, serve_ssh_on_443):
    line, heard = b"SSH-2.0-guest\r\n", []

    def answer_as_http(peer):
        heard.append(peer.recv(100))
        peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    serve_ssh_on_443(echo)
    probe.set_policy(GOOD)
    assert probe.talk(GOOD, 443, line) == b""
    probe.set_policy(f"{GOOD}:443")
    assert probe.talk(GOOD, 443, b"other\n") == b""
    assert world.arrivals == []
    assert probe.talk(GOOD, 443, line + b"more", b"more") == line + b"more"
    serve_ssh_on_443(answer_as_http)
    assert probe.talk(GOOD, 443, line + request("hidden.example.com")) == b""
    assert heard == [line]


@pytest.mark.long
def test_openssh_works_on_443(probe, world_daemon, serve_ssh_on_443, tmp_path):
    key = tmp_path / "key"
    host.run("ssh-keygen", "-qN", "", "-t", "ed25519", "-f", key)
    Path("/run/sshd").mkdir(exist_ok=True)
    settings = [f"AuthorizedKeysFile={key}.pub", "StrictModes=no", "ForceCommand=echo hello"]
    sshd = ["/usr/sbin/sshd", "-if/dev/null", "-h", key, *(f"-o{each}" for each in settings)]
    serve_ssh_on_443(lambda peer: subprocess.run(sshd, stdin=peer, stdout=peer))
    probe.set_policy(f"{GOOD}:443")
    network = admit_host_clients(world_daemon.gateway(probe.sandbox.id))
    options = ["-F/dev/null", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
    ssh = ["ssh", *options, "-Tp443", "-i", key, probe.address_of(GOOD)]
    assert host.run("nsenter", f"--net={network}", *ssh) == "hello\n"


@pytest.mark.slow
def test_a_slow_request_line_is_not_taken_for_other_tcp(probe, world):
    received = []

    def listen(peer):
        received.append(peer.recv(4096))
        try:
            received.append(peer.recv(4096))
        except ConnectionResetError:
            received.append(b"")

    world.serve_tcp(8081, listen)
    probe.set_policy(f"{GOOD}:8081")
    flow = probe.connect(GOOD, 8081)
    probe.send(flow, b"G")
    wait_until(lambda: received, "the gateway to stop holding it back")
    assert probe.ask(flow, request(BAD)[1:]) == b""
    assert wait_until(lambda: received[1:], "the connection's end") == [b""]


def test_udp_passes_only_by_address(probe, world):
    probe.set_policy(f"{GOOD}:7000,7001", f"{REAL}:7001")
    assert probe.datagram(GOOD, 7000, b"x") == "ConnectionRefusedError"
    assert probe.datagram(REAL, 7000, b"x") == "ConnectionRefusedError"
    assert world.arrivals == []
    large = bytes(range(32, 127)) * 50
    assert probe.datagram(REAL, 7001, large) == large
    probe.set_policy(default="allow")
    mapping = probe.connect_udp(GOOD, 7000)
    assert probe.ask(mapping, b"x", b"x") == b"x"
    probe.set_policy()
    world.forget()
    assert probe.receive(mapping) == b""
    assert probe.ask(mapping, b"y", b"y") == b"" and world.arrivals == []


def test_under_deny_answers_are_synthetic(probe, world):
    probe.set_policy("*.example.com")
    first, second = probe.address_of("a.example.com"), probe.address_of("b.example.com")
    assert is_synthetic(first) and is_synthetic(second) and first != second
    assert probe.lookup("a.example.com", server=World.RESOLVER_ADDRESS, tcp=True) == (0, [first])
    assert probe.lookup("a.example.com", TYPE_AAAA) == EMPTY
    assert probe.lookup("data.example.com", TYPE_TXT) == EMPTY
    assert world.resolver.queries == []
    assert status(probe.http("a.example.com", at="198.19.255.1")) == 403


def test_under_allow_answers_are_real(probe, world):
    probe.set_policy(default="allow")
    world.resolver.add("both.example.com", World.OTHER_ADDRESS, "2001:db8::1")
    assert probe.lookup("BoTh.example.com") == (0, [World.OTHER_ADDRESS])
    assert probe.lookup("both.example.com", TYPE_AAAA) == EMPTY
    assert probe.lookup("both.example.com", TYPE_TXT) == (0, [b"\x05hello"])
    # The host's search domain would have made this a name that exists.
    assert probe.lookup("missing.test") == NXDOMAIN
    assert {name for name, _ in world.resolver.queries} == {"both.example.com", "missing.test"}
    assert status(probe.https(GOOD, ca=world.ca_path.read_text())) == 200


def test_the_guest_cannot_steer_a_name(probe, world):
    probe.set_policy(GOOD)
    assert status(probe.http(GOOD, at=World.OTHER_ADDRESS)) == 200
    assert status(probe.https(GOOD, at=World.OTHER_ADDRESS)) == 200
    assert {address for address, _ in world.arrivals} == {REAL}


def test_each_name_on_a_connection_goes_to_its_own_server(probe, world):
    elsewhere = "elsewhere.example.com"
    world.resolver.add(elsewhere, World.OTHER_ADDRESS)
    probe.set_policy(GOOD, elsewhere)
    probe.talk(GOOD, 80, request(GOOD, "/", "Connection: keep-alive") + request(elsewhere))
    assert [seen.address for seen in world.web.requests] == [REAL, World.OTHER_ADDRESS]


def test_inner_addresses_are_denied_after_resolution(probe, world):
    probe.set_policy("*.example.com", "0.0.0.0/0", default="allow", deny=[World.OTHER_ADDRESS])
    inner = {
        "private": World.PRIVATE_ADDRESS,
        "mapped": f"::ffff:{World.PRIVATE_ADDRESS}",
        "loopback": "127.0.0.1",
        "own": World.HOST_ADDRESS,
        "denied": World.OTHER_ADDRESS,
    }
    for label, address in inner.items():
        world.resolver.add(f"{label}.example.com", address)
        assert status(probe.http(f"{label}.example.com", at=REAL)) == 403, label
    for address in (World.PRIVATE_ADDRESS, World.HOST_ADDRESS, "10.11.0.1", "10.12.0.1"):
        assert status(probe.http(address)) == 403
    assert world.arrivals == []
    # The answer may change between one connection and the next.
    world.resolver.add("moving.example.com", World.PRIVATE_ADDRESS, REAL)
    assert status(probe.http("moving.example.com", at=REAL)) == 200
    world.resolver.add("moving.example.com", World.PRIVATE_ADDRESS)
    assert status(probe.http("moving.example.com", at=REAL)) == 403
    assert world.arrivals == [(REAL, 80)]


def test_a_forged_source_is_dropped(probe, world, world_daemon):
    probe.set_policy(default="allow")
    # So that only the gateway's rule is in the way, whatever the host's own setting.
    with inside(world_daemon.vmm(probe.sandbox.id).proc / "ns/net"):
        for interface in ("all", "workload"):
            for name, value in (("rp_filter", "0"), ("accept_local", "1")):
                with open(f"/proc/sys/net/ipv4/conf/{interface}/{name}", "w") as setting:
                    setting.write(value)
    for source in (World.OTHER_ADDRESS, "10.12.0.2"):
        assert probe.datagram(REAL, 7001, b"forged", 0.2, source) == "TimeoutError"
    assert probe.datagram(REAL, 7000, b"honest") == b"honest"
    assert world.arrivals == [(REAL, 7000)]


def test_a_change_closes_the_flows_that_it_forbids(probe):
    probe.set_policy("a.example.com:7000", "b.example.com:7000")
    lost, kept = probe.connect("a.example.com", 7000), probe.connect("b.example.com", 7000)
    assert probe.ask(lost, b"\0", b"\0") == probe.ask(kept, b"\0", b"\0") == b"\0"
    probe.set_policy("b.example.com:7000")
    assert probe.ask(lost, b"\1", b"\1") == b""
    assert probe.ask(kept, b"\1", b"\1") == b"\1"
    probe.set_policy("b.example.com:7000", deny=[REAL])
    assert probe.ask(kept, b"\2", b"\2") == b""


def test_a_flow_that_went_unchecked_does_not_outlive_a_stricter_policy(probe, world):
    probe.set_policy(default="allow")
    passed = probe.connect(World.OTHER_ADDRESS, 443, tls=True, sni=GOOD, ca="any")
    unread = probe.connect(REAL, 8080)
    for flow in (passed, unread):
        assert status(probe.ask(flow, request(GOOD, "/", "Connection: x"), b"site good")) == 200
    probe.set_policy(GOOD, default="allow", deny=[BAD])
    for flow in (passed, unread):
        assert b"HTTP" not in probe.ask(flow, request(BAD))
    assert not world.web.seen(BAD)


def test_turning_interception_on_closes_the_flows_that_went_without(probe, world):
    probe.set_policy(GOOD, tls_interception="off")
    flow = probe.connect(GOOD, 443, tls=True, ca="any")
    assert status(probe.ask(flow, request(GOOD, "/", "Connection: x"), GOOD.encode())) == 200
    probe.set_policy(GOOD)
    assert probe.ask(flow, request(BAD)) == b""
    assert not world.web.seen(BAD)


def test_each_decision_is_recorded(probe):
    probe.set_policy("noted.example.com")
    assert status(probe.https("noted.example.com")) == 200
    assert probe.many("lookup", [["never.example.com"]] * 20) == [NXDOMAIN] * 20
    assert status(probe.https("never.example.com", at=REAL, port=8443)) == 403
    (allowed,) = wait_until(lambda: probe.records(host="noted.example.com", protocol="https"))
    expected = {"kind": "allow", "rule": "allow:noted.example.com", "address": REAL, "port": 443}
    assert expected.items() <= allowed.items()
    denial = {"host": "never.example.com", "kind": "deny", "reason": "not_allowed"}
    wait_until(lambda: sum(r["count"] for r in probe.records(**denial, protocol="dns")) == 20)
    assert probe.records(**denial, port=8443, rule="default_action:deny")
