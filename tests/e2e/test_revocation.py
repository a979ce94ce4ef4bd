"""Revoking an API key ends all that it issued, and nothing that another key did."""

import base64
import hashlib
import http.client
import secrets
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from websockets.exceptions import ConnectionClosed

from support import Sandbox, wait_until
from support.e2b import STREAM, Box, Rest, envelope
from support.ports import start_servers, visit
from support.secrets import database
from test_mcp import Session as McpSession
from test_ports import Session as PortSession
from test_ports import enter, preview_socket
from test_sessions import attach, create, refusal

# Far more than the promised 2 seconds, for slow machines. Without a revocation, nothing here ends.
PATIENCE = 12


class Key:
    def __init__(self, admin):
        self.admin, self.made = admin, admin.post("/v1/api-keys", {"name": "revoked"})
        self.api = admin.with_token(self.made["token"])

    def revoke(self):
        self.admin.delete(f"/v1/api-keys/{self.made['id']}")


@pytest.fixture(scope="module")
def server(api):
    with api.create() as sandbox:
        start_servers(sandbox)
        yield sandbox


@pytest.fixture
def key(api):
    return Key(api)


def assert_is_cut(response):
    response.fp.raw._sock.settimeout(PATIENCE)
    with response, pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        response.read()


def assert_closes(socket):
    with pytest.raises(ConnectionClosed):
        while True:
            socket.recv(PATIENCE)


def test_its_streams_end(key, server):
    view = Sandbox(key.api, server.id)
    command = view.start("sleep 1d")
    process_id = command.until("process_started").data["process_id"]
    events = key.api.events(f"{server.path}/lifecycle-events")
    key.revoke()
    assert_is_cut(command.response)
    assert_is_cut(events.response)
    server.api.post(f"{server.path}/processes/{process_id}:kill")


def test_its_sessions_end_and_others_go_on(key, server):
    view = Sandbox(key.api, server.id)
    unused, opened, other = (create(each, "cat", stdin=True) for each in (view, view, server))
    with attach(server, other) as client:
        path, token = opened["attach"]["url"], opened["attach"]["token"]
        with server.api.with_token(token).websocket(path) as socket:
            socket.recv(PATIENCE)
            key.revoke()
            assert_closes(socket)
        client.type(b"still here\n")
        client.expect(b"still here")
    assert refusal(server, unused, unused["attach"]["token"])[0] == 401
    states = {s["id"]: s["state"] for s in server.api.items(f"{server.path}/sessions")}
    assert [states[s["id"]] == "revoked" for s in (unused, opened, other)] == [True, True, False]


def test_its_ways_to_a_port_end(key, server):
    view = Sandbox(key.api, server.id)
    session, (address, cookie) = PortSession(view), enter(view)
    with (
        session.api.websocket(session.url) as proxied,
        preview_socket(server.api, address, Cookie=cookie) as previewed,
    ):
        key.revoke()
        assert_closes(proxied)
        assert_closes(previewed)
    assert session.request().status == 401


def test_its_mcp_calls_end(key, server):
    session = McpSession(key.api, sandboxes=[server.id])
    batch = [
        {"jsonrpc": "2.0", "id": number, "method": "tools/call"}
        | {"params": {"name": "run_command", "arguments": {"command": command}}}
        for number, command in enumerate(["touch /tmp/first; sleep 1d", "touch /tmp/second"])
    ]
    with ThreadPoolExecutor() as pool:
        call = pool.submit(key.api.request, "POST", "/mcp", batch, headers=session.headers)
        wait_until(lambda: server.run("test -e /tmp/first").exit_code == 0, "the first call")
        key.revoke()
        with pytest.raises(ConnectionError):
            call.result(PATIENCE)
    assert server.run("test -e /tmp/second").exit_code == 1


def test_its_e2b_tokens_end_and_connect_gives_new_ones(api, key):
    def statuses(box):
        signed = f"/etc/issue:read::{box.reply['envdAccessToken']}".encode()
        digest = base64.b64encode(hashlib.sha256(signed).digest()).decode().rstrip("=")
        url = "/files?" + urlencode({"path": "/etc/issue", "signature": f"v1_{digest}"})
        port = {
            "E2b_Sandbox_Port": "1",
            "E2b_Traffic_Access_Token": box.reply["trafficAccessToken"],
        }
        return [
            box.request("GET", "/files?path=/etc/issue").status,
            box.request("GET", url, X_Access_Token=None).status,
            box.api.request("GET", url).status,
            box.request("GET", "/", **port).status,  # nothing listens there
        ]

    def connect(rest):
        return Box(rest.api, rest("POST", f"{lasting.path}/connect", {}).json)

    rest, other = Rest(key.api), Rest(api)
    with other.sandbox(network={"allowPublicTraffic": False}) as lasting:
        box = connect(rest)
        assert connect(rest).reply == box.reply
        assert statuses(box) == [200, 200, 200, 502]
        upload = rest("GET", "/templates/any/files/0").json["url"].removeprefix(api.url)
        headers = {"E2b-Sandbox-Id": box.id, "X-Access-Token": box.reply["envdAccessToken"]}
        start = envelope({"process": {"cmd": "sleep", "args": ["1d"]}})
        stream = box.api.open(
            "POST", "/process.Process/Start", body=start, headers=headers | {"Content-Type": STREAM}
        )
        key.revoke()
        assert statuses(box) == [401, 401, 401, 403]
        assert_is_cut(stream)
        assert box.api.request("PUT", upload, body=b"").status == 401
        assert statuses(lasting) == statuses(connect(Rest(Key(api).api))) == [200, 200, 200, 502]


def test_a_token_with_no_known_key_lasts_until_any_key_is_revoked(daemon, key, server):
    session = PortSession(server)
    with database(daemon) as opened:  # as the migration leaves it
        query = "SELECT organization_id FROM sandboxes WHERE id = ?"
        (owner,) = opened.execute(query, (server.id,)).fetchone()
        opened.execute("UPDATE organizations SET has_old_tokens = 1 WHERE id = ?", (owner,))
        opened.execute("UPDATE sessions SET issuer = ? WHERE id = ?", (owner, session.id))
    with session.api.websocket(session.url) as socket:
        key.revoke()
        assert_closes(socket)
    assert session.request().status == 401


@pytest.mark.slow
def test_replacing_the_first_key_revokes_it(make_daemon):
    daemon = make_daemon()
    sandbox = daemon.api.create()
    start_servers(sandbox)
    session, (address, cookie) = PortSession(sandbox), enter(sandbox)
    daemon.restart()
    assert session.request().status == visit(daemon.api, address, Cookie=cookie).status == 200
    (daemon.state_dir / "admin.token").write_text(f"e2b_{secrets.token_hex(32)}\n")
    daemon.restart()
    assert session.request().status == visit(daemon.api, address, Cookie=cookie).status == 401
