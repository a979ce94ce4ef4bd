"""A private preview in a real browser."""

import pytest

from support import TIMEOUT
from support.ports import origin, start_servers

pytestmark = pytest.mark.slow


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright  # only the slow lane installs it

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium")


def test_a_page_with_a_websocket_loads_before_and_after_a_suspend(browser, cli, make_sandbox):
    sandbox = make_sandbox(idle_timeout="1h")
    start_servers(sandbox)
    url = cli("preview", "--path", "/page", sandbox.id, "8000").stdout.strip()
    page = browser.new_page()
    page.set_default_timeout(TIMEOUT * 1000)
    page.goto(url)
    page.get_by_text("hello 1").wait_for()
    assert page.url == f"{origin(url)}/page"
    assert page.evaluate("document.cookie") == ""

    sandbox.act("suspend")
    page.reload()
    page.get_by_text("hello 2").wait_for()

    stranger = browser.new_page()
    assert stranger.goto(url).status == stranger.goto(page.url).status == 401
