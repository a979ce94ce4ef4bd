"""Templates from images: registries, archives, layers, and images that are not well made."""

import base64
import contextlib
import gzip
import http.server
import json
import random
import re
import subprocess
import tarfile
import threading
import time
import unicodedata

import pytest

from support import host, images
from support.builds import TEMPLATES, Disk, build, check_filesystem, holds, refusal, write_tree
from support.images import Image, Registry, file, folder, hard_link, symlink, tar


@pytest.fixture(scope="module")
def locked_registry(tmp_path_factory):
    with contextlib.closing(Registry(tmp_path_factory.mktemp("locked"), True)) as opened:
        yield opened


class Scripted(http.server.BaseHTTPRequestHandler):
    """Answers with server.answer(path, authorization), and records both."""

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        self.server.range = self.headers["Range"]
        status, headers, body = self.server.answer(*self.server.seen[-1])
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def mocks():
    """A scripted registry that the daemon is told of, a server that it is not, and a mirror."""
    servers = [http.server.ThreadingHTTPServer(("127.0.0.1", 0), Scripted) for _ in range(3)]
    for server in servers:
        server.answer = lambda *_: (404, {}, b"")
        server.seen, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
    yield servers
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="module")
def daemon(make_module_daemon, registry, locked_registry, mocks):
    known = ",".join(f"http://{each.address}" for each in (registry, locked_registry, mocks[0]))
    mirror = f"{registry.address}=http://mirror:word@{mocks[2].address}/cached"
    return make_module_daemon("--private-registry", known, "--registry-mirror", mirror)


def test_busybox_runs_with_its_settings_and_the_shape_asked_for(daemon, registry):
    settings = {"Env": ["GREETING=a=b c"], "User": "app:staff", "WorkingDir": "/srv/new"}
    other = Image([tar(file("wrong"))], architecture="arm64")
    reference = registry.push("team/busybox", other, Image([images.busybox_layer()], settings))
    built = build(daemon, "busybox:v1", "--from", reference)

    resources = {"vcpu": 1, "memory_mib": 512, "disk_mib": 256}
    with daemon.api.create(template="busybox:v1", resources=resources) as sandbox:
        said = sandbox.run('echo "$GREETING" $(id -u):$(id -g) $PWD; cat /sys/block/vd?/size').text
        assert said.startswith("a=b c 1200:50 /srv/new\n")
        assert str(256 * 2048) in said.split()
        assert sandbox.get()["template_digest"] == built["content_hash"]

    small = {"template": "busybox:v1", "resources": {"disk_mib": 64}}
    failed = daemon.api.wait(daemon.api.post("/v1/sandboxes", small), "failed")
    assert "at least 128 MiB" in failed["terminal_error"]["message"]

    again = build(daemon, "busybox:v1", "--from", reference)
    assert again["content_hash"] == built["content_hash"]
    assert "layer" not in again["log"]


def test_run_builds_an_image_of_one_static_binary_on_first_use(daemon, registry):
    image = Image([tar(file("echo", images.BUSYBOX.read_bytes(), 0o755))], {"User": "4242"})
    command = ["run", "--image", registry.push("static", image), "/echo", "hello"]
    first, second = daemon.cli(*command), daemon.cli(*command)
    assert first.stdout == second.stdout == "hello\n"
    assert "pulling" in first.stderr
    assert second.stderr == ""


def test_layers_apply_in_order_with_whiteouts(daemon, tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    lower = tar(
        *(
            file(name, "old")
            for name in ("gone", "tree/a/b", "opaque/old", "opaque/sub/old", "swap")
        ),
        file("was-folder/x"),
        *(file(f"many/old-{number}") for number in range(500)),
        file("linked", "shared"),
        hard_link("link", "linked"),
        file("renamed", "moved"),
        folder("usr/lib"),
        symlink("lib", "usr/lib"),
    )
    upper = tar(
        *(file(name) for name in (".wh.gone", ".wh.tree", ".wh.linked", ".wh.never-there")),
        file("opaque/sub/new"),
        file("opaque/.wh..wh..opq"),
        file("opaque/later"),
        hard_link("usr/moved", "renamed"),
        file(".wh.renamed"),
        folder("swap", 0o2750, uid=70000, gid=70001),
        file("was-folder", "now a file", 0o4755, pax_headers={"SCHILY.xattr.user.note": "kept"}),
        file("lib/through-link"),
        file(f"names/{decomposed}"),
        symlink("names/long", "x" * 200),
        file("names/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        *(file(f"many/file-number-{number}", "x") for number in range(1000)),
        *(file(f"many/.wh.old-{number}") for number in range(500)),
        file("holes", bytes(1 << 20) + b"end"),
    )
    archive = Image([lower, upper, tar()]).save_oci(tmp_path / "image.tar")
    disk = Disk(daemon, build(daemon, "layers", "--from", archive))

    root = disk.ls("/")
    assert sorted(root) == [
        "holes",
        "lib",
        "link",
        "many",
        "names",
        "opaque",
        "swap",
        "usr",
        "was-folder",
    ]
    assert (root["swap"], root["was-folder"]) == ("42750 70000:70001", "104755 0:0")
    assert sorted(disk.ls("/opaque")) == ["later", "sub"]
    assert list(disk.ls("/opaque/sub")) == ["new"]
    assert list(disk.ls("/usr/lib")) == ["through-link"]
    assert disk.read("/link") == "shared"
    assert disk.read("/usr/moved") == "moved"
    assert disk.read("/holes") == "\0" * (1 << 20) + "end"
    assert decomposed in disk.ls("/names")
    assert "01:03" in disk.ask("stat /names/null")
    assert "kept" in disk.ask("ea_list /was-folder")
    assert len(disk.ls("/many")) == 1000
    for path in daemon.state_dir.glob("pool/images/*/disk"):
        check_filesystem(path)


def test_a_compressed_docker_archive_with_linked_layers(daemon, tmp_path):
    image = Image([tar(file("a", "one"))])
    entry = {"Config": "c.json", "Layers": ["1/layer.tar", "2/layer.tar"]}
    listing = [entry | {"RepoTags": ["one:v1"]}, entry | {"RepoTags": ["two:v1"], "Layers": []}]
    saved = tar(
        file("1/layer.tar", image.layers[0]),
        symlink("2/layer.tar", "../1/layer.tar"),
        file("c.json", image.config),
        file("manifest.json", json.dumps(listing)),
    )
    (tmp_path / "saved.tgz").write_bytes(gzip.compress(saved))
    reference = f"docker-archive:{tmp_path}/saved.tgz"
    assert "several images" in refusal(daemon, "saved", "--from", reference)
    assert Disk(daemon, build(daemon, "saved", "--from", f"{reference}:one:v1")).read("/a") == "one"
    assert "index.json is missing" in refusal(
        daemon, "saved", "--from", f"oci-archive:{tmp_path}/saved.tgz"
    )


def test_an_archive_cannot_fill_the_temporary_folder(daemon, tmp_path):
    def complaint(packed):
        (tmp_path / "bomb").write_bytes(gzip.compress(packed))
        reference = f"oci-archive:{tmp_path}/bomb"
        return refusal(daemon, "bad", "--from", reference, env={"TMPDIR": str(small)})

    small = tmp_path / "small"
    small.mkdir()
    huge = tarfile.TarInfo("huge")
    huge.size = 65 << 30
    host.run("mount", "-t", "tmpfs", "-o", "size=4M", "tmpfs", small)
    try:
        assert "over 64 GiB" in complaint(huge.tobuf() + bytes(1024))
        members = [file(name, bytes(1 << 20)) for name in "abcd"]
        assert "would fill the temporary folder" in complaint(tar(*members))
        assert "index.json is missing" in complaint(tar(*members[:3]))
    finally:
        host.run("umount", small)


def test_paths_in_a_layer_stay_inside_the_image(daemon, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    layer = tar(
        file(f"../../../../..{outside}/dots"),
        symlink("door", str(outside)),
        file("door/through"),
        symlink("up", "../../.."),
        file("up/top"),
    )
    disk = Disk(daemon, build(daemon, "paths", "--from", Image([layer]).save_oci(tmp_path / "i")))
    assert sorted(disk.ls(str(outside))) == ["dots", "through"]
    assert "top" in disk.ls("/")
    assert not list(outside.iterdir())


@pytest.mark.parametrize(
    ("make_layer", "cause"),
    [
        (lambda: tar(file("big", bytes(140 << 20))), "do not fit"),
        (lambda: tar(*(file(f"{n // 100}/{n}") for n in range(9000))), "too many files"),
        (lambda: tar(symlink("loop", "loop"), file("loop/x")), "too many levels"),
        (lambda: tar(hard_link("link", "/missing")), "not a file"),
        (lambda: tar(file("a/b"), file("a/.wh..")), "names no file"),
        (lambda: tar(file("cut", bytes(9000)))[:4000], "cannot read the tar archive"),
        (lambda: b"This is text. " * 100, "tar archive"),
    ],
)
def test_a_bad_layer_is_refused_and_publishes_nothing(daemon, tmp_path, make_layer, cause):
    archive = Image([make_layer()]).save_oci(tmp_path / "image.tar")
    assert cause in refusal(daemon, "bad", "--from", archive, "--disk", "128M")
    assert daemon.api.get("/v1/templates/bad")["variants"] == []


def test_missing_and_foreign_images_are_named_as_such(daemon, registry):
    assert "no such image" in refusal(daemon, "bad", "--from", f"{registry.address}/absent")
    foreign = registry.push("foreign", Image([tar(file("a"))], architecture="arm64"))
    assert "linux/arm64" in refusal(daemon, "bad", "--from", foreign)


def config_of(daemon, name):
    return daemon.api.get(f"/v1/templates/{name}")["variants"][0]["config"]


def test_an_images_command_is_kept_and_a_dockerfile_changes_it(daemon, registry, tmp_path):
    settings = {
        "Entrypoint": ["/init"],
        "Cmd": ["serve"],
        "Healthcheck": {"Test": ["CMD", "probe"], "Interval": 2 * 10**9, "Retries": 5},
        "ExposedPorts": {"80": {}},
        "Volumes": {"/data": {}},
        "StopSignal": "SIGQUIT",
        "Labels": {"kept": "1", "changed": "1"},
    }
    build(daemon, "told", "--from", registry.push("told", Image([tar(file("a"))], settings)))
    assert config_of(daemon, "told") == {
        "entrypoint": ["/init"],
        "cmd": ["serve"],
        "health_check": {"test": ["CMD", "probe"], "interval_ms": 2000, "retries": 5},
        "exposed_ports": ["80/tcp"],
        "volumes": ["/data"],
        "stop_signal": "SIGQUIT",
        "labels": {"kept": "1", "changed": "1"},
    }

    (tmp_path / "Dockerfile").write_text("""\
FROM told
ARG PORTS="53/UDP 80-81" TOKEN=hidden
ENTRYPOINT exec run $HOME
HEALTHCHECK --start-period=1m30s --timeout=500ms CMD probe || exit 1
EXPOSE $PORTS
VOLUME ["/logs"]
STOPSIGNAL 9
LABEL changed="a b"
""")
    build(daemon, "retold", tmp_path)
    check = {"test": ["CMD-SHELL", "probe || exit 1"], "start_period_ms": 90000, "timeout_ms": 500}
    assert config_of(daemon, "retold") == {
        "entrypoint": ["/bin/sh", "-c", "exec run $HOME"],
        "health_check": check,
        "exposed_ports": ["80/tcp", "53/udp", "81/tcp"],
        "volumes": ["/data", "/logs"],
        "stop_signal": "9",
        "labels": {"kept": "1", "changed": "a b"},
    }
    (original,) = daemon.api.get("/v1/templates/retold")["variants"]
    assert list(original["env"]) == ["PATH"]

    path = f"{TEMPLATES}/renamed/tags/v2"
    (copy,) = daemon.api.request("PUT", path, {"source": "retold"}).json["variants"]
    assert copy["reference"] == "renamed:v2"
    for field in ("content_hash", "config", "env", "user"):
        assert copy[field] == original[field]
    change = {"source": "retold", "config": {"cmd": ["other"]}}
    changed = daemon.api.put(path, change)["variants"][0]
    assert (changed["config"], changed["env"]) == ({"cmd": ["other"]}, original["env"])
    assert changed["content_hash"] != original["content_hash"]
    assert daemon.api.request("PUT", path, change | {"config": {"cmd": [1]}}).status == 400


def test_triggers_run_once_in_the_build_that_starts_from_them(daemon, registry, tmp_path):
    reference = registry.push("triggers", Image([tar(file("a"))], {"OnBuild": ["COPY b /"]}))
    write_tree(tmp_path, {"Dockerfile": f"FROM {reference}\nONBUILD ENV A=1\n", "b": "copied"})
    assert Disk(daemon, build(daemon, "triggers", tmp_path)).read("/b") == "copied"
    assert config_of(daemon, "triggers") == {"on_build": ["ENV A=1"]}


def test_registry_credentials_are_used_and_not_kept(daemon, locked_registry, tmp_path):
    reference = locked_registry.push("private", Image([tar(file("a", "private"))]))
    arguments = ["private", "--from", reference]
    login = [*arguments, "--username", images.USERNAME, "--password-stdin"]
    assert (
        Disk(daemon, build(daemon, *login, input=images.PASSWORD + "\r\n")).read("/a") == "private"
    )
    assert "wants credentials" in refusal(daemon, *arguments)
    assert "refuses the credentials" in refusal(daemon, *login, input="wrong")

    saved = base64.b64encode(f"{images.USERNAME}:{images.PASSWORD}".encode()).decode()
    config = {"auths": {locked_registry.address: {"auth": saved}}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    build(daemon, *arguments, env={"DOCKER_CONFIG": str(tmp_path)})
    reply = json.dumps({"Username": images.USERNAME, "Secret": images.PASSWORD})
    helper = tmp_path / "docker-credential-kept"
    helper.write_text(f"#!/bin/sh\n[ $1/$(cat) = get/{locked_registry.address} ] && echo '{reply}'")
    helper.chmod(0o755)
    (tmp_path / "config.json").write_text('{"credsStore": "kept"}')
    build(daemon, *arguments, env={"DOCKER_CONFIG": str(tmp_path), "PATH": f"{tmp_path}:/bin"})
    for path in [daemon.log_path, *daemon.state_dir.glob("*/space.db*")]:
        assert images.PASSWORD.encode() not in path.read_bytes()
        assert saved.encode() not in path.read_bytes()


def test_tokens_and_redirects_work_and_bytes_are_checked(daemon, mocks):
    front, storage, _ = mocks
    image = Image([tar(file("a", "by token"))])
    blobs = {images.digest(blob): blob for blob in (image.config, *image.packed)}

    def answer(path, authorization):
        if path.startswith("/token?scope=repository:app:pull&service=tests"):
            return 200, {}, b'{"token": "the.token"}'
        if authorization != "Bearer the.token":
            challenge = f'Bearer realm="http://{front.address}/token",service="tests"'
            return 401, {"WWW-Authenticate": challenge}, b"{}"
        if "/manifests/" in path:
            return 200, {}, image.manifest
        return 307, {"Location": f"http://{storage.address}/{path.rpartition('/')[2]}"}, b""

    front.answer = answer
    storage.answer = lambda path, _: (200, {}, blobs[path[1:]])
    blobs[images.digest(image.packed[0])] = gzip.compress(tar(file("a", "swapped")))
    assert "another digest" in refusal(daemon, "token", "--from", f"{front.address}/app")
    blobs[images.digest(image.packed[0])] = image.packed[0]
    built = build(daemon, "token", "--from", f"{front.address}/app")
    assert Disk(daemon, built).read("/a") == "by token"
    assert {authorization for _, authorization in storage.seen} == {None}


def serving(image):
    """The answer of a registry that has the image under any name."""
    blobs = {images.digest(blob): blob for blob in (image.config, *image.packed)}
    return lambda path, _: (200, {}, blobs.get(path.rpartition("/")[2], image.manifest))


def test_a_pull_waits_when_it_is_told_to_and_goes_on_where_it_broke(daemon, mocks):
    server = mocks[0]
    image = Image([tar(file("noise", random.randbytes(300000)), file("last", "whole"))])
    layer, asked = image.packed[0], []
    script = [
        (429, {"Retry-After": "2"}, b""),
        (200, {"Content-Length": len(layer)}, layer[:1000]),
        (200, {"Content-Length": len(layer)}, layer[:2000]),  # it passes over the range
        (206, {"Content-Range": f"bytes 2000-{len(layer) - 1}/{len(layer)}"}, layer[2000:]),
    ]

    def answer(path, authorization):
        if not path.endswith(images.digest(layer)):
            return serving(image)(path, authorization)
        asked.append((server.range, time.monotonic()))
        return script.pop(0)

    server.answer = answer
    built = build(daemon, "resumed", "--from", f"{server.address}/app")
    assert Disk(daemon, built).read("/last") == "whole"
    assert [wanted for wanted, _ in asked] == [None, None, "bytes=1000-", "bytes=2000-"]
    assert asked[1][1] - asked[0][1] >= 2

    server.answer = lambda *_: (429, {"Retry-After": "3600"}, b"")
    assert "a wait of 60 minutes" in refusal(daemon, "bad", "--from", f"{server.address}/app")


def test_a_mirror_is_asked_first_and_gets_only_its_own_login(daemon, registry, mocks):
    mirror = mocks[2]
    reference = registry.push("mirrored", Image([tar(file("a", "registry"))]))
    arguments = ["mirrored", "--from", reference, "--username", "me", "--password-stdin"]
    assert Disk(daemon, build(daemon, *arguments, input="mine")).read("/a") == "registry"

    mirror.seen.clear()
    found, lacking = serving(Image([tar(file("a", "mirror"))])), mirror.answer
    challenge = (401, {"WWW-Authenticate": "Basic"}, b"")
    mirror.answer = lambda path, login: found(path, login) if login else challenge
    try:
        assert Disk(daemon, build(daemon, *arguments, input="mine")).read("/a") == "mirror"
    finally:
        mirror.answer = lacking
    assert mirror.seen[0][0] == "/v2/cached/mirrored/manifests/latest"
    own = "Basic " + base64.b64encode(b"mirror:word").decode()
    assert {login for _, login in mirror.seen} == {None, own}


def test_images_share_their_lower_layers_and_keep_nothing_that_is_deleted(daemon, registry):
    lower = tar(file("large", random.randbytes(8 << 20)), file("gone", "a deleted word" * 99))
    first = registry.push("sibling1", Image([lower, tar(file("own", "1"))]))
    second = registry.push("sibling2", Image([lower, tar(file("own", "2"), file(".wh.gone"))]))
    assert holds(Disk(daemon, build(daemon, "sibling1", "--from", first)).path, b"a deleted word")
    blobs = set(daemon.state_dir.glob("pool/images/*/blob"))
    built = build(daemon, "sibling2", "--from", second)
    assert built["log"].count("pulling the layer") == 1
    assert set(daemon.state_dir.glob("pool/images/*/blob")) <= blobs

    disk = Disk(daemon, built)
    assert not holds(disk.path, b"a deleted word")
    (variant,) = daemon.api.get("/v1/templates/sibling2")["variants"]
    assert variant["artifact_size_bytes"] >> 20 == 8
    # With the cache gone, only another release can share these blocks.
    daemon.cli("template", "prune")
    listing = subprocess.check_output(["filefrag", "-sv", "-b4096", disk.path], text=True)
    extents = re.findall(r"^ *\d+:.*?:.*?: *(\d+):(.*)", listing, re.M)
    assert sum(int(blocks) for blocks, flags in extents if "shared" in flags) >= (8 << 20) / 4096


def test_a_private_address_needs_the_operators_word(daemon, mocks):
    unlisted = mocks[1]
    unlisted.seen.clear()
    assert "--private-registry" in refusal(daemon, "bad", "--from", f"{unlisted.address}/app")
    assert unlisted.seen == []


@pytest.mark.slow
def test_debian_with_layers_and_whiteouts(daemon, registry, prepared_state, tmp_path):
    (seed,) = prepared_state.glob("pool/images/*/disk")
    (tmp_path / "root").mkdir()
    host.run("debugfs", "-R", f"rdump / {tmp_path}/root", seed)
    host.run("tar", "-C", tmp_path / "root", "-cf", tmp_path / "debian.tar", ".")
    upper = tar(
        file("usr/bin/.wh.git"),
        file("usr/share/.wh..wh..opq"),
        file("usr/share/only"),
        file("bin/greet", '#!/bin/bash\necho "$GREETING"\n', 0o755),
    )
    image = Image([(tmp_path / "debian.tar").read_bytes(), upper], {"Env": ["GREETING=hello"]})
    Disk(daemon, build(daemon, "debian", "--from", registry.push("debian", image)))
    with daemon.api.create(template="debian") as sandbox:
        script = "greet; ls /usr/share; command -v git; python3 -c 'print(6 * 7)'"
        assert sandbox.sh(script).split() == ["hello", "only", "42"]
