"""What a process finds around it, however it was started: variables, PATH, locale and /run."""

import shutil
from pathlib import Path

import pytest

from support import mirrors
from support.builds import Disk, build, write_tree
from support.e2b import pointed_at

VARIABLES = {
    "PLAIN": "two words",
    "QUOTED": """it's "$HOME" \\""",
    "HARD": "a#b\nc",
    "PATH": "/opt/venv/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin",
}
SHOW = 'printf "%s|" "$PLAIN" "$QUOTED" "$HARD" "$LANG"'
SHOWN = "{PLAIN}|{QUOTED}|{HARD}|C.UTF-8|".format(**VARIABLES)
DOCKERFILE = """\
FROM seed
USER root
ENV PATH=/opt/venv/bin:$PATH LANG=POSIX
RUN install -d -o user -m 2750 /run/service && echo 1 >/run/service/pid \\
 && mkdir -p /opt/venv/bin && ln -s /bin/echo /opt/venv/bin/venv-echo
USER user
"""


@pytest.fixture(scope="module")
def configured(api):
    with api.create(env=VARIABLES) as made:
        yield made


def test_text_is_utf8_unless_the_locale_is_set(sandbox):
    count = r"printf 'caf\303\251' | wc -m"
    assert sandbox.sh(count) == "4"
    assert sandbox.sh(count, env={"LANG": "C"}) == sandbox.sh(count, env={"LC_ALL": "C"}) == "5"


def test_path_ends_with_the_users_own_programs_unless_the_command_sets_it(configured):
    assert configured.sh("echo $PATH", user="user") == f"{VARIABLES['PATH']}:/home/user/.local/bin"
    assert configured.sh("echo $PATH", env={"PATH": "/bin"}) == "/bin"


@pytest.mark.parametrize("start", ["bash -l", "sudo sh", "sudo su - root", "env -i sh -l"])
def test_variables_reach_a_process_however_it_starts(configured, start):
    assert configured.sh([*start.split(), "-c", SHOW], user="user") == SHOWN


@pytest.mark.parametrize("start", ["bash -l", "su - user"])
def test_a_login_shell_keeps_the_path(configured, start):
    folders = configured.sh([*start.split(), "-c", "echo $PATH"]).split(":")
    assert folders[:5] == VARIABLES["PATH"].split(":")
    assert folders[-1].endswith("/.local/bin")
    assert len(set(folders)) == len(folders)


def test_a_commands_own_variables_win_and_reach_no_other_command(configured):
    script = "bash -lc 'echo $PLAIN'; su user -c 'echo $PLAIN'; sudo PLAIN=own printenv PLAIN"
    own = {"PLAIN": "own", "ONCE": "1"}
    assert configured.sh(script, env=own).split() == ["own"] * 3
    assert configured.sh("su - -c 'echo $PLAIN$ONCE'", env=own) == "two words"
    assert configured.run("grep -rs 'two words' /etc/environment /etc/profile.d").stdout == b""


@pytest.mark.slow
def test_an_images_path_locale_and_run_folders(daemon, make_sandbox, tmp_path):
    import e2b

    built = build(daemon, "venv", write_tree(tmp_path, {"Dockerfile": DOCKERFILE}))
    disk = Disk(daemon, built)
    assert not [name for name in disk.ls("/etc/profile.d") | disk.ls("/run") if "space" in name]
    assert "space" not in disk.read("/etc/pam.d/common-session")

    sandbox = make_sandbox(template="venv")
    survey = "stat -c '%U %a' /run/service; find /run/service /run/later -mindepth 1; echo $LANG"
    assert sandbox.run(survey).text == "user 2750\nPOSIX"
    sandbox.sh("mkdir /run/later; touch /var/run/service/pid /run/later/pid")
    sandbox.act("stop")
    sandbox.act("start")
    assert sandbox.run(survey).text == "user 2750\nPOSIX"

    with pointed_at(daemon):
        template = e2b.Template().from_template("venv").run_cmd("venv-echo built >~/note")
        e2b.Template.build(template, "venv-e2b")
        with e2b.Sandbox.create("venv-e2b", request_timeout=600) as box:
            assert box.commands.run("venv-echo $(cat ~/note)").stdout == "built\n"


@pytest.mark.long
def test_variables_reach_a_session_that_sshd_starts(world, world_daemon):
    """With no login shell, so this is PAM's doing."""
    policy = {"egress": {"default_action": "deny", "allow": [{"domain": "tools.example.com"}]}}
    programs = [Path(shutil.which(name)) for name in ("sshd", "ssh", "ssh-keygen")]
    script = """set -e
        useradd -r sshd; mkdir -p /run/sshd ~/.ssh
        ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; cp ~/.ssh/*.pub ~/.ssh/authorized_keys
        env -i /usr/sbin/sshd -f /dev/null -h ~/.ssh/id_ed25519 -o UsePAM=yes
        until ssh -qo StrictHostKeyChecking=no 127.0.0.1 printenv PLAIN QUOTED PIP_CERT; do
            test $((tries += 1)) -lt 5; sleep 1
        done"""
    with world_daemon.api.create(env=VARIABLES, network_policy=policy) as guest:
        trees = map(Path, ("/etc/pam.d/sshd", "/usr/lib/openssh"))
        mirrors.copy_programs(world, guest, programs, *trees)
        bundle = "/etc/ssl/certs/ca-certificates.crt"
        assert guest.sh(script).splitlines() == [VARIABLES["PLAIN"], VARIABLES["QUOTED"], bundle]


@pytest.mark.parametrize("user", ["root", "user"])
def test_the_seeds_profile_starts_no_program(sandbox, user):
    """E2B runs each command in a login shell."""
    trace = sandbox.sh("env -i bash -xc '. /etc/profile' 2>&1", user=user)
    assert "+ . /etc/profile.d/00-space.sh" in trace
    assert ("PATH=/usr/local/sbin:" in trace.partition("export PATH")[0]) == (user == "root")
    assert "+ id" not in trace
    assert "+ run-parts" not in trace
