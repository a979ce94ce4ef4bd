"""Vite and Jupyter with their default settings, through a preview under a domain of its own."""

import subprocess

import pytest

from support import TIMEOUT, host, mirrors
from support.builds import build
from support.ports import LENT, lent_port, link

pytestmark = pytest.mark.long

DOMAIN = "preview.example.net"  # Vite allows all of .localhost
SERVERS = host.ROOT / "tests/e2e/dev_servers"
PATIENCE = 5 * TIMEOUT

PAGE = '<script type="module" src="/main.js"></script>'
MODULE = "document.body.textContent = '{}'; import.meta.hot.accept()"
RUN_A_CELL = """async () => {
    const xsrf = document.cookie.match(/_xsrf=([^;]+)/)[1];
    const made = await fetch("/api/kernels", {method: "POST", headers: {"X-XSRFToken": xsrf}});
    if (!made.ok) return `status ${made.status}`;
    const {id} = await made.json();
    const socket = new WebSocket(`ws://${location.host}/api/kernels/${id}/channels`);
    const header = {msg_id: "1", msg_type: "execute_request", session: "1", version: "5.3"};
    const cell = {header, parent_header: {}, metadata: {}, channel: "shell"};
    cell.content = {code: "6 * 7", silent: false};
    socket.onopen = () => socket.send(JSON.stringify(cell));
    return new Promise((resolve) => {
        socket.onclose = () => resolve("closed");
        socket.onmessage = ({data}) => {
            const {msg_type, content} = JSON.parse(data);
            if (msg_type === "execute_result") resolve(content.data["text/plain"]);
        };
    });
}"""


@pytest.fixture(scope="module")
def daemon(make_module_daemon):
    return make_module_daemon("--preview-domain", DOMAIN)


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        rules = f"--host-resolver-rules=MAP *.{DOMAIN} 127.0.0.1, MAP * ~NOTFOUND"
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=[rules])
        made = browser.new_page()
        made.set_default_timeout(PATIENCE * 1000)
        yield made


def serve(guest, command, port):
    wait = f"until (: </dev/tcp/127.0.0.1/{port}); do kill -0 $! || exit; sleep 2; done"
    script = f"{command} & {wait}"
    guest.sh(["bash", "-c", script], user="user", timeout=f"{PATIENCE:.0f}s")


def test_vite_serves_and_reloads(daemon, fresh_sandbox, page, tmp_path):
    """An emulated guest needs minutes for Node. So Vite runs on the host, behind a guest's port."""
    if int(host.run("node", "--version").removeprefix("v").split(".")[0]) < 20:
        pytest.skip("Vite needs Node 20 or later")
    (tmp_path / "index.html").write_text(PAGE)
    (tmp_path / "main.js").write_text(MODULE.format("first"))
    command = ["node", SERVERS / "node_modules/vite/bin/vite.js", "--host", "127.0.0.1"]
    with (
        subprocess.Popen(
            command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as vite,
        lent_port(daemon.cli, fresh_sandbox, 5173),
    ):
        try:
            assert any(b"Local" in line for line in vite.stdout)
            with page.expect_console_message(lambda message: message.text == "[vite] connected."):
                page.goto(link(fresh_sandbox, LENT))
            page.get_by_text("first").wait_for()
            (tmp_path / "main.js").write_text(MODULE.format("second"))
            page.get_by_text("second").wait_for()

            kept = daemon.cli("preview", "--keep-host", fresh_sandbox.id, str(LENT)).stdout.strip()
            assert page.goto(kept).status == 403
        finally:
            vite.kill()


def test_jupyter_runs_a_cell(daemon, make_sandbox, page, tmp_path):
    packages = mirrors.python_packages("jupyter", SERVERS / "requirements.txt")
    (tmp_path / "Dockerfile").write_text("FROM seed\nCOPY . /opt/jupyter")
    build(daemon, "jupyter", packages, "-f", tmp_path / "Dockerfile")
    guest = make_sandbox(template="jupyter")
    serve(guest, "PYTHONPATH=/opt/jupyter JUPYTER_TOKEN=t python3 -m jupyter_server", 8888)
    page.goto(link(guest, 8888, path="/login"))
    page.locator("#password_input").fill("t")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    # With the cookie and not the token, Jupyter checks the Origin.
    assert page.evaluate(RUN_A_CELL) == "42"
