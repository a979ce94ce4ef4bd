"""What `meson install` puts in place. tests/package has the .deb on clean systems."""

import re
import subprocess

import pytest

from support import BUILD, ROOT, SPACE, Cli, host


def install(folder):
    host.run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder)
    return folder / "usr/local"


def test_an_install_has_every_part_and_keeps_the_settings(tmp_path):
    prefix = install(tmp_path)
    assert (prefix / "bin/space").samefile(prefix / "libexec/space/space")
    assert host.run(prefix / "libexec/space/space", "--version").startswith("space ")
    unit = (prefix / "lib/systemd/system/space.service").read_text()
    assert "ExecStart=/usr/local/bin/space serve\n" in unit

    page = (prefix / "share/man/man1/space.1").read_text().replace(r"\-", "-").replace(r"\&", "")
    verbs = re.findall(r"^  (\w\S*) ", Cli()("--help").stdout, re.MULTILINE)
    assert re.findall(r"^\.SS space (\S+)", page, re.MULTILINE) == verbs
    assert "--state-dir" in page

    config = tmp_path / "etc/space/space.conf"
    config.write_text("listen = 127.0.0.1:1\n")
    install(tmp_path)
    assert config.read_text() == "listen = 127.0.0.1:1\n"


def test_every_example_in_the_config_file_is_valid(tmp_path):
    config = tmp_path / "space.conf"
    config.write_text(re.sub(r"(?m)^# (\S+ = )", r"\1", (ROOT / "deploy/space.conf").read_text()))
    assert Cli()("doctor", "--config", config, status=None).stderr == ""


def test_the_portable_archive_has_what_the_daemon_runs():
    """Apart from what any host has, and what makes the guests that the archive brings."""
    others = {"sh", "env", "ldd"}
    listed = (ROOT / "scripts/packages/portable.files").read_text().split()
    folders = ["worker", "control", "api", "cluster", "gateway", "cli/daemon"]
    source = "".join(
        path.read_text() for name in folders for path in ROOT.glob(f"src/{name}/**/*.c")
    )
    needed = set(re.findall(r'tool_(?:run\(\s*ARGV|find)\("([^"]+)"', source))
    assert "nft" in needed and needed - others <= set(listed)


@pytest.fixture
def complete(cli):
    def run(*words):
        script = (
            'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _space "$1" "${@: -1}";'
            'printf "%s\\n" "${COMPREPLY[@]}"'
        )
        argv = ["bash", "-c", script, ROOT / "deploy/completions/space.bash", SPACE, *words]
        return subprocess.check_output(
            argv, env=host.environment(**cli.variables), text=True
        ).split()

    return run


def test_bash_completes_verbs_options_and_sandboxes(complete, sandbox):
    assert complete("doct") == ["doctor"]
    assert complete("exec", "--work") == ["--workdir"]
    assert complete("serve", "--state") == ["--state-dir"]
    assert sandbox.id in complete("exec", "sbx_")
    assert complete("exec", sandbox.id, "--", "sbx_") == []


def test_the_cli_starts_without_the_heavy_libraries():
    needed = host.run("readelf", "--dynamic", SPACE)
    assert "libglib" in needed
    assert not [
        name for name in ("ssl", "crypto", "archive", "curl", "pq") if f"lib{name}" in needed
    ]
