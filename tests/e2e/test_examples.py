"""examples/coding_agent.py. test_python_sdk.py and test_desktop.py run the other two."""

import base64
import subprocess
import sys

import pytest

from support import host, mirrors

TOKEN = "the-token-of-the-example"


@pytest.mark.long
def test_the_coding_agent_pushes_its_branch_and_no_other(world, world_daemon, tmp_path):
    login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    url = mirrors.serve_git(world, tmp_path, f"Basic {login}")
    repository = tmp_path / "private.git"
    variables = world_daemon.cli.variables | {"PYTHONPATH": str(host.ROOT / "sdk/python")}
    output = subprocess.check_output(
        [sys.executable, host.ROOT / "examples/coding_agent.py", url],
        env=host.environment(**variables, GIT_TOKEN=TOKEN),
        text=True,
    )
    assert mirrors.git(repository, "show", "agent/notes:FILES.txt") == "greeting\n"
    assert not mirrors.git(repository, "branch", "--list", "main")
    assert "denied: push refs/heads/main" in output
    assert "placeholder" in output and TOKEN not in output
    assert world_daemon.sandboxes() == [] == list(world_daemon.api.items("/v1/credentials"))
