"""Organizations: their limits, and that none can see or touch another's things by any route."""

import hashlib
import json
import re
import uuid
from string import Template

import pytest

from support import Sandbox, host, images
from support.builds import TEMPLATES, build
from support.secrets import as_user, store_secret
from test_mcp import Session, find_id

# Enough for each route to get past the checks of its body, and on to its ids.
BODY = {
    "command": ["true"],
    "path": "/tmp/x",
    "port": 8000,
    "tag": "latest",
    "timeout": 60,
    "value": "new",
    "recipe": {"origin": {"from_template": {"base": "seed"}}, "steps": []},
}
# Parameters that name no thing of an organization's.
PLAIN = {"port": "8000", "tag": "latest", "rest": "x", "action": "x", "hash": "0" * 64}
PLAIN["service"] = "main"
# Which of the owner's things each other parameter of E2B's routes stands for.
E2B_PARAMETERS = {
    "id": "e2b_id",
    "template": "name",
    "build": "job_id",
    "secret": "secret",
    "volume": "volume",
}


def missing_like(text):
    return text[:-4] + ("0000" if text[-4:] != "0000" else "1111")


@pytest.fixture(scope="module")
def stranger(api):
    return as_user(api, organization=str(uuid.uuid4()), role="admin")


@pytest.fixture(scope="module")
def things(daemon, api, tmp_path_factory):
    """One thing of each kind in the first organization, by the name of its path parameter."""
    archive = images.Image([images.busybox_layer()], {}).save_oci(
        tmp_path_factory.mktemp("image") / "image.tar"
    )
    built = build(daemon, "tenancy-1234", "--from", archive)
    blob = uuid.uuid4().bytes
    digest = hashlib.sha256(blob).hexdigest()
    api.put(f"/admin/api/v1/blobs/{digest}", body=blob)
    e2b_id = api.post("/sandboxes", {"templateID": "base", "timeout": 3600})["sandboxID"]
    with Sandbox(api, next(api.items("/v1/sandboxes"))["id"]) as sandbox:
        checkpoint = sandbox.act("checkpoint")
        session = api.post(f"{sandbox.path}/process-sessions", {"command": ["sleep", "3600"]})
        process = api.post(f"{sandbox.path}/commands", {"command": ["true"], "detach": True})
        credential = store_secret(api, "TENANCY_1234")
        agent = Session(api, sandboxes=[sandbox.id])
        asked = agent.call("request_access", destination="a.example.com")[0]
        made = {
            "sandbox_id": sandbox.id,
            "e2b_id": e2b_id,
            "operation_id": checkpoint["id"],
            "snapshot_id": api.get(f"{sandbox.path}/snapshots")["data"][0]["id"],
            "session_id": session["id"],
            "process_id": process["process_id"],
            "credential_reference_id": credential["credential_reference_id"],
            "secret": credential["name"],
            "key_id": api.post("/v1/api-keys", {"name": "tenancy"})["id"],
            "organization_id": first_organization(api)["id"],
            "name": "tenancy-1234",
            "job_id": built["job_id"],
            "release_id": built["release_id"],
            "sha256": digest,
            "approval_id": find_id("apr_", asked),
            "volume": api.post("/v1/volumes", {"name": "tenancy"})["id"],
            "network": api.post("/v1/networks", {"name": "tenancy"})["id"],
            "node_id": (daemon.state_dir / "node-id").read_text().strip(),
        }
        yield made
        assert sandbox.get()["state"] == "running"
        api.delete(f"/v1/snapshots/{made['snapshot_id']}")
        api.delete(f"/v1/credentials/{made['credential_reference_id']}")
        api.delete(f"{TEMPLATES}/{made['name']}")
        api.delete(f"/v1/volumes/{made['volume']}")
        api.delete(f"/v1/networks/{made['network']}")


def first_organization(api):
    return next(each for each in api.items("/v1/organizations") if each["name"] == "default")


def assert_alike(ask, things, what):
    """`ask` gives an answer as text, for a table of ids. Returns the answer."""
    missing = {name: missing_like(value) for name, value in things.items()}
    foreign, absent = ask(things), ask(missing)
    for name, value in things.items():
        foreign = foreign.replace(value, missing[name])
    assert foreign == absent, what
    return foreign


def body_for(document, operation):
    """The part of BODY that a native route takes."""
    content = operation.get("requestBody", {}).get("content", {})
    schema = content.get("application/json", {}).get("schema", {})
    schema = document["components"]["schemas"].get(schema.get("$ref", "").split("/")[-1], schema)
    return {name: BODY[name] for name in schema.get("properties", ()) if name in BODY}


def answer(client, method, path, body=BODY):
    """The status and any JSON; for an operation, how it ended."""
    body = body if method in ("POST", "PUT", "PATCH") else None
    with client.open(method, path, body, headers={"X-Request-Id": "same"}) as response:
        is_json = response.headers.get_content_type() == "application/json"
        text = response.read().decode() if is_json else ""
    if response.status == 202:
        return "202 " + client.wait(json.loads(text), "failed")["terminal_error"]["message"]
    return f"{response.status} " + re.sub(r'"url":"[^"]*"', "", text)


def test_every_native_route(api, stranger, things):
    statuses, document = [], api.get("/openapi.json")
    for template, methods in document["paths"].items():
        for method in map(str.upper, methods.keys() - {"parameters"}):
            if not set(re.findall(r"{(\w+)}", template)) - PLAIN.keys():
                continue
            body = body_for(document, methods[method.lower()])

            def ask(ids, method=method, template=template, body=body):
                return answer(stranger, method, template.format(**ids, **PLAIN), body)

            said = assert_alike(ask, things, (method, template))
            statuses.append(int(said[:3]))
            assert statuses[-1] >= 400 or '"data":[]' in said, (method, template, said)
    assert statuses.count(404) > 60


def test_foreign_ids_under_a_sandbox_of_ones_own(api, stranger, things):
    document = api.get("/openapi.json")
    with stranger.create() as own:
        for template, methods in document["paths"].items():
            path = template.replace("{sandbox_id}", own.id)
            if path == template or not re.search("{(snapshot|session|process)_id}", path):
                continue
            for method in map(str.upper, methods.keys() - {"parameters"}):
                body = body_for(document, methods[method.lower()])

                def ask(ids, method=method, path=path, body=body):
                    return answer(stranger, method, path.format(**ids), body)

                said = assert_alike(ask, things, path)
                assert said.startswith("4"), (method, path, said)


def test_every_e2b_route(stranger, things):
    source = "".join(path.read_text() for path in (host.ROOT / "src/api/e2b").glob("*.c"))
    routes = re.findall(r'{"([A-Z]+)", "(/[^"]*{[^"]*)", \w+, ROLE_(?!NONE)', source)
    assert len(routes) > 20
    for method, template in routes:

        def ask(ids, method=method, template=template):
            values = {name: ids[thing] for name, thing in E2B_PARAMETERS.items()}
            return answer(stranger, method, template.format(**values, **PLAIN))

        said = assert_alike(ask, things, (method, template))
        assert int(said[:3]) >= 400 or '"present":false' in said, (method, template, said)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/sandboxes", '{"template": "$name"}'),
        ("/v1/sandboxes", '{"template": "$snapshot_id"}'),
        (
            "/v1/sandboxes",
            '{"template": "seed", "volume_mounts": [{"volume": "$volume", "path": "/a"}]}',
        ),
        ("/v1/volumes", '{"name": "stolen", "source": "$volume"}'),
        ("/sandboxes", '{"templateID": "$name"}'),
        ("/sandboxes", '{"templateID": "$snapshot_id"}'),
        ("/templates/tags", '{"target": "$name:latest", "tags": ["stolen"]}'),
        (
            "/v1/credentials",
            '{"name": "A", "value": "a", "allowed_hosts": ["a.example.com"], "scope": "sandbox",'
            ' "sandbox_id": "$sandbox_id"}',
        ),
    ],
)
def test_foreign_ids_in_a_body(stranger, things, path, body):
    def ask(ids):
        return answer(stranger, "POST", path, json.loads(Template(body).substitute(ids)))

    assert assert_alike(ask, things, path).startswith(("4", "202"))


def test_no_listing_shows_a_foreign_thing(api, things):
    stranger = as_user(api, organization=str(uuid.uuid4()), role="admin")
    paths = [
        path for path, methods in api.get("/openapi.json")["paths"].items() if "get" in methods
    ]
    paths += ["/sandboxes", "/v2/sandboxes", "/snapshots", "/templates", "/secrets"]
    paths += [f"/v1/audit?sandbox_id={things['sandbox_id']}"]
    shown = "".join(answer(stranger, "GET", path) for path in paths if "{" not in path)
    assert "seed" in shown
    assert not [name for name, value in things.items() if value in shown and name != "node_id"]


def test_every_mcp_tool(stranger, things):
    def greet(ids):
        greeting = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}
        settings = {"Space-Settings": json.dumps({"sandboxes": [ids["sandbox_id"]]})}
        return stranger.request("POST", "/mcp", greeting, headers=settings).body.decode()

    assert '"error"' in assert_alike(greet, things, "initialize")
    session = Session(stranger)
    for tool in session.send(id=1, method="tools/list").json["result"]["tools"]:

        def ask(ids, tool=tool):
            known = {"command": "true", "path": "/tmp/x", "content": "x", "port": 8000}
            known |= {"sandbox": ids["sandbox_id"], "id": ids["sandbox_id"]}
            known |= {"checkpoint": ids["snapshot_id"], "process_id": ids["process_id"]}
            known |= {"old_string": "x", "new_string": "y"}
            wanted = known.keys() & tool["inputSchema"]["properties"].keys()
            return session.call(tool["name"], fails=True, **{key: known[key] for key in wanted})[0]

        assert_alike(ask, things, tool["name"])
    session.close()


def test_quotas_are_each_organizations_own(cli, api):
    name = str(uuid.uuid4())
    cli("org", "add", name, "--max-sandboxes", "1", "--max-snapshots", "0")
    assert "already" in cli("org", "add", name, status=1).stderr
    tenant = api.with_token(
        cli("key", "add", "ci", "--org", name, "--role", "admin").stdout.strip()
    )
    with tenant.create() as sandbox:
        for path in ("/v1/sandboxes", f"{sandbox.path}:fork", f"{sandbox.path}:checkpoint"):
            refused = tenant.request("POST", path, {} if ":" in path else {"template": "seed"})
            assert (refused.status, refused.json["code"]) == (429, "quota_exceeded")
        (own,) = tenant.items("/v1/organizations")
        assert (own["name"], own["sandbox_count"], own["user_count"]) == (name, 1, 1)
        assert tenant.request("PATCH", f"/v1/organizations/{own['id']}", {}).status == 403
        assert tenant.request("POST", "/v1/organizations", {"name": "more"}).status == 403

        (own,) = json.loads(cli("org", "set", name, "--max-snapshots", "default", "--json").stdout)
        assert (own["max_sandboxes"], own["max_snapshots"]) == (1, None)
    assert first_organization(api)["max_sandboxes"] is None
    assert "number" in cli("org", "set", name, "--max-sandboxes", "many", status=1).stderr
    assert (
        api.request("PATCH", f"/v1/organizations/{own['id']}", {"max_sandboxes": -1}).status == 400
    )


def test_a_rate_limit_covers_every_api(cli, api):
    name = str(uuid.uuid4())
    cli("org", "add", name, "--requests-per-second", "1")
    tenant = as_user(api, organization=name)
    for method, path in (("GET", "/v1/sandboxes"), ("GET", "/sandboxes"), ("POST", "/mcp")):
        assert any(tenant.request(method, path).status == 429 for _ in range(100)), path
    api.get("/v1/sandboxes")
    host.wait_until(lambda: tenant.request("GET", "/v1/sandboxes").status == 200)


def test_keys_from_the_cli(cli, api):
    name = str(uuid.uuid4())
    viewer = api.with_token(
        cli("key", "add", name, "--role", "viewer", "--user", "ci").stdout.strip()
    )
    assert re.search(f"{name} +viewer +default +ci", cli("key", "ls").stdout)
    viewer.get("/v1/sandboxes")
    cli("key", "rm", name)
    assert viewer.request("GET", "/v1/sandboxes").status == 401
