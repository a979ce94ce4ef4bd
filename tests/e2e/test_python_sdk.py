"""The Python SDK in sdk/python, against a real daemon; and its retries, against a mock."""

import asyncio
import http.server
import io
import json
import re
import shutil
import sys
import sysconfig
import tarfile
import threading
import types
import uuid

import httpx
import pytest

import space_sandbox as sdk
from support import host, wait_until

SOURCE = host.ROOT / "sdk/python"


@pytest.fixture
def local(daemon, monkeypatch):
    """Only the state directory says where the daemon is."""
    monkeypatch.delenv("SPACE_API_URL", raising=False)
    monkeypatch.delenv("SPACE_API_TOKEN", raising=False)
    monkeypatch.setenv("SPACE_STATE_DIR", str(daemon.state_dir))


@pytest.fixture
def client(local):
    with sdk.Client() as opened:
        yield opened


@pytest.fixture
def box(client, sandbox):
    return client.sandbox(sandbox.id)


def test_commands(box):
    done = box.exec("cat; echo $A >&2; exit 2", stdin=b"\xff\0", env={"A": "é"})
    assert (done.stdout_bytes, done.stderr, done.exit_code) == (b"\xff\0", "é\n", 2)
    assert box.exec(["echo", "long"], max_output_bytes=2).truncated
    with pytest.raises(sdk.CommandError, match="timed out"):
        box.exec(["sleep", "1d"], timeout=0.1, check=True)
    with pytest.raises(sdk.NotFoundError, match="no-such-program"):
        box.stream(["no-such-program"])

    counting = box.stream(["seq", "30000"])
    first = next(iter(counting)).data
    assert (first + counting.wait().stdout_bytes).split() == [b"%d" % n for n in range(1, 30001)]

    echo = box.spawn(["cat"], stdin=True)
    echo.write("one")
    assert next(iter(echo)) == sdk.Output("stdout", b"one")
    echo.write("two", close=True)
    assert (echo.wait().stdout, box.process(echo.id).wait().stdout) == ("two", "onetwo")
    sleeper = box.spawn(["sleep", "1d"])
    sleeper.signal(15)
    assert sleeper.wait().exit_code == 143


def test_files(box):
    files, odd = box.files, "/tmp/sdk/a b&c#?é"
    files.write(odd, "one", mode=0o750)
    files.write(odd, io.BytesIO(b"two"), append=True)
    assert (files.read_text(odd), files.stat(odd).mode & 0o777) == ("onetwo", 0o750)
    files.download_tar("/tmp/sdk", archive := io.BytesIO())
    assert tarfile.is_tarfile(io.BytesIO(archive.getvalue()))
    files.upload_tar("/tmp/sdk/copy", archive.getvalue())
    files.rename(odd, "/tmp/sdk/plain")
    assert [each.name for each in files.list("/tmp/sdk", depth=2)] == ["copy", "a b&c#?é", "plain"]
    with pytest.raises(sdk.AccessError):
        files.read("/etc/shadow")
    assert files.as_user("root").read("/etc/shadow").startswith(b"root:")
    files.remove("/tmp/sdk", recursive=True)
    with pytest.raises(sdk.NotFoundError):
        files.read("/tmp/sdk/plain")


def test_asyncio_and_policies(local, api, cli):
    async def use():
        rules = {"allow": ["pip", "*.example.org:8443", "203.0.113.0/24", "a.example.com/v1"]}
        rules |= {"allow_read": ["b.example.com"], "allow_push": ["c.example.com/o/r:fix/*"]}
        async with await sdk.AsyncSandbox.create(**rules, deny=["203.0.113.9"]) as box:
            await box.files.write("note", io.BytesIO(b"hi"))
            one, two = await asyncio.gather(box.exec("cat note"), box.stream("cat note"))
            assert (one.stdout, [output.data async for output in two]) == ("hi", [b"hi"])
            with pytest.raises(TypeError, match="async with"), box:
                pass
            policy = await box.policy()
            words = [f"--{k.replace('_', '-')}={v}" for k, texts in rules.items() for v in texts]
            cli("update", "--reset-network", *words, "--deny=203.0.113.9", box.id)
            assert policy == await box.policy()
        return box.id

    assert api.request("GET", f"/v1/sandboxes/{asyncio.run(use())}").status == 404


def test_mistakes_are_named(client, box, monkeypatch, tmp_path):
    with pytest.raises(TypeError, match="denny"):
        client.create(denny=["a.example.com"])
    with pytest.raises(TypeError, match="list"):
        client.create(allow="pip")
    with pytest.raises(sdk.InvalidRequestError) as refusal:
        client.create(cpus=1000)
    assert refusal.value.details["field"] == "resources.vcpu"
    with pytest.raises(sdk.NotFoundError, match="absent"):
        client.create("absent")
    for select in (client.list, lambda labels: client.apply("pause", labels)):
        with pytest.raises(sdk.InvalidRequestError):
            select({})
    with pytest.raises(sdk.InvalidRequestError):
        client.volumes.get("..")
    with pytest.raises(sdk.AccessError, match="SPACE_API_TOKEN"):
        sdk.Client("http://127.0.0.1:1")
    with pytest.raises(sdk.UnavailableError, match=r"127\.0\.0\.1:1"):
        sdk.Client("http://127.0.0.1:1", "key").list()

    monkeypatch.delenv("SPACE_STATE_DIR")
    monkeypatch.setenv("SPACE_CONFIG", str(config := tmp_path / "space.conf"))
    for encoding in ("utf-8-sig", "utf-16"):
        config.write_text(f"State_Dir = {tmp_path}\r\n\r\n", encoding)
        with pytest.raises(sdk.UnavailableError, match=f"{tmp_path}/url is missing"):
            sdk.Client()


def test_a_retry_has_the_same_key_and_spares_what_has_none():
    keys = []

    class Flaky(http.server.BaseHTTPRequestHandler):
        """Hangs up, is then busy, and then answers."""

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["Idempotency-Key"])
            if len(keys) % 3 == 1:
                return
            busy = {"code": "rate_limited", "message": "slow down", "retryable": True}
            done = {"operation": {"completed_at": "now", "terminal_error": None, "result": {}}}
            self.send_response(429 if len(keys) == 2 else 202)
            self.end_headers()
            self.wfile.write(json.dumps(busy if len(keys) == 2 else done).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            box = sdk.Client(f"http://127.0.0.1:{server.server_port}", "key").sandbox("sbx_1")
            box.pause()
            assert keys == keys[:1] * 3
            with pytest.raises(sdk.UnavailableError):
                box.process("proc_1").write("once")
            assert len(keys) == 4
        finally:
            server.shutdown()


@pytest.mark.slow
def test_secrets_volumes_ports_and_templates(world, make_daemon):
    daemon = make_daemon(env=world.env)
    client, name, labels = sdk.Client(daemon.url, daemon.api.token), "api.example.com", {"a,": True}
    volume = client.volumes.create("data", size_mib=16)
    volume.files.write("in/index.html", "front page")
    assert [each.name for each in volume.files.list()] == ["in"]
    recipe = {"origin": {"from_template": {"base": "seed"}}, "steps": [{"run": {}}]}
    with pytest.raises(sdk.InvalidRequestError, match="command"):
        client.templates.build("app", recipe=recipe)
    log = []
    with pytest.raises(sdk.SpaceError, match="build has failed"):
        client.templates.build("app", dockerfile="FROM scratch\nCOPY a b", on_log=log.append)
    assert log

    rules = [sdk.SecretRule("TOKEN", name, 443, "/key", "x-key"), sdk.SecretRule("TOKEN", name)]
    options = {"allow": [name], "secrets": rules, "labels": labels}
    with volume, client.create(volumes={"/data": sdk.Mount("data", "in")}, **options) as box:
        client.secrets.add("TOKEN", "wide", [name])
        box.lend_secret("TOKEN", "lent", [name]).rotate("rotated")
        assert sorted(each.scope for each in client.secrets.list()) == ["organization", "sandbox"]
        box.exec(["curl", "-sS", f"https://{name}/", f"https://{name}/key"], check=True)
        usual, keyed = (seen.headers for seen in world.web.seen(name))
        assert (usual["Authorization"], keyed["X-Key"]) == ("Bearer rotated", "rotated")
        box.set_policy()
        assert box.exec(["curl", f"https://{name}/"]).exit_code != 0
        assert name in wait_until(box.denials, "the denial")[0]["what"]

        server = box.stream("python3 -u -m http.server 3000", cwd="/data")
        next(iter(server))
        url, headers = box.port_session(3000)
        assert (
            httpx.get(f"{url}/", headers=headers, trust_env=False, timeout=60).text == "front page"
        )
        assert box.preview(3000).startswith(box.publish_port(3000))
        box.close_port(3000)
        server.kill()

        waiting = box.stream("echo before; until [ -e go ]; do sleep 0.1; done; echo after")
        daemon.restart()
        box.files.write("go", "")
        assert waiting.wait().stdout == "before\nafter\n"

        assert client.apply("suspend", labels) == [each.id for each in client.list(labels)] != []
        with pytest.raises(sdk.ConflictError, match="suspended"):
            box.exec("true")
        reference = box.commit("app", memory=True)
    with client.create(reference, ttl=3600) as copy:
        assert copy.files.read("go") == b"" and copy.info().delete_at > copy.info().created_at
    client.templates.delete("app")
    assert [each.name for each in client.templates.list()] == ["seed"]
    assert client.volumes.list() == []


def test_a_silent_command_rides_out_outages_that_are_hours_apart(monkeypatch):
    clock, tries = [0.0], []
    end = {"exit_code": 5, "status": "exited", "timed_out": False, "oom_killed": False}
    end |= {"stdout": "", "stderr": "", "stdout_truncated": False, "stderr_truncated": False}

    def answer(_, request):
        if request.url.path.endswith(":attach"):
            return httpx.Response(200, json={"session_id": "s", "attach": {"token": "t"}})
        tries.append(request)
        clock[0] += 3600
        is_lost = len(tries) % 3 != 0
        if request.method == "GET":
            event = json.dumps(end | {"type": "process_exited"})
            return httpx.Response(200, text="" if is_lost else f"data: {event}\n\n")
        if is_lost:
            raise httpx.ReadError("reset")
        return httpx.Response(200, json=end)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    fake = types.SimpleNamespace(monotonic=lambda: clock[0], sleep=lambda _: None)
    for module in ("_connection", "_commands"):
        monkeypatch.setattr(f"space_sandbox.{module}.time", fake)
    box = sdk.Client("http://127.0.0.1:1", "key").sandbox("sbx_1")
    assert box.exec("sleep 3h").exit_code == box.process("proc_1").wait().exit_code == 5


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_example_runs_with_the_installed_package(daemon, api, tmp_path, way):
    """In a venv of its own, which borrows only httpx, since there is no index here."""
    pip = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check", "--no-cache-dir"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    repository, venv = tmp_path / "space", tmp_path / "venv"
    shutil.copytree(SOURCE, repository / "sdk/python", ignore=shutil.ignore_patterns("__pycache__"))
    if way == "wheel":
        host.run(*pip, "wheel", *offline, "-w", tmp_path, repository / "sdk/python")
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "The SDK"]):
            host.run(*git, *words)
        package = f"git+file://{repository}#subdirectory=sdk/python"
    host.run(sys.executable, "-m", "venv", "--without-pip", venv)
    (site,) = venv.glob("lib/*/site-packages")
    host.run(*pip, "install", *offline, "--no-compile", "--target", site, package)
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(repository)
    assert (site / "space_sandbox/py.typed").exists()

    def leftovers():
        return [[x["id"] for x in api.items(f"/v1/{kind}")] for kind in ("sandboxes", "snapshots")]

    before = leftovers()
    example = shutil.copy(host.ROOT / "examples/rollouts.py", tmp_path)
    python = ["env", f"SPACE_STATE_DIR={daemon.state_dir}", venv / "bin/python", "-IW", "error"]
    scores = host.run(*python, example).splitlines()
    assert scores == ["0.25  a - b", "0.25  a * b", "0.50  max(a, b)", "1.00  a + b"]
    assert leftovers() == before


@pytest.mark.slow
def test_the_manuals_examples_run(local, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"^```python\n(.*?)^```", (host.ROOT / "docs/python.md").read_text(), re.M | re.S
    )
    exec("\n".join(blocks), {"__name__": str(uuid.uuid4())})
    assert capsys.readouterr().out.split() == ["hi", "prepared", "1", "2", "3", "hi"]
