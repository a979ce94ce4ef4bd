"""What is particular to PostgreSQL. test_replicas.py has several apis on one database."""

import itertools
import json
import re
import signal
import subprocess
import time

import pytest

from support import BUILD, Sandbox, host
from support.secrets import as_user

pytestmark = pytest.mark.postgres


def test_the_stores_unit_tests(postgres):
    env = host.environment(SPACE_TEST_DATABASE=postgres.new_database()["SPACE_DATABASE"])
    subprocess.run([BUILD / "tests/unit/test_store"], env=env, check=True, timeout=host.TIMEOUT)


def expanded_sources():
    """Those with SQL, after the preprocessor. SQL() and its kin are not defined, and so stay."""
    headers = "".join(path.read_text() for path in (host.ROOT / "src/control").glob("**/*.h"))
    shared = "".join(re.findall(r"^#define (?:.*\\\n)*.*\n", headers, re.M))
    for path in sorted((host.ROOT / "src").glob("[ac]*/**/*.c")):
        source = re.sub(r"^#include .*", "", path.read_text(), flags=re.M)
        if re.search(r"\bSQL\(", source):
            command = ["cc", "-E", "-P", "-w", "-"]
            yield subprocess.check_output(command, input=shared + source, text=True)


def test_every_statement_in_the_source_is_valid(daemon, postgres):
    """Those that no other test of this lane reaches, too."""
    literal = r'"(?:[^"\\]|\\.)*"'
    script = []
    for source in expanded_sources():
        for call in re.split(r"\bSQL\(", source)[1:]:
            text = re.match(rf"(?:\s*{literal})+(?=\s*[,)])", call)
            assert text, f"not a literal: {call[:200]}"
            statement = "".join(map(json.loads, re.findall(literal, text[0])))
            count = max(map(int, re.findall(r"\$(\d+)", statement)), default=0)
            kinds = re.findall(r"\bSQL_(TEXT|INT|JSON)\(", call)[:count]
            assert len(kinds) == count, statement
            types = ", ".join("bigint" if kind == "INT" else "text" for kind in kinds)
            script.append(f"PREPARE s{len(script)} {f'({types})' if types else ''} AS {statement};")
    assert len(script) > 150
    done = subprocess.run(
        [postgres.programs / "psql", "-Xqb", daemon.env["SPACE_DATABASE"]],
        input="\n".join(script),
        capture_output=True,
        text=True,
        check=True,
    )
    assert not done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT])
def test_a_restart_of_the_database_loses_nothing(daemon, api, sandbox, postgres, how):
    process = daemon.child("api").pid
    with sandbox.start("until [ -e /tmp/go ]; do sleep .1; done; rm /tmp/go") as stream:
        stream.until("process_started")
        accepted = api.patch(sandbox.path, {"metadata": {"before": how.name}})
        postgres.stop(how)
        try:
            assert api.request("GET", sandbox.path).status == 503
            assert api.request("GET", "/readyz").status == 503
            assert api.request("GET", "/healthz").status == 200
        finally:
            postgres.start()
        api.wait(accepted)
        assert sandbox.get()["metadata"] == {"before": how.name}
        assert sandbox.run("touch /tmp/go").exit_code == 0
        assert stream.until("process_exited").data["exit_code"] == 0
    assert daemon.child("api").pid == process
    assert postgres.password not in daemon.log()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"SPACE_DATABASE": "mysql://user:hunter2@here/space"}, "postgresql://"),
        ({"SPACE_DATABASE": "postgresql://user:hunter2@[here/space"}, "postgresql://"),
        ({"SPACE_MASTER_KEY_FILE": None}, "--master-key-file"),
        ({"SPACE_ADMIN_TOKEN_FILE": None}, "--admin-token-file"),
        ({"SPACE_ADMIN_TOKEN_FILE": "/dev/null"}, "32 hex digits"),
    ],
)
def test_bad_settings_name_their_cause(make_daemon, change, cause):
    daemon = make_daemon(start=False)
    daemon.env = {name: value for name, value in (daemon.env | change).items() if value}
    with pytest.raises(AssertionError, match=cause):
        daemon.start()
    assert "hunter2" not in daemon.log()


def test_a_replica_with_another_master_key_does_not_start(daemon, make_daemon):
    with pytest.raises(AssertionError, match="needs the master key"):
        make_daemon(env={"SPACE_DATABASE": daemon.env["SPACE_DATABASE"]})
    daemon.api.get("/v1/sandboxes")


def test_replicas_share_an_organizations_request_rate(make_daemon, postgres):
    env = postgres.new_database() | {"SPACE_JOIN_TOKEN": "0" * 32}
    env |= {"SPACE_S3_URL": "http://127.0.0.1:1/unused"}
    env |= {"SPACE_S3_ACCESS_KEY": "unused", "SPACE_S3_SECRET_KEY": "unused"}
    flags = ("--role", "api", "--cluster-listen", "127.0.0.1:0")
    apis = [make_daemon(*flags, env=env).api for _ in range(2)]
    apis[0].post("/v1/organizations", {"name": "slow", "requests_per_second": 1})
    token = as_user(apis[0], organization="slow").token
    clients = itertools.cycle(api.with_token(token) for api in apis)

    def ask_the_next():
        """Each replica by itself gets less than a request a second, however slowly this runs."""
        time.sleep(0.55)
        return next(clients).request("GET", "/v1/volumes").status

    host.wait_until(lambda: ask_the_next() == 429, "one replica to count the other's requests")
    host.wait_until(lambda: ask_the_next() == 200, "the debt to be paid")


def test_migrate_moves_everything(daemon, make_daemon):
    own = make_daemon(start=False)
    shared = {name: own.env.pop(name) for name in list(own.env) if "FILE" in name}
    url = own.env.pop("SPACE_DATABASE")
    own.start()
    sandbox = own.api.create(env={"SEALED": "kept"}, metadata={"é": "'\"\\"})
    member = own.api.post("/v1/api-keys", {"name": "member"})["token"]
    before = sandbox.get()
    assert "stop the daemon" in own.cli("migrate", "--database", url, status=1).stderr
    own.stop()

    shared["SPACE_DATABASE"] = url
    shared["SPACE_MASTER_KEY_FILE"] = str(own.state_dir / "api/master.key")
    shared["SPACE_ADMIN_TOKEN_FILE"] = str(own.state_dir / "admin.token")
    local, own.env = own.env, own.env | shared
    with pytest.raises(AssertionError, match="space migrate"):
        own.start()
    used = daemon.env["SPACE_DATABASE"]
    assert "in use already" in own.cli("migrate", "--database", used, status=1).stderr
    own.cli("migrate", "--database", url)
    own.start()
    sandbox = Sandbox(own.api.with_token(member), sandbox.id)
    assert sandbox.get() == before
    assert sandbox.sh("echo $SEALED") == "kept"
    own.cli("audit", "verify")

    own.stop()
    own.env = local
    with pytest.raises(AssertionError, match="has moved to PostgreSQL"):
        own.start()
