"""Shapes that come from one boot, resizing, and the disk space that a guest frees."""

import os
from collections import Counter

import pytest

from support import host
from support.api import Sandbox

MIB = 1 << 20


def memory_mib(sandbox):
    return int(sandbox.sh("grep MemTotal /proc/meminfo").split()[1]) // 1024


def disk_mib(sandbox):
    return int(sandbox.sh("df -m --output=size /").split()[1])


def assert_has(daemon, sandbox, memory, disk):
    """In the guest, in the API, and in the limits that the host sets."""
    assert memory * 0.98 - 64 < memory_mib(sandbox) <= memory
    assert disk * 0.98 - 64 < disk_mib(sandbox) <= disk
    shape = sandbox.get()["shape"]
    assert (shape["memory_mib"], shape["disk_mib"]) == (memory, disk)
    limit = sandbox.api.get(f"{sandbox.path}/stats")["memory_max"] // MIB
    assert limit == memory * 33 // 32 + 320
    limits = (daemon.vmm(sandbox.id).proc / "limits").read_text()
    assert int(limits.partition("Max file size")[2].split()[0]) <= max(disk, memory * 4, 8192) * MIB


def resize(sandbox, expect="succeeded", **resources):
    return sandbox.api.wait(sandbox.api.patch(sandbox.path, {"resources": resources}), expect)


def held_mib(daemon, sandbox):
    """What the pool holds for its disk, and for that of the snapshot which it last woke from."""
    pool = daemon.state_dir / "pool"
    disks = [*pool.glob(f"sandboxes/{sandbox.id}/disk")]
    for manifest in pool.glob("snapshots/sleep_*/manifest.json"):
        try:
            if sandbox.id in manifest.read_text():
                disks.append(manifest.with_name("disk"))
        except FileNotFoundError:
            continue
    return max(disk.stat().st_blocks for disk in disks if disk.exists()) * 512 // MIB


@pytest.mark.smoke
def test_a_new_shape_needs_no_boot_and_can_grow(daemon, sandbox, make_sandbox, cli):
    boots = daemon.log().count("booting")
    sized = make_sandbox(resources={"memory_mib": 640, "disk_mib": 3000})
    assert daemon.log().count("booting") == boots
    assert_has(daemon, sized, 640, 3000)
    sized.sh("echo kept > /dev/shm/note")
    cli("update", sized.id, "--memory", "3584M", "--disk", "10G")
    assert_has(daemon, sized, 3584, 10240)
    assert sized.sh("cat /dev/shm/note") == "kept"
    assert int(sized.sh("df -m --output=size /dev/shm").split()[1]) > 1700
    assert int(sized.sh("cat /proc/sys/kernel/threads-max")) // 8 == memory_mib(sized)
    # Growing wrote no inode tables.
    assert held_mib(daemon, sized) < held_mib(daemon, sandbox) + 32


@pytest.mark.smoke
def test_deleted_files_go_back_to_the_pool(daemon, fresh_sandbox):
    before = held_mib(daemon, fresh_sandbox)
    fresh_sandbox.sh("cd /; yes | head -c 64M > big; yes kept | head -c 1M > small; sync")
    fresh_sandbox.act("suspend")
    fresh_sandbox.act("wake")
    assert held_mib(daemon, fresh_sandbox) >= before + 64
    fresh_sandbox.sh("rm /big")
    fresh_sandbox.act("pause")
    assert held_mib(daemon, fresh_sandbox) < before + 16
    fresh_sandbox.act("resume")
    fresh_sandbox.sh("echo 1 > /proc/sys/vm/drop_caches; yes kept | head -c 1M | cmp - /small")
    fresh_sandbox.sh("touch /thawed")


def checkpoint(daemon, sandbox):
    """Its id, and the MiB that the worker read and wrote for it."""
    io = daemon.child("worker").proc / "io"
    before = io.read_text().split()
    snapshot = sandbox.act("checkpoint")["result"]["snapshot_id"]
    after = io.read_text().split()
    return snapshot, *((int(after[at]) - int(before[at])) / MIB for at in (1, 3))


@pytest.mark.smoke
def test_a_save_takes_only_the_pages_written_since_the_last(daemon, api, fresh_sandbox):
    fresh_sandbox.sh("cd /dev/shm; yes old | head -c 48M > still; yes old | head -c 1M > changing")
    first, _, written = checkpoint(daemon, fresh_sandbox)
    # Firecracker has written the pages itself.
    assert (written < 24) == (fresh_sandbox.get()["runtime"] == "firecracker"), written
    fresh_sandbox.sh("yes new | head -c 1M 1<> /dev/shm/changing")
    second, read, _ = checkpoint(daemon, fresh_sandbox)
    # It reads a changed page from the guest and from the parent, and 16 MiB of page table.
    assert read < 96
    descriptors = (daemon.vmm(fresh_sandbox.id).proc / "fd").iterdir()
    assert not [link for link in descriptors if "userfault" in str(link.readlink())]
    fresh_sandbox.sh("echo third 1<> /dev/shm/changing")
    fresh_sandbox.act("suspend")
    fresh_sandbox.act("wake")
    fresh_sandbox.sh("yes old | head -c 48M | cmp - /dev/shm/still")
    assert fresh_sandbox.sh("head -1 /dev/shm/changing; tail -1 /dev/shm/changing") == "third\nnew"
    for snapshot in (first, second):
        api.delete(f"/v1/snapshots/{snapshot}")


@pytest.mark.long
def test_space_goes_back_unasked_and_the_disk_stays_whole(daemon, fresh_sandbox):
    before = held_mib(daemon, fresh_sandbox)
    # More gaps than the agent asks its kernel for at once.
    fresh_sandbox.sh("cd /; yes abc | head -c 150M | split -b 256K -d -a 3 - f; sync")
    fresh_sandbox.sh("rm /f*[02468]")
    host.wait_until(lambda: held_mib(daemon, fresh_sandbox) < before + 115, "the space to return")
    fresh_sandbox.sh("echo 1 > /proc/sys/vm/drop_caches; yes abc | head -c 75M | cksum > /sum")
    fresh_sandbox.sh("cat /f* | cksum | cmp - /sum")
    resize(fresh_sandbox, disk_mib=20000)
    fresh_sandbox.sh("rm /f*")
    fresh_sandbox.act("stop")
    assert held_mib(daemon, fresh_sandbox) < before + 24
    host.run("e2fsck", "-fn", daemon.state_dir / "pool/sandboxes" / fresh_sandbox.id / "disk")


@pytest.mark.slow
def test_memory_shrinks_only_as_far_as_the_guest_can_spare(daemon, api, fresh_sandbox):
    snapshot = fresh_sandbox.act("checkpoint")["result"]["snapshot_id"]
    fresh_sandbox.sh("echo kept > /dev/shm/note; fallocate -l 400M /dev/shm/big")
    refusal = resize(fresh_sandbox, "failed", memory_mib=512)["terminal_error"]
    assert "too much memory" in refusal["message"]
    assert_has(daemon, fresh_sandbox, 1024, 8192)

    fresh_sandbox.sh("head -c 200M /dev/zero 1<> /dev/shm/big; rm /dev/shm/big")
    resize(fresh_sandbox, memory_mib=512, disk_mib=9000)
    assert_has(daemon, fresh_sandbox, 512, 9000)
    assert fresh_sandbox.sh("cat /dev/shm/note") == "kept"
    assert api.request("PATCH", fresh_sandbox.path, {"resources": {"disk_mib": 8999}}).status == 400
    assert (
        "Stop the sandbox"
        in resize(fresh_sandbox, "failed", memory_mib=9216)["terminal_error"]["message"]
    )

    fresh_sandbox.act("rollback", {"snapshot_id": snapshot, "auto_restart": True})
    assert_has(daemon, fresh_sandbox, 1024, 8192)
    resize(fresh_sandbox, memory_mib=768)
    assert_has(daemon, fresh_sandbox, 768, 8192)
    fresh_sandbox.act("suspend")
    assert (
        "wake it" in resize(fresh_sandbox, "failed", memory_mib=1024)["terminal_error"]["message"]
    )
    api.delete(f"/v1/snapshots/{snapshot}")


@pytest.mark.long
def test_a_stopped_sandbox_takes_any_size(daemon, make_sandbox):
    large = make_sandbox(resources={"vcpu": 4})
    assert large.sh("nproc") == "4"
    boots = daemon.log().count("booting")
    assert make_sandbox(resources={"vcpu": 5}).sh("nproc") == "5"
    assert daemon.log().count("booting") == boots
    large.act("stop")
    resize(large, memory_mib=10240, disk_mib=9000)
    large.act("start")
    assert_has(daemon, large, 10240, 9000)
    large.act("suspend")
    large.act("wake")
    resize(large, memory_mib=12288)
    assert_has(daemon, large, 12288, 9000)
    assert large.sh("nproc") == "4"


@pytest.mark.slow
def test_a_resize_never_cuts_a_disk_that_grew_unrecorded(daemon, fresh_sandbox):
    fresh_sandbox.act("stop")
    disk = daemon.state_dir / "pool/sandboxes" / fresh_sandbox.id / "disk"
    # As a crash in the middle of a resize leaves it.
    os.truncate(disk, 9000 * MIB)
    resize(fresh_sandbox, memory_mib=512)
    assert (disk.stat().st_size, fresh_sandbox.get()["shape"]["disk_mib"]) == (9000 * MIB, 9000)


@pytest.mark.long
def test_memory_that_root_brings_online_is_not_the_guests_to_use(make_sandbox):
    greedy = make_sandbox(resources={"memory_mib": 512})
    greedy.sh("for block in /sys/devices/system/memory/memory?/online; do echo 1 > $block; done")
    greedy.sh("for block in /sys/devices/system/memory/memory1?/online; do echo 1 > $block; done")
    assert memory_mib(greedy) > 2048
    with greedy.start(
        "mount -o remount,size=2G /dev/shm; yes | head -c 1500M > /dev/shm/big", user="root"
    ):
        greedy.wait_for_state("stopped")


@pytest.mark.long
def test_a_shape_gets_a_base_of_its_own_in_the_background(make_daemon):
    daemon = make_daemon("--warm-memory-percent=10", "--warm-min=0", "--warm-max=0")

    def create(**resources):
        accepted = daemon.api.post("/v1/sandboxes", {"template": "seed", "resources": resources})
        return Sandbox(daemon.api, accepted["sandbox_id"]), daemon.api.wait(accepted)["phases"]

    def count_bases():
        return len([*daemon.state_dir.glob("pool/snapshots/base_*")])

    # New hardware: the first sandbox boots, beside a floor and a base of its shape.
    before = count_bases()
    first, phases = create(vcpu=4, memory_mib=1536)
    assert "worker.boot" in phases
    host.wait_until(lambda: count_bases() == before + 2, "two more bases")
    second, phases = create(vcpu=4, memory_mib=1536)
    assert {"worker.boot", "worker.resize"}.isdisjoint(phases)
    for sandbox in (first, second):
        assert sandbox.sh("nproc") == "4"
        assert_has(daemon, sandbox, 1536, 8192)


@pytest.mark.long
def test_a_burst_that_does_not_all_fit_is_measured(make_daemon):
    host_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // MIB
    daemon = make_daemon("--overcommit-percent", 2048 * 100 // host_mib + 1)
    done = daemon.cli("bench", "--rounds=1", "--measure=burst", "--burst-size=8", "--json")
    assert "had room for only" in done.stderr
    assert "burst_refused_count" in done.stdout
    assert not daemon.sandboxes()


def count_work(process):
    """MiB read and written, the system calls that did it, and major faults."""
    io = dict(line.split(": ") for line in (process.proc / "io").read_text().splitlines())
    faults = (process.proc / "stat").read_text().rpartition(") ")[2].split()[9]
    calls = int(io["syscr"]) + int(io["syscw"])
    return Counter(
        read=int(io["rchar"]) // MIB,
        written=int(io["wchar"]) // MIB,
        calls=calls,
        faults=int(faults),
    )


@pytest.mark.long
def test_the_work_of_a_save_and_a_wake_is_counted(daemon, fresh_sandbox, capsys):
    """Times mean nothing where the kvm lane emulates its host, but these counts do."""
    worker, counts = daemon.child("worker"), {}
    fresh_sandbox.sh("yes abc | head -c 64M > /dev/shm/data")
    before = count_work(worker)
    fresh_sandbox.act("suspend")
    # The worker's counts include those of the VMM, which it has reaped.
    counts["a save of 64 MiB"] = saved = count_work(worker) - before
    os.sync()
    for memory in daemon.state_dir.glob("pool/snapshots/sleep_*/memory"):
        with memory.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    fresh_sandbox.act("wake")
    fresh_sandbox.sh("yes abc | head -c 64M | cmp - /dev/shm/data")
    vmm = daemon.vmm(fresh_sandbox.id)
    counts["the VMM's wake from a cold cache, and a read of all"] = woken = count_work(vmm)
    fresh_sandbox.sh("dd if=/dev/zero of=/big bs=1M count=64 conv=fsync status=none")
    counts["the VMM's writing of a file of 64 MiB"] = disk = count_work(vmm) - woken
    with capsys.disabled():
        print(*(f"\n{name}: {dict(count)}" for name, count in counts.items()))

    pages = 64 * MIB // 4096
    assert saved["calls"] < pages / 2
    assert saved["written"] < 96
    assert woken["faults"] < pages / 16
    assert 64 <= disk["written"] < 96
