"""A guest that has replaced its agent harms only its own sandbox. src/wire has the formats."""

import contextlib
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import clients, wait_until
from support.footprint import growing_at_most
from support.mocks import FLOOD_MAX, frame, mock_agent, repeating, saying, silent, text, texts

OK, DATA, STARTED, OUTPUT, EXITED, PROCESS = 1, 3, 0x280, 0x281, 0x282, 0x283
ENTRY, CHANGED = 0x380, 0x382
MALFORMED = "the sandbox's agent sent a malformed reply"
REQUESTS = {
    "command": ("POST", "commands", {"command": ["true"], "detach": True}),
    "processes": ("GET", "processes", None),
    "stat": ("POST", "files:stat", {"path": "/f"}),
    "list": ("POST", "files:list", {"path": "/"}),
    "read": ("POST", "files:read", {"path": "/f", "length": 16 << 20}),
    "write": ("POST", "files:write", {"path": "/f", "data_base64": "AA=="}),
    "remove": ("POST", "files:remove", {"path": "/f"}),
    "changes": ("POST", "files:modified", {}),
    "download": ("GET", "files/content?path=/f", None),
    "tar": ("GET", "files/tar?path=/", None),
}


def entry(*metadata, size=1 << 40):
    numbers = struct.pack("<4I3Q", 0o100644, 0, 0, 0, size, 1, 0)
    return frame(ENTRY, numbers + text("f") + text("") * 4 + texts(*metadata))


def process(*arguments):
    spec = text("p") + bytes(20) + text("") * 3 + texts(*arguments) + texts()
    return frame(PROCESS, bytes(12) + bytes(24) + spec)


CHANGE = frame(CHANGED, bytes(12) + text("/f") + text("/"))
START_OF_FILE = entry() + frame(OK, struct.pack("<Qq", 0, -1))
START_OF_OUTPUT = frame(STARTED, text("p") + bytes(16))


def output(offset, data):
    return frame(OUTPUT, struct.pack("<IQQ", 1, 1, offset) + data)


def refusal(sandbox, name):
    method, leaf, body = REQUESTS[name]
    response = sandbox.api.request(method, f"{sandbox.path}/{leaf}", body)
    assert response.status >= 400, f"{name}: {response.status} {response.body[:200]!r}"
    return response.json.get("error", response.json)["message"]


@pytest.fixture(scope="module")
def module_mock(daemon):
    with daemon.api.create() as victim, mock_agent(daemon, victim) as made:
        yield made


@pytest.fixture
def unharmed(daemon, sandbox):
    """Afterwards the neighbour works, and no process of the daemon has been replaced."""
    processes = set(daemon.children())
    yield
    assert sandbox.sh(["echo", "well"]) == "well"
    assert set(daemon.children()) == processes


@pytest.fixture
def mock(module_mock, unharmed):
    yield module_mock
    module_mock.wait_for_connections(0)


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        (repeating(struct.pack("<II", 0xFFFFFFFF, OK), b"x"), MALFORMED),
        (saying(frame(EXITED, struct.pack("<I", 1) + bytes(20)) + frame(OK)), MALFORMED),
        (saying(frame(2, struct.pack("<II", 5, 1 << 30))), MALFORMED),
        (lambda peer: (peer.recv(65536), peer.sendall(entry()[:20])), "connection to the sandbox"),
    ],
    ids=["oversized", "out of order", "a field past its frame", "cut short"],
)
def test_a_bad_reply_fails_its_request(daemon, mock, behaviour, message):
    mock.behaviour = behaviour
    with growing_at_most(daemon.child("api"), 8):
        for name in REQUESTS:
            assert message in refusal(mock.sandbox, name), name


@pytest.mark.parametrize(
    ("name", "first", "again", "message"),
    [
        ("list", b"", entry(), "a listing is at most"),
        ("list", b"", entry(*[""] * 256), "a listing is at most"),
        ("processes", b"", process(*[""] * 4096), MALFORMED),
        ("changes", b"", CHANGE, MALFORMED),
        ("read", START_OF_FILE, frame(DATA, bytes(100_000)), MALFORMED),
        ("read", START_OF_FILE, frame(DATA), MALFORMED),
    ],
    ids=["entries", "costly entries", "costly processes", "changes", "data", "empty data"],
)
def test_an_endless_reply_is_cut_off(daemon, mock, name, first, again, message):
    mock.behaviour = repeating(first, again)
    with growing_at_most(daemon.child("api"), 160):
        assert message in refusal(mock.sandbox, name)


def test_output_out_of_order_ends_its_stream(mock):
    mock.behaviour = saying(START_OF_OUTPUT + output(0, b"ab") + output(9, b"cd"))
    with mock.sandbox.start("true") as stream:
        assert stream.until("stdout").data["data_base64"] == "YWI="
        assert next(stream).data["message"] == MALFORMED


def test_endless_output_waits_for_its_reader(daemon, mock):
    stalls = []

    def flood(connection):
        connection.sendall(START_OF_OUTPUT)
        connection.settimeout(1)
        for offset in range(0, FLOOD_MAX, 1 << 19):
            try:
                connection.sendall(output(offset, bytes(1 << 19)))
            except TimeoutError:
                stalls.append(offset)
                break
        connection.settimeout(None)
        silent(connection)

    mock.behaviour = flood
    with growing_at_most(daemon.child("api"), 8), mock.sandbox.start("true") as stream:
        stream.until("stdout")
        assert wait_until(lambda: stalls, "the agent to be held back")[0] < 64 << 20


@pytest.mark.parametrize(("name", "first"), [("download", START_OF_FILE), ("tar", entry())])
def test_a_trickle_ends_when_its_client_goes(mock, name, first):
    mock.behaviour = repeating(first, frame(DATA, b"x"), pause=0.1)
    api, path = mock.sandbox.api, f"{mock.sandbox.path}/{REQUESTS[name][1]}"
    with clients.send(api, clients.request_bytes(api, "GET", path)):
        mock.wait_for_connections(1)


def test_a_silent_agent_delays_neither_a_neighbour_nor_a_delete(daemon, sandbox, fresh_sandbox):
    with ThreadPoolExecutor(len(REQUESTS)) as threads, mock_agent(daemon, fresh_sandbox) as mock:
        messages = [threads.submit(refusal, fresh_sandbox, name) for name in REQUESTS]
        mock.wait_for_connections(len(REQUESTS))
        assert sandbox.sh(["echo", "well"]) == "well"
        fresh_sandbox.delete()
        assert {message.result() for message in messages} == {"the sandbox was deleted"}


@pytest.mark.usefixtures("unharmed")
def test_nonsense_fails_a_checkpoint_and_fends_off_no_suspend(daemon, api, fresh_sandbox):
    with mock_agent(daemon, fresh_sandbox, repeating(b"", b"nonsense")):
        failed = api.wait(api.post(f"{fresh_sandbox.path}:checkpoint"), "failed")
        assert "agent gave a malformed reply" in failed["terminal_error"]["message"]
        assert fresh_sandbox.get()["state"] == "running"
        fresh_sandbox.act("suspend")
    fresh_sandbox.act("wake")
    assert fresh_sandbox.sh(["echo", "back"]) == "back"


@pytest.mark.long
def test_silent_agents_do_not_hold_up_the_idle_checks_of_others(daemon, make_sandbox):
    """More of them than the api has threads for idle checks: each is asked at the same time."""
    with contextlib.ExitStack() as cleanup:
        mocks = [cleanup.enter_context(mock_agent(daemon, make_sandbox())) for _ in range(10)]
        for each in mocks:
            daemon.api.post(f"{each.sandbox.path}:set_timeout", {"timeout": "1s"})
        wait_until(lambda: all(each.connections for each in mocks), "ten checks", timeout=60)


@pytest.mark.long
@pytest.mark.usefixtures("unharmed")
def test_silence_and_trickles_time_out(daemon, api, make_sandbox):
    trickles = {
        0x206: repeating(b"", process("a"), pause=1),
        0x301: repeating(b"", entry(), pause=1),
        0x302: repeating(START_OF_FILE, frame(DATA, b"x"), pause=1),
        0x30A: repeating(b"", CHANGE, pause=1),
    }

    def trickle(connection):
        (kind,) = struct.unpack("<44xI", connection.recv(48, socket.MSG_WAITALL))
        trickles[kind](connection)

    mute, slow, stuck = (make_sandbox() for _ in range(3))
    asked = [(mute, name) for name in REQUESTS]
    asked += [(slow, name) for name in ("processes", "list", "read", "changes")]
    with (
        ThreadPoolExecutor(len(asked)) as threads,
        mock_agent(daemon, mute),
        mock_agent(daemon, slow, trickle),
        mock_agent(daemon, stuck),
    ):
        checkpoint, delete = api.post(f"{stuck.path}:checkpoint"), api.delete(stuck.path)
        for message in threads.map(lambda each: refusal(*each), asked):
            assert message == "the sandbox does not answer"
        assert "timed out" in api.wait(checkpoint, "failed")["terminal_error"]["message"]
        api.wait(delete)
