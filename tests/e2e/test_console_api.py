"""The routes that the web console needs, without a browser."""

import re

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from support import wait_until
from support.api import Sandbox
from support.host import TIMEOUT
from support.ports import link, origin, visit
from support.secrets import as_user, database


def sign_in(api):
    ticket = api.post("/v1/sign-in-tickets")["ticket"]
    return api.with_token(api.with_token(None).post("/v1/sign-ins", {"ticket": ticket})["token"])


def status_for(api):
    return api.request("GET", "/v1/sandboxes").status


def test_the_files_need_no_key_and_come_with_a_strict_policy(api):
    anyone = api.with_token(None)
    page = anyone.request("GET", "/console")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assets = re.findall(r'(?:src|href)="([^"]+)"', page.body.decode())
    types = [anyone.request("GET", path).headers["Content-Type"].split(";")[0] for path in assets]
    assert types == ["image/svg+xml", "text/css", "text/javascript"]
    assert anyone.request("GET", "/console/missing.js").status == 404


def test_llms_txt_names_only_routes_that_exist(api):
    guide = api.with_token(None).request("GET", "/llms.txt").body.decode()
    paths = api.get("/openapi.json")["paths"]
    routes = re.findall(r"`(GET|POST|PUT|DELETE) ([^`?]+)", guide)
    assert len(routes) > 10
    for method, path in routes:
        assert method.lower() in paths[path.replace("~", "/v1/sandboxes/{sandbox_id}")]


def test_a_ticket_is_good_once_and_is_no_key(api):
    ticket = api.post("/v1/sign-in-tickets")["ticket"]
    anyone = api.with_token(None)
    assert status_for(api.with_token(ticket)) == 401
    token = anyone.post("/v1/sign-ins", {"ticket": ticket})["token"]
    for refused in (ticket, token, api.token, ""):
        assert anyone.request("POST", "/v1/sign-ins", {"ticket": refused}).status == 401
    browser = api.with_token(token)
    assert status_for(browser) == 200
    assert browser.request("POST", "/v1/sign-in-tickets").status == 403
    assert browser.request("POST", "/v1/api-keys", {"name": "lasting"}).status == 403
    browser.delete("/v1/sign-ins/current")
    assert status_for(browser) == 401


def test_a_token_has_the_role_of_its_key_and_ends_with_it(api):
    key = api.post("/v1/api-keys", {"name": "looks", "role": "viewer"})
    browser = sign_in(api.with_token(key["token"]))
    assert status_for(browser) == 200
    assert browser.request("GET", "/v1/nodes").status == 403
    api.delete(f"/v1/api-keys/{key['id']}")
    assert status_for(browser) == 401


def test_tickets_and_tokens_expire(api, daemon):
    browser, ticket = sign_in(api), api.post("/v1/sign-in-tickets")["ticket"]
    with database(daemon) as store:
        store.execute("UPDATE sign_ins SET expires_at = 1")
    assert status_for(browser) == 401
    assert api.request("POST", "/v1/sign-ins", {"ticket": ticket}).status == 401


def test_the_browser_gets_the_link_in_a_private_file(api, cli, tmp_path):
    opener = tmp_path / "xdg-open"
    opener.write_text(f'#!/bin/sh\nln -s "$1" {tmp_path}/opened\n')
    opener.chmod(0o755)
    desktop = {"DISPLAY": ":0", "PATH": f"{tmp_path}:/usr/bin", "XDG_CACHE_HOME": str(tmp_path)}
    link = cli("console", env=desktop).stdout.strip()
    assert link.startswith(f"{api.url}/console#ticket_")
    opened = tmp_path / "opened"
    wait_until(opened.exists, "the browser to open")
    assert link in opened.read_text()
    assert opened.stat().st_mode & 0o077 == 0


def test_events_and_operations_show_one_organization(api, sandbox):
    other = as_user(api, organization="console")
    with other.events("/v1/sandbox-events") as stream:
        assert next(stream).type == "synced"
        with other.create(name="watched") as made:
            while (seen := stream.until("sandbox").data)["state"] != "running":
                assert seen["id"] == made.id
        assert stream.until("deleted").data == {"id": made.id}
    kinds = [operation["kind"] for operation in other.items("/v1/operations?limit=1")]
    assert kinds == ["delete_sandbox", "create_sandbox"]
    (create,) = other.get("/v1/operations?kind=create_sandbox")["data"]
    assert create["target_id"] == made.id != sandbox.id
    assert other.request("GET", "/v1/operations?kind=create").status == 400


def test_the_node_counts_its_sandboxes(api, sandbox):
    (node,) = api.get("/v1/nodes")["data"]
    assert (node["state"], node["runtime"]) == ("ready", sandbox.get()["runtime"])
    assert node["sandbox_count"] >= 1
    assert 0 < node["disk"]["free_mib"] <= node["disk"]["total_mib"]


def put_new(api, files, path, body):
    url = f"{files}/files/content?path={path}"
    return api.request("PUT", url, body=body, headers={"If-None-Match": "*"})


def test_an_exclusive_upload_replaces_nothing(api, sandbox):
    sandbox.sh("mkdir -m 733 /tmp/drop && cd /tmp/drop && ln -s nowhere link")
    volume = "/v1/volumes/" + api.post("/v1/volumes", {"name": "exclusive"})["id"]
    for files, path in ((sandbox.path, "/tmp/drop/keep"), (volume, "/keep")):
        assert put_new(api, files, path, b"first").status == 200
        refused = put_new(api, files, path, b"second")
        assert refused.status == 412
        assert {"key": "errno", "value": "EEXIST"} in refused.json["details"]
        assert api.request("GET", f"{files}/files/content?path={path}").body == b"first"
        tar = api.request("PUT", f"{files}/files/tar?path=/tmp", headers={"If-None-Match": "*"})
        assert tar.status == 400
    api.delete(volume)
    assert put_new(api, sandbox.path, "/tmp/drop/link", b"lost").status == 412

    def overtaken():
        yield bytes(1 << 20)
        draft_is_open = "ls -l /proc/1/fd | grep -q /tmp/drop/"
        wait_until(lambda: sandbox.run(draft_is_open, user="root").exit_code == 0, "the draft")
        sandbox.sh("echo theirs >/tmp/drop/late")
        yield b"end"

    assert put_new(api, sandbox.path, "/tmp/drop/late", overtaken()).status == 412
    left = sandbox.sh("cd /tmp/drop; cat late; ls -A; rm -r /tmp/drop")
    assert left.split() == ["theirs", "keep", "late", "link"]


def event_socket(api):
    protocols = ["events", f"bearer.{api.token}"]
    return api.with_token(None).websocket("/v1/sandbox-events", subprotocols=protocols)


def test_a_stream_can_come_over_a_websocket(api, sandbox):
    with event_socket(api) as socket:
        assert socket.subprotocol == "events"
        assert socket.ping().wait(TIMEOUT)
        messages = list(iter(lambda: socket.recv(TIMEOUT), "event: synced\ndata: {}\n\n"))
    assert any(f'event: sandbox\ndata: {{"id":"{sandbox.id}"' in message for message in messages)
    assert socket.close_code == 1000
    with pytest.raises(InvalidStatus, match="401"):
        event_socket(api.with_token("wrong"))


@pytest.mark.parametrize("end", ["sign out", "revoke the key"])
def test_terminals_streams_and_previews_end_with_the_sign_in(api, sandbox, end):
    key = api.post("/v1/api-keys", {"name": "browser", "role": "member"})
    browser, other = (sign_in(api.with_token(key["token"])) for _ in range(2))
    used, unused = (browser.post(f"{sandbox.path}/terminal-sessions", {}) for _ in range(2))
    cookie = visit(api, preview := link(Sandbox(browser, sandbox.id), 9)).headers["Set-Cookie"]

    def preview_status():
        return visit(api, origin(preview), Cookie=cookie.split(";")[0]).status

    def attach(session):
        return api.with_token(session["attach"]["token"]).websocket(session["attach"]["url"])

    with attach(used) as terminal, event_socket(browser) as stream:
        assert "attached" in terminal.recv(TIMEOUT)
        assert preview_status() == 502  # let in, to a port where nothing listens
        if end == "sign out":
            browser.delete("/v1/sign-ins/current")
        else:
            api.delete(f"/v1/api-keys/{key['id']}")
        for socket in (terminal, stream):
            with pytest.raises(ConnectionClosed):
                list(iter(lambda socket=socket: socket.recv(TIMEOUT), None))
    with pytest.raises(InvalidStatus, match="401"):
        attach(unused)
    assert preview_status() == 401
    assert status_for(other) == (200 if end == "sign out" else 401)
    api.post(f"{sandbox.path}/processes/{used['id']}:kill")


def test_forks_can_be_named(api, cli, sandbox):
    for body in ({"names": []}, {"names": ["a"], "count": 2}, {"names": ["n" * 5000]}):
        refused = api.request("POST", f"{sandbox.path}:fork", body)
        assert (refused.status, "`names`" in refused.json["message"]) == (400, True)
    assert api.request("POST", f"{sandbox.path}:fork", {"names": [1]}).status == 422
    ids = cli("fork", sandbox.id, "--name", "left", "--name", "right é").stdout.split()
    with Sandbox(api, ids[0]) as left, Sandbox(api, ids[1]) as right:
        assert [left.get()["name"], right.get()["name"]] == ["left", "right é"]
