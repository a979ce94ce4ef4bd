"""Two servers of Docker's API, and one CLI for both: `space docker`, and Debian's dockerd."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rig import running_daemon
from support import Daemon, host, store
from support.docker import Adapter, Docker
from support.images import Image, Registry, busybox_layer

# Unpacked and not installed: an install would start a dockerd, or replace the machine's own.
PACKAGES = ("docker.io", "containerd", "tini")
UNPACKED = store.CACHE / "dockerd"


@contextlib.contextmanager
def adapter(daemon: Daemon) -> Iterator[Adapter]:
    with tempfile.TemporaryDirectory() as home, Adapter(daemon.cli, Path(home)) as started:
        yield started


def unpack_dockerd() -> None:
    with store.locked("dockerd"), tempfile.TemporaryDirectory(dir=store.CACHE) as draft:
        if UNPACKED.exists():
            return
        download = ["env", "-C", draft, "apt-get", "-o", "APT::Sandbox::User=root", "download"]
        host.run(*host.with_network(*download, *PACKAGES))
        for package in Path(draft).glob("*.deb"):
            host.run("dpkg", "-x", package, f"{draft}/root")
        Path(draft, "root").rename(UNPACKED)


@contextlib.contextmanager
def dockerd() -> Iterator[tuple[Docker, Path]]:
    """With its defaults, and its data folder. It pulls from 127.0.0.1 over plain HTTP."""
    unpack_dockerd()
    with contextlib.ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=store.CACHE)))
        # It would use these whatever it is told. The mounts are seen only in this namespace.
        for folder in ("/run/containerd", "/run/docker", "/etc/docker", "/opt/containerd"):
            if not Path(folder).exists():
                cleanup.callback(Path(folder).rmdir)
            host.run("mount", "-oX-mount.mkdir", "-t", "tmpfs", "dockerd", folder)
            cleanup.callback(host.run, "umount", "--lazy", folder)
        client = Docker(home / "client", home / "docker.sock")
        settings = {"data-root": f"{home}/data", "pidfile": f"{home}/pid", "hosts": [client.url]}
        settings["cgroup-parent"] = f"/{home.name}"
        cleanup.callback(remove_cgroups, home.name)
        Path("/etc/docker/daemon.json").write_text(json.dumps(settings))
        path = f"{UNPACKED}/usr/sbin:{UNPACKED}/usr/bin:{client.environment['PATH']}"
        log = cleanup.enter_context((home / "log").open("w"))
        process = subprocess.Popen(["dockerd"], env={"PATH": path}, stdout=log, stderr=log)
        cleanup.enter_context(process)
        cleanup.callback(process.terminate)

        def is_up() -> bool:
            assert process.poll() is None, f"dockerd has ended:\n{(home / 'log').read_text()}"
            return client.run("version", status=None).returncode == 0

        host.wait_until(is_up, "dockerd")
        yield client, home / "data"


@contextlib.contextmanager
def both_engines() -> Iterator[tuple[Daemon, dict[str, Docker], str]]:
    """Our daemon, each engine by its name, and an image of busybox that both can pull."""
    with contextlib.ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        registry = cleanup.enter_context(contextlib.closing(Registry(home)))
        image = registry.push("busybox", Image([busybox_layer()]))
        flags = ("--private-registry", f"http://{registry.address}")
        daemon = cleanup.enter_context(running_daemon(*flags))
        peer, _ = cleanup.enter_context(dockerd())
        yield daemon, {"space": cleanup.enter_context(adapter(daemon)), "dockerd": peer}, image


def remove_cgroups(name: str) -> None:
    for cgroup in [*host.CGROUPS.glob(f"*/{name}"), *host.CGROUPS.glob(name)]:
        with contextlib.suppress(FileNotFoundError):
            cgroup.rmdir()
