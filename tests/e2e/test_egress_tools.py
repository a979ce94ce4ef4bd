"""Real tools read under rules that only read, and each one's write reaches no server."""

import gzip
import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from support import images, mirrors
from support.secrets import set_policy

pytestmark = pytest.mark.long
TOOLS = {"domain": "tools.example.com"}
READING = {"wildcard_domain": "*.example.com", "access": "read"}
GIT = "git -c user.name=a -c user.email=a@example.com"


def allowing(*allow):
    return {"egress": {"default_action": "deny", "allow": [TOOLS, *allow]}}


def installed(name):
    """Debian's, and not a wrapper of the developer's."""
    return Path(shutil.which(name, path="/usr/bin") or pytest.fail(f"{name} is not installed"))


@pytest.fixture
def guest(world, world_daemon):
    with world_daemon.api.create(network_policy=allowing(READING)) as made:
        yield made


def refused(world, guest, script):
    """What the tool said, once it has failed with only reads arriving."""
    world.forget()
    done = guest.run(script, user="root")
    assert done.exit_code != 0
    assert [seen.target for seen in world.web.requests if seen.method not in ("GET", "HEAD")] == []
    return (done.stdout + done.stderr).decode()


def serve_lfs(world, url, objects):
    def batch(asked):
        wanted = json.loads(asked.body())
        for item in wanted["objects"]:
            item["actions"] = {
                wanted["operation"]: {"href": f"{url}/info/lfs/objects/{item['oid']}"}
            }
        reply = json.dumps({"objects": wanted["objects"]}).encode()
        asked.reply(200, reply, {"Content-Type": "application/vnd.git-lfs+json"})

    def transfer(asked):
        oid = asked.path.rpartition("/")[2]
        if asked.command == "PUT":
            objects[oid] = asked.body()
        asked.reply(200, objects[oid] if asked.command == "GET" else b"")

    base = url.partition(".com")[2] + "/info/lfs"
    world.web.routes[f"{base}/"] = lambda asked: (asked.body(), asked.reply(404))
    world.web.routes[f"{base}/objects/"] = transfer
    world.web.routes[f"{base}/objects/batch"] = batch


def test_git_and_lfs(world, guest, tmp_path):
    url = mirrors.serve_git(world, tmp_path, None)
    repository, content = tmp_path / "private.git", b"hello from lfs"
    oid = hashlib.sha256(content).hexdigest()
    objects = {oid: content}
    serve_lfs(world, url, objects)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"
    (repository / "a.bin").write_text(pointer)
    (repository / ".gitattributes").write_text("*.bin filter=lfs -text\n")
    mirrors.git(repository, "add", ".")
    mirrors.git(repository, "commit", "-qm", "Add")
    for number in range(40):  # enough that git compresses its request
        mirrors.git(repository, "tag", "-am", "Tag", f"v{number}")
    mirrors.copy_programs(world, guest, [installed("git-lfs")])
    clone = f"git lfs install >/dev/null && git clone -q {url} && cat private/a.bin"
    assert guest.sh(clone) == content.decode()
    assert "gzip" in [seen.headers["Content-Encoding"] for seen in world.web.requests]

    guest.sh(f"cd private && echo new >b.bin && git add . && {GIT} commit -qm New")
    push = "cd private && git push origin HEAD:refs/heads/agent/a"
    assert "remote: space: the sandbox may not" in refused(world, guest, push)
    upload = "cd private && git -c lfs.locksverify=false lfs push origin HEAD"
    assert "the sandbox may not POST" in refused(world, guest, upload)

    rule = {"domain": "git.example.com", "push": {"repository": "git/private", "refs": ["agent/*"]}}
    set_policy(guest, allowing(rule))
    guest.sh(push)
    assert b"new\n" in objects.values() and mirrors.git(repository, "rev-parse", "agent/a")


def test_pip_and_uv_publish(world, guest):
    index = mirrors.serve_pip(world)
    guest.sh(f"pip download --disable-pip-version-check -i {index} greeting")
    mirrors.copy_programs(world, guest, [uv := Path(sys.executable).with_name("uv")])
    publish = f"{uv} publish -t x --publish-url https://pip.example.com/legacy/ greeting*.whl"
    assert "may not POST pip.example.com/legacy/" in " ".join(
        refused(world, guest, publish).split()
    )


def test_npm(world, guest):
    node, script = (Path(shutil.which(name)).resolve() for name in ("node", "npm"))
    mirrors.copy_programs(world, guest, [node], script.parents[1], Path("/usr/share/nodejs"))
    registry = mirrors.serve_npm(world)
    audit = "/npm/-/npm/v1/security/advisories/bulk"
    world.web.routes[audit] = lambda asked: (asked.body(), asked.reply(200, b"{}"))
    npm = f"{node} {script} --registry {registry} --no-update-notifier"
    about = json.dumps({"name": "mine", "version": "1.0.0"})
    guest.sh(f"mkdir mine && cd mine && echo '{about}' >package.json && {npm} install greeting")
    assert audit in [seen.target for seen in world.web.requests]
    publish = f"cd mine && {npm} --{registry.removeprefix('https:')}:_authToken=x publish"
    assert "E403" in refused(world, guest, publish)


def test_cargo(world, guest):
    manifest = '[package]\nname = "greeting"\nversion = "1.0.0"\n'
    files = {"Cargo.toml": manifest, "src/lib.rs": ""}
    packed = images.tar(*(images.file(f"greeting-1.0.0/{n}", text) for n, text in files.items()))
    crate = gzip.compress(packed)
    base = "https://cargo.example.com/cargo"
    entry = {"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}}
    served = {
        "/cargo/config.json": json.dumps({"dl": f"{base}/dl", "api": base}).encode(),
        "/cargo/gr/ee/greeting": json.dumps(
            entry | {"cksum": hashlib.sha256(crate).hexdigest()}
        ).encode(),
        "/cargo/dl/greeting/1.0.0/download": crate,
    }
    world.web.routes["/cargo/"] = lambda asked: asked.reply(404)
    mirrors.serve_files(world, served)
    mirrors.copy_programs(world, guest, [installed("cargo"), installed("rustc")])
    setup = f"export CARGO_REGISTRIES_OURS_INDEX=sparse+{base}/ CARGO_REGISTRIES_OURS_TOKEN=x"
    fetch = "cargo new --vcs none mine && cd mine && cargo add --registry ours greeting"
    guest.sh(f"{setup}; {fetch} && cargo fetch")
    assert guest.sh("ls ~/.cargo/registry/cache/*") == "greeting-1.0.0.crate"
    publish = f"{setup}; cd mine && cargo publish --registry ours --no-verify"
    assert "may not PUT cargo.example.com/cargo/api/v1/crates/new" in refused(world, guest, publish)


def test_gh_views_a_pull_request_and_cannot_create_one(world, guest):
    documents = []

    def graphql(asked):
        documents.append(json.loads(asked.body())["query"])
        pulls = {"pullRequest": {"number": 1, "title": "hello"}, "pullRequests": {"nodes": []}}
        about = {"id": "1", "name": "app", "owner": {"login": "acme"}, "viewerPermission": "WRITE"}
        about["defaultBranchRef"] = {"name": "main"}
        wanted = pulls if "pullRequest" in documents[-1] else about
        asked.reply(200, json.dumps({"data": {"repository": wanted}}).encode())

    world.web.routes["/api/graphql"] = graphql
    mirrors.copy_programs(world, guest, [installed("gh")])
    guest.sh("git init -q . && git remote add origin https://hub.example.com/acme/app")
    gh = "GH_HOST=hub.example.com GH_ENTERPRISE_TOKEN=x gh pr -R acme/app"
    assert guest.sh(f"{gh} view 1 --json title -q .title") == "hello"
    done = guest.run(f"{gh} create -t title -b body -B main -H other")
    assert done.exit_code != 0 and b"not plainly a GraphQL query" in done.stderr
    assert not any("mutation" in document for document in documents)
