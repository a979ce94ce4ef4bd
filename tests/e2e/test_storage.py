"""What the worker keeps on disk: its cost, its damage, and a disk that fills."""

import contextlib
import json
import os
import shutil

import pytest

from support import host, wait_until
from support.e2b import Rest
from support.secrets import HOST
from support.store import copy_state
from support.witness import WAIT, Witness

MIB = 1 << 20
FILL = "dd if=/dev/zero of=file bs=1M count=8 oflag=direct,append conv=notrunc status=none"


def saved(daemon, sandbox):
    """The folder of the snapshot that the sandbox is suspended on, or was last saved to."""
    pool = daemon.state_dir / "pool"
    record = json.loads((pool / "sandboxes" / sandbox.id / "record.json").read_text())
    return pool / "snapshots" / record["snapshot"]


def flip_a_byte(path):
    with path.open("r+b") as file:
        place = os.lseek(file.fileno(), 0, os.SEEK_DATA) + 1000
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, place)[0] ^ 1]), place)


def failure_of(sandbox, action):
    operation = sandbox.api.wait(sandbox.api.post(f"{sandbox.path}:{action}"), "failed")
    return operation["terminal_error"]


def test_a_checkpoint_costs_what_changed_since_the_last(api, fresh_sandbox):
    def checkpoint_size():
        snapshot = fresh_sandbox.act("checkpoint")["result"]["snapshot_id"]
        size = api.get(f"{fresh_sandbox.path}/snapshots/{snapshot}")["size_bytes"]
        api.delete(f"/v1/snapshots/{snapshot}")
        return size

    fresh_sandbox.sh("yes | head -c 48M >/dev/shm/filler")
    assert checkpoint_size() > 48 * MIB
    assert checkpoint_size() < 24 * MIB


def test_memory_that_cannot_be_restored_is_kept_and_the_disk_still_boots(daemon, fresh_sandbox):
    fresh_sandbox.sh("echo never synced >/root/file; echo in memory >/dev/shm/file")
    fresh_sandbox.act("suspend")
    folder = saved(daemon, fresh_sandbox)
    for name, damage, cause in [
        ("memory", flip_a_byte, "memory is damaged: the checksum at byte"),
        ("memory", lambda path: os.truncate(path, MIB), "memory is damaged: it has 1048576 bytes"),
        ("state", flip_a_byte, "state is damaged"),
    ]:
        host.run("cp", "--reflink", folder / name, folder / "whole")
        damage(folder / name)
        failure = failure_of(fresh_sandbox, "wake")
        assert failure["reason"] == "snapshot_unusable"
        assert cause in failure["message"]
        assert fresh_sandbox.get()["state"] == "suspended"
        (folder / "whole").replace(folder / name)

    # Copies with the right contents are checked and then trusted, as after a restored backup.
    fresh_sandbox.act("wake")
    assert fresh_sandbox.sh("cat /dev/shm/file; echo late >>/root/file") == "in memory"
    fresh_sandbox.act("suspend")
    flip_a_byte(saved(daemon, fresh_sandbox) / "memory")
    failure = failure_of(fresh_sandbox, "start")
    assert failure["reason"] == "snapshot_unusable"
    assert "To give up its memory and boot its disk, stop it" in failure["message"]
    assert fresh_sandbox.get()["state"] == "suspended"
    fresh_sandbox.act("stop")
    fresh_sandbox.act("start")
    assert fresh_sandbox.sh("cat /root/file; ls /dev/shm") == "never synced\nlate"


def test_a_restore_that_fails_once_loses_no_memory(api, daemon, fresh_sandbox):
    fresh_sandbox.sh("echo in memory >/dev/shm/file")
    fresh_sandbox.act("suspend")
    folder = saved(daemon, fresh_sandbox)
    # The file passes for whole, so it is the VMM that fails.
    state, stamps = folder / "state", folder / "stamps.json"
    whole = state.read_bytes()
    state.write_bytes(bytes(len(whole)))
    inode, (seconds, nanos) = state.stat().st_ino, divmod(state.stat().st_ctime_ns, 10**9)
    stamp = {"state": f"{inode} {seconds}.{nanos}"}
    stamps.write_text(json.dumps(json.loads(stamps.read_text()) | stamp))

    operation = api.wait(api.post(f"{fresh_sandbox.path}:start"), "failed")
    assert operation["terminal_error_code"] == "service_unavailable"
    assert "stays suspended, so try again" in operation["terminal_error"]["message"]
    state.write_bytes(whole)
    fresh_sandbox.act("start")
    assert fresh_sandbox.sh("cat /dev/shm/file") == "in memory"


def test_a_snapshot_says_what_it_needs_of_the_host(make_daemon):
    daemon = make_daemon()
    sandbox = daemon.api.create()
    sandbox.act("suspend")
    path = saved(daemon, sandbox) / "manifest.json"
    whole = path.read_text()
    cpu = json.loads(whole)["machine"]["cpu"]
    for text, cause in [
        (whole.replace(cpu, "Another 1"), "saved on CPU Another 1"),
        (whole.replace('"format":2', '"format":3'), "has format 3; this build reads 2"),
    ]:
        path.write_text(text)
        daemon.restart()
        assert cause in failure_of(sandbox, "wake")["message"]
    path.write_text(whole)
    daemon.restart()
    sandbox.act("wake")


def test_a_damaged_disk_is_not_used(daemon, fresh_sandbox):
    fresh_sandbox.act("suspend")
    flip_a_byte(saved(daemon, fresh_sandbox) / "disk")
    for action in ("wake", "start"):
        assert "disk is damaged" in failure_of(fresh_sandbox, action)["message"]


def test_a_damaged_checkpoint_is_refused_and_costs_the_sandbox_nothing(daemon, api, fresh_sandbox):
    snapshot = fresh_sandbox.act("checkpoint")["result"]["snapshot_id"]
    folder = daemon.state_dir / "pool/snapshots" / snapshot
    witness = Witness.of(fresh_sandbox, "later")
    uses = [
        ("/v1/sandboxes", {"template": snapshot}),
        (f"{witness.path}:rollback", {"snapshot_name": snapshot}),
    ]
    for name, damage in [
        ("manifest.json", lambda path: os.truncate(path, 40)),
        ("state", lambda path: os.truncate(path, 0)),
        ("memory", os.unlink),
        ("disk", lambda path: os.truncate(path, MIB)),
    ]:
        host.run("cp", "--reflink", folder / name, folder / "whole")
        damage(folder / name)
        for path, body in uses:
            failure = api.post(path, body, headers=WAIT)["operation"]["terminal_error"]
            assert "is damaged" in failure["message"] and name.split(".")[0] in failure["message"]
        (folder / "whole").replace(folder / name)
    assert witness.read() == "later"
    api.delete(f"/v1/snapshots/{snapshot}")


def test_snapshots_go_when_nothing_needs_them(daemon, make_sandbox):
    sandbox = make_sandbox()
    sandbox.act("suspend")
    first = saved(daemon, sandbox)
    sandbox.act("wake")
    sandbox.act("suspend")
    second = saved(daemon, sandbox)
    wait_until(lambda: not first.exists(), "the earlier snapshot to go")
    assert second.exists()
    sandbox.delete()
    wait_until(lambda: not second.exists(), "the last snapshot to go")


@pytest.fixture
def make_cramped_daemon(make_filesystem, make_daemon, prepared_state):
    """make_cramped_daemon(reserve_mib): a daemon whose pool is a small filesystem of its own."""
    pool = make_filesystem("btrfs", "3G")
    state_dir = make_filesystem("ext4", "64M") / "state"
    copy_state(prepared_state, pool)
    host.run("mount", "-oX-mount.mkdir", "--bind", pool / "pool", state_dir / "pool")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(host.run, "umount", "--lazy", state_dir / "pool")

        def make(reserve_mib):
            # Slow enough that a reserve this small outlasts a stall of the worker.
            flags = ("--disk-reserve-mib", reserve_mib, "--disk-mib-per-second", 32)
            daemon = make_daemon(*flags, state_dir=state_dir)
            cleanup.callback(daemon.stop)
            return daemon

        yield make


@contextlib.contextmanager
def only_free(daemon, mib):
    pool = daemon.state_dir / "pool"
    # In steps, since btrfs takes room for metadata on the way.
    with (pool / "ballast").open("wb") as ballast:
        while (excess := shutil.disk_usage(pool).free - mib * MIB) >= MIB:
            os.posix_fallocate(ballast.fileno(), ballast.seek(0, os.SEEK_END), excess // 2)
            host.run("sync", "-f", pool)
    yield
    (pool / "ballast").unlink()
    host.run("sync", "-f", pool)


def test_room_counts_as_taken_before_btrfs_commits(make_cramped_daemon):
    daemon = make_cramped_daemon(16)
    pool = daemon.state_dir / "pool"

    def free_mib():
        return daemon.api.get("/v1/nodes")["data"][0]["disk"]["free_mib"]

    host.run("sync", "-f", pool)
    before = free_mib()
    (pool / "ballast").write_bytes(bytes(64 * MIB))
    assert before - free_mib() >= 60


def test_a_suspend_on_a_full_disk_leaves_the_sandbox_running(make_cramped_daemon):
    daemon = make_cramped_daemon(16)
    sandbox = daemon.api.create()
    sandbox.sh("yes | head -c 40M >/dev/shm/filler")
    with only_free(daemon, 8):
        assert "No space left" in failure_of(sandbox, "suspend")["message"]
        assert sandbox.get()["state"] == "running"
        sandbox.sh("echo after >/dev/shm/note")
        refused = daemon.api.wait(daemon.api.post("/v1/sandboxes", {"template": "seed"}), "failed")
        assert refused["terminal_error"]["reason"] == "node_disk_capacity"
    sandbox.act("suspend")
    sandbox.act("wake")
    assert sandbox.sh("cat /dev/shm/note; wc -c </dev/shm/filler") == f"after\n{40 * MIB}"
    sandbox.delete()


@contextlib.contextmanager
def filled(folder):
    with (folder / "ballast").open("wb", buffering=0) as ballast:
        host.run("sync", "-f", folder)
        for size in (1 << power for power in range(31, 9, -1)):
            with contextlib.suppress(OSError):
                for _ in range(8):
                    os.posix_fallocate(ballast.fileno(), ballast.seek(0, os.SEEK_END), size)
        yield
    (folder / "ballast").unlink()
    host.run("sync", "-f", folder)


@pytest.mark.slow
def test_a_full_disk_under_the_database_loses_nothing_acknowledged(make_cramped_daemon):
    daemon = make_cramped_daemon(16)
    api, witness = daemon.api, Witness.of(daemon.api.create(), "kept")
    acknowledged = set()

    def store(name):
        secret = {"name": name, "value": "v" * 8000, "allowed_hosts": [HOST]}
        response = api.request("POST", "/v1/credentials", secret)
        if response.status == 201:
            acknowledged.add(name)
        return response

    def stored():
        return {secret["name"] for secret in api.items("/v1/credentials")}

    store("before")
    with filled(daemon.state_dir):
        refusal = next(r for r in (store(f"n{n}") for n in range(1000)) if r.status != 201)
        assert (refusal.status, refusal.json["code"]) == (503, "capacity_unavailable")
        assert "disk is full" in refusal.json["message"]
        assert (stored(), witness.get()["state"]) == (acknowledged, "running")
        daemon.kill()
        daemon.launch()
        assert daemon.process.wait(host.TIMEOUT) == 1
        assert "space.db: database: its disk is full" in daemon.log()
    daemon.start()
    assert store("after").status == 201
    assert (stored(), witness.read()) == (acknowledged, "kept")
    daemon.cli("audit", "verify")
    witness.delete()


@pytest.mark.long
def test_a_daemon_starts_on_a_full_pool_so_that_sandboxes_can_be_deleted(make_cramped_daemon):
    daemon = make_cramped_daemon(16)
    witness, unwanted = Witness.of(daemon.api.create(), "kept"), daemon.api.create()
    for sandbox in (witness, unwanted):
        sandbox.act("suspend")
    with filled(daemon.state_dir / "pool"):
        daemon.restart()
        assert failure_of(witness, "wake")["reason"] == "node_disk_capacity"
        unwanted.delete()
    witness.act("wake")
    assert witness.read() == "kept"
    witness.delete()


def test_a_guest_that_takes_the_reserve_is_suspended_and_its_neighbour_is_not(make_cramped_daemon):
    daemon = make_cramped_daemon(512)
    writer, neighbour = daemon.api.create(), daemon.api.create()
    job = ["sh", "-c", f"while {FILL}; do :; done"]
    with only_free(daemon, 500):
        assert failure_of(neighbour, "checkpoint")["reason"] == "node_disk_capacity"
        started = daemon.api.post(f"{writer.path}/commands", {"command": job, "detach": True})
        writer.wait_for_state("suspended")
        assert writer.get()["state_reason"] == "disk_pressure"
        assert failure_of(writer, "wake")["reason"] == "node_disk_capacity"
        assert neighbour.sh("echo room >file; sync; cat file") == "room"
    # None of its writes has failed, so it still runs.
    assert "exit_code" not in daemon.api.get(f"{writer.path}/processes/{started['process_id']}")
    writer.delete()
    neighbour.delete()


@pytest.mark.slow
def test_a_guest_cannot_take_the_reserve_by_not_answering(make_cramped_daemon):
    daemon = make_cramped_daemon(512)
    writer = daemon.api.create()
    fall_silent = "(cd /sys/fs/cgroup; mkdir x; echo 1 >x/cgroup.procs; echo 1 >x/cgroup.freeze)"
    job = [
        "sh",
        "-c",
        f"for i in 1 2 3 4; do {FILL}; done; {fall_silent}; while :; do {FILL}; done",
    ]
    with only_free(daemon, 500):
        daemon.api.post(f"{writer.path}/commands", {"command": job, "detach": True, "user": "root"})
        writer.wait_for_state("suspended")
    assert f"{writer.id} did not write out its files" in daemon.log()
    writer.delete()


@pytest.mark.slow
def test_a_pause_stops_the_timeout_of_one_that_the_disk_guard_suspended(make_cramped_daemon):
    daemon = make_cramped_daemon(512)
    rest = Rest(daemon.api)
    job = ["sh", "-c", f"while {FILL}; do :; done"]
    with rest.sandbox() as box, only_free(daemon, 500):
        (writer,) = daemon.sandboxes()
        daemon.api.post(f"{writer.path}/commands", {"command": job, "detach": True})
        writer.wait_for_state("suspended")
        assert rest("GET", box.path).json["state"] == "running"
        assert writer.get()["expires_at"]
        assert rest("POST", f"{box.path}/pause").status == 204
        assert rest("GET", box.path).json["state"] == "paused"
        assert writer.get()["expires_at"] is None


def state_with_image(make_filesystem, prepared_state, size):
    state_dir = make_filesystem("ext4", "12G") / "state"
    state_dir.mkdir()
    image, pool = state_dir / "pool.img", state_dir / "pool"
    host.run("fallocate", "-l", size, image)
    host.run("mkfs.btrfs", "--quiet", "--nodiscard", image)
    host.run("mount", "-oX-mount.mkdir", "-o", "loop,nodiscard", image, pool)
    copy_state(prepared_state, state_dir)
    return state_dir, image, pool


@pytest.mark.long
def test_the_pool_image_shrinks_and_stays_allocated(make_filesystem, make_daemon, prepared_state):
    state_dir, image, pool = state_with_image(make_filesystem, prepared_state, "10G")
    # What is written next lies in the part that is to go.
    host.run("fallocate", "-l", "6G", pool / "ballast")
    daemon = make_daemon(state_dir=state_dir)
    sandbox = daemon.api.create()
    sandbox.sh("head -c 64M /dev/urandom >/root/noise; md5sum /root/noise >/root/sum")
    snapshot_id = sandbox.act("checkpoint")["result"]["snapshot_id"]
    (pool / "ballast").unlink()

    wait_until(lambda: image.stat().st_size <= 7168 * MIB, "the pool to shrink")
    assert image.stat().st_blocks * 512 >= image.stat().st_size
    check = "echo 1 >/proc/sys/vm/drop_caches; md5sum -c /root/sum"
    sandbox.sh(check)
    daemon.api.create(template=snapshot_id).sh(check)
    host.run("fallocate", "-l", "3500M", pool / "ballast")
    size = image.stat().st_size
    wait_until(lambda: image.stat().st_size > size, "the pool to grow again")
    assert "cannot shrink" not in daemon.log()
    host.run("btrfs", "scrub", "start", "-B", pool)


@pytest.mark.slow
def test_the_pool_image_grows_and_stays_allocated(make_filesystem, make_daemon, prepared_state):
    state_dir, image, pool = state_with_image(make_filesystem, prepared_state, "2G")
    daemon = make_daemon(state_dir=state_dir)

    def free():
        return os.statvfs(pool).f_bavail * os.statvfs(pool).f_frsize

    wait_until(lambda: free() >= 2048 * MIB, "the pool to have its margin")
    size = image.stat().st_size
    host.run("fallocate", "-l", "1500M", pool / "ballast")
    wait_until(lambda: free() >= 2048 * MIB and image.stat().st_size > size, "the pool to grow")
    assert image.stat().st_blocks * 512 >= image.stat().st_size
    assert daemon.api.create().sh("echo hi") == "hi"
