"""Finds the reports of ASan, LSan, TSan and UBSan, and GLib's CRITICALs, in what we print."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

_REPORT = re.compile(
    r"(ERROR|FATAL|SUMMARY): \w+Sanitizer|WARNING: ThreadSanitizer|Sanitizer:DEADLYSIGNAL"
    r"|:\d+: runtime error: |\bCRITICAL \*\*: "
)


def find(text: str) -> str | None:
    match = _REPORT.search(text)
    return text[max(match.start() - 200, 0) :][:8000] if match else None


def check(text: str, source: str) -> None:
    report = find(text)
    assert not report, f"sanitizer report from {source}:\n{report}"


class LogWatch:
    """Holds each log open from the time it appears, since a sandbox's logs are deleted with it."""

    def __init__(self, list_logs: Callable[[], Iterable[Path]]) -> None:
        self._list_logs = list_logs
        self._logs: dict[tuple[Path, int], BinaryIO] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def follow(self) -> None:
        def loop() -> None:
            while not self._closed.wait(0.1):
                self._open_new()

        threading.Thread(target=loop, daemon=True).start()

    def _open_new(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            for path in () if self._closed.is_set() else self._list_logs():
                key = (path, path.stat().st_ino)
                if key not in self._logs:
                    self._logs[key] = path.open("rb")

    def check(self) -> None:
        """Fails on a report that was written since the last check."""
        self._open_new()
        with self._lock:
            for (path, _), log in self._logs.items():
                check(log.read().decode(errors="replace"), str(path))

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            while self._logs:
                self._logs.popitem()[1].close()
