"""The upgrade lane: a fleet of released workers gets this build's api, and then new workers, one at
a time. The tests follow each other through that."""

import pytest

from support import wait_until
from support.mounts import Volume
from support.secrets import HOST, allowing, injecting, set_policy, store_secret
from support.witness import Witness
from test_cluster import servers  # noqa: F401
from test_fleet import make_cluster
from test_release import prepared_state, released_program  # noqa: F401

pytestmark = pytest.mark.upgrade

READ_ONLY = {"egress": {"default_action": "deny", "allow": [{"domain": HOST, "access": "read"}]}}
# What a create can ask for that a released worker would ignore.
NEW_FIELDS = {
    "rules for requests": {"network_policy": READ_ONLY},
    "approvals": {"network_policy": {"egress": {"default_action": "ask"}}},
    "services": {"services": [{"name": "nap", "command": ["sleep", "1d"]}]},
    "networks": {"networks": [{"name": "back"}]},
}


@pytest.fixture(scope="module")
def fleet(servers, make_module_daemon):  # noqa: F811
    with released_program():
        made = make_cluster(servers, make_module_daemon, 30)
        for worker in made.workers:
            worker.daemon.launch()
        for worker in made.workers:
            made.wait_for(worker, "ready")
        made.veteran = Witness.of(*made.create_on(made.workers[0]), "veteran")
    made.replicas[0].daemon.restart()
    for worker in made.workers:
        made.wait_for(worker, "ready")
    return made


def upgrade(fleet, worker):
    with fleet.drained(worker):
        assert worker.daemon.stop() == 0
        worker.daemon.launch()
        wait_until(lambda: not fleet.node(worker)["is_outdated"], "the new worker")
        fleet.wait_for(worker, "draining")


def test_released_workers_do_all_that_they_did(fleet):
    first, second = fleet.workers
    assert fleet.node(first)["is_outdated"]
    assert fleet.veteran.read() == "veteran"
    store_secret(fleet.api, "TOKEN")
    made = fleet.create_on(first, env={"A": "b"}, workdir="/tmp", network_policy=injecting("TOKEN"))
    with Witness.of(*made, "saved") as sandbox:
        assert sandbox.sh("echo $A $PWD") == "b /tmp"
        set_policy(sandbox, allowing("other.example.com"))
        assert sandbox.run("getent hosts other.example.com").exit_code == 0
        assert sandbox.run(f"getent hosts {HOST}").exit_code != 0
        assert fleet.api.get(f"/v1/audit?sandbox_id={sandbox.id}&kind=deny")["data"]

        snapshot_id = sandbox.act("checkpoint")["result"]["snapshot_id"]
        sandbox.write("newer")
        (child,) = sandbox.act("fork")["result"]["results"]
        with Witness(fleet.api, child["sandbox_id"]) as fork:
            assert fork.read() == "newer"
        sandbox.act("rollback", {"snapshot_name": snapshot_id, "auto_restart": True})
        with fleet.drained(first):
            assert (sandbox.read(), second.has(sandbox)) == ("saved", True)


@pytest.mark.parametrize("feature", NEW_FIELDS)
def test_a_create_that_needs_more_is_refused(fleet, feature):
    refused = fleet.api.request("POST", "/v1/sandboxes", {"template": "seed"} | NEW_FIELDS[feature])
    assert refused.status == 503
    assert "0.2 or later" in refused.json["message"]


def test_a_change_that_needs_more_is_refused(fleet, tmp_path):
    api, sandbox = fleet.api, fleet.veteran
    before = sandbox.get()
    for change in [
        {"network_policy": {"mode": "set", "policy": READ_ONLY}},
        {"resources": {"memory_mib": 2048}},
    ]:
        failed = api.wait(api.patch(sandbox.path, change), "failed")
        assert "too old" in failed["terminal_error"]["message"]
    assert sandbox.get() | {"updated_at": 0} == before | {"updated_at": 0}
    assert b"0.2 or later" in api.request("POST", "/v1/volumes", {"name": "data"}).body
    service = api.request("POST", f"{sandbox.path}/services", NEW_FIELDS["services"]["services"][0])
    assert service.status >= 400 and b"agent" in service.body, service.body
    (tmp_path / "Dockerfile").write_text("FROM seed\nRUN true\n")
    assert "0.2 or later" in fleet.cli("template", "build", "new", tmp_path, status=1).stderr


def test_new_features_go_to_the_upgraded_worker_and_stay_there(fleet):
    new, old = fleet.workers
    upgrade(fleet, new)
    sandboxes = [fleet.api.create(**fields) for fields in NEW_FIELDS.values()]
    sandboxes.append(fleet.api.create(volume_mounts=[Volume(fleet.api).at("/data")]))
    assert all(map(new.has, sandboxes))
    for sandbox in sandboxes[1:]:
        sandbox.delete()

    # Not even its disk goes back, and that worker can still take what needs nothing new.
    fleet.cli("node", "drain", "--detach", new.id)
    try:
        set_policy(sandboxes[0], allowing())
        sandboxes[0].act("stop")
        sandboxes[0].act("start")
        with fleet.api.create() as plain:
            assert (new.has(sandboxes[0]), old.has(plain)) == (True, True)
    finally:
        fleet.cli("node", "undrain", new.id)


def test_the_last_worker_is_upgraded_with_every_process_alive(fleet):
    new, old = fleet.workers
    assert old.has(fleet.veteran)
    upgrade(fleet, old)
    assert (fleet.veteran.read(), new.has(fleet.veteran)) == ("veteran", True)
    assert " error: " not in fleet.replicas[0].daemon.log()
