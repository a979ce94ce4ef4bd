"""The web console in a real browser, against real sandboxes."""

import re
import tarfile

import pytest

from support import wait_until
from support.api import Result, Sandbox
from support.builds import build, write_tree
from support.console import MARKUP, NARROW, Console, lend_a_screen
from support.console_fixtures import *  # noqa: F403
from support.secrets import allowing, set_policy, store_secret

pytestmark = pytest.mark.slow

FETCH = "curl -sm 170 -o /dev/null -w '%{{http_code}}' {}"
SLOW_TIMERS = "{ const set = setTimeout; setTimeout = (f, ms, ...a) => set(f, ms * 100, ...a) }"


def test_a_link_signs_in_once_and_a_viewer_only_looks(browser, world_daemon, guest):
    key = world_daemon.api.post("/v1/api-keys", {"name": "looks", "role": "viewer"})["token"]
    viewer = Console(browser, world_daemon)
    page = viewer.page
    link = viewer.sign_in(key)
    assert page.url == f"{world_daemon.url}/console"
    viewer.row(MARKUP)
    assert page.get_by_role("button", name=re.compile("New sandbox|Actions")).count() == 0

    second_tab = viewer.context.new_page()
    second_tab.add_init_script(SLOW_TIMERS)  # it gives the first tab half a second to answer
    second_tab.goto(page.url)
    second_tab.get_by_text(MARKUP).wait_for()
    second_tab.close()

    viewer.press("Sign out")
    viewer.see("Or paste an API key")
    page.goto(link)
    viewer.see("This link has been used")
    for typed, outcome in (("wrong", "The API key is not valid"), (f" {key} ", MARKUP)):
        page.get_by_label("API key").fill(typed)
        page.keyboard.press("Enter")
        viewer.see(outcome)
    assert key not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    assert viewer.context.cookies() == viewer.faults == []
    viewer.context.close()


def test_the_list_is_live_and_works_by_keyboard(console, guest):
    console.go("secrets")
    console.see("No secrets yet")
    keyboard = console.page.keyboard
    keyboard.type("gs")
    console.row(MARKUP, "running")
    keyboard.type("/no such name")
    console.see("Nothing matches")
    keyboard.press("Escape")
    console.row(MARKUP).get_by_role("button", name="Actions for").focus()
    for key in ("Enter", "ArrowDown", "Enter"):
        keyboard.press(key)
    console.row(MARKUP, "paused")
    assert guest.get()["state"] == "paused"
    assert console.page.locator(":focus").get_attribute("aria-label") == f"Actions for {MARKUP}"
    guest.act("wake")
    console.row(MARKUP, "running").get_by_role("link").click()
    console.page.get_by_role("definition").filter(has_text=MARKUP).wait_for()
    for title, unit in (("CPU", "%"), ("Memory", "iB"), ("Network", "B/s")):
        console.page.get_by_role("region", name=title).locator("b", has_text=unit).first.wait_for()


def test_the_terminal_shows_text_and_keeps_its_shell(console, guest):
    console.go(f"sandboxes/{guest.id}/terminal")
    console.run(r"kept=$((6*7)); printf '\e[38;2;255;200;0m%s\e[0m\n' \<img\ é$kept\>")
    output = console.page.get_by_text("<img é42>")
    # A span that the screen has replaced meanwhile has no style.
    color = wait_until(lambda: output.evaluate("span => getComputedStyle(span).color"), "a color")
    assert color == "rgb(255, 200, 0)"
    console.page.keyboard.press("Control+.")
    assert console.page.locator(":focus").inner_text() == "New shell"
    console.page.reload()
    console.run("head -c 6M /dev/zero; echo flooded$kept")
    console.see("flooded42")
    console.page.get_by_text("Connected", exact=True).wait_for()  # again, if it fell behind
    console.press("Suspend")
    console.see("Press Enter to connect again")
    console.press("Wake")
    console.run("echo again$kept; exit 3")
    console.see("again42")
    console.see("The shell exited with 3")
    console.press("New root shell")
    console.run("echo uid$(id -u)")
    console.see("uid0")


def test_files_with_any_name_can_be_read_and_removed(console, guest):
    folder = "/tmp/a #?%41+é"
    script = r"""mkdir -m 777 "$1" && cd "$1" && printf %s "$2" >"$2" &&
        echo raw >"$(printf 'bad\377')" && touch "$(printf 'two\nlines\342\200\256gnp.exe')" """
    guest.sh(["sh", "-c", script, "-", folder, MARKUP])
    page = console.page
    console.go(f"sandboxes/{guest.id}/files/tmp")
    page.get_by_role("link", name="a #?%41+é").click()
    console.row(r"two\nlines\u202egnp.exe")
    console.press(MARKUP)
    assert page.get_by_role("dialog").locator("pre").inner_text() == MARKUP
    page.keyboard.press("Escape")

    with page.expect_download() as download:
        console.choose(console.row("bad"), "Download")
    assert download.value.path().read_text() == "raw\n"
    console.choose(console.row("bad"), "Delete")
    console.answer("Delete")
    console.press("New folder")
    console.answer("Create", Name="made here")
    with page.expect_download() as download:
        console.choose(console.row("made here"), "Download")
    assert tarfile.is_tarfile(download.value.path())
    for content in (b"first", b"second"):
        console.upload("up &é.txt", content)
        console.row("up &é.txt")
    console.answer("Replace")
    console.row("up &é.txt", "6 B")
    assert guest.sh(["sh", "-c", 'cd "$1"; cat up*; ! ls bad*', "-", folder]) == "second"


def test_an_upload_asks_before_it_replaces_a_file_that_cannot_be_listed(console, guest, tmp_path):
    guest.sh("mkdir /tmp/blind; echo kept >/tmp/blind/keep.txt; chmod 300 /tmp/blind", user=None)
    console.go(f"sandboxes/{guest.id}/files/tmp/blind")
    console.see("Permission denied")
    for typed in ("k", ""):
        console.page.get_by_label("Filter this folder").fill(typed)
        assert "Permission denied" in console.page.locator("main").inner_text()
    for size in (4, 20 << 20):
        (tmp_path / "keep.txt").write_bytes(bytes(size))
        console.upload(tmp_path / "keep.txt")
        console.dialog.get_by_text("keep.txt").wait_for()
        console.press("Cancel")
    assert guest.sh("cat /tmp/blind/keep.txt") == "kept"


def test_a_large_folder_comes_in_pages(console, guest):
    guest.sh("mkdir /tmp/large && cd /tmp/large && seq 1000 | xargs touch last")
    console.go(f"sandboxes/{guest.id}/files/tmp/large")
    console.page.get_by_role("button", name="Show more of 1000").wait_for()
    console.press("Load more")
    console.page.get_by_role("button", name="Show more of 1001").wait_for()
    assert console.page.get_by_role("button", name="Load more").count() == 0


def allowed(guest):
    return guest.api.get(f"{guest.path}/network-policy")["egress"]["allow"]


def chip(console, text):
    return console.page.get_by_role("button", name=f"Remove {text}", exact=True)


def test_a_denied_host_can_be_allowed_and_taken_away(console, guest):
    console.go(f"sandboxes/{guest.id}/egress")
    console.see("No traffic yet")
    for host in ("docs", "other"):
        assert guest.run(FETCH.format(f"{host}.example.com")).text != "200"
    console.press("Allow this host", console.row("denied", "docs.example.com", "default: deny"))
    console.answer("Allow")
    assert guest.sh(FETCH.format("docs.example.com")) == "200"
    console.row("allowed", "allow: docs.example.com")
    assert allowed(guest) == [{"domain": "api.example.com"}, {"domain": "docs.example.com"}]
    for page in ("egress", f"sandboxes/{guest.id}/egress"):
        console.go(page)
        console.page.reload()
        console.row("denied", "other.example.com", "Allow this host")
        assert console.row("denied", "docs.example.com").get_by_role("button").count() == 0

    chip(console, "docs.example.com").click()
    console.answer("Remove")
    assert allowed(guest) == [{"domain": "api.example.com"}]
    console.row("denied", "docs.example.com", "Allow this host")


def test_rules_limit_requests_and_a_policy_is_suggested(console, guest):
    console.go(f"sandboxes/{guest.id}/egress")
    for fields in (
        {"Rule": "Allow reading", "Destination": "wiki.example.com"},
        {"Rule": "Deny", "Destination": "wiki.example.com/admin"},
        {"Rule": "Allow git pushes", "Destination": "git.example.com/acme/app:agent/*"},
        {"Rule": "Allow some methods", "Destination": "m.example.com/v1", "Methods": "put"},
    ):
        console.press("Add a rule")
        console.answer("Add", **fields)
    push = {"repository": "acme/app", "refs": ["refs/heads/agent/*"]}
    assert allowed(guest)[1:] == [
        {"domain": "wiki.example.com", "access": "read"},
        {"domain": "git.example.com", "push": push},
        {"domain": "m.example.com", "methods": ["PUT"], "paths": ["/v1/**"]},
    ]
    requests = ("wiki.example.com/a", "wiki.example.com/admin", "-d x wiki.example.com/notes")
    assert guest.sh(";".join(map(FETCH.format, requests))) == "200403403"
    console.row("denied", "GET /admin", "deny: wiki.example.com /admin/**")
    console.press("Allow this request", console.row("denied", "POST /notes"))
    console.answer("Allow")
    assert allowed(guest)[-1] == {
        "domain": "wiki.example.com",
        "methods": ["POST"],
        "paths": ["/notes"],
    }

    console.press("Suggest a policy")
    assert "git.example.com push" in console.dialog.locator("dt:text('Removes') + dd").inner_text()
    console.answer("Apply")
    assert (
        allowed(guest)
        == guest.api.get(f"{guest.path}/suggested-policy")["policy"]["egress"]["allow"]
    )
    set_policy(guest, allowing("elsewhere.example.com"))
    chip(console, "elsewhere.example.com").wait_for()


def test_a_request_that_waits_shows_on_every_page(console, guest):
    console.go(f"sandboxes/{guest.id}/egress")
    console.press("Change")
    console.answer("Change", A_request="Waits for approval")
    for page, verb, scope, status in (
        ("latency", "Reject", "This request only", b"403"),
        ("approvals", "Approve", "The sandbox\u2019s life", b"200"),
    ):
        console.go(page)
        with guest.start(FETCH.format(f"-d x https://new.example.com/{verb}")) as running:
            console.see(f"{MARKUP} waits for approval: POST new.example.com/{verb}")
            assert console.page.title().startswith("(1) ")
            console.press("Review", console.row(verb) if page == "approvals" else None)
            console.answer(verb, Answer_for=scope)
            assert Result.collect(running).stdout == status
    console.see("Nothing waits")
    assert console.page.get_by_text("waits for approval:").count() == 0
    assert allowed(guest)[-1]["domain"] == "new.example.com"


def test_a_secret_is_lent_and_its_uses_are_listed(console, guest, world):
    lent, other = (store_secret(guest.api, name) for name in ("LENT", "OTHER"))
    console.go("secrets")
    console.choose(console.row("LENT"), "Lend to a sandbox")
    assert "only to api.example.com" in console.refusal("Lend", Host="docs.example.com")
    console.answer("Lend", Host="api.example.com", Sent_as="Another header", Header="X-Key")
    assert guest.sh(FETCH.format("https://api.example.com/v1/me")) == "200"
    assert world.web.seen("api.example.com")[-1].headers["X-Key"] == lent["value"]
    guest.api.get(f"/v1/audit?sandbox_id={guest.id}")  # fetches what the worker still holds
    console.row("LENT").get_by_role("link").click()
    console.row(MARKUP, "api.example.com", "GET /v1/me")
    console.go(f"secrets/{other['credential_reference_id']}")
    console.see("Not used yet")

    console.go(f"sandboxes/{guest.id}/egress")
    chip(console, "LENT → api.example.com").click()
    console.answer("Stop lending")
    assert not guest.api.get(f"{guest.path}/network-policy").get("network_credential_rules")
    for secret in (lent, other):
        guest.api.delete(f"/v1/credentials/{secret['credential_reference_id']}")


def test_a_volume_is_filled_mounted_and_cloned(console):
    api = console.daemon.api
    console.go("volumes")
    console.press("New volume")
    console.answer("Create", Name="data", Size="64")
    console.row("data", "of 64 MiB").get_by_role("link").click()
    for content in (b"first", b"second"):
        console.upload("note <b>", content)
        console.row("note <b>")
    console.answer("Replace")
    console.row("note <b>", "6 B")
    console.press("note <b>")
    assert console.dialog.locator("pre").inner_text() == "second"

    console.go("sandboxes")
    console.press("New sandbox")
    console.answer("Create", Name="reader", Volumes="data:/data:ro, data/out:/out")
    console.see("data, read-only")
    with Sandbox(api, console.page.url.split("/")[-2]) as reader:
        assert reader.sh("cat /data/note*; ! touch /data/more") == "second"
        console.go(f"sandboxes/{reader.id}/files/out")
        console.upload("result", b"through the mount")
        console.row("result")
        assert (
            api.request("GET", "/v1/volumes/data/files/content?path=out/result").body
            == b"through the mount"
        )
        console.go("volumes")
        console.choose(console.row("data", "reader"), "Clone")
        console.answer("Clone", Name="copy")
    console.choose(console.row("data"), "Delete")
    console.answer("Delete")
    assert [volume["name"] for volume in api.items("/v1/volumes")] == ["copy"]


def test_a_service_is_added_read_and_stopped(console, guest):
    console.go(f"sandboxes/{guest.id}/services")
    console.press("New service")
    command = "echo '<b>'up$((6*7)); exec sleep 600"
    console.answer("Start", Name="web", Command=command)
    console.press("Log", console.row("web", "running", command))
    console.dialog.get_by_role("log").get_by_text("<b>up42").wait_for()
    console.press("Close")
    console.choose(console.row("web"), "Stop")
    console.choose(console.row("exited", "Exit code 143"), "Start")
    console.choose(console.row("running"), "Delete")
    console.answer("Delete")
    assert guest.api.get(f"{guest.path}/services")["data"] == []


def test_sandboxes_join_and_leave_a_network(console, guest):
    def members():
        return {
            one["sandbox_id"]: one["aliases"]
            for one in guest.api.get("/v1/networks/lab")["members"]
        }

    console.go("networks")
    console.press("New network")
    console.answer("Create", Name="lab")
    console.press("Connect", console.row("lab"))
    console.answer("Connect", Sandbox=MARKUP, Aliases="db, cache")
    console.go("sandboxes")
    console.press("New sandbox")
    console.answer("Create", Name="peer", Networks="lab:client")
    console.see("Details")
    with Sandbox(guest.api, console.page.url.split("/")[-2]) as peer:
        assert members() == {guest.id: ["db", "cache"], peer.id: ["client"]}
        console.go("networks")
        chip(console, f"{MARKUP} as db, cache").click()
        console.answer("Disconnect")
        assert members() == {peer.id: ["client"]}
    console.choose(console.row("lab"), "Delete")
    console.answer("Delete")
    console.see("No networks yet")


def test_a_desktop_is_shown_and_takes_clicks(console, guest):
    console.go(f"sandboxes/{guest.id}/desktop")
    console.see("No desktop")
    with guest.api.create(env={"DISPLAY": ":0"}) as box:
        lend_a_screen(box, console.page.screenshot())  # 1280 pixels wide, so it is shown smaller
        console.go(f"sandboxes/{box.id}/desktop")
        screen = console.page.get_by_role("img", name="screen")
        size = screen.bounding_box()
        assert size["width"] < 1280
        screen.click(position={"x": size["width"] / 4, "y": size["height"] / 2})
        moved = wait_until(lambda: box.run("grep mousemove /tmp/input").text, "the click").split()
        assert [int(moved[1]), int(moved[2])] == pytest.approx([320, 380], abs=3)
        with console.context.expect_page() as opened:
            console.press("Open the live view")
        opened.value.wait_for_url(f"http://6080-{box.id.removeprefix('sbx_')}.localhost:*/")
        opened.value.close()
        console.go("sandboxes")


def test_pages_fit_a_phone(console, guest):
    guest.run("getent hosts quite-a-long-name-for-a-narrow-screen.example.com")
    console.page.set_viewport_size(NARROW)
    for page in ("sandboxes", f"sandboxes/{guest.id}/egress", f"sandboxes/{guest.id}/files/etc"):
        console.go(page)
        console.page.reload()
        console.row()
        assert console.too_wide() == []
    console.press("Menu")
    assert console.too_wide() == []
    console.page.get_by_role("link", name="Templates").click()
    console.row("seed")
    assert not console.page.get_by_role("link", name="Templates").is_visible()


def test_checkpoints_and_copies_form_a_tree(console, guest):
    console.go(f"sandboxes/{guest.id}/snapshots")
    console.press("Checkpoint")
    console.answer("Checkpoint", Label="<i>saved")
    console.press("Fork")
    console.answer("Fork", Name="twin")
    console.row("twin", "running")  # which redraws the rows
    console.choose(console.row("<i>saved"), "New sandbox from this")
    console.answer("Create", Name="restored", Allowed_hosts="pip, *.example.com")
    console.go("snapshots")
    console.row("restored", "running")
    rows = console.page.locator("tbody tr").all()
    tree = [(row.locator(".branch").count(), row.locator("td").nth(1).inner_text()) for row in rows]
    assert tree == [(0, "Sandbox"), (1, "Checkpoint"), (2, "From checkpoint"), (1, "Fork")]
    console.choose(console.row("<i>saved"), "Delete")
    console.answer("Delete")
    assert "From checkpoint" in console.row("restored").inner_text()

    (twin,) = (one["id"] for one in guest.api.items("/v1/sandboxes") if one["name"] == "twin")
    store_secret(guest.api, "ITS_OWN", scope="sandbox", sandbox_id=twin)
    console.go("sandboxes")
    console.row(MARKUP)
    console.page.get_by_label("Select all").check()
    console.page.get_by_label(f"Select {MARKUP}").uncheck()
    console.press("Delete")
    console.see("own secrets are deleted too")
    assert sorted(console.dialog.locator(".chip").all_inner_texts()) == [
        "ITS_OWN",
        "restored",
        "twin",
    ]
    console.answer("Delete")
    wait_until(lambda: [left["id"] for left in guest.api.items("/v1/sandboxes")] == [guest.id])


def test_a_secret_is_stored_and_never_shown(console):
    console.go("secrets")
    console.press("New secret")
    console.answer("Store", Name="TOKEN", Value="first-value", Hosts="a.example.com, b.example.com")
    console.choose(console.row("TOKEN", "a.example.com, b.example.com"), "Rotate")
    console.answer("Rotate", New_value="second-value")
    assert "-value" not in console.page.content()
    assert console.daemon.api.get("/v1/credentials")["data"][0]["version"] == 2
    console.choose(console.row("TOKEN"), "Delete")
    console.answer("Delete")
    console.see("No secrets yet")


def test_a_template_shows_its_build_log(console, tmp_path):
    context = write_tree(tmp_path, {"Dockerfile": f"FROM seed\nCMD echo {MARKUP}\nWORKDIR /<b>\n"})
    build(console.daemon, "tools:v1", context)
    console.go("templates")
    console.press("New sandbox", console.row("tools"))
    assert console.dialog.get_by_label("Template").input_value() == "tools:v1"
    console.press("Cancel")
    console.page.get_by_role("link", name="tools").click()
    console.row("succeeded")
    console.page.get_by_role("log").get_by_text("WORKDIR /<b>").wait_for()


@pytest.mark.usefixtures("guest")
def test_nodes_and_percentiles_match_the_api(console):
    console.go("nodes")
    console.row("ready", console.daemon.api.get("/v1/nodes")["data"][0]["runtime"])
    console.press("Keep warm")
    console.answer("Set", Always_keep="3")
    console.row("seed", "0 of 3")
    console.press("Keep warm")
    console.answer("Set", Template="tools:v1")
    console.press("Resize", console.row("tools:v1", "0 of 1"))
    console.answer("Set", Always_keep="2")
    console.row("tools:v1", "0 of 2")
    console.go("latency")
    creates = console.daemon.api.items("/v1/operations?kind=create_sandbox")
    times = sorted(one["phases"]["queued"] + one["phases"]["performed"] for one in creates)
    for title, expected in (("p50", times[(len(times) - 1) // 2]), ("p99", times[-1])):
        shown = console.page.get_by_role("region", name=title).locator("b").inner_text().split()
        microseconds = float(shown[0]) * {"ms": 1e3, "s": 1e6, "min": 6e7}[shown[1]]
        assert microseconds == pytest.approx(expected, rel=0.06)


def test_the_theme_follows_the_system_until_one_is_chosen(console):
    def is_dark():
        color = console.page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.findall(r"\d+", color)[0]) < 128

    console.page.emulate_media(color_scheme="dark")
    wait_until(is_dark, "the dark theme")
    console.press("Theme: system")
    console.page.reload()
    console.see("Theme: light")
    assert not is_dark()
