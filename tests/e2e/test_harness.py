"""The promises that the other tests rely on."""

import json
import subprocess

import pytest

from support import host, sanitizer


def test_the_run_has_no_route_out():
    for family in ("-4", "-6"):
        routes = json.loads(host.run("ip", "-json", family, "route", "show", "table", "all"))
        assert [route for route in routes if "gateway" in route] == []


def test_a_critical_of_glib_in_a_daemons_log_is_found(make_daemon):
    daemon = make_daemon(start=False)
    misuse = "import ctypes; ctypes.CDLL('libglib-2.0.so.0').g_strsplit(None, None, 0)"
    with daemon.log_path.open("a") as log:
        subprocess.run(["python3", "-c", misuse], stderr=log)
    with pytest.raises(AssertionError, match="g_strsplit"):
        daemon.logs.check()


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
