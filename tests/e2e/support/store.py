"""State directories for tests, made by reflink from one that the whole machine shares.

`space init` takes over a minute, so its result is kept in a btrfs image:

    seeds/<recipe>   the first `space init`: the kernel and the seed image
    builds/<build>   a copy of that, with a template snapshot for one build's agent and runtime
    runs/<run>       the daemons of one test run, which holds a lock on the folder

Each run mounts the image in its own mount namespace. mount(8) reuses the image's loop device, so
concurrent runs share one filesystem, and the last to end frees the device.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from support import host, sanitizer

CACHE = Path("/var/cache/space-tests")
MOUNT = CACHE / "mount"
UNUSED_SECONDS = 3 * 24 * 3600


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def runtime_flags() -> list[str]:
    emulation = [] if host.HAS_KVM else ["--allow-emulation"]
    return emulation + (["--runtime", host.RUNTIME] if host.RUNTIME else [])


def copy_state(source: Path, target: Path) -> None:
    """Copies the pool alone, so that each copy gets its own identity, keys and database."""
    target.mkdir(parents=True, exist_ok=True)
    host.run("cp", "-a", "--reflink=auto", source / "pool", target)


def _remove_cgroups(state_dir: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        for cgroup in host.cgroups_of((state_dir / "instance").read_text().strip()):
            cgroup.rmdir()


def _init(state_dir: Path) -> None:
    init = [str(host.SPACE), "init", "--state-dir", str(state_dir), *runtime_flags()]
    done = subprocess.run(
        host.with_network(*init),
        env=host.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    _remove_cgroups(state_dir)
    sanitizer.check(done.stdout, "space init")
    assert done.returncode == 0, f"space init failed in {state_dir}:\n{done.stdout[-6000:]}"


def _mount() -> None:
    image = CACHE / "store.img"
    if not image.exists():
        draft = image.with_suffix(".new")
        host.run("truncate", "--size=128G", draft)
        host.run("mkfs.btrfs", "--quiet", "--force", "--metadata=single", draft)
        draft.rename(image)
    host.run("mount", "-t", "btrfs", "-o", "loop,noatime,discard=async", image, MOUNT)


def _sweep() -> None:
    """Removes what killed runs left, and what no run has used for days."""
    for folder in (MOUNT / "runs").iterdir():
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            descriptor = os.open(folder, os.O_RDONLY)  # its run may just have removed it
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove_run(folder)
    for folder in [*MOUNT.glob("seeds/*"), *MOUNT.glob("builds/*")]:
        if folder.stat().st_mtime < time.time() - UNUSED_SECONDS:
            shutil.rmtree(folder)


def _remove_run(folder: Path) -> None:
    for instance in folder.glob("*/state/instance"):
        _remove_cgroups(instance.parent)
    shutil.rmtree(folder)


class Store:
    """This run's share of the image."""

    def __init__(self) -> None:
        MOUNT.mkdir(parents=True, exist_ok=True)
        with locked("store"):
            if not MOUNT.is_mount():
                _mount()
            for name in ("seeds", "builds", "runs"):
                (MOUNT / name).mkdir(exist_ok=True)
            _sweep()
            self.folder = Path(tempfile.mkdtemp(dir=MOUNT / "runs", prefix=""))
            self.folder.chmod(0o755)
            self._lock = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder, prefix=""))
        folder.chmod(0o755)
        return folder

    def seed(self, name: str | None = None) -> Path:
        """Returns the machine's shared state directory, which has the kernel and the seed image.

        Builds with one recipe share it, unless they give a `name`.
        """
        recipe = _digest((host.ROOT / "src/worker/template/debian.c").read_bytes())
        seed = MOUNT / "seeds" / (name or recipe)
        with locked(f"seed-{name}" if name else "seed"):
            if not seed.exists():
                self._keep(self._first_init(), seed)
            seed.touch()
        return seed

    def prepare(self, seed_name: str | None = None) -> Path:
        """Returns a state directory that `space init` has readied for this build."""
        seed = self.seed(seed_name)
        name = _digest(f"{host.BUILD} {host.RUNTIME} {host.HAS_KVM}".encode())
        build = MOUNT / "builds" / f"{seed.name}-{name}"
        with locked(f"build-{name}"):
            if not build.exists():
                self._keep(seed, build)
            build.touch()
            _init(build)
            prepared = self.new_folder() / "state"
            copy_state(build, prepared)
        return prepared

    def _first_init(self) -> Path:
        state_dir = self.new_folder() / "state"
        _init(state_dir)
        return state_dir

    def _keep(self, source: Path, target: Path) -> None:
        draft = self.new_folder()
        copy_state(source, draft)
        draft.rename(target)

    def close(self) -> None:
        _remove_run(self.folder)
        os.close(self._lock)
