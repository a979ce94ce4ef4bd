"""What the tests of volumes and of mounted folders share."""

import contextlib
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from support import host
from support.api import Api, Sandbox
from support.cli import Cli

# Debian 13's `mount` would use the newer calls, through which FUSE cannot be remounted at all.
REMOUNT_WRITABLE = "LIBMOUNT_FORCE_MOUNT2=always mount -i -o remount,rw"

# Runs in the guest, in an empty directory of the mount.
FILESYSTEM_CHECK = r"""
import errno, fcntl, mmap, os, socket, stat

def fails(number, call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        assert error.errno == number, (call, arguments, error)
    else:
        raise AssertionError(f"{call} {arguments} did not fail")

def read(path):
    with open(path, "rb") as file:
        return file.read()

fd = os.open("a", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o444)
fails(errno.EEXIST, os.open, "a", os.O_CREAT | os.O_EXCL)
os.pwrite(fd, b"end", 5)
os.pwrite(fd, b"ab", 0)
os.fsync(fd)
assert read("a") == b"ab\0\0\0end" and os.stat("a").st_mode == stat.S_IFREG | 0o444
assert os.stat("a").st_uid == os.getuid()
os.chmod("a", 0o750)
os.utime("a", ns=(1_000_000_001, 2_000_000_002))
os.link("a", "hard")
os.symlink("a", "soft")
status = os.stat("soft")
assert (status.st_mtime_ns, status.st_nlink, status.st_mode & 0o777) == (2_000_000_002, 2, 0o750)
assert status.st_ino == os.stat("hard").st_ino and os.readlink("soft") == "a"

with mmap.mmap(fd, 8) as memory:
    memory[2:5] = b"map"
assert read("hard") == b"abmapend"

big = os.urandom(700_001)
with open("b", "wb") as file:
    file.write(big)
os.rename("b", "a")
os.unlink("hard")
assert read("a") == big
assert os.pread(fd, 8, 0) == b"abmapend" and os.fstat(fd).st_nlink == 0
os.ftruncate(fd, 2)
assert os.pread(fd, 8, 0) == b"ab"

os.makedirs("d/e")
fails(errno.ENOTEMPTY, os.rmdir, "d")
os.chdir("d/e")
os.rename("../../d", "../../moved")
names = {f"{number}-" + "n" * number for number in range(60)}
for name in names:
    os.close(os.open(name, os.O_CREAT))
assert set(os.listdir()) == names and os.getcwd().endswith("/moved/e")
os.chdir("../..")
os.mkfifo("pipe")
socket.socket(socket.AF_UNIX).bind("socket")
assert sorted(os.listdir()) == ["a", "moved", "pipe", "socket", "soft"]

one, other = open("a", "r+"), open("a", "r+")
fcntl.flock(one, fcntl.LOCK_EX)
fails(errno.EAGAIN, fcntl.flock, other, fcntl.LOCK_SH | fcntl.LOCK_NB)
one.close()
fcntl.flock(other, fcntl.LOCK_SH)
fcntl.lockf(other, fcntl.LOCK_EX, 10, 5)
if os.fork() == 0:
    fails(errno.EAGAIN, fcntl.lockf, other, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 14)
    fcntl.lockf(other, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 15)
    os._exit(7)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
print("sound")
"""


def check_filesystem(sandbox: Sandbox, directory: str) -> None:
    """Uses it as programs do, as the sandbox's default user."""
    script = 'mkdir "$1" && cd "$1" && exec python3 -c "$2"'
    result = sandbox.run(["sh", "-c", script, "-", f"{directory}/check", FILESYSTEM_CHECK])
    assert result.text == "sound", result.stderr.decode()


@contextlib.contextmanager
def mounted(
    cli: Cli, sandbox: Sandbox, folder: Path, path: str
) -> Iterator[subprocess.Popen[bytes]]:
    """`space mount`, for as long as the block lasts. `path` may end in :ro."""
    with cli.start("mount", sandbox.id, f"{folder}:{path}") as server:
        try:
            assert server.stdout and server.stdout.readline(), "space mount ended"
            yield server
        finally:
            server.terminate()
            server.wait(host.TIMEOUT)


class Volume:
    """A new volume. `fields` are those of its create."""

    def __init__(self, api: Api, **fields: Any) -> None:
        made = api.post("/v1/volumes", {"name": f"test-{uuid.uuid4().hex[:8]}"} | fields)
        self.api, self.id, self.name = api, made["id"], made["name"]
        self.path = f"/v1/volumes/{self.id}"

    def at(self, path: str, **fields: Any) -> dict[str, Any]:
        """An item of a create's `volume_mounts`."""
        return {"volume": self.name, "path": path} | fields

    def content(self, path: str) -> str:
        return f"{self.path}/files/content?path={quote(path)}"

    def write(self, path: str, data: bytes) -> None:
        self.api.put(f"{self.content(path)}&parents=true", body=data)

    def read(self, path: str) -> bytes | None:
        response = self.api.request("GET", self.content(path))
        assert response.status in (200, 404), response.body
        return response.body if response.status == 200 else None


class Shell:
    """A shell that stays in the guest, with its directory, open files and locks."""

    def __init__(self, sandbox: Sandbox, is_started: bool = False) -> None:
        self.sandbox = sandbox
        if not is_started:
            loop = 'while read -r line <&8; do eval "$line" >/tmp/said 2>&1; echo >/tmp/done; done'
            sandbox.sh(f"mkfifo /tmp/orders /tmp/done; (({loop}) 8<>/tmp/orders >/dev/null 2>&1 &)")

    def __call__(self, line: str) -> str:
        """Returns what it printed, errors too."""
        script = 'echo "$1" >/tmp/orders; read -r _ </tmp/done; cat /tmp/said'
        return self.sandbox.sh(["sh", "-c", script, "-", line])

    def fork(self) -> "Shell":
        (child,) = self.sandbox.act("fork", {"count": 1})["result"]["results"]
        return Shell(Sandbox(self.sandbox.api, child["sandbox_id"]), is_started=True)
