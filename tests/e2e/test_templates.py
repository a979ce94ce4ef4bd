"""Recipes, a build's network and its end, and the life of templates and releases."""

import base64
import json
import signal
import socket
import subprocess

import pytest

from support import Sandbox, host, images, wait_until
from support.builds import TEMPLATES, Disk, build, holds, refusal, write_tree
from support.e2b import Rest
from support.images import Image, file, tar
from support.secrets import HOST, database, injecting, store_secret


@pytest.fixture(scope="module")
def daemon(make_module_daemon, world):
    return make_module_daemon(env=world.env)


@pytest.fixture(scope="module")
def base(daemon, tmp_path_factory):
    """The template `base`, which is busybox. Returns its archive."""
    image = Image([images.busybox_layer()], {"Env": ["PATH=/bin", "INHERITED=yes"]})
    archive = image.save_oci(tmp_path_factory.mktemp("base") / "base.tar")
    build(daemon, "base", "--from", archive)
    return archive


def start_build(api, name, recipe, **fields):
    api.request("POST", TEMPLATES, {"name": name})
    job = api.post(f"{TEMPLATES}/{name}/builds", {"recipe": recipe} | fields)
    return f"{TEMPLATES}/{name}/builds/{job['job_id']}"


def outcome(api, path):
    return api.events(f"{path}/logs").until("build").data


def on_base(*steps):
    return {"origin": {"from_template": {"base": "base"}}, "steps": list(steps)}


def inline(dest, text):
    return {"copy": {"dest": dest, "inline_bytes_base64": base64.b64encode(text.encode()).decode()}}


@pytest.mark.slow
def test_a_build_that_waits_for_its_turn_can_be_canceled(make_daemon):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(host.TIMEOUT)
        registry = f"127.0.0.1:{silent.getsockname()[1]}"
        api = make_daemon("--build-concurrency=1", f"--private-registry=http://{registry}").api
        recipe = {"origin": {"from_image": {"reference": f"{registry}/image"}}, "steps": []}
        first = start_build(api, "first", recipe)
        with silent.accept()[0]:
            second = start_build(api, "second", recipe)
            api.post(f"{second}:cancel")
            assert "canceled" in outcome(api, second)["error"]
            assert api.get(first)["state"] == "running"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["interrupt", "crash"])
def test_a_build_that_is_cut_short_leaves_nothing(daemon, base, tmp_path, how):
    write_tree(tmp_path, {"Dockerfile": "FROM base\nRUN echo begun; sleep 1000\n"})
    with daemon.cli.start("template", "build", how, tmp_path, stderr=subprocess.PIPE) as cli:
        next(line for line in cli.stderr if line.strip() == b"begun")
        assert daemon.api.request("DELETE", f"{TEMPLATES}/{how}").status == 409
        if how == "crash":
            daemon.kill()
            daemon.start()
        else:
            cli.send_signal(signal.SIGINT)
        assert cli.wait(host.TIMEOUT) != 0
    (job,) = daemon.api.items(f"{TEMPLATES}/{how}/builds")
    ended = outcome(daemon.api, f"{TEMPLATES}/{how}/builds/{job['job_id']}")
    assert ended["state"] == "failed"
    assert ("restarted" if how == "crash" else "canceled") in ended["error"]
    assert daemon.api.get(f"/v1/templates/{how}")["variants"] == []
    wait_until(lambda: not daemon.sandboxes(), "the build's sandbox to go")


def test_a_sandbox_starts_with_the_service_warm_and_outlives_its_template(daemon, base, tmp_path):
    api = daemon.api
    write_tree(tmp_path, {"Dockerfile": "FROM base\nWORKDIR /www\n"})
    start = "echo $(cat /proc/sys/kernel/random/uuid) $OWN | tee index.html; exec httpd -f -p 8080"
    fetch = "wget -qO- 127.0.0.1:8080"
    arguments = ["warm", tmp_path, "--start", start, "--ready", fetch, "--memory", "512M"]
    built = build(daemon, *arguments)
    assert build(daemon, *arguments)["steps_run"] == 0
    assert api.get("/v1/snapshots")["data"] == []

    larger = api.post("/v1/sandboxes", {"template": "warm", "resources": {"memory_mib": 1024}})
    assert "512 MiB of memory" in api.wait(larger, "failed")["terminal_error"]["message"]

    elsewhere = api.post("/v1/sandboxes", {"template": "warm", "runtime": "gv"})
    assert "lacks the runtime" in api.wait(elsewhere, "failed")["terminal_error"]["message"]

    daemon.cli("template", "update", "warm", "--idle-timeout", "2h", "--allow", "a.example.com")
    with Sandbox(api, daemon.cli("create", "--template", "warm").stdout.strip()) as sandbox:
        assert sandbox.get()["idle_timeout"] == "7200s"
        assert "a.example.com" in json.dumps(api.get(f"{sandbox.path}/network-policy"))
        page = sandbox.sh(fetch)
        assert f"    {page}\n" in built["log"]
        with api.create(template="warm", env={"OWN": "mine"}) as other:
            assert other.sh(fetch).endswith(" mine")
            other.sh("killall -9 httpd")
            service = f"{other.path}/services/start"
            wait_until(lambda: api.get(service)["restarts"] == 1, "a restart")
        sandbox.act("suspend")
        disk = Disk(daemon, built)
        daemon.cli("template", "rm", "warm")
        daemon.cli("template", "prune")
        assert not disk.path.exists()
        sandbox.act("wake")
        assert sandbox.sh(fetch) == page
    snapshots = daemon.state_dir / "pool/snapshots"
    wait_until(lambda: not list(snapshots.glob("snap_*")), "the snapshot to go")


@pytest.mark.slow
def test_a_pool_fills_from_a_release_with_a_service(make_daemon, base):
    pooled = make_daemon("--warm-memory-percent=10", "--warm-min=0")
    fetch = "wget -qO- 127.0.0.1:8080"
    start = "echo up >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"
    build(pooled, "served", "--from", base, "--start", start, "--ready", fetch)
    pooled.cli("pool", "served", "1")

    def total(key):
        return sum(pool[key] for pool in pooled.api.get("/v1/pools")["pools"] if pool["size"])

    wait_until(lambda: total("ready"), "a warm sandbox")
    with pooled.api.create(template="served") as sandbox:
        assert (sandbox.sh(fetch), total("hits")) == ("up", 1)


@pytest.mark.slow
def test_a_start_command_that_fails_fails_the_build(daemon, base):
    recipe = on_base() | {"start_command": "echo no port; exit 9", "ready_command": "false"}
    ended = outcome(daemon.api, start_build(daemon.api, "cold", recipe))
    assert ended["error"] == "finalize: the start command exited with status 9"


@pytest.mark.slow
def test_commands_run_under_the_builds_network_policy(daemon, base, world, tmp_path):
    def fetching(*names):
        return "; ".join(f"wget -qO- {name}.example.com" for name in names) + "; true"

    dockerfile = f"FROM base\nRUN {fetching('open')}\nRUN --network=none {fetching('none')}\n"
    build(daemon, "online", write_tree(tmp_path, {"Dockerfile": dockerfile}), "--allow-all")
    write_tree(tmp_path, {"Dockerfile": "FROM base\nRUN wget -qO- unasked.example.com\n"})
    failed = daemon.cli("template", "build", "online", str(tmp_path), status=1)
    assert "denied unasked.example.com" in failed.stdout + failed.stderr
    write_tree(tmp_path, {"Dockerfile": f"FROM base\nRUN {fetching('listed', 'other')}\n"})
    built = build(daemon, "online", tmp_path, "--allow", "listed.example.com")
    names = ("open", "none", "unasked", "listed", "other")
    assert [name for name in names if world.web.seen(f"{name}.example.com")] == ["open", "listed"]
    assert daemon.api.get("/v1/templates/online")["network_policy"] is None
    # The gateway's root CA was in the build's sandbox, and is not in the release.
    assert not holds(Disk(daemon, built).path, b"BEGIN CERTIFICATE")

    # What succeeded in spite of a denial is not reused once the host is allowed.
    assert build(daemon, "online", tmp_path, "--allow", "listed.example.com")["steps_run"] == 0
    build(daemon, "online", tmp_path, "--allow", "other.example.com")
    assert world.web.seen("other.example.com")


@pytest.mark.long
def test_a_build_gets_a_personal_credential_only_under_its_own_rule(daemon, world, tmp_path):
    stored = store_secret(daemon.api, "PERSONAL", scope="user")
    fetch = f"curl -sS https://{HOST}/"

    def arrivals():
        seen = [request.headers["Authorization"] for request in world.web.seen(HOST)]
        world.forget()
        return seen

    def run(step, *options):
        write_tree(tmp_path, {"Dockerfile": f"FROM seed\nRUN {fetch} # {step}\n"})
        build(daemon, "aimed", tmp_path, *options)
        return arrivals()

    assert run(1, "--secret", f"PERSONAL@{HOST}") == [f"Bearer {stored['value']}"]
    daemon.api.patch(f"{TEMPLATES}/aimed", {"network_policy": injecting("PERSONAL")})
    assert run(2) == []


@pytest.mark.slow
def test_a_build_through_e2b_stays_under_the_ceiling(make_daemon, base, world, tmp_path):
    daemon = make_daemon("--egress-ceiling", "under.example.com", env=world.env)
    build(daemon, "base", "--from", base)
    shell = 'FROM base\nCOPY --chmod=755 <<"E" /bin/bash\n#!/bin/sh\nexec sh "$@"\nE\n'
    build(daemon, "with-bash", write_tree(tmp_path, {"Dockerfile": shell}))
    rest = Rest(daemon.api)
    job = rest("POST", "/v3/templates", {"name": "open"}).json["buildID"]
    fetch = "wget -qO- under.example.com; wget -qO- above.example.com; exit 3"
    steps = {"fromTemplate": "with-bash", "steps": [{"type": "RUN", "args": [fetch]}]}
    assert rest("POST", f"/v2/templates/open/builds/{job}", steps).status == 202
    assert "status 3" in outcome(daemon.api, f"{TEMPLATES}/open/builds/bld_{job}")["error"]
    assert world.web.seen("under.example.com")
    assert not world.web.seen("above.example.com")


def test_an_image_comes_from_a_public_registry_over_tls(daemon, world):
    image = Image([tar(file("a", "public"))])
    documents = {"manifests/3": image.manifest}
    documents |= {f"blobs/{images.digest(blob)}": blob for blob in (image.config, *image.packed)}
    for path, body in documents.items():
        world.web.routes[f"/v2/app/{path}"] = lambda request, body=body: request.reply(200, body)
    built = build(daemon, "public", "--from", "registry.example.com/app:3")
    assert Disk(daemon, built).read("/a") == "public"

    world.serve_web(9443, world.certify("stranger", ["example.com"], trusted=False))
    assert "certificate" in refusal(daemon, "public", "--from", "a.example.com:9443/app:3")

    # A public registry cannot send the daemon on to a private address.
    world.resolver.add("inner.example.com", world.PRIVATE_ADDRESS)
    inner = {"Location": "https://inner.example.com/v2/app/manifests/3"}
    world.web.routes["/v2/app/manifests/4"] = lambda request: request.reply(307, b"", inner)
    assert "private address" in refusal(daemon, "public", "--from", "registry.example.com/app:4")
    assert world.PRIVATE_ADDRESS not in dict(world.arrivals)


def test_recipes_blobs_and_logs(daemon, base):
    api = daemon.api
    blob = f"/admin/api/v1/blobs/{images.digest(b'uploaded')[7:]}"
    assert api.request("PUT", blob, body=b"other bytes").status == 400
    assert api.request("GET", blob).status == 404
    api.put(blob, body=b"uploaded")
    steps = [
        {"env": {"vars": {"PLAIN": "$NOT 'expanded'"}}},
        inline("/etc/$inline", "inline"),
        {"copy": {"dest": "/new/blob", "blob_sha256": blob[-64:]}},
    ]
    recipe = on_base(*steps) | {"metadata": {"description": "From a recipe"}}
    path = start_build(api, "recipe", recipe, publish_tags=["a", "b"])
    events = list(api.events(f"{path}/logs"))
    disk = Disk(daemon, events[-1].data)
    assert (disk.read("/etc/$inline"), disk.read("/new/blob")) == ("inline", "uploaded")
    assert api.get(path) == events[-1].data
    assert api.get(f"{path}/logs?offset=2")["lines"] == [event.data for event in events[2:-1]]
    assert api.request("POST", f"{path}:cancel").status == 409
    template = api.get("/v1/templates/recipe")
    assert template["description"] == "From a recipe"
    assert [variant["reference"] for variant in template["variants"]] == ["recipe:a", "recipe:b"]

    for bad in (
        on_base({"set_runtime": {}}),
        on_base() | {"x": 1},
        {"origin": {"from_scratch": {}}},
    ):
        assert api.request("POST", f"{TEMPLATES}/recipe/builds", {"recipe": bad}).status in (
            400,
            422,
        )


@pytest.mark.slow
def test_installers_get_their_arguments_and_browsers_serve_every_user(daemon, base):
    tools = """for name in apt-get npm playwright; do
        echo 'echo "$0 $* $(id -u) $PWD $PLAYWRIGHT_BROWSERS_PATH"' | sed '1i#!/bin/sh' >/bin/$name
        chmod +x /bin/$name
    done"""
    recipe = on_base(
        {"run": {"command": tools}},
        {"package_install": {"manager": "apt", "packages": ["a;b"], "extra_args": ["-q"]}},
        {"package_install": {"manager": "npm", "packages": ["c"]}},
        {"playwright_install": {"browsers": ["firefox"]}},
    )
    events = daemon.api.events(f"{start_build(daemon.api, 'tools', recipe)}/logs")
    assert {event.data.get("message", "").strip() for event in events} >= {
        "/bin/apt-get install -y -q a;b 0 /",
        "/bin/npm install c 0 /opt/npm",
        "/bin/playwright install --with-deps firefox 0 / /opt/ms-playwright",
    }


def test_tags_releases_and_organizations(daemon, base):
    api, cli = daemon.api, daemon.cli
    old, new = (
        outcome(api, start_build(api, "tagged", on_base(inline("/v", text)))) for text in "12"
    )
    pinned = f"tagged@{old['content_hash']}"

    def references():
        return [variant["reference"] for variant in api.get("/v1/templates/tagged")["variants"]]

    assert references() == ["tagged:latest", pinned]
    cli("template", "tag", pinned[:26], "stable")
    assert references() == ["tagged:latest", "tagged:stable"]
    assert "tagged:stable" in cli("template", "ls", "-q").stdout.split()
    cli("template", "rm", "tagged:stable", f"tagged@{new['content_hash']}")
    assert references() == [pinned]
    assert api.request("DELETE", f"{TEMPLATES}/seed").status == 403
    assert api.request("POST", TEMPLATES, {"name": "tagged"}).status == 409

    key = api.post("/v1/api-keys", {"name": "other", "organization": "other"})
    stranger = api.with_token(key["token"])
    assert [template["name"] for template in stranger.items("/v1/templates")] == ["seed"]
    release = f"/admin/api/v1/template-releases/{old['release_id']}"
    assert stranger.request("PUT", f"{release}/tag", {"tag": "x"}).status == 404
    assert stranger.request("GET", f"{TEMPLATES}/tagged/builds/{old['job_id']}/logs").status == 404
    copy = outcome(stranger, start_build(stranger, "copy", on_base()))
    assert "no such template" in copy["error"]


def test_old_steps_and_untagged_releases_are_collected(daemon, base):
    api = daemon.api
    old, new = (outcome(api, start_build(api, "aged", on_base(inline("/v", v)))) for v in "ab")
    old_disk, new_disk = Disk(daemon, old), Disk(daemon, new)
    with database(daemon) as store:
        store.execute("UPDATE build_files SET used_at = 1")
        store.execute("UPDATE releases SET used_at = 1 WHERE id IS NOT NULL")
    daemon.restart()

    def only_releases_remain():
        with database(daemon) as store:
            kept = {image[7:] for (image,) in store.execute("SELECT image FROM releases")}
        return {path.name for path in daemon.state_dir.glob("pool/images/*")} == kept

    wait_until(only_releases_remain, "the cache to go")
    (variant,) = api.get("/v1/templates/aged")["variants"]
    assert variant["content_hash"] == new["content_hash"]
    assert not old_disk.path.exists()
    assert new_disk.read("/v") == "b"
