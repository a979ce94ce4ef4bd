"""E2B's official SDKs against a real daemon, at the versions that docs/e2b.md names."""

import asyncio
import sys

import pytest

from support import host, images, wait_until
from support.e2b import node, pointed_at
from test_downtime import sql

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    made = images.Registry(tmp_path_factory.mktemp("registry"), needs_login=True)
    yield made
    made.process.terminate()
    made.process.wait()


@pytest.fixture(scope="module")
def own_daemon(world, registry, make_module_daemon):
    return make_module_daemon("--private-registry", f"http://{registry.address}", env=world.env)


@pytest.fixture(scope="module", autouse=True)
def e2b(own_daemon):
    """The Python SDK, which only this lane installs."""
    import e2b

    with pointed_at(own_daemon):
        yield e2b


@pytest.fixture(scope="module")
def box(e2b):
    with e2b.Sandbox.create(timeout=3600) as made:
        yield made


@pytest.mark.parametrize("package", ["e2b", "e2b-old"])
def test_javascript(package):
    node("tour.js", package)


def test_the_examples():
    examples = host.ROOT / "examples"
    assert host.run(sys.executable, examples / "e2b_hello.py") == "hello, world\nfork and world\n"
    source = (examples / "e2b_hello.mjs").read_text()
    assert node("--input-type=module", source=source) == "hello, world\n"


def test_a_build_is_found_by_its_id(e2b, own_daemon):
    first, second = (
        e2b.Template.build(e2b.Template().from_base_image().set_workdir(place), "twice").build_id
        for place in ("/srv", "/opt")
    )
    with pytest.raises(e2b.BuildException):
        e2b.Template.build(
            e2b.Template().from_base_image().run_cmd("true", user="stranger"), "twice"
        )
    sql(own_daemon, "UPDATE builds SET completed_at = 1")
    own_daemon.restart()
    wait_until(
        lambda: len(e2b.Template.list_builds("twice").next_items()) == 2,
        "the failed build to be forgotten",
    )
    with e2b.Sandbox.create(f"twice:{first}", request_timeout=600) as made:
        assert made.commands.run("pwd").stdout == "/srv\n"
        assert made.get_info().lifecycle["paused_retention"] is None
    assert e2b.Template.get_info("twice").default_build.build_id == second
    e2b.Template.assign_tags(f"twice:{first}", "old")
    builds = e2b.Template.list_builds("twice").next_items()
    assert [(each.build_id, each.tags) for each in builds] == [
        (second, ["default"]),
        (first, ["old"]),
    ]
    assert e2b.Template.list_builds("twice", tags=["old"]).next_items() == builds[1:]
    assert e2b.Template.list_builds("twice", statuses=["error"]).next_items() == []
    pages = e2b.Template.list(limit=1)
    assert [pages.next_items()[0].template_id for _ in range(2)] == ["seed", "twice"]


def test_commands(e2b, box):
    assert box.commands.run("whoami; pwd", user="root").stdout == "root\n/root\n"
    with pytest.raises(e2b.AuthenticationException):
        box.commands.run("true", user="nobody-at-all")
    # A child in the background does not hold up its command, and a kill takes it too.
    assert box.commands.run("sleep 601 & echo done").stdout == "done\n"
    family = box.commands.run("setsid sleep 602 & wait", background=True)
    count = "pgrep -cfx 'sleep 60[12]'"
    wait_until(lambda: box.commands.run(count).stdout == "2\n", "the child")
    assert [process.pid for process in box.commands.list()] == [family.pid]
    assert family.kill()
    wait_until(lambda: box.commands.run(count).stdout == "1\n", "the child's end")
    assert not family.kill()


def test_files(e2b, box):
    data = bytes(range(256)) * 1000
    box.files.write("a/b\\c.bin", data, metadata={"kind": "test"})
    box.files.write_files([{"path": 'a/"one"', "data": "1"}, {"path": "a/t\\wo", "data": "2"}])
    assert [entry.name for entry in box.files.list("a")] == ['"one"', "b\\c.bin", "t\\wo"]
    moved = box.files.rename("a/b\\c.bin", "b/c")
    assert (moved.size, moved.owner, moved.metadata) == (len(data), "user", {"kind": "test"})
    assert box.files.read("b/c", format="bytes") == data
    assert not box.files.make_dir("b")
    box.files.write("/srv/new/file", "where a command of the user may not write")
    assert box.commands.run("stat -c %U /srv/new /srv/new/file").stdout == "user\nuser\n"
    box.files.remove("b")
    with pytest.raises(e2b.FileNotFoundException):
        box.files.read("b/c")


def test_a_polled_watcher_outlasts_a_restart_and_a_pause(own_daemon, box):
    box.files.make_dir("watched")
    watcher = box.files.watch_dir("watched", recursive=True)
    box.files.make_dir("watched/one")
    own_daemon.restart()
    box.pause()
    box.connect(timeout=3600)
    box.files.make_dir("watched/one/two")
    assert [event.name for event in watcher.get_new_events()] == ["one", "one/two"]
    assert watcher.get_new_events() == []
    watcher.stop()


def test_snapshots_by_name_through_the_async_sdk(e2b, box):
    box.files.write("kept", "saved")
    snapshot = box.create_snapshot(name="nightly")

    async def read():
        async with await e2b.AsyncSandbox.create("nightly") as copy:
            assert (await copy.get_metrics())[0].mem_total > 0
            return (await copy.commands.run("cat kept")).stdout

    assert asyncio.run(read()) == "saved"
    assert e2b.Sandbox.delete_snapshot(snapshot.snapshot_id)
    assert not e2b.Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_a_stream_that_is_cut_says_why(e2b, own_daemon):
    from e2b.envd.rpc import is_transport_failure

    async def watch():
        made = await e2b.AsyncSandbox.create(timeout=3600)
        command = await made.commands.run("sleep 3600", background=True, timeout=0)
        own_daemon.restart()
        with pytest.raises(Exception, match="reset") as dropped:
            await command.wait()
        assert is_transport_failure(dropped.value)  # upon which Harbor attaches again
        command = await made.commands.connect(command.pid, timeout=0)
        await made.kill()
        with pytest.raises(e2b.TimeoutException, match="was killed"):
            await command.wait()

    asyncio.run(watch())


def test_a_secret_goes_only_to_the_hosts_of_its_first_rule(e2b, box, world):
    def sending_to(name):
        headers = {"Authorization": f"Bearer {e2b.Secret.fill('key')}"}
        return {"rules": {name: [{"transform": {"headers": headers}}]}}

    e2b.Secret.create("key", "old")
    assert e2b.Secret.update("key", "s3cret").version == 2
    box.update_network(sending_to("api.example.com"))
    box.commands.run("curl -sf https://api.example.com/ http://www.example.com/")
    assert world.web.seen("api.example.com")[0].headers["Authorization"] == "Bearer s3cret"
    assert "Authorization" not in world.web.seen("www.example.com")[0].headers
    with pytest.raises(e2b.SandboxException, match="bound to other hosts"):
        box.update_network(sending_to("www.example.com"))
    assert e2b.Secret.destroy("key")


def test_the_internet_is_open_until_it_is_closed(box, world):
    def reaches(place):
        return box.commands.run(f"curl -sfm 60 -o /dev/null {place}; echo $?").stdout == "0\n"

    box.update_network({})
    assert reaches(world.OTHER_ADDRESS)
    assert not reaches(world.PRIVATE_ADDRESS)
    box.update_network({"deny_out": ["0.0.0.0/0"], "allow_out": [world.ADDRESS]})
    assert reaches(world.ADDRESS)
    assert not reaches(world.OTHER_ADDRESS)


def test_a_template_from_an_image_with_a_start_command(e2b, registry, tmp_path):
    (tmp_path / "greeting.txt").write_text("hello")
    (tmp_path / "other.md").write_text("other")
    (tmp_path / "profile").write_text("FROM_PROFILE=started\n")
    bash = images.file("bin/bash", '#!/bin/sh\nexec /bin/sh "$@"\n', 0o755)
    image = registry.push("tiny", images.Image([images.busybox_layer(), images.tar(bash)]))
    start = "echo $PLACE >place; cp texts/greeting.txt ${FROM_PROFILE:?}; sleep 3600"
    template = (
        e2b.Template(file_context_path=tmp_path)
        .from_image(image, username=images.USERNAME, password=images.PASSWORD)
        .set_envs({"PLACE": "$PATH:/more"})
        .copy("*.txt", "texts")
        .copy("profile", ".profile")
        .set_start_cmd(start, "test -e started")
    )
    built = e2b.Template.build(template, "tiny:v1", memory_mb=512)
    assert e2b.Template.assign_tags("tiny:v1", "default").build_id == built.build_id
    assert sorted(tag.tag for tag in e2b.Template.get_tags("tiny")) == ["default", "v1"]
    # A template that is made from it has its start command too.
    child = e2b.Template(file_context_path=tmp_path).from_template("tiny")
    e2b.Template.build(child.copy("other.md", "texts/greeting.txt"), "child")
    with e2b.Sandbox.create("child") as made:
        assert made.files.read("/home/user/started") == "other"
        assert made.files.get_info("texts/greeting.txt").owner == "user"
        # What set_envs sets is for builds and the start command alone.
        assert made.files.read("place").endswith(":/bin:/more\n")
        assert made.commands.run("echo $PLACE").stdout == "\n"
    with pytest.raises(e2b.SandboxException, match="512 MiB of memory"):
        e2b.Sandbox.create("tiny", memory_mb=1024)
    with pytest.raises(e2b.BuildException, match=r"^step 2: .*stranger"):
        e2b.Template.build(child.copy("other.md", "theirs", user="stranger"), "broken")
    with pytest.raises(e2b.BuildException, match="missing"):
        e2b.Template.build(e2b.Template().from_template("missing"), "broken")
