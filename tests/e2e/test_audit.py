"""The audit log, and what `space audit verify` finds in a database that was tampered with."""

import json
import uuid

import pytest

from support import wait_until
from support.egress import policy
from support.secrets import HOST, as_user, database, injecting, store_secret


@pytest.fixture(scope="module")
def daemon(make_module_daemon, world):
    return make_module_daemon(env=world.env)


def new_organization(daemon, calls):
    """An admin's client, after that many calls."""
    api = as_user(daemon.api, organization=uuid.uuid4().hex, user="admin", role="admin")
    for number in range(calls):
        store_secret(api, f"s{number}")
    return api


def verify(daemon, api, *options, status=0):
    done = daemon.cli(
        "audit", "verify", *options, env={"SPACE_API_TOKEN": api.token}, status=status
    )
    return done.stdout + done.stderr


def organization_of(opened, api):
    record_id = api.get("/v1/audit")["data"][0]["record_id"]
    query = "SELECT organization_id FROM audit_records WHERE record_id = ?"
    return opened.execute(query, (record_id,)).fetchone()[0]


def test_decisions_and_calls_are_recorded_and_outlive_the_sandbox(daemon):
    api = daemon.api
    stored = store_secret(api, "logged")
    with api.create(network_policy=injecting("logged")) as sandbox:
        path = f"/v1/audit?sandbox_id={sandbox.id}"
        with api.events(f"{path}&kind=deny") as live:
            sandbox.sh(f"curl -fsS 'https://{HOST}/x?q=private' && ! curl https://no.example.com")
            event = next(live)
        assert (event.data["host"], event.data["reason"]) == ("no.example.com", "not_allowed")
        assert event.id == str(event.data["sequence"])
    daemon.restart()

    records = list(api.items(f"{path}&limit=2"))
    assert records == list(api.items(f"{path}&limit=3&order=desc"))[::-1]
    assert {record["sandbox_id"] for record in records} == {sandbox.id}
    calls = [(r["method"], r["path"], r["status"]) for r in records if r["kind"] == "call"]
    assert calls == [
        ("POST", "/v1/sandboxes", 202),
        ("POST", f"{sandbox.path}/commands", 201),
        ("DELETE", sandbox.path, 202),
    ]
    (use,) = (record for record in records if record["kind"] == "inject")
    assert (use["host"], use["path"], use["rule"]) == (HOST, "/x", f"credential:{HOST}")
    assert use["credential_reference_id"] == stored["credential_reference_id"]
    assert any(record["kind"] == "allow" for record in records)
    assert "private" not in json.dumps(records)

    with api.events(path, headers={"Last-Event-ID": str(records[1]["sequence"])}) as resumed:
        assert next(resumed).data == records[2]
    printed = daemon.cli("audit", "--json", sandbox.id).stdout
    assert [json.loads(line) for line in printed.splitlines()] == records
    assert "dns no.example.com not_allowed" in daemon.cli("audit", "--kind", "deny").stdout
    assert new_organization(daemon, 0).get(path)["data"] == []
    assert "are intact" in verify(daemon, api)


def test_records_that_the_database_refuses_are_not_lost(daemon):
    refuse = "CREATE TRIGGER refuse BEFORE INSERT ON audit_records WHEN new.kind = 'deny'"
    with daemon.api.create() as sandbox, database(daemon) as opened:
        path = f"/v1/audit?sandbox_id={sandbox.id}&kind=deny"
        opened.execute(f"{refuse} BEGIN SELECT raise(ABORT, 'no room'); END")
        try:
            sandbox.sh("! getent hosts kept.example.com")
            assert daemon.api.get(path)["data"] == []
        finally:
            opened.execute("DROP TRIGGER refuse")
        records = wait_until(lambda: daemon.api.get(path)["data"], timeout=30)
    assert records[0]["host"] == "kept.example.com"


def test_only_operators_read_the_records_of_an_unknown_sandbox(daemon):
    spool = daemon.state_dir / f"run/spool/sbx_{uuid.uuid4()}.{uuid.uuid4()}"
    record = {"time": 1, "count": 1, "kind": "deny", "protocol": "dns", "rule": "r", "reason": "r"}
    draft = daemon.state_dir / "run/draft"
    draft.write_text("#" * 31 + "\n" + json.dumps(record | {"host": "foreign.example.com"}) + "\n")
    draft.chmod(0o666)
    draft.rename(spool)
    with spool.open("a") as file:  # the dialer waits for a write
        file.write(" ")

    def read(api):
        return json.dumps(list(api.items("/v1/audit?kind=deny")))

    wait_until(lambda: "foreign.example.com" in read(daemon.api), "the record")
    assert "foreign" not in read(as_user(daemon.api, role="admin"))


def test_a_refused_call_is_recorded(daemon):
    admin = new_organization(daemon, 0)
    assert as_user(admin, role="viewer").request("POST", "/v1/credentials", {}).status == 403
    assert [record["status"] for record in admin.items("/v1/audit")] == [201, 403]


def test_the_cli_follows_through_a_restart(daemon):
    api = new_organization(daemon, 1)
    with daemon.cli.start("audit", "-f", "--json", env={"SPACE_API_TOKEN": api.token}) as cli:
        try:
            assert json.loads(cli.stdout.readline())["sequence"] == 1
            daemon.restart()
            store_secret(api, "later")
            assert json.loads(cli.stdout.readline())["sequence"] == 2
        finally:
            cli.kill()


@pytest.mark.parametrize(
    "query", ["sandbox_id=x", "kind=x", "order=x", "after=-1", "cursor=x", "order=desc&after=1"]
)
def test_a_bad_query_is_refused(daemon, query):
    assert daemon.api.request("GET", f"/v1/audit?{query}").status == 400


RECORD = "WHERE organization_id = :id AND sequence"


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        (
            f"UPDATE audit_records SET body = replace(body, '201', '400') {RECORD} = 2",
            "2 was changed",
        ),
        (f"UPDATE audit_records SET body = 'rubbish' {RECORD} = 4", "4 was changed"),
        (f"UPDATE audit_records SET sandbox_id = 'hidden' {RECORD} = 3", "3 was changed"),
        (f"DELETE FROM audit_records {RECORD} = 1", "1 was removed"),
        (f"DELETE FROM audit_records {RECORD} = 3", "3 was removed"),
        (f"DELETE FROM audit_records {RECORD} = 4", "4 was removed"),
        (f"DELETE FROM audit_records {RECORD} > 0", "1 was removed"),
        (f"UPDATE audit_records SET sequence = 5 {RECORD} = 4", "5 was added"),
        ("DELETE FROM audit_chains WHERE id = :id", "seal"),
    ],
)
def test_verify_finds_tampering_also_after_more_records(daemon, statement, fault):
    api = new_organization(daemon, 4)
    assert "4 records are intact" in verify(daemon, api)
    with database(daemon) as opened:
        opened.execute(statement, {"id": organization_of(opened, api)})
    assert fault in verify(daemon, api, status=1)
    store_secret(api, "after")
    assert fault in verify(daemon, api, status=1)
    assert api.get("/v1/audit?order=desc")["data"][0]["status"] == 201


def test_an_anchor_shows_an_older_copy_of_the_whole_log(daemon):
    api = new_organization(daemon, 2)
    with database(daemon) as opened:
        names = {"id": organization_of(opened, api)}
        (ends,) = opened.execute("SELECT ends_sealed FROM audit_chains WHERE id = :id", names)
        store_secret(api, "third")
        anchor = verify(daemon, api).split()[-1]
        verify(daemon, api, "--anchor", anchor)
        opened.execute(f"DELETE FROM audit_records {RECORD} = 3", names)
        opened.execute("UPDATE audit_chains SET ends_sealed = ? WHERE id = ?", (*ends, names["id"]))
    assert "cut back" in verify(daemon, api, "--anchor", anchor, status=1)
    store_secret(api, "another")
    assert "anchor" in verify(daemon, api, "--anchor", anchor, status=1)


def test_retention_keeps_the_chain_whole_and_launders_nothing(daemon):
    busy, tampered = new_organization(daemon, 14), new_organization(daemon, 3)
    with database(daemon) as opened:
        names = {"id": organization_of(opened, tampered)}
        opened.execute(f"UPDATE audit_records SET recorded_at = 1 {RECORD} = 1", names)
    daemon.flags += ["--audit-max-records", "10"]
    daemon.restart()
    wait_until(lambda: busy.get("/v1/audit")["data"][0]["sequence"] == 5, "retention")
    wait_until(lambda: tampered.get("/v1/audit")["data"][0]["sequence"] == 2, "retention")
    assert "10 records are intact" in verify(daemon, busy)
    assert "1 was changed" in verify(daemon, tampered, status=1)


def test_a_busy_sandbox_pushes_out_only_its_own_records(daemon):
    daemon.flags = ["--audit-days", "1", "--audit-max-records", "50"]
    daemon.restart()
    api = new_organization(daemon, 2)
    with api.create(network_policy=policy("*.example.com")) as sandbox:
        sandbox.sh(["getent", "hosts", *(f"n{number}.example.com" for number in range(80))])
        path = f"/v1/audit?sandbox_id={sandbox.id}&kind=allow&limit=1000"
        wait_until(lambda: len({r["host"] for r in api.items(path)}) == 80, "the records")
    daemon.restart()
    wait_until(lambda: len(list(api.items(path))) <= 55, "retention")
    hosts = [record["host"] for record in api.items(path)]
    assert "n0.example.com" in hosts and "n79.example.com" in hosts
    assert [record["sequence"] for record in api.items("/v1/audit")][:2] == [1, 2]
    assert "are intact" in verify(daemon, api)
