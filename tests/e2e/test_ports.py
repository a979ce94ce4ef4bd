"""Port sessions, previews and port-forward, against servers on a guest's loopback."""

import contextlib
import hashlib
import os
import socket
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed

from support import TIMEOUT, Sandbox, wait_until
from support.ports import ECHO, WEB, link, origin, start_servers, visit


@pytest.fixture(scope="module")
def server(api):
    with api.create(idle_timeout="1h") as sandbox:
        start_servers(sandbox)
        yield sandbox


class Session:
    def __init__(self, sandbox, port=WEB, protocol="http"):
        kind = "protocol" if protocol == "cdp" else "port"
        request = {"port": port, "protocol": protocol}
        made = sandbox.api.post(f"{sandbox.path}/{kind}-sessions", request)
        self.id, self.url, self.token = made["id"], made["attach"]["url"], made["attach"]["token"]
        self.api = sandbox.api.with_token(self.token)

    def request(self, rest="", method="GET", **options):
        return self.api.request(method, self.url + rest, **options)


def enter(sandbox, port=WEB):
    """The origin of a private preview, and the cookie that opens it."""
    url = link(sandbox, port)
    return origin(url), visit(sandbox.api, url).headers["Set-Cookie"].partition(";")[0]


def preview_socket(api, address, **headers):
    server = urlsplit(api.url)
    connection = socket.create_connection((server.hostname, server.port))
    return type(api)(address, None).websocket("/", sock=connection, additional_headers=headers)


def let_time_pass(daemon, statement):
    (path,) = daemon.state_dir.glob("*/space.db")
    with contextlib.closing(sqlite3.connect(path, timeout=TIMEOUT)) as database, database:
        assert database.execute(statement).rowcount


def test_a_session_forwards_all_but_its_token(server):
    session = Session(server)
    body = os.urandom(3 << 20)
    seen = session.request("/a%2Fb/c:d?e=%20", "REPORT", body=body).json
    assert (seen["method"], seen["path"]) == ("REPORT", "/a%2Fb/c:d?e=%20")
    assert seen["sha256"] == hashlib.sha256(body).hexdigest()
    assert seen["headers"]["Host"] == "localhost:8000"
    assert session.token not in str(seen)
    assert session.request("?q").json["path"] == "/?q"


def test_the_guests_server_sees_connections_end_cleanly(server):
    session = Session(server)
    assert len({session.request().json["faults"] for _ in range(5)}) == 1


def test_a_guest_cannot_act_as_the_apis_origin(server):
    session = Session(server)
    headers = session.request("/greedy").headers
    assert headers["Content-Security-Policy"] == "sandbox"
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert "Set-Cookie" not in headers and "Clear-Site-Data" not in headers
    assert headers["Location"] == f"{session.url}/next"
    browser = {"Origin": "http://localhost", "Cookie": "of-another-site=1"}
    assert "Cookie" not in session.request(headers=browser).json["headers"]


def test_a_websocket_takes_its_token_as_a_subprotocol(server):
    session = Session(server)
    with server.api.with_token(None).websocket(session.url, subprotocols=[session.token]) as talk:
        assert talk.subprotocol == session.token
        talk.send("hello")
        assert talk.recv(TIMEOUT).removeprefix("hello ").isdigit()


def test_a_tcp_session_carries_bytes_and_a_half_close(server):
    session = Session(server, ECHO, "tcp")
    assert session.request().status == 400
    with session.api.websocket(f"/v1/sessions/{session.id}/attach") as tunnel:
        tunnel.send(b"\0\xff")
        tunnel.send(b"")
        assert b"".join(tunnel) == b"\0\xffend"


def test_a_guests_half_close_is_passed_on_to_a_client_that_asks(server):
    session = Session(server, 8002, "tcp")
    attach = f"/v1/sessions/{session.id}/attach"
    with session.api.websocket(f"{attach}?half_close=true") as tunnel:
        assert tunnel.recv(TIMEOUT).isdigit()
        assert tunnel.recv(TIMEOUT) == b""
        tunnel.send(bytes(100_000))
        tunnel.send(b"")
        assert list(tunnel) == []
    with session.api.websocket(attach) as tunnel:
        assert list(tunnel) == [b"100000"]


def test_port_forward_passes_on_the_guests_half_close(cli, server):
    with cli.start("port-forward", server.id, ":8002") as forward:
        try:
            address = ("127.0.0.1", int(forward.stdout.readline().split()[0][10:]))
            for _ in range(2):
                with socket.create_connection(address, TIMEOUT) as peer, peer.makefile() as text:
                    heard = text.read()
                    peer.sendall(b"after the end")
            assert heard == "13"
        finally:
            forward.terminate()


def test_a_cdp_session_leads_debugger_urls_through_itself(server):
    session = Session(server, protocol="cdp")
    place = f"{urlsplit(server.api.url).netloc}{session.url}/devtools/page/1"
    page = {"webSocketDebuggerUrl": f"ws://{place}", "devtoolsFrontendUrl": f"/?ws={place}"}
    assert session.request("/json/version/").json == page
    assert session.request("/json/list").json == [page]


def test_a_port_where_nothing_listens(server):
    refusal = Session(server, 9).request()
    assert (refusal.status, refusal.json["error"]["code"]) == (502, "upstream_error")
    assert "port 9" in refusal.json["error"]["message"]


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("port-sessions", {"port": 0, "protocol": "http"}),
        ("port-sessions", {"port": 80, "protocol": "cdp"}),
        ("ports/65536/open", {}),
        ("ports/80/open", {"protocol": "udp"}),
        ("ports/80/open", {"visibility": "Public"}),
        ("ports/80/tickets", {"path": "//elsewhere.test"}),
        ("ports/80/tickets", {"path": "https://elsewhere.test"}),
    ],
)
def test_bad_requests(server, route, body):
    assert server.api.request("POST", f"{server.path}/{route}", body).status == 400


def test_a_token_opens_only_its_own_session(server, sandbox):
    session = Session(server)
    for token in (None, Session(server).token, Session(sandbox).token):
        assert server.api.with_token(token).request("GET", session.url).status == 401
    assert server.api.request("GET", session.url).status == 400
    assert session.api.request("GET", server.path).status == 401
    command = server.api.post(f"{server.path}/commands", {"command": ["true"]})
    by_command = server.api.with_token(command["attach"]["token"])
    assert by_command.request("GET", f"/v1/sessions/{command['session_id']}/proxy").status == 400


def test_revoking_a_session_cuts_its_connections(server):
    session = Session(server)
    with session.api.websocket(session.url) as talk:
        server.api.delete(f"{server.path}/sessions/{session.id}")
        with pytest.raises(ConnectionClosed):
            talk.recv(TIMEOUT)
    assert session.request().status == 401


def test_what_has_expired_is_refused(daemon, server):
    session, url, (address, cookie) = Session(server), link(server), enter(server)
    assert session.request().status == visit(server.api, address, Cookie=cookie).status == 200
    let_time_pass(daemon, f"UPDATE sessions SET token_expires_at = 1 WHERE id = '{session.id}'")
    let_time_pass(daemon, "UPDATE port_passes SET expires_at = 1")
    assert session.request().status == 401
    assert visit(server.api, url).status == 401
    assert visit(server.api, address, Cookie=cookie).status == 401


def test_a_ticket_is_traded_once_for_a_host_only_cookie(server):
    url = link(server, path="/\\a b?c=d")
    address = origin(url)
    assert address.startswith(f"http://8000-{server.id.removeprefix('sbx_')}.localhost:")
    assert visit(server.api, address).status == 401
    assert visit(server.api, address, Cookie=f"space_preview={url[-64:]}").status == 401
    assert visit(server.api, url, "HEAD").status == 400
    traded = visit(server.api, url)
    assert (traded.status, traded.headers["Location"]) == (303, "/%5Ca%20b?c=d")
    cookie, *attributes = traded.headers["Set-Cookie"].split("; ")
    assert sorted(attributes) == ["HttpOnly", "Max-Age=86400", "Path=/", "SameSite=Lax"]
    assert visit(server.api, url).status == 401
    seen = visit(server.api, address, Cookie=f"space_preview=planted; a=1; {cookie}").json
    assert seen["headers"]["Cookie"] == "a=1"
    greedy = visit(server.api, f"{address}/greedy", Cookie=cookie)
    assert greedy.headers.get_all("Set-Cookie") == ["own=1; Path=/"]


def test_tickets_and_cookies_open_one_port_of_one_sandbox(server, sandbox):
    address = origin(link(server))
    for other in ((server, ECHO), (sandbox, WEB)):
        assert visit(server.api, address, Cookie=enter(*other)[1]).status == 401
        url = link(*other)
        assert visit(server.api, url.replace(origin(url), address)).status == 401


def test_other_pages_cannot_use_a_visitors_cookie(server, sandbox):
    address, cookie = enter(server)

    def status(**headers):
        return visit(server.api, address, Cookie=cookie, **headers).status

    foreign = origin(link(sandbox))
    assert status(Origin=foreign) == status(Origin="null") == 403
    assert status(Sec_Fetch_Site="same-site", Sec_Fetch_Dest="script", Referer=foreign) == 403
    assert status(Sec_Fetch_Site="same-site", Sec_Fetch_Dest="document", Referer=foreign) == 200
    assert status(Origin=address) == status(Origin=origin(link(server, ECHO))) == 200

    unmarked = visit(server.api, address, Cookie=cookie).headers
    assert unmarked["Cross-Origin-Resource-Policy"] == "same-origin"
    assert unmarked["Content-Security-Policy"] == "frame-ancestors 'self'"
    sibling = visit(server.api, address, Cookie=cookie, Referer=origin(link(server, ECHO)))
    assert "Cross-Origin-Resource-Policy" not in sibling.headers


def test_a_preview_looks_like_localhost_unless_it_keeps_its_host(api, cli, server):
    address = cli("preview", "--public", server.id, "8000").stdout.strip()
    host, local = address.removeprefix("http://"), "http://localhost:8000"

    def seen(**headers):
        got = visit(api, address, **headers).json["headers"]
        return [got.get(name) for name in ("Host", "X-Forwarded-Host", "Origin", "Referer")]

    assert seen(X_Forwarded_Host="forged") == ["localhost:8000", host, None, None]
    own = {"Origin": address, "Referer": f"{address}/a?b"}
    assert seen(**own) == ["localhost:8000", None, local, f"{local}/a?b"]
    assert seen(Origin=f"{address}0")[2] == f"{address}0"
    assert visit(api, f"{address}/moved").headers["Location"] == f"{address}/next"
    cli("preview", "--public", "--keep-host", server.id, "8000")
    assert seen(**own) == [host, None, *own.values()]
    cli("preview", "--close", server.id, "8000")


def test_a_revoked_key_takes_its_cookies_along(api, server):
    key = api.post("/v1/api-keys", {"name": "visitor", "role": "member"})
    address, cookie = enter(Sandbox(api.with_token(key["token"]), server.id))
    assert visit(api, address, Cookie=cookie).status == 200
    api.delete(f"/v1/api-keys/{key['id']}")
    assert visit(api, address, Cookie=cookie).status == 401


def test_a_public_port_until_it_is_closed(api, cli, server):
    cookie = enter(server)[1]
    address = cli("preview", "--public", server.id, "8000").stdout.strip()
    assert cli("preview", server.id).stdout.split()[-4:] == ["8000", "open", "public", address]
    key = f"Bearer {api.token}"
    for host in (address, address.upper(), address.replace("localhost", "localhost.")):
        assert visit(api, f"{host}/v1/sandboxes", Authorization=key).json["path"] == "/v1/sandboxes"
    assert visit(api, "http://1-x.localhost/v1/sandboxes", Authorization=key).status == 404
    with preview_socket(api, address) as talk:
        cli("preview", "--close", server.id, "8000")
        with pytest.raises(ConnectionClosed):
            talk.recv(TIMEOUT)
    assert visit(api, address).status == visit(api, address, Cookie=cookie).status == 401


def test_only_admitted_traffic_wakes(server):
    address, cookie = enter(server)
    server.act("suspend")
    assert visit(server.api, address).status == 401
    assert server.get()["state"] == "suspended"
    assert visit(server.api, address, Cookie=cookie).status == 200


def test_traffic_wakes_no_sandbox_whose_policy_forbids_it(fresh_sandbox):
    session, (address, cookie) = Session(fresh_sandbox), enter(fresh_sandbox)
    fresh_sandbox.act("pause")
    assert session.request().status == visit(session.api, address, Cookie=cookie).status == 409
    assert fresh_sandbox.get()["state"] == "paused"


def echo_through(port):
    data = os.urandom(1 << 20)
    with (
        socket.create_connection(("127.0.0.1", port), TIMEOUT) as peer,
        ThreadPoolExecutor() as pool,
    ):
        received = pool.submit(peer.makefile("rb").read)
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        return received.result() == data + b"end"


def test_port_forward(cli, server):
    assert "not a port" in cli("port-forward", server.id, "80:x", status=1).stderr
    with cli.start("port-forward", server.id, ":8001", ":9", stderr=subprocess.PIPE) as forward:
        try:
            echo, closed = (int(forward.stdout.readline().split()[0][10:]) for _ in range(2))
            with ThreadPoolExecutor() as pool:
                assert all(pool.map(echo_through, [echo] * 3))
            with socket.create_connection(("127.0.0.1", closed), TIMEOUT) as peer:
                assert peer.recv(1) == b""
            assert b"port 9" in forward.stderr.readline()
        finally:
            forward.terminate()


@pytest.mark.long
def test_connections_to_one_sandbox_are_capped(server):
    session = Session(server)
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "key"}
    with contextlib.ExitStack() as held:
        for _ in range(512):
            answer = held.enter_context(session.api.open("GET", session.url, headers=upgrade))
            assert answer.status == 101
        assert session.request().status == 429
        assert server.get()["state"] == "running"
    wait_until(lambda: session.request().status == 200, "the connections to be released")
