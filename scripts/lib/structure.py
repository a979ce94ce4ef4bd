"""Checks the structure of src/.

Usage: structure.py FILE...

Each file is checked against the layering and the limit on its length, and for include cycles, SQL
outside a table's owner, and a crowded folder.
"""

import re
import sys
from collections import deque
from collections.abc import Iterator
from functools import cache
from pathlib import Path

MAX_LINES = 600
MAX_FOLDER_FILES = 16
FOLDER_LIMITED = {"control", "gateway"}

SHARED = {"wire", "base", "http", "model", "rpc"}
MAY_USE = {
    "compat": set(),
    "wire": set(),
    "base": {"wire"},
    "share": {"wire", "base"},
    "http": {"wire", "base"},
    "model": {"wire", "base", "http"},
    "rpc": {"wire", "base", "http", "model"},
    "cluster": SHARED,
    "store": SHARED,
    "control": SHARED | {"cluster", "store"},
    "api": SHARED | {"store", "control"},
    "worker": SHARED | {"share"},
    "gateway": SHARED,
    "agent": {"wire"},
    "client": {"wire", "base", "share", "http", "model"},
    "docker": {"wire", "base", "share", "http", "model", "client"},
    "cli": SHARED
    | {"share", "client", "docker", "cluster", "store", "control", "api", "worker", "gateway"},
}
LIBC_ONLY = {"wire", "agent"}

# The tables that each module writes. A module is x.c with x.h. Others may only read them.
WRITES = {
    "store/claim": {"claims"},
    "store/relay": {"messages"},
    "store/replica": {"replicas"},
    "store/store": {"migrations", "replicas"},  # a migration ends their leases
    "control/audit/audit": {"pending_calls"},
    "control/audit/chain": {"audit_chains", "audit_records"},
    "control/builds/build": {"builds"},
    "control/builds/cache": {"build_files", "build_pins"},
    "control/builds/log": {"build_logs"},
    "control/cluster/cluster": {"nodes"},
    "control/e2b/record": {"e2b_sandboxes"},
    "control/e2b/reservation": {"e2b_builds"},
    "control/e2b/snapshot": {"e2b_snapshots"},
    "control/egress/approval": {"approvals"},
    "control/e2b/tokens": {"e2b_tokens"},
    "control/egress/authority": {"authorities"},
    "control/egress/credential": {"credentials", "credential_uses", "narrowed_names"},
    "control/egress/nss": {"nssPublic"},
    "control/egress/own_rules": {"own_rules"},
    "control/files/replay": {"file_keys"},
    "control/guest/port": {"port_exposures", "port_passes"},
    "control/guest/session": {"sessions"},
    "control/idle/uptime": {"uptime_spans"},
    "control/network/networks": {"networks", "network_members", "network_names"},
    "control/node/archives": {"archives", "archive_needs", "copies"},
    "control/operation/idempotency": {"idempotency_keys"},
    "control/operation/operation": {"operations"},
    "control/sandbox/annotations": {"annotations"},
    "control/sandbox/clocks": {"sandboxes"},
    "control/sandbox/placement": {"sandboxes"},
    "control/sandbox/sandbox": {"sandboxes"},
    "control/sandbox/snapshot": {"snapshots"},
    "control/seal/seal": {"master_keys"},
    "control/template/catalog": {"templates", "releases", "tags"},
    "control/tenancy/auth": {"api_keys", "users"},
    "control/tenancy/organization": {"organizations"},
    "control/tenancy/quota": {"reservations"},
    "control/tenancy/sign_in": {"sign_ins"},
    "control/volume/volume": {"volumes", "volume_mounts"},
    "control/workspace/workspace": {"workspaces", "holdings"},
}
# These do one job for many tables, and name the table outside the statement's text.
WRITES_ANY_TABLE = {"store/copy", "control/idle/retention", "control/seal/reseal"}
WITHOUT_SQL = {"api", "cli"}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')
STRING = r'"(?:\\.|[^"\\\n])*"'
# Comments and characters are matched only so that the quotes in them start no string.
TOKEN = re.compile(
    rf"/\*.*?\*/|//[^\n]*|'(?:\\.|[^'\\])'|(?P<text>{STRING}(?:[\s\\]*{STRING})*)", re.DOTALL
)
STATEMENT = re.compile(r"\b(SELECT|INSERT|UPDATE|DELETE FROM)\s")
WRITE = re.compile(r"\b(?:INSERT(?: OR \w+)? INTO|(?<!DO )(?<!FOR )UPDATE|DELETE FROM)\s+(\w*)")


def include_fault(layer: str, header: str) -> str | None:
    used = header.split("/")[0]
    if used == "..":
        return "name headers from src/, not by a relative path"
    if used in MAY_USE and used != layer and used not in MAY_USE[layer]:
        return f"src/{layer} may not use src/{used}"
    if layer in LIBC_ONLY and used.startswith("glib"):
        return f"src/{layer} may not use GLib"
    return None


def module_of(path: Path) -> str:
    return str(path.relative_to("src").with_suffix(""))


@cache
def modules_used_by(module: str) -> list[str]:
    files = [path for end in "ch" if (path := Path(f"src/{module}.{end}")).exists()]
    lines = [line for path in files for line in path.read_text().splitlines()]
    headers = {match[1] for line in lines if (match := INCLUDE.match(line))}
    return sorted({header.removesuffix(".h") for header in headers} - {module})


def shortest_cycle(module: str) -> list[str] | None:
    chains, seen = deque([[module]]), set()
    while chains:
        chain = chains.popleft()
        for used in modules_used_by(chain[-1]):
            if used == module:
                return [*chain, used]
            if used not in seen:
                seen.add(used)
                chains.append([*chain, used])
    return None


def strings(source: str) -> Iterator[tuple[int, str]]:
    """Yields the line and the text of each string, with adjacent literals joined."""
    for token in TOKEN.finditer(source):
        if token["text"]:
            text = "".join(part[1:-1] for part in re.findall(STRING, token["text"]))
            yield source.count("\n", 0, token.start()) + 1, text


def sql_faults(module: str, text: str) -> Iterator[str]:
    layer = module.split("/")[0]
    if layer in WITHOUT_SQL:
        if STATEMENT.search(text):
            yield f"src/{layer} may hold no SQL"
        return
    for table in WRITE.findall(text):
        owners = [owner for owner, tables in WRITES.items() if table in tables]
        if not table:
            if module not in WRITES_ANY_TABLE:
                yield "name the table in the text of the statement that writes it"
        elif not owners:
            yield f"the table {table} has no owner in WRITES of {sys.argv[0]}"
        elif module not in owners:
            yield f"only {' and '.join(owners)} may write the table {table}"


def design_faults(path: Path) -> Iterator[str]:
    module = module_of(path)
    if cycle := shortest_cycle(module):
        yield f"src/{module}: include cycle: {' -> '.join(cycle)}"
    for number, text in strings(path.read_text()):
        for fault in sql_faults(module, text):
            yield f"{path}:{number}: {fault}"
    count = len(list(path.parent.glob("*.c")))
    if path.parts[1] in FOLDER_LIMITED and count > MAX_FOLDER_FILES:
        yield f"{path.parent}: {count} C files, over the limit of {MAX_FOLDER_FILES}"


def file_faults(path: Path) -> Iterator[str]:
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


def main(arguments: list[str]) -> str | None:
    paths = [Path(name) for name in arguments]
    checks = (file_faults, design_faults)
    faults = (fault for path in paths for check in checks for fault in check(path))
    return "\n".join(dict.fromkeys(faults)) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
