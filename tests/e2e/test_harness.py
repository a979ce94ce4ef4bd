"""The promises that the other tests rely on."""

import json
import subprocess
from dataclasses import replace

import pytest

from support import host, sanitizer
from support.description import Description


def test_the_run_has_no_route_out():
    for family in ("-4", "-6"):
        routes = json.loads(host.run("ip", "-json", family, "route", "show", "table", "all"))
        assert [route for route in routes if "gateway" in route] == []


@pytest.mark.parametrize("fault", ["return ((char *)malloc(1))[count];", "return count << 40;"])
def test_a_sanitizer_report_in_a_deleted_log_is_found(tmp_path, fault):
    source, program, log = tmp_path / "fault.c", tmp_path / "fault", tmp_path / "fault.log"
    source.write_text(f"#include <stdlib.h>\nint main(int count, char **argv) {{ {fault} }}")
    host.run("gcc", "-w", "-fsanitize=address,undefined", "-o", program, source)
    watch = sanitizer.LogWatch(lambda: tmp_path.glob("*.log"))
    with log.open("w") as output:
        watch.check()
        log.unlink()
        subprocess.run([program], stderr=output)
    with pytest.raises(AssertionError, match="sanitizer report"):
        watch.check()
    watch.close()


def test_a_reply_that_differs_from_its_description_is_found(api, sandbox):
    description, real = Description(), api.request("GET", sandbox.path)
    description.check("GET", sandbox.path, real)
    assert not description.faults
    changed = json.dumps(real.json | {"id": 1}).encode()
    for wrong in (replace(real, body=changed), replace(real, status=201)):
        description.check("GET", f"/api{sandbox.path}?a=b", wrong)
    assert list(description.faults) == [
        "GET /v1/sandboxes/{sandbox_id} 200 $.id (type)",
        "GET /v1/sandboxes/{sandbox_id} 201",
    ]
