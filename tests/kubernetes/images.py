"""The product's image and a pause image, built without a registry."""

import hashlib
import platform
import re
import shutil
import tempfile
from pathlib import Path

from support import host, store

IMAGE, PAUSE = "localhost/space:test", "localhost/pause:test"
DOCKERFILE = host.ROOT / "deploy/Dockerfile"


def build() -> Path:
    """Returns a folder of archives, which is kept for as long as the package stays the same."""
    (package,) = host.BUILD.glob("space_*.deb")
    digest = hashlib.sha256(package.read_bytes() + DOCKERFILE.read_bytes()).hexdigest()
    kept = store.CACHE / "images" / digest
    if not kept.exists():
        shutil.rmtree(kept.parent, ignore_errors=True)
        draft = kept.with_name("draft")
        draft.mkdir(parents=True)
        with tempfile.TemporaryDirectory(dir="/run/space-tests") as folder:
            _build(Path(folder), draft)
        draft.rename(kept)
    return kept


def base() -> Path:
    """This host's Debian release, with the programs that the package needs."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    kept = store.CACHE / f"{release}.tar"
    if not kept.exists():
        programs = re.findall(
            r"^[\w.+-]+", (host.ROOT / "scripts/packages/run.apt").read_text(), re.M
        )
        draft = kept.with_suffix(".new.tar")
        options = ["--variant=apt", f"--include={','.join(programs)}"]
        host.run(*host.with_network("mmdebstrap", *options, release, draft))
        draft.rename(kept)
    return kept


def _build(folder: Path, archives: Path) -> None:
    def buildah(*arguments: str | Path) -> str:
        storage = [f"--root={folder}/root", f"--runroot={folder}/run", "--storage-driver=vfs"]
        return host.run(*host.with_network("buildah", *storage, *arguments)).strip()

    root = buildah("from", "scratch")
    buildah("add", "--quiet", root, base(), "/")
    buildah("config", "--env=PATH=/usr/sbin:/usr/bin", "--cmd=sleep infinity", root)
    buildah("commit", root, PAUSE)
    # So that apt in the build finds the mirrors as this host's does.
    options = [
        "--isolation=chroot",
        f"--build-arg=BASE={PAUSE}",
        f"--tag={IMAGE}",
        "-v/etc/apt:/etc/apt:ro",
    ]
    buildah("build", *options, f"--file={DOCKERFILE}", host.ROOT)
    for name, image in (("space", IMAGE), ("pause", PAUSE)):
        buildah("push", image, f"docker-archive:{archives}/{name}.tar:{image}")
