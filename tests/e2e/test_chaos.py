"""The chaos lane: clients work on sandboxes, volumes and secrets while the daemon's processes, the
gateways and the file servers are killed at random. Nothing acknowledged may be lost or may leak.

SPACE_TEST_SEED picks the steps and the victims, and SPACE_TEST_KILLS says how many kills there are.
"""

import contextlib
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import pytest

from support import host, wait_until
from support.actor import Actor
from support.footprint import files_under
from support.secrets import HOST, injecting
from test_crashes import SEED, no_leaks

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(3600)]

KILLS = int(os.environ.get("SPACE_TEST_KILLS", "1000"))
MINUTES = float(os.environ.get("SPACE_TEST_MINUTES", "50"))
ACTORS = 4
VICTIMS = ("api", "worker", "dialer", "gateway", "share")
# No request meets more, so each can end however slow the host is.
KILLS_PER_REQUEST = 10
LONGEST_PAUSE = 0.3
SLOW_SECONDS = 15  # a longer wait is printed, as a lead for whoever reads a failure


class Tenant(Actor):
    """Its sandboxes also mount its volume, and send its secret."""

    def __init__(self, daemon, world, name):
        super().__init__(daemon, f"{SEED}.{name}")
        self.world, self.name = world, name
        self.answers = 0
        self.root = self.api.get("/v1/egress-ca")["certificate_pem"]
        self.operations = []
        self.files = []  # in the volume; each holds its own name
        self.values = [self.new_word()]  # of the secret, the present one last
        self.volume = self.make_volume(name)
        self.secret = self.make_secret()
        self.fields = {
            "volume_mounts": [{"volume": name, "path": "/data"}],
            "network_policy": injecting(name),
        }

    def new_word(self):
        return f"{self.random.getrandbits(96):024x}"

    def persist(self, what, attempt):
        began = time.monotonic()
        answer = super().persist(what, attempt)
        if (seconds := time.monotonic() - began) > SLOW_SECONDS:
            print(f"\n{self.name} waited {seconds:.0f} s for {what[-120:]}")
        self.answers += 1
        return answer

    def queue(self, method, path, body=None):
        self.operations.append(super().queue(method, path, body))
        return self.operations[-1]

    def remove(self, path):
        """A repeat, after an answer that was lost, finds it gone."""
        assert self.request("DELETE", path).status in (204, 404)
        assert self.request("GET", path).status == 404

    def make_volume(self, name, **fields):
        """One that a crash has left half made can only be removed."""
        path = f"/v1/volumes/{name}"
        while (made := self.request("POST", "/v1/volumes", {"name": name} | fields)).status != 201:
            assert made.status == 409, made.body
            self.remove(path)
        return path

    def make_secret(self):
        body = {"name": self.name, "value": self.values[-1], "allowed_hosts": [HOST]}
        made = self.request("POST", "/v1/credentials", body)
        assert made.status in (201, 409), made.body
        listed = self.request("GET", "/v1/credentials").json["data"]
        (own,) = (each for each in listed if each["name"] == self.name)
        return f"/v1/credentials/{own['credential_reference_id']}"

    def some_files(self):
        return self.files[-2:] + self.random.sample(self.files, min(len(self.files), 2))

    def check_volume(self, path, names):
        for name in names:
            found = self.request("GET", f"{path}/files/content?path={name}")
            assert (found.status, found.body) == (200, name.encode())

    def write_in_guest(self, sandbox):
        self.move(sandbox, "start")
        name = self.new_word()
        self.shell(sandbox, f"cd /data && printf {name} >{name}.$$ && mv {name}.$$ {name}")
        self.files.append(name)
        self.check_volume(self.volume, self.some_files())

    def write_by_api(self, sandbox):
        name = self.new_word()
        path = f"{self.volume}/files/content?path={name}"
        written = self.request("PUT", path, body=name.encode())
        assert written.status < 300, written.body
        self.files.append(name)
        self.move(sandbox, "start")
        names = self.some_files()
        assert self.shell(sandbox, f"cd /data && cat {' '.join(names)}") == "".join(names)

    def copy_volume(self, _):
        copy = self.make_volume(f"{self.name}-copy", source=self.name)
        self.check_volume(copy, self.some_files())
        self.remove(copy)

    def rotate_secret(self, _):
        self.values.append(self.new_word())
        rotated = self.request("POST", f"{self.secret}:rotate", {"value": self.values[-1]})
        assert rotated.status == 200, rotated.body

    def send_secret(self, sandbox):
        """A kill may break a connection, and a gateway keeps the last value for a moment."""
        self.move(sandbox, "start")

        def sends_the_present_value():
            target = f"/{self.name}/{time.monotonic_ns()}"
            # An emulated curl takes seconds to read the whole bundle of roots.
            curl = f"curl -sSm60 --cacert /tmp/root.$$ https://{HOST}{target}"
            said = self.shell(sandbox, f"echo '{self.root}' >/tmp/root.$$; {curl} 2>&1 || true")
            seen = [each for each in self.world.web.seen(HOST) if each.target == target]
            if not seen:
                print(f"\n{sandbox.id} could not send: {said}")
            return seen and seen[0].headers["Authorization"] == self.values[-1]

        wait_until(sends_the_present_value, f"{sandbox.id} to send its secret")

    def play(self, is_over):
        own = [self.write_in_guest, self.write_by_api] * 2
        own += [self.copy_volume, self.rotate_secret, self.send_secret]
        while not is_over.is_set():
            if self.sandboxes and self.random.random() < 0.5:
                self.random.choice(own)(self.random.choice(self.sandboxes))
            else:
                self.random_step(may_boot=False)

    def check_and_remove_all(self):
        self.send_secret(self.random.choice(self.sandboxes or [self.create()]))
        super().check_and_remove_all()
        self.check_volume(self.volume, self.files)
        self.remove(self.volume)
        self.remove(self.secret)
        for seen in self.world.web.seen(HOST):
            if seen.target.startswith(f"/{self.name}/"):
                assert seen.headers["Authorization"] in self.values


def candidates(daemon, kind):
    """Only what this test's own daemon has started."""
    if kind in ("gateway", "share"):
        return [process for process in daemon.jailed() if f"-{kind}" in process.cgroups]
    return [process for process in daemon.children() if process.name == f"space-{kind}"]


def kill_at_random(daemon, tenants, plays):
    """Until there have been enough kills, or a tenant has failed. Returns them by kind."""
    chance, kills = random.Random(SEED), Counter()
    deadline = time.monotonic() + 60 * MINUTES
    marks = {}  # for each tenant: its count of answers, and of kills when that last rose
    while (
        kills.total() < KILLS
        and not wait(plays, chance.uniform(0, LONGEST_PAUSE), FIRST_EXCEPTION).done
    ):
        if time.monotonic() > deadline:
            break
        for tenant in tenants:
            if marks.get(tenant, [None])[0] != tenant.answers:
                marks[tenant] = (tenant.answers, kills.total())
        if kills.total() - min(mark for _, mark in marks.values()) >= KILLS_PER_REQUEST:
            continue
        kind = chance.choice(VICTIMS)
        if found := candidates(daemon, kind):
            with contextlib.suppress(ProcessLookupError):
                os.kill(chance.choice(found).pid, signal.SIGKILL)
                kills[kind] += 1
    return kills


def test_nothing_acknowledged_is_lost_and_nothing_leaks(make_daemon, world):
    daemon = make_daemon(env=world.env)
    Tenant(daemon, world, "first").check_and_remove_all()  # which makes what all others share
    with no_leaks(daemon), ThreadPoolExecutor(ACTORS) as pool:
        tenants = [Tenant(daemon, world, f"tenant{index}") for index in range(ACTORS)]
        is_over, began = threading.Event(), time.monotonic()
        plays = [pool.submit(tenant.play, is_over) for tenant in tenants]
        try:
            kills = kill_at_random(daemon, tenants, plays)
        finally:
            is_over.set()
        operations = {each for tenant in tenants for each in tenant.operations}
        print(f"\n{kills.total()} kills in {time.monotonic() - began:.0f} s: {dict(kills)}")
        print(f"{len(operations)} operations, {sum(len(t.files) for t in tenants)} files")
        for finished in plays:
            finished.result()
        list(pool.map(Tenant.check_and_remove_all, tenants))
    assert kills.keys() == set(VICTIMS)

    api = daemon.api
    assert api.get("/v1/volumes")["data"] == api.get("/v1/credentials")["data"] == []
    calls = api.items("/v1/audit?kind=call&limit=1000")
    assert operations <= {call.get("operation_id") for call in calls}
    daemon.cli("audit", "verify")
    own = {daemon.process.pid, *(child.pid for child in daemon.children())}
    assert not [p for p in host.processes() if p.name.startswith("space") and p.pid not in own]
    daemon.restart()  # or the last spools would stay for up to a minute
    wait_until(lambda: not list(files_under(daemon.state_dir / "run/spool")), "the spools to go")
    in_the_clear = daemon.log().encode() + daemon.stored()
    assert not [value for t in tenants for value in t.values if value.encode() in in_the_clear]
    assert kills.total() == KILLS, f"all is well, but {MINUTES:g} minutes were too few"
