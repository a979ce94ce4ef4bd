"""A real PostgreSQL server: Debian's programs, with a folder and a port of its own."""

import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from support import host


class Postgres:
    """It listens on every address of the tests' namespace, and asks for a password."""

    def __init__(self, parent: str = "/run/space-tests", primary: "Postgres | None" = None) -> None:
        """With `primary`, which must be running, it is a standby of that."""
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-", dir=parent))
        self.password: str = primary.password if primary else secrets.token_hex(16)
        self.process: subprocess.Popen[bytes] | None = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (self.folder / "password").write_text(self.password)
        shutil.chown(self.folder, "postgres")
        if primary:
            copy = self._spawn("pg_basebackup", "-RN", "--checkpoint=fast", "-d", primary.url())
            assert copy.wait(host.TIMEOUT) == 0, self.log()
            return
        # This locale does not sort byte by byte, like that of most real databases.
        locale = ["--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US"]
        initdb = self._spawn("initdb", "-NAscram-sha-256", "--pwfile=password", *locale)
        assert initdb.wait(host.TIMEOUT) == 0, self.log()
        rules = "host all,replication all all scram-sha-256\n"
        (self.folder / "data/pg_hba.conf").write_text(rules)

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [self.programs / program, "-Ddata", *arguments],
                cwd=self.folder,
                env={},
                user="postgres",
                group="postgres",
                extra_groups=[],
                stdout=log,
                stderr=log,
            )

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def url(self, name: str = "postgres", address: str = "127.0.0.1") -> str:
        return f"postgresql://postgres:{self.password}@{address}:{self.port}/{name}"

    def start(self) -> Self:
        self.process = self._spawn("postgres", f"-p{self.port}", "-h0.0.0.0", "-k", "")
        host.wait_until(self._is_ready, "PostgreSQL to start")
        return self

    def _is_ready(self) -> bool:
        assert self.process
        assert self.process.poll() is None, self.log()
        ask = [str(self.programs / "pg_isready"), "-qd", self.url()]
        return subprocess.run(ask, check=False).returncode == 0

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGINT is a clean shutdown, and SIGQUIT a crash."""
        assert self.process
        self.process.send_signal(how)
        self.process.wait(host.TIMEOUT)

    def sql(self, url: str, statement: str) -> str:
        return host.run(self.programs / "psql", "-XAtq", "-c", statement, url).strip()

    def new_database(self, address: str = "127.0.0.1") -> dict[str, str]:
        """The environment of each replica of a new installation, which reach it at `address`."""
        name = f"space_{secrets.token_hex(4)}"
        self.sql(self.url(), f"CREATE DATABASE {name}")
        key, token = self.folder / f"{name}.key", self.folder / f"{name}.token"
        key.write_text(f"v1:{secrets.token_hex(32)}\n")
        token.write_text(f"e2b_{secrets.token_hex(24)}\n")
        return {
            "SPACE_DATABASE": self.url(name, address),
            "SPACE_MASTER_KEY_FILE": str(key),
            "SPACE_ADMIN_TOKEN_FILE": str(token),
        }

    def close(self) -> None:
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)
