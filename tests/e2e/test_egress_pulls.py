"""Image pulls keep to the operator's ceiling and upstream proxy, as sandboxes do."""

import contextlib
import socket
import threading

import pytest

from support.builds import refusal
from support.world import TYPE_A, World

REGISTRY, STORAGE = "registry.example.com", "storage.example.com"
NO_IMAGE = "no such image"


@pytest.fixture
def pull(world, world_daemon):
    """Asks for an image whose registry redirects to a storage that lacks it."""
    moved = {"Location": f"https://{STORAGE}/stored"}
    world.web.routes["/v2/"] = lambda request: request.reply(307, b"", moved)
    world.web.routes["/stored"] = lambda request: request.reply(404)

    def pull_with(*flags, registry=REGISTRY):
        world_daemon.flags = list(flags)
        world_daemon.restart()
        world.forget()
        return refusal(world_daemon, "pulled", "--from", f"{registry}/app")

    return pull_with


def test_each_host_of_a_pull_must_be_under_the_ceiling(pull, world):
    assert f"`{STORAGE}:443` exceeds" in pull(f"--egress-ceiling={REGISTRY}")
    assert not world.resolver.asked(STORAGE)
    assert NO_IMAGE in pull("--egress-ceiling=pip", f"--private-registry={REGISTRY}")


def test_a_pull_goes_through_the_upstream_proxy(pull, world, world_daemon):
    heads = []

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def proxy(peer):
        heads.append(peer.recv(4096).decode())
        with socket.create_connection((World.ADDRESS, 443)) as server:
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(peer, server), daemon=True).start()
            copy(server, peer)

    world.serve_tcp(3128, proxy)
    flag = f"--egress-proxy=http://user:p%40ss@{World.OTHER_ADDRESS}:3128"
    assert NO_IMAGE in pull(flag)
    world.resolver.add("inner.example.com", World.PRIVATE_ADDRESS)
    assert "--private-registry" in refusal(world_daemon, "pulled", "--from", "inner.example.com/a")
    assert NO_IMAGE in pull(flag, "--egress-proxy-resolves")
    targets = [World.ADDRESS, World.ADDRESS, REGISTRY, STORAGE]
    assert [head.split()[1] for head in heads] == [f"{target}:443" for target in targets]
    assert all("Proxy-Authorization: Basic dXNlcjpwQHNz\r\n" in head for head in heads)
    assert not any("Proxy-Authorization" in seen.headers for seen in world.web.requests)


def test_a_second_look_up_does_not_lead_round_the_proxy(pull, world):
    world.resolver.rebind(REGISTRY, World.PRIVATE_ADDRESS, World.ADDRESS)
    assert "--private-registry" in pull(f"--egress-proxy=http://{World.OTHER_ADDRESS}:3128")
    assert world.resolver.queries.count((REGISTRY, TYPE_A)) >= 2
    assert world.arrivals == []


def test_the_hosts_own_public_address_counts_as_private(pull, world):
    world.resolver.add("own.example.com", World.HOST_ADDRESS)
    assert "--private-registry" in pull(registry="own.example.com")
