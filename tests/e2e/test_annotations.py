"""What clients keep on the server: a sandbox's annotations, and a volume's metadata."""

import uuid


def test_annotations_are_sealed_and_kept_from_viewers(daemon, api, sandbox):
    path = f"{sandbox.path}/annotations"
    assert api.get(path) == {"annotations": {}}
    secret = uuid.uuid4().hex
    for document in ({"first": 1}, {"any": [{"json": secret}, 1.5, None], "large": "x" * 100000}):
        api.put(path, {"annotations": document})
        assert api.get(path) == {"annotations": document}
    assert secret.encode() not in daemon.stored()
    assert api.request("PUT", path, {"annotations": []}).status == 422

    viewer = api.post("/v1/api-keys", {"name": "annotations", "role": "viewer"})
    as_viewer = {"Authorization": f"Bearer {viewer['token']}"}
    assert api.request("GET", path, headers=as_viewer).status == 403
    api.put(path, {"annotations": {}})


def test_a_volume_has_metadata(api):
    path = f"/v1/volumes/{api.post('/v1/volumes', {'name': 'noted', 'metadata': {'a': 1}})['id']}"
    assert api.get(path)["metadata"] == {"a": 1}
    api.delete(path)
    refused = api.request("POST", "/v1/volumes", {"name": "noted", "metadata": {"a": "x" * 2000}})
    assert refused.status == 400
