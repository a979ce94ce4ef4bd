"""The README's commands and the .deb, on systems that have never seen the project.

They test the last commit, and fetch packages from Debian, Ubuntu and PyPI.
"""

import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest
from clean_root import ENVIRONMENT, UBUNTU, CleanRoot

from support import ROOT, host, kvm_host
from support.store import Store

pytestmark = pytest.mark.timeout(2 * 3600)

EMULATION = "" if host.HAS_KVM else "--allow-emulation"
ENTER_ROOT = """
mount -t ext4 /dev/vda /root
mount --move /host /root/mnt
exec switch_root /root /lib/systemd/systemd --unit=check.service --show-status=no
"""
CHECK_UNIT = """
[Unit]
Wants=multi-user.target
After=multi-user.target space.service
SuccessAction=reboot
FailureAction=reboot

[Service]
Type=oneshot
ExecStart=/bin/bash /mnt/check.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
"""


@pytest.fixture(scope="module")
def make_root():
    with contextlib.closing(Store()) as store, contextlib.ExitStack() as cleanup:

        def make(release, *packages):
            root = CleanRoot(store.new_folder(), release, list(packages))
            cleanup.callback(root.unmount)
            return root

        yield make


@pytest.fixture(scope="module", params=["bookworm", "trixie", *UBUNTU])
def release(request):
    return request.param


@pytest.fixture(scope="module")
def checkout(make_root, release):
    """A root in which an ordinary user with sudo has cloned the project."""
    root = make_root(release, "git", "sudo")
    (root.path / "etc/sudoers.d/tester").write_text("tester ALL=(ALL) NOPASSWD: ALL\n")
    host.run("git", "clone", "-q", "--bare", "--no-local", ROOT, root.path / "srv/space.git")
    root.sh("chown -R tester /srv/space.git")
    root.sh("git clone -q file:///srv/space.git", user="tester")
    return root


@pytest.fixture(scope="module")
def package(checkout):
    name = checkout.sh("CI=true space/scripts/package", user="tester", online=True).strip()
    return checkout.path / "home/tester/space" / name


def test_quickstart(checkout):
    script = (
        "cd space; trap 'sudo build/space reset --yes' EXIT; export SPACE_LISTEN=127.0.0.1:0;"
        "scripts/quickstart; scripts/quickstart"
    )
    assert checkout.sh(script, user="tester", online=True).count("Hello from root") == 2


def test_the_default_lane(checkout):
    assert " passed" in checkout.sh("space/scripts/test", user="tester", online=True)


@pytest.fixture(scope="module")
def installed(make_root, release, package):
    """A root with no checkout, where the package is installed and `space init` has run."""
    root = make_root(release)
    root.install(package)
    root.sh(f"space init {EMULATION}", online=True)
    instance = root.sh("cat /var/lib/space/instance").strip()
    yield root
    for cgroup in host.cgroups_of(instance):
        cgroup.rmdir()


def test_the_package_runs_a_microvm(installed):
    installed.sh("space doctor; test -s /usr/share/man/man1/space.1.gz")
    serve = ["chroot", installed.path, "space", "serve", "--warm-memory-percent=0"]
    with subprocess.Popen(serve, env=ENVIRONMENT) as daemon:
        try:
            host.wait_until(lambda: installed.sh("space ls 2>/dev/null || :"), "the daemon")
            assert installed.sh("space run -- uname -r").strip().endswith("cloud-amd64")

            assert "join the group" in installed.sh("! space ls 2>&1", user="tester")
            installed.sh("usermod --append --groups space tester")
            assert installed.sh("space run -- echo a member", user="tester") == "a member\n"
        finally:
            daemon.terminate()


def make_upgrade(package, folder):
    host.run("dpkg-deb", "--raw-extract", package, folder / "upgrade")
    host.run("sed", "-i", "/^Version:/s/$/+1/", folder / "upgrade/DEBIAN/control")
    host.run("dpkg-deb", "-Znone", "--build", folder / "upgrade", folder / "upgrade.deb")


def add_debians_kernel(root):
    modules = kvm_host.modules()
    shutil.copytree(modules, root.path / "usr/lib/modules" / modules.name, symlinks=True)
    return kvm_host.KERNEL


def make_like_ubuntu_server(root, release):
    """Its own kernel, and all that might stand in a sandbox's way. Returns a copy of the kernel."""
    resolved = "systemd" if release == "jammy" else "systemd-resolved"
    root.apt_install("linux-image-virtual apparmor ufw docker.io procps iproute2 dnsmasq-base")
    root.apt_install(f"busybox-static dbus {resolved}")
    root.sh(
        "sed -i s/^ENABLED=no/ENABLED=yes/ /etc/ufw/ufw.conf; systemctl enable systemd-resolved;"
        "ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf;"
        "echo 'egress-open = 10.99.0.2' >>/etc/space/space.conf"
    )
    kernel = root.path.with_name("kernel")
    for name in ("boot", "lib/modules"):
        shutil.copytree(root.path / name, kernel / name, symlinks=True)
    return kernel


def test_sandboxes_outlive_restart_upgrade_and_reboot(installed, release, package, tmp_path):
    root = installed
    root.apt_install("systemd-sysv udev")
    is_ubuntu = release in UBUNTU
    kernel = make_like_ubuntu_server(root, release) if is_ubuntu else add_debians_kernel(root)
    (root.path / "etc/systemd/system/check.service").write_text(CHECK_UNIT)
    root.sh("systemctl mask serial-getty@ttyS0.service")
    root.unmount()

    make_upgrade(package, tmp_path)
    shutil.copy(Path(__file__).with_name("check.sh"), tmp_path)
    for boot in ("first", "second"):
        kvm_host.boot(tmp_path, root.image, ENTER_ROOT, timeout=3600, kernel=kernel)
        assert (tmp_path / f"{boot}-boot-passed").exists()
