"""Suspending and waking: on request, and by idle policies."""

import base64
import socket
import time

import pytest

from support import wait_until
from support.mocks import mock_agent
from support.secrets import database
from support.witness import WAIT, Witness

COUNTER = "i=0; while :; do i=$((i + 1)); echo $i; sleep 0.2; done"
CONDITION_SETS = {
    "access_idle": {"kind": "inactivity", "activity_source": "access"},
    "command_idle": {"kind": "inactivity", "activity_source": "command"},
    "guest_activity": {"kind": "guest_activity"},
}


def set_policy(sandbox, *stages, wake=()):
    """A stage is (condition set, time, action)."""
    policy = {
        "wake": {"on": list(wake)},
        "condition_sets": CONDITION_SETS,
        "stages": [dict(zip(("condition_set", "at", "action"), s, strict=True)) for s in stages],
    }
    change = {"auto_lifecycle": {"mode": "set", "policy": policy}}
    sandbox.api.wait(sandbox.api.patch(sandbox.path, change, headers=WAIT))


def next_action(stream):
    """The kind of the next operation to succeed on a stream of lifecycle events."""
    return stream.until("operation.completed").data["event"]["kind"].removesuffix("_sandbox")


def follow(sandbox):
    return sandbox.api.events(f"{sandbox.path}/lifecycle-events")


class Follower:
    """Reads a command's output over many connections, each resuming after the last event."""

    def __init__(self, sandbox, command):
        created = sandbox.api.post(f"{sandbox.path}/commands", {"command": ["sh", "-c", command]})
        self.client = sandbox.api.with_token(created["attach"]["token"])
        self.url = created["attach"]["events_url"]
        self.last_id = None
        self.output = b""

    def read_through(self, interrupt):
        """Reads some new output, calls `interrupt`, and reads until that ends the stream."""
        with self.client.events(self.url, headers={"Last-Event-ID": self.last_id}) as stream:
            first = stream.until("stdout")
            interrupt()
            for event in (first, *stream):
                assert event.type != "resync_required"
                if event.type == "stdout":
                    self.last_id = event.id
                    self.output += base64.b64decode(event.data["data_base64"])


@pytest.fixture(scope="module")
def impatient(make_module_daemon):
    """A daemon on which a command keeps its sandbox awake for only a second."""
    return make_module_daemon("--max-activity-seconds", 1)


@pytest.mark.parametrize(
    "rounds", [pytest.param(3, marks=pytest.mark.smoke), pytest.param(10, marks=pytest.mark.slow)]
)
def test_state_survives_chained_suspends(impatient, rounds):
    def time_out():
        set_policy(witness, ("access_idle", "1s", "suspend"))
        witness.wait_for_state("suspended")
        assert witness.get()["state_reason"] == "idle"
        set_policy(witness)

    with impatient.api.create() as sandbox:
        witness = Witness.of(sandbox, "0")
        counter = Follower(witness, COUNTER)
        for index in range(rounds):
            counter.read_through(time_out if index % 2 else lambda: witness.act("suspend"))
            assert witness.get()["state"] == "suspended"
            wait_until(lambda: not impatient.jailed(), "its processes to end")
            witness.act("restore" if index % 2 else "wake")
            assert witness.read() == str(index)
            witness.write(str(index + 1))
    numbers = counter.output.split(b"\n")[:-1]
    assert len(numbers) >= rounds
    assert numbers == [b"%d" % (index + 1) for index in range(len(numbers))]


def test_an_unwatched_command_is_activity(api, make_sandbox):
    sandbox = make_sandbox(idle_timeout="1h")
    job = ["sh", "-c", "sleep 3; date +%s.%N > /tmp/ended"]
    api.post(f"{sandbox.path}/commands", {"command": job, "detach": True})
    api.post(f"{sandbox.path}:set_timeout", {"timeout": "1s"})
    sandbox.wait_for_state("suspended")
    suspended_by = time.time()
    assert api.post(f"{sandbox.path}:set_timeout", {"timeout": "1h"})["expires_at"] is None
    assert sandbox.get()["state"] == "suspended"
    assert float(sandbox.sh("cat /tmp/ended")) < suspended_by - 1


@pytest.mark.slow
def test_a_slow_database_makes_no_busy_sandbox_idle(daemon, make_sandbox):
    sandbox, looks = make_sandbox(idle_timeout="1h"), []

    def hang_up(connection):
        """That counts as busy. The first time, noting it takes longer than the timeout."""
        if not looks:
            with database(daemon) as other_program:
                other_program.execute("BEGIN IMMEDIATE")
                connection.shutdown(socket.SHUT_RDWR)
                time.sleep(1.5)
        looks.append(connection)

    with mock_agent(daemon, sandbox, hang_up):
        sandbox.api.post(f"{sandbox.path}:set_timeout", {"timeout": "1s"})
        wait_until(lambda: len(looks) > 1, "a second look")
        assert sandbox.get()["state"] == "running"


def test_stages_follow_each_other(api, fresh_sandbox):
    fresh_sandbox.act("pause")
    with follow(fresh_sandbox) as stream:
        set_policy(
            fresh_sandbox, ("command_idle", "1s", "suspend"), ("access_idle", "1h", "delete")
        )
        assert [next_action(stream), next_action(stream)] == ["update", "suspend"]
        assert fresh_sandbox.get()["expires_at"]
        set_policy(fresh_sandbox, ("access_idle", "0.1s", "stop"), ("access_idle", "1s", "delete"))
        assert [next_action(stream), next_action(stream)] == ["update", "delete"]
    assert api.request("GET", fresh_sandbox.path).status == 404


def test_only_a_command_wakes_if_the_policy_says_so(api, fresh_sandbox):
    set_policy(fresh_sandbox, wake=["command"])
    fresh_sandbox.act("pause")
    assert api.request("GET", f"{fresh_sandbox.path}/processes").status == 409
    assert fresh_sandbox.sh("echo awake") == "awake"


@pytest.mark.slow
def test_the_guests_own_work_is_activity_if_the_policy_says_so(fresh_sandbox):
    fresh_sandbox.sh("(timeout 8 sh -c 'while :; do :; done'; touch /tmp/done) > /dev/null 2>&1 &")
    set_policy(fresh_sandbox, ("guest_activity", "1s", "pause"), wake=["access"])
    fresh_sandbox.wait_for_state("paused")
    set_policy(fresh_sandbox, wake=["access"])
    fresh_sandbox.sh("test -e /tmp/done")
