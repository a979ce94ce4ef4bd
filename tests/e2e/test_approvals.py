"""Requests that wait for a person, and the help that people and agents get with policies."""

import json
import re

import pytest

from support import wait_until
from support.egress import request, status
from support.secrets import as_user, set_policy

NEW, KNOWN, BARRED = "new.example.com", "known.example.com", "barred.example.com"
ASKING = {
    "egress": {
        "default_action": "ask",
        "allow": [{"domain": KNOWN, "access": "read"}],
        "deny": [{"domain": BARRED}],
    }
}


@pytest.fixture(scope="module")
def world_daemon(world, make_module_daemon, tmp_path_factory):
    profiles = tmp_path_factory.mktemp("profiles") / "profiles.json"
    ours = [{"wildcard_domain": "*.example.org", "access": "read"}]
    profiles.write_bytes(b"\xef\xbb\xbf\r\n" + json.dumps({"ours": ours}).encode())
    flags = ("--egress-profile-file", profiles, "--egress-ceiling", "*.example.com,ours:rules")
    return make_module_daemon(*flags, env=world.env)


@pytest.fixture
def asking(probe):
    set_policy(probe.sandbox, ASKING)
    return probe


def begin(probe, name, target, method="GET"):
    number = probe.connect(name, 443, tls=True)
    probe.send(number, request(name, target, method=method))
    return number


def waiting(api, text):
    """The one approval that has this in its summary."""
    (found,) = wait_until(lambda: [a for a in api.items("/v1/approvals") if text in a["summary"]])
    return found


def test_an_approval_for_once_lets_one_request_through(asking, world, world_daemon):
    api, cli = world_daemon.api, world_daemon.cli
    with api.events("/v1/approvals") as events:
        events.until("synced")
        first = begin(asking, NEW, "/once?q=private", "POST")
        approval = next(events).data
        assert (approval["state"], approval["summary"]) == ("pending", f"POST {NEW}/once")
        assert cli("approvals", "-q").stdout.split() == [approval["id"]]
        assert world.arrivals == [] and not world.resolver.asked(NEW)
        path = f"/v1/approvals/{approval['id']}"
        assert as_user(api, role="viewer").request("POST", f"{path}:approve").status == 403
        stranger = as_user(api, role="admin", organization="strangers")
        assert stranger.request("POST", f"{path}:approve").status == 404
        cli("approve", approval["id"])
        assert next(events).data["state"] == "approved"
    assert status(asking.receive(first)) == 200
    assert asking.records(rule=f"approval:{approval['id']}", method="POST", path="/once")
    assert api.request("POST", f"{path}:reject").status == 409

    second = begin(asking, NEW, "/once", "POST")
    cli("reject", waiting(api, "/once")["id"])
    assert b"approval_rejected" in asking.receive(second)
    assert len(world.web.requests) == 1


def test_answers_for_the_sandboxs_life(asking, world, world_daemon):
    api, cli = world_daemon.api, world_daemon.cli
    follower = cli.start("approvals", "-f", "-q", text=True)
    try:
        numbers = [begin(asking, NEW, target) for target in ("/a", "/b")]
        ids = [follower.stdout.readline().strip() for _ in numbers]
    finally:
        follower.terminate()
        follower.communicate()
    cli("approve", "--always", ids[0])
    assert [status(asking.receive(number)) for number in numbers] == [200, 200]
    assert status(asking.https(NEW, "/c")) == 200
    policy = api.get(f"{asking.sandbox.path}/network-policy")
    assert policy["egress"]["allow"][-1] == {"domain": NEW, "access": "read"}

    number = begin(asking, NEW, "/never", "DELETE")
    cli("reject", "--always", waiting(api, "/never")["id"])
    assert status(asking.receive(number)) == 403
    assert status(asking.https(NEW, "/never", method="DELETE")) == 403
    assert list(api.items("/v1/approvals")) == []


@pytest.mark.parametrize(("method", "target", "body"), [("PUT", "//a", b""), ("GET", "/b", b"x")])
def test_no_rule_wider_than_its_request_is_approved(asking, world_daemon, method, target, body):
    api, number = world_daemon.api, asking.connect(NEW, 443, tls=True)
    asking.send(number, request(NEW, target, f"Content-Length: {len(body)}", method=method) + body)
    path = f"/v1/approvals/{waiting(api, f'{method} {NEW}{target}')['id']}:approve"
    refusal = api.request("POST", path, {"scope": "sandbox"})
    assert refusal.status == 400 and "approve it once" in refusal.json["message"]
    assert api.request("POST", path).status == 200
    assert status(asking.receive(number)) == 200


def test_nobody_is_asked_about_what_is_denied_or_over_the_ceiling(asking, world_daemon):
    assert b"rule deny:" in asking.https(BARRED, at=KNOWN)
    assert b"over_ceiling" in asking.https("a.example.org", method="POST")
    number = begin(asking, NEW, "/decided")
    waiting(world_daemon.api, "/decided")
    asking.set_policy(NEW)
    assert status(asking.receive(number)) == 200
    wait_until(lambda: not list(world_daemon.api.items("/v1/approvals")))


@pytest.mark.slow
def test_no_answer_in_time_is_a_denial(world, make_daemon):
    daemon = make_daemon("--approval-seconds", 1, env=world.env)
    world.forget()
    done = daemon.cli("run", "--ask", "curl", "-sf", f"https://{NEW}/late", status=22)
    assert f"GET {NEW}/late: allow it with --allow-read {NEW}" in done.stderr
    assert world.arrivals == [] and not world.resolver.asked(NEW)


@pytest.mark.slow
def test_a_request_waits_through_a_restart_of_the_daemon(asking, world_daemon):
    number = begin(asking, NEW, "/restart")
    approval = waiting(world_daemon.api, "/restart")
    world_daemon.restart()
    world_daemon.cli("approve", approval["id"])
    assert status(asking.receive(number)) == 200


def test_a_suggested_policy_covers_what_was_done_and_no_more(world_daemon, tmp_path):
    cli, file = world_daemon.cli, tmp_path / "policy.json"
    made = cli("create", "--allow", KNOWN, "--allow-read", NEW).stdout.strip()
    script = f"""curl -s https://{KNOWN}/a -: -sd x https://{KNOWN}/b -: -sXPUT https://{NEW}/c \\
        -: -sf https://unknown.example.com/"""
    said = cli("exec", made, "sh", "-c", script, status=6).stderr
    assert re.findall(f"allow it with space update (.*) {made}", said) == [
        f"--allow {NEW}/c",
        "--allow unknown.example.com",
    ]
    assert not cli("exec", made, "false", status=1).stderr
    file.write_text(cli("policy", "suggest", made).stdout)
    assert sorted(json.loads(file.read_text())["egress"]["allow"], key=json.dumps) == [
        {"domain": KNOWN, "access": "read"},
        {"domain": KNOWN, "methods": ["POST"], "paths": ["/b"]},
        {"domain": NEW, "methods": ["PUT"], "paths": ["/c"]},
        {"domain": "unknown.example.com", "access": "read"},
    ]
    cli("update", "--policy", file, made)
    assert "may not" not in cli("exec", made, "sh", "-c", script).stdout
    cli("rm", made)
    assert json.loads(cli("policy", "suggest", made).stdout)["egress"]["allow"]


def test_policy_check_gives_the_verdict_and_the_rule(world_daemon, tmp_path):
    cli, file = world_daemon.cli, tmp_path / "policy.json"
    allow = [{"profile": "ours:write"}, {"domain": KNOWN, "access": "read"}]
    text = json.dumps({"egress": {"default_action": "deny", "allow": allow}}, indent=2)
    file.write_text("\ufeff" + text.replace("\n", "\r\n\r\n"))

    def check(*words, code=1, **options):
        return cli("policy", "check", file, *words, status=code, **options).stdout

    assert check("get", f"https://{KNOWN}", code=0) == f"allowed (rule allow:{KNOWN} read)\n"
    assert "rule default_action:deny" in check("PUT", f"https://{KNOWN}/a")
    assert "over_ceiling" in check("PUT", "https://a.example.org/")
    assert "--data" in check("POST", f"https://{KNOWN}/graphql")
    check("POST", f"https://{KNOWN}/graphql", "-d", '{"query": "{a}"}', code=0)
    check("GET", f"https://{KNOWN}/", "-H", "X-HTTP-Method: PUT")

    file.write_text(text.replace("ours:write", "github"))
    check("GET", "https://github.com/", code=0, env={"SPACE_API_URL": "http://127.0.0.1:1"})
    for bad, cause in [
        (text.replace('"read"', '"all"'), f"{file}: allow[1]: `access` must be"),
        (text.replace('"deny",', '"deny"'), f"{file}: bad JSON at line 4"),
    ]:
        file.write_text(bad)
        assert cause in cli("policy", "check", file, "GET", "https://a.com/", status=2).stderr
        assert cause in cli("create", "--policy", file, status=1).stderr


def test_options_narrow_and_take_away(probe, world_daemon):
    def allowed(*options, code=0):
        done = world_daemon.cli("update", *options, probe.sandbox.id, status=code, env={"T": "t"})
        policy = world_daemon.api.get(f"{probe.sandbox.path}/network-policy")
        return done.stderr if code else policy["egress"]["allow"]

    ours = {"wildcard_domain": "*.example.org", "access": "read"}
    read = {"domain": NEW, "access": "read", "paths": ["/a/**"]}
    assert allowed("--reset-network", "--allow=ours", "--secret=T@a.example.org") == [ours]
    assert "allows that too" in allowed("--disallow", "a.example.org", code=1)
    assert "ceiling" in allowed("--allow", "ours:write", code=1)
    assert allowed("--disallow=ours", f"--allow-read={NEW}/a", f"--allow={KNOWN}") == [
        {"domain": KNOWN},
        read,
    ]
    assert allowed("--disallow", KNOWN) == [read]
    assert "does not allow" in allowed("--disallow", KNOWN, code=1)
    assert "limit nothing" in allowed("--allow-all", "--allow-read", NEW, code=1)
    assert "HOST/REPOSITORY" in allowed("--allow-push", NEW, code=1)
