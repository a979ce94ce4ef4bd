"""scripts/fetch-firecracker, in a copy of the tree and against a mirror on disk."""

import hashlib
import re
import shutil
import subprocess

import pytest

from support import ROOT, host


@pytest.fixture
def script(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "tree/scripts")
    return tmp_path / "tree/scripts/fetch-firecracker"


@pytest.fixture
def archive(tmp_path, script):
    version = re.findall(r"^VERSION=(.*)", script.read_text(), re.MULTILINE)[0]
    program = tmp_path / f"release-{version}-x86_64/firecracker-{version}-x86_64"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\necho Firecracker {version}\n")
    path = tmp_path / "mirror" / version / f"{program.name}.tgz"
    path.parent.mkdir(parents=True)
    host.run("tar", "-czf", path, "-C", tmp_path, program.parent.name)
    return path


def fetch(script, tmp_path):
    variables = host.environment(FIRECRACKER_MIRROR=(tmp_path / "mirror").as_uri())
    return subprocess.run([script], env=variables, capture_output=True, text=True)


def test_the_pinned_release_is_fetched_once(tmp_path, script, archive):
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    script.write_text(re.sub(r"(?m)^SHA256=.*", f"SHA256={digest}", script.read_text()))
    assert fetch(script, tmp_path).returncode == 0
    assert host.run(tmp_path / "tree/build/firecracker").startswith("Firecracker v")
    archive.unlink()
    assert fetch(script, tmp_path).returncode == 0


def test_another_file_is_discarded(tmp_path, script, archive):
    done = fetch(script, tmp_path)
    assert done.returncode == 1
    assert "SHA-256" in done.stderr
    assert list((tmp_path / "tree/build").iterdir()) == []


def test_a_failed_download_is_reported(tmp_path, script):
    done = fetch(script, tmp_path)
    assert done.returncode == 1
    assert "the download failed" in done.stderr
