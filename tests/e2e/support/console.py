"""A browser for the web console."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support.api import Sandbox
from support.daemon import Daemon
from support.host import TIMEOUT

CHROMIUM = "/usr/bin/chromium"
WIDE, NARROW = {"width": 1280, "height": 760}, {"width": 390, "height": 760}
MARKUP = "<img src=x onerror=alert(1)><b>\"'&amp;"
TOO_WIDE = """parts => [...document.querySelectorAll(parts)]
    .filter(one => one.scrollWidth > one.clientWidth).map(one => one.className || one.tagName)"""


@contextlib.contextmanager
def launch() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright  # only the slow lane installs it

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def lend_a_screen(sandbox: Sandbox, picture: bytes) -> None:
    """Stands in for a display's tools. The screen is that PNG, and input goes to /tmp/input."""
    files = {
        "/tmp/screen.png": picture,
        "/usr/local/bin/scrot": b"#!/bin/sh\ncat /tmp/screen.png\n",
        "/usr/local/bin/xdotool": b'#!/bin/sh\necho "$@" >>/tmp/input\n',
    }
    for path, body in files.items():
        sandbox.api.put(f"{sandbox.path}/files/content?path={path}&user=root&mode=755", body=body)


class Console:
    """A tab, which notes script errors, policy violations and requests to other hosts."""

    def __init__(self, browser: Any, daemon: Daemon, context: Any = None) -> None:
        """Without a `context`, it is the first tab of a browser of its own."""
        self.daemon = daemon
        self.faults: list[str] = []
        self.context = context or browser.new_context(viewport=WIDE)
        self.context.set_default_timeout(TIMEOUT * 1000)
        self.page = self.context.new_page()
        self.page.on("pageerror", lambda error: self.faults.append(str(error.stack)))
        self.page.on("console", self._on_message)
        self.page.on("request", self._on_request)

    def new_tab(self) -> "Console":
        tab = Console(None, self.daemon, self.context)
        tab.faults = self.faults
        return tab

    def _on_message(self, message: Any) -> None:
        is_refusal = message.text.startswith(("Failed to load resource", "WebSocket connection"))
        if message.type == "error" and not is_refusal:
            self.faults.append(message.text)

    def _on_request(self, request: Any) -> None:
        if not request.url.removeprefix("blob:").startswith(self.daemon.url):
            self.faults.append(f"a request to {request.url}")

    def sign_in(self, token: str | None = None) -> str:
        """Returns the link that it used."""
        env = {"SPACE_API_URL": self.daemon.url, "SPACE_API_TOKEN": token} if token else {}
        link = str(self.daemon.cli("console", "--no-open", env=env).stdout.strip())
        self.page.goto(link)
        self.page.get_by_text("live", exact=True).wait_for(state="attached")
        return link

    def go(self, path: str) -> None:
        self.page.goto(f"{self.daemon.url}/console#/{path}")

    def see(self, text: Any) -> None:
        self.page.get_by_text(text).first.wait_for()

    def row(self, *texts: Any) -> Any:
        """The first row with all the texts, once there is one."""
        rows = self.page.locator("tbody tr")
        for text in texts:
            rows = rows.filter(has_text=text)
        rows.first.wait_for()
        return rows.first

    def press(self, name: str, within: Any = None) -> None:
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def choose(self, row: Any, item: str) -> None:
        row.get_by_role("button", name="Actions for").click()
        self.page.get_by_role("menuitem", name=item).click()

    @property
    def dialog(self) -> Any:
        return self.page.get_by_role("dialog")

    def submit(self, verb: str, **fields: str) -> None:
        """Fills in the open dialog and submits it. A field is named by the start of its label."""
        for label, value in fields.items():
            control = self.dialog.locator(f"[data-label^='{label.replace('_', ' ')}']").first
            if control.evaluate("control => control.tagName") == "SELECT":
                control.select_option(label=value)
            else:
                control.fill(value)
        self.press(verb, self.dialog)

    def answer(self, verb: str, **fields: str) -> None:
        """The same, and waits for it to succeed."""
        self.submit(verb, **fields)
        self.page.locator("body:not(:has(dialog)), dialog [role=alert]").first.wait_for()
        assert not self.dialog.count(), self.dialog.inner_text()

    def refusal(self, verb: str, **fields: str) -> str:
        """The same, and returns why it failed."""
        self.submit(verb, **fields)
        return str(self.dialog.get_by_role("alert").inner_text())

    def upload(self, name: str | Path, content: bytes | None = None) -> None:
        file = {"name": name, "mimeType": "text/plain", "buffer": content} if content else name
        self.page.locator("input[type=file]").set_input_files(file)

    def limit_uploads(self, bytes_a_second: int) -> None:
        """-1 lifts the limit."""
        speed = {"offline": False, "latency": 0, "downloadThroughput": -1}
        self._devtools.send("Network.enable")
        self._devtools.send(
            "Network.emulateNetworkConditions", speed | {"uploadThroughput": bytes_a_second}
        )

    @functools.cached_property
    def _devtools(self) -> Any:
        return self.context.new_cdp_session(self.page)

    def too_wide(self, parts: str = "html, aside, main, nav, .card, dialog") -> list[str]:
        return list(self.page.evaluate(TOO_WIDE, parts))

    def screen(self) -> list[str]:
        """The terminal's lines that are not empty."""
        lines = self.page.locator(".xterm-rows > div").all_text_contents()
        return [text for line in lines if (text := line.replace("\xa0", " ").strip())]

    def run(self, line: str) -> None:
        """Types into the terminal."""
        self.page.get_by_text("Connected", exact=True).wait_for()
        self.page.get_by_label("Terminal input").focus()
        self.page.keyboard.insert_text(line)
        self.page.keyboard.press("Enter")
