"""`space ssh-config`, judged by what OpenSSH makes of the file."""

import shutil
import subprocess

import pytest

from support import host
from support.cli import Cli

OWN = """\
IdentityFile ~/.ssh/mine
ForwardAgent yes

Host blog.space  other
    User writer
Host *
    User me
    ProxyJump bastion
"""


@pytest.fixture
def config(tmp_path):
    return tmp_path / ".ssh/config"


def install(config, status=0):
    return Cli(HOME=str(config.parents[1]))("ssh-config", "--install", status=status)


def save(config, data):
    config.parent.mkdir()
    config.write_bytes(data)


def settings(config, name):
    lines = host.run("ssh", "-F", config, "-G", name).splitlines()
    return dict(line.split(" ", 1) for line in lines)


def test_a_new_file_is_private_and_has_what_is_printed(config):
    assert install(config).stdout == f"{config}\n"
    assert config.read_text() == Cli()("ssh-config").stdout
    assert [path.stat().st_mode & 0o777 for path in (config.parent, config)] == [0o700, 0o600]


@pytest.mark.parametrize(
    "saved",
    [OWN, OWN.replace("\n", "\r\n"), "\ufeff" + OWN, OWN.rstrip(), OWN.replace("Host ", "hOST=")],
    ids=["plain", "crlf", "bom", "no last newline", "other spelling"],
)
def test_other_hosts_keep_their_settings(config, saved):
    others = ("other", "blog.space", "git.example.space", "example.com")
    save(config, OWN.encode())
    before = [settings(config, name) for name in others]
    config.write_bytes(saved.encode())
    install(config)
    once = config.read_bytes()
    assert once.endswith(saved.removeprefix("\ufeff").encode())
    assert [settings(config, name) for name in others] == before
    ours = settings(config, "work.space")
    assert ours["proxycommand"] == f"'{host.SPACE}' ssh-proxy -- '%n'"
    assert (ours["user"], ours["forwardagent"], ours.get("proxyjump")) == ("_", "no", None)
    install(config)
    assert config.read_bytes() == once


def test_a_real_host_behind_an_alias_keeps_its_key_check(config):
    save(config, b"Host shop\n  HostName shop.space\nMatch final all\n")  # as Fedora's config ends
    before = settings(config, "shop")
    install(config)
    assert settings(config, "shop") == before


def test_a_name_with_a_quote_reaches_no_shell(config):
    install(config)
    # A new ssh refuses such a name as its argument, so an alias brings it in.
    alias = 'Host odd\n  HostName "a\'b.space"\nHost plain\n  HostName ab.space\nMatch final all\n'
    config.write_text(config.read_text() + alias)
    assert "proxycommand" in settings(config, "plain")
    assert "proxycommand" not in settings(config, "odd")


def test_an_entry_above_the_block_wins_and_stays_there(config):
    install(config)
    mine = "Host work.space\n  ForwardAgent yes\n"
    config.write_text(mine + config.read_text().replace(str(host.SPACE), "/moved/space"))
    install(config)
    assert config.read_text() == mine + Cli()("ssh-config").stdout
    assert settings(config, "work.space")["forwardagent"] == "yes"
    assert "ssh-proxy" in settings(config, "work.space")["proxycommand"]


def test_a_link_stays_one(config, tmp_path):
    kept = tmp_path / "dotfiles"
    kept.write_bytes(b"# caf\xe9\n")
    kept.chmod(0o644)
    config.parent.mkdir()
    config.symlink_to(kept)
    install(config)
    assert config.is_symlink() and kept.stat().st_mode & 0o777 == 0o644
    assert kept.read_bytes() == Cli()("ssh-config").stdout.encode() + b"# caf\xe9\n"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(OWN.encode("utf-16"), "UTF-16"), (b"# BEGIN space ssh-config\nHost x\n", "or neither")],
)
def test_a_file_that_makes_no_sense_is_left_alone(config, saved, cause):
    save(config, saved)
    assert cause in install(config, status=1).stderr
    assert config.read_bytes() == saved


def test_the_program_may_lie_anywhere(daemon, tmp_path):
    program = tmp_path / "it's 100% $odd/space"
    program.parent.mkdir()
    shutil.copy(host.SPACE, program)
    (tmp_path / "config").write_text(host.run(program, "ssh-config"))
    done = subprocess.run(
        ["ssh", "-F", tmp_path / "config", "absent.space"],
        env=host.environment(**daemon.cli.variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 255 and 'there is no sandbox "absent"' in done.stderr
