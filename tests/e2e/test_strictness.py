"""The native API honours or refuses each field and query parameter, and names what it refuses."""

import re

import pytest

from support.description import Description
from support.e2b import Rest

NOTHING = "sbx_00000000-0000-7000-8000-000000000000"
DOOMED = {"template": "none"}


def refusal(response):
    error = response.json.get("error", response.json)
    details = error.get("details") or []
    field = {entry["key"]: entry["value"] for entry in details}.get("field")
    assert field and f"`{field}`" in error["message"], response.body
    return response.status, field


def test_every_route_refuses_what_it_does_not_take(api):
    """The ids name nothing, so a route that ignored the mistake would still do no harm."""
    checked = 0
    for route, item in Description().document["paths"].items():
        path = re.sub(r"{\w+}", NOTHING, route)
        for method in set(item) - {"parameters"} if "/proxy" not in route else ():
            response = api.request(method.upper(), f"{path}?surprise=1")
            assert refusal(response) == (400, "surprise"), (method, route)
            # Other routes take bytes, or JSON that is not the API's own.
            content = item[method].get("requestBody", {}).get("content", {"application/json": {}})
            body = content.get("application/json")
            if body is not None and body.get("schema", {}).keys() - {"description"} != {"type"}:
                response = api.request(method.upper(), path, {"surprise": 1})
                assert refusal(response) == (422, "surprise"), (method, route)
                checked += 1
    assert checked > 90


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"idle_timout": "1m"}, "idle_timout"),
        ({"idle_timout": None}, "idle_timout"),
        ({"resources": {"memory": 1024}}, "resources.memory"),
        ({"network_policy": {"tls_intercept": "on"}}, "network_policy.tls_intercept"),
        ({"auto_lifecycle": {"stages": [{}, {"after": "1h"}]}}, "auto_lifecycle.stages[1].after"),
        (
            {"auto_lifecycle": {"condition_sets": {"access_idle": {"source": "access"}}}},
            "auto_lifecycle.condition_sets.access_idle.source",
        ),
        ({"é" * 1000: 1}, "é" * 64),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_field_is_named_by_its_place(api, fields, place):
    assert refusal(api.request("POST", "/v1/sandboxes", DOOMED | fields)) == (422, place)


def test_a_known_field_is_refused_where_it_would_do_nothing(api, sandbox):
    def message(method, path, body):
        response = api.request(method, path, body)
        assert response.status == 400, response.body
        return response.json["message"]

    inherit = {"auto_lifecycle": {"mode": "inherit_template_default", "policy": {}}}
    assert "`policy`" in message("PATCH", sandbox.path, inherit)
    both = {"snapshot_name": "a", "snapshot_id": "b"}
    assert "not both" in message("POST", f"{sandbox.path}:rollback", both)
    clock = {"kind": "inactivity", "activity_source": "access", "max_guest_idle_extension": "1h"}
    policy = {"auto_lifecycle": {"condition_sets": {"access_idle": clock}}}
    assert "`max_guest_idle_extension`" in message("POST", "/v1/sandboxes", DOOMED | policy)


def test_queries(api):
    assert refusal(api.request("GET", "/v1/sandboxes?limit=1&limit=2")) == (400, "limit")
    assert refusal(api.request("GET", "/v1/sandboxes?%ff%zz")) == (400, "%ff%zz")
    assert refusal(api.request("GET", "/v1/sandboxes?%ff")) == (400, "\ufffd")
    stream = {"Accept": "text/event-stream"}
    assert refusal(api.request("GET", "/v1/audit?limit=1", headers=stream))[0] == 400
    assert api.request("GET", "/api/v1/sandboxes?&%6cimit=1&").status == 200


def test_what_clients_send_for_no_body(api, sandbox):
    def wake(body):
        return api.request("POST", f"{sandbox.path}:wake", body=body).status

    assert [wake(body) for body in (b"", b"{}", b"null", b"force=1")] == [202, 202, 202, 400]


def test_an_mcp_session_checks_its_settings(api):
    greeting = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}
    settings = {"Space-Settings": '{"create": {"resources": {"memory": 1024}}}'}
    assert b"`resources.memory`" in api.request("POST", "/mcp", greeting, headers=settings).body


def test_e2b_routes_stay_tolerant(api):
    rest = Rest(api)
    assert rest("GET", "/v2/sandboxes?surprise=1").status == 200
    with rest.sandbox(surprise=1):
        pass


def test_update_offers_only_what_can_be_changed(cli):
    text = cli("update", "--help").stdout
    assert "--cpus" in text and "--memory" in text and "--template" not in text
