"""Secrets in a query or a form, and the tokens that a host gives for a secret."""

import base64
import json
import os
import signal
import ssl
import subprocess
import time
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from support import host, wait_until
from support.egress import request, status
from support.secrets import store_secret
from support.world import NAMESPACE

HOST, REGISTRY, REGISTRY_PORT = "api.example.com", "registry.example.com", 9460
SECRET = "sk-a/b+c&d=e"
ESCAPED = quote(SECRET, safe="")
FORM = "Content-Type: application/x-www-form-urlencoded"


@pytest.fixture(scope="module")
def cli(world_daemon):
    store_secret(world_daemon.api, "KEY", value=SECRET, allowed_hosts=[HOST, REGISTRY])
    return world_daemon.cli


@pytest.fixture
def give(probe, cli):
    def set_secrets(*texts):
        cli("update", "--reset-network", *(f"--secret={text}" for text in texts), probe.sandbox.id)

    return set_secrets


def post(probe, target, body, *headers):
    head = request(HOST, target, f"Content-Length: {len(body)}", *headers, method="POST")
    return probe.talk(HOST, 443, head + body.encode(), tls=True)


def assert_unlogged(probe, path):
    wait_until(lambda: probe.records(kind="inject", path=path))
    assert "sk-a" not in str(probe.records())


def test_a_secret_goes_into_the_query(probe, world, give):
    world.web.routes["/maps"] = lambda asked: asked.reply(302, b"", {"Location": asked.path})
    give(f"KEY@{HOST},query=key")
    answer = probe.https(HOST, "/maps?key=own&q=a%20b+c&%4Bey=own&flag")
    assert status(probe.http2(HOST, "/plain")) == 200
    targets = [seen.target for seen in world.web.requests]
    assert targets == [f"/maps?q=a%20b+c&flag&key={ESCAPED}", f"/plain?key={ESCAPED}"]
    assert "Authorization" not in world.web.requests[0].headers
    assert f"&key={'*' * len(ESCAPED)}\r\n".encode() in answer
    assert_unlogged(probe, "/maps")


def test_a_secret_goes_into_a_form(probe, world, give):
    forms = []
    world.web.routes["/form"] = lambda asked: (forms.append(asked.body()), asked.reply(200))
    give(f"KEY@{HOST}/form,form=client_secret")
    assert status(post(probe, "/form", "client_secret=own&a=%2F", f"{FORM}; charset=utf-8")) == 200
    assert status(probe.http2(HOST, "/form", FORM, method="POST", body=b"a=1")) == 200
    assert status(post(probe, "/form", "{}", "Content-Type: application/json")) == 200
    mixed = "Content-Type: text/plain, application/x-www-form-urlencoded"
    assert status(post(probe, "/form", "text", mixed)) == 200
    field = f"client_secret={ESCAPED}".encode()
    assert forms == [b"a=%2F&" + field, b"a=1&" + field, b"{}", b"text"]
    large = f"head -c 70000 /dev/zero | tr '\\0' a | curl -sd@- https://{HOST}/form"
    assert "the form is over 65536 bytes" in probe.sandbox.sh(large) and len(forms) == 4
    assert_unlogged(probe, "/form")


@pytest.mark.parametrize(
    "places", [{}, {"header_name": "a", "form_field": "b"}, {"query_parameter": "a&b"}]
)
def test_a_binding_needs_one_sound_place(probe, places):
    binding = {"credential_name": "KEY"} | places
    rule = {"rule_id": "r", "destination": {"exact_host": HOST}}
    policy = {
        "egress": {"default_action": "deny"},
        "network_credential_rules": [rule | {"credential_header_bindings": [binding]}],
    }
    change = {"network_policy": {"mode": "set", "policy": policy}}
    reply = probe.sandbox.api.request("PATCH", probe.sandbox.path, change)
    assert reply.status in (400, 422) and "query_parameter" in reply.json["message"]


def test_a_secret_for_a_form_needs_its_path(probe, cli):
    refused = cli("update", f"--secret=KEY@{HOST},form=client_secret", probe.sandbox.id, status=1)
    assert "NAME@HOST/PATH" in refused.stderr


def issue(token):
    return lambda asked: (asked.body(), asked.reply(200, b'{"access_token": "%s"}' % token))


def arrives(probe, world, token):
    assert status(probe.https(HOST, "/data", f"Authorization: Bearer {token}")) == 200
    return world.web.requests[-1].headers["Authorization"]


def test_a_token_that_was_traded_for_the_secret_is_kept(probe, world, give):
    world.web.routes["/oauth/token"] = issue(b"for-header")
    give(f"KEY@{HOST}")
    assert arrives(probe, world, "for-header") == f"Bearer {SECRET}"
    assert status(post(probe, "/oauth/token", "grant_type=client_credentials", FORM)) == 200
    assert arrives(probe, world, "for-header") == "Bearer for-header"

    world.web.routes["/oauth/token"] = issue(b"for-form")
    give(f"KEY@{HOST}/oauth,form=client_secret")
    assert status(post(probe, "/oauth/token", "client_id=a&client_secret=x", FORM)) == 200
    assert arrives(probe, world, "for-form") == "Bearer for-form"


def test_a_token_ends_with_its_secret(probe, world, give):
    """Its requests are outside the rule's path, and are no uses of the secret."""
    api, once = probe.sandbox.api, {"requests": 1, "per": "1h"}
    stored = store_secret(api, "BRIEF", rate_limit=once)
    world.web.routes["/oauth/token"] = issue(b"brief")
    give(f"BRIEF@{HOST}/oauth,form=client_secret")
    assert status(post(probe, "/oauth/token", "client_id=a", FORM)) == 200
    assert arrives(probe, world, "brief") == arrives(probe, world, "brief") == "Bearer brief"

    def answer():
        return probe.https(HOST, "/data", "Authorization: bearer  brief")

    api.delete(f"/v1/credentials/{stored['credential_reference_id']}")
    store_secret(api, "BRIEF")
    wait_until(lambda: status(answer()) == 403, "the token to be refused")
    assert b"given for the secret `BRIEF`" in answer()
    assert arrives(probe, world, "another") == "Bearer another"


def test_the_guests_own_token_cannot_pass_for_one(probe, world, give):
    for path in ("/files/token", "/oauth/token", "/notes"):
        world.web.routes[path] = issue(b"own")
    give(f"KEY@{HOST}")
    answers = [
        probe.https(HOST, "/files/token"),
        post(probe, "/notes", ""),
        post(probe, "/oauth/token", "grant_type=refresh_token&refresh_token=own", FORM),
        post(probe, "/oauth/token?password=own", ""),
        post(probe, "/oauth/token", '{"client_secret": "own"}', "Content-Type: application/json"),
    ]
    assert all(b'"own"' in answer for answer in answers)
    assert arrives(probe, world, "own") == f"Bearer {SECRET}"


@pytest.mark.long
def test_a_secret_in_use_is_renewed_ahead_and_stops_with_the_api(world_daemon, probe, world, give):
    """The api stops late in the first lease of 2 seconds, when the second has been granted."""
    arrivals = []
    world.web.routes["/tick"] = lambda asked: (arrivals.append(time.monotonic()), asked.reply(200))
    give(f"KEY@{HOST}")
    ticks = f"curl -s --rate 20/s 'https://{HOST}/tick?[1-200]'"
    api = world_daemon.child("api").pid
    with probe.sandbox.start(ticks) as stream:
        wait_until(lambda: arrivals, "the first request")
        time.sleep(max(0, arrivals[0] + 1.6 - time.monotonic()))
        os.kill(api, signal.SIGSTOP)
        try:
            time.sleep(3)
            last = arrivals[-1]
        finally:
            os.kill(api, signal.SIGCONT)
        stream.until("process_exited")
    assert 2.3 < last - arrivals[0] < 3.8


def signed_token(key, certificate):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    der = base64.b64encode(ssl.PEM_cert_to_DER_cert(certificate.read_text())).decode()
    claims = {"iss": "tests", "aud": "registry", "sub": "me", "exp": int(time.time()) + 3600}
    claims["access"] = [{"type": "registry", "name": "catalog", "actions": ["*"]}]
    parts = ({"typ": "JWT", "alg": "RS256", "x5c": [der]}, claims)
    text = b".".join(encode(json.dumps(part).encode()) for part in parts)
    sign = ["openssl", "dgst", "-sha256", "-sign", key]
    return (text + b"." + encode(subprocess.check_output(sign, input=text))).decode()


@pytest.fixture
def registry(world, tmp_path):
    """Debian's docker-registry, which takes only tokens. HOST gives one for the secret."""
    key, certificate, log = tmp_path / "key", tmp_path / "certificate", tmp_path / "log"
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=issuer"]
    host.run(*new, "-keyout", key, "-out", certificate)
    login = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()

    def authorize(asked):
        is_known = asked.headers["Authorization"] == login
        assert parse_qs(urlsplit(asked.path).query)["service"] == ["registry"]
        asked.reply(
            200, json.dumps({"token": is_known and signed_token(key, certificate)}).encode()
        )

    world.web.routes["/auth"] = authorize
    identity = {"certificate": f"{world.folder}/site.pem", "key": f"{world.folder}/site.key"}
    issuer = {"service": "registry", "issuer": "tests", "rootcertbundle": str(certificate)}
    config = {
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": f":{REGISTRY_PORT}", "tls": identity},
        "auth": {"token": {"realm": f"https://{HOST}/auth"} | issuer},
    }
    (tmp_path / "config.yml").write_text(json.dumps(config))
    serve = ["docker-registry", "serve", tmp_path / "config.yml"]
    command = ["nsenter", f"--net=/run/netns/{NAMESPACE}", *serve]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            wait_until(lambda: "listening on" in log.read_text(), "the registry")
            yield
        finally:
            server.terminate()


def test_a_registry_takes_the_token_that_its_realm_gave(probe, give, registry):
    give(f"KEY@{REGISTRY}:{REGISTRY_PORT},basic=me", f"KEY@{HOST},basic=me")
    challenge = probe.https(REGISTRY, "/v2/_catalog", port=REGISTRY_PORT)
    assert status(challenge) == 401 and f'realm="https://{HOST}/auth"'.encode() in challenge
    answer = probe.https(HOST, "/auth?service=registry&scope=registry:catalog:*")
    bearer = "Authorization: Bearer " + json.loads(answer.partition(b"\r\n\r\n")[2])["token"]
    listing = probe.http2(REGISTRY, "/v2/_catalog", bearer, port=REGISTRY_PORT)
    assert status(listing) == 200 and b"repositories" in listing
