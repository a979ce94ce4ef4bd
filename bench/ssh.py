"""SSH beside `space exec` and `space cp`. Usage: scripts/bench ssh [ROUNDS]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import rig
from support import host

SIZE_MIB = 16


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 10
    samples = rig.new_samples()
    with (
        rig.running_daemon() as daemon,
        daemon.api.create(name="box"),
        tempfile.TemporaryDirectory() as folder,
    ):
        config, file = Path(folder, "config"), Path(folder, "file")
        config.write_text(daemon.cli("ssh-config").stdout)
        file.write_bytes(os.urandom(SIZE_MIB << 20))
        ssh: list[str | Path] = ["ssh", "-F", config]
        scp: list[str | Path] = ["scp", "-sqF", config]
        cases: dict[str, list[str | Path]] = {
            "a command, ssh": [*ssh, "box.space", "true"],
            "a command, space exec": [host.SPACE, "exec", "box", "bash", "-c", "true"],
            f"{SIZE_MIB} MiB in, scp": [*scp, file, "box.space:/tmp/file"],
            f"{SIZE_MIB} MiB in, space cp": [host.SPACE, "cp", file, "box:/tmp/file"],
            f"{SIZE_MIB} MiB out, scp": [*scp, "box.space:/tmp/file", file],
            f"{SIZE_MIB} MiB out, space cp": [host.SPACE, "cp", "box:/tmp/file", file],
        }
        variables = host.environment(**daemon.cli.variables)
        for kept in [rig.new_samples(), *[samples] * rounds]:
            for name, command in cases.items():
                rig.rest()
                with rig.timed(kept, name):
                    subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, check=True)
    rig.print_samples(samples)


if __name__ == "__main__":
    main()
