"""Volumes: their API and CLI, and what sandboxes see of them."""

import fcntl
import io
import json
import os
import re
import shutil
import signal
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import Sandbox, host, wait_until
from support.api import Result
from support.mounts import REMOUNT_WRITABLE, Shell, Volume, check_filesystem

MIB = 1 << 20


@pytest.fixture(scope="module")
def volume(api):
    made = Volume(api)
    yield made
    api.delete(made.path)


@pytest.fixture(scope="module")
def small(api):
    made = Volume(api, size_mib=4)
    yield made
    api.delete(made.path)


@pytest.fixture(scope="module")
def one(api, volume, small):
    with api.create(volume_mounts=[small.at("/data/small"), volume.at("/data")]) as made:
        yield made


@pytest.fixture(scope="module")
def other(api, volume):
    mounts = [
        volume.at("/data"),
        volume.at("/part", subpath="teams/red"),
        volume.at("/view", read_only=True),
    ]
    with api.create(volume_mounts=mounts) as made:
        yield made


def servers_of(daemon, sandbox):
    return [process for process in daemon.jailed(sandbox.id) if "-share" in process.cgroups]


def test_a_volume_is_a_real_filesystem(one):
    check_filesystem(one, "/data")


def test_sandboxes_and_the_api_see_each_others_changes(one, other, volume):
    look = "cd /data/seen 2>&- && ls && cat note || echo none"
    assert one.sh(look) == other.sh(look) == "none"
    volume.write("/seen/note", b"first")
    assert one.sh(look) == other.sh(look) == "note\nfirst"
    one.sh("cd /data/seen; echo ' and more' >>note; touch new", user="user")
    assert other.sh(look) == "new\nnote\nfirst and more"
    other.sh("cd /data/seen; echo other >new; mv new note")
    assert one.sh(look) == "note\nother"
    assert volume.read("seen/note") == b"other\n"

    append = "me=$(hostname); for i in $(seq 50); do echo $me $i; done >>/data/seen/log"
    with one.start(append) as first, other.start(append) as second:
        first.until("process_exited")
        second.until("process_exited")
    assert len(set(volume.read("seen/log").splitlines())) == 100


def test_locks_hold_across_sandboxes(one, other):
    with one.start(
        "flock /data/lock sh -c 'echo; until test -e /data/go; do sleep .1; done'"
    ) as held:
        held.until("stdout")
        assert other.run("flock -n /data/lock true").exit_code == 1
        assert other.run("timeout 0.2 flock /data/lock true").exit_code == 124
        other.sh("touch /data/go; flock /data/lock true")


def test_read_only_and_a_subpath_hold_against_root(other, volume):
    other.sh("echo ours >/part/note; ln -s ../.. /part/up", user="user")
    assert volume.read("teams/red/note") == b"ours\n"
    assert other.sh("cat /view/teams/red/note; ls /part/up/part") == "ours\nnote\nup"
    attempts = "touch new; echo >teams/red/note; rm teams/red/note; chmod 0 teams; mv teams moved"
    result = other.run(f"{REMOUNT_WRITABLE} /view && cd /view && {attempts}", user="root")
    assert result.stderr.count(b"Read-only file system") == 5


def test_a_full_volume_gives_enospc(api, one, small):
    result = one.run("dd if=/dev/zero of=/data/small/big bs=256K count=20")
    assert b"No space left on device" in result.stderr
    assert 3 * MIB < api.get(small.path)["used_bytes"] <= 4 * MIB
    refused = api.request("PUT", small.content("more"), body=bytes(MIB))
    assert refused.status == 412 and "No space left" in refused.json["message"]
    assert one.sh("cd /data/small; ls -A; rm big; df --output=size,used -k .").split()[::3] == [
        "big",
        "4096",
    ]
    assert api.get(small.path)["used_bytes"] == 0


def test_a_file_server_is_jailed_with_only_its_directory(daemon, other):
    servers = servers_of(daemon, other)
    assert len(servers) == 3
    for server in servers:
        status = server.status()
        assert int(status["Uid"].split()[0]) == 0x70000000 + server.pid
        assert (int(status["CapPrm"], 16), status["Seccomp_filters"]) == (0b11011, "2")
    (root,) = (server.proc / "fd/5" for server in servers if "-share1" in server.cgroups)
    assert os.stat(root / "..").st_ino == os.stat(root).st_ino
    assert "teams" not in os.listdir(root)


def test_a_mount_outlasts_a_suspend_and_a_fork_keeps_no_lock(make_sandbox, other, volume):
    shell = Shell(make_sandbox(volume_mounts=[volume.at("/data", subpath="long")]))
    shell("mkdir /data/in; cd /data/in; exec 3>>log 4>>locked 5<>gone; flock 4; echo one >&3")
    shell("echo nameless >gone; rm gone; cat absent; echo old >changed; cat changed")
    shell.sandbox.act("suspend")
    volume.write("long/in/absent", b"present")
    volume.write("long/in/changed", b" new")
    shell.sandbox.act("wake")
    assert shell("echo two >&3; /bin/pwd; cat log absent changed").split() == [
        "/data/in",
        *("one", "two", "present", "new"),
    ]

    child = shell.fork()
    with child.sandbox:
        assert (
            child("echo three >&3; cat <&5; flock -n locked true || echo taken")
            == "nameless\ntaken"
        )
        assert "Input/output error" in child("/bin/echo mine >&4")
        assert shell("/bin/echo still >&4; cat - log <&5").split() == [
            "nameless",
            "one",
            "two",
            "three",
        ]
        assert other.run("flock -n /data/long/in/locked true").exit_code == 1
        shell("exec 4>&-")
        assert child("flock locked cat locked") == "still"


@pytest.mark.slow
def test_a_lost_wal_index_takes_its_database_and_log_along(make_sandbox, other, volume):
    """SQLite's writer holds its lock on the index, and would go on over another's commits."""
    shell = Shell(make_sandbox(volume_mounts=[volume.at("/data", subpath="wal")]))
    shell("cd /data; exec 3>>db 4>>db-wal 5>>db-shm 6>>db2; flock 5")
    shell.sandbox.act("suspend")
    with other.start(
        "cd /data/wal; flock db-shm sh -c 'echo; until rm go; do sleep .1; done'"
    ) as held:
        held.until("stdout")
        shell.sandbox.act("wake")
        failed = [fd for fd in (3, 4, 5, 6) if "Input/output" in shell(f"/bin/echo late >&{fd}")]
        volume.write("wal/go", b"")
    assert failed == [3, 4, 5]


def test_a_clone_fails_if_its_source_is_removed_meanwhile(api, daemon):
    source = Volume(api)
    source.write("note", b"text")
    ledger = daemon.state_dir / "pool/volumes" / source.id / "ledger"
    waiter = re.compile(rf"-> OFDLCK .*:{ledger.stat().st_ino} ")
    with ThreadPoolExecutor() as pool, ledger.open("r+b") as held:
        fcntl.lockf(held, fcntl.LOCK_EX, 1)
        clone = pool.submit(
            api.request, "POST", "/v1/volumes", {"name": "partial", "source": source.id}
        )
        wait_until(lambda: waiter.search(Path("/proc/locks").read_text()), "the clone to wait")
        api.delete(source.path)
        wait_until(lambda: not os.listdir(ledger.parents[1] / "trash"), "its files to go")
    assert "removed while it was copied" in clone.result().json.get("message", "")
    assert api.request("GET", "/v1/volumes/partial").status == 404


def test_files_with_no_sandbox(api, volume):
    files = f"{volume.path}/files"
    data = os.urandom(MIB + 1)
    assert api.request("PUT", volume.content("api/big"), body=data).status == 404
    api.post(f"{files}:mkdir", {"path": "api/empty"})
    assert api.put(f"{volume.content('../api/big')}&mode=700", body=data) == {
        "path": "/api/big",
        "bytes_written": MIB + 1,
    }
    assert volume.read("/api/big") == data
    api.post(f"{files}:update", {"path": "api/big", "owner_uid": 7})
    volume.write("api/big", b"replaced")
    entries = api.post(f"{files}:list", {"path": "api"})["entries"]
    assert [(e["path"], e["file_type"], e["mode"], e["owner"]) for e in entries] == [
        ("/api/big", "file", 0o700, "7"),
        ("/api/empty", "directory", 0o755, "default"),
    ]
    assert api.request("PUT", volume.content("api"), body=b"").status == 400
    assert api.request("POST", f"{files}:remove", {"path": "api"}).status == 409
    assert api.request("POST", f"{files}:remove", {"path": "/", "recursive": True}).status == 400
    api.post(f"{files}:remove", {"path": "api", "recursive": True})
    assert api.request("POST", f"{files}:stat", {"path": "api"}).status == 404


def test_the_api_follows_no_link(api, volume, tmp_path):
    (tmp_path / "secret").write_text("secret")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        link = tarfile.TarInfo("out")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("out/planted"))
    unpacking = f"{volume.path}/files/tar?path=links&parents=true"
    assert api.request("PUT", unpacking, body=packed.getvalue()).status in (400, 409)
    refused = api.request("GET", volume.content("links/out/secret"))
    assert refused.status == 400 and "a link is in the way" in refused.json["message"]
    assert os.listdir(tmp_path) == ["secret"]
    refusal = api.wait(
        api.post(
            "/v1/sandboxes",
            {"template": "seed", "volume_mounts": [volume.at("/data", subpath="links/out")]},
        ),
        "failed",
    )
    assert "the volume has no directory links/out" in json.dumps(refusal)


def test_the_command_line(cli, tmp_path):
    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/sub/tool").write_text(
        "#!/bin/sh\necho made >/data/out; ln /data/out /data/twin"
    )
    (tmp_path / "tree/sub/tool").chmod(0o755)
    (tmp_path / "tree/link").symlink_to("sub/tool")
    cli("volume", "add", "cli-data", "--size", "1G")
    cli("cp", f"{tmp_path}/tree/.", "cli-data:/")
    cli("run", "-v", "cli-data:/data", "-v", "cli-data/sub:/tools:ro", "/tools/tool")
    cli("volume", "clone", "cli-data", "cli-copy")
    cli("cp", "--volume", tmp_path / "tree/sub/tool", "cli-data:out")
    cli("cp", "cli-copy:/", tmp_path / "back")
    assert (tmp_path / "back/twin").read_text() == (tmp_path / "back/out").read_text() == "made\n"
    assert os.readlink(tmp_path / "back/link") == "sub/tool"
    assert os.access(tmp_path / "back/sub/tool", os.X_OK)
    copy = json.loads(cli("volume", "inspect", "cli-copy").stdout)
    assert (copy["size_mib"], copy["used_bytes"]) == (1024, 4 * 4096 + 5 * 512)
    assert {"cli-data", "cli-copy"} <= set(cli("volume", "ls", "-q").stdout.split())
    assert "there is a volume named cli-copy" in cli("volume", "add", "cli-copy", status=1).stderr
    cli("volume", "rm", "cli-data", "cli-copy")
    missing = cli("create", "-v", "cli-data:/data", status=1).stderr
    assert "no such volume: cli-data" in missing


def test_a_clone_shares_its_blocks_and_must_fit(api, daemon, volume):
    volume.write("cloned", os.urandom(2 * MIB))
    refused = api.request(
        "POST", "/v1/volumes", {"name": "tight", "source": volume.id, "size_mib": 1}
    )
    assert refused.status == 400 and "do not fit" in refused.json["message"]
    assert api.request("GET", "/v1/volumes/tight").status == 404
    clone = Volume(api, source=volume.name)
    folder = daemon.state_dir / "pool/volumes" / clone.id
    assert "shared" in host.run("filefrag", "-v", folder / "data/cloned")
    assert clone.read("cloned") == volume.read("cloned")
    api.delete(clone.path)
    wait_until(
        lambda: not folder.exists() and not os.listdir(folder.parent / "trash"), "its files to go"
    )


def test_a_mounted_volume_cannot_be_removed(api, one, small):
    assert api.get(small.path)["sandbox_ids"] == [one.id]
    assert [mount["path"] for mount in one.get()["volume_mounts"]] == ["/data", "/data/small"]
    refused = api.request("DELETE", small.path)
    assert refused.status == 409 and one.id in refused.json["message"]


@pytest.mark.parametrize(
    ("mounts", "message"),
    [
        ([{"path": "data"}], "must be absolute"),
        ([{"path": "/data/"}], "extra slash"),
        ([{"path": "/"}], "nothing can be mounted at /"),
        ([{"path": "/data", "subpath": "a/../.."}], "a subpath is relative"),
        ([{"path": "/data", "subpath": ""}], "a subpath is relative"),
        ([{"path": "/data", "readonly": True}], "readonly"),
        ([{"path": "/data", "read_only": "yes"}], "read_only"),
        ([{"path": "/data"}] * 2, "two volumes are to be mounted at /data"),
        ([{"path": f"/{number}"} for number in range(17)], "at most 16 volumes"),
    ],
)
def test_a_bad_mount_is_refused(api, volume, mounts, message):
    body = {"template": "seed", "volume_mounts": [{"volume": volume.id} | m for m in mounts]}
    refused = api.request("POST", "/v1/sandboxes", body)
    assert refused.status in (400, 422) and message in refused.json["message"]


@pytest.mark.parametrize("name", ["", ".", "a/b", "a b", "x" * 129])
def test_a_bad_name_is_refused(api, name):
    refused = api.request("POST", "/v1/volumes", {"name": name})
    assert refused.status == 400 and "a volume's name is" in refused.json["message"]


COUNT = """
import sqlite3
db = sqlite3.connect("/data/count.db", timeout=150, isolation_level=None)
db.execute("create table if not exists counts (n primary key)")
for _ in range(15):
    db.execute("begin immediate")
    db.execute("insert into counts select count(*) from counts")
    db.execute("commit")
print(*db.execute("select (select count(*) from counts), * from pragma_integrity_check").fetchone())
"""
WAL = """
import os, sqlite3, sys, time
db = sqlite3.connect("/data/wal.db", isolation_level=None)
db.execute("pragma journal_mode=wal")
db.execute("create table if not exists notes (note)")
db.execute("insert into notes values (1)")
print(*db.execute("select count(*) from notes").fetchone(), flush=True)
while sys.argv[1:] and not os.path.exists("/data/wal.done"):
    time.sleep(0.1)
"""


@pytest.mark.slow
def test_sqlite_works_across_sandboxes_and_its_wal_mode_within_one(one, other):
    with one.start(["python3", "-c", COUNT]) as first:
        outputs = {other.sh(["python3", "-c", COUNT], user="user"), Result.collect(first).text}
    assert "30 ok" in outputs

    with one.start(["python3", "-c", WAL, "stay"]) as holder:
        holder.until("stdout")
        assert one.run(["python3", "-c", WAL]).text == "2"
        assert b"disk I/O error" in other.run(["python3", "-c", WAL]).stderr
        other.sh("touch /data/wal.done")
        holder.until("process_exited")
    assert other.run(["python3", "-c", WAL]).text == "3"


@pytest.mark.long
def test_pip_works(one):
    install = (
        "python3 -m venv --without-pip /data/venv && python3 -m pip --python /data/venv/bin/python"
    )
    one.sh(
        f"{install} install -q --no-index --no-compile /usr/share/python-wheels/pip-*.whl",
        user="user",
    )
    assert "/data/venv/lib/" in one.sh("/data/venv/bin/pip --version", user="user")


@pytest.mark.long
def test_git_works(one, other):
    git = "git -c user.name=a -c user.email=a@b.test"
    script = (
        f"git init -q /data/repo && cd /data/repo && seq 9 >a && git add a && {git} commit -qm a"
    )
    one.sh(f"{script} && git gc -q", user="user")
    changed = other.sh(
        "cd /data/repo; git fsck; echo >>a; git status -s; git clone -q . ../clone", user="user"
    )
    assert changed == one.sh("cd /data/repo; git status -s", user="user") == "M a"


def await_growth(volume, path):
    size = len(volume.read(path) or b"")
    wait_until(lambda: len(volume.read(path) or b"") > size + 8, f"{path} to grow")


@pytest.mark.slow
def test_a_mount_outlasts_its_server_the_daemon_and_a_backup(make_daemon, store):
    daemon = make_daemon()
    volume = Volume(daemon.api)
    sandbox = daemon.api.create(volume_mounts=[volume.at("/data")])
    shell = Shell(sandbox)
    shell("mkdir /data/in; cd /data/in; exec 3>>log; flock 3; echo first >&3")

    (server,) = servers_of(daemon, sandbox)
    daemon.kill()
    daemon.start()
    assert shell("echo daemon >&3") == "" and servers_of(daemon, sandbox)[0].pid == server.pid

    work = "i=0; until test -e stop; do i=$((i+1)); echo $i >>all; mkdir d; mv d e; rmdir e; done"
    with sandbox.start(f"set -e; cd /data; {work}; seq $i | cmp - all") as busy:
        for _ in range(3):
            await_growth(volume, "all")
            os.kill(servers_of(daemon, sandbox)[0].pid, signal.SIGKILL)
        await_growth(volume, "all")
        volume.write("stop", b"")
        assert Result.collect(busy) == Result(0, "exited", b"", b"")
    assert shell("echo server >&3; flock -n log true || echo held") == "held"

    sandbox.act("pause")
    os.kill(servers_of(daemon, sandbox)[0].pid, signal.SIGKILL)
    sandbox.act("resume")
    assert shell("echo paused >&3; exec 3>&-") == ""

    daemon.stop(signal.SIGPWR)
    copy = store.new_folder() / "state"
    host.run("cp", "-a", "--reflink=auto", daemon.state_dir, copy)
    restored = make_daemon(state_dir=copy, env=daemon.env)
    shell.sandbox = Sandbox(restored.api, sandbox.id)
    assert shell("cat log").split() == ["first", "daemon", "server", "paused"]
    shell.sandbox.act("stop")
    shell.sandbox.act("start")
    assert shell.sandbox.sh("ls /data/in") == "log"


@pytest.mark.slow
def test_a_snapshot_leaves_volumes_out(api, make_sandbox, volume, small):
    sandbox = make_sandbox(volume_mounts=[volume.at("/data", subpath="snap"), volume.at("/more")])
    sandbox.sh("echo before >/data/note; cat /data/note")
    snapshot = sandbox.act("checkpoint")["result"]["snapshot_id"]
    sandbox.sh("echo after >/data/note")
    sandbox.act("rollback", {"snapshot_id": snapshot})
    sandbox.act("wake")
    assert sandbox.sh("cat /data/note") == "after"
    mounts = "grep ^volume /proc/mounts | cut -d' ' -f2; ls /data"
    assert make_sandbox(template=snapshot).sh(mounts) == ""
    assert make_sandbox(template=snapshot, volume_mounts=[small.at("/data")]).sh(mounts) == "/data"
    api.delete(f"/v1/snapshots/{snapshot}")


@pytest.mark.slow
def test_copies_and_writes_keep_the_disks_reserve(make_filesystem, make_daemon):
    """Of the 50 MiB or so that are free, 32 are kept."""
    storage = make_filesystem("ext4", "64M")
    api = make_daemon("--volume-dir", storage, "--disk-reserve-mib", 64).api
    volume = Volume(api)
    data = os.urandom(7 * MIB)
    volume.write("data", data)
    assert Volume(api, source=volume.name).read("data") == data
    refused = api.request("POST", "/v1/volumes", {"name": "third", "source": volume.name})
    assert refused.status == 503 and "no room for a copy" in refused.json["message"]
    assert api.request("PUT", volume.content("more"), body=data).status == 412
    assert shutil.disk_usage(storage).free >= 32 * MIB


@pytest.mark.slow
def test_a_create_with_a_volume_comes_from_the_pool(make_daemon):
    api = make_daemon("--warm-memory-percent", 10, "--warm-min", 1).api
    volume = Volume(api)
    volume.write("note", b"warm")
    wait_until(lambda: any(pool["ready"] for pool in api.get("/v1/pools")["pools"]), "a pool")
    assert api.create(volume_mounts=[volume.at("/data")]).sh("cat /data/note") == "warm"
    assert [pool["hits"] for pool in api.get("/v1/pools")["pools"]] == [1]
