"""What deletes by age counts no time for which the daemon was down, or the thing was in use."""

import contextlib
import sqlite3
from datetime import UTC, datetime, timedelta

import pytest

from support import host, wait_until
from support.api import Sandbox
from support.e2b import Rest
from test_mcp import Session

DAY = 24 * 3600 * 10**6


def sql(daemon, text):
    if url := daemon.env.get("SPACE_DATABASE"):
        return [line.split("|") for line in host.run("psql", "-qAtc", text, url).splitlines()]
    path = daemon.state_dir / "api/space.db"
    with contextlib.closing(sqlite3.connect(path, timeout=host.TIMEOUT)) as database, database:
        return [list(map(str, row)) for row in database.execute(text)]


def stay_down(daemon, days):
    """Stops it, and moves every time in its database back."""
    daemon.stop()
    columns = (
        "SELECT table_name, column_name FROM information_schema.columns"
        " WHERE table_schema = 'public'"
        if "SPACE_DATABASE" in daemon.env
        else "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    )
    changes = {}
    for table, column in sql(daemon, columns):
        if column.endswith(("_at", "_until")):
            changes.setdefault(table, []).append(f"{column} = {column} - {days * DAY}")
    for table, assignments in changes.items():
        sql(daemon, f"UPDATE {table} SET {', '.join(assignments)}")


def minutes_left(time):
    return (datetime.fromisoformat(time) - datetime.now(UTC)) / timedelta(minutes=1)


def test_an_outage_deletes_nothing(make_daemon):
    daemon = make_daemon()
    api, rest = daemon.api, Rest(daemon.api)
    request = {"template": "seed", "idle_timeout": "1h", "idle_action": "delete"}
    same_key = {"Idempotency-Key": "before"}
    accepted = api.post("/v1/sandboxes", request, headers=same_key)
    api.wait(accepted)
    idle = Sandbox(api, accepted["sandbox_id"])
    expiring = rest("POST", "/sandboxes", {"templateID": "base", "timeout": 3600}).json["sandboxID"]
    used, unused = Session(api, sandboxes=[idle.id]), Session(api, sandboxes=[idle.id])
    append = (f"{idle.path}/files:write", {"path": "log", "data_base64": "eA==", "append": True})
    api.post(*append, headers=same_key)
    first_record = wait_until(lambda: sql(daemon, "SELECT * FROM audit_records LIMIT 1"), "audit")

    stay_down(daemon, days=400)
    # This one had been left for two days before the outage, so its end shows that a sweep has run.
    lapsed = f"id = '{unused.headers['Mcp-Session-Id']}'"
    sql(daemon, f"UPDATE workspaces SET used_at = used_at - {2 * DAY} WHERE {lapsed}")
    records = sql(daemon, "SELECT * FROM audit_records")
    daemon.start()
    wait_until(lambda: not sql(daemon, f"SELECT id FROM workspaces WHERE {lapsed}"), "the sweep")

    api.post(*append, headers=same_key)
    assert used.sh("cat log") == "x"
    assert api.post("/v1/sandboxes", request, headers=same_key)["sandbox_id"] == idle.id
    assert api.get(f"/v1/operations/{accepted['operation_id']}")["state"] == "succeeded"
    assert 30 < minutes_left(rest("GET", f"/sandboxes/{expiring}").json["endAt"]) < 61
    assert 30 < minutes_left(idle.get()["expires_at"]) < 61
    assert first_record and records[0] in sql(daemon, "SELECT * FROM audit_records")


@pytest.mark.slow
def test_a_silent_mcp_session_lasts_while_its_sandbox_is_used(make_daemon):
    daemon = make_daemon()
    working, unused = Session(daemon.api), Session(daemon.api)
    working.sh("echo kept >note")
    daemon.stop()
    # A sweep takes the oldest first, so the second one's end shows that it has passed the first.
    for time, session in enumerate((working, unused)):
        chosen = f"id = '{session.headers['Mcp-Session-Id']}'"
        sql(daemon, f"UPDATE workspaces SET used_at = {time} WHERE {chosen}")
    daemon.start()
    wait_until(lambda: not sql(daemon, f"SELECT id FROM workspaces WHERE {chosen}"), "the sweep")
    assert working.send(id=1, method="ping").status == 200
    assert working.sh("cat note") == "kept"
