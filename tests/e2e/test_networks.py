"""Networks between sandboxes. test_cluster.py has members on two workers."""

import json
import uuid

import pytest

import space_sandbox as sdk
from support import wait_until
from support.api import Sandbox

# It speaks first, echoes, and says goodbye once the client has finished sending.
SERVER = """import socket, threading
def serve(client):
    with client:
        client.sendall(b"hello ")
        while data := client.recv(65536):
            client.sendall(data)
        client.sendall(b" bye")
listener = socket.create_server(("", 443))
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()"""
ECHO = {
    "name": "echo",
    "command": ["python3", "-c", SERVER],
    "user": "root",
    "ready_command": ["bash", "-c", ": </dev/tcp/127.0.0.1/443"],
}


def greeting(sandbox, host, port=443):
    """Empty if the name is unknown or the connection is refused."""
    return sandbox.run(["bash", "-c", f"head -c 5 </dev/tcp/{host}/{port}"]).text


def address_of(sandbox, name):
    return sandbox.run(["getent", "ahostsv4", name]).text.partition(" ")[0]


def start_server(api, **fields):
    server = api.create(services=[ECHO], **fields)
    assert api.get(f"{server.path}/services/echo?wait=60s")["ready"]
    return server


@pytest.fixture(scope="module")
def server(api):
    """It is on the network `shop`, as `database`, `db` and its id."""
    with start_server(api, name="Database", networks=[{"name": "shop", "aliases": ["DB"]}]) as made:
        yield made


def test_members_reach_each_other_until_one_leaves(daemon, api, server, make_sandbox):
    client = make_sandbox(networks=[{"name": "shop"}])
    for name in ["db", "DATABASE", server.id]:
        assert greeting(client, name) == "hello"
    assert greeting(client, "db", 444) == address_of(client, "nobody") == ""
    address = address_of(client, "db")

    records = api.items(f"/v1/audit?sandbox_id={client.id}")
    seen = {
        (each["kind"], each.get("rule"), each.get("host"), each.get("port")) for each in records
    }
    assert {("allow", "network:shop", "db", 443), ("fail", "network", "db", 444)} <= seen
    assert '"db"' not in json.dumps(api.get(f"{client.path}/suggested-policy"))

    with client.start(["bash", "-c", "cat </dev/tcp/db/443"]) as stream:
        stream.until("stdout")
        policy = {"egress": {"default_action": "deny", "allow": [{"domain": "a.example.com"}]}}
        api.wait(api.patch(client.path, {"network_policy": {"mode": "set", "policy": policy}}))
        assert len(api.get(f"{client.path}/processes")["data"]) == 1
        api.post("/v1/networks/shop:disconnect", {"sandbox_id": client.id})
        stream.until("process_exited")
    assert address_of(client, "db") == greeting(client, address) == ""
    denials = api.get(f"{client.path}/denials")["denials"]
    assert "no_such_peer" in [denial["reason"] for denial in denials]

    api.post("/v1/networks/shop:connect", {"sandbox_id": client.id})
    client.act("suspend")
    client.act("wake")
    assert greeting(client, address) == "hello"


def test_no_other_sandbox_does(api, cli, server, sandbox):
    assert address_of(sandbox, "db") == address_of(sandbox, server.id) == ""

    (forked,) = server.act("fork", {"count": 1})["result"]["results"]
    with Sandbox(api, forked["sandbox_id"]) as child:
        assert address_of(child, "db") == address_of(server, child.id) == ""
        assert api.get(f"{child.path}/networks")["data"] == []

    name = uuid.uuid4().hex
    cli("org", "add", name)
    stranger = api.with_token(cli("key", "add", "ci", "--org", name).stdout.strip())
    assert stranger.request("GET", "/v1/networks/shop").status == 404
    ours = api.get("/v1/networks/shop")["id"]
    request = {"template": "seed", "networks": [{"name": ours}]}
    assert stranger.request("POST", "/v1/sandboxes", request).status == 404
    with stranger.create(networks=[{"name": "shop", "aliases": ["theirs"]}]) as theirs:
        assert address_of(theirs, "db") == address_of(server, "theirs") == ""
        for caller, network, sandbox_id in [
            (stranger, ours, theirs.id),
            (stranger, "shop", server.id),
            (api, "shop", theirs.id),
        ]:
            path = f"/v1/networks/{network}:connect"
            assert caller.request("POST", path, {"sandbox_id": sandbox_id}).status == 404
    assert stranger.get("/v1/networks")["data"] == []


def test_cli_and_sdk(api, cli, server, sandbox):
    cli("network", "add", "back.end", "-l", "team=a")
    assert "already" in cli("network", "add", "back.end", status=1).stderr
    assert (
        "no dot"
        in cli("network", "connect", "back.end", server.id, "--alias", "a.b", status=1).stderr
    )
    cli("network", "connect", "back.end", server.id, "--alias", "store")
    found = json.loads(cli("network", "inspect", "back.end").stdout)
    assert found["metadata"] == {"team": "a"}
    assert found["members"] == [{"sandbox_id": server.id, "name": "Database", "aliases": ["store"]}]
    script = "getent hosts db; getent hosts me | wc -l; head -c 5 </dev/tcp/store/443"
    assert cli("run", "--network", "back.end:me", "bash", "-c", script).stdout == "1\nhello"
    assert server.id in cli("network", "rm", "back.end", status=1).stderr
    cli("network", "disconnect", "back.end", server.id)
    cli("network", "rm", "back.end")
    assert "back.end" not in cli("network", "ls").stdout

    with sdk.Client(api.url, api.token) as client, client.networks.create("sdk") as network:
        network.connect(sandbox.id, aliases=["shared"])
        with client.create(networks={"sdk": ["new"]}) as box:
            assert network.members() == {sandbox.id: ["shared"], box.id: ["new"]}
        network.disconnect(sandbox.id)
        assert "sdk" in [each.name for each in client.networks.list()]


@pytest.mark.slow
def test_bytes_and_half_closes_pass_and_a_connection_wakes_the_peer(api, make_sandbox):
    talk = """import os, socket, threading
def talk():
    sent = os.urandom(200_000)
    with socket.create_connection(("sleeper", 443)) as peer:
        threading.Thread(target=lambda: (peer.sendall(sent), peer.shutdown(1))).start()
        os.write(1, b"%d" % (peer.makefile("rb").read() == b"hello " + sent + b" bye"))
for _ in range(12):
    threading.Thread(target=talk).start()"""
    networks, wakes = [{"name": "dormitory"}], {"wake": {"on": ["access"]}}
    with start_server(api, name="sleeper", networks=networks, auto_lifecycle=wakes) as sleeper:
        client = make_sandbox(networks=networks)
        sleeper.act("suspend")
        assert client.sh(["python3", "-c", talk]) == "1" * 12
    wait_until(lambda: address_of(client, "sleeper") == "", "the name to go")
