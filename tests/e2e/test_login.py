"""`space login`, as a user without root who has no daemon of their own."""

import json
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

import space_sandbox as sdk
from support import BUILD, host

NOBODY = 65534
NO_DAEMON = {"SPACE_CONFIG": "", "XDG_CONFIG_HOME": ""}


@pytest.fixture
def home():
    """With the programs, since the user may not be able to reach the build folder."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        for name in ("space", "space-server"):
            shutil.copy(BUILD / name, folder)
        os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


@pytest.fixture
def space(home):
    def run(*words, input="", status=0, **variables):
        done = subprocess.run(
            [home / "space", *words],
            env=host.environment(HOME=str(home), **NO_DAEMON | variables),
            input=input,
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def test_the_cli_and_the_sdk_use_the_login(space, home, api, sandbox, monkeypatch):
    path = home / ".config/space/login.json"
    space("login", f"{api.url}/", input=f"\ufeff{api.token}\r\n")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert space("exec", sandbox.id, "echo", "from afar") == "from afar\n"
    findings = json.loads(space("doctor", "--json", "--config", "/dev/null"))
    assert {each["check"]: each["result"] for each in findings} == {
        "server": "ok",
        "host": "warning",
    }

    for name in ("SPACE_API_URL", "SPACE_API_TOKEN", "SPACE_STATE_DIR", *NO_DAEMON):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    assert sdk.Sandbox.connect(sandbox.id).id == sandbox.id

    # The key goes to no other address, and a named state directory wins.
    other = api.url.replace("127.0.0.1", "localhost")
    assert "set SPACE_API_TOKEN" in space("ls", status=1, SPACE_API_URL=other)
    with pytest.raises(sdk.AccessError, match="set SPACE_API_TOKEN"):
        sdk.Client(other)
    assert "no daemon has run" in space("ls", status=1, SPACE_STATE_DIR=str(home))

    for damage, complaint in [
        (lambda: path.write_text("{"), "is not a login"),
        (lambda: path.chmod(0o640), "chmod 600"),
    ]:
        damage()
        assert complaint in space("ls", status=1)
        with pytest.raises(sdk.SpaceError, match=complaint):
            sdk.Client()
    space("logout")
    assert not path.exists()
    space("logout")


def test_a_login_that_fails_keeps_the_one_before(space, home, api):
    space("login", api.url, input=api.token)
    for url, key, complaint in [
        (api.url, "e2b_wrong", "key"),
        (api.url, "", "no API key"),
        (api.url, "a\nb", "control character"),
        ("space.test", api.token, "not a URL"),
        ("http://space.test", api.token, "clear text"),
        (api.url.replace("//", "//me:secret@"), api.token, "only the server's address"),
    ]:
        assert complaint in space("login", url, input=key, status=1)
    assert json.loads((home / ".config/space/login.json").read_text())["token"] == api.token

    said = space("doctor", "--config", "/dev/null", status=1, SPACE_API_TOKEN="e2b_wrong")
    assert "space key add" in said
