"""S3 keys that expire. Every address is that of a mock on loopback."""

from pathlib import Path

import pytest

from support import wait_until
from support.aws import ROLE, Aws
from support.cluster import JOIN_TOKEN
from support.witness import Witness

pytestmark = pytest.mark.fleet

API = ["--role", "api", "--cluster-listen", "127.0.0.1:7410", "--lease-seconds", "12"]
WORKER = ["--role", "worker", "--cluster-listen", "127.0.0.1:7411", "--join", "127.0.0.1:7410"]


@pytest.fixture(scope="module")
def aws():
    with Aws(lifetime=8) as mock:
        yield mock


@pytest.fixture(scope="module")
def server(aws, make_module_daemon):
    """An api that has yet to be told of a provider, with a worker."""
    env = {"SPACE_JOIN_TOKEN": JOIN_TOKEN}
    make_module_daemon(*WORKER, env=env, start=False).launch()
    return make_module_daemon(env=env | {"SPACE_S3_URL": f"{aws.url}/bucket"}, start=False)


@pytest.mark.parametrize(
    ("provider", "path"),
    [("instance", ""), ("web-identity", "/"), ("container", "/v1/credentials")],
)
def test_keys_are_renewed_also_after_an_outage(aws, server, provider, path):
    token_file = Path(f"/run/space-tests/{provider}.token")  # where the api's uid can read it
    token_file.write_text(f"{aws.identity}\n")
    server.flags = [*API, "--s3-credentials", provider, "--s3-credentials-url", aws.url + path]
    server.flags += ["--s3-role-arn", ROLE, "--s3-token-file", str(token_file)]
    server.restart()
    wait_until(lambda: [n for n in server.api.items("/v1/nodes") if n["state"] == "ready"])
    with Witness.of(server.api.create(), provider) as sandbox:
        sandbox.act("suspend")
        sandbox.act("wake")

        aws.is_down = True
        for keys in aws.keys.values():
            keys.expires_at = 0
        aws.outcomes.clear()
        accepted = server.api.post(f"{sandbox.path}:suspend")
        wait_until(lambda: aws.outcomes["ExpiredToken"], "the worker to meet its expired keys")
        wait_until(lambda: "answered 503 ServiceUnavailable" in server.log(), "a warning")
        aws.identity = f"{provider}.replaced+token"
        token_file.write_text(aws.identity)
        aws.is_down = False
        server.api.wait(accepted)
        sandbox.act("wake")
        assert sandbox.read() == provider
    assert aws.outcomes.keys() == {None, "ExpiredToken"}
    assert not [keys for keys in aws.keys.values() if keys.secret in server.log()]
