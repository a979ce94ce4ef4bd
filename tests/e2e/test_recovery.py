"""Restarts, power cuts, lost files and lack of room."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess

import pytest

from support import SPACE, TIMEOUT, Sandbox, host, wait_until
from support.mounts import Volume
from support.secrets import allowing, as_user, set_policy
from support.store import runtime_flags
from support.witness import WAIT, Witness, attempt


@pytest.fixture(scope="module")
def module_daemon(make_module_daemon):
    return make_module_daemon()


@pytest.fixture
def own(module_daemon):
    """A daemon that the test may stop. It starts and ends with no flags and no sandboxes."""
    yield module_daemon
    if module_daemon.flags or not module_daemon.running:
        module_daemon.flags = []
        module_daemon.restart()
    for sandbox in module_daemon.sandboxes():
        sandbox.delete()


def restart_with(daemon, *flags):
    daemon.flags = [str(flag) for flag in flags]
    daemon.restart()


def database_path(daemon):
    (path,) = daemon.state_dir.glob("*/space.db")
    return path


def edit_database(daemon, *statements):
    daemon.stop()
    with contextlib.closing(sqlite3.connect(database_path(daemon))) as database, database:
        for statement in statements:
            database.execute(statement)


def refusal_to_start(daemon):
    serve = [SPACE, "serve", "--state-dir", daemon.state_dir, "--listen", "127.0.0.1:0"]
    done = subprocess.run(
        [*serve, *runtime_flags()],
        env=host.environment(**daemon.env),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode != 0
    return done.stderr


def test_a_restart_adopts_and_a_shutdown_suspends(own):
    # As KVM's kernel thread does, this joins the VMM's cgroup, and may be listed first.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as lodger:
        witness = Witness.of(own.api.create(env={"WORD": "sealed"}), "kept")
        vmm = own.vmm(witness.id).pid
        for cgroup in host.cgroups_of(own.instance):
            if cgroup.name == own.vm_of(witness.id):
                (cgroup / "cgroup.procs").write_text(str(lodger.pid))
        own.kill()
        own.start()
    assert (witness.read(), witness.sh("echo $WORD")) == ("kept", "sealed")
    assert own.vmm(witness.id).pid == vmm

    assert own.stop(signal.SIGPWR) == 0
    wait_until(lambda: not own.jailed(), "every VM to end")
    own.start()
    assert (witness.get()["state"], witness.get()["state_reason"]) == ("suspended", "host_shutdown")
    assert witness.read() == "kept"


@pytest.mark.slow
def test_after_a_power_cut_what_ran_is_stopped(own):
    ran, slept, lost = (own.api.create() for _ in range(3))
    ran.sh("echo synced > /root/note; sync")
    witness = Witness.of(slept, "kept")
    witness.act("suspend")
    own.kill()
    for process in own.jailed():
        os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not own.jailed(), "every VM to end")
    shutil.rmtree(own.state_dir / "pool/sandboxes" / lost.id)
    own.start()

    assert (ran.get()["state"], ran.get()["state_reason"]) == ("stopped", "worker_restarted")
    assert (lost.get()["state"], lost.get()["failure_code"]) == ("failed", "runtime_failure")
    assert attempt(own.api, f"{lost.path}:start") == ("failed", "conflict")
    witness.act("wake")
    assert witness.read() == "kept"
    ran.act("start")
    assert ran.sh("cat /root/note") == "synced"


def test_only_a_sandbox_known_to_be_deleted_is_an_orphan(own):
    connected = own.api.create(network_policy=allowing("a.example.com"))
    witness, orphan = Witness.of(connected, "kept"), own.api.create()
    assert connected.sh("getent hosts a.example.com")
    edit_database(
        own,
        f"UPDATE sandboxes SET state = 'deleted', deleted_at = 1 << 60 WHERE id = '{orphan.id}'",
    )
    own.start()
    wait_until(lambda: not own.traces_of(orphan.id), "the orphan to go")

    own.stop()
    for path in list(database_path(own).parent.glob("space.db*")):
        path.unlink()
    own.start()
    assert witness.get()["metadata"] == {"recovered": True}
    assert Sandbox(own.api, connected.id).sh("getent hosts a.example.com || echo none") == "none"
    assert witness.read() == "kept"
    member = as_user(own.api, user="ann", role="admin")
    assert member.request("GET", witness.path).status == 404
    assert (list(member.items("/v1/sandboxes")), member.get("/v1/operations")["data"]) == ([], [])
    assert witness.id in [each.id for each in own.sandboxes()]


def back_up(daemon, path):
    with contextlib.closing(sqlite3.connect(database_path(daemon))) as database:
        database.execute("VACUUM INTO ?", (str(path),))


def restore(daemon, backup):
    daemon.stop()
    for path in database_path(daemon).parent.glob("space.db-*"):
        path.unlink()
    database_path(daemon).write_bytes(backup.read_bytes())
    daemon.start()


def test_a_restore_gives_what_was_made_since_to_its_owner(own, tmp_path):
    member = as_user(own.api, user="bob", role="admin")
    owner = as_user(own.api, organization="early", role="member")
    volume = Volume(owner, size_mib=4)
    back_up(own, tmp_path / "backup")
    sandbox = owner.create(name="mine", env={"WORD": "private"}, volume_mounts=[volume.at("/data")])
    sandbox.sh("echo kept >/dev/shm/note")
    checkpoint = sandbox.act("checkpoint", {"label": "good"})["result"]["snapshot_id"]
    late = as_user(own.api, organization="late", role="member").create()
    of_late = late.act("checkpoint", {"disk_only": True})["result"]["snapshot_id"]
    restore(own, tmp_path / "backup")

    theirs = [sandbox.path, f"/v1/snapshots/{checkpoint}"]
    unowned = [late.path, f"/v1/snapshots/{of_late}"]
    for caller, seen in ((member, []), (owner, theirs), (own.api, unowned)):
        paths = theirs + unowned
        assert [path for path in paths if caller.request("GET", path).status == 200] == seen
    assert (sandbox.get()["name"], sandbox.get()["template"]) == ("mine", "seed")
    assert sandbox.run("echo $WORD $(id -un)").text == "private user"
    assert owner.get(theirs[1])["label"] == "good"
    assert owner.request("DELETE", volume.path).status == 409, "it is still mounted"
    with sandbox, owner.create(template=checkpoint) as copy:
        assert copy.sh("echo $WORD; cat /dev/shm/note") == "private\nkept"
    owner.delete(theirs[1])
    own.api.delete(unowned[1])
    wait_until(lambda: not list(own.state_dir.glob("pool/snapshots/snap_*")), "their files to go")


def test_a_policy_that_a_restored_database_lacks_is_withdrawn(own, tmp_path):
    def reaches(sandbox):
        return sandbox.sh("getent hosts a.example.com || echo none") != "none"

    sandbox = own.api.create(network_policy=allowing("b.example.com"))
    back_up(own, tmp_path / "backup")
    set_policy(sandbox, allowing("a.example.com"))
    own.restart()
    assert reaches(sandbox)

    restore(own, tmp_path / "backup")
    assert own.api.get(f"{sandbox.path}/network-policy")["egress"]["allow"] == []
    assert not reaches(sandbox)
    set_policy(sandbox, allowing("a.example.com"))
    assert reaches(sandbox)


def test_a_database_that_cannot_be_used_is_left_alone(own):
    edit_database(own, "INSERT INTO migrations (name) VALUES ('9999_future.sql')")
    assert "later version" in refusal_to_start(own)
    edit_database(own, "DELETE FROM migrations WHERE name = '9999_future.sql'")

    key = database_path(own).with_name("master.key")
    away = key.rename(key.with_name("away"))
    assert "needs its master key" in refusal_to_start(own)
    assert not key.exists()
    own.flags = ["--master-key-file", str(away)]
    own.start()
    away.rename(key)


def test_old_rows_are_forgotten_and_the_first_key_can_be_replaced(own):
    def create():
        headers = WAIT | {"Idempotency-Key": "old"}
        return own.api.post("/v1/sandboxes", {"template": "none"}, headers=headers)["operation_id"]

    old_operation, old_key = create(), own.api.with_token(own.api.token)
    edit_database(
        own, "UPDATE operations SET completed_at = 1", "UPDATE idempotency_keys SET created_at = 1"
    )
    (own.state_dir / "admin.token").unlink()
    own.start()
    path = f"/v1/operations/{old_operation}"
    assert old_key.request("GET", path).status == 401
    wait_until(lambda: own.api.request("GET", path).status == 404, "it to be forgotten")
    assert create() != old_operation


def test_quotas(own):
    restart_with(own, "--max-sandboxes", 1, "--max-snapshots", 0)
    sandbox = own.api.create()
    for path in ("/v1/sandboxes", f"{sandbox.path}:fork", f"{sandbox.path}:checkpoint"):
        response = own.api.request("POST", path, {} if ":" in path else {"template": "seed"})
        assert (response.status, response.json["code"]) == (429, "quota_exceeded")
        assert "Retry-After" not in response.headers


def test_requests_queue_while_the_worker_hangs_and_run_when_it_is_back(own):
    worker = own.child("worker").pid
    os.kill(worker, signal.SIGSTOP)
    try:
        accepted = own.api.post("/v1/sandboxes", {"template": "seed"}, headers={"Prefer": "wait=1"})
        sandbox = Sandbox(own.api, accepted["sandbox_id"])
        assert ("operation" not in accepted, sandbox.get()["state"]) == (True, "creating")
        wakes = {own.api.post(f"{sandbox.path}:wake")["operation_id"] for _ in range(2)}
        assert len(wakes) == 1
        answers = [own.api.request("POST", f"{sandbox.path}:pause") for _ in range(63)]
        assert [answer.status for answer in answers] == [202] * 62 + [429]
        deleted = own.api.delete(sandbox.path)
    finally:
        os.kill(worker, signal.SIGKILL)
    own.api.wait(deleted)
    events = own.api.items(f"/v1/operations/{accepted['operation_id']}/events")
    kinds = [event["event_type"].removeprefix("operation.") for event in events]
    assert (kinds[:3], kinds[-1]) == (["created", "claimed", "requeued"], "completed")


@pytest.mark.slow
def test_memory_pressure_suspends_only_idle_sandboxes(own):
    busy, idle = own.api.create(), Witness.of(own.api.create(), "kept")
    own.api.post(f"{busy.path}/commands", {"command": ["sleep", "1d"], "detach": True})
    restart_with(own, "--memory-headroom-mib", 2**31 - 1, "--evict-after-seconds", 1)
    idle.wait_for_state("suspended")
    assert idle.get()["state_reason"] == "memory_pressure"

    operation = own.api.post("/v1/sandboxes", {"template": "seed"}, headers=WAIT)["operation"]
    assert operation["terminal_error_code"] == "capacity_unavailable"
    assert operation["terminal_error"]["reason"] == "node_memory_capacity"
    assert attempt(own.api, f"{idle.path}:wake") == ("failed", "capacity_unavailable")
    assert busy.get()["state"] == "running"

    restart_with(own)
    assert idle.read() == "kept"  # although its own policy would not wake it
