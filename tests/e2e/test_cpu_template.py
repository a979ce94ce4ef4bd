"""The CPU that guests see, and which hosts can wake them."""

import json

import pytest

from support import host

pytestmark = pytest.mark.long

# Hides POPCNT.
FOR_FIRECRACKER = {
    "cpuid_modifiers": [
        {
            "leaf": "0x1",
            "subleaf": "0x0",
            "flags": 0,
            "modifiers": [{"register": "ecx", "bitmap": "0b0" + "x" * 23}],
        }
    ]
}


def flags_of(sandbox):
    return set(sandbox.sh("grep -m1 ^flags /proc/cpuinfo").split())


def test_a_template_lets_memory_wake_on_another_model(make_daemon, tmp_path):
    daemon = make_daemon()
    template = "kvm64"
    if daemon.api.get("/v1/nodes")["data"][0]["runtime"] == "firecracker":
        template = tmp_path / "template.json"
        template.write_text(json.dumps(FOR_FIRECRACKER))
    plain = daemon.api.create()
    assert "popcnt" in flags_of(plain)
    assert not flags_of(plain) & {"vmx", "svm"}
    plain.act("suspend")

    daemon.flags = ["--cpu-template", str(template)]
    daemon.restart()
    portable = daemon.api.create()
    assert "popcnt" not in flags_of(portable)
    portable.act("suspend")
    plain.act("wake")
    assert "popcnt" in flags_of(plain)
    plain.act("suspend")

    def pretend(**origin):
        """That both were saved on another host."""
        assert daemon.stop() == 0
        pool = daemon.state_dir / "pool"
        for sandbox in (plain, portable):
            record = json.loads((pool / "sandboxes" / sandbox.id / "record.json").read_text())
            path = pool / "snapshots" / record["snapshot"] / "manifest.json"
            manifest = json.loads(path.read_text())
            manifest["machine"] |= origin
            path.write_text(json.dumps(manifest))
        daemon.start()

    def refusal(sandbox):
        return daemon.cli("wake", sandbox.id, status=1).stderr

    if host.HAS_KVM:
        pretend(linux_version=99 << 8)
        assert "under Linux 99.0" in refusal(portable)
    maker = daemon.api.get("/v1/nodes")["data"][0]["machine"].split()[1]
    pretend(cpu=f"{maker} 1", linux_version=5 << 8)
    assert f"saved on CPU {maker} 1" in refusal(plain)
    portable.act("wake")
    assert "popcnt" not in flags_of(portable)
