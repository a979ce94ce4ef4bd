"""Checks C files under src/ against the layering and the limit on file length."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

MAX_LINES = 600

SHARED = {"wire", "base", "http", "model", "rpc"}
MAY_USE = {
    "wire": set(),
    "base": {"wire"},
    "http": {"wire", "base"},
    "model": {"wire", "base", "http"},
    "rpc": {"wire", "base", "http", "model"},
    "cluster": SHARED,
    "store": SHARED,
    "control": SHARED | {"cluster", "store"},
    "api": SHARED | {"store", "control"},
    "worker": SHARED,
    "gateway": SHARED,
    "agent": {"wire"},
    "client": {"wire", "base", "http", "model"},
    "cli": SHARED | {"client", "cluster", "store", "control", "api", "worker", "gateway"},
}
LIBC_ONLY = {"wire", "agent"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def include_fault(layer: str, header: str) -> str | None:
    used = header.split("/")[0]
    if used == "..":
        return "name headers from src/, not by a relative path"
    if used in MAY_USE and used != layer and used not in MAY_USE[layer]:
        return f"src/{layer} may not use src/{used}"
    if layer in LIBC_ONLY and used.startswith("glib"):
        return f"src/{layer} may not use GLib"
    return None


def faults(path: Path) -> Iterator[str]:
    layer = path.parts[1]
    if layer not in MAY_USE:
        yield f"{path}: src/{layer} has no place in the layering of {sys.argv[0]}"
        return
    lines = path.read_text().splitlines()
    if len(lines) > MAX_LINES:
        yield f"{path}: {len(lines)} lines, over the limit of {MAX_LINES}"
    for number, line in enumerate(lines, 1):
        if (match := INCLUDE.match(line)) and (fault := include_fault(layer, match[1])):
            yield f"{path}:{number}: {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(fault for name in sys.argv[1:] for fault in faults(Path(name))) or None)
