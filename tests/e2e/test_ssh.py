"""OpenSSH's own programs, and rsync, against real sandboxes."""

import contextlib
import ctypes
import fcntl
import hashlib
import os
import pty
import random
import select
import signal
import socket
import struct
import subprocess
import termios
import threading
from pathlib import Path

import pytest

from support import TIMEOUT, egress, host, images, mirrors
from support.builds import build
from support.cli import Cli
from support.ports import ECHO, start_servers
from support.world import echo

DATA = random.Random(1).randbytes(3 << 20)  # more than both windows


class OpenSsh:
    """Runs its programs with a home of their own, and the block that `space` has put there."""

    def __init__(self, daemon, home):
        self.home = home
        self.variables = daemon.cli.variables | {"HOME": str(home), "SSH_AUTH_SOCK": ""}
        self.config = Cli(**self.variables)("ssh-config", "--install").stdout.strip()

    def start(self, *words, program="ssh", env=None, **options):
        config = ["-e", f"ssh -F {self.config}"] if program == "rsync" else ["-F", self.config]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = host.environment(**self.variables | (env or {}))
        return subprocess.Popen([program, *config, *words], env=variables, **pipes | options)

    def __call__(self, *words, input=b"", status=0, **options):
        with self.start(*words, **options) as process:
            try:
                output, errors = process.communicate(input, TIMEOUT)
            finally:
                process.kill()
        assert process.returncode == status, errors
        return subprocess.CompletedProcess(words, status, output, errors.decode())

    @contextlib.contextmanager
    def held(self, *words, **options):
        """A connection with its forwards set up, whose command waits for input."""
        words = ("-oExitOnForwardFailure=yes", *words, "echo up; exec cat")
        with self.start(*words, **options) as process:
            try:
                assert process.stdout.readline() == b"up\n", process.stderr.read()
                yield process
            finally:
                process.kill()


@pytest.fixture
def ssh(daemon, tmp_path):
    return OpenSsh(daemon, tmp_path)


def at(sandbox):
    return f"{sandbox.id}.space"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_command_has_its_streams_and_exit_code(ssh, sandbox):
    done = ssh(at(sandbox), "echo $0 $USER $PWD; cat; echo oops >&2; exit 7", input=b"in", status=7)
    assert (done.stdout, done.stderr) == (b"/bin/bash user /home/user\nin", "oops\n")


def test_space_ssh_needs_no_config(cli, sandbox, tmp_path):
    done = cli("ssh", f"root@{sandbox.id}", "-oSetEnv=A=b", "echo $USER $A", env={"HOME": tmp_path})
    assert (done.stdout, done.stderr) == ("root b\n", "")
    assert 'there is no sandbox "absent"' in cli("ssh", "absent", status=1).stderr


def test_scp_copies_a_tree_both_ways(ssh, sandbox, tmp_path):
    (tmp_path / "tree/deep").mkdir(parents=True)
    (tmp_path / "tree/deep/a b").write_bytes(DATA[:300000])
    (tmp_path / "tree/deep/a b").chmod(0o751)
    ssh("-srp", tmp_path / "tree", f"{at(sandbox)}:scp-tree", program="scp")
    ssh("-srp", f"{at(sandbox)}:/home/user/scp-tree", tmp_path / "back", program="scp")
    assert (tmp_path / "back/deep/a b").read_bytes() == DATA[:300000]
    assert (
        sandbox.sh("stat -c '%U %a' /home/user/scp-tree/deep/*; rm -r /home/user/scp-tree")
        == "user 751"
    )


def test_a_key_needs_the_role_and_the_organization(ssh, api, cli, sandbox):
    for options, cause in (
        (["--role", "viewer"], "member"),
        (["--org", "ssh-others"], "no such sandbox"),
    ):
        key = cli("key", "add", *options, "ssh").stdout.strip()
        variables = {"SPACE_API_URL": api.url, "SPACE_API_TOKEN": key}
        assert cause in ssh(at(sandbox), "true", env=variables, status=255).stderr


@contextlib.contextmanager
def libssh_client(cli, sandbox):
    """The library, and a session of it that has logged in."""
    library, pointer = ctypes.CDLL("libssh.so.4"), ctypes.c_void_p
    library.ssh_new.restype = library.ssh_channel_new.restype = pointer
    session = pointer(library.ssh_new())
    ours, theirs = socket.socketpair()
    with ours, theirs, cli.start("ssh-proxy", sandbox.id, stdin=theirs, stdout=theirs) as proxy:
        theirs.close()
        try:
            host_option, fd_option, timeout_option = 0, 3, 9
            library.ssh_options_set(session, host_option, b"sandbox")
            library.ssh_options_set(session, fd_option, (ctypes.c_int * 1)(os.dup(ours.fileno())))
            library.ssh_options_set(session, timeout_option, (ctypes.c_long * 1)(int(TIMEOUT)))
            assert library.ssh_connect(session) == 0
            assert library.ssh_userauth_none(session, b"_") == 0
            yield library, session
        finally:
            proxy.kill()
            library.ssh_free(session)


def open_session(library, session):
    """None if it is refused."""
    channel = ctypes.c_void_p(library.ssh_channel_new(session))
    return channel if channel and library.ssh_channel_open_session(channel) == 0 else None


@pytest.mark.long
def test_the_input_that_a_sandboxs_channels_hold_is_bounded(cli, ssh, sandbox):
    def channels_filled(library, session):
        for count in range(200):
            if not (channel := open_session(library, session)):
                return count
            library.ssh_channel_write(channel, DATA, 1 << 20)
        return None

    # The second connection finds all the room that the first had.
    for _ in range(2):
        with libssh_client(cli, sandbox) as client:
            assert channels_filled(*client) in range(120, 132)
        assert ssh(at(sandbox), "cat", input=DATA).stdout == DATA


@pytest.mark.slow
class TestOneSandbox:
    @pytest.fixture(scope="class")
    @staticmethod
    def box(api):
        with api.create(name="ssh-box") as made:
            start_servers(made)
            yield made

    def test_much_data_passes_a_slow_reader_and_new_keys(self, ssh, box):
        assert ssh("-oRekeyLimit=512K", "ssh-box.space", "cat", input=DATA).stdout == DATA

    def test_a_terminal_follows_its_size_and_its_end_hangs_up(self, ssh, box):
        ours, theirs = pty.openpty()

        def resize(rows, columns):
            fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

        def expect(wanted, seen=b""):
            while wanted not in seen:
                assert select.select([ours], [], [], TIMEOUT)[0], seen
                seen += os.read(ours, 4096)

        resize(31, 97)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with ssh.start(at(box), env={"TERM": "vt100"}, **streams) as client:
            try:
                expect(b"$ ")
                os.write(ours, b"shopt -q login_shell && echo $TERM $(stty size)\n")
                expect(b"vt100 31 97")
                script = (
                    "trap 'stty size' WINCH; trap 'touch /tmp/hung-up; exit' HUP; echo $((6*7))"
                )
                os.write(ours, f'exec sh -c "{script}; while :; do sleep 1; done"\n'.encode())
                expect(b"42\r\n")
                resize(40, 120)
                client.send_signal(signal.SIGWINCH)
                expect(b"40 120")
            finally:
                client.kill()
        os.close(ours), os.close(theirs)
        host.wait_until(lambda: box.run("test -e /tmp/hung-up").exit_code == 0, "SIGHUP")

    def test_local_and_dynamic_forwards(self, ssh, box):
        local, closed, socks = free_port(), free_port(), free_port()
        forwards = [f"-L{local}:localhost:{ECHO}", f"-L{closed}:localhost:1", f"-D{socks}"]
        box.sh("echo '127.0.0.1 first Web.test # here' >>/etc/hosts")
        with ssh.held(*forwards, at(box)):
            refused = socket.create_connection(("127.0.0.1", closed), TIMEOUT)
            with refused, contextlib.suppress(ConnectionError):
                assert refused.recv(1) == b""
            with socket.create_connection(("127.0.0.1", local), TIMEOUT) as link:
                sender = threading.Thread(
                    target=lambda: (link.sendall(DATA), link.shutdown(socket.SHUT_WR))
                )
                sender.start()
                assert link.makefile("rb").read() == DATA + b"end"
                sender.join()
            curl = ["curl", "-sSf", "--noproxy", "", "-x", f"socks5h://127.0.0.1:{socks}"]
            assert "<script" in host.run(*curl, "http://web.test:8000/page")

    def test_a_forward_counts_until_the_client_has_closed_it(self, cli, box):
        # OpenSSH always answers a close, and libssh's client only when it is told to.
        with libssh_client(cli, box) as (library, session):
            forward = ctypes.c_void_p(library.ssh_channel_new(session))
            assert library.ssh_channel_open_forward(forward, b"localhost", ECHO, b"", 0) == 0
            library.ssh_channel_send_eof(forward)
            piece = ctypes.create_string_buffer(16)

            def is_closed_by_the_server():
                library.ssh_channel_read_nonblocking(forward, piece, len(piece), 0)
                library.ssh_send_keepalive(session)
                return library.ssh_channel_is_closed(forward)

            host.wait_until(is_closed_by_the_server)
            assert sum(bool(open_session(library, session)) for _ in range(512)) < 512
            library.ssh_channel_free(forward)
            host.wait_until(lambda: open_session(library, session), "the forward's place")

    def test_a_remote_forward_lasts_as_long_as_the_connection(self, ssh, box):
        talk = ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/7000; echo hi >&3; head -1 <&3"]
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(TIMEOUT)
            forward = f"-R7000:127.0.0.1:{server.getsockname()[1]}"
            with ssh.held(forward, at(box)):
                for _ in range(2):
                    threading.Thread(target=lambda: echo(server.accept()[0]), daemon=True).start()
                    assert box.sh(talk) == "hi"
                taken = ssh("-oExitOnForwardFailure=yes", forward, at(box), "true", status=255)
                assert "forwarding failed" in taken.stderr
        host.wait_until(lambda: ":7000" not in box.sh("ss -ltn"), "the listener to close")

    def test_the_agent_is_forwarded_only_when_asked_for(self, ssh, box, tmp_path):
        path = tmp_path / "agent"
        ask = (
            "import os, socket; s = socket.socket(socket.AF_UNIX); p = os.environ['SSH_AUTH_SOCK'];"
            "s.connect(p); s.send(bytes([0, 0, 0, 1, 11]));"
            "print(list(s.recv(9, socket.MSG_WAITALL))[4], oct(os.stat(p).st_mode))"
        )
        with Path(ssh.config).open("a") as config:
            config.write("ForwardAgent yes\n")
        variables = {"SSH_AUTH_SOCK": str(path)}
        with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as agent:
            try:
                host.wait_until(path.exists)
                assert ssh(at(box), "echo $SSH_AUTH_SOCK", env=variables).stdout == b"\n"
                done = ssh("-A", at(box), f'python3 -S -c "{ask}"', env=variables)
            finally:
                agent.kill()
        assert done.stdout == b"12 0o140600\n"  # the answer with its list of keys
        host.wait_until(lambda: "ssh-agent" not in box.sh("ls /run/space"), "the socket to go")

    def test_sessions_share_a_connection_as_an_editors_do(self, ssh, box, tmp_path):
        shared = f"-oControlPath={tmp_path}/shared"
        with ssh.held("-M", shared, at(box)):
            script = b"nohup sleep 600 >/dev/null 2>&1 &\necho $!\n"
            server = int(ssh(shared, "-T", at(box), input=script).stdout)
            others = [ssh.start(shared, at(box), f"echo {number}") for number in range(4)]
            assert [int(each.communicate(timeout=TIMEOUT)[0]) for each in others] == [0, 1, 2, 3]
            ssh(shared, "-Oforward", "-R7001:127.0.0.1:1", at(box))
            ssh(shared, "-Ocancel", "-R7001:127.0.0.1:1", at(box))
            host.wait_until(lambda: ":7001" not in box.sh("ss -ltn"), "the listener to close")
        box.sh(f"kill {server}")

    def test_the_log_has_each_use_and_revoking_the_key_ends_it(self, ssh, api, cli, box):
        key = api.post("/v1/api-keys", {"name": "ssh", "role": "member"})
        variables = {"SPACE_API_URL": api.url, "SPACE_API_TOKEN": key["token"]}
        with ssh.held("-R7002:127.0.0.1:1", f"root@{at(box)}", env=variables) as client:
            cli("key", "rm", key["id"])
            assert client.wait(TIMEOUT) == 255
        events = [
            record["detail"].partition(" proc_")[0]
            for record in api.items(f"/v1/audit?sandbox_id={box.id}")
            if record.get("key_id") == key["id"]
        ]
        assert sorted(events) == ["command", "forward from localhost:7002", "login as root"]
        assert "login as root" in cli("audit", box.id).stdout

    def test_connections_leave_no_descriptor_behind(self, ssh, daemon, box):
        def count():
            return len(os.listdir(f"/proc/{daemon.child('api').pid}/fd"))

        before = count()
        for _ in range(8):
            with ssh.held("-R0:127.0.0.1:1", at(box)):
                pass
        host.wait_until(lambda: count() < before + 8, "the descriptors to be closed")

    def test_failures_name_their_cause(self, ssh, box):
        assert "nobody-here" in ssh(f"nobody-here@{at(box)}", "true", status=255).stderr
        assert "subsystem request failed" in ssh("-s", at(box), "other", status=255).stderr

    def test_a_suspend_ends_a_command_and_the_next_login_wakes(self, ssh, box):
        with ssh.held(at(box)) as client:
            box.act("suspend")
            assert client.wait(TIMEOUT) == 255
            assert b"suspend" in client.stderr.read()
        assert ssh(at(box), "echo awake").stdout == b"awake\n"
        host.wait_until(lambda: box.run("pgrep -x cat").exit_code == 1, "the hang-up")


@pytest.mark.long
def test_a_fork_and_a_rollback_bring_no_warning(ssh, cli, fresh_sandbox):
    with ssh.held("-R7000:127.0.0.1:1", at(fresh_sandbox)):
        snapshot = cli("checkpoint", fresh_sandbox.id).stdout.strip()
        fork = cli("fork", fresh_sandbox.id).stdout.strip()
    try:
        cli("rollback", fresh_sandbox.id, snapshot)
        for name in (fork, fresh_sandbox.id):
            free = "while ss -ltn | grep -q :7000 || pgrep -x cat; do sleep 1; done"
            assert ssh(f"{name}.space", free).stderr == ""
    finally:
        cli("rm", fork)


@pytest.mark.long
def test_images_with_no_libc_no_account_and_no_shell(ssh, daemon, make_sandbox, tmp_path):
    layers = {"busybox": images.busybox_layer(), "bare": images.tar(images.folder("tmp", 0o1777))}
    (tmp_path / "sent").write_bytes(DATA[:1000])
    for name, layer in layers.items():
        archive = images.Image([layer], {"User": "4321"}).save_oci(tmp_path / name)
        build(daemon, f"ssh-{name}", "--from", archive)
        box = make_sandbox(template=f"ssh-{name}")
        batch = f"put {tmp_path}/sent /tmp/a\nln -s a /tmp/b\nget /tmp/b {tmp_path}/got\nls -l /tmp"
        assert b" 4321 " in ssh("-b-", at(box), input=batch.encode(), program="sftp").stdout
        assert (tmp_path / "got").read_bytes() == DATA[:1000]
        (tmp_path / "got").unlink()
        if name == "busybox":
            assert ssh(at(box), "id -u; echo $SHELL").stdout == b"4321\n/bin/sh\n"
            assert ssh(f"app@{at(box)}", "id -u").stdout == b"1200\n"  # whose home is missing
        else:
            assert 'cannot run "/bin/sh"' in ssh(at(box), "true", status=255).stderr


@pytest.mark.long
def test_rsync_and_a_forward_under_the_network_policy(world, world_daemon, tmp_path):
    ssh = OpenSsh(world_daemon, tmp_path)
    with world_daemon.api.create(network_policy=egress.policy("tools.example.com")) as box:
        mirrors.copy_programs(world, box, [Path("/usr/bin/rsync")])
        (tmp_path / "tree").mkdir()
        for data in (DATA, DATA[:-5] + b"later"):
            (tmp_path / "tree/file").write_bytes(data)
            ssh("-ac", f"{tmp_path}/tree/", f"{at(box)}:tree", program="rsync")
            assert box.sh("sha256sum /home/user/tree/file").startswith(
                hashlib.sha256(data).hexdigest()
            )
        ssh("-a", f"{at(box)}:tree/", tmp_path / "back", program="rsync")
        assert (tmp_path / "back/file").read_bytes() == data

        mirrors.serve_files(world, {"/through": b"from outside"})
        socks = free_port()
        with ssh.held(f"-D{socks}", at(box)):
            curl = ["curl", "-sf", "--noproxy", "", "-x", f"socks5h://127.0.0.1:{socks}"]
            assert host.run(*curl, "http://tools.example.com/through") == "from outside"
            assert subprocess.run([*curl, "http://other.example.com/through"]).returncode != 0
        assert not world.web.seen("other.example.com")
