"""A client that keeps a model of what it has been promised, and carries on through crashes."""

import http.client
import os
import random
import signal
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from support.api import Api, Response, Result, Sandbox
from support.daemon import Daemon
from support.host import wait_until

T = TypeVar("T")
MAX_SANDBOXES = 2
MAX_SNAPSHOTS = 2
# For each action: the states that it may start from, and where it leads.
TRANSITIONS = {
    "pause": ({"running", "paused"}, "paused"),
    "suspend": ({"running", "paused", "suspended"}, "suspended"),
    "wake": ({"running", "paused", "suspended"}, "running"),
    "start": ({"running", "paused", "suspended", "stopped"}, "running"),
    "stop": ({"running", "paused", "suspended", "stopped"}, "stopped"),
}


@dataclass
class Model:
    """A sandbox or a snapshot of one. A note is "" where there is none."""

    id: str
    state: str = "running"
    memory: str = ""
    disk: str = ""
    owner: str = ""


class Actor:
    """Has sandboxes of its own. Each step asserts that the outcome is the model's: a crash may
    delay an operation, but gives it no reason to fail."""

    def __init__(self, daemon: Daemon, seed: int | str) -> None:
        self.daemon = daemon
        self.api: Api = daemon.api
        self.random = random.Random(seed)
        self.sandboxes: list[Model] = []
        self.snapshots: list[Model] = []
        self.fields: dict[str, Any] = {}  # of each create

    def persist(self, what: str, attempt: Callable[[], T | None]) -> T:
        def guarded() -> T | None:
            try:
                return attempt()
            except (OSError, http.client.HTTPException):
                return None

        return wait_until(guarded, what)

    def request(self, method: str, path: str, json: Any = None, **options: Any) -> Response:
        """Repeats it with one key until there is an answer."""
        headers: dict[str, str | None] = {"Idempotency-Key": str(uuid.uuid4())}

        def attempt() -> Response | None:
            response = self.api.request(method, path, json, headers=headers, **options)
            return response if response.status != 503 else None

        return self.persist(f"{method} {path}", attempt)

    def queue(self, method: str, path: str, body: Any = None) -> str:
        response = self.request(method, f"/v1/sandboxes{path}", body)
        assert response.status == 202, response.body
        return str(response.json["operation_id"])

    def finish(self, operation_id: str, expected: str = "succeeded") -> Any:
        def ended() -> Any:
            path = f"/v1/operations/{operation_id}"
            operation = self.api.get(path, headers={"Prefer": "wait=10"})
            return operation if operation["completed_at"] else None

        operation = self.persist(operation_id, ended)
        assert operation["state"] == expected, (operation["kind"], operation["terminal_error"])
        return operation["result"]

    def act(self, sandbox: Model, action: str, body: Any = None) -> Any:
        return self.finish(self.queue("POST", f"/{sandbox.id}:{action}", body))

    def shell(self, sandbox: Model, script: str) -> str:
        """`script` must be safe to run again, even while its first run goes on."""

        def attempt() -> Result | None:
            try:
                return Sandbox(self.api, sandbox.id).run(script, user="root")
            except AssertionError as error:
                if any(sign in str(error) for sign in (": 503 ", "ended with no exit")):
                    return None
                raise

        result = self.persist(script, attempt)
        assert result.exit_code == 0, result
        return result.text

    def check(self, sandbox: Model) -> None:
        assert self.request("GET", f"/v1/sandboxes/{sandbox.id}").json["state"] == sandbox.state
        if sandbox.state == "running":
            notes = self.shell(sandbox, 'echo "$(cat /dev/shm/note),$(cat /root/note)"')
            assert notes == f"{sandbox.memory},{sandbox.disk}", sandbox

    def write(self, sandbox: Model) -> None:
        self.move(sandbox, "start")
        sandbox.memory = sandbox.disk = f"{self.random.getrandbits(32):08x}"
        # A rename is whole, whatever another run does meanwhile.
        put = f"echo {sandbox.disk} > $d/$$; mv $d/$$ $d/note"
        self.shell(sandbox, f"for d in /dev/shm /root; do {put}; done; sync")

    def move(self, sandbox: Model, *actions: str) -> None:
        """Queues all the actions before it waits for the first."""
        operations = [self.queue("POST", f"/{sandbox.id}:{action}") for action in actions]
        for action, operation in zip(actions, operations, strict=True):
            sources, target = TRANSITIONS[action]
            fits = sandbox.state in sources
            self.finish(operation, "succeeded" if fits else "failed")
            if fits:
                sandbox.state = target
            if sandbox.state == "stopped":
                sandbox.memory = ""

    def shuffle(self, sandbox: Model) -> None:
        self.move(sandbox, *self.random.choices(["pause", "suspend", "wake"], k=3))

    def stop(self, sandbox: Model) -> None:
        self.move(sandbox, "stop")

    def kill_vmm(self, sandbox: Model) -> None:
        self.move(sandbox, "start")
        os.kill(self.daemon.vmm(sandbox.id).pid, signal.SIGKILL)
        path = f"/v1/sandboxes/{sandbox.id}"
        wait_until(lambda: self.request("GET", path).json["state"] == "stopped", "it to be stopped")
        sandbox.state, sandbox.memory = "stopped", ""

    def add(self, sandbox_id: str, origin: Model) -> Model:
        if len(self.sandboxes) == MAX_SANDBOXES:
            self.delete(self.sandboxes[0])
        self.sandboxes.append(replace(origin, id=sandbox_id, state="running"))
        self.check(self.sandboxes[-1])
        return self.sandboxes[-1]

    def create(self, origin: Model | None = None) -> Model:
        origin = origin or Model("seed")
        created = self.finish(self.queue("POST", "", {"template": origin.id} | self.fields))
        return self.add(created["sandbox_id"], origin)

    def clone(self, sandbox: Model) -> None:
        self.create(self.random.choice(self.snapshots or [self.checkpoint(sandbox)]))

    def fork(self, sandbox: Model) -> None:
        (child,) = self.act(sandbox, "fork")["results"]
        self.add(child["sandbox_id"], sandbox)

    def delete(self, sandbox: Model) -> None:
        self.finish(self.queue("DELETE", f"/{sandbox.id}"))
        self.sandboxes.remove(sandbox)
        assert self.request("GET", f"/v1/sandboxes/{sandbox.id}").status == 404

    def checkpoint(self, sandbox: Model) -> Model:
        if len(self.snapshots) == MAX_SNAPSHOTS:
            self.forget(self.snapshots[0])
        snapshot_id = self.act(sandbox, "checkpoint")["snapshot_id"]
        self.snapshots.append(replace(sandbox, id=snapshot_id, owner=sandbox.id))
        return self.snapshots[-1]

    def forget(self, snapshot: Model) -> None:
        # A repeat, after an answer that was lost, finds it gone.
        assert self.request("DELETE", f"/v1/snapshots/{snapshot.id}").status in (204, 404)
        self.snapshots.remove(snapshot)

    def roll_back(self, sandbox: Model) -> None:
        own = [snapshot for snapshot in self.snapshots if snapshot.owner == sandbox.id]
        snapshot = self.random.choice(own or [self.checkpoint(sandbox)])
        self.act(sandbox, "rollback", {"snapshot_name": snapshot.id, "auto_restart": True})
        sandbox.state, sandbox.memory, sandbox.disk = "running", snapshot.memory, snapshot.disk

    def random_step(self, may_boot: bool) -> None:
        steps: list[Callable[[Model], object]] = [self.write, self.shuffle] * 3
        steps += [self.checkpoint, self.roll_back, self.clone, self.fork, self.delete]
        steps += [self.stop, self.kill_vmm] * may_boot
        sandbox = self.random.choice(self.sandboxes or [self.create()])
        self.random.choice(steps)(sandbox)
        if sandbox in self.sandboxes:
            self.check(sandbox)

    def check_and_remove_all(self) -> None:
        for sandbox in list(self.sandboxes):
            self.move(sandbox, "start")
            self.check(sandbox)
            self.delete(sandbox)
        for snapshot in list(self.snapshots):
            self.delete(self.create(snapshot))
            self.forget(snapshot)
