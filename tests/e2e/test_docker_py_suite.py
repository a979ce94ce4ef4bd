"""docker-py's own integration tests, from a checkout that SPACE_TEST_DOCKER_PY names: its package
does not hold them. docker/docker_py_failures.txt lists those that fail, and why."""

import contextlib
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import host
from support.docker import Adapter
from support.images import Image, Registry, busybox_layer, folder, tar

pytestmark = [pytest.mark.docker, pytest.mark.timeout(3600)]

# The others are about Swarm, plugins, and the client's own contexts.
FILES = [
    "api_build",
    "api_client",
    "api_container",
    "api_exec",
    "api_healthcheck",
    "api_image",
    "api_network",
    "api_volume",
    "client",
    "errors",
    "models_containers",
    "models_images",
    "models_networks",
    "models_resources",
    "models_volumes",
    "regression",
]

# These would ask Docker Hub or another outside host.
OUTSIDE = [
    "ConnectionTimeoutTest",
    "PullImageTest",
    "InspectDistributionTest",
    "test_get_load_image",
    "test_prune_images",
    "test_build_streaming",
    "test_build_from_stringio",
    "test_build_invalid_platform",
    "test_run_with_image_that_does_not_exist",
    "test_pull",
    "test_tag_and_remove",
    "test_list_with_repository",
    "(ImageCollectionTest and test_list)",
]

FAILURES = host.ROOT / "tests/e2e/docker/docker_py_failures.txt"


@pytest.fixture(scope="module")
def checkout():
    if "SPACE_TEST_DOCKER_PY" not in os.environ:
        pytest.skip("set SPACE_TEST_DOCKER_PY to a checkout of docker-py 7.2.0")
    return Path(os.environ["SPACE_TEST_DOCKER_PY"])


@pytest.fixture(scope="module")
def docker(checkout, make_module_daemon, tmp_path_factory):
    """BusyBox stands in for the images that the tests name. No other registry may be asked."""
    with contextlib.closing(Registry(tmp_path_factory.mktemp("registry"))) as registry:
        flags = ["--private-registry", f"http://{registry.address}"]
        daemon = make_module_daemon(*flags, "--egress-ceiling", "example.com")
        layers = [busybox_layer(), tar(folder("var"), folder("var/opt"), folder("mnt"))]
        image = registry.push("box", Image(layers, {"Cmd": ["/bin/sh"]}))
        with Adapter(daemon.cli, tmp_path_factory.mktemp("docker")) as started:
            started("pull", image)
            for name in ("alpine:3.10", "alpine", "busybox"):
                started("tag", image, name)
            yield started


@pytest.mark.parametrize("name", FILES)
def test_none_fails_but_those_that_are_listed(docker, checkout, tmp_path, name):
    chosen = " and ".join(f"not {each}" for each in OUTSIDE)
    options = ["-q", "--timeout=60", "-p", "no:cacheprovider", f"--junitxml={tmp_path}/report.xml"]
    program = host.ROOT / "build/frameworks/docker_py/bin/pytest"
    done = subprocess.run(
        [program, *options, "-k", chosen, f"tests/integration/{name}_test.py"],
        env=docker.environment | {"DOCKER_TEST_API_VERSION": "1.47", "TMPDIR": str(tmp_path)},
        cwd=checkout,
        capture_output=True,
        text=True,
    )
    docker.remove_containers()
    print(name, done.stdout.splitlines()[-1])
    assert " passed" in done.stdout.splitlines()[-1], done.stdout
    failed = {
        f"{name} {case.get('name')}": problem.get("message")[:300]
        for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase")
        for problem in [*case.findall("failure"), *case.findall("error")]
    }
    listed = {line for line in FAILURES.read_text().splitlines() if line.startswith(f"{name} ")}
    assert {test: why for test, why in failed.items() if test not in listed} == {}
