"""The upgrade lane: the released build stores one of everything, and this build takes over.

Each database gets one installation, which the tests share; a test changes only its own sandboxes.
"""

import contextlib
import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import Api, Sandbox, host, images
from support.e2b import Box, Rest
from support.ports import visit
from support.secrets import allowing, as_user, rule, store_secret
from test_mcp import Session

pytestmark = pytest.mark.upgrade

SCOPES = ("organization", "user", "sandbox")
LISTS = ("sandboxes", "snapshots", "templates", "credentials", "api-keys", "operations")
# These follow from the time of asking, or from use.
CHANGING = {"expires_at", "updated_at"}
# The first file and the process are only in memory.
REMEMBER = "echo {0} >/dev/shm/note; echo {0} >/root/note; setsid sleep 86400 <&- >&- 2>&- &"
RECALL = "cat /dev/shm/note /root/note; grep -lx sleep /proc/*/comm | wc -l; echo $SEALED"


@contextlib.contextmanager
def released_program():
    """Meanwhile each daemon that starts, and each CLI, is the released one."""
    build = Path(os.environ["SPACE_TEST_RELEASE"]) / "build"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "BUILD", build)
        patch.setattr(host, "SPACE", build / "space")
        patch.setattr(Api, "observers", [])
        yield


def released_cli(daemon, *arguments, **options):
    with released_program():
        return daemon.cli(*arguments, **options).stdout.strip()


def host_of(scope):
    return f"{scope}.example.com"


def secrets_sent(world, sandbox):
    world.forget()
    sandbox.sh(["curl", "-fsS", *(f"https://{host_of(scope)}/" for scope in SCOPES)])
    return {scope: world.web.seen(host_of(scope))[0].headers["Authorization"] for scope in SCOPES}


def listings(api):
    return {name: list(api.items(f"/v1/{name}")) for name in LISTS}


def assert_kept(before, after, place):
    """`after` may have more members than `before`."""
    if isinstance(before, dict):
        for name in before.keys() - CHANGING:
            assert name in after, f"{place} has lost {name}"
            assert_kept(before[name], after[name], f"{place}.{name}")
    elif isinstance(before, list):
        assert len(before) == len(after), place
        for index, pair in enumerate(zip(before, after, strict=True)):
            assert_kept(*pair, f"{place}[{index}]")
    else:
        assert before == after, place


def store_keys(api):
    revoked = api.post("/v1/api-keys", {"name": "revoked", "role": "member"})
    api.delete(f"/v1/api-keys/{revoked['id']}")
    return {
        "member": as_user(api, user="alice", role="member"),
        "viewer": as_user(api, role="viewer"),
        "stranger": as_user(api, organization="other", role="admin"),
        "revoked": api.with_token(revoked["token"]),
    }


def store_secrets(member):
    """A sandbox that sends a secret of each scope, and their values."""
    rules = [rule(host_of(scope), credential_name=scope) for scope in SCOPES]
    sandbox = member.create(network_policy=allowing(*map(host_of, SCOPES), rules=rules))
    values = {}
    for scope in SCOPES:
        owner = {"sandbox_id": sandbox.id} if scope == "sandbox" else {}
        stored = store_secret(member, scope, scope=scope, allowed_hosts=[host_of(scope)], **owner)
        values[scope] = stored["value"]
    return sandbox, values


def store_sandboxes(api):
    """Each state's sandbox by its name, and a checkpoint of `running` that says `saved`."""
    made = {}
    for name in ("running", "paused", "suspended", "stopped"):
        made[name] = api.create(name=name, env={"SEALED": "variable"}, metadata={"n": 1})
        made[name].sh(REMEMBER.format("saved" if name == "running" else name))
    checkpoint = made["running"].act("checkpoint", {"label": "before"})["result"]["snapshot_id"]
    made["running"].sh("echo running | tee /dev/shm/note /root/note")
    (child,) = made["running"].act("fork")["result"]["results"]
    made["fork"] = Sandbox(api, child["sandbox_id"])
    for name, action in (("paused", "pause"), ("suspended", "suspend"), ("stopped", "stop")):
        made[name].act(action)
    return made, checkpoint


def store_everything(daemon, world, folder):
    api, old = daemon.api, SimpleNamespace(daemon=daemon)
    old.keys = store_keys(api)
    old.sender, old.secrets = store_secrets(old.keys["member"])
    assert secrets_sent(world, old.sender) == old.secrets
    old.sandboxes, old.checkpoint = store_sandboxes(api)
    layers = [images.busybox_layer(), images.tar(images.file("note", "from the image"))]
    archive = images.Image(layers).save_oci(folder / "image.tar")
    daemon.cli("template", "build", "tools:v1", "--from", archive)
    start = ["--start", "echo $OWN ran >>/log; exec sleep 86400", "--ready", "test -e /log"]
    daemon.cli("template", "build", "started", "--from", archive, *start)
    old.e2b = Rest(api)("POST", "/sandboxes", {"templateID": "base", "timeout": 3600}).json
    old.session = Session(api, sandboxes=[old.sandboxes["fork"].id])
    old.keyed = (f"{old.sandboxes['paused'].path}:pause", {"Idempotency-Key": "repeated"})
    old.accepted = api.post(old.keyed[0], headers=old.keyed[1])
    api.wait(old.accepted)
    follower = {"command": ["sh", "-c", "echo early; sleep 86400"], "detach": True}
    old.process = api.post(f"{old.sender.path}/commands", follower)["process_id"]
    old.anchor = daemon.cli("audit", "verify").stdout.split()[-1]
    old.records, old.listings = list(api.items("/v1/audit")), listings(api)
    return old


def vmms(daemon):
    alive = (s for s in daemon.sandboxes() if s.get()["state"] in ("running", "paused"))
    return {sandbox.id: daemon.vmm(sandbox.id).pid for sandbox in alive}


@pytest.fixture(scope="session")
def prepared_state(store):
    """As the released `space init` leaves it, with nothing that another build made."""
    with released_program():
        return store.prepare(seed_name=Path(os.environ["SPACE_TEST_RELEASE"]).name[:12])


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def old(request, world, store, make_module_daemon):
    """What the released build stored, after the upgrade."""
    env = world.env
    if request.param == "postgres":
        env |= request.getfixturevalue("postgres").new_database()
    with released_program():
        daemon = make_module_daemon(env=env)
        stored = store_everything(daemon, world, store.new_folder())
        stored.vmms = vmms(daemon)
        assert daemon.stop() == 0
    # As the manual has it, before a restart.
    place = ["--state-dir", daemon.state_dir, "--listen", daemon.url.partition("//")[2]]
    on_the_host = daemon.env | {"SPACE_API_URL": ""}  # or it would ask for the stopped daemon
    examined = daemon.cli("doctor", *place, env=on_the_host, status=None)
    assert examined.returncode == 0, examined.stdout
    daemon.start()
    stored.vmms_after, stored.listings_after = vmms(daemon), listings(daemon.api)
    yield stored
    assert " error: " not in daemon.log()
    for sandbox in daemon.sandboxes():
        sandbox.delete()


def recalled(note):
    return f"{note}\n{note}\n1\nvariable"


def test_every_list_is_as_it_was(old):
    assert all(old.listings.values())
    assert_kept(old.listings, old.listings_after, "GET /v1")


def test_running_vms_are_adopted(old):
    assert len(old.vmms) == 5 and old.vmms_after == old.vmms
    assert old.sandboxes["fork"].sh(RECALL) == recalled("running")
    assert released_cli(old.daemon, "logs", old.sender.id, old.process) == "early"


@pytest.mark.parametrize("name", ["paused", "suspended"])
def test_memory_is_intact(old, name):
    released_cli(old.daemon, "wake", name)
    assert released_cli(old.daemon, "exec", "-u", "root", name, "sh", "-c", RECALL) == recalled(
        name
    )


def test_a_stopped_sandbox_boots_its_disk(old):
    released_cli(old.daemon, "start", "stopped")
    assert old.sandboxes["stopped"].sh("cat /root/note; echo $SEALED") == "stopped\nvariable"


def test_a_checkpoint_makes_a_sandbox_and_rolls_back(old):
    running = old.sandboxes["running"]
    with old.daemon.api.create(template=old.checkpoint, env={"SEALED": "variable"}) as copy:
        assert copy.sh(RECALL) == recalled("saved")
    assert running.sh(RECALL) == recalled("running")
    with Sandbox(old.daemon.api, released_cli(old.daemon, "fork", "running")) as child:
        assert child.sh(RECALL) == recalled("running")
    released_cli(old.daemon, "rollback", "running", "before")
    assert running.sh(RECALL) == recalled("saved")


def test_a_template_makes_a_sandbox(old):
    said = released_cli(old.daemon, "run", "--template", "tools:v1", "cat", "/note")
    assert said == "from the image"


def test_a_start_command_goes_on_and_is_a_service_from_the_next_boot(old):
    api, extra = old.daemon.api, {"name": "extra", "command": ["sleep", "86400"]}
    accepted = api.post("/v1/sandboxes", {"template": "started", "services": [extra]})
    assert "too old" in api.wait(accepted, "failed")["terminal_error"]["message"]
    with api.create(template="started", env={"OWN": "mine"}) as sandbox:
        services = f"{sandbox.path}/services"
        assert sandbox.sh("pidof sleep >/dev/null && cat /log") == "ran"
        assert "stop and start" in api.request("POST", services, extra).json["message"]
        assert [each["state"] for each in api.items(services)] == ["unknown"]
        sandbox.act("stop")
        sandbox.act("start")
        host.wait_until(lambda: sandbox.sh("cat /log") == "ran\nmine ran", "the service to run")


def test_a_released_gateway_is_refused_a_network(old):
    sandbox, cli = old.sandboxes["fork"], old.daemon.cli
    cli("network", "add", "new")
    assert "too old" in cli("network", "connect", "new", sandbox.id, status=1).stderr


def test_secrets_pass_the_old_gateway_and_a_new_one(old, world):
    assert secrets_sent(world, old.sender) == old.secrets
    old.sender.act("suspend")
    old.sender.act("wake")
    assert secrets_sent(world, old.sender) == old.secrets
    released_cli(old.daemon, "update", "--allow", "more.example.com", old.sender.id)
    old.sender.sh("curl -fsS https://more.example.com/")
    assert secrets_sent(world, old.sender) == old.secrets
    assert old.sender.run("curl -fsS https://denied.example.com/").exit_code != 0


def test_a_released_gateway_is_not_left_with_a_rule_that_it_cannot_enforce(old, world):
    sandbox, name = old.sandboxes["fork"], "read.example.com"
    old.daemon.cli("update", "--allow-read", name, sandbox.id)
    world.forget()
    said = sandbox.sh(f"curl -s https://{name}/; curl -sd x https://{name}/")
    assert "may not POST" in said
    assert [seen.method for seen in world.web.requests] == ["GET"]


def test_keys_have_the_rights_that_they_had(old):
    def statuses(key):
        stat = key.request("POST", f"{old.sender.path}/files:stat", {"path": "/"})
        return key.request("GET", old.sender.path).status, stat.status

    assert {name: statuses(key) for name, key in old.keys.items()} == {
        "member": (200, 200),
        "viewer": (200, 403),
        "stranger": (404, 404),
        "revoked": (401, 401),
    }


def test_tokens_sessions_and_idempotency_keys_go_on(old):
    api = old.daemon.api
    assert Box(api.with_token(None), old.e2b).sh("exit 7") == 7
    assert old.session.sh("cat /dev/shm/note") == "running"
    again = api.post(old.keyed[0], headers=old.keyed[1])
    assert again["operation_id"] == old.accepted["operation_id"]


def test_the_audit_log_is_whole(old):
    assert {"call", "inject"} <= {record["kind"] for record in old.records}
    assert_kept(old.records, list(old.daemon.api.items("/v1/audit"))[: len(old.records)], "audit")
    assert "intact" in released_cli(old.daemon, "audit", "verify", "--anchor", old.anchor)


def test_an_old_agent_serves_files_with_no_etag(old, tmp_path):
    (tmp_path / "note").write_text("copied")
    released_cli(old.daemon, "cp", tmp_path / "note", f"{old.sender.id}:/tmp/note")
    url = f"{old.sender.path}/files/content?path=/tmp/note"
    part = old.daemon.api.request("GET", url, headers={"Range": "bytes=1-"})
    assert (part.body, part.headers["ETag"]) == (b"opied", None)
    refused = old.daemon.api.request("GET", url, headers={"If-Match": '"0-6"'})
    assert refused.status == 412 and "a stop and a start" in refused.json["message"]


def test_an_old_agent_takes_what_it_can_of_a_command_and_refuses_the_rest(old):
    assert old.sender.sh("echo ${#LARGE}", env={"LARGE": "x" * 130000}) == "130000"
    for request in (
        {"command": ["true", *["x"] * 5000]},
        {"command": ["true", *["x" * 130000] * 12]},
        {"command": ["true"], "env": {f"V{number}": "v" for number in range(2000)}},
    ):
        url = f"{old.sender.path}/commands"
        refused = old.daemon.api.request("POST", url, request | {"detach": True})
        assert refused.status == 412 and "stop and start" in refused.json["message"]
    assert old.sender.sh("sudo printenv PIP_CERT", user="user").endswith("ca-certificates.crt")


def test_an_old_agent_lists_in_pages(old):
    old.sender.sh("mkdir -p /tmp/pages/a; cd /tmp/pages; touch a/z a-b b c")
    request, pages = {"path": "/tmp/pages", "depth": 2, "limit": 2}, []
    for _ in range(3):
        page = old.daemon.api.post(f"{old.sender.path}/files:list", request)
        pages.append([entry["name"] for entry in page["entries"]])
        request["cursor"] = page.get("next_cursor")
    assert (pages, request["cursor"]) == ([["a", "z"], ["a-b", "b"], ["c"]], None)


def test_an_old_agent_serves_a_preview_and_a_watch(old):
    old.sender.sh("mkdir /tmp/site; echo served >/tmp/site/page")
    serve = "setsid python3 -m http.server -d /tmp/site 8000 <&- >/dev/null 2>&1 &"
    old.sender.sh(f"{serve} curl -s --retry 60 --retry-delay 1 --retry-connrefused localhost:8000")
    address = released_cli(old.daemon, "preview", "--public", old.sender.id, "8000")
    assert visit(old.daemon.api, f"{address.rstrip('/')}/page").body == b"served\n"

    box = Box(old.daemon.api.with_token(None), old.e2b)
    watcher = box.filesystem("CreateWatcher", {"path": "/tmp"})
    assert box.request("POST", "/files?path=/tmp/new", b"x").status == 200
    events = box.filesystem("GetWatcherEvents", watcher)["events"]
    assert [event["type"] for event in events] == ["EVENT_TYPE_CREATE", "EVENT_TYPE_WRITE"]


@pytest.mark.parametrize("verb", ["ls", "snapshots", "template ls", "secret ls", "key ls", "audit"])
def test_the_released_cli_lists(old, verb):
    assert json.JSONDecoder().raw_decode(released_cli(old.daemon, *verb.split(), "--json"))[0]
