"""E2B's volumes, through its official SDKs."""

import io

import pytest

from support.e2b import Rest, node, pointed_at
from support.secrets import as_user

pytestmark = pytest.mark.slow

TOUR = """
import assert from "node:assert/strict";
import { Volume } from "e2b";
const volume = await Volume.create("from-node");
await volume.writeFile("/a/b.txt", "text", { force: true, mode: 0o600 });
assert.equal(await volume.readFile("/a/b.txt"), "text");
const [entry] = await (await Volume.connect(volume.volumeId)).list("/a");
assert.deepEqual([entry.path, entry.mode, entry.mtime > 0], ["/a/b.txt", 0o600, true]);
assert.equal(await volume.exists("/absent"), false);
assert.equal(await Volume.destroy(volume.volumeId), true);
assert.equal(await Volume.destroy(volume.volumeId), false);
"""


@pytest.fixture(scope="module")
def e2b(daemon):
    import e2b

    with pointed_at(daemon):
        yield e2b


@pytest.fixture
def volume(e2b):
    made = e2b.Volume.create("from-python")
    yield made
    assert e2b.Volume.destroy(made.volume_id)


def test_files(e2b, volume):
    assert volume.volume_id in [each.volume_id for each in e2b.Volume.list()]
    with pytest.raises(e2b.VolumeException, match="already"):
        e2b.Volume.create("from-python")
    with pytest.raises(e2b.NotFoundException):
        volume.write_file("/a/b/note", "text")
    volume.make_dir("/a/b", force=True, uid=5, mode=0o700)
    volume.write_file("/a/b/note", "text")
    with pytest.raises(e2b.VolumeException, match="File exists"):
        volume.write_file("/a/b/note", "other")
    data = bytes(range(256)) * 5000
    assert volume.write_file("/a/b/note", io.BytesIO(data), force=True).size == len(data)
    assert e2b.Volume.connect(volume.volume_id).read_file("/a/b/note", format="bytes") == data
    assert volume.update_metadata("/a/b/note", uid=1000, mode=0o640).mode == 0o640
    assert [
        (each.path, each.type.value, each.uid, each.mode) for each in volume.list("/a", depth=2)
    ] == [
        ("/a/b", "directory", 5, 0o700),
        ("/a/b/note", "file", 1000, 0o640),
    ]
    volume.remove("/a")
    assert not volume.exists("/a") and volume.list("/") == []


def test_a_mount(e2b, volume):
    volume.write_file("in", "from the API")
    with e2b.Sandbox.create(timeout=3600, volume_mounts={"/mnt/data": volume}) as box:
        assert box.get_info().volume_mounts == [{"name": "from-python", "path": "/mnt/data"}]
        box.commands.run("cd /mnt/data; echo ', and a command' >>in")
        box.files.write("/mnt/data/out", "from envd")
    assert volume.read_file("in") == "from the API, and a command\n"
    assert volume.read_file("out") == "from envd"


def test_javascript(e2b):
    node("--input-type=module", source=TOUR)


def test_a_token_opens_one_volume_while_its_key_lasts(api):
    key = api.post("/v1/api-keys", {"name": "volumes"})
    rest = Rest(api.with_token(key["token"]))
    one, other = (rest("POST", "/volumes", {"name": name}).json for name in ("one", "other"))
    assert one["domain"].endswith(".invalid")
    assert rest("GET", f"/volumes/{one['volumeID']}").json["domain"] == one["domain"]
    viewer = Rest(as_user(api, role="viewer"))
    assert viewer("GET", f"/volumes/{one['volumeID']}").status == 403

    def status(volume, token):
        return (
            api.with_token(token)
            .request("GET", f"/volumecontent/{volume['volumeID']}/dir?path=/")
            .status
        )

    assert status(one, one["token"]) == 200
    assert [status(other, token) for token in (one["token"], key["token"], None)] == [401] * 3
    api.delete(f"/v1/api-keys/{key['id']}")
    assert status(one, one["token"]) == 401
    for volume in (one, other):
        api.delete(f"/v1/volumes/{volume['volumeID']}")
