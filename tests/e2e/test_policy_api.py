"""Network policies through the API and the CLI. What a gateway does with one is tested apart."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.api import Sandbox
from support.secrets import HOST, allowing, set_policy


@pytest.fixture(scope="module")
def daemon(make_module_daemon, world):
    ceiling = ("--egress-ceiling", f"*.example.com,pip,{HOST}:8080,b.example.com:8443")
    return make_module_daemon(*ceiling, "--egress-profile", "ours=p.example.com", env=world.env)


def allowed(sandbox):
    policy = sandbox.api.get(f"{sandbox.path}/network-policy")
    return [entry["domain"] for entry in policy["egress"]["allow"]]


def test_a_policy_is_read_changed_and_inherited(daemon):
    api = daemon.api
    with api.create() as sandbox:
        path = f"{sandbox.path}/network-policy"
        first = api.request("GET", path)
        assert first.json == {
            "version": "v1",
            "egress": {"default_action": "deny", "allow": [], "deny": []},
            "tls_interception": "on",
        }
        etag = first.headers["ETag"]
        assert re.fullmatch('"[0-9a-f]{32}"', etag)
        assert api.request("GET", path, headers={"If-None-Match": etag}).status == 304

        profiled = {"egress": {"default_action": "deny", "allow": [{"profile": "ours"}]}}
        change = {"network_policy": {"mode": "set", "policy": profiled}}
        api.wait(api.patch(sandbox.path, change, headers={"If-Match": etag}))
        assert allowed(sandbox) == ["p.example.com"]
        assert api.request("PATCH", sandbox.path, change, headers={"If-Match": etag}).status == 412

        snapshot = sandbox.act("checkpoint")["result"]["snapshot_id"]
        set_policy(sandbox, allowing("Later.Example.com."))
        (child,) = sandbox.act("fork", {"count": 1})["result"]["results"]
        with Sandbox(api, child["sandbox_id"]) as forked:
            assert allowed(forked) == ["later.example.com"]
        with api.create(template=snapshot) as restored:
            assert allowed(restored) == []
        assert api.get(f"{sandbox.path}/stats")["net_gateway_reachable"]

        api.wait(api.patch(sandbox.path, {"network_policy": {"mode": "inherit_template_default"}}))
        assert api.request("GET", path).headers["ETag"] == etag


@pytest.mark.parametrize(
    ("policy", "status", "cause"),
    [
        (allowing("example.org"), 403, "ceiling"),
        ({"egress": {"default_action": "allow"}}, 403, "ceiling"),
        ({"egress": {"default_action": "deny", "allow": [{"profile": "x"}]}}, 400, "no profile"),
        ({}, 422, "egress"),
    ],
)
def test_a_bad_policy_makes_no_sandbox(daemon, policy, status, cause):
    request = {"template": "seed", "network_policy": policy}
    reply = daemon.api.request("POST", "/v1/sandboxes", request)
    assert reply.status == status
    assert cause in reply.json["message"]


def test_run_takes_a_stored_secret_and_one_from_the_environment(world, daemon):
    cli = daemon.cli
    cli("secret", "add", "--host", HOST, "TOKEN", input="old")
    cli("secret", "rotate", "TOKEN", input="\ufeffs3cret-value\r\n\r\n")
    script = f"echo $TOKEN $LENT; curl -sS https://{HOST}/ https://b.example.com:8443/v1/x"
    secrets = [f"--secret=TOKEN@{HOST}", "--secret=LENT@b.example.com:8443/v1,header=X-Key"]
    done = cli("run", *secrets, "--", "sh", "-c", script, env={"LENT": "lent-value"})
    assert world.web.seen(HOST)[-1].headers["Authorization"] == "Bearer s3cret-value"
    assert world.web.seen("b.example.com")[-1].headers["X-Key"] == "lent-value"
    assert done.stdout.count("space-placeholder") == 2
    assert [item["name"] for item in json.loads(cli("secret", "ls", "--json").stdout)] == ["TOKEN"]

    for option, cause in [
        ("TOKEN@b.example.com", "not bound"),
        (f"NONE@{HOST}", "space secret add"),
        ("TOKEN", "NAME@HOST"),
        ("TOKEN@*.example.com", "one host"),
    ]:
        assert cause in cli("run", "--secret", option, "true", status=125).stderr
    assert "one line" in cli("secret", "add", "--host", HOST, "X", input="a\nb", status=1).stderr
    assert "--host" in cli("secret", "add", "X", input="a", status=1).stderr
    cli("secret", "rm", "TOKEN")
    assert cli("secret", "ls", "-q").stdout == ""


def test_a_failed_run_names_the_options_that_it_lacked(daemon):
    script = (
        f"curl -sf https://no.example.com/; a=$?; curl -sf http://{HOST}:8080/; exit $(($? + a))"
    )
    bare = daemon.cli("run", "curl", "-s", f"https://{HOST}", status=6)
    assert f"--allow {HOST}" in bare.stderr
    failed = daemon.cli("run", "--allow", HOST, "--", "sh", "-c", script, status=None)
    assert failed.returncode not in (0, 125)
    options = " ".join(re.findall(r"allow it with (.*)", failed.stderr)).split()
    assert options == ["--allow", "no.example.com", "--allow-read", f"{HOST}:8080"]
    assert not daemon.cli("run", *options, "--", "sh", "-c", script).stderr


def test_update_adds_to_a_policy(daemon):
    cli = daemon.cli
    with Sandbox(daemon.api, cli("create", "--allow", "pip").stdout.strip()) as sandbox:
        cli("update", "--allow", HOST, "--allow", HOST, sandbox.id)
        assert allowed(sandbox) == ["pypi.org", "files.pythonhosted.org", HOST]
        cli("update", "--reset-network", sandbox.id)
        assert allowed(sandbox) == []
        names = [f"{letter}.example.com" for letter in "abcdef"]
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(lambda name: cli("update", "--allow", name, sandbox.id), names))
        assert sorted(allowed(sandbox)) == names


def test_updates_at_once_lose_no_label(daemon):
    api = daemon.api
    with api.create() as sandbox:
        stale = {"If-Match": api.request("GET", sandbox.path).headers["ETag"]}
        options = [("--label", f"{letter}=1") for letter in "abcde"]
        options += [("--label", "f=1", "--allow", HOST), ("--allow", "b.example.com")]
        with ThreadPoolExecutor(len(options)) as pool:
            list(pool.map(lambda each: daemon.cli("update", *each, sandbox.id), options))
        assert api.request("PATCH", sandbox.path, {"metadata": {}}, headers=stale).status == 412
        assert sandbox.get()["metadata"] == dict.fromkeys("abcdef", "1")
        assert set(allowed(sandbox)) == {HOST, "b.example.com"}
