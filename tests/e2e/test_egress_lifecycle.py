"""A policy across everything that can happen to a sandbox, its gateway and the daemon."""

import ast
import json
import os
import signal
import ssl
import threading

import pytest

from support import TIMEOUT, Result, Sandbox, host, wait_until
from support.egress import NXDOMAIN, SERVFAIL, Probe, policy, request, status
from support.secrets import database
from support.world import World, echo

A, B = "a.example.com", "b.example.com"
REAL = World.ADDRESS


def reaches(probe, address, port):
    return probe.talk(address, port, b"\0", b"\0") == b"\0"


def test_names_on_one_address_stay_apart_across_a_suspend_and_a_fork(probe, world, world_daemon):
    probe.set_policy(f"{A}:7000", f"{B}:7001", "*.example.org:7000,7001")
    cached = {A: probe.address_of(A), B: probe.address_of(B)}

    def check(guest):
        # A new name first: if the table were lost, it would get a cached address.
        assert guest.address_of(f"{os.urandom(4).hex()}.example.org") not in cached.values()
        assert reaches(guest, cached[A], 7000) and reaches(guest, cached[B], 7001)
        world.forget()
        assert not reaches(guest, cached[A], 7001) and not reaches(guest, cached[B], 7000)
        assert world.arrivals == []

    check(probe)
    for action in ("pause", "suspend"):
        probe.sandbox.act(action)
        probe.sandbox.act("wake")
        check(probe)
    (child,) = probe.sandbox.act("fork")["result"]["results"]
    with Sandbox(world_daemon.api, child["sandbox_id"]) as forked:
        check(Probe(forked, is_running=True))


def test_a_rollback_keeps_the_newer_policy(probe):
    probe.set_policy(A, "*.example.org")
    api, path = probe.sandbox.api, probe.sandbox.path
    probe.sandbox.act("checkpoint")
    later = probe.address_of("later.example.org")
    probe.sandbox.act("suspend")
    probe.set_policy(B, "*.example.org")
    snapshot = api.get(f"{path}/snapshots")["data"][0]["id"]
    probe.sandbox.act("rollback", {"snapshot_name": snapshot, "auto_restart": True})
    assert probe.lookup(A) == NXDOMAIN
    assert status(probe.http(A, at=REAL)) == 403
    assert probe.address_of("latest.example.org") != later
    assert status(probe.http(B)) == 200


def test_a_worker_refuses_a_policy_that_is_older_than_its_own(world_daemon):
    with world_daemon.api.create(network_policy=policy(B)) as sandbox:
        path = world_daemon.state_dir / "pool/sandboxes" / sandbox.id / "network.json"
        stored = json.loads(path.read_text())
        stored["network"]["revision"] = 1 << 60
        path.write_text(json.dumps(stored))
        world_daemon.restart()
        with database(world_daemon) as opened:
            opened.execute("UPDATE sandboxes SET network_revision = 1 WHERE id = ?", [sandbox.id])
        change = {"network_policy": {"mode": "set", "policy": policy(A)}}
        failed = sandbox.api.wait(sandbox.api.patch(sandbox.path, change), expect="failed")
        assert "later network policy" in str(failed)
        assert sandbox.sh(f"getent hosts {A} || echo none") == "none"


def test_while_the_daemon_is_down_open_flows_go_on_and_records_wait(probe, world, world_daemon):
    is_down = threading.Event()
    world.serve_tcp(7100, lambda _: is_down.wait(TIMEOUT))
    probe.set_policy(f"{A}:7000,7100")
    flow = probe.connect(A, 7000)
    assert probe.ask(flow, b"\0", b"\0") == b"\0"
    calls = [("ask", flow, b"\1", b"\1"), ("lookup", B), ("talk", A, 7000, b"\0")]
    probe.when_closed(probe.connect(A, 7100), calls)
    wait_until(lambda: (REAL, 7100) in world.arrivals)
    world.forget()
    world_daemon.kill()
    is_down.set()
    spools = world_daemon.state_dir / "run/spool"
    wait_until(lambda: any(b"connect_failed" in path.read_bytes() for path in spools.iterdir()))
    assert world.arrivals == []

    world_daemon.start()
    assert ast.literal_eval(probe.sandbox.sh("cat /root/probe.later"))[:2] == [b"\1", NXDOMAIN]
    assert reaches(probe, A, 7000) and not reaches(probe, A, 7001)
    (failed,) = wait_until(lambda: probe.records(reason="connect_failed"))
    assert failed["count"] == 1


def test_a_dead_gateway_lets_nothing_out_and_is_replaced(probe, world, world_daemon):
    probe.set_policy(f"{A}:7000", f"{REAL}:7000")
    address = probe.address_of(A)
    flow = probe.connect(A, 7000)
    assert probe.ask(flow, b"\0", b"\0") == b"\0"
    probe.when_closed(
        flow, [("lookup", A), ("datagram", REAL, 7000, b"x"), ("connect", REAL, 7000)]
    )
    worker = world_daemon.child("worker")
    vmm, gateway = world_daemon.vmm(probe.sandbox.id), world_daemon.gateway(probe.sandbox.id)
    with probe.sandbox.start("cat /root/probe.later", user="root") as later:
        later.until("process_started")
        world.forget()
        os.kill(worker.pid, signal.SIGSTOP)
        try:
            # Its sockets close one by one, and what reaches one of the last gets no answer at all.
            os.kill(vmm.pid, signal.SIGSTOP)
            os.kill(gateway.pid, signal.SIGKILL)
            wait_until(lambda: all(p.pid != gateway.pid for p in host.processes()), "its end")
            os.kill(vmm.pid, signal.SIGCONT)
            answers = ast.literal_eval(Result.collect(later).text)
        finally:
            os.kill(worker.pid, signal.SIGCONT)
    assert answers == ["ConnectionRefusedError"] * 3 and world.arrivals == []
    wait_until(lambda: reaches(probe, address, 7000))


def test_a_dead_dialer_is_replaced(probe, world_daemon):
    probe.set_policy(f"{A}:7000")
    worker = world_daemon.child("worker")
    os.kill(world_daemon.child("dialer").pid, signal.SIGKILL)
    wait_until(lambda: world_daemon.child("worker").pid != worker.pid)
    probe.set_policy(f"{A}:7001")
    assert reaches(probe, A, 7001) and not reaches(probe, A, 7000)


@pytest.fixture
def small_spool_disk(world_daemon):
    spools = world_daemon.state_dir / "run/spool"
    world_daemon.stop()
    host.run("mount", "-t", "tmpfs", "-o", "size=64k", "spools", spools)
    world_daemon.start()
    yield spools
    world_daemon.stop()
    host.run("umount", "--lazy", spools)
    world_daemon.start()


def test_traffic_stops_while_records_cannot_be_kept(probe, world, small_spool_disk):
    probe.set_policy(f"{REAL}:7000", A)
    assert reaches(probe, REAL, 7000)
    filler = small_spool_disk / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(1 << 16))
    probe.flood("full.example.org", 50)  # more than the rest of the spool's last page
    world.forget()
    assert not reaches(probe, REAL, 7000)
    assert probe.datagram(REAL, 7000, b"x") == "ConnectionRefusedError"
    assert probe.lookup(A) == SERVFAIL and world.arrivals == []
    filler.unlink()
    wait_until(lambda: reaches(probe, REAL, 7000))


def test_the_request_whose_record_fills_the_disk_does_not_pass(probe, world, small_spool_disk):
    probe.set_policy("*.example.com")
    filler = small_spool_disk / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(1 << 16))
    calls = [(REAL, 80, request(f"n{number}.example.com")) for number in range(10, 50)]
    assert {status(answer) for answer in probe.many("talk", calls)} == {200, 403}
    filler.unlink()
    passed = {seen.host for seen in world.web.requests}
    wait_until(lambda: passed <= {r.get("host") for r in probe.records(kind="allow")}, "records")


@pytest.mark.skipif(host.SANITIZED, reason="sanitizers take memory of their own")
def test_an_idle_gateway_is_small(probe, world_daemon):
    probe.set_policy(A)
    assert status(probe.https(A)) == 200
    gateway = world_daemon.gateway(probe.sandbox.id)
    wait_until(lambda: int(gateway.status()["RssAnon"].split()[0]) <= 2048, "2 MiB", timeout=30)


def test_a_sandbox_from_the_pool_gets_its_own_policy(world, make_daemon):
    daemon = make_daemon("--warm-memory-percent=10", "--warm-min=1", "--warm-max=1")
    wait_until(lambda: any(pool["ready"] for pool in daemon.api.get("/v1/pools")["pools"]))
    sandbox = daemon.api.create(network_policy=policy(A))
    assert daemon.api.get("/v1/pools")["pools"][0]["hits"] == 1
    fetch = f"curl -s http://{A}/; curl -s -H 'Host: {B}' http://{A}/"
    expected = f"site {A}space: the sandbox may not reach {B}"
    assert sandbox.sh(fetch).startswith(expected)
    daemon.flags = []
    daemon.restart()
    assert sandbox.sh(fetch).startswith(expected)


def client_hello(name):
    sent = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, False, name)
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


@pytest.mark.slow
def test_connections_are_capped_and_handshakes_have_deadlines(probe, world):
    world.serve_tcp(9446, lambda peer: peer.makefile("rb").read())
    probe.set_policy(f"{A}:80,443,9446", f"{World.OTHER_ADDRESS}:443")
    address = probe.address_of(A)
    probe.connect(A, 9446, tls=True)
    mute_guest = probe.connect(A, 443)
    probe.send(mute_guest, client_hello(A))
    unfinished = probe.connect(World.OTHER_ADDRESS, 443)
    probe.send(unfinished, client_hello(A)[:-1])
    flows = probe.many("connect", [(address, 443)] * 520)
    wait_until(lambda: probe.records(reason="too_many_connections"))
    assert probe.ask(flows[0], b"\x16\x03\x01") == probe.receive(flows[500]) == b""
    assert probe.receive(mute_guest)[:1] == b"\x16"
    assert probe.receive(unfinished) == b"" and (World.OTHER_ADDRESS, 443) not in world.arrivals
    wait_until(lambda: probe.records(port=9446, reason="upstream_handshake_failed"))
    assert status(probe.http(A)) == 200


@pytest.mark.slow
def test_the_operator_opens_ranges_and_lowers_the_ceiling(probe, world, world_daemon):
    world.resolver.add("inner.example.com", World.PRIVATE_ADDRESS)
    world.resolver.add("own.example.com", "192.168.77.1")
    probe.set_policy("*.example.com:7000", "*.example.org:7000")
    assert not reaches(probe, "inner.example.com", 7000)
    flow = probe.connect("a.example.org", 7000)
    assert probe.ask(flow, b"\0", b"\0") == b"\0"
    world_daemon.flags = ["--egress-open=192.168.77.0/24", "--egress-ceiling=*.example.com:7000"]
    world_daemon.restart()
    assert reaches(probe, "inner.example.com", 7000)
    assert not reaches(probe, "own.example.com", 7000)
    wait_until(lambda: probe.records(host="own.example.com", reason="private_address"))
    assert probe.ask(flow, b"\0", b"\0") == b"" and probe.lookup("a.example.org") == NXDOMAIN


@pytest.mark.slow
def test_an_upstream_proxy_carries_the_traffic(probe, world, world_daemon):
    heads = []

    def proxy(peer):
        heads.append(peer.recv(4096))
        peer.sendall(b"HTTP/1.1 200 OK\r\n\r\nfirst words")
        echo(peer)

    world.serve_tcp(3128, proxy)
    world.resolver.add("inner.example.com", World.PRIVATE_ADDRESS)
    flags = [f"--egress-proxy=http://user:p%40ss@{World.OTHER_ADDRESS}:3128"]
    for more, target in (([], REAL), (["--egress-proxy-resolves"], A)):
        world_daemon.flags = flags + more
        world_daemon.restart()
        probe.set_policy("*.example.com:7000", f"{REAL}:7001")
        assert probe.talk(A, 7000, b"\0", b"\0") == b"first words\0"
        assert heads[-1].startswith(f"CONNECT {target}:7000 HTTP/1.1\r\n".encode())
        assert b"Proxy-Authorization: Basic dXNlcjpwQHNz\r\n" in heads[-1]
        assert probe.datagram(REAL, 7001, b"x") == "ConnectionRefusedError"
        assert more or not reaches(probe, "inner.example.com", 7000)
    assert set(world.arrivals) == {(World.OTHER_ADDRESS, 3128)}
    world_daemon.flags = []
    world_daemon.restart()


@pytest.mark.slow
def test_a_flood_of_denials_is_counted_and_starves_nothing(probe):
    """Last in this file, as it uses up the sandbox's ration of denials."""
    probe.set_policy(A)
    earlier = len(probe.records(kind="deny"))
    probe.flood("flood.example.org", 6000)
    assert status(probe.http(A)) == 200

    def counted():
        mine = probe.records(kind="deny")[earlier:]
        return mine if sum(record["count"] for record in mine) == 6000 else None

    assert len(wait_until(counted)) < 2500
