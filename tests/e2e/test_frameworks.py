"""Agent frameworks that speak E2B's API, unchanged. Each does a small task from frameworks/ with a
scripted model. ComputeSDK needs Node in the guest, so it is in test_e2b_base.py."""

import json
import re
import subprocess

import pytest

from support import host, wait_until
from support.e2b import FRAMEWORKS, client_environment, interpreter_packages

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(1800)]

VENVS = host.ROOT / "build/frameworks"


@pytest.fixture(scope="module")
def own_daemon(make_module_daemon):
    return make_module_daemon("--max-sandboxes", "2")


@pytest.fixture
def run(own_daemon, tmp_path):
    """Runs a client, and afterwards checks that it has left no sandbox."""
    variables = client_environment(own_daemon, tmp_path)
    variables |= {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "CI": "true"}

    def run_client(*argv):
        done = subprocess.run(
            argv, env=variables, cwd=tmp_path, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    yield run_client
    wait_until(lambda: not own_daemon.sandboxes(), "the sandboxes to go")


@pytest.mark.parametrize("name", ["openai_agents", "langchain", "inspect", "smolagents"])
def test_an_agent_adds_up(own_daemon, run, name):
    if name == "smolagents":
        packages = interpreter_packages()
        own_daemon.cli("template", "interpreter", "--packages", packages, timeout=1800)
    assert "sum=42" in run(VENVS / name / "bin/python", FRAMEWORKS / f"with_{name}.py")


def test_harbor_builds_once_and_waits_for_room(own_daemon, run, tmp_path):
    """Its oracle agent plays the task's own solution. Four trials share room for two."""
    trials = ["--n-attempts", "4", "--n-concurrent", "4", "--timeout-multiplier", "5"]
    task = ["--path", FRAMEWORKS / "harbor_task", "--agent", "oracle", "--env", "e2b"]
    said = run(VENVS / "harbor/bin/harbor", "run", *task, *trials, "--yes", "--jobs-dir", "jobs")
    results = [json.loads(path.read_text()) for path in tmp_path.glob("jobs/*/*/result.json")]
    assert [each["exception_info"] for each in results] == [None] * 4, said
    assert [each["verifier_result"]["rewards"] for each in results] == [{"reward": 1}] * 4
    (template,) = (
        each["name"] for each in own_daemon.api.items("/v1/templates") if "harbor" in each["name"]
    )
    assert len(json.loads(own_daemon.cli("template", "builds", template, "--json").stdout)) == 1


def test_e2bs_cli(run, tmp_path):
    def e2b(*arguments):
        return run(FRAMEWORKS / "node_modules/.bin/e2b", *arguments)

    (tmp_path / "Dockerfile").write_text("FROM e2bdev/base\nRUN echo $((40 + 2)) >/tmp/sum\n")
    e2b("template", "create", "from-cli", "--dockerfile", "Dockerfile")
    assert "from-cli" in e2b("template", "list")
    made = re.search(r"\b[0-9a-f]{32}\b", e2b("sandbox", "create", "from-cli", "--detach"))[0]
    assert e2b("sandbox", "exec", made, "cat /tmp/sum") == "42\n"
    for verb in ("info", "metrics", "logs", "pause", "resume"):
        e2b("sandbox", verb, made)
    assert made in e2b("sandbox", "list")
    e2b("sandbox", "kill", made)
    e2b("template", "delete", "from-cli", "--yes")
    assert "from-cli" not in e2b("template", "list")
