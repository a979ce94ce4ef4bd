"""What docs/operations.md promises an operator: metrics, logs, and backups."""

import json
import shutil
import uuid

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import Sandbox, host
from support.secrets import as_user


def scrape(api):
    response = api.request("GET", "/metrics")
    assert response.status == 200
    families = text_string_to_metric_families(response.body.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics(api, sandbox):
    viewer = as_user(api, role="viewer")
    gets = ("space_request_seconds_count", "GET", "/v1/sandboxes/{sandbox_id}", "200")
    before = scrape(viewer).get(gets, 0)
    sandbox.get()
    api.request("BREW", f"/{uuid.uuid4()}")
    now = scrape(viewer)
    assert now[gets] == before + 1
    assert now["space_sandboxes", "running"] >= 1
    assert now["space_operation_seconds_sum", "create", "succeeded"] > 0
    assert now["space_worker_up",] == 1
    assert "BREW" not in str(now)
    assert sandbox.id not in str(now)

    assert api.with_token(None).request("GET", "/metrics").status == 401
    tenant = as_user(api, organization=str(uuid.uuid4()), role="admin")
    assert tenant.request("GET", "/metrics").status == 403


def test_json_logs_carry_request_ids(make_daemon):
    daemon = make_daemon("--log-json", "--log-requests")
    daemon.api.get("/v1/credentials?name=hunter2", headers={"X-Request-Id": "mine"})
    e2b = daemon.api.request("GET", "/sandboxes/hunter2")
    lines = [json.loads(line) for line in daemon.log().splitlines()]
    assert {"serve", "api"} <= {line["process"] for line in lines}
    by_request = {line.get("request_id"): line for line in lines}
    assert (by_request["mine"]["route"], by_request["mine"]["status"]) == ("/v1/credentials", 200)
    assert by_request[e2b.headers["X-Request-Id"]]["status"] == e2b.status
    assert "hunter2" not in daemon.log()


@pytest.mark.slow
def test_a_backup_restores_with_its_master_key_and_not_without(make_daemon, tmp_path):
    daemon = make_daemon()
    sandbox = daemon.api.create(name="kept", env={"SEALED": "before the backup"})
    member = as_user(daemon.api)
    data = daemon.state_dir / "api"
    host.run("sqlite3", data / "space.db", f".backup {tmp_path}/space.db")
    shutil.copy(data / "master.key", tmp_path)

    daemon.stop()
    shutil.rmtree(data)
    data.mkdir()
    shutil.copy(tmp_path / "space.db", data)
    with pytest.raises(AssertionError, match="needs its master key"):
        daemon.start()
    shutil.copy(tmp_path / "master.key", data)
    daemon.start()
    assert Sandbox(member, sandbox.id).sh("echo $SEALED") == "before the backup"
    daemon.cli("audit", "verify")


@pytest.mark.postgres
def test_a_dump_restores_with_its_master_key_and_not_without(make_daemon, postgres, tmp_path):
    daemon = make_daemon()
    sandbox = daemon.api.create(name="kept", env={"SEALED": "before the backup"})
    member = as_user(daemon.api)
    dump = tmp_path / "space.dump"
    host.run("pg_dump", "--format=custom", f"--file={dump}", daemon.env["SPACE_DATABASE"])
    master_key = daemon.env["SPACE_MASTER_KEY_FILE"]

    daemon.stop()
    daemon.env |= postgres.new_database()
    url = daemon.env["SPACE_DATABASE"]
    host.run("pg_restore", "--single-transaction", "--no-owner", f"--dbname={url}", dump)
    with pytest.raises(AssertionError, match="needs the master key"):
        daemon.start()
    daemon.env["SPACE_MASTER_KEY_FILE"] = master_key
    daemon.start()
    assert Sandbox(member, sandbox.id).sh("echo $SEALED") == "before the backup"
    daemon.cli("audit", "verify")
