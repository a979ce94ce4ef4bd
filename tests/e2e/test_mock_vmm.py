"""A VMM that has been taken over, or is broken, harms only its own sandbox."""

import contextlib
import json
import os
import signal

import pytest

from support import host, wait_until
from support.footprint import growing_at_most
from support.mocks import MockVmm, listen_at, repeating, saying, silent
from support.witness import WAIT

# Each is nonsense to QMP and to HTTP alike.
FAULTS = {
    "garbage": saying(b"\xff\x00\x1b[2J garbage\r\n\r\n"),
    "an endless line": repeating(b"", b"x"),
    "endless events": repeating(b"", b'{"event": "NOISE"}\r\n'),
}
# In the VMM's place from its start, in its jail: the body of a C program, and what is said of it.
PROGRAMS = {
    "exits": ('puts("no luck"); return 1;', "no luck"),
    "endless": ('alarm(60); for (;;) puts("noise");', "noise"),
}


@pytest.fixture(scope="module")
def own(make_module_daemon):
    return make_module_daemon()


@pytest.fixture(scope="module")
def neighbour(own):
    return own.api.create()


@contextlib.contextmanager
def mock_vmms(daemon, neighbour, count):
    """Afterwards each sandbox is deleted, and checked to leave no trace."""
    with contextlib.ExitStack() as cleanup:
        mocks = [cleanup.enter_context(MockVmm(daemon, daemon.api.create())) for _ in range(count)]
        names = [name for m in mocks for name in (m.sandbox.id, daemon.vm_of(m.sandbox.id))]
        daemon.restart()
        for mock in mocks:
            mock.wait_for_connections(1)
            assert mock.sandbox.sh(["echo", "relayed"]) == "relayed"
        processes = set(daemon.children())
        with growing_at_most(daemon.child("worker"), 8):
            yield mocks
        for mock in mocks:
            mock.sandbox.delete()
    wait_until(lambda: not any(map(daemon.traces_of, names)), "them to leave no trace")
    assert neighbour.sh(["echo", "well"]) == "well"
    assert set(daemon.children()) == processes


def check_is_lost(sandbox, operation):
    """The error names the VMM, and the sandbox is left stopped, with its disk."""
    assert operation["state"] == "failed"
    message = operation["terminal_error"]["message"]
    assert message.startswith(("QEMU, ", "Firecracker, ")) and message.isprintable(), message
    sandbox.wait_for_state("stopped")
    assert sandbox.get()["state_reason"] == "vmm_exited"


@pytest.mark.slow
def test_nonsense_on_the_control_socket_stops_that_sandbox(own, neighbour, tmp_path):
    with (
        mock_vmms(own, neighbour, len(FAULTS) + 2) as mocks,
        listen_at(tmp_path / "socket") as bystander,
    ):
        exiting, linking, *rest = mocks

        def link_to_the_host(_):
            linking.path.unlink()
            linking.path.symlink_to(tmp_path / "socket")

        exiting.fault = lambda _: os.kill(exiting.process.pid, signal.SIGKILL)
        linking.fault = link_to_the_host
        for mock, fault in zip(rest, FAULTS.values(), strict=True):
            mock.fault = fault
        for mock in (exiting, *rest):
            accepted = own.api.post(f"{mock.sandbox.path}:suspend")
            check_is_lost(mock.sandbox, own.api.wait(accepted, None))

        # The worker keeps trying to connect for as long as the VMM lives.
        accepted = own.api.post(f"{linking.sandbox.path}:suspend")
        wait_until(linking.path.is_symlink, "the link")
        bystander.settimeout(1)
        with pytest.raises(TimeoutError):
            bystander.accept()
        os.kill(linking.process.pid, signal.SIGKILL)
        check_is_lost(linking.sandbox, own.api.wait(accepted, None))


@pytest.mark.slow
def test_a_delete_ends_a_silent_vmm_unless_a_checkpoint_needs_it(own):
    def ask_then_delete(sandbox, action):
        vmm = own.vmm(sandbox.id).pid
        os.kill(vmm, signal.SIGSTOP)
        return vmm, own.api.post(f"{sandbox.path}:{action}"), own.api.delete(sandbox.path)

    first, second = own.api.create(), own.api.create()
    assert [each.sh(["echo", "up"]) for each in (first, second)] == ["up", "up"]
    needed, checkpoint, patient = ask_then_delete(first, "checkpoint")
    _, suspend, hasty = ask_then_delete(second, "suspend")
    own.api.wait(hasty)
    assert "timed out" not in own.api.wait(suspend, "failed")["terminal_error"]["message"]
    os.kill(needed, signal.SIGCONT)
    own.api.delete(f"/v1/snapshots/{own.api.wait(checkpoint)['result']['snapshot_id']}")
    own.api.wait(patient)


@pytest.mark.slow
def test_a_kill_ends_a_silent_vmm(own):
    with own.api.create() as first, own.api.create() as second:
        waiting = []
        for sandbox, action in ((first, "suspend"), (second, "checkpoint")):
            assert sandbox.sh(["echo", "up"]) == "up"
            os.kill(own.vmm(sandbox.id).pid, signal.SIGSTOP)
            waiting.append([own.api.post(f"{sandbox.path}:{verb}") for verb in (action, "kill")])
        for save, kill in waiting:
            assert own.api.wait(kill)["result"]["state"] == "stopped"
            assert "timed out" not in own.api.wait(save, "failed")["terminal_error"]["message"]


@pytest.mark.long
def test_a_silent_vmm_is_given_up(own, neighbour):
    with mock_vmms(own, neighbour, 2) as (asked, unasked):
        asked.fault = silent
        path = f"/v1/operations/{own.api.post(f'{asked.sandbox.path}:suspend')['operation_id']}"
        os.kill(unasked.process.pid, signal.SIGSTOP)
        unasked.sandbox.delete()
        neighbour.act("suspend")
        neighbour.act("wake")
        assert own.api.get(path)["state"] == "running"
        wait_until(lambda: own.api.get(path)["state"] != "running", "two time-outs", timeout=400)
        check_is_lost(asked.sandbox, own.api.get(path))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_vmm_that_does_not_start_fails_its_create(own, neighbour, tmp_path, name):
    if neighbour.get()["runtime"] != "qemu":
        pytest.skip("only QEMU has a greeting to get wrong; Firecracker would be waited for")
    body, said = PROGRAMS[name]
    source, bundle = tmp_path / "vmm.c", own.state_dir / "pool/bundles" / os.urandom(32).hex()
    source.write_text(f"#include <stdio.h>\n#include <unistd.h>\nint main(void) {{ {body} }}")
    bundle.mkdir()
    host.run("cc", "-static", "-o", bundle / "program", source)
    snapshot = neighbour.act("checkpoint")["result"]["snapshot_id"]
    path = own.state_dir / "pool/snapshots" / snapshot / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["machine"]["bundle"] = bundle.name
    path.write_text(json.dumps(manifest))

    before = set(own.jailed())
    with growing_at_most(own.child("worker"), 8):
        operation = own.api.post("/v1/sandboxes", {"template": snapshot}, headers=WAIT)["operation"]
    assert said in operation["terminal_error"]["message"]
    wait_until(lambda: set(own.jailed()) <= before, "its processes to go")
    assert neighbour.sh(["echo", "well"]) == "well"
