"""The portable archive, in a root that holds only busybox and has no network."""

import contextlib
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from support import BUILD, ROOT, host
from support.store import Store

EMULATION = "" if host.HAS_KVM else "--allow-emulation"
# Only root can enter it, and the api runs as another user.
PLACE = "root/my programs"
NOBODY = "65534:65534"


class BusyboxRoot:
    """On ext4, so that the daemon has to make its btrfs image."""

    def __init__(self, folder: Path, archive: Path) -> None:
        self.path = folder / "root"
        host.run("truncate", "--size=20G", folder / "root.img")
        host.run("mkfs.ext4", "-q", folder / "root.img")
        host.run("mount", "-oX-mount.mkdir", "-o", "loop,nobarrier", folder / "root.img", self.path)
        for name in ("bin", "tmp", "var/tmp", "home", PLACE):
            (self.path / name).mkdir(parents=True)
        (self.path / "root").chmod(0o700)
        host.run("cp", "/bin/busybox", self.path / "bin")
        host.run("chroot", self.path, "/bin/busybox", "--install", "-s", "/bin")
        for name in ("dev", "proc", "sys"):
            host.run("mount", "-oX-mount.mkdir", "--rbind", f"/{name}", self.path / name)
        host.run("tar", "-xf", archive, "-C", self.path / PLACE)
        (self.top,) = (self.path / PLACE).iterdir()
        (self.path / "bin/space").symlink_to(f"/{PLACE}/{self.top.name}/bin/space")

    def argv(self, script: str, user: str = "0:0") -> list[str | Path]:
        chroot = ["/usr/sbin/chroot", f"--userspec={user}", self.path]
        return ["env", "-i", "PATH=/bin", "HOME=/home", *chroot, "/bin/sh", "-ec", script]

    def sh(self, script: str, user: str = "0:0") -> str:
        return host.run(*self.argv(script, user))


@pytest.fixture(scope="module")
def root():
    with contextlib.closing(Store()) as store:
        package = [ROOT / "scripts/package", "--portable", "--build", BUILD]
        made = host.run("env", "ZSTD_CLEVEL=1", *package, "--state-dir", store.seed())
        archive = ROOT / made.strip()
        try:
            root = BusyboxRoot(store.new_folder(), archive)
        finally:
            archive.unlink()
        yield root
        host.run("umount", "--recursive", "--lazy", root.path)


@pytest.fixture(scope="module")
def serving(root):
    root.sh(f"space init {EMULATION}")
    with subprocess.Popen(root.argv("exec space serve --warm-memory-percent=0")) as daemon:
        try:
            host.wait_until(lambda: root.sh("space ls 2>/dev/null || :"), "the daemon")
            yield root
        finally:
            daemon.terminate()
    root.sh("space reset --yes")


def test_the_main_job(serving):
    assert serving.sh("space run -- python3 -c 'print(6 * 7)'") == "42\n"
    findings = json.loads(serving.sh("space doctor --json"))
    warned = {each["check"] for each in findings if each["result"] != "ok"}
    assert warned <= {"kvm", "tuning", "runtime", "resolver", "trust"}


def test_snapshots_volumes_builds_and_the_gateway(serving):
    """Each of these has a jailed program, or a library that is loaded late."""
    script = """
        space volume add data; space create --name work -v data:/data
        space exec work sh -c 'echo kept >/dev/shm/note; echo shared >/data/note'
        space suspend work; space exec work cat /dev/shm/note
        space volume clone data copy; space cp work:/data/note /tmp/note; cat /tmp/note
        space exec work curl -s denied.test || space audit --kind deny work
        mkdir /tmp/app; cd /tmp/app; echo copied >file
        printf 'FROM seed\\nCOPY file /file\\n' >Dockerfile; space template build app .
        space run --template app cat /file
    """
    assert {"kept", "shared", "copied"} <= set((said := serving.sh(script)).split())
    assert "denied.test" in said


def test_sftp_comes_from_the_archive(serving, tmp_path):
    """With the host's client, since the root has none."""
    serving.sh("space create --name files")
    proxy = shlex.join(map(str, serving.argv("space ssh-proxy files")))
    options = [f"-oProxyCommand={proxy}", "-oStrictHostKeyChecking=no", "-F/dev/null"]
    options += ["-oUserKnownHostsFile=/dev/null"]
    host.run("scp", "-s", *options, "user@files:/etc/os-release", tmp_path)
    assert "Debian" in (tmp_path / "os-release").read_text()
    assert "/libexec/space" in serving.sh("space ssh-config")


def test_a_copy_serves_a_user_without_root(serving):
    host.run("cp", "-a", "--link", serving.top, serving.path / "home/own")
    os.chown(serving.path / "home", 65534, 65534)
    url, key = serving.sh("cd /var/lib/space; cat url admin.token").split()
    script = f"cd /home; echo {shlex.quote(key)} | own/bin/space login {url}; own/bin/space run id"
    assert "uid=" in serving.sh(script, NOBODY)


def test_it_names_the_licence_and_source_of_each_part(root):
    sources = (root.top / "SOURCES").read_text()
    ours, _, guests = sources.partition("The guest kernel")
    for package in ("libc6", "qemu-system-x86", "nftables", "btrfs-progs", "seabios"):
        assert f"\n{package} " in ours and (root.top / "share/licenses" / package).stat().st_size
    assert "Linux version" in guests and "\npython3 python3-defaults " in guests
    assert (root.top / "share/licenses/common-licenses/GPL-2").exists()
