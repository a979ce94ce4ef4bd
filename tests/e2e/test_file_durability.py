"""What a file request has acknowledged is on the host's disk."""

import os
import signal

import pytest

from support import host
from test_files import MIB, Files, b64, tar_of


def test_each_change_is_on_the_disk_when_it_is_answered(daemon, fresh_sandbox):
    files = Files(fresh_sandbox)
    disk = daemon.state_dir / "pool/sandboxes" / fresh_sandbox.id / "disk"
    copy = daemon.state_dir / "crashed"

    def after_a_crash(command, name=""):
        host.run("cp", "--reflink=auto", disk, copy)
        try:
            host.run("sh", "-c", 'e2fsck -p -E journal_only "$0"; [ $? -le 1 ]', copy)
            return host.run("debugfs", "-R", f"{command} {files.dir}/{name}", copy)
        finally:
            copy.unlink()

    def entry(name, data, **fields):
        return {"path": f"{files.dir}/{name}", "data_base64": b64(data)} | fields

    files.do("write", **entry("a/b/file", b"new", parents=True))
    assert after_a_crash("cat", "a/b/file") == "new"
    files.put("a/b/file", b"x" * 9 * MIB)
    assert after_a_crash("cat", "a/b/file") == "x" * 9 * MIB
    for expected in ("more", "moremore"):
        files.do("write", **entry("log", b"more", append=True))
        assert after_a_crash("cat", "log") == expected

    # The last is on another filesystem.
    elsewhere = {"path": "/dev/shm/file", "data_base64": ""}
    files.do("write_batch", entries=[entry("one", b"1"), entry("two", b"2"), elsewhere])
    assert after_a_crash("cat", "two") == "2"
    files.put("", tar_of(("tree/member", b"packed", {})), leaf="tar")
    assert after_a_crash("cat", "tree/member") == "packed"

    files.do("mkdir", path=f"{files.dir}/folder")
    assert "folder" in after_a_crash("ls")
    files.do("rename", old_path=f"{files.dir}/one", new_path=f"{files.dir}/folder/moved")
    assert after_a_crash("cat", "folder/moved") == "1"
    files.do("remove", path=f"{files.dir}/folder", recursive=True)
    assert {"tree", "folder"} & set(after_a_crash("ls").split()) == {"tree"}

    files.sh("mkdir -m 300 unreadable")
    files.do("write", **entry("unreadable/file", b"dropped"))
    assert after_a_crash("cat", "unreadable/file") == "dropped"


@pytest.mark.slow
def test_a_write_survives_a_killed_vmm(daemon, fresh_sandbox):
    files = Files(fresh_sandbox)
    for contents in (b"old", b"acknowledged"):
        assert files.put("file", contents).status == 200
    os.kill(daemon.vmm(fresh_sandbox.id).pid, signal.SIGKILL)
    fresh_sandbox.wait_for_state("stopped")
    fresh_sandbox.act("start")
    assert files.get("file").body == b"acknowledged"
