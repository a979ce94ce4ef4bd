"""Pause, stop and their opposites; changing a sandbox; watching it."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

from support import Sandbox
from support.witness import WAIT, Witness, attempt


def conflict_of(sandbox):
    response = sandbox.api.request("POST", f"{sandbox.path}/commands", {"command": ["true"]})
    assert (response.status, response.json["code"]) == (409, "conflict")
    return [(detail["key"], detail["value"]) for detail in response.json["details"]]


def test_pause_keeps_the_vm_and_its_streams(daemon, fresh_sandbox):
    vmm = daemon.vmm(fresh_sandbox.id)
    with fresh_sandbox.start("until test -e /tmp/go; do sleep 0.1; done") as stream:
        stream.until("process_started")
        for _ in range(2):
            result = fresh_sandbox.act("pause")["result"]
            assert (result["state"], result["action"]) == ("paused", "pause")
        assert conflict_of(fresh_sandbox) == [
            ("reason", "sandbox_not_running"),
            ("state", "paused"),
            ("wake", f"POST {fresh_sandbox.path}:wake"),
        ]
        fresh_sandbox.act("resume")
        fresh_sandbox.sh("touch /tmp/go")
        assert stream.until("process_exited").data["exit_code"] == 0
    assert daemon.vmm(fresh_sandbox.id) == vmm


def test_stop_keeps_only_the_disk(api, fresh_sandbox):
    witness = Witness.of(fresh_sandbox, "kept")
    witness.sh("echo 'it must boot all the same' >/sys/fs/ext4/vda/trigger_fs_error")
    witness.act("stop")
    assert conflict_of(witness)[2] == ("wake", f"POST {witness.path}:start")
    for action in ("pause", "suspend", "wake"):
        assert attempt(api, f"{witness.path}:{action}") == ("failed", "conflict")
    assert api.request("GET", f"{witness.path}/stats").status == 409
    witness.act("start")
    assert witness.read_after_boot() == "kept"
    assert witness.act("kill")["result"]["state"] == "stopped"


def test_operations_run_in_the_order_of_their_requests(api):
    created = api.post("/v1/sandboxes", {"template": "seed"})
    path = f"/v1/sandboxes/{created['sandbox_id']}"
    with api.events(f"{path}/lifecycle-events") as stream:
        actions = ["pause", "suspend", "pause", "wake"]
        queued = [api.post(f"{path}:{action}") for action in actions]
        api.wait(queued[-1])  # a delete would cut a slow one short
        queued.append(api.delete(path))
        ends = [
            (event.data["operation_id"], event.type.removeprefix("operation."))
            for event in stream
            if event.type in ("operation.completed", "operation.failed")
        ]
    outcomes = ["completed", "completed", "failed", "completed", "completed"]
    assert ends[-5:] == [(a["operation_id"], end) for a, end in zip(queued, outcomes, strict=True)]


def test_a_command_waits_for_the_create_and_for_a_wake(api):
    fields = {"template": "seed", "env": {"WORD": "hello"}, "idle_timeout": "1h"}
    with Sandbox(api, api.post("/v1/sandboxes", fields)["sandbox_id"]) as sandbox:
        assert sandbox.sh("echo $WORD") == "hello"
        api.post(f"{sandbox.path}:suspend")
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(sandbox.sh, ["echo $WORD"] * 4)) == ["hello"] * 4


def test_a_dead_vmm_ends_streams_with_the_reason(daemon, fresh_sandbox):
    with fresh_sandbox.start("sleep 1d") as stream:
        stream.until("process_started")
        os.kill(daemon.vmm(fresh_sandbox.id).pid, signal.SIGKILL)
        assert "died" in stream.until("error").data["message"]
    fresh_sandbox.wait_for_state("stopped")
    assert fresh_sandbox.get()["state_reason"] == "vmm_exited"


def test_patch(api, make_sandbox):
    sandbox = make_sandbox(metadata={"old": 1}, auto_lifecycle={})

    def patch(**fields):
        assert api.patch(sandbox.path, fields, headers=WAIT)["operation"]["state"] == "succeeded"
        return sandbox.get()

    assert (sandbox.get()["idle_timeout"], sandbox.get()["expires_at"]) == (None, None)
    assert api.request("POST", f"{sandbox.path}:set_timeout", {"timeout": "1h"}).status == 412
    shown = patch(metadata={"new": True}, auto_lifecycle={"mode": "inherit_template_default"})
    assert (shown["metadata"], shown["idle_timeout"]) == ({"new": True}, "21600s")
    changed = api.post(f"{sandbox.path}:set_timeout", {"timeout": "1d"})
    assert changed["idle_timeout"] == "86400s"
    assert changed["expires_at"] == sandbox.get()["expires_at"] > shown["expires_at"]

    quota = api.get(f"{sandbox.path}/stats")["cpu_max"]
    shown = patch(resources={"vcpu": 4}, auto_lifecycle={"mode": "set", "policy": {}})
    assert (shown["metadata"], shown["resources"]["vcpu"]) == ({"new": True}, 4)
    assert shown["idle_timeout"] is None
    assert api.get(f"{sandbox.path}/stats")["cpu_max"] != quota
    for resources in ({"disk_mib": 8000}, {"memory_mib": 256}):
        assert api.request("PATCH", sandbox.path, {"resources": resources}).status == 400
    assert api.request("PATCH", sandbox.path, {"auto_lifecycle": {"stages": []}}).status == 422

    with api.events(f"{sandbox.path}/metrics-stream") as stream:
        metrics = stream.until("metrics").data
        assert metrics["sandbox_id"] == sandbox.id
        assert 0 < metrics["memory_current"] <= metrics["memory_max"]
        sandbox.act("kill")
        assert stream.until("error").data["code"] == "conflict"
        assert list(stream) == []
