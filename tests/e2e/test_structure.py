"""Each check of scripts/lib/structure.py refuses its fault, and passes what only looks like it."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/lib/structure.py"


def check(root, files):
    for name, text in files.items():
        path = root / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    command = [sys.executable, SCRIPT, *(f"src/{name}" for name in files)]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def folder(name, count):
    return {f"{name}/f{number}.{end}": "" for number in range(count) for end in "ch"}


FAULTS = {
    "src/base may not use src/http": {"base/a.c": '#include "http/head.h"'},
    "src/agent may not use GLib": {"agent/a.c": "#include <glib.h>"},
    "601 lines": {"base/a.c": "\n" * 601},
    "include cycle: base/a -> base/b -> base/c -> base/a": {
        "base/a.c": '#include "base/b.h"',
        "base/b.h": '#include "base/c.h"',
        "base/c.c": '#include "base/a.h"',
    },
    "a.c:2: src/api may hold no SQL": {"api/a.c": '\nSQL("SELECT 1")'},
    "src/cli may hold no SQL": {"cli/a.c": 'SQL("DELETE FROM claims")'},
    "only store/claim may write the table claims": {"control/a.c": '"UPDATE claims SET a = 1"'},
    "may write the table messages": {
        "control/a.h": '#define A \'"\', "DELETE " \\\n"FROM messages"'
    },
    "may write the table replicas": {"store/claim.c": '"INSERT INTO replicas VALUES (1)"'},
    "the table novelties has no owner": {"control/a.c": '"INSERT INTO novelties VALUES (1)"'},
    "name the table": {"control/a.c": '"DELETE FROM " TABLE'},
    "src/control/a: 17 C files": folder("control/a", 17),
    "src/gateway: 17 C files": folder("gateway", 17),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_refused(tmp_path, message):
    result = check(tmp_path, FAULTS[message])
    assert result.returncode == 1
    assert message in result.stderr


def test_a_sound_tree_passes(tmp_path):
    files = {
        "base/a.c": '#include "base/a.h"\n#include "base/b.h"',
        "base/b.c": '#include "base/b.h"',
        "store/claim.c": '"INSERT INTO claims VALUES (1) ON CONFLICT DO UPDATE SET a = 1"',
        "control/a.c": '"SELECT a FROM claims"',
        "api/a.c": '/* "DELETE FROM claims" */ "DELETE /v1/keys"',
    }
    result = check(tmp_path, files | folder("control/b", 16) | folder("cli", 17))
    assert (result.returncode, result.stderr) == (0, "")
