"""A folder of the user's, mounted live: `space mount` and `space run -v`."""

import fcntl
import os

import pytest

from support import host
from support.host import TIMEOUT, wait_until
from support.mounts import REMOUNT_WRITABLE, check_filesystem, mounted

NOT_CONNECTED = b"Transport endpoint is not connected"


@pytest.fixture(scope="module")
def guest(api):
    with api.create() as made:
        yield made


@pytest.mark.slow
def test_a_folder_is_a_real_filesystem(cli, guest, tmp_path):
    with mounted(cli, guest, tmp_path, "/mnt/real"):
        check_filesystem(guest, "/mnt/real")
    assert (tmp_path / "check/a").stat().st_size == 700_001


def test_edits_show_on_both_sides(cli, guest, tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("edited", "replaced", "removed"):
        (tmp_path / "sub" / name).write_text("old ")
    look = "cd /mnt/live/sub; ls; cat edited replaced; test -e added || echo absent"
    with mounted(cli, guest, tmp_path, "/mnt/live"):
        assert guest.sh(look).split() == ["edited", "removed", "replaced", "old", "old", "absent"]
        with guest.start("echo; until test -e /mnt/live/sub/added; do sleep .1; done") as waiting:
            waiting.until("stdout")
            (tmp_path / "sub/edited").write_text("longer ")
            (tmp_path / "new").write_text("new ")
            (tmp_path / "new").rename(tmp_path / "sub/replaced")
            (tmp_path / "sub/removed").unlink()
            (tmp_path / "sub/added").touch()
            assert waiting.until("process_exited").data["exit_code"] == 0
        assert guest.sh(look).split() == ["added", "edited", "replaced", "longer", "new"]

        with open(tmp_path / "sub/edited") as locked:
            fcntl.flock(locked, fcntl.LOCK_EX)
            assert guest.run("flock -n /mnt/live/sub/edited true").exit_code == 1
        guest.sh("cd /mnt/live; echo mine > made; chown 5:5 made; chmod 4755 made")
    status = (tmp_path / "made").stat()
    assert (tmp_path / "made").read_text() == "mine\n"
    assert (status.st_uid, status.st_mode & 0o7777) == (os.getuid(), 0o755)


@pytest.mark.slow
def test_a_folder_that_cannot_be_watched_is_cached_only_briefly(cli, guest, tmp_path):
    """The server trusts inotify on ramfs no more than on NFS."""
    host.run("mount", "-t", "ramfs", "ramfs", tmp_path)
    try:
        (tmp_path / "note").write_text("old")
        with mounted(cli, guest, tmp_path, "/mnt/far"):
            assert guest.sh("cd /mnt/far; ls; cat note; test ! -e added").split() == ["note", "old"]
            (tmp_path / "note").write_text("longer")
            (tmp_path / "added").touch()
            assert guest.sh("cd /mnt/far; cat note added") == "longer"
            (tmp_path / "note").unlink()
            wait_until(lambda: guest.sh("ls /mnt/far") == "added", "the listing to change")
            guest.sh("cd /mnt/far; seq 99 >a; mv a b; mkdir d; mv b d; seq 99 | cmp - d/b")
    finally:
        host.run("umount", tmp_path)


def test_a_read_only_folder_resists_root_and_links_stay_inside(cli, guest, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "shared/link").symlink_to(tmp_path / "secret")
    with mounted(cli, guest, tmp_path / "shared", "/mnt/ro:ro"):
        script = f"cd /mnt/ro; {REMOUNT_WRITABLE} /mnt/ro && touch new; cat link ../secret"
        result = guest.run(script, user="root")
    assert result.stdout == b""
    assert result.stderr.count(b"No such file") == 2 and b"Read-only" in result.stderr
    assert os.listdir(tmp_path / "shared") == ["link"]


def test_calls_fail_once_the_client_has_gone_and_another_can_take_its_place(cli, guest, tmp_path):
    (tmp_path / "file").write_text("here")
    with mounted(cli, guest, tmp_path, "/mnt/gone") as server:
        assert guest.sh("cat /mnt/gone/file") == "here"
        taken = cli("mount", guest.id, f"{tmp_path}:/mnt/gone", status=1)
        assert "something else is mounted at /mnt/gone" in taken.stderr
    assert server.returncode == 0
    assert NOT_CONNECTED in guest.run("stat /mnt/gone/file").stderr
    with mounted(cli, guest, tmp_path, "/mnt/gone"):
        assert guest.sh("cat /mnt/gone/file") == "here"


def test_run_serves_a_folder_for_one_command(cli, tmp_path):
    (tmp_path / "in").write_text("there and back")
    cli("run", "-v", ".:/work", "cp", "/work/in", "/work/out", cwd=tmp_path)
    assert (tmp_path / "out").read_text() == "there and back"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-v", "./missing:/work"], "./missing is not a directory"),
        (["-v", ".:work"], "with an absolute PATH"),
        (["-v", ".:/work:z"], "is not SOURCE:PATH or SOURCE:PATH:ro"),
        (["-v", ".:/proc/sys"], "nothing can be mounted at /proc/sys"),
        (["-v", ".:/work", "-d"], "run `space mount SANDBOX .:/work`"),
    ],
)
def test_a_bad_mount_is_refused(cli, tmp_path, arguments, message):
    done = cli("run", *arguments, "true", status=None, cwd=tmp_path)
    assert done.returncode != 0 and message in done.stderr


@pytest.mark.slow
def test_a_folder_outlasts_a_suspend_and_the_daemon_but_not_its_client(make_daemon, tmp_path):
    daemon = make_daemon()
    sandbox = daemon.api.create()
    log = tmp_path / "log"
    with mounted(daemon.cli, sandbox, tmp_path, "/work") as server:
        sandbox.sh("mkfifo /tmp/in; cd /work; (cat <>/tmp/in >log 2>&- &)")

        def say(word):
            sandbox.sh(f"echo {word} > /tmp/in")
            wait_until(lambda: log.exists() and word in log.read_text(), f"{word} in the log")

        say("first")
        sandbox.act("suspend")
        sandbox.act("wake")
        say("woken")
        daemon.restart()
        say("restarted")
        assert log.read_text().split() == ["first", "woken", "restarted"]
        server.kill()
        assert NOT_CONNECTED in sandbox.run("cat /work/log").stderr

    with mounted(daemon.cli, sandbox, tmp_path, "/work") as server:
        sandbox.delete()
        assert server.wait(TIMEOUT) == 1
