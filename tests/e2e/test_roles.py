"""What one host makes of a cluster's settings and verbs. test_cluster.py has the cluster."""

import json

import pytest

TOKEN = ["--join-token", "t" * 32]
KEYS = ["--s3-access-key", "a", "--s3-secret-key", "s"]
BUCKET = ["--role", "api", *TOKEN, "--s3-url", "http://127.0.0.1:1/unused"]
PROVIDER = ["--s3-credentials-url", "http://127.0.0.1:1"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--role", "both"], "must be api or worker"),
        (["--join", "127.0.0.1:7400"], "need a --role"),
        (["--role", "worker", "--join-token", "short"], "at least 32 characters"),
        (["--role", "worker", *TOKEN], "needs --join"),
        (["--role", "api", *TOKEN], "needs --s3-url"),
        (["--role", "api", *TOKEN, *KEYS, "--s3-url", "s3://bucket"], "https://HOST/BUCKET"),
        ([*BUCKET, "--s3-credentials", "guess"], "instance, container or web-identity"),
        ([*BUCKET, "--s3-credentials", "instance"], "needs --s3-credentials-url"),
        ([*BUCKET, *KEYS, "--s3-credentials", "instance"], "takes the place of"),
        ([*BUCKET, *PROVIDER, "--s3-credentials", "web-identity"], "needs --s3-role-arn"),
    ],
)
def test_a_role_says_what_it_lacks(cli, tmp_path, flags, cause):
    assert cause in cli("serve", "--state-dir", tmp_path, *flags, status=1).stderr


def test_one_host_is_one_node_that_cannot_drain(cli, sandbox):
    (node,) = json.loads(cli("node", "--json").stdout)
    assert node["state"] == "ready"
    assert node["sandbox_count"] >= 1
    assert node["memory"]["committed_mib"] >= 1024
    assert "not a cluster" in cli("node", "drain", node["node_id"], status=1).stderr
