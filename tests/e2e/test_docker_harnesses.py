"""Agent harnesses that run containers, unchanged, on `space docker`. Each is in a venv of its own,
and the scripts that drive them are in docker/."""

import json
import shutil
import subprocess

import pytest

from support import host, mirrors, wait_until
from support.docker import Adapter
from support.e2b import FRAMEWORKS
from support.images import Image, busybox_layer

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]

VENVS = host.ROOT / "build/frameworks"
SCRIPTS = host.ROOT / "tests/e2e/docker"

# A repository with a bug, as SWE-bench's images have one.
DOCKERFILE = """
FROM seed
USER root
WORKDIR /testbed
RUN echo 'def add(a, b): return a - b' >sums.py && git init -q && git add . && \\
    git -c user.name=a -c user.email=a@example.com commit -qm first
"""


@pytest.fixture(scope="module")
def daemon(registry_daemon):
    return registry_daemon


@pytest.fixture(scope="module")
def docker(daemon, tmp_path_factory):
    with Adapter(daemon.cli, tmp_path_factory.mktemp("docker")) as started:
        yield started


@pytest.fixture(scope="module")
def testbed(docker):
    docker("build", "-t", "testbed", "-", input=DOCKERFILE.encode())
    return "testbed"


@pytest.fixture
def run(docker, daemon, tmp_path):
    """Runs a harness, and afterwards checks that it has left no sandbox."""
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1"}
    variables = docker.environment | offline | {"HARBOR_TELEMETRY": "0", "CI": "true"}
    variables.pop("PYTHONPATH")

    def run_harness(venv, program, *arguments, **more):
        argv = [VENVS / venv / "bin" / program, *arguments]
        done = subprocess.run(
            argv, env=variables | more, cwd=tmp_path, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, (done.stdout + done.stderr)[-20000:]
        return done.stdout

    yield run_harness
    try:
        wait_until(lambda: not daemon.sandboxes(), "the sandboxes to go", timeout=60)
    finally:
        docker.remove_containers()


def test_mini_swe_agent(run, testbed):
    assert "sum=42" in run("swe", "python", SCRIPTS / "with_mini_swe_agent.py", testbed)


def test_swe_rex(run, docker, tmp_path):
    packages = mirrors.python_packages("swe-rex", SCRIPTS / "swe_rex_requirements.txt")
    (tmp_path / "Dockerfile").write_text(
        "FROM seed\nUSER root\nCOPY . /opt/rex\nENV PYTHONPATH=/opt/rex PATH=/opt/rex/bin:$PATH\n"
    )
    docker("build", "-t", "rex", "-f", tmp_path / "Dockerfile", packages)
    assert "sum=42" in run("swe", "python", SCRIPTS / "with_swe_rex.py", "rex")


PATCH = """diff --git a/sums.py b/sums.py
--- a/sums.py
+++ b/sums.py
@@ -1 +1 @@
-def add(a, b): return a - b
+def add(a, b): return a %s b
"""
EVALUATION = """cd /testbed
: '>>>>> Start Test Output'
python3 -c 'import sums; print("PASSED" if sums.add(40, 2) == 42 else "FAILED", "test_add")'
: '>>>>> End Test Output'
"""


def test_swe_bench_tells_a_right_patch_from_a_wrong_one(run, testbed, tmp_path):
    instance = {"image": testbed, "repo": "own/sums", "version": "1", "eval_script": EVALUATION}
    instance |= {"FAIL_TO_PASS": ["test_add"], "PASS_TO_PASS": []}
    instance |= {"log_parser": "parse_log_pytest", "eval_type": "pass_and_fail"}
    patches = {"right": PATCH % "+", "wrong": PATCH % "*"}
    (tmp_path / "data.json").write_text(
        json.dumps([instance | {"instance_id": i} for i in patches])
    )
    predictions = [
        {"instance_id": name, "model_name_or_path": "scripted", "model_patch": patch}
        for name, patch in patches.items()
    ]
    (tmp_path / "predictions.json").write_text(json.dumps(predictions))
    files = ["--dataset_name", "data.json", "--predictions_path", "predictions.json"]
    said = run("swebench", "python", "-m", "swebench.harness.run_evaluation", *files, "-id", "one")
    report = json.loads((tmp_path / "scripted.one.json").read_text())
    assert (report["resolved_ids"], report["unresolved_ids"]) == (["right"], ["wrong"]), said


@pytest.mark.parametrize("options", [[], ["--ek", "auto_mounting=true"]], ids=["copies", "binds"])
def test_harbor(run, testbed, tmp_path, options):
    """Its oracle agent plays the task's own solution."""
    shutil.copytree(FRAMEWORKS / "harbor_task", tmp_path / "task")
    dockerfile = tmp_path / "task/environment/Dockerfile"
    dockerfile.write_text(dockerfile.read_text().replace("e2bdev/base", testbed))
    task = ["--path", "task", "--agent", "oracle", "--env", "docker", "--timeout-multiplier", "5"]
    said = run("harbor", "harbor", "run", *task, *options, "--yes", "--jobs-dir", "jobs")
    (result,) = (json.loads(path.read_text()) for path in tmp_path.glob("jobs/*/*/result.json"))
    assert result["exception_info"] is None, said
    assert result["verifier_result"]["rewards"] == {"reward": 1}


INSPECT_COMPOSE = """
services:
  default:
    image: {image}
    x-local: true
    user: {user}
    working_dir: /tmp
    command: tail -f /dev/null
    init: true
    network_mode: none
    stop_grace_period: 1s
"""


def test_inspects_self_checks(run, tmp_path):
    (tmp_path / "compose.yaml").write_text(INSPECT_COMPOSE.format(image="seed", user="user"))
    shutil.copy(SCRIPTS / "inspect_checks.py", tmp_path)
    config = str(tmp_path / "compose.yaml")
    said = run("inspect_docker", "pytest", "-q", "inspect_checks.py", COMPOSE_CONFIG=config)
    assert "50 passed" in said


def test_testcontainers(run, registry):
    image = registry.push("box", Image([busybox_layer()]))
    assert "sum=42" in run("testcontainers", "python", SCRIPTS / "with_testcontainers.py", image)
