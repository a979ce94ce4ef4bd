"""Previews and CDP sessions, with a real browser."""

import pytest

from support import TIMEOUT
from support.ports import LENT, lent_port, origin, start_servers

pytestmark = pytest.mark.slow

CHROMIUM = "/usr/bin/chromium"


@pytest.fixture
def chromium():
    from playwright.sync_api import sync_playwright  # only the slow lane installs it

    with sync_playwright() as playwright:
        yield playwright.chromium


def test_a_page_with_a_websocket_loads_before_and_after_a_suspend(chromium, cli, make_sandbox):
    browser = chromium.launch(executable_path=CHROMIUM)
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


def test_playwright_drives_a_browser_through_a_cdp_session(chromium, api, cli, fresh_sandbox):
    chromium.launch(executable_path=CHROMIUM, args=["--remote-debugging-port=9333"])
    with lent_port(cli, fresh_sandbox, 9333):  # the seed has no browser
        request = {"port": LENT, "protocol": "cdp"}
        attach = api.post(f"{fresh_sandbox.path}/protocol-sessions", request)["attach"]
        headers = {"Authorization": f"Bearer {attach['token']}"}
        driven = chromium.connect_over_cdp(
            api.url + attach["url"], headers=headers, timeout=TIMEOUT * 1000
        )
        assert driven.new_page().evaluate("6 * 7") == 42
