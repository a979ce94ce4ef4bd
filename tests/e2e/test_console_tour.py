"""Every page of the console, empty and crowded, in both themes, saved to build/console-shots."""

import json
import uuid

import pytest

from support import BUILD
from support.builds import build, write_tree
from support.console import Console, launch
from support.secrets import allowing, injecting, store_secret

pytestmark = pytest.mark.long

SHOTS = BUILD / "console-shots"
SECTIONS = ("sandboxes", "snapshots", "egress", "templates", "secrets", "nodes", "latency")
DOCKERFILE = "FROM seed\nENV LANG=C.UTF-8\nWORKDIR /srv/app\nCOPY report.py .\n"
SESSION = (
    "PS1='\\[\\e[1;32m\\]\\u\\[\\e[0m\\] \\[\\e[1;34m\\]\\w\\[\\e[0m\\] $ '; clear",
    "uname -sr; grep PRETTY /etc/os-release; nproc",
    "free -h",
    "ls --color /",
    "python3 -c 'print(sum(range(3_000_000)))'",
    "curl -s -o /dev/null -w '%{http_code}\\n' https://api.example.com/v1/me",
    "curl -sS https://tracker.example.com",
    "git init -qb main demo && cd demo && echo hi >notes && git add . && git status",
)


def shoot(console, name):
    page = console.page
    page.get_by_text("Loading…").first.wait_for(state="hidden")
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        page.screenshot(path=SHOTS / f"{name}-{theme}.png")
    overflow = (
        "[...document.querySelectorAll('main, .card')].filter(e => e.scrollWidth > e.clientWidth)"
    )
    assert page.evaluate(f"{overflow}.length") == 0, f"{name} is too wide"


def tour(console, prefix, paths):
    for path in paths:
        console.go(path)
        console.page.wait_for_timeout(300)
        shoot(console, "-".join([prefix, *(p for p in path.split("/") if "sbx_" not in p)]))


def populate(daemon, folder):
    api = daemon.api
    store_secret(api, "EXAMPLE_TOKEN", rate_limit={"requests": 100, "per": "1m"})
    store_secret(api, "GITHUB_TOKEN", allowed_hosts=["github.com", "api.github.com"])
    build(daemon, "reports", write_tree(folder, {"Dockerfile": DOCKERFILE, "report.py": "pass\n"}))
    policy = injecting("EXAMPLE_TOKEN")
    policy["egress"] = allowing("api.example.com", "docs.example.com")["egress"]
    metadata = {"task": "fix the flaky upload test", "attempt": 2}
    agent = api.create(name="coding-agent", network_policy=policy, metadata=metadata)
    saved = agent.act("checkpoint", {"label": "before-upgrade"})["result"]["snapshot_id"]
    api.create(name="try-upgrade", template=saved).act("pause")
    agent.act("fork")
    api.create(name="research").act("kill")
    agent.run("for h in docs ads api; do curl -s http://$h.example.com/; done")
    return agent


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
    console.page.route("**/v1/sandbox-events", lambda route: route.fulfill(body=body))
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

        agent = populate(daemon, tmp_path)
        console.go(f"sandboxes/{agent.id}/terminal")
        for line in SESSION:
            console.run(line)
            console.page.wait_for_timeout(7000)  # to fill the plots
        shoot(console, "real-terminal")
        names = ("overview", "files/etc", "egress", "snapshots")
        tabs = [f"sandboxes/{agent.id}/{name}" for name in names]
        tour(console, "real", [*tabs, "sandboxes", "snapshots", "templates/reports"])

        daemon.api.put("/v1/pools", {"template": "seed", "size": 1})
        crowd(console, list(daemon.api.items("/v1/sandboxes")))
        tour(console, "200", SECTIONS)
        console.go("sandboxes")
        console.press("New sandbox")
        console.see("Allowed hosts")
        shoot(console, "200-new-sandbox")
        assert console.faults == []
