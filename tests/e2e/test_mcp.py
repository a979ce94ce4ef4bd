"""The MCP server: by hand, and with the official SDK over both transports."""

import asyncio
import base64
import contextlib
import http.client
import itertools
import json
import re
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from support import Sandbox, host, wait_until

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="  # noqa: E501
GREETING = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}


def find_id(prefix, text):
    return re.search(prefix + r"[-0-9a-f]{36}", text)[0]


def is_gone(api, sandbox_id):
    return api.request("GET", f"/v1/sandboxes/{sandbox_id}").status == 404


class Session:
    def __init__(self, api, **settings):
        self.api, self.ids = api, itertools.count(1)
        answer = api.request(
            "POST", "/mcp", GREETING, headers={"Space-Settings": json.dumps(settings)}
        )
        assert "result" in answer.json, answer.body
        self.headers = {"Mcp-Session-Id": answer.headers["Mcp-Session-Id"]}

    def send(self, **message):
        return self.api.request("POST", "/mcp", {"jsonrpc": "2.0"} | message, headers=self.headers)

    def call(self, tool, fails=False, request_id=None, **arguments):
        """The pieces of text in the result."""
        params = {"name": tool, "arguments": arguments}
        answer = self.send(id=request_id or next(self.ids), method="tools/call", params=params).json
        assert answer["result"]["isError"] == fails, answer
        return [piece["text"] for piece in answer["result"]["content"]]

    def sh(self, command, **arguments):
        *_, output, ending = ["", *self.call("run_command", command=command, **arguments)]
        assert ending == "[Exit code 0.]"
        return output.strip()

    def close(self):
        self.api.request("DELETE", "/mcp", headers=self.headers)


@pytest.fixture
def open_session(api):
    with contextlib.ExitStack() as cleanup:
        yield lambda **settings: cleanup.enter_context(contextlib.closing(Session(api, **settings)))


@pytest.fixture
def session(open_session, sandbox):
    return open_session(sandboxes=[sandbox.id])


def test_denials_are_explained_and_only_a_person_grants_access(api, open_session):
    session = open_session()
    said = session.call("run_command", True, command="getent hosts a.example.com")[-2]
    arguments = json.loads(re.search(r"call request_access with (\{.*\})", said)[1])
    assert arguments == {"access": "full", "destination": "a.example.com"}
    approval = find_id("apr_", session.call("request_access", reason="why", **arguments)[0])
    path = f"/v1/approvals/{approval}"
    policy = f"/v1/sandboxes/{api.get(path)['sandbox_id']}/network-policy"
    assert api.get(policy)["egress"]["allow"] == []
    assert api.request("POST", f"{path}:approve", {"scope": "once"}).status == 400
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(session.call, "request_access", wait_seconds=60, **arguments)
        assert api.post(f"{path}:approve")["note"] == "why"
        assert re.search("has approved|allows this already", answer.result()[0])
    assert session.sh("getent hosts a.example.com").endswith("a.example.com")

    approval = find_id("apr_", session.call("request_access", destination="b.example.com")[0])
    api.post(f"/v1/approvals/{approval}:reject", {"scope": "sandbox"})
    assert "rejected" in session.call("request_access", True, destination="b.example.com")[0]


def test_who_may_ask(api, session):
    def status(client=api, path="/mcp", **headers):
        return client.request("POST", path, GREETING, headers=headers).status

    def key(role):
        return api.with_token(api.post("/v1/api-keys", {"name": "mcp", "role": role})["token"])

    assert (status(api.with_token(None)), status(key("viewer"))) == (401, 403)
    assert (status(Origin="https://example.com"), status(Origin="null")) == (403, 403)
    assert status(Origin="http://rebound.example.com", Host="rebound.example.com") == 403
    assert status(Origin=api.url) == 200
    assert status(path="/mcp?allow=example.com") == 400
    assert api.request("GET", "/mcp").status == 405
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert api.request("POST", "/mcp", ping).status == 400
    assert key("member").request("POST", "/mcp", ping, headers=session.headers).status == 404
    assert session.send(**ping).json["result"] == {}
    session.close()
    assert session.send(**ping).status == 404


def test_bad_messages(api, session):
    assert session.send(method="notifications/initialized").status == 202
    assert session.send(id=1, method="resources/list").json["error"]["code"] == -32601
    assert session.send(id=1).json["error"]["code"] == -32600
    assert (
        session.send(id=1, method="tools/call", params={"name": "x"}).json["error"]["code"]
        == -32602
    )
    assert api.request("POST", "/mcp", body=b"{").json["error"]["code"] == -32700
    batch = [{"jsonrpc": "2.0", "id": 1, "method": "ping"}, {"jsonrpc": "2.0", "method": "note"}]
    assert [each["id"] for each in api.post("/mcp", batch, headers=session.headers)] == [1]
    assert "command" in session.call("run_command", fails=True)[0]
    for settings in (
        "{",
        "[]",
        '{"alow": 1}',
        '{"sandboxes": [1]}',
        '{"create": {"network_policy": {}}}',
    ):
        answer = api.post("/mcp", GREETING, headers={"Space-Settings": settings})
        assert "the session's settings" in answer["error"]["message"]


def test_long_output_can_be_read_to_its_end(session):
    command = "seq -f 'é%g' 20000"
    expected = "".join(f"é{n}\n" for n in range(1, 20001))
    shown = session.sh(command)
    head, process_id, offset, tail = re.split(
        r"\n\[.* process_id (\S+) and offset (\d+)\.]\n", shown
    )
    assert len(shown.encode()) < 32 << 10
    assert expected.rstrip().endswith(tail)
    while offset:
        page, note = session.call("read_output", process_id=process_id, offset=int(offset))
        head += page
        offset = "".join(re.findall(r"offset (\d+)", note))
    assert head == expected

    session.sh(f"{command} >/tmp/mcp-long")
    text, offset = "", "0"
    while offset:
        page, *note = session.call("read_file", path="/tmp/mcp-long", offset=int(offset))
        text += page
        offset = "".join(re.findall(r"offset (\d+)", "".join(note)))
    assert text == expected
    assert "binary" in session.call("read_file", fails=True, path="/bin/sh")[0]
    assert "Cut after" in session.call("list_files", path="/usr/share", depth=3)[-1]


def test_a_slow_command_goes_on_and_a_cancelled_one_ends(session, sandbox):
    command = "mkfifo /tmp/mcp-gate; cat /tmp/mcp-gate; exit 3"
    (note,) = session.call("run_command", command=command, wait_seconds=0)
    session.sh("until [ -p /tmp/mcp-gate ]; do sleep 0.1; done; echo late >/tmp/mcp-gate")
    process_id = re.search(r"Still running.* process_id (\S+)", note)[1]
    result = session.call("read_output", fails=True, process_id=process_id)
    assert result == ["late\n", "[Exit code 3.]"]

    with ThreadPoolExecutor() as pool:
        ending = pool.submit(session.call, "run_command", True, "slow", command="sleep 612")
        processes = f"{sandbox.path}/processes"
        wait_until(lambda: "sleep 612" in str(session.api.get(processes)), "the command")
        session.send(method="notifications/cancelled", params={"requestId": "slow"})
        assert ending.result() == ["[Exit code 137.]"]


def test_a_session_keeps_to_what_it_has(api, open_session, session, sandbox):
    policy = {"egress": {"default_action": "deny", "allow": [{"domain": "a.example.com"}]}}
    own = open_session(create={"network_policy": policy, "env": {"WHO": "mine"}})
    with ThreadPoolExecutor() as pool:
        first = pool.map(lambda _: own.call("run_command", command="echo $WHO"), range(3))
    pieces = [piece for result in first for piece in result]
    (news,) = [piece for piece in pieces if "new sandbox" in piece]
    assert pieces.count("mine\n") == 3
    main = find_id("sbx_", news)
    child = find_id("sbx_", own.call("fork")[0])
    checkpoint = find_id("snap_", own.call("checkpoint")[0])
    for each in main, child:
        allowed = api.get(f"/v1/sandboxes/{each}/network-policy")["egress"]["allow"]
        assert allowed == policy["egress"]["allow"]

    assert "no argument" in own.call("fork", fails=True, network_policy={})[0]
    assert "at most 16" in own.call("fork", fails=True, count=15)[0]
    for tool, arguments in (
        ("run_command", {"command": "true", "sandbox": main}),
        ("read_file", {"path": "/etc/passwd", "sandbox": child}),
        ("fork", {"sandbox": main}),
        ("expose_port", {"port": 80, "sandbox": main}),
        ("rollback", {"checkpoint": checkpoint}),
        ("delete", {"id": main}),
        ("delete", {"id": checkpoint}),
    ):
        assert "in this session" in session.call(tool, fails=True, **arguments)[0]
    assert "cannot delete" in session.call("delete", fails=True, id=sandbox.id)[0]

    own.close()
    session.close()
    wait_until(lambda: is_gone(api, main) and is_gone(api, child), "its sandboxes to go")
    assert api.request("GET", f"/v1/snapshots/{checkpoint}").status == 404
    assert sandbox.sh("echo here") == "here"


def test_a_bad_template_is_named(open_session):
    session = open_session(create={"template": "absent"})
    for _ in range(2):
        assert "absent" in session.call("list_files", fails=True)[0]


def test_the_bridge_answers_a_script_and_tidies_up(api, cli):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_files"}}
    lines = f"\ufeff{json.dumps(GREETING)}\r\n\r\nnonsense\r\n{json.dumps(call)}"
    answers = [json.loads(line) for line in cli("mcp", input=lines).stdout.splitlines()]
    assert [answer["id"] for answer in answers] == [0, None, 1]
    made = find_id("sbx_", answers[2]["result"]["content"][0]["text"])
    wait_until(lambda: is_gone(api, made), "its sandbox to go")

    with cli.start("mcp") as bridge:
        bridge.stdin.write(f"{json.dumps(GREETING)}\n{json.dumps(call)}\n".encode())
        bridge.stdin.flush()
        made = find_id("sbx_", (bridge.stdout.readline() + bridge.stdout.readline()).decode())
        bridge.send_signal(signal.SIGTERM)
        assert bridge.wait() == 0
    wait_until(lambda: is_gone(api, made), "its sandbox to go")


@pytest.mark.slow
def test_sessions_outlive_the_daemon_and_then_expire(make_daemon):
    daemon = make_daemon()
    lasting, forgotten, kept = (
        Session(daemon.api),
        Session(daemon.api),
        Session(daemon.api, keep=True),
    )
    made = [find_id("sbx_", each.call("list_files")[0]) for each in (lasting, forgotten, kept)]
    lasting.sh("echo before >note")
    daemon.api.wait(daemon.api.post(f"/v1/sandboxes/{made[0]}:suspend"))
    daemon.stop()
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "api/space.db")) as store, store:
        store.execute("UPDATE workspaces SET used_at = 0 WHERE main_id <> ?", [made[0]])
        store.execute("UPDATE sandboxes SET access_at = 0, command_at = 0 WHERE id = ?", [made[1]])
    daemon.start()
    lasting.api = kept.api = daemon.api
    assert lasting.sh("cat note") == "before"
    wait_until(lambda: is_gone(daemon.api, made[1]), "the forgotten sandbox to go")
    assert kept.send(id=1, method="ping").status == 404
    assert not is_gone(daemon.api, made[2])

    daemon.api.wait(daemon.api.post(f"/v1/sandboxes/{made[0]}:stop"))
    assert lasting.sh("cat note") == "before"
    lasting.call("delete", id=made[0])
    assert "new sandbox" in lasting.call("run_command", fails=True, command="cat note")[0]


@contextlib.asynccontextmanager
async def connect(daemon, transport, *options, env=None):
    # Only the slow lane installs the SDK.
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client

    async with contextlib.AsyncExitStack() as stack:
        if transport == "stdio":
            variables = host.environment(**daemon.cli.variables | (env or {}))
            server = mcp.StdioServerParameters(
                command=str(host.SPACE), args=["mcp", *options], env=variables
            )
        else:
            printed = daemon.cli("mcp", "--print-config", *options).stdout
            config = json.loads(printed.replace("${SPACE_API_TOKEN}", daemon.api.token))
            web = httpx2.AsyncClient(
                headers=config["headers"], timeout=host.TIMEOUT, trust_env=False
            )
            await stack.enter_async_context(web)
            server = streamable_http_client(config["url"], http_client=web)
        yield await stack.enter_async_context(mcp.Client(server))


async def say(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return "\n".join(piece.text for piece in result.content)


def open_link(daemon, link):
    """Does what a browser would."""
    place = urlsplit(link)
    with contextlib.closing(http.client.HTTPConnection(urlsplit(daemon.url).netloc)) as connection:
        connection.request("GET", f"{place.path}?{place.query}", headers={"Host": place.netloc})
        welcome = connection.getresponse()
        welcome.read()
        headers = {"Host": place.netloc, "Cookie": welcome.headers["Set-Cookie"].split(";")[0]}
        connection.request("GET", "/note", headers=headers)
        return connection.getresponse().read()


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_official_sdk_drives_every_tool(daemon, transport):
    async def drive():
        async with connect(daemon, transport, "-e", "WORD=h\u00e9llo") as client:
            assert len((await client.list_tools()).tools) == 20
            made = find_id("sbx_", await say(client, "write_file", path="d/note", content="one"))
            said = await say(client, "run_command", command="cat note; echo $WORD >&2", cwd="d")
            assert said == "oneh\u00e9llo\n\n[Exit code 0.]"
            await say(client, "write_file", path="d/plot", content=PIXEL, base64=True)
            (image,) = (await client.call_tool("read_file", {"path": "d/plot"})).content
            assert (image.type, image.mime_type, image.data) == ("image", "image/png", PIXEL)
            size = len(base64.b64decode(PIXEL))
            listing = await say(client, "list_files", path="d")
            assert listing == f"/home/user/d/note\t3\n/home/user/d/plot\t{size}\n"

            checkpoint = find_id("snap_", await say(client, "checkpoint", label="one"))
            await say(client, "write_file", path="d/note", content="two")
            child = find_id("sbx_", await say(client, "fork"))
            await say(client, "rollback", checkpoint=checkpoint)
            assert await say(client, "read_file", path="d/note") == "one"
            assert await say(client, "read_file", path="d/note", sandbox=child) == "two"
            await say(client, "delete", id=child)

            assert (await client.call_tool("expose_port", {"port": 8000})).is_error
            server = "python3 -um http.server -d d"
            said = await say(client, "run_command", command=server, wait_seconds=0)
            process_id = re.search(r"process_id (\S+)", said)[1]
            async with asyncio.timeout(host.TIMEOUT):
                while "Serving" not in said:
                    said = await say(client, "read_output", process_id=process_id, wait_seconds=1)
            link = (await say(client, "expose_port", port=8000)).split()[-1]
            assert open_link(daemon, link) == b"one"
            return made

    made = asyncio.run(drive())
    wait_until(lambda: is_gone(daemon.api, made), "its sandbox to go")


@pytest.mark.slow
def test_a_sessions_secret_goes_to_forks_by_any_route(api, open_session):
    def owners():
        return {each["sandbox_id"] for each in api.items("/v1/credentials?name=LENT")}

    session = open_session(secrets=[{"name": "LENT", "value": "x", "allowed_hosts": ["a.test"]}])
    by_tool = find_id("sbx_", session.call("fork")[0])
    assert by_tool in owners()
    (main,) = owners() - {by_tool}
    (child,) = Sandbox(api, main).act("fork")["result"]["results"]
    with Sandbox(api, child["sandbox_id"]) as by_api:
        assert owners() == {main, by_tool, by_api.id}


@pytest.mark.slow
def test_the_persons_network_and_secrets_hold_in_forks(world, make_daemon):
    daemon = make_daemon(env=world.env)
    options = "--secret", "TOKEN@api.example.com"
    secret = {"TOKEN": "a-secret-of-the-person"}
    refusal = daemon.cli("mcp", "--print-config", *options, env=secret, status=1)
    assert secret["TOKEN"] not in refusal.stdout + refusal.stderr

    async def drive():
        async with connect(daemon, "stdio", *options, env=secret) as client:
            child = (await say(client, "fork")).split('"')[1]
            for name, where in ("main", {}), ("child", {"sandbox": child}):
                command = f"env; curl -fsS https://api.example.com/{name}; ! curl -sS http://other.example.com/"
                said = await say(client, "run_command", command=command, **where)
                assert "[Exit code 0.]" in said
                assert secret["TOKEN"] not in said

    asyncio.run(drive())
    seen = {each.target: each.headers["Authorization"] for each in world.web.seen("example.com")}
    assert seen == dict.fromkeys(["/main", "/child"], f"Bearer {secret['TOKEN']}")
