"""Warm pools, and `space bench`."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from support import wait_until


@pytest.fixture(scope="module")
def warm(make_module_daemon):
    return make_module_daemon("--warm-memory-percent", "10", "--warm-min", "1", "--warm-max", "2")


def pool(daemon):
    (only,) = json.loads(daemon.cli("pool", "--json").stdout)
    return only


def warm_vms(daemon, count):
    wait_until(lambda: daemon.api.get("/v1/pools")["pools"], "the pool to exist")
    wait_until(lambda: pool(daemon)["ready"] == count, f"{count} warm sandboxes")
    return [daemon.vmm(path.name) for path in daemon.state_dir.glob("pool/sandboxes/warm_*")]


def cpu_ticks(process):
    return sum(map(int, (process.proc / "stat").read_text().rpartition(")")[2].split()[11:13]))


@pytest.mark.smoke
def test_a_create_claims_an_idle_vm_that_is_never_used_again(warm):
    (waiting,) = warm_vms(warm, 1)
    ticks = cpu_ticks(waiting)
    time.sleep(3)  # for its clock to fall behind
    assert cpu_ticks(waiting) - ticks <= 1

    identity = "hostname; cat /etc/machine-id; head -c 16 /dev/urandom | base64"
    earliest = time.time()
    with warm.api.create(networks=[{"name": "pooled", "aliases": ["me"]}]) as first:
        assert first.sh(["getent", "hosts", "me"])
        assert warm.vmm(first.id).pid == waiting.pid
        assert earliest - 1 < float(first.sh("date +%s.%N")) < time.time() + 1
        seen = first.sh(f"touch /root/mark; {identity}").split()
        assert seen[0] == f"sbx-{first.id[-12:]}"
        (following,) = warm_vms(warm, 1)
    with warm.api.create() as second:
        assert warm.vmm(second.id).pid == following.pid != waiting.pid
        assert not set(seen) & set(second.sh(f"test ! -e /root/mark && {identity}").split())
        second.act("suspend")
        second.act("wake")
        assert second.sh("hostname") == f"sbx-{second.id[-12:]}"


def test_a_pool_installs_the_root_ahead_only_for_those_that_need_it(warm):
    root = "/usr/local/share/ca-certificates/space-egress.crt"
    policy = {"egress": {"default_action": "deny", "allow": [{"profile": "pip"}]}}

    def has_root(sandbox):
        """By the file API, since a command would have it installed."""
        return warm.api.request("GET", f"{sandbox.path}/files/content?path={root}").status == 200

    warm_vms(warm, 1)
    with warm.api.create(network_policy=policy) as first:
        assert not has_root(first)
        warm_vms(warm, 2)
    with warm.api.create() as plain, warm.api.create(network_policy=policy) as second:
        assert (has_root(plain), has_root(second)) == (False, True)
        assert second.sh(f'grep -cxFf {root} "$SSL_CERT_FILE"') != "0"
    warm.cli("pool", "seed", "1")


def test_a_claim_that_a_crash_cut_short_still_gives_the_identity(warm):
    (waiting,) = warm_vms(warm, 1)
    warm.crash_at("warm-renamed")
    with warm.api.create() as sandbox:
        warm.wait_for_crash()
        assert warm.vmm(sandbox.id).pid == waiting.pid
        assert sandbox.sh("hostname") == f"sbx-{sandbox.id[-12:]}"


def test_a_warm_vm_that_has_died_is_passed_over(warm):
    (waiting,) = warm_vms(warm, 1)
    os.kill(waiting.pid, signal.SIGKILL)
    wait_until(lambda: not waiting.proc.exists(), "the VMM to end")
    with warm.api.create() as sandbox:
        assert sandbox.sh("echo hi") == "hi"
    # That was a miss, and so demand.
    assert pool(warm)["target"] == 2


def test_a_size_that_was_set_outlasts_a_restart_and_pools_end_with_the_daemon(warm):
    warm.cli("pool", "seed", "3")
    warm_vms(warm, 3)
    warm.stop()
    assert not warm.jailed()
    warm.start()
    warm_vms(warm, 3)
    warm.cli("pool", "seed", "1")
    assert len(warm_vms(warm, 1)) == 1
    assert "from 0 to 1000" in warm.cli("pool", "seed", "1001", status=1).stderr
    assert "nothing" in warm.cli("pool", "nothing", "1", status=1).stderr


def test_bench_reports_percentiles_and_leaves_nothing(warm):
    report = json.loads(warm.cli("bench", "--rounds=2", "--rest=0", "--json").stdout)
    rows = {row["name"]: row for row in report["results"]}
    assert {"create_ms", "first_command_ms", "command_ms", "checkpoint_ms", "wake_ms"} <= set(rows)
    for row in rows.values():
        assert sorted(row["samples"]) == [row["p50"], row["p99"]]
    assert report["runtime"] in ("qemu", "firecracker")
    assert not warm.sandboxes()
    assert not warm.api.get("/v1/snapshots")["data"]


def test_pools_stay_empty_while_the_host_is_short_of_memory(make_daemon):
    lines = Path("/proc/meminfo").read_text().splitlines()
    available_mib = next(int(x.split()[1]) for x in lines if x.startswith("MemAvailable")) >> 10
    # Enough to admit a sandbox, but not the double that pools wait for.
    daemon = make_daemon(
        "--warm-memory-percent=10", "--memory-headroom-mib", available_mib * 3 // 4
    )
    with daemon.api.create() as sandbox:
        assert sandbox.sh("echo hi") == "hi"
        assert pool(daemon)["ready"] == 0
        assert daemon.jailed() == daemon.jailed(sandbox.id)


def test_a_refused_create_leaves_the_pool_alone(make_daemon):
    lines = Path("/proc/meminfo").read_text().splitlines()
    total_mib = next(int(x.split()[1]) for x in lines if x.startswith("MemTotal")) >> 10
    daemon = make_daemon("--warm-memory-percent=10", "--warm-min=1", "--overcommit-percent=1")
    (waiting,) = warm_vms(daemon, 1)
    memory_mib = pool(daemon)["shape"]["memory_mib"]
    for _ in range(total_mib // 100 // memory_mib):
        daemon.api.create()
        (waiting,) = warm_vms(daemon, 1)
    operation = daemon.api.wait(daemon.api.post("/v1/sandboxes", {"template": "seed"}), "failed")
    assert operation["terminal_error"]["reason"] == "node_memory_capacity"
    assert [vmm.pid for vmm in warm_vms(daemon, 1)] == [waiting.pid]
