"""Workers whose disks are caches, and whose nodes come and go."""

import json
import subprocess

import pytest

from support import host, wait_until
from support.cluster import LEASE_SECONDS, Cluster, Host, Worker
from support.witness import Witness
from test_cluster import cluster, servers  # noqa: F401
from test_monitoring import scrape

pytestmark = pytest.mark.fleet

CHART = host.ROOT / "deploy/helm/space"


def make_cluster(s3, make_daemon, number, *api_flags, worker_flags=()):
    """One api on SQLite, and two workers that have yet to be launched."""
    flags = ["--role", "api", "--allow-plain-http", "--lease-seconds", LEASE_SECONDS, *api_flags]
    server = Host(make_daemon(*flags, env=s3.env(), start=False), number)
    flags = ["--role", "worker", "--join", f"{server.address}:7400", *worker_flags]
    workers = [Worker(make_daemon(*flags, start=False), number + n) for n in (1, 2)]
    server.daemon.start()
    return Cluster(s3, [server], workers)


@pytest.fixture(scope="module")
def fleet(servers, make_module_daemon):  # noqa: F811
    evicting = ["--cache-seconds", "3", "--build-cache-days", "0"]
    draining = ["--drain-seconds", "600"]
    return make_cluster(servers, make_module_daemon, 20, *evicting, worker_flags=draining)


def holds(worker, name):
    return (worker.daemon.state_dir / "pool" / name).exists()


def test_workers_evict_what_they_do_not_use_and_fetch_it_again(cluster, tmp_path):  # noqa: F811
    builder = min(cluster.workers, key=lambda worker: worker.id)
    other = cluster.other(builder)
    (tmp_path / "Dockerfile").write_text("FROM seed\nCOPY Dockerfile /built\n")
    cluster.cli("template", "build", "built", tmp_path)
    images = other.daemon.state_dir / "pool/images"
    seed = set(images.iterdir())
    sandbox = Witness.of(*cluster.create_on(other, template="built"), "kept")
    (image,) = set(images.iterdir()) - seed

    snapshot_id = sandbox.act("checkpoint")["result"]["snapshot_id"]
    mark = f"snapshots/{snapshot_id}/retained"
    wait_until(lambda: not holds(other, mark), "the checkpoint to be evicted")
    assert image.exists(), "a sandbox there uses it"
    sandbox.write("newer")
    sandbox.act("rollback", {"snapshot_name": snapshot_id, "auto_restart": True})
    assert sandbox.read() == "kept"

    sandbox.act("suspend")
    wait_until(lambda: not other.has(sandbox) and not image.exists(), "the rest to be evicted")
    wait_until(lambda: not holds(other, f"snapshots/{snapshot_id}"), "the checkpoint's files to go")
    assert (set(images.iterdir()), sandbox.get()["state"]) == (seed, "suspended")
    with cluster.drained(other):
        assert not builder.has(sandbox), "a drain need not fetch it"
    sandbox.act("wake")
    assert sandbox.read() == "kept"

    (clone,) = cluster.create_on(other, template=snapshot_id)
    assert Witness(clone.api, clone.id).read() == "kept"
    cluster.create_on(other, template="built")[0].sh("grep -q COPY /built")

    wait_until(lambda: not holds(builder, f"images/{image.name}"), "its builder to evict it too")
    (tmp_path / "Dockerfile").write_text("FROM built\nCOPY Dockerfile /more\n")
    cluster.cli("template", "build", "more", tmp_path)
    assert "cannot evict" not in cluster.replicas[0].daemon.log()


def test_an_eviction_loses_no_deleted_file_and_no_size(cluster):  # noqa: F811
    worker = cluster.workers[0]
    (sandbox,) = cluster.create_on(worker)
    sandbox.sh("yes | head -c 64M > /big")
    snapshot_id = sandbox.act("checkpoint")["result"]["snapshot_id"]
    mark = f"snapshots/{snapshot_id}/retained"
    wait_until(lambda: not holds(worker, mark), "the checkpoint to be evicted")
    sandbox.sh("rm /big")
    sandbox.act("pause")  # which trims
    sandbox.act("rollback", {"snapshot_name": snapshot_id, "auto_restart": True})
    sandbox.sh("echo 1 > /proc/sys/vm/drop_caches; yes | head -c 64M | cmp - /big")

    sandbox.act("stop")
    size = {"memory_mib": 512, "disk_mib": 9000}
    cluster.api.wait(cluster.api.patch(sandbox.path, {"resources": size}))
    wait_until(lambda: not worker.has(sandbox), "the sandbox to be evicted")
    sandbox.act("start")
    assert size.items() <= sandbox.get()["shape"].items()


def test_a_node_that_goes_before_its_successor_comes_loses_nothing(cluster):  # noqa: F811
    """Kubernetes sends SIGTERM to an evicted pod, and removes the node once it has ended."""
    going, successor = cluster.workers
    assert successor.daemon.stop() == 0
    cluster.wait_for(successor, "lost")
    running, paused = (Witness.of(cluster.api.create(), note) for note in ("running", "paused"))
    paused.act("pause")
    metrics = scrape(cluster.api)
    assert (metrics["space_workers", "ready"], metrics["space_workers", "lost"]) == (1, 1)
    assert 0 < metrics["space_worker_load",] <= 1

    assert going.daemon.stop() == 0
    assert (running.get()["state_reason"], paused.get()["state"]) == ("host_shutdown", "suspended")
    successor.daemon.launch()
    running.wait_for_state("running")
    paused.act("wake")
    assert (running.read(), paused.read()) == ("running", "paused")
    assert successor.has(running) and successor.has(paused)


def test_a_drain_with_nowhere_to_go_says_so_and_goes_on_later(cluster):  # noqa: F811
    for sandbox in cluster.replicas[0].daemon.sandboxes():
        sandbox.delete()
    first, second = cluster.workers
    if not first.daemon.running:
        first.daemon.launch()
    cluster.wait_for(first, "ready")
    with cluster.drained(second):
        sandbox = cluster.api.create()
        refused = cluster.cli("node", "drain", first.id, status=1)
        assert "no other worker can take the sandboxes that remain (1)" in refused.stderr
        assert (sandbox.get()["state"], first.has(sandbox)) == ("running", True)
    with cluster.drained(first):
        wait_until(lambda: second.has(sandbox), "the move")


def render(**values):
    """The chart's objects, by kind and name."""
    import yaml  # only this lane installs it

    values["s3"] = {"url": "https://s3.example.com/space"} | values.get("s3", {})
    values.setdefault("worker", {"replicas": 1})
    helm = [host.BUILD / "conda/bin/helm", "template", "space", CHART, "--values=-"]
    text = subprocess.check_output(helm, input=json.dumps(values), text=True)
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each
    }


def test_the_chart_has_evictions_wait_for_a_drain():
    objects = render(worker={"replicas": "auto", "drainSeconds": 300})
    deployment = objects["Deployment", "space-worker"]["spec"]
    pod, labels = deployment["template"]["spec"], deployment["template"]["metadata"]["labels"]
    assert "--drain-seconds=300" in pod["containers"][0]["args"]
    assert pod["terminationGracePeriodSeconds"] > 300
    (rule,) = pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    budget = objects["PodDisruptionBudget", "space-worker"]["spec"]
    assert rule["labelSelector"] == budget["selector"] == {"matchLabels": labels}
    assert "replicas" not in deployment, "an upgrade must not undo an autoscaler's choice"
    fixed = render(worker={"replicas": 3})
    assert fixed["Deployment", "space-worker"]["spec"]["replicas"] == 3

    everywhere = render(worker={"kind": "DaemonSet"})["DaemonSet", "space-worker"]
    notes = everywhere["spec"]["template"]["metadata"]["annotations"]
    assert notes == {"cluster-autoscaler.kubernetes.io/enable-ds-eviction": "true"}


@pytest.mark.parametrize("worker", [{}, {"replicas": "three"}])
def test_the_chart_does_not_guess_how_many_workers_to_keep(worker, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        render(worker=worker)
    assert "set worker.replicas" in capfd.readouterr().err


def test_the_chart_takes_a_web_identity_in_place_of_keys():
    def api_pod(**values):
        pod = render(**values)["Deployment", "space-api"]["spec"]["template"]["spec"]
        return pod, {each["name"] for each in pod["containers"][0]["env"]}

    s3 = {
        "credentials": "web-identity",
        "credentialsUrl": "https://sts.example.com",
        "roleArn": "a",
    }
    pod, variables = api_pod(s3=s3, api={"serviceAccountName": "space"})
    assert api_pod()[1] - variables == {"SPACE_S3_ACCESS_KEY", "SPACE_S3_SECRET_KEY"}
    assert pod["serviceAccountName"] == "space"
    assert "serviceAccountToken" in pod["volumes"][0]["projected"]["sources"][0]
    flags = {"--s3-credentials=web-identity", "--s3-token-file=/run/identity/token"}
    assert flags <= set(pod["containers"][0]["args"])
