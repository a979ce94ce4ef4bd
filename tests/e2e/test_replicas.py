"""Two api replicas on one database behave as one api does."""

import contextlib
import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Sandbox, wait_until
from support.builds import TEMPLATES
from support.cluster import SERVICES, Host, Worker
from support.secrets import as_user
from test_cluster import servers  # noqa: F401
from test_revocation import Key, assert_is_cut
from test_sessions import attach, create, refusal

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def replicas(servers, postgres, make_module_daemon):  # noqa: F811
    env = postgres.new_database(SERVICES) | servers.env()
    flags = ["--role", "api", "--allow-plain-http", "--replica-lease-seconds", "6"]
    hosts = [Host(make_module_daemon(*flags, env=env, start=False), n) for n in (12, 13)]
    flags = ["--role", "worker", "--join", ",".join(f"{each.address}:7400" for each in hosts)]
    worker = Worker(make_module_daemon(*flags, start=False), 14)
    worker.daemon.launch()
    daemons = [each.daemon.start() for each in hosts]
    for api in (daemon.api for daemon in daemons):
        wait_until(lambda api=api: [n for n in api.items("/v1/nodes") if n["state"] == "ready"])
    return daemons


@pytest.fixture(scope="module")
def views(replicas):
    """One sandbox, through each replica."""
    with replicas[0].api.create() as sandbox:
        yield [Sandbox(daemon.api, sandbox.id) for daemon in replicas]


@contextlib.contextmanager
def frozen(daemon):
    """Afterwards it has found that it lost its lease, and has started afresh."""
    process = daemon.child("api").pid
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process, signal.SIGCONT)
    wait_until(lambda: daemon.child("api").pid != process, "the replica to start afresh")
    daemon.wait_ready()


def test_operations_from_both_run_once_each_and_in_order(views):
    def change(index):
        view = views[index % 2]
        return view.api.patch(view.path, {"metadata": {"last": index}})

    with ThreadPoolExecutor(8) as pool:
        accepted = list(pool.map(change, range(24)))
    done = sorted(map(views[0].api.wait, accepted), key=lambda each: each["started_at"])
    for before, after in itertools.pairwise(done):
        assert before["created_at"] <= after["created_at"]
        assert before["completed_at"] <= after["started_at"]
    for operation in done:
        events = views[1].api.events(f"/v1/operations/{operation['id']}/events")
        assert [event.type for event in events].count("operation.claimed") == 1


def test_a_quota_and_the_audit_chain_hold(replicas):
    replicas[0].api.post("/v1/organizations", {"name": "small", "max_sandboxes": 1})
    token = as_user(replicas[0].api, organization="small", role="admin").token
    clients = [daemon.api.with_token(token) for daemon in replicas]

    def make(client):
        return client.request("POST", "/v1/sandboxes", {"template": "seed"})

    with ThreadPoolExecutor(16) as pool:
        (made,) = (each for each in pool.map(make, clients * 8) if each.status != 429)
    wait_until(lambda: len(list(clients[0].items("/v1/audit?kind=call"))) == 16)
    replicas[1].cli("audit", "verify", env={"SPACE_API_TOKEN": token})
    Sandbox(clients[1], made.json["sandbox_id"]).delete()


def test_a_session_has_one_client_and_ends_when_revoked_anywhere(views):
    session = create(views[0], "cat", stdin=True)
    with attach(views[0], session) as client:
        client.type(b"hello\n")
        client.expect(b"hello")
        assert refusal(views[1], session, session["attach"]["token"])[0] == 409
        views[1].api.delete(f"{views[1].path}/sessions/{session['id']}")
        wait_until(lambda: client.receive()["type"] in ("error", "closed"))


def test_a_key_that_is_revoked_through_one_loses_its_streams_on_the_other(views):
    key = Key(views[0].api)
    command = Sandbox(views[1].api.with_token(key.api.token), views[1].id).start("sleep 1d")
    process_id = command.until("process_started").data["process_id"]
    key.revoke()
    assert_is_cut(command.response)
    views[0].api.post(f"{views[0].path}/processes/{process_id}:kill")


def test_use_through_one_keeps_both_from_idling(views):
    with views[0].api.create() as sandbox:
        other = Sandbox(views[1].api, sandbox.id)
        with sandbox.start("sleep 8") as stream:
            stream.until("process_started")
            other.api.post(f"{other.path}:set_timeout", {"timeout": "1s"})
            assert stream.until("process_exited").data["status"] == "exited"
        other.wait_for_state("suspended")


def test_a_replica_knows_its_workers_from_its_first_answer(replicas):
    daemon = replicas[1]
    for _ in range(3):
        daemon.restart()
        assert [node["state"] for node in daemon.api.items("/v1/nodes")] == ["ready"]


def test_a_replica_that_migrates_ends_the_others(replicas, postgres):
    running, upgraded = replicas
    upgraded.stop()
    url = running.env["SPACE_DATABASE"].replace(SERVICES, "127.0.0.1")
    undo = "DROP TABLE e2b_snapshots; DELETE FROM migrations WHERE name LIKE '%e2b_snapshots%'"
    postgres.sql(url, undo)
    process = running.child("api")
    upgraded.start()
    wait_until(lambda: not process.proc.exists(), "the other replica to end")
    running.wait_ready()


def test_the_work_of_a_frozen_replica_passes_on(replicas, views):
    first, second = replicas
    recipe = {
        "origin": {"from_template": {"base": "seed"}},
        "steps": [{"run": {"command": "sleep 3600"}}],
    }
    first.api.post(TEMPLATES, {"name": "slow"})
    job = first.api.post(f"{TEMPLATES}/slow/builds", {"recipe": recipe})
    build = f"{TEMPLATES}/slow/builds/{job['job_id']}"
    second.restart()
    assert second.api.get(build)["state"] in ("pending", "running")

    session = create(views[0], "cat", stdin=True)
    with attach(views[0], session) as client:
        client.type(b"before\n")
        client.expect(b"before")
        accepted = first.api.post(f"{views[0].path}:checkpoint")
        with frozen(first):
            second.api.wait(accepted)
            wait_until(lambda: second.api.get(build)["state"] == "failed")
            with attach(views[1], session) as resumed:
                resumed.type(b"after\n")
                resumed.expect(b"after")
    assert views[0].sh("echo back") == "back"
