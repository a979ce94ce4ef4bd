"""The jail around each VMM and gateway, as the host sees it through /proc."""

import grp
import os
import stat
from pathlib import Path

import pytest

from support import host

MIB = 1 << 20
CGROUP_V2 = (host.CGROUPS / "cgroup.controllers").exists()


@pytest.fixture
def jailed(daemon, sandbox):
    found = daemon.jailed(sandbox.id)
    assert daemon.vmm(sandbox.id) in found
    return found


def threads(process):
    """The status of each thread, since credentials and filters belong to threads."""
    for task in (process.proc / "task").iterdir():
        try:
            yield host.Process(int(task.name), process.name, process.parent, "").status()
        except (FileNotFoundError, ProcessLookupError):
            continue


def cgroup_value(process, name):
    controller = "" if CGROUP_V2 else name.partition(".")[0]
    entries = (line.split(":", 2) for line in process.cgroups.splitlines())
    (group,) = (path for _, names, path in entries if controller in names.split(","))
    return Path(f"{host.CGROUPS}/{controller}{group}/{name}").read_text().split()[0]


@pytest.mark.smoke
def test_no_thread_has_any_privilege(jailed):
    host_groups = {str(group.gr_gid) for group in grp.getgrall()}
    for process in jailed:
        for status in threads(process):
            assert "0" not in f"{status['Uid']} {status['Gid']}".split()
            assert not host_groups & set(status["Groups"].split())
            for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
                assert int(status[name], 16) == 0, name
            assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


@pytest.mark.smoke
def test_ps_says_what_each_is(daemon, sandbox):
    assert daemon.vmm(sandbox.id).name == sandbox.get()["runtime"]
    assert daemon.gateway(sandbox.id).name == "space-gateway"


@pytest.mark.smoke
def test_each_has_its_own_uid_and_namespaces(daemon, sandbox, fresh_sandbox):
    everyone = [*daemon.jailed(sandbox.id), *daemon.jailed(fresh_sandbox.id), daemon.child("api")]
    assert len({process.status()["Uid"] for process in everyone}) == len(everyone)

    def namespaces(kind, processes):
        return {os.readlink(process.proc / "ns" / kind) for process in processes}

    for kind in ("mnt", "pid", "ipc", "uts", "cgroup"):
        assert len(namespaces(kind, everyone)) == len(everyone), kind
    assert len(namespaces("net", everyone)) == 3


@pytest.mark.smoke
def test_the_root_holds_nothing_of_the_host(jailed):
    for process in jailed:
        root = process.proc / "root"
        assert os.statvfs(root).f_flag & os.ST_RDONLY
        hidden = {"bin", "etc", "home", "root", "sys", "usr", "var", "proc"}
        assert hidden & set(os.listdir(root)) == ({"proc"} if host.SANITIZED else set())
        devices = {path.name for path in (root / "dev").rglob("*") if not path.is_dir()}
        assert devices <= {"null", "urandom", "kvm", "tun"}
        assert host.CANARY not in (process.proc / "environ").read_text()


@pytest.mark.smoke
def test_no_descriptor_leads_out_of_the_root(jailed):
    for process in jailed:
        for descriptor in (process.proc / "fd").iterdir():
            assert not descriptor.is_dir(), os.readlink(descriptor)


@pytest.mark.smoke
def test_the_vmm_can_write_only_its_own_files(daemon, sandbox):
    vmm = daemon.vmm(sandbox.id)
    files = [path for path in (vmm.proc / "root").iterdir() if path.is_file()]
    writable = [path for path in files if not os.statvfs(path).f_flag & os.ST_RDONLY]
    own = {
        path.stat().st_ino for path in (daemon.state_dir / "pool/sandboxes" / sandbox.id).iterdir()
    }
    assert writable
    for path in writable:
        assert path.stat().st_ino in own, path
        assert not path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@pytest.mark.smoke
def test_a_guest_gets_neither_nested_virtualization_nor_merged_pages(daemon, sandbox):
    flags = set(sandbox.sh("grep -m1 ^flags /proc/cpuinfo").split())
    assert flags & {"hypervisor", "svm", "vmx"} == {"hypervisor"}
    assert " mg " not in (daemon.vmm(sandbox.id).proc / "smaps").read_text()


@pytest.mark.smoke
def test_the_network_namespace_has_no_way_out(daemon, sandbox):
    inside = ["nsenter", f"--net={daemon.vmm(sandbox.id).proc}/ns/net"]
    assert host.run(*inside, "ip", "link", "show", "type", "veth") == ""
    assert " via " not in host.run(*inside, "ip", "route", "show", "table", "all")
    assert host.run(*inside, "cat", "/proc/sys/net/ipv4/ip_forward") == "0\n"


@pytest.mark.smoke
def test_cgroups_limit_memory_tasks_and_cpu(daemon, sandbox):
    guest_memory = int(sandbox.sh("grep MemTotal /proc/meminfo").split()[1]) * 1024
    vcpus = int(sandbox.sh("nproc"))
    memory, quota = ("memory.max", "cpu.max")
    if not CGROUP_V2:
        memory, quota = ("memory.limit_in_bytes", "cpu.cfs_quota_us")
    for process in daemon.jailed(sandbox.id):
        assert 0 < int(cgroup_value(process, memory)) <= guest_memory + 1024 * MIB
        assert 0 < int(cgroup_value(process, "pids.max")) <= 8192
        assert 0 < int(cgroup_value(process, quota)) <= (vcpus + 1) * 100_000
    assert int(cgroup_value(daemon.vmm(sandbox.id), memory)) > guest_memory


def test_nothing_starts_if_confinement_fails(make_daemon):
    daemon = make_daemon()
    before = set(host.processes())

    def refusal(folder, *mount_options):
        host.run("mount", *mount_options, folder)
        try:
            accepted = daemon.api.post("/v1/sandboxes", {"template": "seed"})
            operation = daemon.api.wait(accepted, expect="failed")
        finally:
            host.run("umount", "--lazy", folder)
        host.wait_until(lambda: set(host.processes()) <= before, "no process to be left")
        return str(operation["terminal_error"])

    cgroup = host.cgroups_of(daemon.instance)[-1]
    assert "Read-only file system" in refusal(cgroup, "--bind", "--read-only", cgroup)
    bundles = daemon.state_dir / "pool/bundles"
    assert "bundle" in refusal(bundles, "-t", "tmpfs", "empty")
    assert daemon.api.create().sh("echo mended") == "mended"
