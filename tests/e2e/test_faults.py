"""Faults around the daemon: each gives a clear error, and loses nothing that was acknowledged.

Full disks and damaged snapshots are in test_storage.py, and crashes in test_crashes.py.
"""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Sandbox, clients, wait_until
from support.footprint import descriptors, growing_at_most, thread_count
from support.secrets import HOST, allowing, database, set_policy, store_secret
from support.witness import WAIT, Witness

MIB = 1 << 20


@pytest.mark.slow
def test_a_locked_database_refuses_writes_and_serves_reads(make_daemon):
    daemon = make_daemon()
    api, sandbox = daemon.api, daemon.api.create()
    store_secret(api, "before")

    def write(number):
        secret = {"name": f"n{number}", "value": "a-value-to-keep", "allowed_hosts": [HOST]}
        return api.request("POST", "/v1/credentials", secret)

    # If each writer had a wait of its own, the last of these would run into the client's time-out.
    with database(daemon) as other_program, ThreadPoolExecutor(40) as threads:
        other_program.execute("BEGIN IMMEDIATE")
        answers = threads.map(write, range(40))
        assert sandbox.get()["state"] == "running"
        assert api.post(f"{sandbox.path}/files:stat", {"path": "/"})
        for answer in answers:
            assert (answer.status, answer.json["retryable"]) == (503, True)
            assert answer.json["message"] == "database: another program has locked it"
    assert write(40).status == 201
    assert {secret["name"] for secret in api.items("/v1/credentials")} == {"before", "n40"}
    sandbox.act("suspend")


def test_a_vmm_that_dies_in_a_checkpoint_spoils_no_earlier_one(daemon, api, fresh_sandbox):
    witness = Witness.of(fresh_sandbox, "acknowledged")
    snapshot = witness.act("checkpoint")["result"]["snapshot_id"]
    vmm = daemon.vmm(witness.id).pid
    os.kill(vmm, signal.SIGSTOP)
    accepted = api.post(f"{witness.path}:checkpoint")
    drafts = daemon.state_dir / "pool/drafts"
    wait_until(lambda: any(drafts.iterdir()), "the checkpoint to begin")
    os.kill(vmm, signal.SIGKILL)
    assert "guest has stopped" in api.wait(accepted, "failed")["terminal_error"]["message"]
    witness.wait_for_state("stopped")
    assert witness.get()["state_reason"] == "vmm_exited"
    witness.act("rollback", {"snapshot_name": snapshot, "auto_restart": True})
    assert witness.read() == "acknowledged"
    api.delete(f"/v1/snapshots/{snapshot}")


def test_errors_name_no_path_of_the_host(daemon, api, fresh_sandbox):
    snapshot = fresh_sandbox.act("checkpoint", {"disk_only": True})["result"]["snapshot_id"]
    manifest = daemon.state_dir / "pool/snapshots" / snapshot / "manifest.json"
    os.truncate(manifest, 9)
    operation = api.post("/v1/sandboxes", {"template": snapshot}, headers=WAIT)["operation"]
    message = operation["terminal_error"]["message"]
    assert "manifest.json" in message and "/" not in message
    assert str(manifest) in daemon.log()
    api.delete(f"/v1/snapshots/{snapshot}")


@pytest.mark.long
def test_a_gateway_that_hangs_is_replaced_at_the_next_policy(daemon, api, fresh_sandbox):
    hung = daemon.gateway(fresh_sandbox.id).pid
    os.kill(hung, signal.SIGSTOP)
    assert not api.get(f"{fresh_sandbox.path}/stats")["net_gateway_reachable"]
    set_policy(fresh_sandbox, allowing(HOST))
    assert daemon.gateway(fresh_sandbox.id).pid != hung
    assert fresh_sandbox.sh(["getent", "hosts", HOST])
    os.kill(daemon.gateway(fresh_sandbox.id).pid, signal.SIGSTOP)  # and it is deleted like that


@contextlib.contextmanager
def leaving_no_connection(daemon):
    api = daemon.child("api")

    def held():
        """Not the database's files, which each of its few readers opens at its first use."""
        return sum("/space.db" not in target for target in descriptors(api))

    before = held()
    with growing_at_most(api, 32):
        yield
    wait_until(lambda: thread_count(api, "http") == 0, "every connection's thread to end")
    # It keeps up to 8 connections to the worker.
    wait_until(lambda: held() <= before + 8, "their descriptors to be closed")


@pytest.fixture(scope="module")
def own(make_module_daemon):
    return make_module_daemon()


@pytest.fixture(scope="module")
def guest(own):
    return own.api.create()


def test_clients_that_stall_and_then_vanish_leave_nothing(own, guest):
    api = own.api
    guest.sh("truncate -s 4G /tmp/large; echo old >/tmp/kept; chown user /tmp/kept")

    def request(method, leaf, body=None, **headers):
        return clients.request_bytes(api, method, f"{guest.path}/{leaf}", body, **headers)

    endless = {"command": ["cat", "/tmp/large"]}
    unsent = [
        b"",
        request("GET", "stats")[:-9],
        request("POST", "files:stat", {"path": "/"})[:-3],
        request("PUT", "files/content?path=/tmp/kept", Content_Length=MIB) + b"new",
    ]
    unread = [
        request("GET", "files/content?path=/tmp/large"),
        request("GET", "files/tar?path=/tmp"),
        request("GET", "lifecycle-events"),
        request("GET", "metrics-stream"),
        request("POST", "commands", endless, Accept="text/event-stream"),
    ]
    with leaving_no_connection(own):
        for vanish in (clients.reset, lambda connection: connection.close()):
            stalled = [clients.send(api, data) for data in unread + unsent]
            for connection in stalled[: len(unread)]:
                assert connection.recv(10) == b"HTTP/1.1 2"
            assert guest.sh(["cat", "/tmp/kept"]) == "old"
            for connection in stalled:
                vanish(connection)
    assert guest.sh("pkill -x cat; cat /tmp/kept") == "old"


def test_a_create_outlives_its_client_and_is_found_by_its_key(own, guest):
    fields = {"template": "seed", "name": "orphan"}
    request = clients.request_bytes(
        own.api, "POST", "/v1/sandboxes", fields, Idempotency_Key="once", **WAIT
    )
    with leaving_no_connection(own):
        client = clients.send(own.api, request)
        wait_until(lambda: len(own.sandboxes()) == 2, "the create to be accepted")
        clients.reset(client)
    again = own.api.post("/v1/sandboxes", fields, headers=WAIT | {"Idempotency-Key": "once"})
    with Sandbox(own.api, again["sandbox_id"]) as made:
        assert (made.sh(["echo", "made"]), len(own.sandboxes())) == ("made", 2)


@pytest.mark.long
def test_heads_that_trickle_are_cut_off(own, guest):
    with leaving_no_connection(own):
        slow = {clients.send(own.api, b"GET /healthz HTTP/1.1\r\nX-Slow: ") for _ in range(200)}
        for _ in range(100):
            assert guest.get()["state"] == "running"
            for connection in slow.copy():
                try:
                    connection.sendall(b"x")
                except ConnectionError:
                    slow.remove(connection)
                    connection.close()
            if slow:
                time.sleep(1)
        assert not slow
