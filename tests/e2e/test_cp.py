"""`space cp` and `space run --copy`."""

import contextlib
import io
import os
import pty
import random
import stat
import tarfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support import host
from support.cli import Cli


@pytest.fixture
def remote(sandbox):
    """SANDBOX:PATH of a new directory."""
    path = f"/tmp/{uuid.uuid4().hex}"
    sandbox.api.post(f"{sandbox.path}/files:mkdir", {"path": path})
    return f"{sandbox.id}:{path}"


def describe(top):
    def one(path):
        status = path.lstat()
        if path.is_symlink():
            return path.readlink()
        return status.st_mode, int(status.st_mtime), path.is_file() and path.read_bytes()

    return {str(path.relative_to(top)): one(path) for path in top.rglob("*")}


def test_a_tree_comes_back_as_it_went(cli, remote, tmp_path):
    tree = tmp_path / "tree"
    (tree / "sub dir/empty").mkdir(parents=True)
    for name in b"new\nline", b"\xff\xfe", "\u00e9".encode(), b"n" * 250, b"-":
        (tree / os.fsdecode(name)).write_bytes(name)
    (tree / "nothing").touch(0o600)
    (tree / "sub dir/tool").write_bytes(random.Random(1).randbytes(2_000_001))
    (tree / "sub dir/tool").chmod(0o750)
    os.utime(tree / "sub dir/tool", (1000, 1000))
    (tree / "sub dir").chmod(0o555)
    (tree / "link").symlink_to("sub dir/tool")
    (tree / "dangling").symlink_to("/no/such/file")
    assert cli("cp", tree, remote).stderr == ""
    cli("cp", f"{remote}/tree", tmp_path / "back", umask=0o022)
    assert describe(tmp_path / "back") == describe(tree)


@pytest.mark.parametrize("goes_in", [True, False])
def test_paths_mean_what_they_do_to_docker(cli, remote, tmp_path, goes_in):
    local = tmp_path / "local"
    (local / "d").mkdir(parents=True)
    (local / "to/there").mkdir(parents=True)
    (local / "d/f").write_text("f")
    (local / "link").symlink_to("d/f")
    cli("cp", f"{local}/.", remote)
    source, target = (local, remote) if goes_in else (remote, local)

    def copy(what, where, *flags, status=0):
        return cli("cp", *flags, f"{source}/{what}", f"{target}/to/{where}", status=status).stderr

    copy("d/f", "renamed")
    copy("d/f", "renamed")
    copy("d/f", "there")
    copy("d", "new")
    copy("d/", "there")
    copy("d/.", "")
    copy("link", "as-link")
    copy("link", "as-file", "-L")
    assert "no directory" in copy("d/f", "absent/", status=1)
    assert "onto the file" in copy("d", "renamed", status=1)
    assert "No such file" in copy("absent", "x", status=1)
    assert "to/absent" in copy("d/f", "absent/x", status=1)
    if goes_in:
        cli("cp", f"{remote}/to/.", local / "to")
    files = {str(p.relative_to(local / "to")) for p in (local / "to").rglob("*") if p.is_file()}
    assert files == {"renamed", "there/f", "new/f", "there/d/f", "f", "as-file"}
    assert (local / "to/as-link").readlink() == Path("d/f")


def test_archives_on_stdin_and_stdout(cli, remote):
    archive = cli("cp", f"{remote.partition(':')[0]}:/etc/passwd", "-", text=False).stdout
    cli("cp", "-", remote, input=archive)
    with tarfile.open(fileobj=io.BytesIO(cli("cp", remote, "-", text=False).stdout)) as back:
        assert back.getnames() == [".", "./passwd"]


def test_a_terminal_gets_progress(cli, remote, tmp_path):
    (tmp_path / "f").write_bytes(bytes(1 << 20))
    ours, theirs = pty.openpty()
    with cli.start("cp", tmp_path / "f", remote, stderr=theirs) as process:
        assert process.wait() == 0
    assert b"copied 1.0" in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)


def test_run_copies_a_directory_in(cli, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/f").write_text("mine\n")
    script = "pwd; cat f /tmp/a/b/f; touch new"
    done = cli(
        "run", "--copy", ".", "--copy", ".:/tmp/a/b", "sh", "-c", script, cwd=tmp_path / "project"
    )
    assert done.stdout == "/home/user/project\nmine\nmine\n"
    assert "not a directory" in cli("run", "--copy", tmp_path / "absent", "true", status=125).stderr


@contextlib.contextmanager
def server_that_sends(members, cut=None):
    """Stands for a server that passes on whatever a guest says. Gives a `cp` that reads from it."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, kind, link in members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode = kind, link, 0o7777
            info.size = 5000 if kind == tarfile.REGTYPE else 0
            archive.addfile(info, io.BytesIO(bytes(info.size)))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(packed.tell()))
            self.end_headers()
            self.wfile.write(packed.getvalue()[:cut])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        cli = Cli(SPACE_API_URL=f"http://127.0.0.1:{server.server_port}", SPACE_API_TOKEN="key")
        yield lambda to, **options: cli("cp", f"sbx_{uuid.uuid4()}:/source", to, **options)


TOP = (".", tarfile.DIRTYPE, "")


@pytest.mark.parametrize(
    "members",
    [
        [TOP, ("../../victim", tarfile.REGTYPE, "")],
        [TOP, ("up", tarfile.SYMTYPE, "../.."), ("up/victim", tarfile.REGTYPE, "")],
        [TOP, ("up", tarfile.SYMTYPE, "../.."), ("up", tarfile.DIRTYPE, "")],
        [TOP, ("twin", tarfile.LNKTYPE, "../../victim")],
        [TOP, ("disk", tarfile.BLKTYPE, "")],
        [("source", tarfile.REGTYPE, ""), ("extra", tarfile.REGTYPE, "")],
        [(".", tarfile.SYMTYPE, ".."), ("victim", tarfile.REGTYPE, "")],
    ],
)
def test_nothing_is_written_outside_the_target(tmp_path, members):
    (tmp_path / "to").mkdir()
    (tmp_path / "victim").write_text("mine")
    with server_that_sends(members) as copy:
        copy(tmp_path / "to", status=1)
    assert (tmp_path / "victim").read_text() == "mine"
    assert (tmp_path / "victim").stat().st_nlink == 1
    assert {p.name for p in tmp_path.iterdir()} == {"to", "victim"}
    assert [p.name for p in (tmp_path / "to").iterdir()] == ["source"]
    assert not (tmp_path / "to/source/disk").exists()


def test_the_guest_chooses_neither_the_name_nor_special_bits(tmp_path):
    with server_that_sends([(".bashrc", tarfile.REGTYPE, "")]) as copy:
        copy(tmp_path, umask=0o022)
    assert {p.name: stat.S_IMODE(p.stat().st_mode) for p in tmp_path.iterdir()} == {"source": 0o755}


def test_a_link_from_an_earlier_copy_is_not_followed(tmp_path):
    (tmp_path / "home").mkdir()
    with server_that_sends([("source", tarfile.SYMTYPE, "home")]) as copy:
        copy(tmp_path / "out")
    with server_that_sends([TOP, ("f", tarfile.REGTYPE, "")]) as copy:
        assert "is a link" in copy(tmp_path / "out", status=1).stderr
    assert not list((tmp_path / "home").iterdir())


def test_a_cut_download_leaves_the_old_file(tmp_path):
    (tmp_path / "source").write_text("old")
    with server_that_sends([("source", tarfile.REGTYPE, "")], cut=3000) as copy:
        assert "lost the connection" in copy(tmp_path, status=1).stderr
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"source": "old"}


@pytest.mark.parametrize(
    "setting",
    [("remote.origin.url", "https://me:s3cret@example.com/a"), ("http.extraHeader", "A: s3cret")],
)
def test_a_copy_leaves_out_the_credentials_in_gits_settings(cli, tmp_path, setting):
    host.run("git", "init", "-q", tmp_path / "app")
    host.run("git", "-C", tmp_path / "app", "config", *setting)
    done = cli(
        "run", "--copy", tmp_path / "app", "sh", "-c", "cat .git/HEAD; ! grep -r s3cret .git"
    )
    assert done.stdout.startswith("ref: ")
    assert done.stderr.count(".git/config, which seems to hold a credential") == 1
