"""What root in a guest can see, and what it can take from its neighbours."""

import base64
import contextlib
import errno
import json
import mmap
import os
import re
import socket
import subprocess
import time
from collections import Counter

import pytest

from support import Result, host, wait_until
from support.egress import policy
from support.footprint import growing_at_most, kib

MIB = 1 << 20
# It does not match itself, so it may enter a guest.
MARKER = "plante[d]-[a-z]*-[0-9a-f]*-end"
PLANT = """
for folder in /root /tmp /dev/shm; do echo $1 >$folder/$1; done
setsid python3 -c '
import socket, sys
local = socket.socket(socket.AF_UNIX)
local.bind("\\0" + sys.argv[1])
server = socket.create_server(("", int(sys.argv[2])))
print(flush=True)
while True:
    server.accept()[0].sendall(sys.argv[1].encode() + b"\\n")
' $1 $2 2>&1 | head -n 1 >/tmp/listening &
until test -s /tmp/listening; do sleep 0.1; done; sync
"""
LOOK = """
for address in 127.0.0.1 10.11.0.2 10.11.0.1; do
    for port in "$@"; do head -n 1 </dev/tcp/$address/$port; done
done
cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ /proc/net/unix /proc/mounts
find /root /tmp /run /dev /home /mnt /media /proc/1/root/tmp/
"""


def marker(owner):
    return f"planted-{owner}-{os.urandom(8).hex()}-end"


def found_in(path, wanted):
    """Which of these the data of a sparse file holds."""
    found, end = set(), 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError as error:
                assert error.errno == errno.ENXIO
                return found
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            found |= {each for each in wanted if contents.find(each.encode(), start, end) >= 0}


@contextlib.contextmanager
def planted_on_the_host(name, folders):
    """As files, a process and two sockets. Gives the TCP listener."""
    with (
        socket.create_server(("", 0)) as listener,
        socket.socket(socket.AF_UNIX) as local,
        subprocess.Popen([name], executable="cat", stdin=subprocess.PIPE),
    ):
        local.bind(f"\0{name}")
        for folder in folders:
            (folder / name).write_text(name)
        yield listener
        for folder in folders:
            (folder / name).unlink()


@pytest.mark.slow
def test_root_finds_only_its_own_markers(daemon, make_sandbox, tmp_path):
    of_host, of_neighbour, of_deleted, own = map(marker, ("host", "neighbour", "deleted", "own"))
    with planted_on_the_host(of_host, [tmp_path, daemon.state_dir]) as listener:
        port = str(listener.getsockname()[1])
        make_sandbox().sh(["sh", "-c", PLANT, "-", of_neighbour, port])
        with daemon.api.create() as deleted:
            deleted.sh(f"echo {of_deleted} | tee /root/note /dev/shm/note; sync")
        guest = make_sandbox(network_policy=policy(default="allow"))
        guest.sh(["sh", "-c", PLANT, "-", own, "7777"])
        seen = guest.run(["bash", "-c", LOOK, "-", "7777", port], user="root").stdout
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert seen.startswith(f"{own}\n{own}\n".encode())
    assert set(re.findall(MARKER, seen.decode(errors="replace"))) == {own}

    # It has no way to the host's files but its two disks: no shared folder, and no vsock.
    network, disk, balloon = "0x0001", "0x0002", "0x0005"
    devices = guest.sh("cat /sys/bus/virtio/devices/*/device").split()
    assert sorted(devices) == [network, network, disk, disk, balloon]

    # Root could read every byte of its memory and disk, which is faster done from outside.
    snapshot = guest.act("checkpoint")["result"]["snapshot_id"]
    wanted = {own, of_host, of_neighbour, of_deleted, host.CANARY, daemon.api.token}
    for name in ("memory", "disk"):
        assert found_in(daemon.state_dir / "pool/snapshots" / snapshot / name, wanted) == {own}
    daemon.api.delete(f"/v1/snapshots/{snapshot}")


@pytest.fixture(scope="module")
def neighbour(world_daemon):
    return world_daemon.api.create(network_policy=policy("a.example.com", tls_interception="off"))


@contextlib.contextmanager
def beside(daemon, neighbour, script, **fields):
    """Runs a script as root, which prints a line once it is in full swing. Meanwhile the neighbour
    and the API must work, and neither the daemon nor the sandbox's processes may be replaced."""
    with daemon.api.create(**fields) as hog, contextlib.ExitStack() as bounds:
        processes = {*daemon.children(), *daemon.jailed(hog.id)}
        for process in daemon.children():
            bounds.enter_context(growing_at_most(process, 16))
        with hog.start(["bash", "-c", script], user="root") as stream:
            stream.until("stdout")
            assert neighbour.sh("curl -s http://a.example.com/") == "site a.example.com"
            assert len(daemon.sandboxes()) == 2
            yield hog, stream
        stats = daemon.api.get(f"{hog.path}/stats")
        print(json.dumps(stats))
        assert stats["memory_current"] <= stats["memory_max"]
        assert stats["pids_current"] <= stats["pids_max"] and stats["net_gateway_reachable"]
        assert {*daemon.children(), *daemon.jailed(hog.id)} == processes


@pytest.mark.long
def test_a_flood_of_console_output(world_daemon, neighbour):
    script = "echo; yes flooding | timeout 100 head -c 400K >/dev/console"
    with beside(world_daemon, neighbour, script) as (hog, stream):
        Result.collect(stream)
        kept = base64.b64decode(hog.api.get(f"{hog.path}/console")["data_base64"])
        log = world_daemon.state_dir / "pool/sandboxes" / hog.id / "console.log"
        assert b"flooding" in kept and log.stat().st_size <= 256 << 10


@pytest.mark.long
def test_a_flood_of_connections(world_daemon, world, neighbour):
    script = """ulimit -n 4096
        for n in {1..3000}; do exec {fd}<>/dev/tcp/203.0.113.10/7000; ((n == 1000)) && echo; done
        echo; sleep 1d"""
    allowed = policy(f"{world.ADDRESS}:7000")
    with beside(world_daemon, neighbour, script, network_policy=allowed) as (hog, stream):
        stream.until("stdout")
        assert 500 <= hog.api.get(f"{hog.path}/stats")["tcp_active_connections"] <= 512
        assert world.arrivals.count((world.ADDRESS, 7000)) <= 512
        print("gateway:", kib(world_daemon.gateway(hog.id), "VmHWM"), "KiB")


@pytest.mark.long
def test_a_flood_of_dns_queries(world_daemon, world, neighbour):
    """Of names that it may use, names that it may not, and nonsense; it reads no answer."""
    script = r"""python3 -c 'import socket
peer = socket.socket(type=socket.SOCK_DGRAM)
for n in range(60000):
    name = b"\7%07d\7example\3%s\0" % (n, (b"org", b"net", b"\xc0")[n % 3])
    peer.sendto(b"\0\7\1\0\0\1" + bytes(6) + name + b"\0\1\0\1", ("10.11.0.1", 53))
    if n == 1000:
        print(flush=True)'"""
    allowed, start = policy("*.example.org"), time.monotonic()
    with beside(world_daemon, neighbour, script, network_policy=allowed) as (hog, stream):
        assert Result.collect(stream).exit_code == 0
        records = hog.api.items(f"/v1/audit?sandbox_id={hog.id}&limit=1000")
        kinds, seconds = Counter(record["kind"] for record in records), time.monotonic() - start
        peak = kib(world_daemon.gateway(hog.id), "VmHWM")
        print(f"gateway: {peak} KiB, audit records in {seconds:.0f} s: {kinds}")
        # The rations of docs/limits.md, and a few records a second that count repeats and the rest.
        assert 0 < kinds["deny"] <= 2000 + 6 * seconds and kinds["allow"] <= 2000 + 200 * seconds
        assert host.SANITIZED or peak < 32 << 10
        assert not world.resolver.asked("example.org") and not world.resolver.asked("example.net")


SMALL = {"memory_mib": 512, "disk_mib": 1024}


@pytest.mark.long
def test_a_fork_loop_outside_the_agents_limits(world_daemon, neighbour):
    script = """echo $$ >/sys/fs/cgroup/cgroup.procs
        loop() { loop & loop; }; (loop) 2>/dev/null & echo; read -t 15 <> <(:)"""
    with beside(world_daemon, neighbour, script, resources=SMALL) as (hog, _):
        vmm = world_daemon.vmm(hog.id)
        wait_until(lambda: kib(vmm, "RssAnon") > 256 << 10, "the guest to be full of processes")
        assert neighbour.sh(["echo", "well"]) == "well"
        assert int(vmm.status()["Threads"]) < 97


@pytest.mark.long
def test_a_memory_hog_on_a_full_disk(world_daemon, neighbour):
    script = """echo; dd if=/dev/zero of=/root/filler bs=1M 2>&1; sync
        for round in 1 2; do tail /dev/zero; echo $?; done"""
    with beside(world_daemon, neighbour, script, resources=SMALL) as (hog, stream):
        said = Result.collect(stream).text
        assert "No space left" in said and said.endswith("137\n137")
        disk = (world_daemon.state_dir / "pool/sandboxes" / hog.id / "disk").stat()
        peak = kib(world_daemon.vmm(hog.id), "VmHWM") >> 10
        print(f"VMM: {peak} MiB; disk: {disk.st_blocks >> 11} MiB")
        assert disk.st_blocks * 512 <= disk.st_size == 1024 * MIB and 400 < peak < 512 + 320
        assert neighbour.sh("echo room >/root/file; sync; cat /root/file") == "room"
