"""Each route of the client that the newest Python SDK generates from E2B's OpenAPI document. Its
models refuse a reply that lacks a required field, or has an unknown value in an enumeration."""

import importlib
import inspect
import pkgutil
import re

import pytest

from support import wait_until
from support.e2b import Rest
from support.secrets import as_user

pytestmark = pytest.mark.slow

# No SDK or CLI calls these, or they are refused on purpose.
NOT_SERVED = {
    "GET /default-templates",
    "GET /sandboxes/metrics",
    "GET /templates/{template_id}",
    "GET /templates/{template_id}/builds/{build_id}/logs",
    "GET /templates/{template_id}/tags/count",
    "GET /templates/{template_id}/tags/exists",
    "GET /templates/{template_id}/tags/groups",
    "GET /templates/{template_id}/tags/{tag}/assignments",
    "GET /unstable/sandboxes/{sandbox_id}/record",
    "PATCH /templates/{template_id}",
    "PATCH /v2/templates/{template_id}",
}


def generated_routes():
    """From "METHOD /path" to the module that calls it."""
    import e2b.api.client.api as package

    routes = {}
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not found.ispkg:
            module = importlib.import_module(found.name)
            source = inspect.getsource(module._get_kwargs)
            method, path = re.search(r'"method": "(\w+)",\s*"url": f?"(.*?)"', source).groups()
            routes[f"{method.upper()} {path}"] = module
    return routes


class Caller:
    """Sends a request, and has the generated client read the reply. `names` fills in the path."""

    def __init__(self, rest):
        self.rest = rest
        self.routes = generated_routes()
        self.names = {}
        self.called = set()

    def __call__(self, route, body=None):
        import httpx
        from e2b.api.client import Client

        method, path = route.split()
        reply = self.rest(method, path.format(**self.names), body)
        assert reply.status < 300, (route, reply.body)
        assert reply.body != b"[]", f"an empty list shows nothing of {route}"
        client = Client(self.rest.api.url, raise_on_unexpected_status=True)
        response = httpx.Response(reply.status, content=reply.body)
        self.routes[route]._parse_response(client=client, response=response)
        self.called.add(route)
        return reply.json if reply.body else None

    def get_all(self, *paths):
        for path in paths:
            self(f"GET {path}")


def tour_sandboxes(call):
    one = "/sandboxes/{sandbox_id}"
    for route in ("POST /sandboxes", "POST /v2/sandboxes"):
        made = call(route, {"templateID": "base", "timeout": 3600})
        call.names["sandbox_id"] = made["sandboxID"]
        if "/v2" not in route:
            call(f"DELETE {one}")
    call(f"PUT {one}/network", {"denyOut": ["0.0.0.0/0"], "allowOut": ["a.example.com"]})
    call(f"POST {one}/timeout", {"timeout": 3600})
    call(f"POST {one}/refreshes", {})
    call(f"POST {one}/snapshots", {"name": "kept", "memory": False})
    (forked,) = call(f"POST {one}/fork", {"timeout": 3600})
    call.rest("DELETE", f"/sandboxes/{forked['sandbox']['sandboxID']}")
    call.get_all(one, "/sandboxes", "/v2/sandboxes", "/snapshots")
    call.get_all(f"{one}/metrics", f"{one}/logs", f"/v2{one}/logs")
    call(f"PUT {one}/paused-retention", {"pausedRetentionSeconds": 3600})
    call(f"POST {one}/pause", {})
    call.get_all(one, "/v2/sandboxes")
    for path in (f"{one}/resume", f"{one}/connect", f"/v2{one}/connect"):
        call(f"POST {path}", {"timeout": 3600})
    call(f"DELETE {one}")


def tour_templates(call):
    one = "/templates/{template_id}"
    build = one + "/builds/{build_id}"
    made = call("POST /v3/templates", {"name": "toured"})
    call.names |= {"template_id": "toured", "alias": "toured", "hash_": "0"}
    call.names["build_id"] = made["buildID"]
    call.get_all(f"{build}/status", one + "/files/{hash_}", "/templates", f"/v2{one}")
    call(f"POST /v2{build}", {"fromTemplate": "base"})
    call.get_all(f"{one}/builds")
    wait_until(lambda: call(f"GET {build}/status")["status"] == "ready", "the build")
    call("POST /templates/tags", {"target": "toured", "tags": ["v1"]})
    call.get_all("/templates", "/v2/templates", "/templates/aliases/{alias}")
    call.get_all(f"/v2{one}", f"{one}/builds", f"{one}/tags")
    call("DELETE /templates/tags", {"name": "toured", "tags": ["v1"]})
    call(f"DELETE {one}")


def tour_secrets(call):
    made = call("POST /secrets", {"name": "key", "value": "a-long-value"})
    call.names["secret_id"] = made["secretID"]
    call("POST /secrets/{secret_id}", {"value": "another-value"})
    call.get_all("/secrets", "/secrets/{secret_id}")
    call("DELETE /secrets/{secret_id}")


def tour_volumes(call):
    call.names["volume_id"] = call("POST /volumes", {"name": "data"})["volumeID"]
    call.get_all("/volumes", "/volumes/{volume_id}")
    call("DELETE /volumes/{volume_id}")


def test_the_generated_client_reads_every_reply(api):
    call = Caller(Rest(as_user(api, role="member", organization="e2b-replies")))
    for tour in (tour_sandboxes, tour_templates, tour_secrets, tour_volumes):
        tour(call)
    assert set(call.routes) - call.called == NOT_SERVED
