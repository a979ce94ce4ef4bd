"""Large inputs: many small files, 10,000 sandboxes, and an audit log of a million records.

The sandboxes are on one simulated worker (see fleet.py), and the audit records are written straight
into the database. Usage: scripts/bench wide [files|lists]
"""

import asyncio
import contextlib
import sqlite3
import sys
import tempfile
from pathlib import Path

import fleet
import rig
from support import Daemon, host

FILES, SANDBOXES, RECORDS = 5000, 10_000, 1_000_000
ROUNDS = 3


def time_files(samples: rig.Samples) -> None:
    with rig.running_daemon() as daemon, tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        for number in range(FILES):
            path = folder / f"tree/{number // 50}/{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{number}\n" * 200)
        host.run("tar", "cf", folder / "tree.tar", "-C", folder, "tree")
        with daemon.api.create() as box:
            daemon.cli("cp", folder / "tree.tar", f"{box.id}:/tmp/")
            for turn in range(ROUNDS):
                with rig.timed(samples, "cp in"):
                    daemon.cli("cp", folder / "tree", f"{box.id}:in{turn}")
                with rig.timed(samples, "cp out"):
                    daemon.cli("cp", f"{box.id}:in{turn}", folder / f"out{turn}")
                with rig.timed(samples, "tar x and sync, in the guest"):
                    box.sh(f"mkdir tar{turn} && tar xf /tmp/tree.tar -C tar{turn} && sync")


def fill(daemon: Daemon) -> None:
    for number in range(SANDBOXES):
        fields = {
            "template": "seed",
            "name": f"box{number}",
            "metadata": {"run": f"r{number // 10}"},
        }
        daemon.api.post("/v1/sandboxes", fields, headers={"Prefer": "wait=60"})
    daemon.api.get("/v1/audit?limit=1")
    with (
        contextlib.closing(sqlite3.connect(daemon.state_dir / "api/space.db")) as database,
        database,
    ):
        database.execute(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
            " INSERT INTO audit_records SELECT organization_id, 100000 + i, 'r' || i, sandbox_id,"
            " 'allow', recorded_at, body, 0, '', hash FROM n, audit_records WHERE sequence = 1",
            (RECORDS,),
        )


def time_lists(daemon: Daemon, samples: rig.Samples) -> None:
    commands = ["ls", "ls -l run=r500", "inspect box5000"]
    queries = ["sandboxes", "audit?order=desc", "audit?order=desc&kind=inject"]
    for _ in range(ROUNDS):
        for command in commands:
            with rig.timed(samples, f"space {command}"):
                daemon.cli(*command.split())
        for query in queries:
            with rig.timed(samples, f"GET /v1/{query}"):
                daemon.api.get(f"/v1/{query}")


async def time_with_many(samples: rig.Samples) -> None:
    with fleet.simulated(1, 1, {}) as ((daemon,), workers):
        (beating,) = await fleet.join([daemon], workers)
        await asyncio.to_thread(fill, daemon)
        await asyncio.to_thread(time_lists, daemon, samples)
        beating.cancel()
        daemon.stop()


def main() -> None:
    samples = rig.new_samples()
    if "lists" not in sys.argv:
        time_files(samples)
    if "files" not in sys.argv:
        asyncio.run(time_with_many(samples))
    rig.print_samples(samples)


if __name__ == "__main__":
    main()
