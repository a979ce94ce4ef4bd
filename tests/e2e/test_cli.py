"""The CLI's client verbs, used as a person or a script would."""

import contextlib
import hashlib
import json
import os
import select
import signal
import socket
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

from support import TIMEOUT, Cli, wait_until

TRAPPING = ["sh", "-c", "trap 'echo caught; exit 7' INT; echo ready; while :; do sleep 1; done"]


def listed(cli, **fields):
    return [s for s in json.loads(cli("ls", "--json").stdout) if fields.items() <= s.items()]


@pytest.fixture
def create(cli):
    made = []

    def make(*options):
        made.append(cli("create", *options).stdout.strip())
        return made[-1]

    yield make
    cli("rm", "--force", *made)


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["launch"], 2, 'no verb "launch"'),
        (["ls", "--wide"], 2, "--wide"),
        (["rm"], 2, "usage: space rm"),
        (["run"], 125, "usage: space run"),
        (["ls"], 1, "no daemon has run here"),
        (["run", "true"], 125, "space serve"),
    ],
)
def test_mistakes_are_explained(tmp_path, args, status, message):
    assert message in Cli(SPACE_STATE_DIR=str(tmp_path))(*args, status=status).stderr


def test_every_verb_has_help():
    lines = Cli()("--help").stdout.splitlines()
    verbs = [line.split()[0] for line in lines if line.startswith("  ")]
    assert {"run", "fork", "port-forward"} <= set(verbs)
    for verb in verbs:
        assert f"space {verb}" in Cli()(verb, "--help").stdout


def test_the_local_key_goes_to_no_other_server(tmp_path):
    (tmp_path / "url").write_text("\ufeffhttp://127.0.0.1:1/\r\n")
    (tmp_path / "admin.token").write_text("secret\r\n")
    cli = Cli(SPACE_STATE_DIR=str(tmp_path))
    assert "nothing answers at http://127.0.0.1:1:" in cli("ls", status=1).stderr
    elsewhere = cli("ls", status=1, env={"SPACE_API_URL": "http://127.0.0.1:2"})
    assert "set SPACE_API_TOKEN" in elsewhere.stderr


def test_the_local_daemon_is_found_and_a_wrong_key_refused(daemon):
    local = Cli(SPACE_STATE_DIR=str(daemon.state_dir))
    assert local("ls").stdout.startswith("ID ")
    assert "key" in local("ls", status=1, env={"SPACE_API_TOKEN": "e2b_00"}).stderr


def test_run_passes_everything_through_and_leaves_nothing(cli):
    script = 'echo "$(id -u) $PWD $A $B"; echo oops >&2; exit 3'
    options = ["--name", "once", "-u", "root", "-w", "/tmp", "-e", "A=1=2", "-e", "B"]
    done = cli("run", *options, "sh", "-c", script, env={"B": "é"}, status=3)
    assert (done.stdout, done.stderr) == ("0 /tmp 1=2 é\n", "oops\n")
    assert not listed(cli, name="once")


def test_a_run_that_cannot_start_leaves_nothing(cli):
    assert "absent" in cli("run", "--name", "no", "--template", "absent", "true", status=125).stderr
    assert "absent" in cli("run", "--name", "no", "--", "absent", status=127).stderr
    assert not listed(cli, name="no")


def test_ctrl_c_reaches_the_process_and_run_tidies_up(cli):
    with cli.start("run", "--name", "interrupted", *TRAPPING) as running:
        assert running.stdout.readline() == b"ready\n"
        running.send_signal(signal.SIGINT)
        assert running.communicate(timeout=TIMEOUT)[0] == b"caught\n"
    assert running.returncode == 7
    assert not listed(cli, name="interrupted")


def test_ctrl_c_during_the_create_leaves_nothing(cli, api):
    with cli.start("run", "--name", "early", "sleep", "600") as running:
        wait_until(lambda: any(s["name"] == "early" for s in api.items("/v1/sandboxes")))
        running.send_signal(signal.SIGINT)
        assert running.wait(TIMEOUT) in (-signal.SIGINT, 130)
    assert not listed(cli, name="early")


def test_ctrl_c_while_exec_waits_for_its_sandbox_starts_nothing(cli, daemon, api, fresh_sandbox):
    def sessions():
        return api.get(f"{fresh_sandbox.path}/sessions")["data"]

    vmm = daemon.vmm(fresh_sandbox.id).pid
    os.kill(vmm, signal.SIGSTOP)
    try:
        checkpoint = api.post(f"{fresh_sandbox.path}:checkpoint")  # which holds the sandbox
        with cli.start("exec", fresh_sandbox.id, "touch", "/tmp/ran") as waiting:
            wait_until(sessions, "the command to be accepted")
            waiting.send_signal(signal.SIGINT)
            assert waiting.wait(TIMEOUT) == -signal.SIGINT
    finally:
        os.kill(vmm, signal.SIGCONT)
    snapshot = api.wait(checkpoint)["result"]["snapshot_id"]
    api.delete(f"/v1/snapshots/{snapshot}")
    assert fresh_sandbox.sh("sleep 1; ls /tmp/ran 2>/dev/null || echo no") == "no"


def test_insisting_on_ctrl_c_kills_the_process(cli, sandbox):
    script = "trap 'echo no' INT; echo $$; while :; do sleep 600 & wait; done"
    with cli.start("exec", sandbox.id, "sh", "-c", script) as running:
        pid = int(running.stdout.readline())
        for _ in range(30):
            running.send_signal(signal.SIGINT)
            if not running.stdout.readline():
                break
        assert running.wait(TIMEOUT) == -signal.SIGINT
    wait_until(lambda: sandbox.run(f"test -d /proc/{pid}").exit_code, "the process to go")


@pytest.mark.parametrize(
    ("options", "command", "status"),
    [
        ([], ["/etc/passwd"], 126),
        ([], ["--", "sh", "-c", "kill -TERM $$"], 143),
        (["--timeout", "0.2"], ["sleep", "600"], 124),
        (["--user", "nobody-at-all"], ["true"], 125),
        ([], ["-it", "true"], 125),
    ],
)
def test_exit_statuses(cli, sandbox, options, command, status):
    cli("exec", *options, sandbox.id, *command, status=status)


def test_input_and_output_are_byte_exact(cli, sandbox):
    data = os.urandom(1 << 20)
    echoed = cli("exec", "-i", sandbox.id, "cat", input=data, text=False).stdout
    assert hashlib.sha256(echoed).digest() == hashlib.sha256(data).digest()
    assert cli("exec", sandbox.id, "cat", input="unread").stdout == ""
    assert cli("exec", "-i", sandbox.id, "head", "-c1", input=b"x" * (1 << 20)).stdout == "x"
    assert cli("exec", "-t", sandbox.id, "stty", "size").stdout == "24 80\r\n"


def test_a_reader_that_leaves_ends_the_process(cli, sandbox):
    with cli.start("exec", sandbox.id, "yes", "piped") as running:
        running.stdout.readline()
        running.stdout.close()
        assert running.wait(TIMEOUT) == 141
    wait_until(lambda: "piped" not in cli("ps", sandbox.id).stdout, "yes to end")


def test_a_detached_job(cli, sandbox):
    job = cli("exec", "-d", sandbox.id, *TRAPPING).stdout.strip()
    wait_until(lambda: cli("logs", sandbox.id).stdout == "ready\n", "its output")
    assert job in cli("ps", "-q", sandbox.id).stdout.split()
    cli("signal", sandbox.id, job[:-2], "int")
    assert cli("logs", "-f", sandbox.id, job).stdout == "ready\ncaught\n"
    assert cli("attach", sandbox.id, job, status=7).stdout == "ready\ncaught\n"
    everything = json.loads(cli("ps", "--all", "--json", sandbox.id).stdout)
    assert [p["exit_code"] for p in everything if p["process_id"] == job] == [7]
    cli("logs", "--console", sandbox.id)


def test_env_files_as_editors_save_them(cli, sandbox, tmp_path):
    path = tmp_path / "env"
    path.write_bytes("\ufeffA=1\r\n\r\n# note\r\n  B=two words\r\nC".encode())
    show = ["exec", "--env-file", path, sandbox.id, "sh", "-c", 'printf %s "$A|$B|$C"']
    assert cli(*show, env={"C": "ours"}).stdout == "1|two words|ours"
    path.write_text("A=é\n", encoding="utf-16")
    assert cli(*show).stdout == "é||"
    path.write_text("A=1\nB=é\n", encoding="cp1252")
    assert "line 2: this is not UTF-8" in cli(*show, status=125).stderr


ENV_FILE = {
    "export A=exported": "exported",
    'B = "two words" # note': "two words",
    "C='$HOME \\n # \"x\"'": '$HOME \\n # "x"',
    'D="line1\nline2\\t\\"\\\\\\d"': 'line1\nline2\t"\\\\d',
    "E=it's#1 a=b:c  # note": "it's#1 a=b:c",
    "F= # note": "",
    "G=${A}/${OURS}/${UNSET:-other}/$5": "exported/ours/other/$5",
    "H=first\nH=C:\\last": "C:\\last",
}


def test_env_files_as_compose_and_dotenv_read_them(cli, sandbox, tmp_path):
    path = tmp_path / "env"
    path.write_text("\n".join(ENV_FILE), newline="\r\n")
    show = ["exec", "--env-file", path, sandbox.id, "printenv", "-0", *"ABCDEFGH"]
    assert cli(*show, env={"OURS": "ours"}).stdout.split("\0")[:-1] == list(ENV_FILE.values())
    for line, cause in {
        "B:hidden": "colon",
        "B: hidden=1": "colon",
        "B hidden=1": "not NAME=value",
        'B="hidden\nC=1': "never closed",
        'B="hidden\nC="1"': "closing quote",
        "B=pa$hidden": "single quotes",
        "B=${A:?hidden}": "${NAME:-text}",
        'B="\\$hidden"': "differ on \\$",
        "B=`hidden`": "backticks",
    }.items():
        path.write_text(f"A='1\n'\n{line}\n")
        said = cli(*show, status=125).stderr
        assert "line 3: " in said
        assert cause in said
        assert "hidden" not in said
    path.write_text("A=x\n" + "A=${A}${A}\n" * 64)
    assert "over 4 MiB" in cli(*show, status=125).stderr


def relay_briefly(listener, server, cuts):
    """Passes connections on, cutting each after 200 kB of answers."""
    while True:
        try:
            near, _ = listener.accept()
        except OSError:
            return
        threading.Thread(target=relay_one, args=(near, server, cuts), daemon=True).start()


def relay_one(near, server, cuts):
    with near, socket.create_connection(server) as far, contextlib.suppress(ConnectionError):
        passed = 0
        while passed < 200_000:
            source = select.select([near, far], [], [])[0][0]
            if not (data := source.recv(4096)):
                return
            (far if source is near else near).sendall(data)
            passed += len(data)
        cuts.append(passed)


@pytest.mark.parametrize("options", [[], ["-i"]])
def test_output_resumes_after_a_lost_connection(cli, sandbox, options):
    cuts = []
    server = urlsplit(sandbox.api.url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, (server.hostname, server.port), cuts)
        threading.Thread(target=relay_briefly, args=arguments, daemon=True).start()
        flaky = {"SPACE_API_URL": f"http://127.0.0.1:{listener.getsockname()[1]}"}
        done = cli("exec", *options, sandbox.id, "seq", "100000", env=flaky)
        listener.shutdown(socket.SHUT_RDWR)
    assert done.stdout.split() == [str(number) for number in range(1, 100001)]
    assert cuts


def relay_inviting_late(listener, server, invited):
    """Holds 100 Continue back until the body has begun, as a server that is busy does."""
    with listener.accept()[0] as near, socket.create_connection(server) as far:
        while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
            is_invitation = data.startswith(b"HTTP/1.1 100 ")
            if is_invitation:
                select.select([near], [], [], TIMEOUT)
            (far if source is near else near).sendall(data)
            if is_invitation:
                invited.set()


def test_an_upload_goes_on_after_a_late_invitation(cli, sandbox):
    archive = cli("cp", f"{sandbox.id}:/etc/passwd", "-", text=False).stdout
    sandbox.sh("mkdir -m 777 /tmp/invited")
    invited = threading.Event()
    server = urlsplit(sandbox.api.url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, (server.hostname, server.port), invited)
        threading.Thread(target=relay_inviting_late, args=arguments, daemon=True).start()
        slow = {"SPACE_API_URL": f"http://127.0.0.1:{listener.getsockname()[1]}"}
        with cli.start("cp", "-", f"{sandbox.id}:/tmp/invited", env=slow) as copy:
            try:
                copy.stdin.write(archive[:100])
                copy.stdin.flush()
                assert invited.wait(TIMEOUT), "an upload that asks for none waits a second in vain"
                copy.communicate(archive[100:], TIMEOUT)
            finally:
                copy.kill()
    assert copy.returncode == 0
    assert sandbox.run("cmp /etc/passwd /tmp/invited/passwd").exit_code == 0


def test_names_prefixes_and_hostile_text(cli, create, sandbox):
    name = "two\x1b[2Jwords\n"
    made = create("--name", name, "--label", "a=b")
    assert "taken" in cli("create", "--name", name, status=1).stderr
    for text in (name, made[:-1], made.removeprefix("sbx_")):
        assert json.loads(cli("inspect", text).stdout)["id"] == made
    assert made[:5] == sandbox.id[:5]
    assert "more than one" in cli("rm", made[:5], status=1).stderr
    for nothing in ("", "s", "sbx_"):
        assert "there is no sandbox" in cli("rm", nothing, status=1).stderr
    assert r"two\x1b[2Jwords\x0a" in cli("ls").stdout

    cli("update", "--label", "c=d", "--idle-timeout", "90m", made)
    (changed,) = listed(cli, id=made)
    assert (changed["metadata"], changed["idle_timeout"]) == ({"a": "b", "c": "d"}, "5400s")
    cli("update", "--idle-timeout", "never", made)
    assert "give both" in cli("update", "--idle-action", "delete", made, status=1).stderr
    assert json.loads(cli("stats", "--json", made).stdout)[0]["memory_current"] > 0
    assert "absent" in cli("rm", "absent", made, status=1).stderr
    assert not listed(cli, id=made)


def test_a_stream_waits_out_a_suspend_and_use_wakes(cli, create):
    made = create()
    script = "echo before; while [ ! -e /tmp/go ]; do sleep 0.2; done; echo after"
    with cli.start("exec", made, "sh", "-c", script, stderr=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"before\n"
        cli("suspend", made)
        assert b"suspended" in running.stderr.readline()
        assert listed(cli, id=made, state="suspended")
        cli("exec", made, "touch", "/tmp/go")
        assert running.communicate(timeout=TIMEOUT)[0] == b"after\n"
    assert running.returncode == 0


@pytest.mark.slow
def test_the_verbs_of_state(cli, create):
    made = create("--memory", "0.5G", "--cpus", "1")
    cli("exec", made, "sh", "-c", "echo first > note")
    snapshot = cli("checkpoint", made, "good").stdout.strip()
    assert cli("snapshots", "-q", made).stdout.split() == [snapshot]
    cli("exec", made, "sh", "-c", "echo second > note")
    (child,) = cli("fork", made).stdout.split()
    assert cli("exec", child, "cat", "note").stdout == "second\n"
    cli("rm", child)
    cli("rollback", made, "good")
    assert cli("exec", made, "cat", "note").stdout == "first\n"
    cli("snapshots", "--rm", "good")
    assert snapshot not in cli("snapshots").stdout

    steps = {"pause": "paused", "wake": "running", "stop": "stopped", "start": "running"}
    for verb, state in steps.items():
        assert cli(verb, made).stdout == f"{made}\n"
        assert listed(cli, id=made, state=state)
    with cli.start("exec", made, *TRAPPING, stderr=subprocess.PIPE) as running:
        running.stdout.readline()
        cli("kill", made)
        assert b"stopped" in running.communicate(timeout=TIMEOUT)[1]
    assert running.returncode == 125
    assert "space start" in cli("exec", made, "true", status=125).stderr


@pytest.mark.slow
def test_a_command_outlasts_a_restart_of_the_daemon(make_daemon):
    daemon = make_daemon()
    script = "echo before; while [ ! -e /tmp/go ]; do sleep 0.2; done; echo after"
    made = daemon.cli("run", "-d", "sh", "-c", script).stdout.strip()
    with daemon.cli.start("attach", made) as running:
        assert running.stdout.readline() == b"before\n"
        daemon.restart()
        daemon.cli("exec", made, "touch", "/tmp/go")
        assert running.communicate(timeout=TIMEOUT)[0] == b"after\n"
    assert running.returncode == 0
