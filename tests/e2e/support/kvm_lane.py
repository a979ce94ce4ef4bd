"""`scripts/test kvm`: runs pytest once for each runtime, on KVM and with cgroup v2."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from support import host, kvm_host, store

# The emulated host sees these, read-only, under an overlay that vanishes with it.
SYSTEM_FOLDERS = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64"]
MOUNT_ROOT = """
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /root
mount --move /host /root/host
mount --move /dev /root/dev
exec switch_root /root /bin/bash /main
"""
MAIN = """
set -e
export {environment}
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -o X-mount.mkdir -t devpts -o ptmxmode=666 pts /dev/pts
mount -o X-mount.mkdir -t tmpfs shm /dev/shm
mount -t tmpfs tmp /tmp
mount -t tmpfs run /run
ln -s /proc/self/fd /dev/fd
mkdir -p /lib/modules
mount -o X-mount.mkdir --bind {modules} /lib/modules/{modules.name}
modprobe -a btrfs loop tun
mount -o X-mount.mkdir -o noatime /dev/vda {store}
stty -onlcr
cd {root}
scripts/lib/isolated bash -c {command} </dev/null && touch /host/passed
exec busybox poweroff -f
"""
HOURS = 3600


def firecracker() -> Path | None:
    found = shutil.which("firecracker", path=f"{os.environ['PATH']}:{host.BUILD}")
    return Path(found) if found else None


def shell_command(runtimes: list[str], arguments: list[str]) -> str:
    pytest = shlex.join([sys.executable, "-m", "pytest", *arguments])
    runs = (f"SPACE_TEST_RUNTIME={runtime} {pytest} || status=1" for runtime in runtimes)
    return "; ".join(["status=0", *runs, "exit $status"])


def make_disk(folder: Path, seed: Path) -> Path:
    """A store that has the seed, since `space init` finds no network inside."""
    disk, point = folder / "disk", folder / "disk-mount"
    host.run("truncate", "--size=64G", disk)
    host.run("mkfs.btrfs", "--quiet", "--metadata=single", disk)
    host.run("mount", "-oX-mount.mkdir", "-o", "loop", disk, point)
    store.copy_state(seed, point / "seeds" / seed.name)
    host.run("umount", point)
    return disk


def share_folders(share: Path, folders: list[Path]) -> None:
    for name in ("dev", "host", "proc", "root", "run", "sys", "tmp", "var/tmp"):
        (share / name).mkdir(parents=True)
    for folder in sorted(folders):
        target = share / folder.relative_to("/")
        if str(folder) in SYSTEM_FOLDERS and folder.is_symlink():
            target.symlink_to(folder.readlink())
        elif not target.exists():
            host.run("mount", "-oX-mount.mkdir", "--bind", "--read-only", folder, target)


def run_in_emulated_host(command: str) -> bool:
    with contextlib.closing(store.Store()) as shared, contextlib.ExitStack() as cleanup:
        folder = shared.new_folder()
        disk, share = make_disk(folder, shared.seed()), folder / "share"
        host.run("mount", "-oX-mount.mkdir", "-t", "tmpfs", "-o", "mode=755", "share", share)
        cleanup.callback(host.run, "umount", "--lazy", share)

        modules, bytecode = kvm_host.modules(), os.environ["PYTHONPYCACHEPREFIX"]
        programs = [path.parent for path in [firecracker()] if path]
        python = [Path(sys.prefix).resolve(), Path(bytecode)]  # build/venv may be a link
        share_folders(share, [*map(Path, SYSTEM_FOLDERS), host.ROOT, modules, *python, *programs])
        environment = {
            "PATH": ":".join([*map(str, programs), "/usr/sbin:/usr/bin:/sbin:/bin"]),
            "HOME": "/root",
            "LANG": "C.UTF-8",
            "PYTHONPYCACHEPREFIX": bytecode,
            "PYTEST_ADDOPTS": "--color=no --timeout=1200",
            "SPACE_TEST_TIMEOUT": "600",
        }
        main = MAIN.format(
            environment=shlex.join(f"{name}={value}" for name, value in environment.items()),
            modules=modules,
            store=store.MOUNT,
            root=shlex.quote(str(host.ROOT)),
            command=shlex.quote(command),
        )
        (share / "main").write_text(main)
        kvm_host.boot(share, disk, MOUNT_ROOT, timeout=4 * HOURS)
        return (share / "passed").exists()


def main(arguments: list[str]) -> bool:
    runtimes = ["qemu", "firecracker"] if firecracker() else ["qemu"]
    runtimes = [host.RUNTIME] if host.RUNTIME else runtimes
    command = shell_command(runtimes, arguments)
    if host.HAS_KVM and (host.CGROUPS / "cgroup.controllers").exists():
        passed = subprocess.run(["bash", "-c", command]).returncode == 0
    else:
        print("==> No KVM with cgroup v2 here: using an emulated KVM host", flush=True)
        # Catches a bad selection at once, and compiles the tests at native speed.
        collect = [sys.executable, "-m", "pytest", "--collect-only", "-qq", *arguments]
        passed = subprocess.run(collect).returncode == 0 and run_in_emulated_host(command)
    if not firecracker():
        rule = "*" * 72
        print(rule, "SKIPPED: every test under Firecracker. It is not on PATH.", rule, sep="\n")
    return passed


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
