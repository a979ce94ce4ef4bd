"""A KVM host without hardware: QEMU emulates a CPU with SVM, and Debian's kernel loads kvm-amd.

It is slow, and good for function only. It has no network. Its root comes by virtiofs.
"""

import gzip
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from support import host, store

KERNEL = store.CACHE / "kernel"
BOOT_MODULES = ["virtio_pci", "virtio_blk", "virtiofs", "overlay", "crc32c_generic", "kvm-amd"]


def _fetch_kernel() -> None:
    with tempfile.TemporaryDirectory(dir=store.CACHE) as scratch:
        depends = host.run("apt-cache", "depends", "linux-image-cloud-amd64")
        package = re.findall(r"Depends: (linux-image-\S+)", depends)[0]
        download = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package]
        subprocess.run(host.with_network(*download), cwd=scratch, check=True)
        tree = Path(scratch, "tree")
        host.run("dpkg-deb", "--extract", next(Path(scratch).glob("*.deb")), tree)
        if not (tree / "lib").exists():
            (tree / "lib").symlink_to("usr/lib")
        host.run("depmod", "--basedir", tree, package.removeprefix("linux-image-"))
        tree.rename(KERNEL)


def modules() -> Path:
    """The kernel's folder of modules, which the host needs under /lib/modules."""
    with store.locked("kernel"):
        if not KERNEL.exists():
            _fetch_kernel()
    return next(KERNEL.glob("lib/modules/*"))


def _make_initramfs(folder: Path, init: str, kernel: Path) -> Path:
    tree = folder / "initramfs"
    for name in ("bin", "dev", "host", "root", "scratch"):
        (tree / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", tree / "bin")
    version = next(kernel.glob("lib/modules/*")).name
    plan = host.run("modprobe", "-d", kernel, "-S", version, "-Da", *BOOT_MODULES)
    script = ["#!/bin/busybox sh", "set -e", "/bin/busybox --install -s /bin"]
    for module in dict.fromkeys(map(Path, re.findall(r"^insmod (\S+)", plan, re.MULTILINE))):
        copy = Path(shutil.copy(module, tree))
        if copy.suffix == ".zst":
            host.run("zstd", "--decompress", "--rm", copy)
        script.append(f"insmod /{copy.name.removesuffix('.zst')}")
    script += ["mount -t devtmpfs dev /dev", "mount -t virtiofs host /host", init]
    (tree / "init").write_text("\n".join(script))
    (tree / "init").chmod(0o755)
    archive = subprocess.check_output("find . | cpio -o --quiet -H newc", shell=True, cwd=tree)
    (folder / "initramfs.gz").write_bytes(gzip.compress(archive, 1))
    return folder / "initramfs.gz"


def _start_virtiofsd(share: Path, socket: Path) -> subprocess.Popen[bytes]:
    if Path("/usr/libexec/virtiofsd").exists():
        argv = ["/usr/libexec/virtiofsd", f"--shared-dir={share}", "--cache=always"]
        argv += ["--log-level=error"]
    else:
        argv = ["/usr/lib/qemu/virtiofsd", "-o", f"source={share},cache=always,log_level=err"]
    server = subprocess.Popen([*argv, f"--socket-path={socket}"], stdin=subprocess.DEVNULL)
    host.wait_until(socket.exists, "virtiofsd")
    return server


def _tsc_khz() -> int:
    """The emulated TSC is the host's. Naming its rate spares a calibration that can hang."""
    return int(float(re.findall(r"cpu MHz\s*: (\S+)", Path("/proc/cpuinfo").read_text())[0]) * 1000)


def boot(share: Path, disk: Path, init: str, timeout: float, kernel: Path = KERNEL) -> None:
    """Runs the host until it powers off or reboots. Its console is our output.

    `init` is the end of the initramfs's script. It finds `share` at /host and `disk` as /dev/vda.
    `kernel` has boot/ and lib/modules/; `modules()` fetches the usual one.
    """
    with tempfile.TemporaryDirectory() as scratch:
        socket = Path(scratch, "virtiofs")
        initramfs = _make_initramfs(Path(scratch), init, kernel)
        # On a busy machine the kernel would find its timer too slow, and panic.
        command_line = (
            "console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off norandmaps no_timer_check "
            f"tsc=reliable tsc_early_khz={_tsc_khz()}"
        )
        options = {
            "-machine": "q35,memory-backend=memory",
            "-accel": "tcg,tb-size=512",
            "-cpu": "EPYC,+svm,+npt",
            # With two, the kernel can lock up where it has patched its own code.
            "-smp": "1",
            "-m": "8G",
            "-object": "memory-backend-memfd,id=memory,size=8G,share=on",
            "-chardev": f"socket,id=virtiofs,path={socket}",
            "-device": "vhost-user-fs-pci,chardev=virtiofs,tag=host",
            "-drive": f"file={disk},format=raw,if=virtio,cache=unsafe,discard=unmap",
            "-kernel": str(next(kernel.glob("boot/vmlinuz-*"))),
            "-initrd": str(initramfs),
            "-append": command_line,
            "-serial": "stdio",
            "-display": "none",
        }
        qemu = ["qemu-system-x86_64", "-nodefaults", "-no-reboot"]
        qemu += [word for option in options.items() for word in option]
        with _start_virtiofsd(share, socket) as server:
            try:
                done = subprocess.run(
                    qemu, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, timeout=timeout
                )
            finally:
                server.terminate()
        assert done.returncode == 0, done.stderr.decode()
