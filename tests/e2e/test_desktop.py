"""`space template browser` and `desktop`, with Playwright, the SDK and the official MCP client."""

import asyncio
import base64
import struct
import subprocess
import sys

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import space_sandbox as sdk
from support import graphical, host, mirrors
from support.builds import build
from support.ports import link

PATIENCE = 900  # seconds: Chromium is slow in an emulated guest
heavy = [pytest.mark.long, pytest.mark.timeout(3600)]


def test_a_sandbox_with_no_desktop_says_so(api, sandbox):
    click = {"actions": [{"type": "click"}]}
    for method, route, body in (("GET", "/screenshot", None), ("POST", ":input", click)):
        response = api.request(method, f"{sandbox.path}/desktop{route}", body)
        assert response.status == 409
        assert {"key": "reason", "value": "no_desktop"} in response.json["details"]


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ([], "from 1 to 100"),
        ([{"type": "click"}, {"type": "wave"}], "actions[1]"),
        ([{"type": "click", "x": 1}], "go together"),
        ([{"type": "move", "x": -1, "y": 1}], "`x`"),
        ([{"type": "click", "text": "ignored?"}], "text"),
        ([{"type": "scroll"}], "direction"),
        ([{"type": "drag"}], "to_x"),
        ([{"type": "key", "keys": "a exec id"}], "names of keys"),
        ([{"type": "type", "text": "x" * 9000}] * 2, "16384"),
    ],
)
def test_a_bad_action_is_named(api, sandbox, actions, cause):
    response = api.request("POST", f"{sandbox.path}/desktop:input", {"actions": actions})
    assert response.status in (400, 422) and cause in response.json["message"], response.body


@pytest.fixture(scope="module")
def root():
    return graphical.archive()


@pytest.fixture(scope="module")
def own_daemon(root, world_daemon):
    build(world_daemon, "root", "--from", root)
    return world_daemon


def build_template(daemon, name):
    done = daemon.cli("template", name, "--from", "root", "--cpus", "2", timeout=PATIENCE)
    assert done.stdout == f"{name}\n"


class TestBrowser:
    pytestmark = heavy

    def test_the_example_searches_a_site(self, own_daemon, world, tmp_path):
        build_template(own_daemon, "browser")
        form = b'<form action=/found><input name=q></form><img src="https://ads.example.com/a">'
        mirrors.serve_files(world, {"/shop": form})
        world.web.routes["/found"] = lambda asked: asked.reply(
            200, f"<title>{asked.path}</title>".encode(), {"Content-Type": "text/html"}
        )
        # Not HTTPS: on a busy host, an emulated Chromium takes longer over a handshake than the
        # gateway allows. test_trust.py shows that it trusts the gateway.
        example = host.ROOT / "examples/browser_task.py"
        output = subprocess.check_output(
            [sys.executable, example, "http://shop.example.com/shop", "red shoes"],
            env=host.environment(**own_daemon.cli.variables, PYTHONPATH=host.ROOT / "sdk/python"),
            cwd=tmp_path,
            text=True,
        )
        assert "title: '/found?q=red+shoes'" in output
        assert "denied: ads.example.com" in output and "accounts.google" not in output
        assert not world.web.seen("ads.example.com")
        assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
        assert own_daemon.sandboxes() == []


class TestDesktop:
    pytestmark = heavy

    @pytest.fixture(scope="class")
    @staticmethod
    def desktop(own_daemon):
        build_template(own_daemon, "desktop")
        with own_daemon.api.create(template="desktop", env={"SCREEN_SIZE": "1024x640"}) as made:
            yield made

    @pytest.fixture
    def box(self, own_daemon, desktop):
        with sdk.Client(own_daemon.url, own_daemon.api.token) as client:
            yield client.sandbox(desktop.id)

    @staticmethod
    def open_terminal(box, name, script):
        """In the top left corner."""
        box.spawn(["xterm", "-T", name, "-geometry", "80x24+0+0", "-e", "bash", "-c", script])
        # The search fails if another window closes during it.
        search = ["xdotool", "search", "--sync", "--onlyvisible", "--name", name]
        host.wait_until(lambda: box.exec(search).exit_code == 0, "the terminal")

    @staticmethod
    def await_file(box, name):
        return host.wait_until(lambda: box.exec(["cat", name]).stdout_bytes, name)

    def test_a_screenshot_waits_for_the_display_and_shows_changes(self, box):
        empty = box.screenshot()
        assert struct.unpack(">II", empty[16:24]) == (1024, 640)
        assert box.exec("pwd").stdout == "/home/user\n"
        self.open_terminal(box, "typing", 'read -r line; printf %s "$line" >typed')
        assert len(box.screenshot()) > len(empty)
        text = '-it\'s $(plain) "text" é'
        box.desktop_input(
            {"type": "click", "x": 100, "y": 100},
            {"type": "type", "text": text + "xx"},
            {"type": "key", "keys": "BackSpace", "count": 2},
            {"type": "key", "keys": "Return"},
        )
        assert self.await_file(box, "typed").decode() == text
        with pytest.raises(sdk.ConflictError, match="NoSuchKey"):
            box.desktop_input({"type": "key", "keys": "NoSuchKey"})

    def test_the_mouse(self, box):
        # The terminal reports each press and release: its button, and its column and row.
        # Its answer on the cursor's place shows that it has taken up the request for that.
        script = r"""printf '\e[?1000h\e[?1006h\e[6n'; read -rsd R; echo up >armed
            read -rsd. seen; echo "$seen" >mouse"""
        self.open_terminal(box, "mouse", script)
        self.await_file(box, "armed")
        box.desktop_input(
            {"type": "click", "x": 100, "y": 100, "button": "right"},
            {"type": "scroll", "direction": "down", "count": 2},
            {"type": "drag", "x": 50, "y": 100, "to_x": 300, "to_y": 100},
            {"type": "type", "text": "."},
        )
        reports = self.await_file(box, "mouse").decode().strip().split("\x1b[<")[1:]
        events = [report.split(";")[0] + report[-1] for report in reports]
        assert events == ["2M", "2m", "65M", "65M", "0M", "0m"]
        assert int(reports[-1].split(";")[1]) - int(reports[-2].split(";")[1]) > 30

    def test_a_browser_watches_it_and_a_foreign_page_cannot(self, box, desktop):
        from playwright.sync_api import sync_playwright

        box.screenshot()
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path="/usr/bin/chromium").new_page()
            page.set_default_timeout(host.TIMEOUT * 1000)
            page.goto(link(desktop, 6080))
            page.locator("html.noVNC_connected canvas[width='1024']").wait_for()
        url, headers = box.port_session(6080)
        with pytest.raises(InvalidStatus, match="403"):
            connect(
                f"ws{url.removeprefix('http')}/websockify",
                origin="https://other.example.com",
                additional_headers=headers,
            )

    def test_the_official_mcp_client(self, own_daemon, desktop):
        from mcp import Client, StdioServerParameters

        server = StdioServerParameters(
            command=str(host.SPACE),
            args=["mcp", "--sandbox", desktop.id],
            env=own_daemon.cli.variables,
        )

        async def use():
            async with Client(server) as client:
                move = {"actions": [{"type": "move", "x": 321, "y": 123}]}
                assert not (await client.call_tool("desktop_input", move)).is_error
                return (await client.call_tool("screenshot", {})).content

        (image,) = asyncio.run(use())
        assert base64.b64decode(image.data).startswith(b"\x89PNG")
        assert desktop.run("xdotool getmouselocation").text.startswith("x:321 y:123 ")

    def test_it_comes_back_after_a_stop(self, box):
        box.stop()
        box.start()
        assert box.screenshot().startswith(b"\x89PNG")
