"""Other ways to run one command apart from the host, on the seed template's own files."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support import host

COMMAND = ["sh", "-c", "echo hi"]


@contextlib.contextmanager
def peer_commands(state_dir: Path) -> Iterator[dict[str, list[str]]]:
    seed = json.loads((state_dir / "pool/defaults.json").read_text())["seed_image"]
    disk = state_dir / "pool/images" / seed.removeprefix("sha256:") / "disk"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as bundle:
        root = Path(bundle, "rootfs")
        root.mkdir()
        host.run("debugfs", "-R", f"rdump / {root}", disk)
        host.run("runc", "spec", "--bundle", bundle)
        config_path = Path(bundle, "config.json")
        config = json.loads(config_path.read_text())
        config["process"] |= {"args": COMMAND, "terminal": False}
        config_path.write_text(json.dumps(config))
        run = ["run", "--bundle", bundle, Path(bundle).name]
        mounts = ["--ro-bind", str(root), "/", "--proc", "/proc", "--dev", "/dev"]
        commands = {
            "runc": ["runc", "--root", f"{bundle}/runc", *run],
            "gVisor": ["runsc", "--root", f"{bundle}/runsc", "--network=none", *run],
            "bubblewrap": ["bwrap", "--unshare-all", *mounts, *COMMAND],
        }
        if not shutil.which("runsc"):
            print("SKIPPED: gVisor, which is not installed")
            del commands["gVisor"]
        yield commands


def run_peer(command: list[str]) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.stdout == b"hi\n", f"{command[0]}: {done.stderr.decode()}"
