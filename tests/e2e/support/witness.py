"""State in a guest that shows whether anything was lost."""

import time
from typing import Self

from support.api import Api, Sandbox

WAIT: dict[str, str | None] = {"Prefer": "wait=120"}


class Witness(Sandbox):
    """A sandbox with a note in three places: a process's memory, a tmpfs, and a file that nobody
    has synced."""

    @classmethod
    def of(cls, sandbox: Sandbox, note: str) -> Self:
        witness = cls(sandbox.api, sandbox.id)
        witness.write(note)
        return witness

    def write(self, note: str) -> None:
        self.sh(
            f"echo {note} > /dev/shm/note; echo {note} > /root/note;"
            f"NOTE={note} sleep 1d > /dev/null 2>&1 & echo $! > /dev/shm/pid"
        )

    def read(self) -> str:
        """The note, which must be the same everywhere. The guest's clock must be right too."""
        before = time.time()
        clock, *notes = self.sh(
            "date +%s.%N; cat /dev/shm/note /root/note;"
            "sed -zn 's/^NOTE=//p' /proc/$(cat /dev/shm/pid)/environ"
        ).split()
        assert float(clock) < time.time() + 1
        lag = before - float(clock)
        assert lag < 1 or lag < 1 + self._slowest_handshake()
        assert [note.rstrip("\0") for note in notes] == notes[:1] * 3
        return notes[0]

    def _slowest_handshake(self) -> float:
        """In seconds, of late. A clock is behind by as long as the time took to reach the guest."""
        recent = [each["phases"] or {} for each in self.api.get("/v1/operations?limit=20")["data"]]
        names = ("worker.handshake", "worker.resume")
        return float(max(phases.get(name, 0) for phases in recent for name in names)) / 1e6

    def read_after_boot(self) -> str:
        return self.sh("test ! -e /dev/shm/note && cat /root/note")


def attempt(api: Api, path: str, body: object = None) -> tuple[str, str | None]:
    """How the operation of a POST ends: its state and its error's code."""
    operation = api.post(path, body, headers=WAIT)["operation"]
    return operation["state"], operation["terminal_error_code"]
