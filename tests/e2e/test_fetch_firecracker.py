"""scripts/fetch-firecracker, in a copy of the tree and against a mirror on disk."""

import hashlib
import re
import shutil
import subprocess

import pytest

from support import ROOT, host

LICENCES = ["LICENSE", "NOTICE", "THIRD-PARTY"]


@pytest.fixture
def script(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "tree/scripts")
    return tmp_path / "tree/scripts/fetch-firecracker"


@pytest.fixture
def archive(tmp_path, script):
    version = re.findall(r"FIRECRACKER_VERSION=(.*)", (ROOT / "scripts/lib/common.sh").read_text())[
        0
    ]
    program = tmp_path / f"release-{version}-x86_64/firecracker-{version}-x86_64"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\necho Firecracker {version}\n")
    for name in LICENCES:
        (program.parent / name).write_text(name)
    path = tmp_path / "mirror" / version / f"{program.name}.tgz"
    path.parent.mkdir(parents=True)
    host.run("tar", "-czf", path, "-C", tmp_path, program.parent.name)
    return path


def fetch(script, tmp_path):
    variables = host.environment(FIRECRACKER_MIRROR=(tmp_path / "mirror").as_uri())
    return subprocess.run([script], env=variables, capture_output=True, text=True)


def pin(script, archive):
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    common = script.parent / "lib/common.sh"
    common.write_text(re.sub(r"(?<=FIRECRACKER_SHA256=).*", digest, common.read_text()))


def test_a_package_gets_the_pinned_release_or_none(tmp_path, script, archive):
    def add_to_package():
        add = 'source "$0"; add_firecracker "$1" "$1/terms"'
        host.run("bash", "-c", add, script.parent / "lib/common.sh", tmp_path)
        return tmp_path / "firecracker"

    pin(script, archive)
    own_build = tmp_path / "tree/build/firecracker"
    own_build.parent.mkdir()
    shutil.copy("/bin/true", own_build)
    assert not add_to_package().exists()
    assert fetch(script, tmp_path).returncode == 0
    shutil.copy("/bin/true", own_build)
    assert host.run(add_to_package()).startswith("Firecracker v")
    assert sorted(path.name for path in (tmp_path / "terms").iterdir()) == LICENCES


def test_the_pinned_release_is_fetched_once(tmp_path, script, archive):
    pin(script, archive)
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
