"""Requests that Schemathesis makes from /openapi.json, valid and not: none may get a 5xx."""

import collections
import functools
import hashlib
import os
import random
import re
import uuid

import pytest

from support.builds import TEMPLATES, build
from support.description import Description
from support.host import TIMEOUT, wait_until
from support.secrets import HOST, store_secret

pytestmark = pytest.mark.long

SEED = int(os.environ.get("SPACE_TEST_SEED", 1))
BOUNDARY_CASES, RANDOM_CASES = 150, 40
# Each of these can start, stop or save a VM.
COSTLY = re.compile(r"^POST /v1/sandboxes(/{sandbox_id}:(?!set_timeout)\w+)?$")
COSTLY_ACCEPTED = 3
PORT, FILE = 8000, "/tmp/file"
# Good values for members whose rules the description does not state, so that what is made up for
# the others gets past the first check.
GOOD_MEMBERS = {
    "allowed_hosts": [HOST],
    "cwd": "/tmp",
    "new_path": FILE,
    "old_path": FILE,
    "origin": {"from_template": {"base": "absent"}},
    "path": FILE,
    "tag": "tag",
    "template": "seed",
    "timeout": "1h",
    "user": "root",
    "value": "a-secret-that-is-long-enough",
}
OPERATIONS = sorted(
    (
        f"{method.upper()} {path}"
        for path, item in Description().document["paths"].items()
        for method in item
        if method != "parameters"
    ),
    # What spoils the real things comes last, so that few have to be made.
    key=lambda name: (bool(COSTLY.match(name)), name.startswith("DELETE"), name),
)


class Things:
    """Real things, by the name of the parameter or member that takes them. Most are made anew for
    each operation, which may change or delete them."""

    def __init__(self, daemon):
        self.daemon, self.api = daemon, daemon.api
        self._sandbox, self._log_size = None, 0

    def sandbox(self):
        if (
            not self._sandbox
            or self.api.request("GET", self._sandbox.path).json.get("state") != "running"
        ):
            self.remove_sandboxes()
            self._sandbox = self.api.create()
        return self._sandbox

    def remove_sandboxes(self, but=None):
        for sandbox in self.daemon.sandboxes():
            if not but or sandbox.id != but.id:
                sandbox.delete()

    def tidy(self):
        """Returns what the daemon has logged since the last time."""
        self.remove_sandboxes(but=self._sandbox)
        log = self.daemon.log()
        fresh, self._log_size = log[self._log_size :], len(log)
        return fresh

    def _post(self, path, **fields):
        return self.api.post(self.sandbox().path + path, fields)

    def sandbox_id(self):
        return self.sandbox().id

    def process_id(self):
        return self._post("/commands", command=["sleep", "60"], detach=True)["process_id"]

    def session_id(self):
        return self.process_session()["id"]

    def process_session(self):
        return self._post("/process-sessions", command=["sleep", "60"])

    def snapshot_id(self):
        return self.sandbox().act("checkpoint", {"disk_only": True})["result"]["snapshot_id"]

    def operation_id(self):
        self.sandbox()
        return next(self.api.items("/v1/operations"))["id"]

    def credential_reference_id(self):
        return store_secret(self.api, uuid.uuid4().hex)["credential_reference_id"]

    def key_id(self):
        return self.api.post("/v1/api-keys", {"name": "target"})["id"]

    def organization_id(self):
        return self.api.post("/v1/organizations", {"name": uuid.uuid4().hex})["id"]

    def node_id(self):
        return (self.daemon.state_dir / "node-id").read_text().strip()

    @functools.cached_property
    def _built(self):
        folder = self.daemon.log_path.parent / "context"
        folder.mkdir()
        (folder / "Dockerfile").write_text("FROM seed\nENV A=b\n")
        return build(self.daemon, "target", folder)

    def name(self):
        self.api.request("POST", TEMPLATES, {"name": "target"})
        return "target"

    def job_id(self):
        return self._built["job_id"]

    def release_id(self):
        return self._built["release_id"]

    def sha256(self):
        self.api.put(f"/admin/api/v1/blobs/{hashlib.sha256(b'').hexdigest()}", body=b"")
        return hashlib.sha256(b"").hexdigest()

    def port(self):
        return PORT

    def proxy_session(self):
        """With a server behind it, since a port that nothing listens on is rightly a 502."""
        sandbox = self.sandbox()
        self._post("/commands", command=["python3", "-m", "http.server", str(PORT)], detach=True)
        connect = ["bash", "-c", f": </dev/tcp/127.0.0.1/{PORT}"]
        wait_until(lambda: sandbox.run(connect).exit_code == 0, "the guest's server")
        return self._post("/port-sessions", port=PORT, protocol="http")


@pytest.fixture(scope="module")
def things(world, make_module_daemon):
    """Made-up names of images reach only the mock resolver."""
    return Things(make_module_daemon("--max-sandboxes", 3, env=world.env))


@pytest.fixture(scope="module")
def schema(things):
    import schemathesis

    schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
    return schemathesis.openapi.from_dict(things.api.get("/openapi.json"))


def cases_of(schema, operation):
    """The edges of each constraint, and then random values."""
    import hypothesis
    from schemathesis import GenerationMode

    modes = list(GenerationMode)
    cases = list(
        schema.iter_coverage_cases(
            operation, generation_modes=modes, generation_config=schema.config.generation
        )
    )
    cases = [case for case in cases if case.method.upper() == operation.method.upper()]
    cases = random.Random(SEED).sample(cases, min(len(cases), BOUNDARY_CASES))

    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=RANDOM_CASES,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(
        hypothesis.strategies.one_of(operation.as_strategy(generation_mode=mode) for mode in modes)
    )
    def gather(case):
        cases.append(case)

    gather()
    return cases


class Sender:
    """Sends one operation's cases, mostly with real things in place of the made-up ones."""

    def __init__(self, things, name):
        self.api, self.random = things.api, random.Random(SEED)
        self.token = self.api.token
        self.real = {
            key: getattr(things, key)()
            for key in re.findall(r"{(\w+)}", name)
            if hasattr(things, key)
        }
        if " /v1/sessions/" in name:
            session = things.proxy_session() if "/proxy" in name else things.process_session()
            self.real["session_id"], self.token = session["id"], session["attach"]["token"]
        if name.endswith(":rollback"):
            self.real["snapshot_id"] = things.snapshot_id()
        self.members = GOOD_MEMBERS | self.real
        if name.endswith((":list", "/tar", "file-watch-sessions")):
            self.members["path"] = "/tmp"
        if name.endswith("/pools"):
            self.members["size"] = 0  # a pool's VMs cost more than all the rest
        if "/files" in name:
            things.sandbox().sh(f"rm -rf {FILE}; echo text > {FILE}; chmod 666 {FILE}")

    def _make_real(self, values, real):
        for key, value in list(values.items()) if isinstance(values, dict) else ():
            if key not in real:
                self._make_real(value, real)
            elif isinstance(value, type(real[key])) and self.random.random() < 0.8:
                values[key] = real[key]
                values.pop(f"{key}_base64", None)

    def send(self, case):
        """Returns the status, and for a 5xx, the whole exchange. A stream is left unread."""
        import requests

        self._make_real(case.path_parameters, self.real)
        for values in (case.query, case.body):
            self._make_real(values, self.members | {"name": f"n{self.random.getrandbits(32)}"})
        request = case.as_transport_kwargs(base_url=self.api.url)
        request["headers"]["Authorization"] = f"Bearer {self.token}"
        if self.random.random() < 0.9:
            request["headers"]["Idempotency-Key"] = str(uuid.uuid4())
        options = {"stream": True, "timeout": TIMEOUT, "allow_redirects": False}
        with requests.request(**request, **options) as response:
            if response.status_code < 500:
                return response.status_code, None
            sent = response.request
            return response.status_code, (
                f"{sent.method} {sent.url[:500]} {sent.headers} {(sent.body or b'')[:1000]!r}\n"
                f"  -> {response.status_code} {response.text[:500]}"
            )


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_request_gets_a_server_error(schema, things, name):
    method, path = name.split()
    sender = Sender(things, name)
    statuses, faults = collections.Counter(), []
    for case in cases_of(schema, schema[path][method]):
        status, fault = sender.send(case)
        statuses[status] += 1
        faults += [fault] if fault else []
        if COSTLY.match(name) and statuses[202] >= COSTLY_ACCEPTED:
            break
    print(name, dict(statuses))
    log = things.tidy()
    assert not faults, "\n".join(faults[:5])
    assert statuses.keys() - {401}
    # What was accepted can still fail later, or end a process that is then started again.
    assert not re.findall(r".*(?: error: | has ended \().*", log)
