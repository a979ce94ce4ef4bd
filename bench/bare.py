"""A bare restore: the same VMM, options and snapshot as a sandbox has, and nothing else.

There is no jail, cgroup, gateway, handshake, database or sync. The network and the folder are
ready before the clock starts; the disk's reflink, the VMM's start and the load are timed.
"""

import contextlib
import fcntl
import json
import os
import socket
import struct
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from direct import Agent, inside_network, read_frame
from support import Daemon, host
from support.mocks import frame

FICLONE, TUNSETIFF, TAP_FLAGS = 0x40049409, 0x400454CA, 0x5002
REQUEST_ACTIVITY = 0x207
TAPS = {"workload": "0b", "agent": "0c"}


def vmm_command(daemon: Daemon, sandbox_id: str) -> list[str]:
    proc = daemon.vmm(sandbox_id).proc
    title, *arguments = (proc / "cmdline").read_text().split("\0")[:-1]
    return [os.readlink(proc / "root" / title), *arguments]


def snapshot_of(daemon: Daemon, sandbox_id: str) -> Path:
    """What the sandbox was restored from, or is suspended on."""
    pool = daemon.state_dir / "pool"
    record = json.loads((pool / "sandboxes" / sandbox_id / "record.json").read_text())
    return pool / "snapshots" / str(record["snapshot"])


def _load_in_firecracker(control: socket.socket) -> None:
    memory = {"backend_type": "File", "backend_path": "/memory"}
    body = json.dumps({"snapshot_path": "/state", "mem_backend": memory, "resume_vm": True})
    head = f"PUT /snapshot/load HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    control.sendall((head + body).encode())
    answer = control.recv(4096)
    assert answer.startswith(b"HTTP/1.1 204"), answer


class BareVm:
    def __init__(self, root: Path, command: list[str], snapshot: Path) -> None:
        self.root, self.command, self.snapshot = root, command, snapshot
        manifest = json.loads((snapshot / "manifest.json").read_text())
        self.agent, self.runtime = Agent(manifest["token"]), manifest["machine"]["runtime"]
        self.process: subprocess.Popen[bytes] | None = None

    def restore(self) -> None:
        with (self.snapshot / "disk").open("rb") as source, (self.root / "disk").open("wb") as disk:
            fcntl.ioctl(disk, FICLONE, source.fileno())
        self.process = subprocess.Popen(
            ["/usr/sbin/chroot", self.root, *self.command],
            env={"QEMU_MODULE_DIR": "/bundle/lib"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        with socket.socket(socket.AF_UNIX) as control:
            while control.connect_ex(str(self.root / "run/control")):
                assert self.process.poll() is None, f"{self.runtime} has ended"
                time.sleep(0.0002)
            (self._load_in_qemu if self.runtime == "qemu" else _load_in_firecracker)(control)

    def _load_in_qemu(self, control: socket.socket) -> None:
        reading_end, writing_end = os.pipe()
        state = (self.snapshot / "state").read_bytes()
        fcntl.fcntl(writing_end, fcntl.F_SETPIPE_SZ, len(state))
        os.write(writing_end, state)
        os.close(writing_end)
        control.sendall(b'{"execute":"qmp_capabilities"}')
        getfd = b'{"execute":"getfd","arguments":{"fdname":"state"}}'
        socket.send_fds(control, [getfd], [reading_end])
        os.close(reading_end)
        control.sendall(b'{"execute":"migrate-incoming","arguments":{"uri":"fd:state"}}')
        assert any(b'"RESUME"' in line for line in control.makefile("rb"))

    def ping(self) -> None:
        """The least that shows that the guest is up."""
        with self.agent.send(frame(REQUEST_ACTIVITY)) as connection:
            read_frame(connection.makefile("rb"))

    def end(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


def _make_taps() -> None:
    for name, net in TAPS.items():
        subnet = f"10.{int(net, 16)}.0"
        host.run("ip", "tuntap", "add", name, "mode", "tap", "vnet_hdr")
        # Up while it is open, for the reason in src/worker/jail/network.c.
        with Path("/dev/net/tun").open("r+b", buffering=0) as tap:
            fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_FLAGS))
            host.run("ip", "link", "set", name, "address", f"06:00:0a:{net}:00:01", "up")
        host.run("ip", "address", "add", f"{subnet}.1/30", "dev", name)
        guest_mac = f"06:00:0a:{net}:00:02"
        host.run("ip", "neighbour", "add", f"{subnet}.2", "lladdr", guest_mac, "dev", name)


@contextlib.contextmanager
def bare_vm(command: list[str], snapshot: Path) -> Iterator[BareVm]:
    """One that is ready to be restored. The caller is in its network meanwhile."""
    pool = snapshot.parents[1]
    machine = json.loads((snapshot / "manifest.json").read_text())["machine"]
    mounts = {
        "dev": Path("/dev"),
        "bundle": pool / "bundles" / machine["bundle"],
        "modules": pool / "kernels" / machine["kernel"] / "modules",
        "memory": snapshot / "memory",
        "state": snapshot / "state",
    }
    with contextlib.ExitStack() as cleanup:
        root = Path(tempfile.mkdtemp(dir=pool / "drafts"))
        cleanup.callback(host.run, "rm", "-rf", "--one-file-system", root)
        (root / "run").mkdir()
        for name, source in mounts.items():
            (root / name).mkdir() if source.is_dir() else (root / name).touch()
            host.run("mount", "--bind", "-o", "ro", source, root / name)
            cleanup.callback(host.run, "umount", root / name)
        network = uuid.uuid4().hex
        host.run("ip", "netns", "add", network)
        cleanup.callback(host.run, "ip", "netns", "delete", network)
        cleanup.enter_context(inside_network(Path("/run/netns", network)))
        _make_taps()
        vm = BareVm(root, command, snapshot)
        cleanup.callback(vm.end)
        yield vm
