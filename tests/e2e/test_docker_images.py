"""The image routes of `space docker`, as Docker's clients call them."""

import base64
import concurrent.futures
import contextlib
import gzip
import http.client
import json
import socket
import urllib.parse

import pytest

from support import host, images
from support.builds import TEMPLATES, write_tree
from support.docker import Docker
from support.images import Image, Registry, file, symlink, tar


class Engine:
    def __init__(self, path):
        self.path = path

    def ask(self, method, route, body=None, headers=None, **query):
        """Returns the status, and the JSON value of each line."""
        fields = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in query.items()}
        with contextlib.closing(http.client.HTTPConnection("docker")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(host.TIMEOUT)
            connection.sock.connect(str(self.path))
            target = f"/v1.47{route}?{urllib.parse.urlencode(fields, doseq=True)}"
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            return response.status, [json.loads(line) for line in response.read().splitlines()]

    def call(self, *arguments, **query):
        """Returns the last line of an answer that must be a success."""
        status, lines = self.ask(*arguments, **query)
        assert status < 300, lines
        assert not any("error" in line for line in lines), lines
        return lines[-1] if lines else None

    def inspect(self, name):
        return self.call("GET", f"/images/{name}/json")

    def names(self, **filters):
        return [each["RepoTags"] for each in self.call("GET", "/images/json", filters=filters)]


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with contextlib.closing(Registry(tmp_path_factory.mktemp("registry"), True)) as opened:
        yield opened


@pytest.fixture(scope="module")
def daemon(registry_daemon):
    return registry_daemon


@pytest.fixture(scope="module")
def engine(daemon, tmp_path_factory):
    path = tmp_path_factory.mktemp("docker") / "socket"
    with daemon.cli.start("docker", "--socket", path) as process:
        assert b"DOCKER_HOST" in process.stdout.readline()
        yield Engine(path)
        process.terminate()


LOGIN = {"username": images.USERNAME, "password": images.PASSWORD}


def header(name, value):
    return {name: base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")}


def pull(engine, name, **query):
    auth = header("X-Registry-Auth", LOGIN)
    return engine.call("POST", "/images/create", None, auth, fromImage=name, **query)["status"]


def staging_templates(daemon):
    return [each for each in daemon.api.get(TEMPLATES)["data"] if each["name"].startswith("_")]


def test_an_image_is_pulled_named_and_removed(daemon, engine, registry):
    image = Image([tar(file("a"))], {"Cmd": ["serve"], "Env": ["A=1"], "Labels": {"k": "v"}})
    name = registry.push("team/app", image)
    assert pull(engine, name, tag="latest") == f"Status: Downloaded newer image for {name}:latest"
    assert "up to date" in pull(engine, name)
    found = engine.inspect(name)
    assert (found["RepoTags"], found["Config"]["Cmd"]) == ([f"{name}:latest"], ["serve"])
    assert "A=1" in found["Config"]["Env"]
    assert engine.call("GET", f"/images/{name}/history")[0]["Id"] == found["Id"]

    pinned = f"{name}@{images.digest(image.manifest)}"
    pull(engine, name, tag=images.digest(image.manifest))
    assert engine.inspect(pinned)["RepoDigests"] == [pinned]
    assert engine.call("DELETE", f"/images/{pinned}") == [{"Untagged": pinned}]

    short_id = found["Id"][7:19]
    engine.call("POST", f"/images/{short_id}/tag", repo="docker.io/library/other", tag="v1")
    assert engine.inspect("other:v1")["Id"] == found["Id"]
    assert daemon.api.get("/v1/templates/other")["variants"][0]["content_hash"] == found["Id"]
    assert engine.names(reference=["oth*"]) == [["other:v1"]]
    assert engine.names(label=["k=v"]) == [[f"{name}:latest", "other:v1"]]

    assert engine.ask("DELETE", f"/images/{short_id}")[0] == 409
    assert engine.call("DELETE", f"/images/{name}") == [{"Untagged": f"{name}:latest"}]
    assert engine.call("DELETE", "/images/other:v1")[-1] == {"Deleted": found["Id"]}
    missing = engine.ask("GET", "/images/other/json")
    assert missing == (404, [{"message": "No such image: other:latest"}])
    assert [each["name"] for each in daemon.api.get(TEMPLATES)["data"]] == ["seed"]


def test_a_pull_that_fails_says_why_and_leaves_nothing(daemon, engine, registry):
    name = f"{registry.address}/absent"
    auth = header("X-Registry-Auth", LOGIN)
    status, (answer,) = engine.ask("POST", "/images/create", None, auth, fromImage=name)
    assert (status, "not found" in answer["message"]) == (404, True)
    assert "wants credentials" in str(engine.ask("POST", "/images/create", fromImage=name))
    assert engine.ask("POST", "/images/create", fromImage=name, platform="linux/arm64")[0] == 400
    assert staging_templates(daemon) == []


def test_more_pulls_than_the_server_admits_share_one_download(engine, registry):
    image = Image([tar(file("crowd"))])
    name = registry.push("crowd", image)
    with concurrent.futures.ThreadPoolExecutor(34) as pool:
        list(pool.map(lambda _: pull(engine, name), range(34)))
    fetch = f'"GET /v2/crowd/blobs/{images.digest(image.packed[0])} HTTP/1.1" 200'
    assert registry.log_path.read_text().count(fetch) == 1
    assert len(engine.call("DELETE", f"/images/{name}")) == 2


def test_a_login_is_checked_with_the_registry(engine, registry):
    login = LOGIN | {"serveraddress": registry.address}
    assert engine.call("POST", "/auth", json.dumps(login))["Status"] == "Login Succeeded"
    assert engine.ask("POST", "/auth", json.dumps(login | {"password": "wrong"}))[0] == 401


def test_a_build_starts_from_local_names_and_hides_what_is_ignored(engine, registry):
    base = registry.push("base", Image([tar(file("a"))]))
    logins = header("X-Registry-Config", {f"https://{registry.address}": LOGIN})
    context = tar(
        symlink("Dockerfile", "sub/real"),
        file("sub/real", f"FROM {base}\nARG WORD\nENV SAID=$WORD\nCOPY . /src\n"),
        file(".dockerignore", ".dockerignore\n"),
    )
    options = {"t": ["acme/app:v1", "app"], "buildargs": {"WORD": "hi"}, "labels": {"by": "$me"}}
    short = gzip.compress(context.rstrip(b"\0"))  # as Compose sends it with an inline Dockerfile
    status, lines = engine.ask("POST", "/build", short, logins, **options)
    built = engine.inspect("acme/app:v1")
    assert status == 200
    assert lines[-4:-2] == [
        {"aux": {"ID": built["Id"]}},
        {"stream": f"Successfully built {built['Id'][7:19]}\n"},
    ]
    assert built["RepoTags"] == ["acme/app:v1", "app:latest"]
    assert "SAID=hi" in built["Config"]["Env"]
    assert built["Config"]["Labels"] == {"by": "$me"}

    def copying(path):
        return tar(file("Dockerfile", f"FROM app\nCOPY --from=acme/app:v1 /src/{path} /x\n"))

    failure = engine.ask("POST", "/build", copying(".dockerignore"))[1][-1]
    assert "no such file" in failure["error"] == failure["errorDetail"]["message"]
    status, (only,) = engine.ask("POST", "/build", copying("sub/real"), q=1)
    assert engine.inspect(only["stream"].strip())["RepoTags"] == []
    assert engine.names(dangling=["true"]) == [[]]
    pruned = engine.call("POST", "/images/prune")["ImagesDeleted"]
    assert pruned == [{"Deleted": only["stream"].strip()}]


def test_each_image_of_an_archive_is_loaded(engine):
    one, other = (Image([tar(file("a"))], {"Cmd": [word]}) for word in ("one", "other"))
    manifest = [
        {"Config": "one.json", "Layers": ["layer.tar"], "RepoTags": ["loaded:v1"]},
        {"Config": "other.json", "Layers": ["layer.tar"], "RepoTags": None},
    ]
    archive = tar(
        file("manifest.json", json.dumps(manifest)),
        file("one.json", one.config),
        file("other.json", other.config),
        file("layer.tar", one.layers[0]),
    )
    named, nameless = (line["stream"] for line in engine.ask("POST", "/images/load", archive)[1])
    assert named == "Loaded image: loaded:v1\n"
    assert engine.inspect("loaded:v1")["Config"]["Cmd"] == ["one"]
    assert engine.inspect(nameless.split()[-1])["Config"]["Cmd"] == ["other"]
    assert engine.ask("POST", "/images/load", tar(file("a")))[0] == 400


def test_templates_are_images_that_no_prune_removes(daemon, engine):
    daemon.api.put(f"{TEMPLATES}/ours/tags/latest", {"source": "seed"})
    engine.call("POST", "/images/ours/tag", repo="theirs")
    engine.call("POST", "/images/prune", filters={"dangling": ["false"]})
    assert engine.names() == [["ours:latest", "seed:latest"]]


def test_a_native_template_is_neither_removed_nor_replaced(daemon, engine, registry):
    other = registry.push("another", Image([tar(file("b"))]))
    pull(engine, other)
    digest = engine.inspect(other)["Id"]
    engine.call("POST", f"/images/{other}/tag", repo="copy")
    daemon.api.put(f"{TEMPLATES}/native/tags/latest", {"source": "copy"})
    assert engine.ask("DELETE", "/images/native", force=1)[0] == 403
    assert engine.ask("POST", "/images/seed/tag", repo="native")[0] == 403
    engine.call("POST", "/images/copy/tag", repo="native")
    engine.call("DELETE", f"/images/{digest}", force=1)
    assert engine.ask("DELETE", f"/images/{digest}", force=1)[0] == 403
    assert engine.inspect(digest)["RepoTags"] == ["native:latest"]
    daemon.api.delete(f"{TEMPLATES}/native")


@pytest.mark.slow
def test_dockers_cli_logs_in_builds_and_removes(engine, registry, tmp_path):
    docker = Docker(tmp_path / "home", engine.path)
    docker.environment["DOCKER_BUILDKIT"] = "0"
    base = registry.push("locked", Image([tar(file("a"))]))
    assert "wants credentials" in docker.refusal("pull", base)
    login = ["login", "-u", images.USERNAME, "--password-stdin", registry.address]
    assert "Login Succeeded" in docker(*login, input=images.PASSWORD.encode())
    assert docker("pull", "-q", base) == f"{base}:latest"

    registry.push("locked", Image([tar(file("newer"))]))
    context = write_tree(tmp_path / "context", {"b": "b"})
    dockerfile = f"FROM {base} AS base\nCOPY --from={base} newer /\nCOPY . /src\n".encode()
    assert "newer: there is no such" in str(docker.run("build", "-", input=dockerfile, status=1))
    build = ["build", "-q", "--pull", "-t", "by/cli", "-f", "-", context]
    built = docker(*build, input=dockerfile)
    assert docker(*build, input=dockerfile) == built == docker.inspect("by/cli")["Id"]
    assert docker("images", "--format", "{{.Repository}} {{.Tag}}", "by/*") == "by/cli latest"
    assert docker("history", "-q", "by/cli") == built[7:19]
    assert docker("rmi", "by/cli") == f"Untagged: by/cli:latest\nDeleted: {built}"


def test_what_a_build_cannot_honour_is_refused(engine):
    context = tar(file("Dockerfile", "FROM scratch\n"))
    for query in ({"networkmode": "host"}, {"remote": "x"}, {"dockerfile": "none"}, {"t": "UP"}):
        assert engine.ask("POST", "/build", context, **query)[0] == 400
    assert engine.ask("POST", "/build", b"not a tar" * 100)[0] == 400
    assert "DOCKER_BUILDKIT=0" in engine.ask("POST", "/grpc")[1][0]["message"]
