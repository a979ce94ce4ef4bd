"""The seed template, and what sets its clones apart."""

import time
from pathlib import Path

import pytest

from support import host

CLOCK_TOLERANCE = 2


@pytest.mark.smoke
def test_a_command_runs_as_root_in_a_vm_of_the_expected_kind(sandbox):
    assert sandbox.sh("id -u") == "0"
    ours = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert sandbox.sh("cat /proc/sys/kernel/random/boot_id") != ours
    described = sandbox.get()
    assert described["runtime"] == (host.RUNTIME or described["runtime"])
    assert (described["accelerator"] == "kvm") == host.HAS_KVM


def test_the_seed_has_its_tools(sandbox):
    sandbox.sh(
        "set -e; bash -c :; git --version; curl --version; ps -e; ip link; python3 -V;"
        "command -v pip; test -s /etc/ssl/certs/ca-certificates.crt"
    )
    assert sandbox.sh(["python", "-c", "import pip; print(6 * 7)"]) == "42"


def test_the_default_user_has_sudo_without_a_password(sandbox):
    result = sandbox.run("id -un; pwd; sudo -n id -un")
    assert (result.text.split(), result.stderr) == (["user", "/home/user", "root"], b"")


def test_the_seed_has_no_credential_of_the_host(sandbox):
    places = "/etc/apt /etc/environment /etc/profile.d /root /home /var/log /proc/1/environ"
    secret = rf"{host.CANARY}|://[^/ ]+:[^/ ]+@|PRIVATE KEY|Acquire::https?::Proxy"
    assert sandbox.run(f"grep -rlsE '{secret}' {places}", user="root").text == ""
    assert host.CANARY not in sandbox.sh("env")

    files = "/etc/apt/auth.conf /etc/apt/auth.conf.d/* /etc/ssh/*_key /root/.ssh /root/.netrc"
    assert sandbox.run(f"ls -d {files} /usr/local/share/ca-certificates/*", user="root").text == ""
    hashes = sandbox.sh("cut -d: -f2 /etc/shadow").splitlines()
    assert all(entry in ("*", "!", "!*") for entry in hashes)
    assert sandbox.sh("grep ^nameserver /etc/resolv.conf") == "nameserver 10.11.0.1"


@pytest.mark.smoke
def test_clones_differ_from_their_first_command_on(make_sandbox):
    def first_look():
        before, clone = time.time(), make_sandbox()
        *identity, clock = clone.sh(
            "od -An -N16 -tx /dev/urandom; uname -n; cat /etc/machine-id; date +%s.%N"
        ).splitlines()
        assert before - CLOCK_TOLERANCE < float(clock) < time.time() + CLOCK_TOLERANCE
        assert clone.sh("cat /etc/hostname") == identity[1]
        return identity

    one, other = first_look(), first_look()
    assert len(one) == 3
    assert all(mine != theirs for mine, theirs in zip(one, other, strict=True))
