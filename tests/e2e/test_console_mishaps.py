"""The web console when replies are lost, tabs are many, and things change under it."""

import re
import subprocess
from datetime import datetime, timedelta

import pytest

from support import wait_until
from support.api import Sandbox
from support.builds import TEMPLATES, build, write_tree
from support.console import MARKUP, WIDE, Console
from support.console_fixtures import *  # noqa: F403
from support.secrets import store_secret

pytestmark = pytest.mark.long

# A headless browser's tabs are all visible.
HIDE = """() => {
    Object.defineProperty(document, "hidden", { value: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
RECIPE = {
    "origin": {"from_template": {"base": "seed"}},
    "steps": [{"run": {"command": "sleep 600"}}],
}


def named(console, name):
    return [one for one in console.daemon.api.items("/v1/sandboxes") if one["name"] == name]


def hold(console, pattern):
    """Returns a list that gets the matching requests, which then wait for the test."""
    held = []
    console.page.route(pattern, lambda route: held.append(route))
    return held


def next_of(console, held):
    # Playwright runs a handler only during a call.
    wait_until(lambda: console.page.evaluate("1") and held, "a request")
    return held.pop(0)


def new_sandbox_form(console):
    console.go("sandboxes")
    console.press("New sandbox")


def test_cancel_undoes_a_create_that_is_on_its_way(console):
    new_sandbox_form(console)
    held = hold(console, "**/v1/sandboxes")
    console.submit("Create", Name="canceled")
    request = next_of(console, held)
    console.press("Cancel")
    request.continue_()
    console.see("the new sandbox has been deleted")
    assert named(console, "canceled") == []
    assert console.page.url.endswith("#/sandboxes")


def test_a_second_try_after_a_lost_reply_makes_nothing_twice(console):
    def lose(route):
        route.fetch()
        route.abort()

    new_sandbox_form(console)
    console.page.route("**/v1/sandboxes", lose, times=1)
    assert "cannot be reached" in console.refusal("Create", Name="once")
    assert "did reach the server" in console.refusal("Create", Name="edited")
    console.answer("Create", Name="once")
    console.press("Fork")
    console.page.route("**/v1/operations/*", lose, times=1)
    assert "cannot be reached" in console.refusal("Fork", Copies="2", Name="copy")
    console.answer("Fork")
    for name in ("once", "copy-1", "copy-2"):
        (made,) = named(console, name)
        Sandbox(console.daemon.api, made["id"]).delete()


def test_the_form_for_a_sandbox_names_its_fields_and_takes_what_the_cli_does(console):
    new_sandbox_form(console)
    assert console.refusal("Create", Memory="1").startswith("Memory in MiB must be from")
    assert console.page.locator(":focus").get_attribute("aria-invalid") == "true"
    assert console.refusal("Create", Memory="512", Allowed_hosts="*.com").startswith(
        "Allowed hosts: "
    )
    hosts = "example.com:8443,203.0.113.7,198.51.100.0/24:53,[2001:db8::1]:22,2001:db8::/32,"
    hosts += "*.example.org/docs/,pip:write"
    console.answer("Create", Name="shaped", vCPUs="2", Disk="3000", Allowed_hosts=hosts)
    api = console.daemon.api
    with (
        Sandbox(api, named(console, "shaped")[0]["id"]) as shaped,
        Sandbox(api, console.daemon.cli("create", "--allow", hosts).stdout.strip()) as by_cli,
    ):
        assert shaped.get()["shape"] == {"vcpu": 2, "memory_mib": 512, "disk_mib": 3000}
        assert api.get(f"{shaped.path}/network-policy") == api.get(f"{by_cli.path}/network-policy")


def test_a_bulk_action_shows_its_progress_and_what_it_left_out(console):
    api = console.daemon.api
    with api.create(name="bulk-paused") as paused, api.create(name="bulk-stopped") as stopped:
        paused.act("pause")
        stopped.act("kill")
        console.go("sandboxes")
        console.page.get_by_label("Filter by name").fill("bulk-")
        console.row("bulk-stopped", "Start")
        console.page.get_by_label("Select all").check()
        held = hold(console, "**/*:wake")
        console.press("Wake", console.page.locator(".toolbar").first)
        console.see("Wake left out 1: bulk-stopped is stopped.")
        console.see("0 of 1 done")
        next_of(console, held).continue_()
        console.page.get_by_role("progressbar").wait_for(state="hidden")
        assert paused.get()["state"] == "running"
        console.press("Dismiss")


def test_an_upload_shows_its_progress_and_can_be_stopped(console, guest):
    guest.sh("mkdir -m 777 /tmp/slow")
    console.go(f"sandboxes/{guest.id}/files/tmp/slow")
    console.limit_uploads(20_000)
    console.upload("large", bytes(2 << 20))
    bar = console.page.get_by_role("progressbar", name="Uploading 1 file")
    wait_until(lambda: 0 < bar.evaluate("bar => bar.value") < 1, "some progress")
    console.press("Stop")
    bar.wait_for(state="hidden")
    console.limit_uploads(-1)
    assert guest.sh("ls /tmp/slow") == ""


def test_a_folder_of_over_ten_thousand_files_opens_and_keeps_them(console, guest):
    guest.sh(
        "mkdir -m 777 /tmp/many; cd /tmp/many; seq 10000 | xargs touch; echo kept >z", user=None
    )
    console.go(f"sandboxes/{guest.id}/files/tmp/many")
    console.see("This folder has more than is listed")
    console.upload("z", b"lost")
    console.press("Cancel")
    assert guest.sh("cat /tmp/many/z") == "kept"


def test_a_deep_folder_shows_its_whole_path_and_sorts_numbers(console, guest):
    path = "/tmp" + "/one-of-many-levels" * 12
    guest.sh(f"mkdir -p {path}; cd {path}; touch log-10 log-2")
    console.go(f"sandboxes/{guest.id}/files{path}")
    console.row("log-2")
    assert console.page.locator("tbody .lead").all_inner_texts() == ["log-2", "log-10"]
    assert console.too_wide(".crumbs, .crumbs a") == []


def test_deleting_one_sandbox_names_its_own_secrets(console):
    api = console.daemon.api
    box = api.create(name="owner")
    store_secret(api, "ITS_OWN", scope="sandbox", sandbox_id=box.id)
    console.go("sandboxes")
    console.choose(console.row("owner"), "Delete")
    console.see("Its own secrets are deleted too")
    assert console.dialog.locator(".chip").all_inner_texts() == ["ITS_OWN"]
    console.answer("Delete")
    wait_until(lambda: api.get("/v1/credentials")["data"] == [], "the secret to go")


def test_as_root_holds_for_one_sandbox(console, guest):
    console.go(f"sandboxes/{guest.id}/files/root")
    console.see("Permission denied")
    console.page.get_by_label("As root").check()
    console.row(".bashrc")
    with guest.api.create() as other:
        console.go(f"sandboxes/{other.id}/files/root")
        console.see("Permission denied")
        assert not console.page.get_by_label("As root").is_checked()


def test_signing_out_ends_every_tab_or_says_that_it_failed(browser, world_daemon, guest):
    first = Console(browser, world_daemon)
    second = first.new_tab()
    tokens = []
    for tab in (first, second):
        tab.sign_in()
        tokens.append(tab.page.evaluate("JSON.parse(sessionStorage.session).token"))

    def statuses():
        return [guest.api.with_token(one).request("GET", guest.path).status for one in tokens]

    first.page.route("**/v1/sign-ins/current", lambda route: route.abort(), times=1)
    second.page.route("**/v1/sign-ins/current", lambda route: route.abort(), times=1)
    first.press("Sign out")
    for tab in (first, second):
        tab.see("You are still signed in")
    assert statuses() == [200, 200]

    # The second tab is still signed in as the first one reloads, and must not lend its token.
    second.go(f"sandboxes/{guest.id}/terminal")
    second.run("echo here$((6*7))")
    second.see("here42")
    second.page.evaluate(HIDE)
    held = hold(second, "**/v1/sign-ins/current")
    first.press("Sign out")
    first.see("Or paste an API key")
    next_of(second, held).continue_()
    second.see("Or paste an API key")
    assert statuses() == [401, 401]
    assert "open" not in [one["state"] for one in guest.api.items(f"{guest.path}/sessions")]
    assert first.faults == []
    first.context.close()


def test_many_tabs_follow_a_sandbox_at_once(console, guest):
    tabs = [console.new_tab() for _ in range(7)]
    for tab in tabs:
        tab.sign_in()
        tab.go(f"sandboxes/{guest.id}")
        tab.page.get_by_role("region", name="Memory").locator("b", has_text="iB").wait_for()
    assert [tab.page.evaluate("document.hidden") for tab in tabs] == [False] * 7
    for tab in tabs:
        tab.page.close()


def test_streams_fall_back_to_http_where_websockets_do_not_pass(browser, world_daemon, guest):
    console = Console(browser, world_daemon)
    console.page.add_init_script(
        "WebSocket = class extends WebSocket { constructor(url) { super(url.origin + '/none') } }"
    )
    console.sign_in()
    console.row(MARKUP, guest.get()["state"])
    console.context.close()


def test_coming_back_to_a_terminal_repeats_and_garbles_nothing(console):
    def leave_and_return():
        console.go("latency")
        console.go(f"sandboxes/{box.id}/terminal")

    def settle(word):
        console.run(f"echo {word}$((6*7))")
        wait_until(lambda: f"{word}42" in console.screen(), word)
        return console.screen()

    with console.daemon.api.create() as box:
        console.go(f"sandboxes/{box.id}/terminal")
        console.run(r"PS1='$ '; clear; printf '\e[6n'; read -rsd R; echo asked$?")
        console.see("asked0")
        leave_and_return()
        assert "$ echo first$((6*7))" in settle("first")

        # At another width, the carriage return would go to the middle of the line.
        console.run(r"printf 'xxxx%066d\rAAAA\n' 0")
        console.see("AAAA0")
        console.go("latency")
        console.page.set_viewport_size({"width": 500, "height": 760})
        leave_and_return()
        assert "AAAA" + "0" * 66 in "".join(settle("second"))
        console.page.set_viewport_size(WIDE)

        saved = box.act("checkpoint")["result"]["snapshot_id"]
        settle("undone")
        box.act("rollback", {"snapshot_name": saved, "auto_restart": True})
        wait_until(lambda: "undone42" not in console.screen(), "the shell to be back")
        assert settle("third").count("first42") == 1


def test_a_deadline_is_shown_to_the_nearest_unit(console):
    with console.daemon.api.create(idle_timeout="1h") as box:
        deadline = datetime.fromisoformat(box.get()["expires_at"])
        tab = Console(console.context.browser, console.daemon)
        tab.sign_in()
        for seconds, shown in ((38.5, "in 39 s"), (6 * 3600 - 5, "in 6 h")):
            tab.page.clock.set_fixed_time(deadline - timedelta(seconds=seconds))
            tab.go(f"sandboxes/{box.id}")
            tab.page.reload()
            assert tab.page.locator("dt:has-text('Idle policy') + dd").inner_text() == shown
        tab.context.close()


def test_the_page_of_a_template_follows_a_new_build_to_its_cancel(console, tmp_path):
    api = console.daemon.api
    build(
        console.daemon, "tools:v1", write_tree(tmp_path, {"Dockerfile": "FROM seed\nWORKDIR /old"})
    )
    console.go("templates")
    console.press("New sandbox", console.row("tools"))
    console.answer("Create", Name="tagged")
    with Sandbox(api, named(console, "tagged")[0]["id"]) as tagged:
        assert tagged.sh("pwd") == "/old"

    console.go("templates/tools")
    log = console.page.get_by_role("log")
    log.get_by_text("WORKDIR /old").wait_for()
    api.post(f"{TEMPLATES}/tools/builds", {"recipe": RECIPE})
    console.see(re.compile(r"^Step 1: RUN sleep 600$"))
    assert "/old" not in log.inner_text()
    console.press("Cancel")
    console.row("canceled").locator(".badge", has_text="canceled").wait_for()
    console.page.get_by_role("progressbar").wait_for(state="hidden")


def test_a_project_shows_its_changes(console, tmp_path):
    write_tree(tmp_path, {"kept.txt": "one\ntwo\n", "moved.txt": "same\n"})
    commit = (
        "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a"
    )
    subprocess.run(["sh", "-c", commit], cwd=tmp_path, check=True)
    cli = console.daemon.cli
    with Sandbox(console.daemon.api, cli("create", "--project", tmp_path).stdout.strip()) as box:
        console.go(f"sandboxes/{box.id}")
        console.page.get_by_role("link", name="Changes").click()
        console.see("No changes")
        edit = 'sed -i s/two/2/ kept.txt; mv moved.txt there.txt; printf "%s\\n" "$1" >"$1"'
        box.sh(["sh", "-c", edit, "-", MARKUP], user=None)
        console.press("Refresh")
        console.see("3 files changed")
        console.see("moved.txt → there.txt")
        console.see("+2")
        lines = console.page.locator(".diff pre :is(.added, .removed)").all_inner_texts()
        assert lines == [f"+{MARKUP}", "-two", "+2"]
        cli("apply", box.id)
        console.page.reload()
        console.see("No changes")
        console.page.get_by_label("Changes since").select_option("since the start")
        console.see("3 files changed")
