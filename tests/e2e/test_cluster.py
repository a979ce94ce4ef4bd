"""Two api replicas and two workers, on real PostgreSQL and S3 servers."""

import base64
import contextlib
import json
import signal
import socket
import ssl
import struct
import time

import pytest

from support import Sandbox, host, wait_until
from support.api import EventStream
from support.cluster import LEASE_SECONDS, S3, SERVICES, Cluster, Host, Worker, bridge
from support.mounts import Shell, Volume, mounted
from support.witness import Witness, attempt
from test_networks import ECHO, greeting

pytestmark = pytest.mark.cluster

MIB = 1 << 20
COUNTER = "i=0; while :; do i=$((i + 1)); echo $i; sleep 0.2; done"


def rename_kernel(state_dir):
    """As on a host that ran `space init` itself: what others saved needs a kernel that it lacks."""
    path = state_dir / "pool/defaults.json"
    defaults = json.loads(path.read_text())
    kernels = state_dir / "pool/kernels"
    (kernels / defaults["kernel"]).rename(kernels / ("f" * 64))
    path.write_text(json.dumps(defaults | {"kernel": "f" * 64}))


@pytest.fixture(scope="module")
def servers(store):
    with bridge(), contextlib.ExitStack() as cleanup:
        s3 = S3(store.new_folder())
        cleanup.callback(s3.stop)
        yield s3.start()


@pytest.fixture(scope="module")
def fleet(servers, postgres, make_module_daemon):
    env = postgres.new_database(SERVICES) | servers.env()
    api_flags = ["--role", "api", "--allow-plain-http", "--lease-seconds", LEASE_SECONDS]
    api_flags += ["--replica-lease-seconds", "8"]
    replicas = [Host(make_module_daemon(*api_flags, env=env, start=False), n) for n in (2, 3)]
    flags = ["--role", "worker", "--join", ",".join(f"{r.address}:7400" for r in replicas)]
    workers = [Worker(make_module_daemon(*flags, start=False), n) for n in (4, 5)]
    rename_kernel(workers[1].daemon.state_dir)
    for worker in workers:
        worker.daemon.launch()
    for replica in replicas:
        replica.daemon.start()
    return Cluster(servers, replicas, workers)


@pytest.fixture
def cluster(fleet):
    for worker in fleet.workers:
        if not worker.daemon.running:
            worker.daemon.launch()
        fleet.wait_for(worker, "ready")
    yield fleet
    for sandbox in fleet.replicas[0].daemon.sandboxes():
        sandbox.delete()


def witnesses(cluster, worker, *notes):
    made = cluster.create_on(worker, len(notes))
    return [Witness.of(sandbox, note) for sandbox, note in zip(made, notes, strict=True)]


def added_by(cluster, action):
    """The packs that it puts in the bucket, with their sizes."""
    before = cluster.s3.objects()
    action()
    after = cluster.s3.objects()
    return {name: after[name] for name in after.keys() - before if name.endswith(".pack")}


def wait_until_lost(sandbox):
    sandbox.wait_for_state("failed")
    assert sandbox.get()["state_reason"] == "worker_lost"


def test_a_sandbox_wakes_on_the_other_worker(cluster):
    first, second = cluster.workers
    (sandbox,) = witnesses(cluster, first, "in-memory")
    sandbox.sh("head -c 40M /dev/urandom > /root/noise; md5sum /root/noise > /root/sum")
    whole = added_by(cluster, lambda: sandbox.act("suspend"))
    assert max(whole.values()) > 40 * MIB

    sandbox.act("wake")
    sandbox.write("a-note-in-plain-text")
    ((name, size),) = added_by(cluster, lambda: sandbox.act("suspend")).items()
    assert size < 20 * MIB, "only what changed moves"
    assert b"in-plain-text" not in cluster.s3.read(name)

    with cluster.drained(first):
        wait_until(lambda: not first.has(sandbox), "the old copy to go")
        assert sandbox.get()["state"] == "suspended"
        sandbox.act("wake")
    assert second.has(sandbox)
    for replica in cluster.replicas:
        assert Witness(replica.daemon.api, sandbox.id).read() == "a-note-in-plain-text"
    sandbox.sh("md5sum -c /root/sum")

    # The gateway reaches the api from its new worker.
    sandbox.run("getent hosts denied.example.com")
    records = cluster.api.get(f"/v1/audit?sandbox_id={sandbox.id}&kind=deny")["data"]
    assert "denied.example.com" in json.dumps(records)

    sandbox.delete()
    wait_until(lambda: name not in cluster.s3.objects(), "its archives to be collected")


def test_a_drain_keeps_each_state_and_every_process(cluster):
    first, second = cluster.workers
    running, paused, stopped = witnesses(cluster, first, "running", "paused", "stopped")
    paused.act("pause")
    stopped.act("stop")

    cluster.cli("node", "drain", "--detach", first.id)
    try:
        wait_until(lambda: running.get()["state"] != "running" or second.has(running), "the move")
        assert running.read() == "running", "a request waits the move out"
        cluster.cli("node", "drain", first.id)
        listed = json.loads(cluster.cli("node", "ls", "--json").stdout)
        assert {node["node_id"]: (node["state"], node["sandbox_count"]) for node in listed} == {
            first.id: ("draining", 0),
            second.id: ("ready", 3),
        }
        assert "drain it first" in cluster.cli("node", "rm", second.id, status=1).stderr
    finally:
        cluster.cli("node", "undrain", first.id)
    wait_until(lambda: not any(map(first.has, (running, paused, stopped))), "the old copies to go")
    paused.wait_for_state("paused")
    assert stopped.get()["state"] == "stopped"
    paused.act("wake")
    assert paused.read() == "paused"
    stopped.act("start")
    assert stopped.read_after_boot() == "stopped"


def test_a_network_spans_the_workers(cluster):
    first, second = cluster.workers
    (server,) = cluster.create_on(first, name="far", networks=[{"name": "wide"}], services=[ECHO])
    (client,) = cluster.create_on(second, networks=[{"name": "wide"}])
    assert cluster.api.get(f"{server.path}/services/echo?wait=60s")["ready"]
    assert [greeting(client, "far") for _ in range(4)] == ["hello"] * 4
    for replica in cluster.replicas:
        member = {"sandbox_id": server.id}
        with client.start(["bash", "-c", "cat </dev/tcp/far/443"]) as stream:
            stream.until("stdout")
            replica.daemon.api.post("/v1/networks/wide:disconnect", member)
            stream.until("process_exited")
        replica.daemon.api.post("/v1/networks/wide:connect", member)


def test_a_stream_resumes_on_the_other_replica(cluster):
    survivor, doomed = (replica.daemon for replica in cluster.replicas)
    sandbox = cluster.api.create()
    command = doomed.api.post(f"{sandbox.path}/commands", {"command": ["sh", "-c", COUNTER]})
    token, url = command["attach"]["token"], command["attach"]["events_url"]
    path = url[url.index("/v1/") :]
    with doomed.api.with_token(token).events(path) as stream:
        events = [stream.until("stdout") for _ in range(3)]
        doomed.kill()
    try:
        client = survivor.api.with_token(token)
        headers = {"Last-Event-ID": events[-1].id, "Accept": "text/event-stream"}

        def resume():
            """The session counts as attached until the dead replica's lease is over."""
            response = client.open("GET", path, None, headers=headers)
            assert response.status in (200, 409)
            return [EventStream(response)] if response.status == 200 else response.close()

        with wait_until(resume, "the session to be free")[0] as stream:
            events += [stream.until("stdout") for _ in range(5)]
        sandbox.act("pause")
    finally:
        doomed.start()
    numbers = b"".join(base64.b64decode(event.data["data_base64"]) for event in events).split()
    assert list(map(int, numbers)) == list(range(1, len(numbers) + 1))


def test_a_worker_dies(cluster, tmp_path):
    builder = min(cluster.workers, key=lambda worker: worker.id)
    survivor = cluster.other(builder)
    (tmp_path / "Dockerfile").write_text("FROM seed\nCOPY Dockerfile /built\n")
    cluster.cli("template", "build", "built", tmp_path)
    asleep, running = witnesses(cluster, builder, "asleep", "older")
    asleep.act("suspend")
    snapshot_id = running.act("checkpoint")["result"]["snapshot_id"]
    running.write("newer")

    builder.lose_power()
    asleep.act("wake")
    assert (asleep.read(), survivor.has(asleep)) == ("asleep", True)
    assert cluster.node(builder)["state"] == "lost"
    wait_until_lost(running)
    assert attempt(cluster.api, f"{running.path}:start")[0] == "failed"
    running.act("rollback", {"snapshot_name": snapshot_id, "auto_restart": True})
    assert running.read() == "older"
    cluster.api.create(template="built").sh("grep -q COPY /built")

    builder.daemon.launch()
    cluster.wait_for(builder, "ready")
    assert not builder.has(asleep) and not builder.has(running)
    assert (asleep.read(), running.read()) == ("asleep", "older")


def cpu_ticks(process):
    fields = (process.proc / "stat").read_text().rpartition(") ")[2].split()
    return int(fields[11]) + int(fields[12])


def is_still(process):
    before = cpu_ticks(process)
    time.sleep(1)
    return cpu_ticks(process) - before < 2


def test_a_partition_never_runs_a_sandbox_twice(cluster):
    first, second = cluster.workers
    taken, left = witnesses(cluster, first, "older", "left")
    taken.act("suspend")
    taken.act("wake")
    taken.write("newer")
    taken.sh("nice sh -c 'while :; do :; done' > /dev/null 2>&1 &")
    vmm = first.daemon.vmm(taken.id)
    wait_until(lambda: not is_still(vmm), "the guest to be busy")

    with first.cut_off():
        wait_until_lost(taken)
        assert is_still(vmm), "it is paused by the time that it can be started elsewhere"
        wait_until_lost(left)
        taken.act("restore")
        assert (taken.read(), second.has(taken)) == ("older", True)
    cluster.wait_for(first, "ready")
    assert not first.has(taken)
    wait_until(lambda: not vmm.proc.exists(), "the stale copy's VMM to end")
    left.wait_for_state("running")
    assert (taken.read(), left.read()) == ("older", "left")


def test_guests_stop_with_a_daemon_that_is_killed(cluster):
    first = cluster.workers[0]
    (sandbox,) = witnesses(cluster, first, "kept")
    vmm = first.daemon.vmm(sandbox.id)
    first.daemon.kill()
    wait_until(lambda: "stopped" in vmm.status()["State"], "the VMM to be stopped")
    first.daemon.launch()
    wait_until(lambda: "stopped" not in vmm.status()["State"], "the VMM to be adopted")
    wait_until(lambda: (first.daemon.state_dir / "api/ready").exists(), "a lease")
    cluster.wait_for(first, "ready")
    sandbox.wait_for_state("running")
    assert sandbox.read() == "kept"


def test_a_replica_dies_in_mid_move(cluster):
    first, second = cluster.workers
    (sandbox,) = witnesses(cluster, first, "moved")
    sandbox.act("suspend")
    other, doomed = (replica.daemon for replica in cluster.replicas)
    # With the other away, each try at the move falls to the one that is to die.
    other.stop()
    try:
        doomed.crash_at("move-assigned")
        with contextlib.suppress(ConnectionError):
            doomed.api.post(f"/v1/nodes/{first.id}:drain")
        doomed.wait_for_crash()
        doomed.crash_at("move-imported")
        doomed.wait_for_crash()
    finally:
        other.start()
    try:
        sandbox.act("wake")
    finally:
        cluster.cli("node", "undrain", first.id)
    assert (sandbox.read(), first.has(sandbox), second.has(sandbox)) == ("moved", False, True)
    doomed.wait_ready()


def test_a_deleted_checkpoint_does_not_come_back_from_a_copy(cluster):
    first, second = cluster.workers
    (sandbox,) = cluster.create_on(first)
    snapshot_id = sandbox.act("checkpoint", {"disk_only": True})["result"]["snapshot_id"]
    cluster.create_on(second, template=snapshot_id)
    mark = second.daemon.state_dir / "pool/snapshots" / snapshot_id / "retained"
    assert mark.exists()
    other, doomed = (replica.daemon for replica in cluster.replicas)
    other.stop()
    try:
        doomed.crash_at("copy-half-removed")
        doomed.api.delete(f"/v1/snapshots/{snapshot_id}")
        doomed.wait_for_crash()
    finally:
        other.start()
    wait_until(lambda: not mark.exists(), "the copy to go")
    assert other.api.request("GET", f"/v1/snapshots/{snapshot_id}").status == 404
    doomed.wait_ready()


def test_the_servers_restart(cluster, postgres):
    first, second = cluster.workers
    stored, running = witnesses(cluster, first, "stored", "running")
    stored.act("suspend")

    cluster.s3.stop()
    accepted = cluster.api.post(f"{running.path}:suspend")
    wait_until(lambda: not first.daemon.vm_of(running.id), "the worker to have saved it")
    assert running.get()["state"] == "suspending", "it is not acknowledged before it is stored"
    postgres.stop(signal.SIGQUIT)
    postgres.start()
    cluster.s3.start()
    wait_until(lambda: cluster.api.request("GET", "/readyz").status == 200, "the api")
    cluster.api.wait(accepted)

    with cluster.drained(first):
        for sandbox in (stored, running):
            sandbox.act("wake")
    assert (stored.read(), running.read()) == ("stored", "running")
    assert second.has(stored) and second.has(running)


def test_damage_in_the_bucket_is_found(cluster):
    first, second = cluster.workers
    (sandbox,) = cluster.create_on(first)
    name = max(added_by(cluster, lambda: sandbox.act("checkpoint")))
    (snapshot,) = cluster.api.get(f"{sandbox.path}/snapshots")["data"]
    sandbox.delete()
    whole = cluster.s3.read(name)
    with cluster.drained(first):
        assert cluster.s3.send("PUT", f"/{name}", whole[:99] + bytes([whole[99] ^ 1]) + whole[100:])
        accepted = cluster.api.post("/v1/sandboxes", {"template": snapshot["id"]})
        assert "damaged" in json.dumps(cluster.api.wait(accepted, "failed"))
        assert cluster.s3.send("PUT", f"/{name}", whole)
        clone = cluster.api.create(template=snapshot["id"])
    assert second.has(clone)
    clone.delete()
    cluster.api.delete(f"/v1/snapshots/{snapshot['id']}")
    copy = second.daemon.state_dir / "pool/snapshots" / snapshot["id"]
    wait_until(lambda: name not in cluster.s3.objects() and not copy.exists(), "it to be collected")


def call_as_stranger(address, identity, method, params):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if identity:
        context.load_cert_chain(identity)
    message = json.dumps({"method": method, "params": params}).encode()
    with (
        contextlib.suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(socket.create_connection((address, 7400), host.TIMEOUT)) as stream,
    ):
        stream.sendall(struct.pack("<I", len(message)) + message)
        return stream.recv(4096)
    return b""


def test_strangers_get_nothing(cluster, tmp_path):
    identity = tmp_path / "stranger.pem"
    request = "req -x509 -nodes -newkey ed25519 -subj /CN=space"
    host.run("openssl", *request.split(), "-keyout", identity, "-out", identity)
    api, worker = cluster.replicas[0].address, cluster.workers[0]
    assert call_as_stranger(worker.address, None, "node.info", {}) == b""
    assert call_as_stranger(worker.address, identity, "node.info", {}) == b""
    assert b"no such worker" in call_as_stranger(api, identity, "node.heartbeat", {})
    joining = {"node_id": worker.id, "proof": "0" * 64}
    assert b"different join tokens" in call_as_stranger(api, identity, "node.join", joining)
    assert worker.daemon.child("link").status()["CapEff"] == "0" * 16


def test_a_volume_keeps_its_sandboxes_on_its_worker(cluster):
    first, second = cluster.workers
    with cluster.drained(first):
        volume = Volume(cluster.api)
    volume.write("note", b"by the API")
    sandboxes = [cluster.api.create(volume_mounts=[volume.at("/data")]) for _ in range(2)]
    assert all(map(second.has, sandboxes))
    cluster.cli("node", "drain", "--detach", second.id)
    try:
        sandboxes[0].act("suspend")
        sandboxes[0].act("wake")
        assert sandboxes[0].sh("cat /data/note") == "by the API" and second.has(sandboxes[0])
        assert volume.read("note") == b"by the API"
        wait_until(lambda: cluster.node(second)["is_drain_blocked"], "the drain to be blocked")
    finally:
        cluster.cli("node", "undrain", second.id)
    for sandbox in sandboxes:
        sandbox.delete()
    cluster.api.delete(volume.path)


def restart_workers(cluster, **env):
    for worker in cluster.workers:
        assert worker.daemon.stop() == 0
        worker.daemon.env |= env
        worker.daemon.launch()
        for name in env:
            del worker.daemon.env[name]
        cluster.wait_for(worker, "ready")


def test_mounts_move_between_workers_that_share_their_storage(cluster, store, tmp_path):
    first, second = cluster.workers
    restart_workers(cluster, SPACE_VOLUME_DIR=str(store.new_folder()))
    volume = Volume(cluster.api)
    (mover,) = cluster.create_on(first, volume_mounts=[volume.at("/data")])
    (watcher,) = cluster.create_on(second, volume_mounts=[volume.at("/data")])
    with mounted(cluster.cli, mover, tmp_path, "/folder"):
        shell = Shell(mover)
        shell("cd /data; exec 3>>log 4>>/folder/log; flock 3; echo before | tee -a log >&4")
        assert watcher.sh("cat /data/log; flock -n /data/log true || echo held") == "before\nheld"
        with cluster.drained(first):
            wait_until(lambda: second.has(mover), "the move")
            assert (
                shell("echo after >&3; echo after >&4; cat log /folder/log").split()
                == ["before", "after"] * 2
            )
    assert watcher.sh("tail -1 /data/log; flock -n /data/log true || echo held") == "after\nheld"
    mover.delete()
    watcher.delete()
    cluster.api.delete(volume.path)
    restart_workers(cluster)


def test_a_worker_drains_before_it_stops(cluster):
    first, second = cluster.workers
    first.daemon.stop()
    first.daemon.env["SPACE_DRAIN_SECONDS"] = "600"
    first.daemon.launch()
    del first.daemon.env["SPACE_DRAIN_SECONDS"]
    cluster.wait_for(first, "ready")
    (sandbox,) = witnesses(cluster, first, "moved")
    assert first.daemon.stop() == 0
    assert (sandbox.read(), second.has(sandbox)) == ("moved", True)
    first.daemon.launch()
    cluster.wait_for(first, "ready")
    wait_until(lambda: not first.has(sandbox), "the old copy to go")


def test_memory_goes_only_to_a_worker_that_can_restore_it(cluster):
    first, second = cluster.workers
    assert " linux=" in cluster.api.get(f"/v1/nodes/{second.id}")["machine"]
    (sandbox,) = cluster.create_on(first)
    assert first.daemon.stop() == 0
    path = first.daemon.state_dir / "pool/sandboxes" / sandbox.id / "record.json"
    record = json.loads(path.read_text())
    record["machine"]["cpu"] = "Another 1"
    path.write_text(json.dumps(record))
    first.daemon.launch()
    cluster.wait_for(first, "ready")
    sandbox.wait_for_state("running")
    sandbox.act("suspend")
    cluster.api.post(f"/v1/nodes/{first.id}:drain")  # the CLI would wait for it to empty
    try:
        cluster.wait_for(first, "draining")
        refusal = cluster.replicas[0].daemon.cli("wake", sandbox.id, status=1).stderr
    finally:
        cluster.cli("node", "undrain", first.id)
    assert "saved on CPU Another 1" in refusal and first.has(sandbox)
    assert (sandbox.get()["state"], second.has(sandbox)) == ("suspended", False)


def test_a_worker_restarts_and_is_removed(cluster):
    first, second = cluster.workers
    (sandbox,) = witnesses(cluster, first, "kept")
    assert first.daemon.stop() == 0
    first.daemon.launch()
    cluster.wait_for(first, "ready")
    sandbox.wait_for_state("running")
    assert sandbox.read() == "kept"
    (child,) = sandbox.act("fork")["result"]["results"]
    assert first.has(Sandbox(cluster.api, child["sandbox_id"]))

    cluster.cli("node", "rm", second.id)
    assert second.daemon.process.wait(host.TIMEOUT) == 1
    assert "removed from the cluster" in second.daemon.log()
    assert [node["node_id"] for node in cluster.api.items("/v1/nodes")] == [first.id]
