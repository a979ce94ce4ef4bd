"""The Helm chart, on a real cluster."""

import contextlib
import secrets
from pathlib import Path

import images
import pytest
from node import ADDRESS, Node

from support import Api, host
from support.cluster import S3, bridge
from support.postgres import Postgres
from support.store import Store, copy_state

CHART = host.ROOT / "deploy/helm/space"
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def store():
    with contextlib.closing(Store()) as opened:
        yield opened


@pytest.fixture(scope="module")
def node(store):
    with bridge(), contextlib.ExitStack() as cleanup:
        host.run("ip", "route", "add", "default", "dev", "cluster")
        made = Node(store.new_folder(), cleanup)
        made.start_control_plane()
        yield made
        print(made.logs())


def test_the_api_server_accepts_the_chart(node):
    values = ["--set=s3.url=https://s3.example.com/space,api.settings.max-sandboxes=2000000"]
    values.append("--set=worker.replicas=1")
    node.helm("lint", "--strict", CHART, *values)
    node.helm("install", "trial", CHART, *values)
    (api,) = node.get("deployment/trial-api")["spec"]["template"]["spec"]["containers"]
    assert "--max-sandboxes=2000000" in api["args"]
    node.helm("uninstall", "trial")


def make_secret(node, database, s3):
    contents = {
        "database": database["SPACE_DATABASE"],
        "master-key": Path(database["SPACE_MASTER_KEY_FILE"]).read_text(),
        "admin-token": Path(database["SPACE_ADMIN_TOKEN_FILE"]).read_text().strip(),
        "join-token": secrets.token_hex(32),
        "s3-access-key": "space",
        "s3-secret-key": s3.secret,
    }
    literals = [f"--from-literal={key}={value}" for key, value in contents.items()]
    node.kubectl("create", "secret", "generic", "space", *literals)
    return contents["admin-token"]


def test_a_sandbox_runs_a_command(node, store):
    node.start_node(images.build())
    postgres = node.cleanup.enter_context(contextlib.closing(Postgres())).start()
    s3 = S3(store.new_folder()).start()
    node.cleanup.callback(s3.stop)
    token = make_secret(node, postgres.new_database(ADDRESS), s3)
    state_dir = store.new_folder() / "state"
    copy_state(store.seed(), state_dir)
    values = f"image={images.IMAGE},s3.url={s3.url},worker.stateDir={state_dir}"
    values += f",worker.allowEmulation={not host.HAS_KVM},worker.settings.warm-memory-percent=0"
    node.helm("install", "space", CHART, f"--set={values},worker.replicas=1")

    service = node.get("service/space")["spec"]["clusterIP"]
    names = ["--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--no-resolv"]
    node.start("dnsmasq", "dnsmasq", *names, f"--host-record=space,{service}")
    for workload in ("deployment/space-api", "deployment/space-worker"):
        node.kubectl("rollout", "status", f"--timeout={host.TIMEOUT}s", workload)
    api = Api(f"http://{service}:8080", token)
    with api.create() as sandbox:
        assert sandbox.sh("echo $((6 * 7)) | tee /dev/shm/answer") == "42"

        # With no other worker to drain to, it is suspended, and wakes under the next pod.
        (before,) = api.items("/v1/nodes")
        node.kubectl("rollout", "restart", "deployment/space-worker")
        node.kubectl("rollout", "status", f"--timeout={host.TIMEOUT}s", "deployment/space-worker")
        path = f"/v1/nodes/{before['node_id']}"
        host.wait_until(lambda: api.get(path)["state"] == "ready", "the worker")
        assert api.get(path)["address"] != before["address"]
        sandbox.wait_for_state("running")
        assert sandbox.sh("cat /dev/shm/answer") == "42"
