"""A minimal Debian or Ubuntu on a filesystem of its own, entered by chroot."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

from support import host

KERNEL_FOLDERS = ["dev", "proc", "sys"]
# What it takes to reach Debian's and PyPI's servers from wherever the host is.
NETWORK_FILES = ["etc/resolv.conf", "etc/hosts"]
AUTHORITIES = "usr/local/share/ca-certificates"
ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
}


UBUNTU = ["jammy", "noble"]
UBUNTU_KEYRING = Path("usr/share/keyrings/ubuntu-archive-keyring.gpg")


def _ubuntu_keyring(folder: Path) -> Path:
    """Debian 12 has no package of it, and Debian 13 has."""
    if ("/" / UBUNTU_KEYRING).exists():
        return "/" / UBUNTU_KEYRING
    extract = ["mmdebstrap", "--variant=extract", "--include=ubuntu-keyring", "trixie"]
    host.run(*host.with_network(*extract, folder / "keys", "http://deb.debian.org/debian"))
    return folder / "keys" / UBUNTU_KEYRING


class CleanRoot:
    def __init__(self, folder: Path, release: str, packages: list[str]) -> None:
        self.image, self.path = folder / "root.img", folder / "root"
        host.run("truncate", "--size=60G", self.image)
        host.run("mkfs.ext4", "-q", self.image)
        host.run("mount", "-oX-mount.mkdir", "-o", "loop,nobarrier", self.image, self.path)
        include = f"--include={','.join(['apt', 'ca-certificates', *packages])}"
        bootstrap = ["mmdebstrap", "--variant=minbase", include, release, str(self.path)]
        if release in UBUNTU:
            bootstrap.insert(1, f"--keyring={_ubuntu_keyring(folder)}")
            for suite in (release, f"{release}-updates"):
                bootstrap.append(f"deb http://archive.ubuntu.com/ubuntu {suite} main universe")
        host.run(*host.with_network(*bootstrap))
        for name in NETWORK_FILES:
            (self.path / name).unlink(missing_ok=True)
            shutil.copy(f"/{name}", self.path / name)
        shutil.copytree(f"/{AUTHORITIES}", self.path / AUTHORITIES, dirs_exist_ok=True)
        for name in KERNEL_FOLDERS:
            host.run("mount", "--rbind", f"/{name}", self.path / name)
        self.sh("update-ca-certificates; useradd --create-home --shell /bin/bash tester")

    def sh(self, script: str, user: str = "root", online: bool = False) -> str:
        """Runs a script, which must succeed, and returns its output."""
        argv = ["chroot", self.path, "su", "--login", user, "-c", f"set -e; {script}"]
        done = subprocess.run(
            host.with_network(*argv) if online else argv,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        return done.stdout

    def apt_install(self, names: str) -> None:
        install = "DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends"
        self.sh(f"apt-get -qq update; {install} {names}", online=True)

    def install(self, package: Path) -> None:
        shutil.copy(package, self.path / "tmp/space.deb")
        self.apt_install("/tmp/space.deb")

    def unmount(self) -> None:
        for process in host.processes():
            with contextlib.suppress(OSError):
                if (process.proc / "root").samefile(self.path):
                    os.kill(process.pid, signal.SIGKILL)
        if self.path.is_mount():
            unmount = ["umount", "--recursive", self.path]
            host.wait_until(lambda: subprocess.run(unmount).returncode == 0, "the root to be free")
