"""Checkpoints, rollback and fork."""

import pytest

from support import wait_until
from support.witness import Witness, attempt

IDENTITY = "hostname; cat /etc/machine-id; head -c 16 /dev/urandom | base64"


def saved_on_disk(daemon, snapshot_id):
    return any(daemon.state_dir.glob(f"pool/snapshots/*{snapshot_id}*"))


def test_checkpoint_and_rollback(daemon, api, make_sandbox):
    witness = Witness.of(make_sandbox(env={"KEPT": "1", "CHANGED": "1"}), "first")
    first = witness.act("checkpoint", {"label": "good"})["result"]["snapshot_id"]
    witness.write("second")
    second = witness.act("checkpoint")["result"]["snapshot_id"]
    listed = list(api.items(f"{witness.path}/snapshots?limit=1"))
    assert [(s["id"], s["label"], s["state"], s["snapshot_type"]) for s in listed] == [
        (second, None, "ready", "full"),
        (first, "good", "ready", "full"),
    ]
    assert api.get(f"{witness.path}/snapshots/{first}") == listed[1]

    witness.act("rollback", {"snapshot_name": "good", "auto_restart": True})
    assert witness.read() == "first"
    rollback = api.post(f"{witness.path}:rollback", {"snapshot_name": second})
    api.delete(f"/v1/snapshots/{second}")  # too late to harm the rollback
    assert api.wait(rollback)["result"]["state"] == "suspended"
    assert api.request("POST", f"{witness.path}:rollback", {"snapshot_name": second}).status == 404
    witness.act("wake")
    assert witness.read() == "second"

    witness.delete()
    for unfit in ({"resources": {"memory_mib": 2048}}, {"runtime": "gvisor"}):
        outcome = attempt(api, "/v1/sandboxes", {"template": first} | unfit)
        assert outcome == ("failed", "failed_precondition")
    stranger = api.post("/v1/api-keys", {"name": "a", "organization": "strangers"})["token"]
    assert attempt(api.with_token(stranger), "/v1/sandboxes", {"template": first})[1] == "not_found"
    assert api.with_token(stranger).request("DELETE", f"/v1/snapshots/{first}").status == 404

    copy = Witness(api, make_sandbox(template=first, env={"CHANGED": "2"}).id)
    assert (copy.read(), copy.sh("echo $KEPT $CHANGED")) == ("first", "1 2")
    assert (copy.get()["parent_id"], copy.get()["template"]) == (witness.id, "seed")
    assert saved_on_disk(daemon, first)
    api.delete(f"/v1/snapshots/{first}")
    assert copy.read() == "first"
    copy.delete()
    for snapshot in (first, second):
        wait_until(lambda s=snapshot: not saved_on_disk(daemon, s), "the snapshot to be collected")


@pytest.mark.slow
def test_a_checkpoint_of_the_disk_alone_boots(api, make_sandbox):
    witness = Witness.of(make_sandbox(), "unsynced")
    snapshot = witness.act("checkpoint", {"disk_only": True})["result"]["snapshot_id"]
    assert api.get(f"/v1/snapshots/{snapshot}")["snapshot_type"] == "disk"
    assert Witness(api, make_sandbox(template=snapshot).id).read_after_boot() == "unsynced"
    api.delete(f"/v1/snapshots/{snapshot}")


@pytest.mark.smoke
def test_fork(api, make_sandbox):
    fields = {"env": {"WORD": "inherited"}, "metadata": {"task": 7}, "idle_timeout": "2h"}
    parent = Witness.of(make_sandbox(**fields), "shared")
    with parent.start("until test -e /tmp/go; do sleep 0.2; done") as stream:
        stream.until("process_started")
        result = parent.act("fork", {"count": 2})["result"]
        parent.sh("touch /tmp/go")
        assert stream.until("process_exited").data["exit_code"] == 0
    assert result["type"] == "fork"
    assert api.get(f"{parent.path}/snapshots")["data"] == []

    one, other = (Witness(api, child["sandbox_id"]) for child in result["results"])
    with one, other:
        identities = " ".join(sandbox.sh(IDENTITY) for sandbox in (parent, one, other)).split()
        assert len(set(identities)) == 9
        one.write("mine")
        assert parent.read() == "shared"
        parent.delete()
        assert (one.read(), other.read(), other.sh("echo $WORD")) == ("mine", "shared", "inherited")
        shown = other.get()
        assert (shown["parent_id"], shown["metadata"]) == (parent.id, {"task": 7})
        assert shown["idle_timeout"] == "7200s"


@pytest.mark.parametrize("count", [0, 101])
def test_a_fork_has_a_limit(api, sandbox, count):
    assert api.request("POST", f"{sandbox.path}:fork", {"count": count}).status == 400


@pytest.mark.slow
def test_a_label_does_not_hide_another_checkpoints_id(api, fresh_sandbox):
    first = fresh_sandbox.act("checkpoint")["result"]["snapshot_id"]
    fresh_sandbox.sh("touch later")
    second = fresh_sandbox.act("checkpoint", {"label": first})["result"]["snapshot_id"]
    fresh_sandbox.act("rollback", {"snapshot_name": first, "auto_restart": True})
    fresh_sandbox.sh("test ! -e later")
    for each in (first, second):
        api.delete(f"/v1/snapshots/{each}")
