"""Attach tokens, and interactive processes over WebSocket."""

import base64
import contextlib
import hashlib
import json
import random
import signal
import sqlite3
import threading

import pytest
from websockets.exceptions import ConnectionClosedOK

from support import TIMEOUT, Result
from support.secrets import database


class Client:
    """The client's side of a session's WebSocket."""

    def __init__(self, socket):
        self.socket = socket
        self.output = b""
        self.last_id = None
        self.seq = 0

    def send(self, kind, **fields):
        self.seq += 1
        self.socket.send(json.dumps({"type": kind, "seq": self.seq} | fields))

    def type(self, data):
        self.send("input", data_base64=base64.b64encode(data).decode())

    def receive(self):
        event = json.loads(self.socket.recv(TIMEOUT))
        if event["type"] == "stdout":
            self.output += base64.b64decode(event["data_base64"])
            self.last_id = event["id"]
        return event

    def until(self, kind):
        while (event := self.receive())["type"] != kind:
            assert event["type"] not in ("error", "closed"), event
        return event

    def expect(self, text):
        while text not in self.output:
            self.until("stdout")


@contextlib.contextmanager
def attach(sandbox, session, query=""):
    client = sandbox.api.with_token(session["attach"]["token"])
    with client.websocket(session["attach"]["url"] + query) as socket:
        yield Client(socket)


def create(sandbox, *command, **fields):
    return sandbox.api.post(f"{sandbox.path}/process-sessions", {"command": command} | fields)


def refusal(sandbox, session, token, query="", **headers):
    url = f"/v1/sessions/{session['id']}/events{query}"
    response = sandbox.api.with_token(token).request("GET", url, headers=headers)
    return response.status, response.json["error"]["code"]


def test_a_token_opens_only_its_own_session(sandbox, fresh_sandbox):
    mine, sibling, foreign = (create(s, "true") for s in (sandbox, sandbox, fresh_sandbox))
    token = mine["attach"]["token"]
    for other in (sibling["attach"]["token"], foreign["attach"]["token"], None):
        assert refusal(sandbox, mine, other) == (401, "unauthorized")
    assert refusal(sandbox, mine, sandbox.api.token) == (400, "invalid_request")
    assert refusal(sandbox, mine, token, f"?token={token}") == (400, "invalid_request")
    assert refusal(sandbox, mine, token, **{"Last-Event-ID": "-1"}) == (400, "invalid_request")
    assert sandbox.api.with_token(token).request("GET", sandbox.path).status == 401
    for method in ("GET", "DELETE"):
        path = f"{fresh_sandbox.path}/sessions/{mine['id']}"
        assert sandbox.api.request(method, path).status == 404
    assert sandbox.api.get(f"{sandbox.path}/sessions/{mine['id']}")["state"] == "pending"

    fresh_sandbox.delete()
    assert refusal(sandbox, foreign, foreign["attach"]["token"]) == (404, "not_found")


def test_a_sandbox_has_a_limit_of_sessions(daemon, sandbox, fresh_sandbox):
    def one_more():
        path = f"{fresh_sandbox.path}/process-sessions"
        return fresh_sandbox.api.request("POST", path, {"command": ["true"]})

    def change(statement, session):
        with database(daemon) as store:
            store.execute(statement, [session["id"]])

    def exists(session):
        path = f"{fresh_sandbox.path}/sessions/{session['id']}"
        return fresh_sandbox.api.request("GET", path).status == 200

    streaming, unused, ended = (create(fresh_sandbox, "sleep", "600") for _ in range(3))
    change(
        "WITH RECURSIVE n(i) AS (SELECT 5 UNION ALL SELECT i + 1 FROM n WHERE i < 4096)"
        " INSERT INTO sessions (id, sandbox_id, kind, state, token_hash, token_expires_at,"
        " created_at, updated_at, expires_at) SELECT id || i, sandbox_id, kind, state, '',"
        " expires_at, created_at, updated_at, expires_at FROM sessions, n WHERE id = ?",
        unused,
    )
    with attach(fresh_sandbox, streaming) as client:
        client.until("process_started")
        assert one_more().status == 201
        refused = one_more()
        assert refused.status == 429 and "4096 sessions" in refused.json["message"]
        assert create(sandbox, "true")["state"] == "pending"

        expire = "UPDATE sessions SET token_expires_at = 1 WHERE id = ?"
        change(expire, streaming)
        change(expire, unused)
        fresh_sandbox.api.delete(f"{fresh_sandbox.path}/sessions/{ended['id']}")
        assert [one_more().status for _ in range(2)] == [201, 201]
        assert [exists(each) for each in (streaming, unused, ended)] == [True, False, False]
        assert [one_more().status for _ in range(2)] == [201, 429]
        assert client.until("closed")["reason"] == "revoked"


def test_replaced_and_expired_tokens_are_refused(sandbox, daemon):
    def replay():
        body = {"command": ["echo", "a secret word"]}
        path = f"{sandbox.path}/process-sessions"
        return sandbox.api.request("POST", path, body, headers={"Idempotency-Key": "expiry"})

    def age(column):
        with contextlib.closing(sqlite3.connect(database, timeout=TIMEOUT)) as store, store:
            store.execute(f"UPDATE sessions SET {column} = 1 WHERE id = ?", [first["id"]])

    (database,) = daemon.state_dir.glob("*/space.db")
    first, second = replay().json, replay().json
    assert refusal(sandbox, first, first["attach"]["token"]) == (401, "unauthorized")
    stored = b"".join(path.read_bytes() for path in database.parent.glob("space.db*"))
    assert first["id"].encode() in stored
    assert second["attach"]["token"].encode() not in stored
    assert b"a secret word" not in stored

    age("token_expires_at")
    assert refusal(sandbox, first, second["attach"]["token"]) == (401, "unauthorized")
    renewed = replay().json["attach"]
    stream = sandbox.api.with_token(renewed["token"]).events(renewed["events_url"])
    assert Result.collect(stream).text == "a secret word"

    age("expires_at")
    assert refusal(sandbox, first, renewed["token"]) == (401, "unauthorized")
    ended = replay()
    assert ended.status == 409
    assert ended.json["details"] == [{"key": "reason", "value": "session_ended"}]


def test_a_session_has_one_stream_which_revoking_ends(sandbox):
    session = create(sandbox, "sleep", "600")
    token = session["attach"]["token"]
    with attach(sandbox, session) as client:
        client.until("process_started")
        assert refusal(sandbox, session, token) == (409, "conflict")
        revoked = sandbox.api.delete(f"{sandbox.path}/sessions/{session['id']}")
        assert (revoked["state"], revoked["attach"]) == ("revoked", None)
        assert client.until("closed")["reason"] == "revoked"
    assert refusal(sandbox, session, token) == (401, "unauthorized")
    sandbox.api.post(f"{sandbox.path}/processes/{session['id']}:kill")


def test_sessions_are_listed_newest_first(sandbox):
    terminal = sandbox.api.post(f"{sandbox.path}/terminal-sessions")
    made = [terminal, create(sandbox, "true"), create(sandbox, "true")]
    listed = sandbox.api.items(f"{sandbox.path}/sessions?limit=2")
    assert [next(listed) for _ in made] == [session | {"attach": None} for session in made[::-1]]
    terminals = sandbox.api.get(f"{sandbox.path}/sessions?kind=terminal")["data"]
    assert {tuple(session["scopes"]) for session in terminals} == {("terminal:connect",)}
    assert sandbox.api.request("GET", f"{sandbox.path}/sessions?kind=other").status == 400


def test_a_token_can_come_as_first_frame_or_subprotocol(sandbox):
    anonymous = sandbox.api.with_token(None)
    handle = create(sandbox, "echo", "hi")["attach"]
    for frame, code in [
        ({"type": "attach", "token": "dpt_" + "0" * 64}, "invalid_token"),
        ({"type": "heartbeat"}, "attach_required"),
        ({"type": "attach"}, "attach_frame_invalid"),
    ]:
        with anonymous.websocket(handle["url"]) as socket:
            socket.send(json.dumps(frame))
            assert Client(socket).receive()["code"] == code

    with anonymous.websocket(handle["url"]) as socket:
        client = Client(socket)
        client.send("attach", token=handle["token"])
        client.expect(b"hi\n")
        client.until("closed")
    with anonymous.websocket(handle["url"], subprotocols=[handle["token"]]) as socket:
        assert socket.subprotocol == handle["token"]
        Client(socket).expect(b"hi\n")


def test_input_flows_while_output_does(sandbox):
    data = random.randbytes(3 << 20)
    with attach(sandbox, create(sandbox, "cat", stdin=True)) as client:

        def write():
            for start in range(0, len(data), 1 << 20):
                client.type(data[start : start + (1 << 20)])
            client.send("close_stdin")

        writer = threading.Thread(target=write)
        writer.start()
        assert client.until("process_exited")["exit_code"] == 0
        writer.join()
    assert hashlib.sha256(client.output).digest() == hashlib.sha256(data).digest()


def test_input_that_is_never_read_costs_no_output(sandbox):
    with attach(sandbox, create(sandbox, "head", "-c", "3", stdin=True)) as client:
        with contextlib.suppress(ConnectionClosedOK):  # it may have ended already
            for _ in range(4):
                client.type(b"abc" * 100_000)
        assert client.until("process_exited")["exit_code"] == 0
        assert client.output == b"abc"


def test_signals_and_heartbeats_are_acknowledged(sandbox):
    script = "trap 'echo caught' INT; echo ready; sleep 600; exec sleep 600"
    with attach(sandbox, create(sandbox, "sh", "-c", script)) as client:
        client.expect(b"ready")
        client.send("heartbeat")
        assert client.until("control_accepted")["seq"] == 1
        client.send("signal", signal=signal.SIGSTOP)
        assert client.until("control_accepted")["seq"] == 2
        client.send("signal", signal=signal.SIGKILL)
        assert client.until("process_exited")["exit_code"] == 137


@pytest.mark.parametrize(
    ("fields", "frame", "code"),
    [
        ({}, '{"type": "input", "seq": 1, "data_base64": "eA=="}', "input_not_supported"),
        ({}, '{"type": "resize", "cols": 1, "rows": 1}', "resize_not_supported"),
        ({"pty": {"cols": 9, "rows": 9}}, '{"type": "resize", "cols": 0}', "invalid_resize"),
        (
            {"stdin": True},
            '{"type": "input", "seq": 1, "data_base64": "?"}',
            "attach_frame_invalid",
        ),
        ({}, "{", "attach_frame_invalid"),
        ({}, b"\0", "binary_client_frames_not_supported"),
    ],
)
def test_a_bad_frame_ends_the_stream_with_its_code(sandbox, fields, frame, code):
    session = create(sandbox, "sleep", "600", **fields)
    with attach(sandbox, session) as client:
        client.socket.send(frame)
        assert client.until("error")["code"] == code
        assert client.receive() == {"type": "closed", "reason": "error"}
    sandbox.api.post(f"{sandbox.path}/processes/{session['id']}:kill")


def test_a_terminal_survives_a_detach_and_a_suspend(make_sandbox):
    sandbox = make_sandbox(idle_timeout="1h")
    terminal = sandbox.api.post(f"{sandbox.path}/terminal-sessions")
    with attach(sandbox, terminal) as client:
        client.type(b"kept=$((6 * 7)); stty size; echo $TERM >/dev/tty\n")
        client.expect(b"24 80\r\nxterm-256color")
        client.send("resize", cols=132, rows=50)
        client.type(b"stty size; sh -c 'echo sleeps$?; exec sleep 600'\n")
        client.expect(b"50 132\r\nsleeps0")
        client.type(b"\x03")
        client.expect(b"^C")
        client.send("close")
        assert client.until("closed")["reason"] == "client_closed"

    sandbox.act("suspend")
    with attach(sandbox, terminal, f"?last_event_id={client.last_id}") as client:
        client.type(b'echo "is $kept"; exit 5\n')
        assert client.until("process_exited")["exit_code"] == 5
    assert b"is 42" in client.output
    assert b"sleeps" not in client.output
    assert sandbox.api.get(f"{sandbox.path}/sessions/{terminal['id']}")["reconnect_count"] == 1
