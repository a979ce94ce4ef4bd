"""Many runs from one prepared state: :exec, labels, resets, commits and the time to live."""

import base64
import contextlib
import json
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from support import host
from support.api import Result, Sandbox
from support.host import wait_until
from support.witness import WAIT, Witness


def execute(sandbox, script, headers=None, **fields):
    body = {"command": ["sh", "-c", script]} | fields
    return sandbox.api.post(f"{sandbox.path}:exec", body, headers=headers)


def test_exec_returns_text_or_bytes_and_says_when_it_cut(sandbox):
    unkeyed = {"Idempotency-Key": None}
    done = execute(sandbox, "cat; printf '\\377' >&2; exit 3", unkeyed, stdin="é\n")
    assert (done["exit_code"], done["stdout"], done["stderr"]) == (3, "é\n", "\ufffd")
    assert not (done["timed_out"] or done["stdout_truncated"] or done["stderr_truncated"])

    data = base64.b64encode(bytes(range(256)) * 3000).decode()
    assert execute(sandbox, "cat", stdin_base64=data, encoding="base64")["stdout"] == data
    assert execute(sandbox, "true", stdin_base64=data)["exit_code"] == 0
    assert execute(sandbox, "wc -c", stdin="")["stdout"] == "0\n"

    cut = execute(sandbox, "printf éé; seq 50000; printf abc >&2; exit 7", max_output_bytes=3)
    assert (cut["stdout"], cut["stdout_truncated"], cut["exit_code"]) == ("é", True, 7)
    assert (cut["stderr"], cut["stderr_truncated"]) == ("abc", False)

    late = execute(sandbox, "sleep 1d", timeout="0.2s", stdin_base64=data)
    assert (late["timed_out"], late["exit_code"]) == (True, 124)


def test_exec_runs_once_for_each_key(sandbox):
    key, script = {"Idempotency-Key": str(uuid.uuid4())}, "tee -a /tmp/exec-once"
    first, second = (execute(sandbox, script, key, stdin="x") for _ in range(2))
    assert first == second
    assert sandbox.sh("cat /tmp/exec-once") == "x"


def test_a_repeat_does_not_wait_for_input_that_may_never_come(api, sandbox):
    key, tag = {"Idempotency-Key": str(uuid.uuid4())}, str(uuid.uuid4())
    body = {"command": ["sleep", "1d"], "stdin": "x" * 200000, "tag": tag}

    def send():
        return api.request("POST", f"{sandbox.path}:exec", body, headers=key)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(send)
        (process,) = wait_until(
            lambda: [x for x in api.items(f"{sandbox.path}/processes") if x["tag"] == tag]
        )
        try:
            repeat = pool.submit(send).result(host.TIMEOUT)
        finally:
            api.post(f"{sandbox.path}/processes/{process['process_id']}:kill")
    assert repeat.status == 409 and "stdin" in repeat.json["message"]
    assert first.result().json["exit_code"] == send().json["exit_code"] == 137


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"stdin": "a", "stdin_base64": "YQ=="}, 400, "not both"),
        ({"stdin_base64": "?"}, 400, "stdin_base64"),
        ({"stdin": True}, 422, "stdin"),
        ({"encoding": "hex"}, 400, "encoding"),
        ({"max_output_bytes": 1 << 30}, 400, "max_output_bytes"),
        ({"detach": True}, 422, "detach"),
        ({"command": ["no-such-program"]}, 404, "no-such-program"),
    ],
)
def test_exec_names_the_cause_of_a_refusal(api, sandbox, fields, status, cause):
    response = api.request("POST", f"{sandbox.path}:exec", {"command": ["true"]} | fields)
    assert response.status == status and cause in response.json["message"], response.body


def test_a_bad_selector_selects_nothing(api, cli, sandbox):
    for text in ["", ",", "run", "=", "=42", "run=42,", "a=1,a=2", "a=1%5C", "a=%FF"]:
        assert api.request("GET", f"/v1/sandboxes?label={text}").status == 400, text
    for labels in [None, {}, [], "", "run=42", {"": ""}, {"run": None}, {"run": {}}]:
        assert api.request("POST", "/v1/sandboxes:pause", {"labels": labels}).status in (400, 422)
    for words in [["-l", ""], ["-l", "run"], ["-l", "=1"], ["-l", "a=1", "-l", "a=2"]]:
        assert not cli("ls", *words, status=1).stdout + cli("pause", *words, status=1).stdout
    assert "not both" in cli("pause", "-l", "a=1", sandbox.id, status=2).stderr
    cli("pause", status=2)
    assert "no sandbox" in cli("pause", "-l", "run=").stderr
    assert sandbox.get()["state"] == "running"


def test_labels_select(api, cli, sandbox, make_sandbox):
    run = uuid.uuid4().int >> 70
    one = make_sandbox(metadata={"run": run, "note": "a,b=\\"})
    two = make_sandbox(metadata={"run": str(run)})
    listed = api.items(f"/v1/sandboxes?limit=1&label={quote(f'run={run}')}")
    assert [item["id"] for item in listed] == [two.id, one.id]
    assert cli("ls", "-q", "-l", f"run={run}", "-l", "note=a,b=\\").stdout.split() == [one.id]

    stranger = api.post("/v1/api-keys", {"name": "l", "organization": "unlabelled"})["token"]
    selection = {"labels": {"run": run}}
    assert api.with_token(stranger).post("/v1/sandboxes:delete", selection) == {"results": []}
    results = api.post("/v1/sandboxes:pause", selection, headers=WAIT)["results"]
    assert [each["operation"]["result"]["state"] for each in results] == ["paused"] * 2
    assert cli("rm", "-l", f"run={run}").stdout.split() == [two.id, one.id]
    assert cli("ls", "-q", "-l", f"run={run}").stdout == ""
    assert sandbox.get()["state"] == "running"


def test_a_name_selects(api, make_sandbox):
    name = f"n%_{uuid.uuid4()}"
    named = make_sandbox(name=name)
    assert [item["id"] for item in api.items(f"/v1/sandboxes?name={quote(name)}")] == [named.id]
    assert not list(api.items(f"/v1/sandboxes?name={quote(name[:-1])}"))


def fork(sandbox):
    (child,) = sandbox.act("fork")["result"]["results"]
    return Witness(sandbox.api, child["sandbox_id"])


def test_a_fork_rolls_back_to_an_ancestors_checkpoint(api, cli, sandbox, make_sandbox):
    root = Witness.of(make_sandbox(), "prepared")
    # The label is also how the id of every snapshot begins.
    ready = root.act("checkpoint", {"label": "0"})["result"]["snapshot_id"]
    with fork(root) as child, fork(child) as grandchild:
        grandchild.write("its own")
        own = grandchild.act("checkpoint", {"disk_only": True})["result"]["snapshot_id"]
        for other, snapshot in [(sandbox, ready), (child, own)]:
            body = {"snapshot_id": snapshot}
            assert api.request("POST", f"{other.path}:rollback", body).status == 404
        root.delete()
        child.delete()

        policy = {"egress": {"default_action": "deny", "allow": [{"domain": "a.example.com"}]}}
        api.wait(api.patch(grandchild.path, {"network_policy": {"mode": "set", "policy": policy}}))
        policy = api.get(f"{grandchild.path}/network-policy")
        identity, entropy = grandchild.sh("hostname; cat /etc/machine-id"), set()
        for name in ("0", ready):
            grandchild.write("played")
            cli("rollback", grandchild.id, name)
            entropy.add(grandchild.sh("cat /proc/sys/kernel/random/uuid"))
            assert grandchild.read() == "prepared"
            assert grandchild.sh("hostname; cat /etc/machine-id") == identity
        assert len(entropy) == 2
        assert api.get(f"{grandchild.path}/network-policy") == policy
    for snapshot in (ready, own):
        api.delete(f"/v1/snapshots/{snapshot}")


@pytest.mark.slow
@pytest.mark.skipif(host.USES_POSTGRES, reason="opens space.db")
def test_ancestors_are_found_after_their_history_has_expired(make_daemon):
    daemon = make_daemon()
    root = Witness.of(daemon.api.create(), "prepared")
    root.act("checkpoint", {"label": "ready"})
    with root, fork(root) as child:
        grandchild = fork(child)

    def stored(statement):
        with contextlib.closing(sqlite3.connect(daemon.state_dir / "api/space.db")) as db, db:
            return {row[0] for row in db.execute(statement)}

    daemon.stop()
    stored("UPDATE sandboxes SET deleted_at = 1 WHERE deleted_at IS NOT NULL")
    daemon.start()
    wait_until(lambda: root.id not in stored("SELECT id FROM sandboxes"), "its row to go")
    grandchild.api = daemon.api
    grandchild.act("rollback", {"snapshot_name": "ready"})


def test_nothing_puts_a_time_to_live_off(api, cli, make_sandbox):
    assert api.request("POST", "/v1/sandboxes", {"template": "seed", "ttl": "0s"}).status == 400
    lasting = make_sandbox(ttl="1h")
    delete_at = lasting.get()["delete_at"]
    for action in ("pause", "wake"):
        lasting.act(action)
        assert (lasting.get()["ttl"], lasting.get()["delete_at"]) == ("3600s", delete_at)

    busy = Sandbox(api, cli("create", "--ttl", "2").stdout.strip())
    api.request("POST", f"{busy.path}/commands", {"command": ["sleep", "1d"], "detach": True})
    asleep = make_sandbox(ttl="2s")
    api.request("POST", f"{asleep.path}:suspend")
    for doomed in (busy, asleep):
        wait_until(lambda d=doomed: api.request("GET", d.path).status == 404, "its end")


def test_input_reaches_a_detached_process(api, sandbox):
    body = {"command": ["tac"], "stdin": True, "detach": True}
    command = api.post(f"{sandbox.path}/commands", body)
    path = f"{sandbox.path}/processes/{command['process_id']}:input"
    api.post(path, {"data": "1\n"})
    api.post(path, {"data_base64": "Mgo=", "close": True})
    events = api.with_token(command["attach"]["token"]).events(
        f"/v1/sessions/{command['session_id']}/events"
    )
    assert Result.collect(events).stdout == b"2\n1\n"


@pytest.mark.slow
def test_a_commit_outlives_its_sandbox_and_keeps_only_what_was_asked_for(make_daemon):
    daemon = make_daemon(env={"SPACE_WARM_MEMORY_PERCENT": "20"})
    api, cli = daemon.api, daemon.cli
    made = cli("create", "-e", "TOKEN=private", "-l", "a=b", "--allow", "a.example.com")
    original = Witness.of(Sandbox(api, made.stdout.strip()), "prepared")
    assert "--keep-env" in cli("commit", "--memory", original.id, "warm", status=1).stderr
    assert "built in" in cli("commit", original.id, "seed", status=1).stderr
    assert cli("commit", original.id, "cold:v1").stdout.startswith("cold@sha256:")
    cli("commit", "--memory", "--keep-env", original.id, "warm")
    original.act("kill")
    refusal = cli("commit", "--memory", "--keep-env", original.id, "none", status=1).stderr
    assert "no memory" in refusal
    original.delete()
    assert api.get("/v1/snapshots")["data"] == []
    assert {each["name"] for each in api.items("/v1/templates")} == {"seed", "cold", "warm"}

    def pool_of(name):
        return next(pool for pool in api.get("/v1/pools")["pools"] if pool["template"] == name)

    for name, reference, token in [("cold", "cold:v1", ""), ("warm", "warm", "private")]:
        api.put("/v1/pools", {"template": reference, "size": 1})
        wait_until(lambda n=name: pool_of(n)["ready"], "the pool to fill")
        with Witness(api, api.create(template=reference).id) as copy:
            assert pool_of(name)["hits"] == 1
            api.put("/v1/pools", {"template": reference, "size": 0})
            assert (copy.read() if token else copy.read_after_boot()) == "prepared"
            assert copy.run("id -un; echo $TOKEN").text.split() == ["user", *token.split()]
            assert "example.com" not in json.dumps(api.get(f"{copy.path}/network-policy"))
            assert copy.get()["metadata"] == {}

    api.post("/admin/api/v1/templates", {"name": "next"})
    recipe = {"origin": {"from_template": {"base": "warm"}}}
    job = api.post("/admin/api/v1/templates/next/builds", {"recipe": recipe})["job_id"]
    failure = wait_until(
        lambda: api.get(f"/admin/api/v1/templates/next/builds/{job}")["error"], "the build to fail"
    )
    assert "was committed" in failure
    cli("template", "rm", "cold", "warm")
    wait_until(
        lambda: not list(daemon.state_dir.glob("pool/snapshots/snap_*")), "their files to go"
    )
