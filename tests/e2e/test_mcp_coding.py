"""MCP's tools for editing, searching and volumes, and its stateless version."""

import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support import host, wait_until
from test_mcp import Session, connect, find_id, is_gone, say

VERSION = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


@pytest.fixture
def session(api, sandbox):
    with closing(Session(api, sandboxes=[sandbox.id])) as opened:
        yield opened


def test_an_edit_is_exact_and_keeps_the_rest(session):
    path = "/tmp/edited"

    def edit(old, new, **more):
        return session.call("edit_file", path=path, old_string=old, new_string=new, **more)[0]

    session.sh(rf"printf '\357\273\277aaa\r\nb = 1\r\nb = 1\r\n\377' >{path}; chmod 750 {path}")
    assert "more than once" in edit("b = 1", "x", fails=True)
    assert "more than once" in edit("aa", "x", fails=True)
    assert "not in the file" in edit("B", "x", fails=True)
    assert "empty" in edit("", "x", fails=True)
    assert "2 replacements" in edit("1", "11", replace_all=True)
    edit("aaa\nb", "c\n\nd")
    wanted = r"\357\273\277c\r\n\r\nd = 11\r\nb = 11\r\n\377"
    assert session.sh(f"printf '{wanted}' | cmp - {path} && stat -c %a {path}") == "750"

    session.call("write_file", path=path, content="abcdef")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda letter: edit(letter, letter.upper()), "abcdef"))
    assert session.call("read_file", path=path) == ["ABCDEF"]
    path = "/bin/true"
    assert "binary" in edit("a", "b", fails=True)


def test_search(session):
    session.sh(
        "mkdir -p /tmp/s/src/deep /tmp/s/.git; cd /tmp/s; seq 9000 >many; printf %0900d 0 >long;"
        "echo 'x -Needle (' | tee a.py src/deep/b.py src/c.txt .git/d.py; printf 'Needle\\0' >bin"
    )

    def search(**arguments):
        return session.call("search_files", path="/tmp/s", **arguments)

    assert sorted(search(pattern="-ne+dle", ignore_case=True, glob="**/*.py")[0].splitlines()) == [
        "/tmp/s/a.py:1:x -Needle (",
        "/tmp/s/src/deep/b.py:1:x -Needle (",
    ]
    assert search(glob="src/**/*.py") == ["/tmp/s/src/deep/b.py\n"]
    assert sorted(search(glob="{a,c}.{py,txt}")[0].split()) == ["/tmp/s/a.py", "/tmp/s/src/c.txt"]
    assert search(glob="src/**/c.txt") == ["/tmp/s/src/c.txt\n"]
    for glob in ("s/*.py", "sr/**/b.py", "{a}.py"):
        assert search(glob=glob) == ["[Nothing matches.]"]
    assert "alternatives" in search(glob="{a,b}" * 9, fails=True)[0]
    assert "[0-9]" in search(pattern=r"\d+", fails=True)[0]
    assert search(pattern=r"\\d|\(?:") == ["[Nothing matches.]"]
    assert search(pattern="Needle (", literal=True)[0].count("\n") == 3
    assert search(pattern="$(absent)'", literal=True) == ["[Nothing matches.]"]
    assert "grep" in search(pattern="(", fails=True)[0]
    assert search(pattern="0", glob="long")[0].endswith("0 [...]\n")
    found, note = search(pattern=".", glob="many")
    assert len(found) <= 30 << 10 and "cut short" in note
    assert "No volume" in session.call("list_volumes")[0]


def test_stateless_requests_share_a_sandbox_only_with_the_same_settings(api, sandbox):
    def send(method, settings, headers=(), meta=META, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        sent = {"MCP-Protocol-Version": VERSION, "Mcp-Method": method}
        sent |= {"Mcp-Name": params.get("name"), "Space-Settings": json.dumps(settings)}
        return api.request("POST", "/mcp", message, headers=sent | dict(headers))

    def refusal(*arguments, **more):
        response = send(*arguments, **more)
        return response.status, response.json["error"]["code"]

    assert refusal("server/discover", {}) == refusal("prompts/list", {}) == (404, -32601)
    assert refusal("tools/list", {}, meta={}) == (400, -32602)
    assert refusal("tools/list", {}, {"Mcp-Method": "ping"}) == (400, -32020)
    assert refusal("tools/call", {}, {"Mcp-Name": "read_file"}, name="delete") == (400, -32020)
    later = META | {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    assert refusal("tools/list", {}, {"MCP-Protocol-Version": "2099-01-01"}, later) == (400, -32022)
    found = send("server/discover", {"stateless": True}).json["result"]
    assert (found["supportedVersions"], found["resultType"]) == ([VERSION], "complete")

    def look(settings, **arguments):
        result = send("tools/call", settings, name="list_volumes", arguments=arguments).json
        return result["result"]["content"][0]["text"]

    mine, given = {"create": {"name": str(uuid.uuid4())}}, {"sandboxes": [sandbox.id]}
    made = find_id("sbx_", look(mine))
    assert "No volume" in look(mine)
    assert "no such sandbox" in look(given, sandbox=made)
    ending = {"MCP-Protocol-Version": VERSION, "Space-Settings": json.dumps(mine)}
    api.delete("/mcp", headers=ending)
    wait_until(lambda: is_gone(api, made), "its sandbox to go")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transport", "options", "is_stateless"),
    [("stdio", [], True), ("http", ["--stateless"], True), ("http", [], False)],
)
def test_the_official_client_edits_in_a_volume(daemon, api, transport, options, is_stateless):
    name = f"mcp-{uuid.uuid4()}"

    async def drive():
        async with connect(daemon, transport, "-v", f"{name}:/data", *options) as client:
            assert (client.protocol_version == VERSION) == is_stateless
            assert "edit_file" in [tool.name for tool in (await client.list_tools()).tools]
            listing = await say(client, "list_volumes")
            assert f"/data: the volume {name}, writable" in listing
            await say(client, "write_file", path="/data/note", content="one two")
            await say(client, "edit_file", path="/data/note", old_string="one", new_string="1")
            assert (
                await say(client, "search_files", path="/data", pattern="1")
                == "/data/note:1:1 two\n"
            )
            return find_id("sbx_", listing)

    api.post("/v1/volumes", {"name": name, "size_mib": 16})
    made = asyncio.run(asyncio.wait_for(drive(), host.TIMEOUT))
    if "--stateless" in options:
        api.delete(f"/v1/sandboxes/{made}")
    wait_until(lambda: is_gone(api, made), "its sandbox to go")
    assert api.request("GET", f"/v1/volumes/{name}/files/content?path=note").body == b"1 two"
    api.delete(f"/v1/volumes/{name}")
