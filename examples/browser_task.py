"""Searches a site in a sandbox's Chromium, which Playwright drives from outside.

The browser can reach that one site. Whatever a page does happens in the sandbox.

    space template browser      # once
    python examples/browser_task.py https://pypi.org/ httpx
"""

import sys
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.sync_api import Error, Page, sync_playwright

from space_sandbox import Sandbox

PATIENCE_MS = 600_000  # enough for an emulated guest


def visit(page: Page, url: str, tries: int = 3) -> None:
    for _ in range(tries - 1):
        with suppress(Error):
            page.goto(url)
            return
    page.goto(url)


def main(site: str, words: str) -> None:
    with (
        Sandbox.create("browser", allow=[urlsplit(site).netloc], ttl="30m") as box,
        sync_playwright() as playwright,
    ):
        url, headers = box.cdp_session()
        browser = playwright.chromium.connect_over_cdp(url, headers=headers, timeout=PATIENCE_MS)
        page = browser.contexts[0].pages[0]
        page.set_default_timeout(PATIENCE_MS)
        visit(page, site)
        search = page.get_by_role("searchbox").or_(page.get_by_role("textbox")).first
        search.fill(words)
        with page.expect_navigation():
            search.press("Enter")
        print("title:", ascii(page.title()))
        page.screenshot(path="results.png")
        for denial in box.denials():
            print("denied:", denial["what"])


if __name__ == "__main__":
    main(*sys.argv[1:])
