"""A browser for the web console."""

import contextlib
from collections.abc import Iterator
from typing import Any

from support.daemon import Daemon
from support.host import TIMEOUT

CHROMIUM = "/usr/bin/chromium"


@contextlib.contextmanager
def launch() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright  # only the slow lane installs it

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


class Console:
    """A tab, which notes script errors, policy violations and requests to other hosts."""

    def __init__(self, browser: Any, daemon: Daemon) -> None:
        self.daemon = daemon
        self.faults: list[str] = []
        self.context = browser.new_context(viewport={"width": 1280, "height": 760})
        self.context.set_default_timeout(TIMEOUT * 1000)
        self.page = self.context.new_page()
        self.page.on("pageerror", lambda error: self.faults.append(str(error.stack)))
        self.page.on("console", self._on_message)
        self.page.on("request", self._on_request)

    def _on_message(self, message: Any) -> None:
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _on_request(self, request: Any) -> None:
        if not request.url.removeprefix("blob:").startswith(self.daemon.url):
            self.faults.append(f"a request to {request.url}")

    def sign_in(self, token: str | None = None) -> str:
        """Returns the link that it used."""
        env = {"SPACE_API_URL": self.daemon.url, "SPACE_API_TOKEN": token} if token else {}
        link = str(self.daemon.cli("console", "--no-open", env=env).stdout.strip())
        self.page.goto(link)
        self.page.get_by_text("live", exact=True).wait_for()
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

    def answer(self, verb: str, **fields: str) -> None:
        """Fills in the open dialog, submits it, and waits for it to succeed."""
        dialog = self.page.get_by_role("dialog")
        for label, value in fields.items():
            dialog.get_by_label(label.replace("_", " ")).fill(value)
        self.press(verb, dialog)
        self.page.locator("body:not(:has(dialog)), dialog .notice").first.wait_for()
        assert not dialog.count(), dialog.inner_text()

    def run(self, line: str) -> None:
        """Types into the terminal."""
        self.page.get_by_text("Connected", exact=True).wait_for()
        self.page.get_by_label("Terminal input").focus()
        self.page.keyboard.insert_text(line)
        self.page.keyboard.press("Enter")
