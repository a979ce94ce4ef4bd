"""`space shell` on a real terminal, which tmux provides."""

import shlex
import subprocess

import pytest

from support import SPACE, host, wait_until


class Screen:
    def __init__(self, socket, environment):
        self.command = ["tmux", "-S", socket, "-f", "/dev/null"]
        self.environment = environment

    def tmux(self, *words):
        return subprocess.check_output([*self.command, *words], env=self.environment, text=True)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, line):
        self.press("-l", line + "\r")

    def lines(self):
        return self.tmux("capture-pane", "-p").splitlines()

    def expect(self, text):
        try:
            wait_until(lambda: any(text in line for line in self.lines()), text)
        except AssertionError as failure:
            failure.add_note("\n".join(self.lines()))
            raise


@pytest.fixture
def screen(cli, tmp_path):
    opened = Screen(tmp_path / "tmux", host.environment(**cli.variables))
    opened.tmux("new-session", "-d", "-x", "100", "-y", "30", "/bin/sh")
    yield opened
    opened.tmux("kill-server")


def test_a_full_screen_program_survives_a_resize_a_suspend_and_a_detach(make_sandbox, screen):
    sandbox = make_sandbox(idle_timeout="1h")
    space = shlex.quote(str(SPACE))
    screen.enter(f'{space} shell {sandbox.id}; echo "detached with $?"')
    screen.expect("user@")
    screen.enter("watch -n 600 'stty size </dev/tty'")
    screen.expect("30 100")
    assert screen.lines()[0].startswith("Every 600")
    assert screen.tmux("display", "-p", "#{alternate_on}") == "1\n"

    screen.tmux("resize-window", "-x", "90", "-y", "20")
    screen.expect("20 90")

    sandbox.act("suspend")
    screen.expect("suspended")
    screen.press("C-c")
    wait_until(lambda: screen.tmux("display", "-p", "#{alternate_on}") == "0\n", "watch to end")
    screen.enter("kept=$((6 * 7)); echo set$?")
    screen.expect("set0")
    screen.press("C-p", "C-q")
    screen.expect("detached with 0")

    (shell,) = sandbox.api.get(f"{sandbox.path}/processes")["data"]
    screen.enter(f'clear; {space} attach {sandbox.id} {shell["process_id"]}; echo "left with $?"')
    screen.expect("set0")
    screen.enter('exit "$kept"')
    screen.expect("left with 42")
