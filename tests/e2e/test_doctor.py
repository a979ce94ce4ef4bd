"""`space doctor`, on this host and on ones that a mount namespace makes worse."""

import json
import subprocess

import pytest

from support import SPACE, Cli, host, sanitizer


def doctor(*flags, setup=":"):
    """Returns the exit status and the findings by name, after `setup` has changed the mounts."""
    argv = ["unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "sh", SPACE, "doctor"]
    done = subprocess.run(
        [*argv, "--json", *flags], env=host.environment(), capture_output=True, text=True
    )
    sanitizer.check(done.stderr, "space doctor")
    assert done.stdout, done.stderr
    return done.returncode, {finding["check"]: finding for finding in json.loads(done.stdout)}


def test_a_fit_host_passes_and_is_not_changed(tmp_path):
    state_dir = tmp_path / "not/yet"
    place = f"mount -t tmpfs -o size=8G room {tmp_path}"
    status, findings = doctor("--allow-emulation", "--state-dir", state_dir, setup=place)
    assert status == 0, findings
    assert findings["kvm"]["result"] == ("ok" if host.HAS_KVM else "warning")
    assert findings["daemon"]["result"] == "warning"
    assert "space serve" in Cli()("doctor", "--state-dir", state_dir, status=None).stdout
    assert list(tmp_path.iterdir()) == []


def test_it_finds_the_daemon(daemon):
    status, findings = doctor("--state-dir", daemon.state_dir)
    assert status == 0
    assert findings["daemon"]["detail"] == f"running as process {daemon.process.pid}"


@pytest.mark.parametrize(
    ("check", "setup", "remedy"),
    [
        ("kvm", "mount -t tmpfs none /dev; mknod /dev/null c 1 3", "--allow-emulation"),
        ("programs", "mount --bind /etc/passwd /usr/bin/mmdebstrap", "apt install mmdebstrap"),
        ("cgroups", "mount -t tmpfs none /sys/fs/cgroup", "Mount cgroup v2"),
        ("network", "mount -t tmpfs none /dev/net", "modprobe tun"),
        ("disk", "mount -t tmpfs -o size=1G small {folder}", "--state-dir"),
        ("runtime", "export SPACE_RUNTIME=other", "firecracker or qemu"),
    ],
    ids=lambda value: value.split()[0],
)
def test_each_lack_fails_with_its_remedy(tmp_path, check, setup, remedy):
    status, findings = doctor("--state-dir", tmp_path, setup=setup.format(folder=tmp_path))
    assert (status, findings[check]["result"]) == (1, "failed")
    assert remedy in findings[check]["remedy"]


def test_a_misspelt_key_names_its_line(tmp_path):
    config = tmp_path / "space.conf"
    config.write_text("# a comment\nlisen = 127.0.0.1:1\n")
    assert "line 2: unknown key `lisen`" in Cli()("doctor", "--config", config, status=1).stderr


@pytest.mark.parametrize(
    "line", ["join-token = hidden", "s3-secret-key = hidden", "egress-proxy = http://a:hidden@b:1"]
)
def test_a_secret_is_refused_in_a_file_that_everyone_can_read(tmp_path, line):
    config = tmp_path / "space.conf"
    config.write_text(f"{line}\nlisen = 127.0.0.1:1\n")
    for mode, complaint in [(0o644, "everyone can read"), (0o640, "line 2: unknown key")]:
        config.chmod(mode)
        said = Cli()("doctor", "--config", config, status=1).stderr
        assert complaint in said and "hidden" not in said
