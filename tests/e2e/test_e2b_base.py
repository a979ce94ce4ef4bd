"""`space template base`, built from Debian's real packages, and the clients that need its Node."""

import json
import re
import subprocess
from urllib.parse import unquote, urlsplit

import pytest

from support import host, store
from support.e2b import FRAMEWORKS, Rest, client_environment

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(1800)]

DOCKERFILE = host.ROOT / "src/cli/template/base/Dockerfile"


def mirror_debian(world, seed, folder):
    """Fetches what the seed's apt will ask for, and serves that under the mirrors' names."""
    archives = store.CACHE / "debs"
    for place in (archives, folder / "lists"):
        (place / "partial").mkdir(parents=True, exist_ok=True)
    sources = seed.sh("cat /etc/apt/sources.list")
    (folder / "sources.list").write_text(sources)
    (folder / "status").write_text(seed.sh("cat /var/lib/dpkg/status") + "\n")
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "/dev/null",
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
        "Dir::Cache::Archives": archives,
        "Acquire::GzipIndexes": "false",
    }
    apt = host.with_network("apt-get", *(f"-o{name}={value}" for name, value in settings.items()))
    packages = re.search(r'ARG PACKAGES="(.*)"', DOCKERFILE.read_text())[1].split()
    with store.locked("debs"):
        host.run(*apt, "update")
        host.run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages)
    debs = {re.sub(r"_\d+%3a", "_", path.name): path for path in archives.glob("*.deb")}

    def answer(asked):
        listed = folder / "lists" / (asked.headers["Host"] + asked.path).replace("/", "_")
        path = debs.get(unquote(asked.path).rpartition("/")[2], listed)
        asked.reply(200, path.read_bytes()) if path.exists() else asked.reply(404)

    world.web.routes["/debian"] = answer
    for name in re.findall(r"://([^/]+)", sources):
        world.resolver.add(name, world.ADDRESS)


@pytest.fixture(scope="module")
def own_daemon(world, make_module_daemon, tmp_path_factory):
    daemon = make_module_daemon(env=world.env)
    with daemon.api.create() as seed:
        mirror_debian(world, seed, tmp_path_factory.mktemp("debian"))
    assert daemon.cli("template", "base", timeout=3600).stdout == "base\n"
    return daemon


def run_computesdk(variables, *arguments):
    command = ["node", FRAMEWORKS / "computesdk.js", *arguments]
    return json.loads(subprocess.check_output(command, env=variables))


def test_base_has_the_tools_of_e2bs(own_daemon):
    assert own_daemon.cli("env").stderr == ""
    with Rest(own_daemon.api).sandbox() as box:
        assert box.sh("node -e 'process.exit(3)'") == 3
        assert box.sh("echo 'int main() { return 4; }' >a.cc && make a && ./a") == 4
        assert box.sh("git --version && python -c 'exit(5)'") == 5
        package = {"name": "six", "version": "1.0.0", "bin": "six"}
        box.request("POST", "/files?path=six/package.json", json.dumps(package).encode())
        box.request("POST", "/files?path=six/six", b"#!/usr/bin/env node\nprocess.exit(6)")
        assert box.sh("npm install --global --offline ./six && six") == 6


def test_the_base_image_of_a_build_is_the_full_one(own_daemon):
    rest = Rest(own_daemon.api)
    build = (
        "/templates/with-node/builds/"
        + rest("POST", "/v3/templates", {"name": "with-node"}).json["buildID"]
    )
    steps = [{"type": "RUN", "args": ["node --version"]}]
    assert rest("POST", f"/v2{build}", {"fromImage": "e2bdev/base", "steps": steps}).status == 202
    own_daemon.cli("template", "logs", "with-node", timeout=1800)
    assert rest("GET", f"{build}/status").json["status"] == "ready"


def test_computesdk_gets_a_streams_output(own_daemon, tmp_path):
    assert run_computesdk(client_environment(own_daemon, tmp_path)) == [0, "42\n", "42\n"]


def test_computesdk_streams_live_over_tls(own_daemon, world, tmp_path):
    variables = client_environment(own_daemon, tmp_path)
    url = f"https://api.example.com:{urlsplit(own_daemon.url).port}"
    variables |= {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "NODE_EXTRA_CA_CERTS": world.ca_path}
    own_daemon.flags += ["--preview-domain", "example.com"]
    own_daemon.flags += [
        f"--tls-cert={world.folder}/site.pem",
        f"--tls-key={world.folder}/site.key",
    ]
    own_daemon.restart()
    world.resolver.default = "127.0.0.1"
    assert run_computesdk(variables, "live") == [0, "42\n", "42\n"]
