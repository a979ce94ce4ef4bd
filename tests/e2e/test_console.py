"""The web console in a real browser, against real sandboxes."""

import re
import tarfile

import pytest

from support import wait_until
from support.builds import build, write_tree
from support.console import Console, launch
from support.secrets import allowing

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>\"'&amp;"
FETCH = "curl -sm 20 -o /dev/null -w '%{{http_code}}' http://{}/"
SLOW_TIMERS = "{ const set = setTimeout; setTimeout = (f, ms, ...a) => set(f, ms * 100, ...a) }"


@pytest.fixture(scope="module")
def daemon_in_world(world, make_module_daemon):
    return make_module_daemon(env=world.env)


@pytest.fixture(scope="module")
def guest(daemon_in_world):
    fields = {"metadata": {MARKUP: MARKUP}, "network_policy": allowing("api.example.com")}
    return daemon_in_world.api.create(name=MARKUP, **fields)


@pytest.fixture(scope="module")
def browser(world):
    """After the world: Chromium aborts its requests when it hears that the network has changed."""
    with launch() as launched:
        yield launched


@pytest.fixture(scope="module")
def signed_in(browser, daemon_in_world):
    console = Console(browser, daemon_in_world)
    console.sign_in()
    return console


@pytest.fixture
def console(signed_in):
    signed_in.faults.clear()
    yield signed_in
    assert signed_in.faults == []
    assert signed_in.page.locator("main img, .toast.failure").all_inner_texts() == []


def test_a_link_signs_in_once_and_a_viewer_only_looks(browser, daemon_in_world, guest):
    key = daemon_in_world.api.post("/v1/api-keys", {"name": "looks", "role": "viewer"})["token"]
    viewer = Console(browser, daemon_in_world)
    page = viewer.page
    link = viewer.sign_in(key)
    assert page.url == f"{daemon_in_world.url}/console"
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
        upload = {"name": "up &é.txt", "mimeType": "text/plain", "buffer": content}
        page.locator("input[type=file]").set_input_files(upload)
        console.row("up &é.txt")
    console.answer("Replace")
    assert guest.sh(["sh", "-c", 'cd "$1"; cat up*; ! ls bad*', "-", folder]) == "second"


def test_a_large_folder_comes_in_pages(console, guest):
    guest.sh("mkdir /tmp/large && cd /tmp/large && seq 1000 | xargs touch last")
    console.go(f"sandboxes/{guest.id}/files/tmp/large")
    console.page.get_by_role("button", name="Show more of 1000").wait_for()
    console.press("Load more")
    console.page.get_by_role("button", name="Show more of 1001").wait_for()
    assert console.page.get_by_role("button", name="Load more").count() == 0


def test_a_denied_host_can_be_allowed(console, guest):
    console.go(f"sandboxes/{guest.id}/egress")
    console.see("No traffic yet")
    assert guest.run(FETCH.format("docs.example.com")).text != "200"
    console.press("Allow this host", console.row("denied", "docs.example.com"))
    console.answer("Allow")
    assert guest.sh(FETCH.format("docs.example.com")) == "200"
    console.row("allowed", "docs.example.com")
    allowed = guest.api.get(f"{guest.path}/network-policy")["egress"]["allow"]
    assert [entry["domain"] for entry in allowed] == ["api.example.com", "docs.example.com"]


def test_checkpoints_and_copies_form_a_tree(console, guest):
    console.go(f"sandboxes/{guest.id}/snapshots")
    console.press("Checkpoint")
    console.answer("Checkpoint", Label="<i>saved")
    console.press("Fork")
    console.answer("Fork")
    console.row("Fork", "running")  # which redraws the rows
    console.choose(console.row("<i>saved"), "New sandbox from this")
    console.answer("Create", Name="restored", Allowed_hosts="pip, *.example.com")
    console.go("snapshots")
    console.row("restored", "running")
    rows = console.page.locator("tbody tr").all()
    tree = [(row.locator(".branch").count(), row.locator("td").nth(1).inner_text()) for row in rows]
    assert tree == [(0, "Sandbox"), (1, "Checkpoint"), (2, "From checkpoint"), (1, "Fork")]

    console.go("sandboxes")
    console.row(MARKUP)
    console.page.get_by_label("Select all").check()
    console.page.get_by_label(f"Select {MARKUP}").uncheck()
    console.press("Delete")
    console.answer("Delete")
    assert [left["id"] for left in guest.api.items("/v1/sandboxes")] == [guest.id]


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
    build(console.daemon, "tools", context)
    console.go("templates")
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
