"""The conventions of the management API, and what it says about a sandbox."""

import base64
import contextlib
import http.client
import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

MISSING = "01890000-0000-7000-8000-000000000000"
WAIT = {"Prefer": "respond-async, wait=120"}
# A create that is accepted, and then fails without the cost of a VM.
DOOMED = {"template": "no-such-template"}


def refusal(response):
    """The status, code and details of an error, whose envelope is checked."""
    error = response.json
    assert error["message"]
    assert error["request_id"] == response.headers["X-Request-Id"]
    assert error["retryable"] is False
    return response.status, error["code"], {d["key"]: d["value"] for d in error["details"]}


def new_key(api, **fields):
    return api.post("/v1/api-keys", {"name": "test"} | fields)


@pytest.fixture
def stranger(api):
    """An admin of a new organization."""
    key = new_key(api, organization=str(uuid.uuid4()), role="admin")
    return api.with_token(key["token"])


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/openapi.json"])
def test_service_routes_need_no_key(api, path):
    assert api.with_token(None).request("GET", path).status == 200
    head = api.with_token(None).request("HEAD", path)
    assert (head.status, head.body) == (200, b"")


def test_every_reference_in_the_description_resolves(api):
    response = api.request("GET", "/openapi.json")
    assert response.json["openapi"] == "3.1.0"
    references = set(re.findall(r'"\$ref":"#/components/(\w+)/(\w+)"', response.body.decode()))
    components = response.json["components"]
    assert references
    assert {(kind, name) for kind, name in references if name not in components[kind]} == set()


@pytest.mark.parametrize("token", [None, "e2b_" + "0" * 64])
def test_a_request_needs_a_valid_key(api, token):
    response = api.with_token(token).request("GET", "/v1/sandboxes")
    assert refusal(response) == (401, "unauthorized", {})


def test_request_ids(api):
    def answer(**headers):
        sent = {name.replace("_", "-"): value for name, value in headers.items()}
        return api.request("GET", "/v1/sandboxes", headers=sent).headers["X-Request-Id"]

    assert answer(x_request_id="mine.1:a", x_correlation_id="other") == "mine.1:a"
    assert answer(x_correlation_id="other") == "other"
    for unfit in ("a b", "x" * 129):
        assert re.fullmatch(r"req_[-0-9a-f]{36}", answer(x_request_id=unfit))


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/nothing", 404),
        ("PUT", "/v1/sandboxes", 405),
        ("GET", "/v1/sandboxes/bad", 400),
        ("GET", f"/v1/sandboxes/sbx_{MISSING}", 404),
        ("GET", f"/api/v1/sandboxes/sbx_{MISSING}", 404),
        ("POST", f"/v1/sandboxes/sbx_{MISSING}:pause", 404),
        ("POST", f"/v1/sandboxes/sbx_{MISSING}:delete", 400),
        ("POST", f"/v1/sandboxes/sbx_{MISSING}:enable_snapshots", 400),
        ("GET", f"/v1/operations/sbx_{MISSING}", 400),
        ("GET", f"/v1/operations/op_{MISSING}", 404),
        ("GET", f"/v1/snapshots/snap_{MISSING}", 404),
        ("GET", "/v1/sandboxes?limit=65536", 400),
        ("GET", "/v1/sandboxes?limit=-1", 400),
        ("GET", "/v1/sandboxes?cursor=pc1_a.b", 400),
        ("POST", "/auth/v1/sessions", 400),
    ],
)
def test_bad_targets(api, method, path, status):
    code = "not_found" if status == 404 else "invalid_request"
    assert refusal(api.request(method, path))[:2] == (status, code)


def test_data_plane_errors_are_nested(api):
    error = api.request("GET", "/v1/sessions/a/nothing").json["error"]
    assert (error["code"], error["retryable"]) == ("not_found", False)


@pytest.mark.parametrize(
    ("body", "kind", "status"),
    [
        (b'{"template": "seed"}', "text/plain", 415),
        (b"{", "application/json", 400),
        (b"", "application/json", 400),
        (b'{"template": "a", "template": "b"}', "application/json", 400),
        (b'{"template": "a", "name": "\\u0000"}', "application/json", 400),
        (b"[" * 100_000, "application/json", 400),
        (b"[]", "application/json", 422),
        (b" " * (2 * 2**20 + 1), "application/json", 413),
        (
            b'\xef\xbb\xbf{"template":\r\n"none"}',
            "Application/JSON; charset=utf-8",
            202,
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bodies(api, body, kind, status):
    response = api.request("POST", "/v1/sandboxes", body=body, headers={"Content-Type": kind})
    assert response.status == status


def entries(count, size=1):
    return {f"K{index:03}": "v" * size for index in range(count)}


@pytest.mark.parametrize(
    ("field", "at_limit", "past_limit"),
    [
        ("name", "é" * 128, "é" * 128 + "x"),
        ("env", entries(4096), entries(4097)),
        ("env", {"k" * 1022: ""}, {"k" * 1023: ""}),
        ("env", entries(1, 127 << 10), entries(1, (127 << 10) + 1)),
        ("env", entries(16, 65532), entries(16, 65533)),
        ("env", {"A": "="}, {"A=": ""}),
        ("metadata", entries(64), entries(65)),
        ("metadata", {"k" * 128: True}, {"k" * 129: True}),
        ("metadata", entries(1, 1024), entries(1, 1025)),
        ("metadata", entries(16, 1020), entries(16, 1021)),
        ("resources.vcpu", 1, 0),
        ("resources.vcpu", 32, 33),
        ("resources.memory_mib", 512, 511),
        ("resources.memory_mib", 65536, 65537),
        ("resources.disk_mib", 131072, 131073),
        ("idle_timeout", "1.5m", "1.5s"),
        ("template", "n" * 255, "n" * 256),
        ("volume_mounts", [], [{}] * 17),
    ],
    ids=lambda value: str(value)[:20],
)
def test_limits_of_a_create(api, field, at_limit, past_limit):
    def create(value):
        outer, _, inner = field.partition(".")
        body = DOOMED | {outer: {inner: value} if inner else value}
        return api.request("POST", "/v1/sandboxes", body, headers=WAIT)

    assert create(at_limit).status == 202
    assert refusal(create(past_limit)) == (400, "invalid_request", {"field": field})


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"template": None}, 422),
        ({"runtime": "docker"}, 422),
        ({"env": {"A": 1}}, 422),
        ({"metadata": {"a": 1.5}}, 422),
        ({"resources": {"vcpu": "2"}}, 422),
        ({"idle_timeout": "1m", "idle_action": "pause"}, 422),
        ({"idle_timeout": "1h30m"}, 400),
        ({"idle_action": "delete"}, 400),
        ({"idle_timeout": "1m", "auto_lifecycle": {}}, 400),
        ({"auto_lifecycle": {"condition_sets": {"mine": {}}}}, 400),
    ],
    ids=str,
)
def test_bad_creates(api, fields, status):
    response = api.request("POST", "/v1/sandboxes", DOOMED | fields)
    assert refusal(response)[:2] == (status, "invalid_request")


@pytest.mark.parametrize(
    ("fields", "code", "reason"),
    [
        (DOOMED, "not_found", None),
        ({"template": f"snap_{MISSING}"}, "not_found", None),
        ({"template": "seed:old"}, "failed_precondition", "template_release_not_found"),
        (
            {"template": "seed@sha256:" + "0" * 12},
            "failed_precondition",
            "template_release_not_found",
        ),
        ({"template": "seed", "runtime": "gv"}, "failed_precondition", None),
    ],
    ids=str,
)
def test_a_create_that_fails_leaves_no_sandbox(api, fields, code, reason):
    accepted = api.post("/v1/sandboxes", fields, headers=WAIT)
    operation = accepted["operation"]
    assert (operation["state"], operation["terminal_error_code"]) == ("failed", code)
    assert operation["result"] is None
    assert reason is None or operation["terminal_error"]["reason"] == reason
    assert api.request("GET", f"/v1/sandboxes/{accepted['sandbox_id']}").status == 404


@pytest.mark.parametrize("key", [None, "", "k" * 1025, "é"])
def test_a_write_needs_a_fit_idempotency_key(api, key):
    response = api.request("POST", "/v1/sandboxes", DOOMED, headers={"Idempotency-Key": key})
    assert refusal(response)[:2] == (400, "invalid_request")


def test_repeats_get_the_first_answer(api, stranger):
    headers = {"Idempotency-Key": str(uuid.uuid4())}

    def create(fields, client=api, path="/v1/sandboxes"):
        return client.request("POST", path, fields, headers=headers)

    assert create({"template": ""}).status == 400  # which does not use up the key
    body = DOOMED | {"name": "a"}
    with ThreadPoolExecutor(8) as pool:
        answers = {(r.status, r.body) for r in pool.map(create, [body] * 8)}
    reordered = create(dict(reversed(body.items())), path="/api/v1/sandboxes")
    assert answers == {(202, reordered.body)}
    assert refusal(create(DOOMED))[:2] == (409, "idempotency_conflict")
    assert create(body, stranger).json["sandbox_id"] != reordered.json["sandbox_id"]


def test_a_sandbox_from_create_to_delete(daemon, api, sandbox):
    secret = uuid.uuid4().hex
    metadata = {"text": "<é>", "number": 2**63 - 1, "flag": False}
    template = f"seed@{sandbox.get()['template_digest'][:19]}"
    fields = {"template": template, "name": "mine", "metadata": metadata, "env": {"TOKEN": secret}}
    accepted = api.post("/v1/sandboxes", fields | {"resources": {"memory_mib": 1024}}, headers=WAIT)
    operation, path = accepted["operation"], f"/v1/sandboxes/{accepted['sandbox_id']}"
    assert operation == api.get(f"/v1/operations/{accepted['operation_id']}")
    assert (operation["kind"], operation["result"]["state"]) == ("create_sandbox", "running")
    assert operation["created_at"] <= operation["started_at"] <= operation["completed_at"]
    assert operation["phases"]["performed"] > 0

    shown = api.get(path)
    assert next(api.items("/v1/sandboxes")) == shown
    assert (shown["name"], shown["metadata"], shown["template"]) == ("mine", metadata, "seed")
    assert shown["resources"] == {"vcpu": None, "memory_mib": 1024, "disk_mib": None}
    assert shown["shape"]["disk_mib"] == 8192
    assert shown["runtime"] in ("qemu", "firecracker")
    assert shown["accelerator"] in ("kvm", "tcg")
    assert [condition["status"] for condition in shown["conditions"]] == ["true", "true"]
    assert (shown["idle_timeout"], shown["idle_action"]) == ("21600s", "suspend")
    assert isinstance(base64.b64decode(api.get(f"{path}/console")["data_base64"]), bytes)

    stored = daemon.stored()
    assert accepted["sandbox_id"].encode() in stored
    assert secret.encode() not in stored + str(shown).encode()
    assert api.token.encode() not in stored

    once = WAIT | {"Idempotency-Key": str(uuid.uuid4())}
    deleted = api.delete(path, headers=once)
    assert deleted["operation"]["result"]["state"] == "deleted"
    assert api.request("GET", path).status == api.request("DELETE", path).status == 404
    assert api.delete(path, headers=once) == deleted
    assert api.request("DELETE", sandbox.path, headers=once).status == 409


def test_operation_events(api):
    path = f"/v1/operations/{api.post('/v1/sandboxes', DOOMED)['operation_id']}/events"
    events = list(api.events(path))
    assert [(event.id, event.type) for event in events] == [
        ("1", "operation.created"),
        ("2", "operation.claimed"),
        ("3", "operation.failed"),
    ]
    assert list(api.events(path, headers={"Last-Event-ID": "2"})) == events[2:]
    assert list(api.items(f"{path}?limit=2")) == [event.data for event in events]


def test_paging(stranger):
    made = [new_key(stranger)["id"] for _ in range(4)]
    first = stranger.get("/v1/api-keys?limit=3")
    new_key(stranger)
    second = stranger.get(f"/v1/api-keys?limit=2&cursor={first['next_cursor']}")
    assert [key["id"] for key in first["data"] + second["data"]][:4] == made[::-1]
    assert (len(second["data"]), second["next_cursor"]) == (2, None)
    assert len(stranger.get("/v1/api-keys?limit=0")["data"]) == 6
    assert stranger.request("GET", f"/v1/sandboxes?cursor={first['next_cursor']}").status == 400


def test_a_foreign_id_looks_like_a_missing_one(api, sandbox, stranger):
    ids = {
        "sandbox_id": sandbox.id,
        "operation_id": api.post("/v1/sandboxes", DOOMED)["operation_id"],
        "key_id": new_key(api)["id"],
    }
    tried = 0
    for template, methods in api.get("/openapi.json")["paths"].items():
        names = re.findall(r"{(\w+)}", template)
        if len(names) != 1 or names[0] not in ids:
            continue
        real = ids[names[0]]
        for method in map(str.upper, methods.keys() - {"parameters"}):
            body = {} if method in ("POST", "PATCH", "PUT") else None
            foreign, missing = (
                stranger.request(method, template.format(**{names[0]: target}), body)
                for target in (real, real[: -len(MISSING)] + MISSING)
            )
            assert foreign.status >= 400, (method, template)
            assert foreign.json["message"] == missing.json["message"], (method, template)
            tried += foreign.status == 404
    assert tried >= 20
    assert stranger.get("/v1/sandboxes")["data"] == []


def test_roles(api, sandbox):
    viewer, member, admin = (
        api.with_token(new_key(api, role=role)["token"]) for role in ("viewer", "member", "admin")
    )
    assert viewer.get(sandbox.path)["id"] == sandbox.id
    refused = [
        viewer.request("DELETE", sandbox.path),
        viewer.request("GET", f"{sandbox.path}/console"),
        member.request("GET", "/v1/api-keys"),
        admin.request("POST", "/v1/api-keys", {"name": "a", "role": "operator"}),
        admin.request("POST", "/v1/api-keys", {"name": "a", "organization": "other"}),
        admin.request("DELETE", f"/v1/api-keys/{new_key(api, role='operator')['id']}"),
    ]
    assert [response.status for response in refused] == [403] * len(refused)


def test_a_revoked_key_opens_nothing(stranger):
    (own,) = stranger.items("/v1/api-keys")
    assert "token" not in own
    assert stranger.request("DELETE", f"/v1/api-keys/{own['id']}").status == 409
    key = new_key(stranger, user="second")
    assert (key["user"], key["role"]) == ("second", "member")
    assert stranger.with_token(key["token"]).request("GET", "/v1/sandboxes").status == 200
    stranger.delete(f"/v1/api-keys/{key['id']}")
    assert stranger.with_token(key["token"]).request("GET", "/v1/sandboxes").status == 401


def test_a_revoked_key_hears_no_more_of_the_audit_log(api):
    key = api.post("/v1/api-keys", {"name": "listener", "role": "viewer"})
    last = api.get("/v1/audit?order=desc&limit=1")["data"][0]["sequence"]
    with api.with_token(key["token"]).events(f"/v1/audit?after={last}") as records:
        api.delete(f"/v1/api-keys/{key['id']}")
        with contextlib.suppress(http.client.IncompleteRead):
            # Records that were on their way may still come.
            for count, _ in enumerate(records):
                assert count < 50
                api.request("DELETE", f"/v1/api-keys/{key['id']}")


@pytest.mark.parametrize(
    ("member", "words"),
    [(b"[" * 64 + b"]" * 64, "over 64 deep"), (b"[" + b"{}," * 40000 + b"0]", "over 65536 values")],
    ids=["depth", "values"],
)
def test_json_has_limits_of_structure(api, member, words):
    for path in ("/v1/sandboxes", "/sandboxes", "/mcp"):
        headers = {"Content-Type": "application/json"}
        answer = api.request("POST", path, body=b'{"a":%s}' % member, headers=headers)
        assert answer.status == 400
        assert words in answer.body.decode()


def test_a_body_that_needs_no_key_is_small(api):
    assert (
        api.with_token(None).request("POST", "/v1/sign-ins", {"ticket": "t" * 4096}).status == 413
    )


def test_sandboxes_are_listed_by_state(api, sandbox, fresh_sandbox):
    def listed(state):
        return {item["id"]: item["state"] for item in api.items(f"/v1/sandboxes?limit=1&{state}")}

    fresh_sandbox.act("pause")
    paused = listed("state=paused")
    assert fresh_sandbox.id in paused and set(paused.values()) == {"paused"}
    assert {sandbox.id, fresh_sandbox.id} <= set(listed("state=running,paused"))
    for wrong in ("", "Paused", "paused,"):
        refusal = api.request("GET", f"/v1/sandboxes?state={wrong}")
        assert refusal.status == 400 and "`state`" in refusal.json["message"]
