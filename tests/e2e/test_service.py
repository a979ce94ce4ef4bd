"""The daemon as a system service: readiness, the operators' group, and a plain filesystem."""

import grp
import os
import socket
import stat
import subprocess

import pytest

from support import SPACE, TIMEOUT, Cli, host

GROUP = grp.getgrnam("users")
NOBODY = 65534


def space_ls(config, groups):
    """As an ordinary user, who may not be able to reach the build folder by its path."""
    with SPACE.open("rb") as program, config.open("rb") as settings:
        return subprocess.run(
            [f"/proc/self/fd/{program.fileno()}", "ls"],
            env=host.environment(SPACE_CONFIG=f"/proc/self/fd/{settings.fileno()}"),
            pass_fds=[program.fileno(), settings.fileno()],
            user=NOBODY,
            group=NOBODY,
            extra_groups=groups,
            capture_output=True,
            text=True,
        )


def test_systemd_hears_once_the_daemon_is_ready(make_daemon):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0systemd")
        systemd.settimeout(TIMEOUT)
        make_daemon(env={"NOTIFY_SOCKET": "@systemd"})
        while systemd.recv(4096) != b"READY=1":
            continue


def test_only_the_group_uses_the_cli_without_sudo(make_daemon, tmp_path):
    daemon = make_daemon("--group", GROUP.gr_name)
    config = tmp_path / "space.conf"
    config.write_text(f"\ufeffgroup = users\r\nState-Dir = {daemon.state_dir}\r\n")
    assert stat.S_IMODE((daemon.state_dir / "admin.token").stat().st_mode) == 0o600
    assert space_ls(config, [GROUP.gr_gid]).returncode == 0
    assert "join the group" in space_ls(config, []).stderr

    daemon.flags = []
    daemon.restart()
    assert "join the group" in space_ls(config, [GROUP.gr_gid]).stderr


def test_a_group_that_does_not_exist_is_named(tmp_path):
    flags = ["--state-dir", tmp_path, "--allow-emulation", "--group", "no-such-group"]
    assert "there is no group `no-such-group`" in Cli()("serve", *flags, status=1).stderr


@pytest.mark.slow
def test_a_plain_filesystem_gets_a_btrfs_pool(make_filesystem, make_daemon, prepared_state):
    state_dir = make_filesystem("ext4", "20G") / "state"
    pool = state_dir / "pool"
    daemon = make_daemon(state_dir=state_dir, start=False)
    # This init makes the pool and stops short of the network; the rest comes from the shared one.
    flags = ["--state-dir", state_dir, "--allow-emulation", "--kernel", "/nonexistent"]
    assert "/nonexistent" in daemon.cli("init", *flags, status=1).stderr
    host.run("cp", "-a", "--sparse=always", prepared_state / "pool", state_dir)

    sandbox = daemon.start().api.create()
    sandbox.sh("echo kept >/note")
    assert host.run("findmnt", "--noheadings", "--output=FSTYPE", pool) == "btrfs\n"
    image = os.stat(state_dir / "pool.img")
    assert image.st_blocks * 512 >= image.st_size

    # As after a reboot, which leaves the pool unmounted.
    sandbox.act("suspend")
    host.wait_until(lambda: not daemon.jailed(), "its processes to let go of the pool")
    daemon.stop()
    host.run("umount", pool)
    daemon.start()
    sandbox.act("wake")
    assert sandbox.sh("cat /note") == "kept"
