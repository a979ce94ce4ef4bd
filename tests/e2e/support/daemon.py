"""A real `space serve`, with a state directory of its own."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import ClassVar, Self

from support import host, sanitizer, store
from support.api import Api, Sandbox
from support.cli import Cli


class Daemon:
    """`flags` and `env` may be changed between starts. The address stays the same."""

    live: ClassVar[list["Daemon"]] = []

    def __init__(self, folder: Path, state_dir: Path, flags: list[str], env: dict[str, str]):
        self.state_dir = state_dir
        self.flags = flags
        self.launcher: list[str] = []
        # Warm VMs cost more CPU than they save here. A flag overrides this.
        self.env = {"SPACE_WARM_MEMORY_PERCENT": "0"} | env
        self.log_path = folder / "daemon.log"
        self.api = Api("http://127.0.0.1:0", None)
        self.cli = Cli(SPACE_STATE_DIR=str(state_dir))
        self.process: subprocess.Popen[bytes] | None = None
        self._crash_file = folder / "crash-point"
        self._crash_file.touch()
        self.log_path.touch()
        self.logs = sanitizer.LogWatch(
            lambda: [self.log_path, *(self.sandbox_logs() if host.SANITIZED else [])]
        )
        if host.SANITIZED:
            self.logs.follow()
        Daemon.live.append(self)

    @property
    def url(self) -> str:
        return self.api.url

    @property
    def instance(self) -> str:
        return (self.state_dir / "instance").read_text().strip()

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def stored(self) -> bytes:
        """All that its database holds."""
        if url := self.env.get("SPACE_DATABASE"):
            return host.run("pg_dump", url).encode()
        return b"".join(file.read_bytes() for file in self.state_dir.glob("api/space.db*"))

    def sandbox_logs(self) -> list[Path]:
        patterns = ("*.log", "pool/sandboxes/*/*.log", "pool/sandboxes/*/*/*.log")
        return [path for pattern in patterns for path in self.state_dir.glob(pattern)]

    def start(self) -> Self:
        """Returns once /readyz answers 200."""
        self.launch()
        self.wait_ready()
        return self

    def launch(self) -> None:
        assert not self.running
        (self.state_dir / "url").unlink(missing_ok=True)
        serve = ["serve", "--state-dir", str(self.state_dir), *store.runtime_flags()]
        listen = ["--listen", self.url.partition("//")[2]]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.launcher, host.SPACE, *serve, *listen, *self.flags],
                env=host.environment(SPACE_CRASH_FILE=str(self._crash_file), **self.env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_ready(self) -> None:
        host.wait_until(self._is_ready, "the daemon to be ready")
        self.api.token = (self.state_dir / "admin.token").read_text().strip()
        self.cli.variables |= {"SPACE_API_URL": self.url, "SPACE_API_TOKEN": self.api.token}

    def _is_ready(self) -> bool:
        assert self.running, f"the daemon has ended:\n{self.log()[-4000:]}"
        try:
            self.api.url = (self.state_dir / "url").read_text().strip()
            return self.api.request("GET", "/readyz").status == 200
        except (FileNotFoundError, ConnectionError):
            return False

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Signals the supervisor and returns its exit status. SIGTERM leaves sandboxes running."""
        assert self.process
        self.process.send_signal(how)
        return self.process.wait(host.TIMEOUT)

    def kill(self) -> None:
        """kill -9 of the supervisor and its children. Sandboxes keep running."""
        assert self.process
        self.process.send_signal(signal.SIGSTOP)
        # Not by name: one that has just been started has none yet.
        children = [p for p in host.processes() if p.parent == self.process.pid]
        _kill(children)
        self.stop(signal.SIGKILL)
        pids = {child.pid for child in children}
        host.wait_until(lambda: not pids & {p.pid for p in host.processes()}, "the daemon to die")

    def restart(self) -> None:
        if self.running:
            self.stop()
        self.start()

    def children(self) -> list[host.Process]:
        assert self.process
        roles = ("space-worker", "space-api", "space-dialer", "space-link")
        return [p for p in host.processes() if p.parent == self.process.pid and p.name in roles]

    def child(self, role: str) -> host.Process:
        """The worker, api or dialer."""
        name = f"space-{role}"
        return host.wait_until(lambda: [p for p in self.children() if p.name == name], name)[0]

    def crash_at(self, point: str) -> None:
        """Makes the next process that reaches crash_point(point) die there."""
        self._crash_file.write_text(point)

    def has_crashed(self) -> bool:
        return not self._crash_file.read_text()

    def wait_for_crash(self) -> None:
        host.wait_until(self.has_crashed, "the crash point")

    def vm_of(self, sandbox_id: str) -> str | None:
        """The name of the sandbox's cgroup, which its gateway's has with "-gateway" added."""
        try:
            record = self.state_dir / "pool/sandboxes" / sandbox_id / "record.json"
            return json.loads(record.read_text()).get("vm")
        except FileNotFoundError:
            return None

    def jailed(self, sandbox_id: str | None = None) -> list[host.Process]:
        """The VMMs, gateways and file servers of one sandbox, or of all."""
        inside = f"/space/{self.instance}/{self.vm_of(sandbox_id) if sandbox_id else ''}"
        return [process for process in host.processes() if inside in process.cgroups]

    def vmm(self, sandbox_id: str) -> host.Process:
        (vmm,) = (
            p
            for p in self.jailed(sandbox_id)
            if not any(kind in p.cgroups for kind in ("-gateway", "-share"))
        )
        return vmm

    def gateway(self, sandbox_id: str) -> host.Process:
        (gateway,) = (p for p in self.jailed(sandbox_id) if "-gateway" in p.cgroups)
        return gateway

    def traces_of(self, name: str) -> list[object]:
        """The processes, cgroups, mounts and files that a sandbox id or a VM has on the host."""
        paths = [
            *host.cgroups_of(self.instance),
            *host.mounts_under(self.state_dir),
            *self.state_dir.glob("pool/sandboxes/*"),
        ]
        running = [process for process in self.jailed() if name in process.cgroups]
        return [*running, *(path for path in paths if name in str(path))]

    def sandboxes(self) -> list[Sandbox]:
        return [Sandbox(self.api, item["id"]) for item in self.api.items("/v1/sandboxes")]

    def close(self) -> None:
        """Stops it, runs `space reset`, and fails if that leaves anything behind."""
        Daemon.live.remove(self)
        with contextlib.ExitStack() as always:
            always.callback(self._reset)
            always.callback(self.logs.close)
            always.callback(self.logs.check)
            if self.running:
                assert self.stop() == 0, f"the daemon did not stop cleanly:\n{self.log()[-4000:]}"

    def _reset(self) -> None:
        if not (self.state_dir / "instance").exists():
            return
        instance = self.instance
        self.cli("reset", "--state-dir", self.state_dir, "--yes")
        left = [
            *(p for p in host.processes() if f"/space/{instance}/" in p.cgroups),
            *host.cgroups_of(instance),
            *host.mounts_under(self.state_dir),
            *self.state_dir.glob("*"),
        ]
        assert not left, f"space reset left {left}"
        host.wait_until(lambda: not host.loop_devices_under(self.state_dir), "loop devices to go")


def _kill(processes: list[host.Process]) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
