"""The programs that run on the host are built with the compiler's defences."""

import json
import re
from pathlib import Path

import pytest

from support import BUILD, ROOT, host


def host_programs():
    """All that the product's own build files make, but for the guest's static agent."""
    targets = json.loads((BUILD / "meson-info/intro-targets.json").read_text())
    return [
        Path(target["filename"][0])
        for target in targets
        if target["type"] == "executable"
        and Path(target["defined_in"]).relative_to(ROOT).parts[0] in ("meson.build", "src")
        and target["name"] != "space-agent"
    ]


@pytest.mark.skipif(host.SANITIZED, reason="a sanitized build leaves FORTIFY out")
@pytest.mark.parametrize("program", host_programs(), ids=lambda path: path.name)
def test_it_has_pie_relro_stack_protection_and_fortify(program):
    elf = host.run("readelf", "--wide", "--program-headers", "--dynamic", "--syms", program)
    assert re.search(r"FLAGS_1.* NOW PIE", elf)
    assert "GNU_RELRO" in elf
    assert re.search(r"GNU_STACK.* RW ", elf)
    assert "__stack_chk_fail" in elf
    assert re.search(r" __\w+_chk\b", elf)
