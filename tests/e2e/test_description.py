"""/openapi.json against real replies. conftest.py checks those that every other test gets."""

import json
from dataclasses import replace

from support.builds import TEMPLATES
from support.description import Description


def test_a_reply_that_differs_is_found(api, sandbox):
    description, real = Description(), api.request("GET", sandbox.path)
    description.check("GET", sandbox.path, real)
    assert not description.faults
    changed = json.dumps(real.json | {"id": 1}).encode()
    for wrong in (replace(real, body=changed), replace(real, status=201)):
        description.check("GET", f"/api{sandbox.path}?a=b", wrong)
    assert list(description.faults) == [
        "GET /v1/sandboxes/{sandbox_id} 200 $.id (type)",
        "GET /v1/sandboxes/{sandbox_id} 201",
    ]


def test_the_daemon_serves_the_description_that_is_checked(api):
    served, checked = api.get("/openapi.json"), Description().document
    assert (served["paths"], served["components"]) == (checked["paths"], checked["components"])


def test_replies_that_other_tests_get_only_through_the_cli(api, sandbox):
    description, template = Description(), f"{TEMPLATES}/described"
    for method, path, body in [
        ("POST", TEMPLATES, {"name": "described"}),
        ("PATCH", template, {"description": "text"}),
        ("GET", TEMPLATES, None),
        ("GET", template, None),
        ("GET", f"{template}/builds", None),
        ("DELETE", template, None),
        ("POST", "/admin/api/v1/build-cache:prune", None),
        ("GET", "/v1/network-profiles", None),
        ("GET", "/v1/snapshots", None),
        ("POST", f"{sandbox.path}/files:remove", {"path": "absent"}),
        ("POST", f"{sandbox.path}/ports/4321/open", {}),
        ("GET", f"{sandbox.path}/ports", None),
        ("POST", f"{sandbox.path}/ports/4321/close", None),
    ]:
        response = api.request(method, path, body)
        assert response.status < 300, (method, path, response.body)
        description.check(method, path, response)
    assert description.faults == {}
