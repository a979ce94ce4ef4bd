"""Every page of the console, empty and crowded, wide and narrow, in both themes.

The pictures go to build/console-shots.
"""

import subprocess

import pytest

from support import BUILD, wait_until
from support.api import Sandbox
from support.builds import TEMPLATES, build, write_tree
from support.console import NARROW, WIDE, Console, launch, lend_a_screen
from support.console_crowd import LONG, LONG_HOST, LONG_PATH, crowd, name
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
TABS = ("overview", "changes", "services", "desktop", "egress", "snapshots")
# A page, and what to click there.
DIALOGS = (
    ("approvals", "Review"),
    ("networks", "Connect"),
    ("nodes", "Keep warm"),
    ("secrets", "New secret"),
    ("volumes", "New volume"),
    ("volumes/datasets/", LONG),
    ("snapshots", f"Actions for {LONG}", "Roll back"),
    ("sandboxes/{}/services", "New service"),
    ("sandboxes/{}/services", "Log"),
    ("sandboxes/{}/egress", "Add a rule"),
    ("sandboxes/{}/egress", "Suggest a policy"),
    ("sandboxes/{}/egress", "Lend a secret"),
    ("sandboxes/{}/egress", "Allow this"),
    ("sandboxes/{}/egress", f"Remove {LONG_HOST}"),
    ("sandboxes/{}/egress", "Change"),
    ("sandboxes/{}/egress", "Checkpoint"),
    ("sandboxes/{}/egress", "Fork"),
    ("sandboxes", "New sandbox"),
)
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


def shoot(console, title, scrolls=False):
    """With `scrolls`, it shows the end of the page."""
    page = console.page
    page.get_by_text("Loading…").first.wait_for(state="hidden")
    console.faults += page.locator(".notice").all_inner_texts()
    for width, size in (("narrow", NARROW), ("wide", WIDE)):
        page.set_viewport_size(size)
        if scrolls:
            page.locator("main").evaluate("main => main.scrollTo(0, main.scrollHeight)")
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            page.screenshot(path=SHOTS / f"{title}-{width}-{theme}.png")
        cut = console.too_wide() + console.too_wide("td")
        console.faults += [f"{title}, {width}: {part} is too wide" for part in set(cut)]


def tour(console, prefix, paths, scrolls=False):
    for path in paths:
        console.go(path)
        console.page.wait_for_timeout(300)
        parts = [part for part in path.split("/") if part and len(part) < 30]
        shoot(console, "-".join([prefix, *parts]), scrolls)


def tabs_of(sandbox, *tabs):
    return [f"sandboxes/{sandbox.id}/{tab}" for tab in tabs]


def shoot_dialog(console, path, *clicks):
    """Each click is on the first button or menu item whose name has that text."""
    page = console.page
    console.go(path)
    for text in clicks:
        button = page.locator("main").get_by_role("button", name=text)
        button.or_(page.get_by_role("menuitem", name=text)).first.click()
    console.dialog.wait_for()
    title = "-".join(["dialog", path.split("/")[0], *clicks[-1].lower().split()[:3]])
    shoot(console, title[:40])
    page.keyboard.press("Escape")


def tour_empty_things(console, folder):
    """The tabs of a sandbox that has done nothing, and the pages of unused things."""
    api = console.daemon.api
    subprocess.run(["git", "init", "-q", write_tree(folder, {"README": "Hello\n"})], check=True)
    with Sandbox(api, console.daemon.cli("create", "--project", folder).stdout.strip()) as idle:
        console.go(f"sandboxes/{idle.id}/terminal")
        wait_until(console.screen, "the prompt")
        tour(console, "empty", tabs_of(idle, "terminal", "files/mnt", *TABS))
        console.go("sandboxes")  # or its deletion would lead there later
    api.post("/v1/volumes", {"name": "blank", "size_mib": 64})
    secret = store_secret(api, "UNUSED")["credential_reference_id"]
    tour(console, "empty-one", ["templates/seed", "volumes/blank/", f"secrets/{secret}"])


def populate(daemon, folder):
    api = daemon.api
    secret = store_secret(api, "EXAMPLE_TOKEN", rate_limit={"requests": 100, "per": "1m"})
    store_secret(api, "GITHUB_TOKEN", allowed_hosts=["github.com", "api.github.com"])
    write_tree(folder, {"Dockerfile": DOCKERFILE, "report.py": "import csv\n\nprint('rows')\n"})
    build(daemon, "reports", folder)
    subprocess.run(["git", "init", "-q", folder], check=True)
    for volume in ("datasets", "a-volume-with-quite-a-long-name-for-a-narrow-screen"):
        api.post("/v1/volumes", {"name": volume, "size_mib": 64})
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
    for service, script in (
        ("web", "python3 -m http.server"),
        ("migrate", "echo no database; exit 3"),
    ):
        api.post(
            f"{agent.path}/services",
            {"name": service, "command": ["sh", "-c", script], "restart": "never"},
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


def crowd_for_real(daemon, agent):
    """What `crowd` cannot copy: files, changes, rules and labels."""
    names = [f"{name(number)}.txt" for number in range(40)]
    script = f'for f; do echo {LONG_PATH} >"$f"; echo x >"/data/$f"; done; mkdir -p .{LONG_PATH}'
    agent.sh(["sh", "-c", f"{script}; cp ./*.txt .{LONG_PATH}", "-", *names])
    hosts = ",".join([f"{LONG_HOST}{LONG_PATH}", *(f"h{n}.example.org" for n in range(40))])
    labels = [word for n in range(12) for word in ("--label", f"{name(n)[-40:]}={name(n + 5)}")]
    daemon.cli("update", "--allow", hosts, *labels, agent.id)
    daemon.api.put("/v1/pools", {"template": "seed", "size": 1})


def shoot_progress(console, agent):
    """A bulk action whose requests get no answer, a slow upload, and a build that goes on."""
    page = console.page
    page.route("**/*:wake", lambda _: None)
    console.press("Wake", page.locator(".toolbar").first)
    console.see("done")
    shoot(console, "progress-bulk")
    console.press("Dismiss")
    console.go(f"sandboxes/{agent.id}/files/tmp")
    console.limit_uploads(50_000)
    console.upload(f"{LONG}.tar", bytes(1 << 20))
    bar = page.get_by_role("progressbar", name="Uploading")
    wait_until(lambda: bar.evaluate("bar => bar.value") > 0.1, "some progress")
    shoot(console, "progress-upload")
    steps = [{"run": {"command": f"seq 100; echo {LONG_PATH}; sleep 600"}}]
    recipe = {"origin": {"from_template": {"base": "seed"}}, "steps": steps}
    agent.api.post(f"{TEMPLATES}/reports/builds", {"recipe": recipe})
    console.go("templates/reports")
    page.get_by_role("log").get_by_text("100", exact=True).wait_for()
    shoot(console, "progress-build", scrolls=True)


def test_every_page_fits_its_window(world, make_daemon, tmp_path):
    daemon = make_daemon(env=world.env)
    with launch() as browser:
        console = Console(browser, daemon)
        console.go("")
        console.see("Or paste")
        shoot(console, "sign-in")
        console.sign_in()
        tour(console, "empty", SECTIONS)
        tour_empty_things(console, tmp_path / "new")

        agent, secret = populate(daemon, tmp_path / "app")
        console.go(f"sandboxes/{agent.id}/terminal")
        for line in SESSION:
            console.run(line)
            console.page.wait_for_timeout(7000)  # to fill the plots
            wait_until(lambda: console.screen()[-1].endswith("app $"), "the prompt")
        shoot(console, "real-terminal")
        make_traffic(daemon, agent)
        tour(console, "real", tabs_of(agent, "egress"))
        lend_a_screen(agent, (SHOTS / "sign-in-wide-dark.png").read_bytes())

        crowd_for_real(daemon, agent)
        crowd(console, agent.id)
        deep = f"files{agent.get()['workdir']}{LONG_PATH}"
        tour(console, "crowded", [*SECTIONS, *tabs_of(agent, "terminal", *TABS)])
        console.go(f"sandboxes/{agent.id}/{deep}")
        console.row("eval-1.txt")
        shoot(console, "crowded-sandboxes-files")
        tour(
            console, "crowded-one", ["templates/reports", "volumes/datasets/", f"secrets/{secret}"]
        )
        ends = [
            "egress",
            "nodes",
            "latency",
            "templates/reports",
            *tabs_of(agent, "overview", "egress"),
        ]
        tour(console, "crowded-end", ends, scrolls=True)

        for path, *clicks in DIALOGS:
            shoot_dialog(console, path.format(agent.id), *clicks)
        console.go("sandboxes")
        console.page.get_by_label("Select all").check()
        shoot_dialog(console, "sandboxes", "Delete")
        shoot_progress(console, agent)
        console.page.set_viewport_size(NARROW)
        console.press("Menu")
        shoot(console, "menu")
        console.page.unroute_all(behavior="ignoreErrors")
        assert console.faults == []
