"""A web server in a sandbox, by each way to its port, beside the same image's port on dockerd."""

import argparse
import contextlib
import http.client
from urllib.parse import urlsplit

from engines import both_engines
from rig import Samples, new_samples, print_samples, timed
from support import host
from support.docker import Docker

LARGE_MIB = 32
SERVE = f"echo hi >/small; truncate -s {LARGE_MIB}M /large; exec httpd -f -p 8000 -h /"
REQUESTS = 20


def fetch(address: str, name: str, path: str) -> int:
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", path, headers={"Host": name})
        response = connection.getresponse()
        size = len(response.read())
        return size if response.status == 200 else 0


def publish(docker: Docker, image: str) -> str:
    docker("run", "-d", "--name", "web", "-p", "127.0.0.1::8000", image, "sh", "-c", SERVE)
    address = str(docker("port", "web", "8000")).strip()

    def is_up() -> bool:
        with contextlib.suppress(OSError):
            return fetch(address, "web", "/small") > 0
        return False

    host.wait_until(is_up, "the server")
    return address


def time_way(samples: Samples, way: str, address: str, name: str) -> None:
    for _ in range(REQUESTS):
        with timed(samples, f"connect and get 3 bytes: {way}"):
            assert fetch(address, name, "/small") == 3
    with timed(samples, f"{LARGE_MIB} MiB: {way}"):
        assert fetch(address, name, "/large") == LARGE_MIB << 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    samples = new_samples()
    with both_engines() as (daemon, engines, image), contextlib.ExitStack() as cleanup:
        ways = {}
        for name, docker in engines.items():
            ways[f"{name}, -p"] = (publish(docker, image), "web")
            cleanup.callback(docker, "rm", "-f", "web")
        (sandbox,) = daemon.sandboxes()
        preview = daemon.api.post(f"{sandbox.path}/ports/8000/open", {"visibility": "public"})
        url = preview["exposure"]["url"]
        ways["a preview URL"] = (urlsplit(daemon.url).netloc, urlsplit(url).netloc)
        forward = cleanup.enter_context(daemon.cli.start("port-forward", sandbox.id, ":8000"))
        cleanup.callback(forward.terminate)
        assert forward.stdout
        ways["space port-forward"] = (forward.stdout.readline().split()[0].decode(), "web")
        for _ in range(rounds):
            for way, (address, name) in ways.items():
                time_way(samples, way, address, name)
    print_samples(samples)


if __name__ == "__main__":
    main()
