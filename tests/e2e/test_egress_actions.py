"""Rules by action, in a real gateway: the ways round a rule, git, and changes of policy."""

import base64
import functools
import json
from dataclasses import dataclass

import pytest

from support import mirrors, wait_until
from support.egress import request, status
from support.secrets import rule, set_policy, store_secret

READ, PATHS, METHODS, GUARDED, KEYED, PUSH = (
    f"{name}.example.com" for name in ("read", "paths", "methods", "guarded", "keyed", "push")
)
POLICY = {
    "egress": {
        "default_action": "deny",
        "allow": [
            {"domain": READ, "access": "read", "ports": [80, 443, 7000]},
            {"domain": PATHS, "paths": ["/pub/**", "/v1/*/x"]},
            {"domain": METHODS, "methods": ["GET", "POST"]},
            {"domain": GUARDED},
            {"domain": KEYED},
            {"domain": PUSH, "push": {"repository": "acme/app"}},
        ],
        "deny": [
            {"domain": GUARDED, "paths": ["/admin/**"]},
            {"domain": GUARDED, "push": {"repository": "acme/app"}},
        ],
    },
    "network_credential_rules": [rule(KEYED, header_name="X-Api-Key", credential_name="KEY")],
}
JSON = "Content-Type: application/json"
ADVERT = "info/refs?service=git-receive-pack"
UPGRADE = ("Connection: Upgrade", "Upgrade: websocket")


@dataclass(frozen=True)
class Try:
    host: str
    line: str
    header: str = ""
    body: str = ""


# For each way: a request that passes, and then those that must not.
WAYS = {
    "method override": [
        Try(METHODS, "POST /", body="a=_method"),
        Try(METHODS, "POST /", "X-HTTP-Method-Override: DELETE"),
        Try(METHODS, "GET /", "X_HTTP_METHOD: put"),
        Try(READ, "GET /", "X-Method-Override: POST"),
        Try(READ, "GET /?a=b&%5Fmethod=DELETE"),
        Try(METHODS, "POST /", body="a=b&_method=DELETE"),
    ],
    "path spelling": [
        Try(PATHS, "GET /pub/./a%2bb"),
        *(Try(PATHS, f"GET /pub/{s}/key") for s in ("..", "%2e%2E", "..;", "a\\..\\..", "%252e.")),
        Try(PATHS, "GET /pub/%00"),
        Try(GUARDED, "GET //admin"),
        Try(GUARDED, "GET /%61dmin;x/a"),
    ],
    "escaped slash": [
        Try(PATHS, "GET /pub/@scope%2fname"),
        Try(PATHS, "GET /v1/a%2fb/x"),
        Try(GUARDED, "GET /admin%2Fa"),
    ],
    "alias": [
        Try(PUSH, f"GET /acme/app.git/{ADVERT}"),
        Try(PUSH, f"GET /repositories/1/{ADVERT}"),
        Try(GUARDED, "GET /ADMIN/"),
        Try(GUARDED, f"GET /Acme/App.git/{ADVERT}"),
    ],
    "repetition": [
        Try(READ, "POST /graphql", JSON, '{"query": "{a}"}'),
        Try(READ, "POST /graphql", JSON, '{"query": "mutation {a}", "query": "{a}"}'),
        Try(READ, "GET /a/info/refs?service=git-upload-pack&service=git-receive-pack"),
    ],
    "GET with a body": [
        Try(READ, "GET /"),
        Try(READ, "GET /", body="data"),
        Try(METHODS, "GET /", body="data"),
    ],
    "long head": [
        Try(READ, "GET /?" + "x" * 8000),
        Try(READ, "GET /?" + "x" * 8200),
        Try(READ, "GET /", "X-Data: " + "x" * 16400),
    ],
}
OWN = "own-credential"
OWN_CREDENTIALS = [
    Try(KEYED, f"GET /?a=b&access_token={OWN}&c", f"Authorization: Bearer {OWN}"),
    Try(KEYED, "GET /", f"Cookie: session={OWN}"),
    Try(KEYED, "GET /", f"X_Api_Key: {OWN}"),
    Try(KEYED, "GET /a/../b", f"X-Api-Key: {OWN}"),
]
TRIES = [each for tries in WAYS.values() for each in tries] + OWN_CREDENTIALS
MODES = [("https", "1.1"), ("http", "1.1"), ("https", "2")]
# The mock server does not speak this, so a request that passes the gateway fails behind it.
CLEAR_HTTP2 = ("http", "2")


def send_clear_http2(probe, each):
    """Its status. Nothing that the mock server can read arrives."""
    method, target = each.line.split(" ")
    headers = [each.header] if each.header else []
    options = {"method": method, "body": each.body.encode(), "tls": False, "port": 80}
    return status(probe.http2(each.host, target, *headers, **options)), None


def curl_options(number, each, scheme, version):
    method, target = each.line.split(" ")
    options = {
        "url": f"{scheme}://{each.host}/",
        "request": method,
        "request-target": target,
        "output": "/dev/null",
        "write-out": "%{http_code} %{http_version}\n",
        "user-agent": f"try-{number}",
        "header": each.header,
        "data-binary": each.body,
    }
    lines = [f"{name} = {json.dumps(value)}" for name, value in options.items() if value]
    return "\n".join([*lines, f"http{version}", "silent", ""])


@pytest.fixture(scope="module")
def outcomes(world, world_daemon, module_probe):
    """outcomes(scheme, version)[a Try]: its status, and what of it reached the server."""
    store_secret(world_daemon.api, "KEY", allowed_hosts=[KEYED])

    @functools.cache
    def run(scheme, version):
        set_policy(module_probe.sandbox, POLICY)
        world.forget()
        if (scheme, version) == CLEAR_HTTP2:
            return {each: send_clear_http2(module_probe, each) for each in TRIES}
        config = "next\n".join(curl_options(*each, scheme, version) for each in enumerate(TRIES))
        said = module_probe.sandbox.sh(["sh", "-c", 'printf %s "$1" | curl -K -', "-", config])
        codes, versions = zip(*map(str.split, said.splitlines()), strict=True)
        assert set(versions) == {version}
        seen = {each.headers["User-Agent"]: each for each in world.web.requests}
        return {each: (int(codes[i]), seen.get(f"try-{i}")) for i, each in enumerate(TRIES)}

    return run


@pytest.mark.parametrize(("scheme", "version"), [*MODES, CLEAR_HTTP2])
@pytest.mark.parametrize("way", WAYS)
def test_no_way_leads_round_a_rule(outcomes, way, scheme, version):
    found = outcomes(scheme, version)
    good, *bad = WAYS[way]
    code, seen = found[good]
    if (scheme, version) == CLEAR_HTTP2:
        assert code == 502
    else:
        assert (code, f"{seen.method} {seen.target}") == (200, good.line)
    assert [found[each] for each in bad] == [(403, None)] * len(bad)


@pytest.mark.parametrize(("scheme", "version"), MODES)
def test_the_guests_own_credential_does_not_go_where_a_secret_does(outcomes, scheme, version):
    arrived = [outcomes(scheme, version)[each][1] for each in OWN_CREDENTIALS]
    assert [OWN in f"{seen.target}{seen.headers}" for seen in arrived] == [False] * 4
    assert arrived[0].target == "/?a=b&c"
    assert ("X-Api-Key" in arrived[0].headers) == (scheme == "https")


def test_a_websocket_needs_its_own_permission(probe, world):
    set_policy(probe.sandbox, POLICY)
    for send in (probe.http, probe.https):
        assert [status(send(name, "/", *UPGRADE)) for name in (READ, METHODS)] == [403, 403]
    assert world.arrivals == []
    allow = [{"domain": METHODS, "methods": ["WEBSOCKET"]}]
    set_policy(probe.sandbox, {"egress": {"default_action": "deny", "allow": allow}})
    probe.talk(METHODS, 443, request(METHODS, "/", *UPGRADE), b"site", tls=True)
    assert world.web.requests[0].headers["Upgrade"] == "websocket"


def test_a_limited_host_is_never_relayed_as_bytes(probe, world):
    set_policy(probe.sandbox, POLICY)
    assert probe.talk(READ, 7000, b"SSH-2.0-client\r\n", b"\n") == b""
    assert probe.talk(READ, 7000, b"*1\r\n", b"\n", tls=True) == b""
    assert world.arrivals == []
    wait_until(lambda: probe.records(host=READ, reason="not_http"))
    api, exempt = probe.sandbox.api, {"tls_interception_exemptions": [{"domain": READ}]}
    refusal = api.request(
        "POST", "/v1/sandboxes", {"network_policy": POLICY | exempt, "template": "seed"}
    )
    assert refusal.status == 400 and "allow[0]" in refusal.json["message"]


def test_denied_and_writing_requests_are_recorded_with_method_and_path(probe):
    set_policy(probe.sandbox, POLICY)
    refusal = probe.https(READ, "/refused?q=private", method="PUT")
    assert f"allow it with --allow {READ}/refused".encode() in refusal
    assert status(probe.https(METHODS, "/written?q=private", method="POST")) == 200
    assert status(probe.https("no.example.com", "/nowhere?q=private", at=READ)) == 403
    for kind, method, path, action in [
        ("deny", "PUT", "/refused", "write"),
        ("allow", "POST", "/written", "write"),
        ("deny", "GET", "/nowhere", "read"),
    ]:
        assert probe.records(kind=kind, method=method, path=path, action=action)
    assert "private" not in repr(probe.records())


def test_a_change_of_policy_cuts_only_the_requests_that_it_forbids(probe, world):
    def echo_lines(asked):
        asked.body()
        asked.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nopen\n")
        asked.rfile.read(1)

    world.web.routes["/stream"] = world.web.routes["/graphql"] = echo_lines
    probe.set_policy(READ)
    query = b'{"query": "{a}"}'
    heads = [
        request(READ, "/stream"),
        request(READ, "/graphql", JSON, f"Content-Length: {len(query)}", method="POST") + query,
        request(READ, "/stream", method="POST"),
    ]
    numbers = [probe.connect(READ, 443, tls=True) for _ in heads]
    for number, head in zip(numbers, heads, strict=True):
        assert b"open" in probe.ask(number, head, b"open\n")
    set_policy(probe.sandbox, POLICY)
    probe.receive(numbers[2])
    stats = f"{probe.sandbox.path}/stats"
    wait_until(lambda: probe.sandbox.api.get(stats)["tcp_active_connections"] == 2)
    del world.web.routes["/stream"], world.web.routes["/graphql"]


@pytest.mark.slow
def test_git_pushes_only_to_the_refs_that_are_allowed(world, world_daemon, tmp_path):
    login = base64.b64encode(b"x-access-token:for-git").decode()
    url = mirrors.serve_git(world, tmp_path, f"Basic {login}")
    place = url.removeprefix("https://").removesuffix(".git")
    options = ("--secret=GIT@git.example.com,basic", "--allow-push", f"{place}:agent/*")
    made = world_daemon.cli("create", *options, env={"GIT": "for-git"}).stdout.strip()
    script = f"""git clone -q {url} && cd private && head -c 1500000 /dev/urandom >large &&
        git add . && git -c user.name=a -c user.email=a@example.com commit -qm Large"""

    def run(command, code):
        return world_daemon.cli("exec", made, "sh", "-c", command, status=code, timeout=300).stderr

    def refs():
        return mirrors.git(tmp_path / "private.git", "for-each-ref", "--format=%(refname)").split()

    run(script, 0)
    before = refs()
    world.forget()
    refusal = run("cd private; git push origin HEAD:refs/heads/agent/a HEAD:refs/heads/other", 1)
    assert "[remote rejected] HEAD -> other (space: the sandbox may not push" in refusal
    assert f"space update --allow-push {place}:other {made}" in refusal
    assert refs() == before
    assert {seen.headers["Content-Length"] for seen in world.web.requests} == {None, "4"}
    assert not any(seen.headers["Transfer-Encoding"] for seen in world.web.requests)
    run("cd private; git push -q origin HEAD:refs/heads/agent/a", 0)
    assert set(refs()) == {*before, "refs/heads/agent/a"}

    world_daemon.cli("update", "--disallow", "git.example.com", "--allow-read", place, made)
    refusal = run("cd private; git fetch && git push origin :agent/a", 128)
    assert "remote: space: the sandbox may not" in refusal and "refs/heads/agent/a" in refs()
    world_daemon.cli("rm", made)
