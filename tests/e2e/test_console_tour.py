"""Every page of the console, empty and crowded, wide and narrow, in both themes.

The pictures go to build/console-shots.
"""

import json
import subprocess
import uuid

import pytest

from support import BUILD, wait_until
from support.api import Sandbox
from support.builds import build, write_tree
from support.console import NARROW, WIDE, Console, launch, lend_a_screen
from support.secrets import store_secret

pytestmark = pytest.mark.long

SHOTS = BUILD / "console-shots"
SECTIONS = (
    "sandboxes",
    "approvals",
    "snapshots",
    "egress",
    "templates",
    "volumes",
    "networks",
    "secrets",
    "nodes",
    "latency",
)
TABS = ("overview", "files/etc", "changes", "services", "desktop", "egress", "snapshots")
DOCKERFILE = "FROM seed\nENV LANG=C.UTF-8\nWORKDIR /srv/app\nCOPY report.py .\n"
SESSION = (
    "PS1='\\[\\e[1;32m\\]\\u\\[\\e[0m\\] \\[\\e[1;34m\\]\\W\\[\\e[0m\\] $ '; clear",
    "uname -sr; grep PRETTY /etc/os-release; nproc",
    "free -h",
    "ls --color /",
    "python3 -c 'print(sum(range(3_000_000)))'",
    "curl -s -o /dev/null -w '%{http_code}\\n' https://api.example.com/v1/me",
    "curl -sS https://tracker.example.com",
    "git status --short",
)


def shoot(console, name):
    page = console.page
    page.get_by_text("Loading…").first.wait_for(state="hidden")
    console.faults += page.locator(".notice").all_inner_texts()
    for width, size in (("narrow", NARROW), ("wide", WIDE)):
        page.set_viewport_size(size)
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            page.screenshot(path=SHOTS / f"{name}-{width}-{theme}.png")
        console.faults += [f"{name}: {part} is too wide" for part in console.too_wide()]


def tour(console, prefix, paths):
    for path in paths:
        console.go(path)
        console.page.wait_for_timeout(300)
        shoot(console, "-".join([prefix, *(p for p in path.split("/") if p and len(p) < 30)]))


def shoot_dialog(console, path, button):
    console.go(path)
    console.page.get_by_role("button", name=button).first.click()
    console.dialog.wait_for()
    shoot(console, f"dialog-{button.lower().replace(' ', '-')}")
    console.page.keyboard.press("Escape")


def populate(daemon, folder):
    api = daemon.api
    secret = store_secret(api, "EXAMPLE_TOKEN", rate_limit={"requests": 100, "per": "1m"})
    store_secret(api, "GITHUB_TOKEN", allowed_hosts=["github.com", "api.github.com"])
    write_tree(folder, {"Dockerfile": DOCKERFILE, "report.py": "import csv\n\nprint('rows')\n"})
    build(daemon, "reports", folder)
    subprocess.run(["git", "init", "-q", folder], check=True)
    for name in ("datasets", "a-volume-with-quite-a-long-name-for-a-narrow-screen"):
        api.post("/v1/volumes", {"name": name, "size_mib": 64})
    api.put("/v1/volumes/datasets/files/content?path=/rows.csv", body=bytes(20 << 20))
    options = "--name coding-agent --label attempt=2 -v datasets:/data --idle-timeout 1h"
    options += " --secret EXAMPLE_TOKEN@api.example.com --allow-read docs.example.com,pip"
    options += " --allow-push github.com/acme/app:agent/* --deny docs.example.com/admin"
    options += " --network backend:app --env DISPLAY=:0"
    made = daemon.cli("create", "--project", folder, *options.split())
    agent = Sandbox(api, made.stdout.strip())
    saved = agent.act("checkpoint", {"label": "before-upgrade"})["result"]["snapshot_id"]
    api.create(name="try-upgrade", template=saved).act("pause")
    agent.act("fork", {"names": ["second-attempt"]})
    api.create(name="research", networks=[{"name": "backend"}]).act("kill")
    for name, script in (
        ("web", "python3 -m http.server"),
        ("migrate", "echo no database; exit 3"),
    ):
        api.post(
            f"{agent.path}/services",
            {"name": name, "command": ["sh", "-c", script], "restart": "never"},
        )
    agent.run("sed -i s/rows/totals/ report.py; echo 'Adds up the rows.' >README")
    return agent, secret["credential_reference_id"]


def make_traffic(daemon, agent):
    """Leaves two requests waiting."""
    agent.run("curl -s docs.example.com/guide; curl -sd x docs.example.com/x")
    daemon.cli("update", "--ask", agent.id)
    for count, url in enumerate(("hooks.example.com/deploy", f"ads.example.com/{'long/' * 40}"), 1):
        agent.api.post(
            f"{agent.path}/commands",
            {"command": ["curl", "-d", "x", f"https://{url}"], "detach": True},
        )
        wait_until(lambda count=count: len(agent.api.get("/v1/approvals")["data"]) == count)
    agent.run("curl -s docs.example.com/admin")


def crowd(console, real):
    """Answers the page's request for sandboxes with the real ones and copies of them."""
    states = ["running"] * 5 + ["suspended"] * 3 + ["paused", "stopped", "running"]
    copies = [
        real[number % len(real)]
        | {"id": f"sbx_00000000{str(uuid.uuid4())[8:]}", "state": states[number % len(states)]}
        | {"name": f"{('eval', 'review', 'crawl')[number % 3]}-{number}"}
        for number in range(200 - len(real))
    ]
    copies[0] |= {"name": "<b>a very long\u202e name " * 6, "id": "sbx_00000001" + "0" * 28}
    body = "".join(f"event: sandbox\ndata: {json.dumps(one)}\n\n" for one in real + copies)
    body += "event: synced\ndata: {}\n\n"
    console.page.route_web_socket("**/v1/sandbox-events", lambda socket: socket.send(body))
    console.go("sandboxes")
    console.page.reload()
    console.see("200")


def test_every_page_fits_its_window(world, make_daemon, tmp_path):
    daemon = make_daemon(env=world.env)
    with launch() as browser:
        console = Console(browser, daemon)
        console.go("")
        console.see("Or paste")
        shoot(console, "sign-in")
        console.sign_in()
        tour(console, "empty", SECTIONS)

        agent, secret = populate(daemon, tmp_path / "app")
        console.go(f"sandboxes/{agent.id}/terminal")
        for line in SESSION:
            console.run(line)
            console.page.wait_for_timeout(7000)  # to fill the plots
            wait_until(lambda: console.screen()[-1].endswith("app $"), "the prompt")
        shoot(console, "real-terminal")
        make_traffic(daemon, agent)
        lend_a_screen(agent, (SHOTS / "sign-in-wide-dark.png").read_bytes())
        tour(console, "real", [f"sandboxes/{agent.id}/{name}" for name in TABS])
        tour(console, "one", ["templates/reports", "volumes/datasets/", f"secrets/{secret}"])
        for button in ("Add a rule", "Suggest a policy", "Lend a secret", "Review", "Fork"):
            shoot_dialog(console, f"sandboxes/{agent.id}/egress", button)

        daemon.api.put("/v1/pools", {"template": "seed", "size": 1})
        crowd(console, list(daemon.api.items("/v1/sandboxes")))
        tour(console, "200", SECTIONS)
        shoot_dialog(console, "sandboxes", "New sandbox")
        console.page.get_by_label("Select all").check()
        shoot_dialog(console, "sandboxes", "Delete")
        assert console.faults == []
