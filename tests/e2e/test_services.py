"""Commands that a sandbox keeps running. test_service.py is about the daemon's own unit."""

import json
import uuid
from contextlib import closing

import pytest

import space_sandbox as sdk
from support import images, wait_until
from support.api import Result, Sandbox
from support.builds import build
from support.images import Image
from support.secrets import database
from test_mcp import Session


def sh(script):
    return ["sh", "-c", script]


class Service:
    def __init__(self, sandbox, name):
        self.api, self.sandbox, self.name = sandbox.api, sandbox, name
        self.path = f"{sandbox.path}/services/{name}"

    @classmethod
    def add(cls, sandbox, script, **fields):
        request = {"name": uuid.uuid4().hex, "command": sh(script)} | fields
        return cls(sandbox, sandbox.api.post(f"{sandbox.path}/services", request)["name"])

    def get(self):
        return self.api.get(self.path)

    def until(self, condition):
        return wait_until(lambda: condition(found := self.get()) and found, f"service {self.name}")

    def logs(self):
        return self.api.get(f"{self.path}/logs")["output"]

    def says(self, text):
        wait_until(lambda: text in self.logs(), f"{self.name} to say {text!r}")

    def follow(self):
        attach = self.api.post(f"{self.sandbox.path}/processes/svc_{self.name}:attach")["attach"]
        path = attach["events_url"].removeprefix(self.api.url)
        return self.api.with_token(attach["token"]).events(path)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.api.delete(self.path)


def names(sandbox):
    return sorted(service["name"] for service in sandbox.api.items(f"{sandbox.path}/services"))


def running(sandbox):
    ids = (each["process_id"] for each in sandbox.api.items(f"{sandbox.path}/processes"))
    return sorted(id.removeprefix("svc_") for id in ids if id.startswith("svc_"))


def test_restarts_share_one_stream_and_end_as_the_policy_says(sandbox):
    script = "setsid sleep 7007 & echo run; exit 3"
    with Service.add(sandbox, script, restart="on_failure", max_restarts=2) as service:
        with service.follow() as stream:
            assert Result.collect(stream) == Result(3, "exited", b"run\n" * 3, b"")
        ended = service.get()
        assert (ended["state"], ended["restarts"], ended["exit_code"]) == ("exited", 2, 3)
        assert not ended["ready"]
    wait_until(lambda: not sandbox.sh("grep -ls 700[7] /proc/*/cmdline; :"), "its children to go")
    assert sandbox.api.request("GET", service.path).status == 404

    with Service.add(sandbox, "true", restart="on_failure") as service:
        assert service.until(lambda found: found["state"] == "exited")["restarts"] == 0
    with Service.add(sandbox, "true") as service:
        service.until(lambda found: found["restarts"] >= 2)


def test_a_stop_uses_the_signal_and_a_restart_goes_on(sandbox):
    script = "trap 'echo bye; exit 7' USR1; trap '' TERM; sleep 1d & echo up $A; wait"
    with Service.add(sandbox, script, stop_signal=10, env={"A": "b"}) as service:
        service.says("up b")
        stopped = service.api.post(f"{service.path}:stop")
        assert (stopped["state"], stopped["exit_code"]) == ("exited", 7)
        assert "env" not in stopped
        commit = {"template": "leaky", "memory": True}
        refused = service.api.request("POST", f"{sandbox.path}:commit", commit)
        assert f"variables of the service {service.name}" in refused.json["message"]
        assert service.api.post(f"{service.path}:restart")["state"] == "running"
        service.says("up b\nbye\nup b\n")
        ignored = {"signal": 15, "timeout": "0.1s"}
        assert service.api.post(f"{service.path}:stop", ignored)["exit_code"] == 137
        end = service.api.get(f"{service.path}/logs?max_bytes=5")
        assert end == {"output": "up b\n", "truncated": True}


def test_health_follows_dockers_rules(sandbox):
    check = {"command": sh("echo probed $A; test -e /tmp/well"), "interval": "0.1s", "retries": 2}
    early = check | {"start_period": "1h", "start_interval": "0.1s"}
    with Service.add(sandbox, "sleep 1d", health_check=early, env={"A": "b"}) as service:
        health = service.until(lambda found: found["health"]["exit_code"] == 1)["health"]
        assert (health["status"], health["failing_streak"]) == ("starting", 0)
        assert health["output"] == "probed b\n"
        sandbox.sh("touch /tmp/well")
        assert service.api.get(f"{service.path}?wait=60s")["ready"]
        sandbox.sh("rm /tmp/well")
        sick = service.until(lambda found: found["health"]["status"] == "unhealthy")
        assert (sick["state"], sick["ready"]) == ("running", False)
        assert sick["health"]["failing_streak"] >= 2

    hangs = {"command": ["sleep", "1d"], "interval": "0.01s", "timeout": "0.05s", "retries": 1}
    with Service.add(sandbox, "sleep 1d", health_check=hangs) as service:
        health = service.api.get(f"{service.path}?wait=60s")["health"]
        assert (health["status"], health["output"]) == ("unhealthy", "the check timed out")


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"command": ["no-such-program"]}, 404, "no-such-program"),
        ({"user": "nobody-at-all"}, 400, "nobody-at-all"),
        ({"name": "../x"}, 400, "small letters"),
        ({"command": []}, 400, "must start with a program"),
        ({"restart": "sometimes"}, 400, "on_failure"),
        ({"stop_timeout": "11m"}, 400, "stop_timeout"),
        ({"ready_command": ["true"], "health_check": {"command": ["true"]}}, 400, "cannot come"),
        ({"health_check": {"command": ["true"], "interval": "0.001s"}}, 400, "interval"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_nothing(api, sandbox, fields, status, cause):
    answer = api.request(
        "POST", f"{sandbox.path}/services", {"name": "bad", "command": ["true"]} | fields
    )
    assert (answer.status, cause in answer.body.decode()) == (status, True), answer.body
    assert names(sandbox) == running(sandbox) == []


@pytest.mark.slow
def test_the_list_holds_through_forks_and_rollbacks(daemon, api, make_sandbox):
    declared = {"name": "kept", "command": sh("echo $OWN hunter2; sleep 1d")}
    parent = make_sandbox(env={"OWN": "mine"}, services=[declared])
    kept = Service(parent, "kept")
    kept.says("mine")
    assert api.request("POST", f"{parent.path}/services", declared).status == 409
    if "SPACE_DATABASE" not in daemon.env:
        with database(daemon) as store:
            assert "hunter2" not in "".join(store.iterdump())
    gone = Service.add(parent, "sleep 1d", name="gone")
    began = kept.get()["started_at"]
    snapshot = parent.act("checkpoint")["result"]["snapshot_id"]

    api.delete(gone.path)
    Service.add(parent, "sleep 1d", name="later")
    parent.act("rollback", {"snapshot_name": snapshot, "auto_restart": True})
    assert names(parent) == running(parent) == ["kept", "later"]
    assert kept.get()["started_at"] == began

    (forked,) = parent.act("fork", {"count": 1})["result"]["results"]
    with Sandbox(api, forked["sandbox_id"]) as child:
        assert names(child) == ["kept", "later"]
        assert Service(child, "kept").get()["started_at"] == began
    restored = make_sandbox(template=snapshot, env={"OWN": "other"})
    assert names(restored) == running(restored) == ["gone", "kept"]
    Service(restored, "kept").says("other")
    api.delete(f"/v1/snapshots/{snapshot}")

    daemon.cli("commit", "--memory", "--keep-env", restored.id, "serving")
    assert names(make_sandbox(template="serving")) == ["gone", "kept"]
    daemon.cli("template", "rm", "serving")

    api.post(f"{parent.path}:set_timeout", {"timeout": "1s"})
    parent.wait_for_state("suspended")
    assert kept.get()["state"] == "inactive"
    api.delete(f"{parent.path}/services/later")
    assert parent.get()["state"] == "suspended"
    api.post(f"{parent.path}:set_timeout", {"timeout": "1h"})
    parent.act("wake")
    assert running(parent) == ["kept"]


@pytest.mark.slow
def test_a_service_that_is_not_listed_runs_in_no_copy(api, cli, make_sandbox):
    def fork(sandbox):
        return Sandbox(api, sandbox.act("fork", {"count": 1})["result"]["results"][0]["sandbox_id"])

    parent = make_sandbox()
    with fork(parent) as early:
        service = Service.add(parent, "sleep 1d", name="private", env={"KEY": "hunter2"})
        snapshot = parent.act("checkpoint")["result"]["snapshot_id"]
        early.act("rollback", {"snapshot_name": snapshot, "auto_restart": True})
        assert names(early) == running(early) == []

    parent.act("suspend")
    api.delete(service.path)
    assert "must be running" in cli("commit", "--memory", parent.id, "stray", status=1).stderr
    with fork(parent) as late:
        assert names(late) == running(late) == []


def test_cli_sdk_and_mcp(daemon, api, cli, sandbox):
    up = "echo hello $WHO; touch /tmp/cli-up; exec sleep 1d"
    options = ["--ready", "rm /tmp/cli-up", "-e", "WHO=you", "--restart", "on-failure"]
    cli("service", "add", sandbox.id, "web", *options, "--", "sh", "-c", up)
    assert cli("service", "logs", sandbox.id, "web").stdout == "hello you\n"
    assert cli("service", "ls", sandbox.id).stdout.split("\n")[1].split()[:3] == [
        "web",
        "running",
        "healthy",
    ]
    cli("service", "restart", sandbox.id, "web")
    cli("service", "stop", sandbox.id, "web")
    (listed,) = json.loads(cli("service", "ls", "--json", sandbox.id).stdout)
    assert (listed["state"], listed["exit_code"]) == ("exited", 143)
    cli("service", "rm", sandbox.id, "web")
    assert "no service called web" in cli("service", "rm", sandbox.id, "web", status=1).stderr

    with sdk.Client(api.url, api.token) as client:
        services = client.sandbox(sandbox.id).services
        services.add(sdk.Service("web", up, env={"WHO": "sdk"}, ready="rm /tmp/cli-up"))
        assert services.get("web", wait=60).ready
        assert services.logs("web") == "hello sdk\n"
        assert services.stop("web").exit_code == 143
        assert services.restart("web").state == "running"
        assert services.get("web", wait=60).ready
        services.remove("web")
        assert services.list() == []

    with closing(Session(api, sandboxes=[sandbox.id])) as session:
        said = session.call("add_service", name="web", command=up, ready_command="rm /tmp/cli-up")
        assert (said[0].startswith("web: running, ready"), said[1]) == (True, "hello\n")
        assert "last exit code 143" in session.call("restart_service", name="web")[0]
        assert "svc_web" in session.call("list_services")[0]
        session.call("remove_service", name="web")
        assert "no services" in session.call("list_services")[0]


@pytest.mark.slow
def test_an_images_command_and_a_templates_services_run_at_each_boot(daemon, api, cli, tmp_path):
    script = "trap 'echo quit >>/log; exit 5' QUIT; echo $0 $OWN; [ $0 = once ] && exit 4; "
    config = {
        "Env": ["PATH=/bin"],
        "Entrypoint": sh(script + "touch /dev/up; while :; do usleep 100000; done"),
        "Cmd": ["default"],
        "StopSignal": "SIGQUIT",
        "Healthcheck": {"Test": ["CMD-SHELL", "test -e /dev/up"], "Interval": 100_000_000},
    }
    archive = Image([images.busybox_layer()], config).save_oci(tmp_path / "image.tar")
    build(daemon, "commanded", "--from", archive, "--service", "side=echo side $OWN; sleep 1d")
    done = cli("run", "--template", "commanded", "--image-command", "once", status=4)
    assert done.stdout == "once\n"

    main = {"name": "main", "image_command": True}
    with api.create(template="commanded", env={"OWN": "mine"}, services=[main]) as sandbox:
        service = Service(sandbox, "main")
        assert api.get(f"{service.path}?wait=60s")["health"]["status"] == "healthy"
        sandbox.act("stop")
        assert Service.add(sandbox, "sleep 1d", name="stored").get()["state"] == "inactive"
        sandbox.act("start")
        assert running(sandbox) == ["main", "side", "stored"]
        service.says("default mine")
        Service(sandbox, "side").says("side mine")
        assert sandbox.sh("cat /log") == "quit"

        flood = "head -c 6000000 /dev/zero"
        with Service.add(sandbox, flood, restart="never", await_reader=True).follow() as stream:
            assert len(Result.collect(stream).stdout) == 6000000
    cli("template", "rm", "commanded")
