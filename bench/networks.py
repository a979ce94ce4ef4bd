"""A peer on a network, beside the same server on the client's own loopback."""

import argparse
import json

from rig import new_samples, print_samples, rest, running_daemon, timed

SERVER = """import socket
listener = socket.create_server(("", 8000))
block = bytes(1 << 20)
while True:
    with listener.accept()[0] as client:
        while asked := client.recv(1):
            client.sendall(block if asked == b"B" else asked)"""
SERVICE = {
    "name": "server",
    "command": ["python3", "-c", SERVER],
    "ready_command": ["bash", "-c", ": </dev/tcp/127.0.0.1/8000"],
}
CLIENT = """import json, socket, sys, time
def ask(peer, request, size):
    peer.sendall(request)
    while size:
        size -= len(peer.recv(size))
def each_ms(count, action):
    start = time.monotonic()
    for _ in range(count):
        action()
    return (time.monotonic() - start) * 1000 / count
def visit():
    with socket.create_connection((sys.argv[1], 8000)) as peer:
        ask(peer, b"x", 1)
times = {"look up, connect and one exchange": each_ms(20, visit)}
with socket.create_connection((sys.argv[1], 8000)) as peer:
    ask(peer, b"x", 1)
    times["a round trip"] = each_ms(200, lambda: ask(peer, b"x", 1))
    times["1 MiB"] = each_ms(16, lambda: ask(peer, b"B", 1 << 20))
print(json.dumps(times))"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    samples = new_samples()
    member = {"networks": [{"name": "bench"}]}
    with running_daemon() as daemon:
        api = daemon.api
        with (
            api.create(name="peer", services=[SERVICE], **member) as server,
            api.create(services=[SERVICE], **member) as client,
        ):
            for sandbox in (server, client):
                assert api.get(f"{sandbox.path}/services/server?wait=60s")["ready"]
            for _ in range(rounds):
                for host in ("peer", "localhost"):
                    for name, time in json.loads(
                        client.sh(["python3", "-c", CLIENT, host])
                    ).items():
                        samples[f"{name}: {host}"].append(time)
        for _ in range(rounds):
            for name, fields in (("on a network", member), ("on none", {})):
                rest()
                request = {"template": "seed"} | fields
                with timed(samples, f"a create: {name}"):
                    made = api.post("/v1/sandboxes", request, headers={"Prefer": "wait=30"})
                api.wait(api.delete(f"/v1/sandboxes/{made['sandbox_id']}"))
    print_samples(samples)


if __name__ == "__main__":
    main()
