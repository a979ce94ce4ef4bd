"""The file routes of the native API."""

import base64
import hashlib
import io
import json
import random
import socket
import tarfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from support import wait_until

MIB = 1 << 20
ODD_NAMES = [b"a b", b"line\nbreak", b"\xff\xfe latin \xe9", "e\u0301 \u00e9 \U0001f600".encode()]


def b64(data):
    return base64.b64encode(data).decode()


class Files:
    """The file routes of a sandbox, with a new directory to work in."""

    def __init__(self, sandbox):
        self.sandbox, self.api = sandbox, sandbox.api
        self.dir = f"/home/user/{uuid.uuid4().hex}"
        self.do("mkdir", path=self.dir)

    def ask(self, verb, key=None, **body):
        headers = {"Idempotency-Key": key} if key else None
        return self.api.request("POST", f"{self.sandbox.path}/files:{verb}", body, headers=headers)

    def do(self, verb, **body):
        response = self.ask(verb, **body)
        assert response.status == 200, response.body
        return response.json

    def stat(self, name):
        return self.do("stat", path=f"{self.dir}/{name}")["entry"]

    def names(self, name="", **body):
        entries = self.do("list", path=f"{self.dir}/{name}", **body)["entries"]
        return [entry["path"].removeprefix(f"{self.dir}/") for entry in entries]

    def url(self, name, query="", leaf="content"):
        name = name if isinstance(name, bytes) else name.encode()
        path = name if name.startswith(b"/") else f"{self.dir}/".encode() + name
        return f"{self.sandbox.path}/files/{leaf}?path={quote(path)}{query}"

    def put(self, name, data, query="", leaf="content"):
        return self.api.request("PUT", self.url(name, query, leaf), body=data)

    def get(self, name, query="", leaf="content", **headers):
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        return self.api.request("GET", self.url(name, query, leaf), headers=headers)

    def sh(self, command, user="user"):
        return self.sandbox.sh(command, cwd=self.dir, user=user)


@pytest.fixture
def files(sandbox):
    return Files(sandbox)


def detail(response, key):
    return {item["key"]: item["value"] for item in response.json["details"]}.get(key)


def tar_of(*members, **options):
    """A member is a name, its contents, and what else to set on it."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, **{"mode": "w"} | options) as archive:
        for name, data, fields in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            for key, value in fields.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def test_write_stat_read_rename_remove(files):
    path = f"{files.dir}/a/b.txt"
    missing = files.ask("write", path=path, data_base64=b64(b"hello"))
    assert (missing.status, detail(missing, "resource")) == (404, "path")
    assert files.do("write", path=path, data_base64=b64(b"hello"), parents=True) == {
        "bytes_written": 5
    }
    files.do("write", path=path, data_base64=b64(b" world"), append=True)
    entry = files.stat("a/b.txt")
    expected = {"name": "b.txt", "file_type": "file", "size_bytes": 11, "mode": 0o644}
    assert entry | expected | {"path": path, "owner_uid": 1000, "owner": "user"} == entry
    assert files.ask("read", path=path, offset=6, length=100).body == b"world"
    assert files.ask("read", path=path, offset=99, length=1).body == b""

    relative = files.dir.removeprefix("/home/user/")
    files.do("rename", old_path=f"{relative}/x/../a/b.txt", new_path=f"~/{relative}/a/c.txt")
    assert files.names(depth=2) == ["a", "a/c.txt"]
    assert files.names() == ["a"]
    assert files.ask("mkdir", path=f"{files.dir}/a/c.txt").status == 409
    assert files.ask("remove", path=f"{files.dir}/a").status == 409
    for _ in range(2):
        files.do("remove", path=f"{files.dir}/a", recursive=True)
    assert files.names() == []


@pytest.mark.parametrize(
    ("verb", "body", "status"),
    [
        ("stat", {}, 422),
        ("stat", {"path": ""}, 400),
        ("stat", {"path": "a\nb"}, 400),
        ("stat", {"path": "C:\\x"}, 400),
        ("stat", {"path": "a" * 4097}, 400),
        ("stat", {"path_base64": b64(b"a\0b")}, 400),
        ("stat", {"path": "/", "user": "nobody-at-all"}, 400),
        ("list", {"path": "/etc/passwd"}, 400),
        ("read", {"path": "/etc/passwd"}, 422),
        ("read", {"path": "/etc/passwd", "length": 16 * MIB + 1}, 400),
        ("read", {"path": "/etc", "length": 1}, 400),
        ("read", {"path": "/dev/zero", "length": 1}, 400),
        ("write", {"path": "x", "data_base64": "not base64"}, 400),
        ("write", {"path": "/tmp", "data_base64": ""}, 400),
        ("write_batch", {"entries": [{"path": "x", "data_base64": ""}] * 257}, 400),
        ("write_batch", {"entries": [7]}, 422),
        ("rename", {"old_path": "/absent", "new_path": "x"}, 404),
        ("modified", {"window_seconds": 5, "cursor": "fc1_1"}, 400),
        ("modified", {"since": "yesterday"}, 400),
    ],
)
def test_bad_requests_are_refused(sandbox, verb, body, status):
    response = sandbox.api.request("POST", f"{sandbox.path}/files:{verb}", body)
    assert response.status == status, response.body


def test_odd_names_and_empty_files(files):
    for name in ODD_NAMES:
        assert files.put(name, name).status == 200
    files.put("empty", b"")
    assert files.get("empty").headers["Content-Length"] == "0"
    found = {}
    for entry in files.do("list", path=files.dir)["entries"]:
        key = "path_base64" if "path_base64" in entry else "path"
        path = base64.b64decode(entry[key]) if key == "path_base64" else entry[key].encode()
        found[path.rpartition(b"/")[2]] = files.ask("read", length=99, **{key: entry[key]}).body
    assert found == {name: name for name in ODD_NAMES} | {b"empty": b""}


def test_links(files):
    files.sh("mkdir d; echo old >d/f; ln -s d/f link; ln -s made dangling; ln -s d e; ln -s l l")
    link = files.stat("link")
    assert (link["file_type"], link["symlink_target"]) == ("symlink", "d/f")
    assert (link["resolved_type"], link["resolved_path"]) == ("file", f"{files.dir}/d/f")
    files.put("link", b"new")
    files.put("dangling", b"!")
    assert files.sh("cat d/f made; readlink link") == "new!d/f"
    assert detail(files.put("l", b""), "errno") == "ELOOP"
    assert "e/f" not in files.names(depth=3)
    assert files.names("e") == ["e/f"]
    files.do("remove", path=f"{files.dir}/e", recursive=True)
    assert files.get("d/f").body == b"new"


def test_permissions(files):
    files.sh(
        "echo s >secret; chmod 600 secret; echo r >readonly; mkdir locked; echo w >locked/shared;"
        "chmod 666 locked/shared; echo x >script; chown user: script; chmod 750 script",
        user="root",
    )
    assert files.get("secret").status == 403
    assert files.get("secret", "&user=root").body == b"s\n"
    assert files.put("readonly", b"no").status == 403
    assert files.put("locked/new", b"no").status == 403
    assert files.ask("remove", path=f"{files.dir}/locked", recursive=True).status == 403
    assert files.put("locked/shared", b"yes").status == 200
    assert files.put("script", b"yes", "&user=root").status == 200
    assert files.put("tool", b"", "&mode=711").status == 200
    assert files.sh("stat -c '%U %a %s' readonly locked/* script tool").splitlines() == [
        "root 644 2",
        "root 666 3",
        "user 750 3",
        "user 711 0",
    ]
    refused = files.get("", leaf="tar")
    assert refused.status == 403
    assert "secret" in refused.json["message"]


def test_only_members_of_the_organization_get_in(files, api):
    for fields, status in ({"role": "viewer"}, 403), ({"organization": "strangers"}, 404):
        token = api.post("/v1/api-keys", {"name": "files", "role": "member"} | fields)["token"]
        other = api.with_token(token)
        assert other.request("GET", files.url("/etc/passwd")).status == status
        assert other.request("PUT", files.url("x", leaf="tar"), body=b"").status == status
        assert other.request("POST", f"{files.sandbox.path}/files:modified").status == status


def test_a_repeated_key_appends_once(files):
    request = {"path": f"{files.dir}/log", "data_base64": b64(b"x"), "append": True}
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: files.do("write", key="once", **request), range(4)))
    assert answers == [{"bytes_written": 1}] * 4
    assert files.get("log").body == b"x"
    other = files.ask("write", key="once", **request | {"data_base64": ""})
    assert other.json["code"] == "idempotency_conflict"
    for _ in range(2):
        files.do("remove", key="again", path=request["path"])
        assert files.names() == []
        files.put("log", b"")


def test_batch(files):
    entries = [
        {"path": f"{files.dir}/{i % 3}/{i}", "data_base64": b64(b"%d" % i)} for i in range(255)
    ]
    entries.append(entries[7] | {"append": True})
    assert files.do("write_batch", entries=entries, parents=True) == {"files_written": 256}
    assert len(files.names(depth=2)) == 258
    assert files.get("1/7").body == b"77"


def test_streams_and_ranges(files):
    data = random.Random(1).randbytes(3 * MIB + 17)
    pieces = (data[at : at + 100_000] for at in range(0, len(data), 100_000))
    assert files.put("f", pieces).json == {"bytes_written": len(data), "path": f"{files.dir}/f"}
    assert files.sh("sha256sum <f").split()[0] == hashlib.sha256(data).hexdigest()
    whole = files.get("f")
    assert whole.body == data
    assert whole.headers["Content-Security-Policy"] == "sandbox"
    assert whole.headers["X-Content-Type-Options"] == "nosniff"
    assert files.api.request("HEAD", files.url("f")).headers["Content-Length"] == str(len(data))

    for asked, part in ("5-9", data[5:10]), (f"{MIB}-", data[MIB:]), ("-7", data[-7:]):
        response = files.get("f", Range=f"bytes={asked}", If_Range=whole.headers["ETag"])
        assert (response.status, response.body) == (206, part)
    assert response.headers["Content-Range"] == f"bytes {len(data) - 7}-{len(data) - 1}/{len(data)}"
    assert files.get("f", Range=f"bytes={len(data)}-").status == 416
    files.put("f", b"changed")
    stale = files.get("f", Range="bytes=1-2", If_Range=whole.headers["ETag"])
    assert (stale.status, stale.body) == (200, b"changed")
    assert files.get("f", Range="bytes=0-1,3-4").body == b"changed"
    assert files.get("/proc/version").body.startswith(b"Linux version")


def test_a_precondition_is_honoured_or_refused(files):
    files.put("f", b"old")
    old = files.get("f").headers["ETag"]
    for listed in (old, f'"other", W/{old}', "*"):
        known = files.get("f", If_None_Match=listed, Range="bytes=9-")
        assert (known.status, known.headers["ETag"]) == (304, old)
    for listed in (f'"other", {old}', "*"):
        assert files.get("f", If_Match=listed).body == b"old"
    assert files.get("f", If_Match=f"W/{old}").status == 412
    assert files.get("/proc/version", If_Match=old).status == 412

    files.put("f", b"newer")
    assert files.get("f", If_Match=old, Range="bytes=9-").status == 412
    packed = tar_of(("f", b"lost", {}))
    for url in (files.url("f"), files.url("", leaf="tar")):
        for name in ("If-Match", "If-None-Match", "If-Unmodified-Since"):
            refused = files.api.request("PUT", url, body=packed, headers={name: old})
            assert refused.status == 400 and name in refused.json["message"]
    assert files.get("f", If_None_Match=old).body == b"newer"


@pytest.mark.parametrize(
    "change", ["printf new 1<>f; touch -d @1 f", "printf new >g; touch -d @1 g; mv g f"]
)
def test_a_change_that_keeps_size_and_time_changes_the_etag(files, change):
    files.sh("printf old >f; touch -d @1 f")
    old = files.get("f").headers["ETag"]
    assert files.get("f").headers["ETag"] == old
    files.sh(change)
    assert files.get("f", If_Match=old).status == 412
    assert files.get("f", If_None_Match=old).body == b"new"
    assert files.get("f", If_Range=old, Range="bytes=1-").body == b"new"


@pytest.mark.parametrize("query", ["", "&append=true"])
def test_an_interrupted_write_leaves_the_old_file(files, query):
    def open_files():
        return files.sh(f"ls -l /proc/1/fd | grep -c {files.dir}/ || true", user="root")

    files.put("f", b"old")
    address = urlsplit(files.api.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(
            f"PUT {files.url('f', query)} HTTP/1.1\r\nHost: {address.netloc}\r\n"
            f"Authorization: Bearer {files.api.token}\r\nContent-Length: {9 * MIB}\r\n\r\n".encode()
            + bytes(MIB)
        )
        wait_until(lambda: open_files() == "1", "the write to begin")
        assert files.names() == ["f"]
    wait_until(lambda: open_files() == "0", "the write to be given up")
    assert (files.names(), files.get("f").body) == (["f"], b"old")


def test_a_full_disk_is_a_clear_error(files):
    files.sh("mkdir small; mount -t tmpfs -o size=1m,uid=1000 none small", user="root")
    files.put("small/f", b"old")
    for response in (
        files.put("small/f", bytes(8 * MIB)),
        files.put("small/f", bytes(2 * MIB), "&append=true"),
        files.put("small", tar_of(("f", bytes(2 * MIB), {})), leaf="tar"),
        files.ask("write", path=f"{files.dir}/small/f", data_base64=b64(bytes(2 * MIB))),
    ):
        assert response.status == 412
        assert "disk is full" in response.json["message"]
    wait_until(lambda: files.get("small/f").body == b"old", "the old contents")
    assert files.names("small") == ["small/f"]
    files.sh("umount -l small", user="root")


@pytest.mark.parametrize("options", [{"format": tarfile.GNU_FORMAT}, {"mode": "w:gz"}])
def test_tar_both_ways(files, options):
    names = [name.decode(errors="surrogateescape") for name in [*ODD_NAMES, b"d/" + b"n" * 200]]
    large = random.Random(2).randbytes(MIB + 1)
    archive = tar_of(
        ("./ro", b"", {"type": tarfile.DIRTYPE, "mode": 0o555, "mtime": 1000}),
        ("./ro/tool", large, {"mode": 0o750, "mtime": 2000}),
        ("link", b"", {"type": tarfile.SYMTYPE, "linkname": "/etc/passwd"}),
        ("twin", b"", {"type": tarfile.LNKTYPE, "linkname": "ro/tool"}),
        *((name, b"odd", {}) for name in names),
        **options,
    )
    assert files.put("t", archive, leaf="tar").status == 404
    answer = files.put("t", archive, "&parents=true", leaf="tar")
    assert answer.json == {"files_written": 8, "bytes_written": len(large) + 15}
    assert files.stat("t/twin")["link_count"] == 2

    with tarfile.open(fileobj=io.BytesIO(files.get("t", leaf="tar").body)) as back:
        members = {member.name.removeprefix("./"): member for member in back}
        assert set(members) == {".", "d", "ro", "ro/tool", "link", "twin", *names}
        assert back.extractfile(members["ro/tool"]).read() == large
    assert [(members[n].mode, members[n].mtime) for n in ("ro", "ro/tool")] == [
        (0o555, 1000),
        (0o750, 2000),
    ]
    assert members["link"].linkname == "/etc/passwd"


def test_a_tar_stays_inside_its_directory(files):
    files.put("in/f", b"old", "&parents=true")
    for archive in (
        tar_of(("../out", b"x", {})),
        tar_of(("up", b"", {"type": tarfile.SYMTYPE, "linkname": ".."}), ("up/out", b"x", {})),
        tar_of(("twin", b"", {"type": tarfile.LNKTYPE, "linkname": "../out"})),
        tar_of(("disk", b"", {"type": tarfile.BLKTYPE})),
        tar_of(("f", bytes(MIB), {}))[: MIB // 2],
        b"no archive at all" * 100,
    ):
        assert files.put("in", archive, leaf="tar").status == 400
    assert (files.names(), files.get("in/f").body) == (["in"], b"old")


def test_tar_needs_no_program_in_the_guest(fresh_sandbox):
    files = Files(fresh_sandbox)
    files.do("rename", old_path="/usr", new_path="/gone", user="root")
    assert files.put("", tar_of(("a/b", b"c", {})), leaf="tar").status == 200
    with tarfile.open(fileobj=io.BytesIO(files.get("a", leaf="tar").body)) as back:
        assert back.extractfile("./b").read() == b"c"


def test_watch(files):
    def watch(**body):
        return files.api.post(f"{files.sandbox.path}/file-watch-sessions", body)

    def change(stream):
        data = stream.until("file_event").data
        return data["kind"], data["path"].removeprefix(f"{files.dir}/")

    files.put("old/f", b"1", "&parents=true")
    session = watch(path=files.dir, recursive=True)
    attach = session["attach"]
    client = files.api.with_token(attach["token"])
    with client.events(attach["events_url"]) as stream:
        assert next(stream).type == "attached"
        files.put("old/f", b"2")
        assert change(stream) == ("modified", "old/f")
        files.sh("mv old new")
        assert [change(stream) for _ in range(4)][:2] == [("renamed", "old"), ("created", "new")]
        files.sh("chmod 600 new/f; rm new/f")
        assert [change(stream), change(stream)] == [("chmod", "new/f"), ("removed", "new/f")]
    files.sandbox.wait_until_detached(session["id"])
    with client.events(attach["events_url"], headers={"Last-Event-ID": "7"}) as stream:
        assert stream.until("resync_required").id == "8"
        files.do("remove", path=files.dir, recursive=True)
        assert [change(stream), change(stream)] == [("removed", "new"), ("removed", files.dir)]
        assert stream.until("closed").data["reason"] == "backend_closed"

    attach = watch(path="/home/user")["attach"]
    with files.api.with_token(attach["token"]).websocket(attach["url"]) as channel:
        assert json.loads(channel.recv())["type"] == "attached"
        channel.send('{"type": "heartbeat", "seq": 3}')
        assert json.loads(channel.recv()) == {"type": "control_accepted", "seq": 3}
        files.do("mkdir", path=files.dir)
        assert json.loads(channel.recv())["path"] == files.dir


def test_changes_are_recorded(files):
    def changed(**body):
        answer = files.do("modified", **body)
        names = {f["path"].removeprefix(f"{files.dir}/"): f["kinds"] for f in answer["files"]}
        return names, answer

    assert not changed()[1]["monitoring_enabled"]
    files.sh("mkdir -p src/deep .git; touch old.c")
    settings = {"roots": [files.dir], "include_globs": ["*.c"], "exclude_globs": ["src/**/x*"]}
    started = files.do("changes_enable", **settings)
    files.sh("for f in src/deep/a.c src/x.c src/deep/x.c .git/a.c a.o; do echo >$f; done; rm old.c")
    names, first = changed(window_seconds=3600)
    assert names == {"src/deep/a.c": ["created", "modified"], "old.c": ["removed"]}
    assert files.do("changes_enable", **settings) == started
    files.put("src/deep/a.c", b"")
    names, second = changed(cursor=first["cursor"])
    assert (names, second["overflowed"]) == ({"src/deep/a.c": ["modified"]}, False)
    assert changed(since=second["files"][0]["last_modified_at"])[0] == names
    assert not files.do("changes_disable")["monitoring_enabled"]
    assert changed()[0] == {}


def test_the_right_directories_are_watched_after_events_were_lost(files):
    files.sh("mkdir -p one/old one/leaving two")
    limit = "/proc/sys/fs/inotify/max_queued_events"
    usual = files.sandbox.sh(f"cat {limit}; echo 0 >{limit}")  # every event is lost
    try:
        files.do("changes_enable", roots=[f"{files.dir}/one", f"{files.dir}/two"])
    finally:
        files.sandbox.sh(f"echo {usual} >{limit}")
    files.sh("mkdir two/new; mv one/old one/moved; mv one/leaving left")
    assert files.do("modified")["overflowed"]
    # The agent is closing this command's own descriptors meanwhile.
    watches = files.sandbox.sh("cat /proc/1/fdinfo/* || :")
    inodes = files.sandbox.sh(f"cd {files.dir}; stat -c %i two/new one/moved left").split()
    assert [f" ino:{int(inode):x} " in watches for inode in inodes] == [True, True, False]
    files.do("changes_disable")


def test_pages_add_up_to_the_whole_listing(files):
    files.sh(r"mkdir -p a/b/c a-b a.b; touch a/z a/b/y a-b/x b $(printf 'a\377')")
    whole = files.do("list", path=files.dir, depth=3)
    pages = [files.do("list", path=files.dir, depth=3, limit=1)]
    while cursor := pages[-1].get("next_cursor"):
        pages.append(files.do("list", path=files.dir, depth=3, limit=1, cursor=cursor))
    assert [page["entries"] for page in pages] == [[entry] for entry in whole["entries"]]
    assert len(pages) == 10
    for cursor in ("nonsense", pages[0]["next_cursor"]):
        assert "`cursor`" in files.ask("list", path="/etc", cursor=cursor).json["message"]


@pytest.mark.slow
def test_limits_of_listings_and_of_the_record(files):
    files.do("changes_enable", roots=[files.dir])
    files.sh("seq 10001 | xargs touch")
    record = files.do("modified")
    files.do("changes_disable")
    assert record["overflowed"]
    assert len(record["files"]) <= 10000
    assert len(files.do("list", path=files.dir)["entries"]) == 10001
    cursor = files.do("list", path=files.dir, limit=10000)["next_cursor"]
    (last,) = files.do("list", path=files.dir, cursor=cursor)["entries"]
    assert last["name"] == "9999"
    files.do("remove", path=files.dir, recursive=True)
    assert files.ask("stat", path=files.dir).status == 404


@pytest.mark.slow
def test_the_root_disk_fills(fresh_sandbox):
    files = Files(fresh_sandbox)
    files.put("f", b"old")
    files.sh("fallocate -l 1T filler || true", user="root")
    response = files.put("f", bytes(64 * MIB))
    assert (response.status, detail(response, "errno")) == (412, "ENOSPC")
    assert (files.names(), files.get("f").body) == (["f", "filler"], b"old")


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_gibibyte_goes_both_ways_in_flat_memory(make_daemon):
    daemon = make_daemon()
    files = Files(daemon.api.create())

    def peak_memory():
        texts = (Path(f"/proc/{daemon.child(r).pid}/status").read_text() for r in ("api", "worker"))
        return sum(int(text.split("VmHWM:")[1].split()[0]) for text in texts) * 1024

    def pieces():
        source = random.Random(3)
        for _ in range(1024):
            sent.update(piece := source.randbytes(MIB))
            yield piece

    sent = hashlib.sha256()
    before = peak_memory()
    assert files.put("big", pieces()).json["bytes_written"] == 1024 * MIB
    with files.api.open("GET", files.url("big")) as response:
        assert hashlib.file_digest(response, "sha256").digest() == sent.digest()
    with (
        files.api.open("GET", files.url("big", leaf="tar")) as response,
        tarfile.open(fileobj=response, mode="r|", bufsize=MIB) as archive,
    ):
        member = archive.extractfile(archive.next())
        assert hashlib.file_digest(member, "sha256").digest() == sent.digest()
    assert peak_memory() - before < 16 * MIB
