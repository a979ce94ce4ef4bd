"""Old snapshots and running guests work on, whatever the host is upgraded to."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support import BUILD, host


def another_build(source, target):
    """A copy with another digest, which behaves the same."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(Path(source).read_bytes() + b"\0")
    target.chmod(0o755)


def with_another_agent(target):
    agent = (BUILD / "src/agent/space-agent").read_bytes()
    changed = agent.replace(b"GCC: (", b"gcc: (")
    assert changed != agent
    server = target.with_name("space-server")
    server.write_bytes((BUILD / server.name).read_bytes().replace(agent, changed))
    server.chmod(0o755)
    shutil.copy(host.SPACE, target)


def another_kernel(pool, folder):
    (kernel,) = (pool / "kernels").iterdir()
    another_build(kernel / "vmlinux", folder / "boot/vmlinux")
    release = (kernel / "vmlinux").read_bytes().partition(b"Linux version ")[2].partition(b" ")[0]
    modules = folder / "lib/modules" / release.decode()
    modules.mkdir(parents=True)
    host.run("debugfs", "-R", f"rdump / {modules}", kernel / "modules")
    return folder / "boot/vmlinux"


def machine_of(daemon, sandbox):
    record = daemon.state_dir / "pool/sandboxes" / sandbox.id / "record.json"
    return json.loads(record.read_text())["machine"]


@pytest.mark.slow
def test_a_new_daemon_agent_kernel_and_vmm(make_daemon, store, monkeypatch):
    daemon = make_daemon()
    pool, folder = daemon.state_dir / "pool", store.new_folder()
    asleep, awake = daemon.api.create(), daemon.api.create()
    for sandbox in (asleep, awake):
        sandbox.sh("echo remembered >/dev/shm/note")
    asleep.act("suspend")
    old, old_initramfs = machine_of(daemon, awake), (pool / "initramfs").read_bytes()
    daemon.stop()

    program = "firecracker" if old["runtime"] == "firecracker" else "qemu-system-x86_64"
    another_build(shutil.which(program), folder / "bin" / program)
    (folder / "share").symlink_to("/usr/share")  # QEMU looks for its firmware beside itself
    with_another_agent(folder / "space")
    monkeypatch.setattr(host, "SPACE", folder / "space")
    daemon.env["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
    daemon.flags = ["--kernel", str(another_kernel(pool, folder))]
    daemon.start()

    new = machine_of(daemon, daemon.api.create())
    assert new["bundle"] != old["bundle"]
    assert new["kernel"] != old["kernel"]
    assert (pool / "initramfs").read_bytes() != old_initramfs
    awake.act("suspend")
    for sandbox in (asleep, awake):
        sandbox.act("wake")
        assert sandbox.sh("cat /dev/shm/note; hostname") == f"remembered\nsbx-{sandbox.id[-12:]}"
        assert machine_of(daemon, sandbox) == old
        sandbox.delete()

    daemon.restart()
    assert not (pool / "bundles" / old["bundle"]).exists()
    assert not (pool / "kernels" / old["kernel"]).exists()
