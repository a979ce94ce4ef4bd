"""The guest is a full Linux, with an identity of its own."""

import shutil
import time
from pathlib import Path

import pytest

from support import Sandbox

CONTAINER = """
mkdir -p /tmp/bundle/upper /tmp/bundle/work /tmp/bundle/rootfs && cd /tmp/bundle
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay rootfs
runc spec
python3 - <<'END'
import json
spec = json.load(open("config.json"))
spec["process"]["terminal"] = False
spec["process"]["args"] = ["sh", "-c", "echo $$ $(hostname) $(cat /sys/fs/cgroup/memory.max)"]
spec["linux"]["resources"]["memory"] = {"limit": 64 << 20}
json.dump(spec, open("config.json", "w"))
END
runc run inner
"""

CONNECTIONS = """
import socket, sys
server = socket.create_server(("127.0.0.1", 0))
near = socket.create_connection(server.getsockname())
far, _ = server.accept()
outside = socket.socket()
outside.setsockopt(socket.IPPROTO_TCP, 19, 1)  # TCP_REPAIR: established, with no packet sent
outside.connect(("10.11.0.1", 9))
outside.setsockopt(socket.IPPROTO_TCP, 19, -1)
print("connected", flush=True)
try:
    outside.recv(1)
except ConnectionAbortedError:
    near.send(b"loopback lives")
    print(far.recv(99).decode())
"""

# Between the two saves only the disk writes to the buffer, so no vCPU marks its pages as changed.
DEVICE_WRITES = """
import mmap, os, time

def stage(name):
    os.write(1, f"{name}\\n".encode())
    while not os.path.exists(f"/dev/shm/after-{name}"):
        time.sleep(0.05)

data = os.urandom(1 << 20)
with open("/root/data", "wb") as file:
    file.write(data)
buffer = mmap.mmap(-1, len(data))
buffer.write(b"?" * len(data))
stage("touched")
os.preadv(os.open("/root/data", os.O_RDONLY | os.O_DIRECT), [buffer], 0)
stage("read")
for cpu in range(os.cpu_count()):
    os.sched_setaffinity(0, {cpu})
    time.sleep(0.01)
print(buffer[:] == data, os.cpu_count())
"""


def test_the_usual_filesystems_are_mounted(sandbox):
    paths = ["/", "/proc", "/sys", "/dev", "/dev/pts", "/dev/shm", "/sys/fs/cgroup", "/run"]
    types = sandbox.sh(["stat", "-f", "-c", "%T", *paths]).split()
    assert types == ["ext2/ext3", "proc", "sysfs", "tmpfs", "devpts", "tmpfs", "cgroup2fs", "tmpfs"]
    assert sandbox.run(["bash", "-c", "cat <(echo by descriptor)"]).text == "by descriptor"


def test_limits_are_those_of_a_developers_machine(sandbox):
    names = "fs/inotify/max_user_watches fs/inotify/max_user_instances vm/max_map_count fs/file-max"
    shown = sandbox.sh(f"cd /proc/sys; cat {names}; ulimit -Sn; ulimit -Hn", user="user").split()
    assert list(map(int, shown)) == [524288, 1024, 1048576, 2**63 - 1, 65536, 1048576]


@pytest.mark.slow
def test_a_user_may_watch_a_large_tree_and_listen_on_port_80(sandbox):
    script = """
import ctypes, os, socket
socket.create_server(("127.0.0.1", 80))
socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
libc = ctypes.CDLL(None)
folders = [os.fsencode(entry.path) for entry in os.scandir("/usr/bin") if not entry.is_symlink()]
watchers = [libc.inotify_init() for _ in range(150)]
print(sum(libc.inotify_add_watch(fd, path, 2) > 0 for fd in watchers for path in folders[:100]))
"""
    assert sandbox.sh(["python3", "-c", script], user="user") == "15000"


BUSYBOX = Path("/bin/busybox")


@pytest.mark.parametrize(
    "command",
    [
        "poweroff -f",
        pytest.param("halt -f", marks=pytest.mark.slow),
        pytest.param("poweroff", marks=pytest.mark.slow),
    ],
)
def test_a_power_off_stops_the_sandbox(fresh_sandbox, cli, command):
    cli("cp", BUSYBOX, f"{fresh_sandbox.id}:/tmp/busybox")
    later = f"until test -e /tmp/go; do sleep 0.1; done; /tmp/busybox {command}"
    cli("exec", "-d", "-u", "root", fresh_sandbox.id, "sh", "-c", later)
    fresh_sandbox.api.request("POST", f"{fresh_sandbox.path}/files:mkdir", {"path": "/tmp/go"})
    fresh_sandbox.wait_for_state("stopped")


def test_modules_load_on_demand(sandbox):
    loaded = sandbox.sh(
        """set -e
        cd "$(mktemp -d)"; mkdir a b c
        unshare -m mount -t overlay -o lowerdir=a:b overlay c
        unshare -n ip tuntap add mode tun
        : </dev/fuse
        cut -d' ' -f1 /proc/modules"""
    )
    # Debian 13's kernel has fuse built in.
    assert {"overlay", "tun"} <= set(loaded.split())


def test_each_sandbox_has_its_own_identity_and_the_right_time(sandbox, make_sandbox):
    before, fresh_sandbox = time.time(), make_sandbox()
    assert before - 2 < float(fresh_sandbox.sh("date +%s.%N")) < time.time() + 2
    facts = "hostname; cat /etc/machine-id; od -An -N16 -tx8 /dev/urandom"
    for one, other in zip(sandbox.sh(facts).split(), fresh_sandbox.sh(facts).split(), strict=True):
        assert one != other
    assert fresh_sandbox.sh("hostname -i; cat /etc/hostname").split() == [
        "127.0.1.1",
        fresh_sandbox.sh("hostname"),
    ]


def test_no_workload_runs_in_a_fork_before_it_has_its_identity(fresh_sandbox, api, cli):
    script = """read old </proc/sys/kernel/hostname; echo counting
        while read name </proc/sys/kernel/hostname && [ $name = $old ]; do n=$((n + 1)); done
        echo $n"""
    with fresh_sandbox.start(script) as stream:
        process_id = stream.until("process_started").data["process_id"]
        stream.until("stdout")
    counts = []
    for child in fresh_sandbox.act("fork", {"count": 3})["result"]["results"]:
        with Sandbox(api, child["sandbox_id"]) as fork:
            counts.append(int(cli("logs", "-f", fork.id, process_id).stdout.split()[1]))
    assert len(set(counts)) == 1


@pytest.mark.slow
def test_a_wake_ends_outside_connections_and_keeps_inner_ones(fresh_sandbox, cli):
    with fresh_sandbox.start(["python3", "-c", CONNECTIONS], user="root") as stream:
        process_id = stream.until("process_started").data["process_id"]
        stream.until("stdout")
    fresh_sandbox.act("suspend")
    fresh_sandbox.act("wake")
    assert cli("logs", "-f", fresh_sandbox.id, process_id).stdout == "connected\nloopback lives\n"


@pytest.mark.long
def test_a_large_guest_keeps_what_a_device_wrote_between_two_saves(api, cli, make_sandbox):
    """Over 3 GiB its memory is in two parts. Run this in the kvm lane too, with `-m long`."""
    large = make_sandbox(resources={"vcpu": 3, "memory_mib": 4096})
    with large.start(["python3", "-c", DEVICE_WRITES], user="root") as stream:
        process_id = stream.until("process_started").data["process_id"]
        stream.until("stdout")
        snapshot = large.act("checkpoint")["result"]["snapshot_id"]
        large.sh("touch /dev/shm/after-touched")
        stream.until("stdout")
    large.act("suspend")
    large.act("wake")
    large.sh("touch /dev/shm/after-read")
    assert cli("logs", "-f", large.id, process_id).stdout == "touched\nread\nTrue 3\n"
    api.delete(f"/v1/snapshots/{snapshot}")


@pytest.mark.slow
def test_xattrs_inotify_and_nftables_work(sandbox):
    script = """
import ctypes, os, socket, struct, tempfile
libc, folder = ctypes.CDLL(None), tempfile.mkdtemp()
watch = libc.inotify_init()
libc.inotify_add_watch(watch, folder.encode(), 4)  # IN_ATTRIB
os.setxattr(folder, "user.note", b"kept")
print(os.getxattr(folder, "user.note").decode(), len(os.read(watch, 99)))
netfilter = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)
netfilter.send(struct.pack("IHHIII", 20, 0xA10, 1, 0, 0, 0))  # NFT_MSG_GETGEN
print(hex(struct.unpack_from("IH", netfilter.recv(999))[1]))
"""
    assert sandbox.sh(["python3", "-c", script]).split() == ["kept", "16", "0xa0f"]


@pytest.mark.slow
def test_a_container_runtime_runs_inside(fresh_sandbox, cli):
    program = Path(shutil.which("runc")).read_bytes()
    install = "cat >/usr/local/bin/runc && chmod +x /usr/local/bin/runc"
    cli("exec", "-i", "-u", "root", fresh_sandbox.id, "sh", "-c", install, input=program)
    assert fresh_sandbox.sh(["sh", "-ec", CONTAINER]) == f"1 runc {64 << 20}"
