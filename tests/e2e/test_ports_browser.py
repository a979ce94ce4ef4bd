"""Previews and CDP sessions, with a real browser."""

import contextlib
import inspect
import select
import socket
import threading

import pytest

from support import TIMEOUT
from support.ports import origin, start_servers

pytestmark = pytest.mark.slow

CHROMIUM = "/usr/bin/chromium"

# The seed template has no browser, so the guest's port 9222 leads back out to the host's.
LENT_PORT = """
import select, socket, threading
clients, lenders = (socket.create_server(("127.0.0.1", port)) for port in (9222, 9223))
print("listening", flush=True)
while True:
    pair = (clients.accept()[0], lenders.accept()[0])
    pair[1].send(b"!")
    threading.Thread(target=join, args=pair).start()
"""


def join(one, other):
    with one, other:
        try:
            while data := (source := select.select([one, other], [], [])[0][0]).recv(65536):
                (other if source is one else one).sendall(data)
        except ConnectionError:
            return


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


def lend_port(forwarded, browser_port):
    """Answers the guest's clients of port 9222 with the host's browser, one after the other."""
    with contextlib.suppress(OSError):
        while (guest := socket.create_connection(("127.0.0.1", forwarded))).recv(1):
            pair = (guest, socket.create_connection(("127.0.0.1", browser_port)))
            threading.Thread(target=join, args=pair, daemon=True).start()


def test_playwright_drives_a_browser_through_a_cdp_session(chromium, api, cli, fresh_sandbox):
    chromium.launch(executable_path=CHROMIUM, args=["--remote-debugging-port=9333"])
    with fresh_sandbox.start(["python3", "-c", inspect.getsource(join) + LENT_PORT]) as stream:
        stream.until("stdout")
    with cli.start("port-forward", fresh_sandbox.id, "9223") as forward:
        try:
            forward.stdout.readline()
            threading.Thread(target=lend_port, args=(9223, 9333), daemon=True).start()
            request = {"port": 9222, "protocol": "cdp"}
            attach = api.post(f"{fresh_sandbox.path}/protocol-sessions", request)["attach"]
            headers = {"Authorization": f"Bearer {attach['token']}"}
            driven = chromium.connect_over_cdp(
                api.url + attach["url"], headers=headers, timeout=TIMEOUT * 1000
            )
            assert driven.new_page().evaluate("6 * 7") == 42
        finally:
            forward.terminate()
