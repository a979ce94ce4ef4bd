"""What has been acknowledged, or done with a secret, has an audit record after a power cut."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import host
from support.e2b import Rest
from support.secrets import HOST, database, injecting, store_secret
from support.witness import WAIT

pytestmark = pytest.mark.slow


class Device:
    """A filesystem whose image has only what was synced."""

    def __init__(self, folder: Path, point: Path, cleanup: contextlib.ExitStack):
        self.image, self.folder = folder / "image", folder
        host.run("truncate", "--size=256M", self.image)
        host.run("mkfs.ext4", "-q", self.image)
        host.run("mount", "-oX-mount.mkdir", "-o", "loop,commit=600", self.image, point)
        cleanup.callback(host.run, "umount", "--lazy", point)
        (point / "lost+found").rmdir()

    def cut_power(self) -> Path:
        """A folder with the files that would be left."""
        copy, left = self.folder / "copy", self.folder / "left"
        shutil.rmtree(left, ignore_errors=True)
        left.mkdir()
        host.run("cp", "--sparse=always", self.image, copy)
        host.run("sh", "-c", 'e2fsck -p -E journal_only "$0"; [ $? -le 1 ]', copy)
        host.run("debugfs", "-R", f"rdump / {left}", copy)
        return left


@pytest.fixture(scope="module")
def daemon(store, make_module_daemon, world):
    daemon = make_module_daemon(env=world.env, start=False)
    with contextlib.ExitStack() as mounts:
        daemon.api_device = Device(store.new_folder(), daemon.state_dir / "api", mounts)
        daemon.spool_device = Device(store.new_folder(), daemon.state_dir / "run/spool", mounts)
        yield daemon.start()
        for sandbox in daemon.sandboxes():
            sandbox.delete()
        daemon.stop()


def last_call_after_a_power_cut(daemon):
    left = daemon.api_device.cut_power()
    daemon.kill()
    (daemon.state_dir / "api/space.db-shm").unlink()
    for name in ("space.db", "space.db-wal"):
        (daemon.state_dir / "api" / name).write_bytes((left / name).read_bytes())
    daemon.start()
    assert daemon.api.get("/v1/audit:verify")["intact"]
    return daemon.api.get("/v1/audit?kind=call&order=desc")["data"][0]


def test_a_change_has_its_record(daemon):
    stored = store_secret(daemon.api, "acknowledged")
    record = last_call_after_a_power_cut(daemon)
    assert record["credential_reference_id"] == stored["credential_reference_id"]
    assert record["status"] == 201
    with database(daemon) as opened:
        assert opened.execute("SELECT * FROM pending_calls").fetchall() == []


def test_a_create_has_its_record(daemon):
    accepted = daemon.api.post("/v1/sandboxes", {"template": "seed"}, headers=WAIT)
    record = last_call_after_a_power_cut(daemon)
    assert (record["path"], record["sandbox_id"]) == ("/v1/sandboxes", accepted["sandbox_id"])


def test_the_use_of_a_secret_has_its_record(daemon, world):
    stored = store_secret(daemon.api, "used")
    with daemon.api.create(network_policy=injecting("used")) as sandbox:
        sandbox.sh(f"curl -sS https://{HOST}/")
        assert world.web.seen(HOST)[-1].headers["Authorization"] == stored["value"]
        spools = daemon.spool_device.cut_power().glob(f"{sandbox.id}.*")
        assert any(stored["credential_reference_id"] in spool.read_text() for spool in spools)


@pytest.mark.parametrize(
    "create",
    [
        lambda api: api.request("POST", "/v1/sandboxes", {"template": "seed"}, headers=WAIT),
        lambda api: Rest(api)("POST", "/v2/sandboxes", {"templateID": "base"}),
    ],
    ids=["native", "e2b"],
)
def test_a_create_costs_the_api_one_sync(daemon, create):
    daemon.restart()  # which empties the write-ahead log, so that no checkpoint falls in between
    create(daemon.api)
    trace = ["strace", "-f", "-e", "trace=fsync,fdatasync", "-p", str(daemon.child("api").pid)]
    with subprocess.Popen(trace, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            assert "attached" in tracer.stderr.readline()
            assert create(daemon.api).status < 300
        finally:
            tracer.terminate()
        assert len(re.findall(r"sync\(", tracer.stderr.read())) == 1
