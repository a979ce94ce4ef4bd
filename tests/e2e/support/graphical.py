"""A root with the packages of `space template browser` and `desktop`, made on the host: an emulated
guest is far too slow at installing them."""

import hashlib
import platform
from pathlib import Path

from support import host, images, store

INSTALL = host.ROOT / "src/cli/template/graphical/install.sh"


def _make_root(path: Path, release: str) -> None:
    """A plain tar of Debian with the seed's user, after the templates' own script has run in it."""
    hooks = [
        'chroot "$1" useradd --create-home --shell /bin/bash --uid 1000 user',
        f'chroot "$1" sh -s desktop <{INSTALL}',
    ]
    host.run(
        *host.with_network("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=apt"),
        *("--format=tar", "--include=ca-certificates,curl,procps"),
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
        *(f"--customize-hook={hook}" for hook in hooks),
        *(release, path),
    )


def archive() -> str:
    """For `space template build --from`."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    key = hashlib.sha256(INSTALL.read_bytes() + release.encode()).hexdigest()[:12]
    path = store.CACHE / f"graphical-{key}.tar"
    with store.locked("graphical"):
        if not path.exists():
            _make_root(draft := path.with_suffix(".new"), release)
            images.Image([draft.read_bytes()]).save_oci(draft)
            draft.rename(path)
    return f"oci-archive:{path}"
