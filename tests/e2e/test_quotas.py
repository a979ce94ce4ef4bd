"""An organization's quotas of memory, vCPUs and stored bytes, and its deletion."""

import json
import uuid

import pytest

from support import Sandbox, images, wait_until
from support.builds import TEMPLATES
from support.mounts import Volume
from support.secrets import as_user, database, store_secret
from test_mcp import Session


class Tenant:
    """A new organization, with a client that has its admin's key."""

    def __init__(self, operator, **limits):
        self.operator, self.name = operator, str(uuid.uuid4())
        self.id = operator.post("/v1/organizations", {"name": self.name} | limits)["id"]
        self.path = f"/v1/organizations/{self.id}"
        self.api = as_user(operator, organization=self.name, role="admin")

    def limit(self, **limits):
        self.operator.patch(self.path, limits)

    def use(self):
        shown = self.operator.get(self.path)
        return shown["vcpus"], shown["memory_mib"], shown["stored_mib"]

    def refusal(self, path, body=None):
        refused = self.api.request("POST", path, body)
        assert (refused.status, refused.json["code"]) == (429, "quota_exceeded"), refused.body
        return refused.json["message"]

    def wait_until_gone(self):
        wait_until(lambda: self.operator.request("GET", self.path).status == 404, "it to go")


def tables_with(daemon, text):
    with database(daemon) as opened:
        names = opened.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = {name: opened.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names}
    return {name for name in rows if text in str(rows[name])}


@pytest.fixture
def tenant(api):
    made = Tenant(api)
    yield made
    if api.request("DELETE", f"{made.path}?force=true").status != 404:
        made.wait_until_gone()


def test_quotas_refuse_every_way_to_use_more(cli, tenant):
    cli("org", "set", tenant.name, "--max-memory-mib", "1024")
    create = ("/v1/sandboxes", {"template": "seed"})
    accepted = tenant.api.post(*create)
    assert "1024 MiB of memory" in tenant.refusal(*create), "it counts before it runs"
    tenant.api.wait(accepted)
    sandbox = Sandbox(tenant.api, accepted["sandbox_id"])
    vcpus, memory, stored = tenant.use()
    assert (vcpus, memory, stored) == (int(sandbox.sh("nproc")), 1024, 8192 + 1024)
    assert "memory" in tenant.refusal(f"{sandbox.path}:fork", {})

    resized = tenant.api.request("PATCH", sandbox.path, {"resources": {"memory_mib": 2048}})
    assert (resized.status, resized.json["code"]) == (429, "quota_exceeded")

    tenant.limit(max_memory_mib=None, max_stored_mib=stored + 100)
    for path, body in [
        create,
        (f"{sandbox.path}:checkpoint", {}),
        (f"{sandbox.path}:commit", {"template": "kept"}),
        ("/v1/volumes", {"name": "large", "size_mib": 101}),
    ]:
        assert "storage" in tenant.refusal(path, body)
    Volume(tenant.api, size_mib=100)
    tenant.limit(max_stored_mib=None)
    snapshot_id = sandbox.act("checkpoint", {"disk_only": True})["result"]["snapshot_id"]
    stored += 100 + (tenant.api.get(f"/v1/snapshots/{snapshot_id}")["size_bytes"] >> 20)
    assert tenant.use()[2] == stored

    # What takes no more goes on, however far the organization is over.
    tenant.limit(max_vcpus=0, max_memory_mib=0, max_stored_mib=0)
    for action in ("pause", "wake", "suspend"):
        sandbox.act(action)
    assert tenant.use() == (0, 0, stored)
    for path, body in [
        *((f"{sandbox.path}:{verb}", None) for verb in ("wake", "resume", "restore", "start")),
        (f"{sandbox.path}:rollback", {"snapshot_name": snapshot_id, "auto_restart": True}),
    ]:
        assert "vCPUs" in tenant.refusal(path, body)
    tenant.limit(max_vcpus=vcpus, max_memory_mib=memory)
    sandbox.act("wake")
    assert tenant.use() == (vcpus, memory, stored)

    # One that no longer fits can be made smaller while it is stopped.
    sandbox.act("stop")
    tenant.limit(max_memory_mib=512)
    assert "memory" in tenant.refusal(f"{sandbox.path}:start")
    tenant.api.wait(tenant.api.patch(sandbox.path, {"resources": {"memory_mib": 512}}))
    assert tenant.use() == (0, 0, stored - 512)
    grown = tenant.api.request("PATCH", sandbox.path, {"resources": {"disk_mib": 9000}})
    assert (grown.status, grown.json["code"]) == (429, "quota_exceeded")


@pytest.mark.long
def test_saved_memory_beyond_the_shape_counts_as_stored(tenant):
    sandbox = tenant.api.create(resources={"memory_mib": 512})
    stored = tenant.use()[2]
    tenant.limit(max_stored_mib=stored + 100)
    offline = "grep -l 0 /sys/devices/system/memory/*/online"
    more = f"for block in $({offline} | head -8); do echo 1 >$block; done"
    sandbox.sh(f"sudo sh -c '{more}; mount -o remount,size=4G /dev/shm'")
    for name in ("first", "second"):
        sandbox.act("wake")
        sandbox.sh(f"yes | head -c 300M >/dev/shm/{name}")
        sandbox.act("suspend")
    assert tenant.use()[2] > stored + 100
    assert "saved memory" in tenant.refusal(f"{sandbox.path}:wake")

    tenant.limit(max_stored_mib=stored + 8192)
    sandbox.act("wake")
    assert sandbox.sh("stat -c %s /dev/shm/first") == str(300 << 20)
    tenant.limit(max_stored_mib=stored + 100)
    tenant.api.post(f"{sandbox.path}:suspend")
    queued_behind = tenant.api.request("POST", f"{sandbox.path}:wake")
    if queued_behind.status == 202:
        tenant.api.wait(queued_behind.json, "failed")
    assert sandbox.get()["state"] == "suspended"
    sandbox.act("stop")
    assert tenant.use()[2] == stored


def test_a_release_must_fit(cli, tenant, tmp_path):
    archive = images.Image([images.busybox_layer()], {}).save_oci(tmp_path / "image.tar")
    tenant.limit(max_stored_mib=0)
    key = {"SPACE_API_TOKEN": tenant.api.token}
    refused = cli("template", "build", "large", "--from", archive, env=key, status=1)
    assert "MiB of storage" in refused.stderr
    assert tenant.use() == (0, 0, 0)


def test_deleting_an_organization_removes_all_that_it_has(daemon, cli, api, tenant):
    volume = Volume(tenant.api)
    volume.write("note", b"kept")
    sandbox = tenant.api.create(volume_mounts=[volume.at("/data")])
    snapshot_id = sandbox.act("checkpoint", {"disk_only": True})["result"]["snapshot_id"]
    secret = store_secret(tenant.api, "TOKEN", scope="user")
    tenant.api.post(TEMPLATES, {"name": tenant.name})
    tenant.api.post("/v1/networks", {"name": "back"})
    session = Session(tenant.api, sandboxes=[sandbox.id])
    neighbour = Volume(api)

    assert tenant.api.request("DELETE", tenant.path).status == 403
    assert "--force" in cli("org", "rm", tenant.name, status=1).stderr
    assert volume.read("note") == b"kept"
    cli("org", "rm", tenant.name, "--force")
    assert tenant.api.request("GET", "/v1/sandboxes").status == 401
    assert session.send(id=1, method="ping").status == 401
    tenant.wait_until_gone()

    names = [sandbox.id, volume.id, snapshot_id]
    pool = daemon.state_dir / "pool"
    wait_until(lambda: not [path for name in names for path in pool.glob(f"*/{name}")], "its files")
    kept = ("organizations", "sandboxes", "operations", "audit_records", "pending_calls")
    wait_until(lambda: tables_with(daemon, tenant.id) <= {*kept, "audit_chains"}, "its rows to go")
    assert "credentials" not in tables_with(daemon, secret["credential_reference_id"])
    api.delete(neighbour.path)

    (again,) = json.loads(cli("org", "add", tenant.name, "--json").stdout)
    assert (again["user_count"], again["stored_mib"]) == (0, 0)
    cli("org", "rm", tenant.name)


def test_the_first_organization_and_ones_own_stay(api, tenant):
    first = next(each for each in api.items("/v1/organizations") if each["name"] == "default")
    operator = as_user(api, organization=tenant.name, role="operator")
    for path in (f"/v1/organizations/{first['id']}", tenant.path):
        assert operator.request("DELETE", f"{path}?force=true").status == 409
