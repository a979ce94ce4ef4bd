"""Commands and processes, through the native API."""

import base64
import hashlib
import signal
import uuid

import pytest

from support import Result, wait_until

MIB = 1 << 20


def create(sandbox, command, **fields):
    argv = ["sh", "-c", command] if isinstance(command, str) else command
    return sandbox.api.post(f"{sandbox.path}/commands", {"command": argv} | fields)


def events(sandbox, handle, after=None, query=""):
    client = sandbox.api.with_token(handle["attach"]["token"])
    return client.events(handle["attach"]["events_url"] + query, headers={"Last-Event-ID": after})


def process_path(sandbox, handle):
    return f"{sandbox.path}/processes/{handle['process_id']}"


def await_exit(sandbox, handle):
    def ended():
        process = sandbox.api.get(process_path(sandbox, handle))
        return process if "state" in process else None

    return wait_until(ended, "the process to end")


def decoded(event):
    return base64.b64decode(event.data["data_base64"])


def details(error):
    return {pair["key"]: pair["value"] for pair in error.get("details", [])}


def runs(sandbox, command_line):
    return sandbox.run(["pgrep", "-fx", command_line]).exit_code == 0


def test_one_request_gives_the_events_in_order(sandbox):
    seen = list(sandbox.start("echo out; exit 3"))
    assert [event.type for event in seen] == [
        "command",
        "attached",
        "process_started",
        "stdout",
        "process_exited",
        "closed",
    ]
    assert [event.type for event in seen if event.id] == ["stdout"]
    assert seen[3].data == {"type": "stdout", "seq": 1, "data_base64": "b3V0Cg=="}
    assert seen[4].data == {
        "type": "process_exited",
        "process_id": seen[0].data["command"]["session_id"],
        "exit_code": 3,
        "status": "exited",
        "output_truncated": False,
        "oom_killed": False,
    }
    assert seen[5].data["reason"] == "backend_closed"


def test_output_is_byte_exact(sandbox):
    result = sandbox.run(
        "head -c 6M /dev/urandom | tee /tmp/random; sha256sum </tmp/random >&2; rm /tmp/random"
    )
    assert len(result.stdout) == 6 * MIB
    assert result.stderr.split()[0].decode() == hashlib.sha256(result.stdout).hexdigest()


def test_arguments_reach_the_program_untouched(sandbox):
    words = ["", "a b", "$HOME", "*", "\n", "ü"]
    assert sandbox.run(["printf", r"%s\0", *words]).stdout.decode().split("\0")[:-1] == words


def test_arguments_and_variables_may_be_as_large_as_linux_allows(sandbox):
    words = [letter * 131071 for letter in "abcdefghijkl"]
    digest = hashlib.md5("".join(words).encode()).hexdigest()
    assert sandbox.sh(["sh", "-c", 'printf %s "$@" | md5sum', "sh", *words]).split()[0] == digest
    assert sandbox.sh(["sh", "-c", "echo $#", "sh", *["x"] * 20000]) == "20000"
    env = {f"V{number}": "v" for number in range(2000)} | {"LARGE": "x" * 130000}
    assert sandbox.sh("echo ${#LARGE} $V1999", env=env) == "130000 v"
    records = sandbox.api.get(f"{sandbox.path}/processes?all=true")["data"]
    assert ["sh", "-c", "echo $#", "sh", *["x"] * 12, "..."] in [r["command"] for r in records]


@pytest.mark.parametrize(("shell", "size"), [(["sh", "-c"], MIB), (["bash", "-l", "-c"], 140000)])
def test_a_shells_script_may_be_longer_than_one_argument(sandbox, shell, size):
    text = 'é$"\\ *xx' * (size // 9)
    result = sandbox.run([*shell, f"printf %s '{text}' | md5sum; echo $0 $#; exit 3"])
    assert result.text.split() == [hashlib.md5(text.encode()).hexdigest(), "-", shell[0], "0"]
    assert result.exit_code == 3


@pytest.mark.slow
def test_a_sandbox_stores_few_large_commands(fresh_sandbox):
    api, url = fresh_sandbox.api, f"{fresh_sandbox.path}/process-sessions"
    large = {"command": ["true", *["x" * 130000] * 4]}
    fresh_sandbox.sh(large["command"])  # its session has ended, so it makes room
    for _ in range(128):
        api.post(url, large)
    refused = api.request("POST", url, large)
    assert refused.status == 429 and "large commands" in refused.json["message"]
    assert fresh_sandbox.sh("echo small") == "small"


def test_user_directory_and_variables(sandbox):
    show = 'echo "$(id -u):$(id -g) $USER $HOME $PWD $A" >/dev/stdout'
    assert sandbox.run(show).text == "1000:1000 user /home/user /home/user"
    assert sandbox.sh(show, cwd="/tmp", env={"A": "x y"}) == "0:0 root /root /tmp x y"
    assert sandbox.sh(show, user="user:root", cwd="..") == "1000:0 user /home/user /home"
    assert sandbox.sh(show, user="4242") == "4242:0 4242 / /"
    assert sandbox.sh(show, user="nobody", env={"HOME": "/h"}) == "65534:65534 nobody /h /"


def test_a_command_inherits_no_descriptor_or_signal_state(sandbox):
    assert sandbox.run(["ls", "/proc/self/fd"]).text.split() == ["0", "1", "2", "3"]
    masks = sandbox.run(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]).text.split()[1::2]
    assert masks == ["0" * 16] * 2


@pytest.mark.parametrize(
    ("fields", "status", "word"),
    [
        ({"command": ["no-such-program"]}, 404, "no-such-program"),
        ({"command": ["true"], "env": {"PATH": "/none"}}, 404, "true"),
        ({"cwd": "/no/such"}, 404, "/no/such"),
        ({"command": ["/etc/passwd"]}, 403, "Permission denied"),
        ({"cwd": "/root"}, 403, "/root"),
        ({"user": "stranger"}, 400, "stranger"),
        ({"command": []}, 400, "command"),
        ({"command": ["true", "x" * 131072]}, 400, "131071 bytes in one argument"),
        ({"command": ["true", 1]}, 422, "strings"),
        ({"env": {"1A": ""}}, 400, "1A"),
        ({"cwd": "a\nb"}, 400, "control"),
        ({"timeout": "5ms"}, 400, "timeout"),
        ({"pty": {"cols": 0, "rows": 1}}, 400, "columns"),
        ({"pty": {"cols": 80, "rows": 24}}, 400, "WebSocket"),
    ],
)
def test_a_command_that_cannot_run_is_an_http_error(sandbox, fields, status, word):
    response = sandbox.api.request(
        "POST",
        f"{sandbox.path}/commands",
        {"command": ["true"]} | fields,
        headers={"Accept": "text/event-stream"},
    )
    assert (response.status, response.json["retryable"]) == (status, False)
    assert word in response.json["message"]


def test_the_first_attach_runs_it_and_no_other_does(sandbox):
    log = f"/tmp/{uuid.uuid4()}"
    body = {"command": ["sh", "-c", f"echo ran >>{log}; cat {log}"], "stdin": True}
    key = {"Idempotency-Key": log}
    first = sandbox.api.post(f"{sandbox.path}/commands", body, headers=key)
    assert first["state"] == "pending"
    assert sandbox.api.request("GET", process_path(sandbox, first)).status == 404
    assert Result.collect(events(sandbox, first)).text == "ran"

    again = sandbox.api.post(f"{sandbox.path}/commands", body, headers=key)
    assert again["session_id"] == first["session_id"]
    assert Result.collect(events(sandbox, again)).text == "ran"
    assert sandbox.run(["cat", log]).text == "ran"


def test_a_stream_resumes_after_an_event(sandbox):
    handle = create(sandbox, "trap 'echo two >&2; exit' USR1; echo one; sleep 600 & wait")
    with events(sandbox, handle) as stream:
        first = stream.until("stdout")
    sandbox.wait_until_detached(handle["session_id"])
    sandbox.api.post(process_path(sandbox, handle) + ":signal", {"signal": signal.SIGUSR1})
    output = [event for event in events(sandbox, handle, after=first.id) if event.id]
    assert [(e.type, e.data["seq"], decoded(e)) for e in output] == [("stderr", 2, b"two\n")]

    for after, reason in [("1", "cursor_replay_unavailable"), ("999999", "cursor_out_of_window")]:
        replay = [event for event in events(sandbox, handle, after=after) if event.id]
        assert [event.type for event in replay] == ["resync_required", "stdout", "stderr"]
        assert replay[0].data["reason"] == reason


def test_a_slow_reader_slows_the_process_and_loses_nothing(sandbox):
    size = 40 * MIB
    with sandbox.start(["head", "-c", str(size), "/dev/zero"], user="root") as stream:
        pid = stream.until("process_started").data["pid"]
        counts = []

        def has_stalled():
            counts.append(int(sandbox.sh(["grep", "wchar", f"/proc/{pid}/io"]).split()[1]))
            return counts[-5:] == [counts[-1]] * 5

        wait_until(has_stalled, "the process to block")
        assert 0 < counts[-1] < size
        assert Result.collect(stream).stdout == bytes(size)


def test_a_detached_job_keeps_its_last_output_and_its_exit(sandbox):
    job = create(sandbox, "head -c 5M /dev/zero; echo end; exit 7", detach=True, tag="job")
    process = await_exit(sandbox, job)
    assert (process["exit_code"], process["exit_status"], process["tag"]) == (7, "exited", "job")

    fresh = sandbox.api.post(process_path(sandbox, job) + ":attach")
    seen = list(events(sandbox, fresh))
    assert seen[2].data["reason"] == "cursor_out_of_window"
    assert seen[-2].data["output_truncated"]
    output = Result.collect(seen).stdout
    assert output.endswith(b"\0end\n")
    assert 4 * MIB <= len(output) < 5 * MIB


def test_processes_are_listed_signalled_and_read_without_following(sandbox):
    job = create(sandbox, "echo so far; exec sleep 601")
    with events(sandbox, job) as stream:
        stream.until("stdout")
    sandbox.wait_until_detached(job["session_id"])

    def listed(query=""):
        processes = sandbox.api.items(f"{sandbox.path}/processes?limit=7{query}")
        ids = [process["process_id"] for process in processes]
        assert ids == sorted(set(ids))
        return job["process_id"] in ids

    assert listed()
    so_far = list(events(sandbox, job, query="?follow=false"))
    assert [event.type for event in so_far[2:]] == ["stdout", "closed"]

    path = process_path(sandbox, job)
    assert sandbox.api.request("POST", f"{path}:signal", {"signal": 65}).status == 400
    assert sandbox.api.post(f"{path}:signal", {"signal": signal.SIGTERM}) == {"ok": True}
    process = await_exit(sandbox, job)
    assert (process["exit_code"], process["exit_status"], process["signal"]) == (
        143,
        "signaled",
        15,
    )
    assert (listed(), listed("&all=true")) == (False, True)
    assert sandbox.api.request("POST", f"{path}:signal", {"signal": 15}).status == 404


def test_a_background_child_delays_no_exit_and_lives_on(sandbox):
    fifo = f"/tmp/{uuid.uuid4()}"
    child = f"read _ <{fifo}; head -c 1M /dev/zero && echo alive >{fifo}"
    assert sandbox.run(f"mkfifo {fifo}; ({child}) & echo parent").text == "parent"
    assert sandbox.run(f"echo >{fifo}; cat {fifo}").text == "alive"


def test_kill_ends_the_whole_tree(sandbox):
    handle = create(sandbox, "(setsid sleep 602 &); sleep 603")
    with events(sandbox, handle) as stream:
        wait_until(lambda: runs(sandbox, "sleep 602"), "the daemon to start")
        sandbox.api.post(process_path(sandbox, handle) + ":kill")
        result = Result.collect(stream)
    assert (result.exit_code, result.status) == (137, "signaled")
    wait_until(lambda: not runs(sandbox, "sleep 60[23]"), "the tree to end")


def test_a_timeout_ends_the_whole_tree(sandbox):
    result = sandbox.run("trap '' TERM; (setsid sleep 604 &); sleep 605", timeout="1s")
    assert (result.exit_code, result.status) == (124, "timed_out")
    wait_until(lambda: not runs(sandbox, "sleep 60[45]"), "the tree to end")


def test_a_stream_resumes_across_a_suspend_and_ends_with_its_sandbox(make_sandbox):
    sandbox = make_sandbox(env={"A": "sandbox", "B": "sandbox"})
    assert sandbox.sh("echo $A $B", env={"B": "command"}) == "sandbox command"
    watcher = create(sandbox, ["sleep", "600"], detach=True)

    # Far more than is kept, from a writer that does not wait for us to come back.
    count = 3_000_000
    handle = create(sandbox, ["seq", str(count)])
    with events(sandbox, handle) as stream:
        before = [stream.until("stdout")]
        sandbox.act("suspend")
        before += stream
    *output, error, closed = before
    assert error.data["retryable"]
    assert details(error.data)["state"].startswith("suspend")
    assert closed.data["reason"] == "backend_reconnecting"
    sandbox.act("wake")
    rest = Result.collect(events(sandbox, handle, after=output[-1].id))
    expected = "".join(f"{number}\n" for number in range(1, count + 1)).encode()
    whole = b"".join(map(decoded, output)) + rest.stdout
    assert hashlib.sha256(whole).digest() == hashlib.sha256(expected).digest()

    with events(sandbox, watcher) as stream:
        stream.until("process_started")
        sandbox.act("kill")
        error, closed = stream
    assert not error.data["retryable"]
    assert details(error.data)["state"].startswith("stop")
    assert closed.data["reason"] == "error"


@pytest.mark.slow
def test_the_agent_survives_hogs(make_sandbox):
    sandbox = make_sandbox(resources={"memory_mib": 512})
    end = sandbox.start("tail /dev/zero; exit $?").until("process_exited").data
    assert (end["exit_code"], end["oom_killed"]) == (137, True)
    assert not sandbox.start("kill -9 $$").until("process_exited").data["oom_killed"]

    spinners = "for i in $(seq 40); do while :; do :; done & done; echo; wait"
    fork_bomb = "b() { b & b; }; echo; (b) 2>/dev/null & exec sleep 600"
    for hog in (spinners, fork_bomb):
        handle = create(sandbox, hog, user="root")
        with events(sandbox, handle) as stream:
            stream.until("stdout")
            for _ in range(20):
                sandbox.api.get(process_path(sandbox, handle))
            if hog == spinners:
                assert sandbox.sh("echo still here") == "still here"
            sandbox.api.post(process_path(sandbox, handle) + ":kill")
            assert Result.collect(stream).exit_code == 137
    wait_until(lambda: not runs(sandbox, "sh -c b.*"), "the bomb to end")

    sandbox.run("ip link set eth0 down; ip link set lo down; kill -9 -1 1", user="root")
    assert sandbox.sh("echo still here") == "still here"


@pytest.mark.slow
def test_kept_output_and_running_commands_are_bounded(fresh_sandbox):
    sandbox = fresh_sandbox
    job = create(sandbox, "echo unwatched", detach=True)
    watched = [create(sandbox, "head -c 4M /dev/zero") for _ in range(18)]
    for handle in watched:
        assert len(Result.collect(events(sandbox, handle)).stdout) == 4 * MIB
    oldest = Result.collect(events(sandbox, watched[0]))
    assert (oldest.exit_code, oldest.stdout) == (0, b"")
    assert len(Result.collect(events(sandbox, watched[-1])).stdout) == 4 * MIB
    assert Result.collect(events(sandbox, job)).text == "unwatched"

    sleepers = [create(sandbox, ["sleep", "600"], detach=True) for _ in range(128)]
    body = {"command": ["true"], "detach": True}
    refusal = sandbox.api.request("POST", f"{sandbox.path}/commands", body)
    assert refusal.status == 429
    assert "128" in refusal.json["message"]
    sandbox.api.post(process_path(sandbox, sleepers[0]) + ":kill")
    await_exit(sandbox, sleepers[0])
    assert sandbox.sh("echo room") == "room"
