"""The worker's start-up script and probe from the Helm chart, on folders of the test's own."""

import re
import subprocess

from support import host


def test_the_ready_file_of_a_killed_container_does_not_count(tmp_path):
    chart = (host.ROOT / "deploy/helm/space/templates/worker.yaml").read_text()
    chart = re.sub("/var/lib/space/api|/run|/sys/fs/cgroup", str(tmp_path), chart)
    script = re.search(r"- \|\n(.*)exec space", chart, re.DOTALL)[1]
    probe = re.search(r"startupProbe:\s+exec: {command: \[(.*)\]}", chart)[1].split(", ")

    def passes():
        return subprocess.run(probe).returncode == 0

    (tmp_path / "cgroup.controllers").touch()
    (tmp_path / "ready").touch()
    assert not passes()
    host.run("sh", "-ec", script)
    assert not passes()
    (tmp_path / "ready").touch()
    assert passes()
