"""`space doctor`, on this host and on ones that a mount namespace makes worse."""

import json
import socket
import subprocess

import pytest

from support import SPACE, Cli, host, sanitizer


def doctor(*flags, setup=":"):
    """Returns the exit status and the findings by name, after `setup` has changed the mounts."""
    argv = ["unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "sh", SPACE, "doctor"]
    done = subprocess.run(
        [*argv, "--json", *flags], env=host.environment(), capture_output=True, text=True
    )
    sanitizer.check(done.stderr, "space doctor")
    assert done.stdout, done.stderr
    return done.returncode, {finding["check"]: finding for finding in json.loads(done.stdout)}


def test_a_fit_host_passes_and_is_not_changed(tmp_path):
    state_dir = tmp_path / "not/yet"
    place = f"mount -t tmpfs -o size=8G room {tmp_path}"
    status, findings = doctor("--allow-emulation", "--state-dir", state_dir, setup=place)
    assert status == 0, findings
    assert findings["kvm"]["result"] == ("ok" if host.HAS_KVM else "warning")
    assert findings["daemon"]["result"] == "warning"
    assert "space serve" in Cli()("doctor", "--state-dir", state_dir, status=None).stdout
    assert list(tmp_path.iterdir()) == []


def test_a_server_that_is_down_does_not_make_the_host_unfit(tmp_path):
    setup = f"mount -t tmpfs -o size=8G room {tmp_path}; export SPACE_API_URL=http://127.0.0.1:1"
    status, findings = doctor("--allow-emulation", "--state-dir", tmp_path / "new", setup=setup)
    assert (status, findings["server"]["result"]) == (0, "warning")


def test_an_api_of_a_cluster_need_not_be_able_to_run_guests(tmp_path):
    flags = ["--role=api", "--s3-url=http://127.0.0.1:1/bucket", "--s3-access-key=key"]
    flags += ["--listen=127.0.0.1:0", "--cluster-listen=127.0.0.1:0", "--state-dir", tmp_path]
    secrets = f"export SPACE_S3_SECRET_KEY=secret SPACE_JOIN_TOKEN={'t' * 32}"
    status, findings = doctor(*flags, setup=f"{secrets}; mount -t tmpfs none /sys/fs/cgroup")
    assert (status, findings["settings"]["result"]) == (0, "ok"), findings


def test_it_finds_the_daemon(daemon):
    its_own = [f"--{name[6:]}={value}" for name, value in daemon.env.items() if "SPACE_" in name]
    address = daemon.url.partition("//")[2]
    status, findings = doctor("--state-dir", daemon.state_dir, "--listen", address, *its_own)
    assert status == 0
    assert findings["daemon"]["detail"] == f"running as process {daemon.process.pid}"


@pytest.mark.parametrize(
    ("check", "setup", "remedy"),
    [
        ("kvm", "mount -t tmpfs none /dev; mknod /dev/null c 1 3", "--allow-emulation"),
        ("programs", "mount --bind /etc/passwd /usr/bin/mmdebstrap", "apt install mmdebstrap"),
        ("cgroups", "mount -t tmpfs none /sys/fs/cgroup", "Mount cgroup v2"),
        ("network", "mount -t tmpfs none /dev/net", "modprobe tun"),
        ("disk", "mount -t tmpfs -o size=1G small {folder}", "--state-dir"),
    ],
    ids=lambda value: value.split()[0],
)
def test_each_lack_fails_with_its_remedy(tmp_path, check, setup, remedy):
    status, findings = doctor("--state-dir", tmp_path, setup=setup.format(folder=tmp_path))
    assert (status, findings[check]["result"]) == (1, "failed")
    assert remedy in findings[check]["remedy"]


OWN_ETC = (
    "mkdir {folder}/upper {folder}/work; "
    "mount -t overlay -o lowerdir=/etc,upperdir={folder}/upper,workdir={folder}/work own /etc; "
)
UFW = (
    OWN_ETC
    + "rm -rf /etc/ufw /etc/default/ufw; mkdir /etc/ufw; echo ENABLED=yes >/etc/ufw/ufw.conf"
)
STRICT_OVERCOMMIT = "echo 2 >{folder}/two; mount --bind {folder}/two /proc/sys/vm/overcommit_memory"
STUB = "rm /etc/resolv.conf; echo nameserver 127.0.0.53 >/etc/resolv.conf; mount -t tmpfs none /run"


@pytest.mark.parametrize(
    ("check", "setup", "result", "remedy"),
    [
        ("resolver", OWN_ETC + STUB, "warning", "systemd-resolved"),
        ("resolver", OWN_ETC + "ln -sf absent /etc/resolv.conf", "warning", "name a server"),
        ("firewall", UFW, "warning", "ufw allow 8443/tcp"),
        ("firewall", UFW + "; echo -A --dport 84430 >/etc/ufw/user.rules", "warning", "8443/tcp"),
        ("firewall", UFW + "; echo -A --dports 80,8443 >/etc/ufw/user.rules", "ok", ""),
        ("trust", "mount -t tmpfs none /etc/ssl; unset SSL_CERT_FILE", "warning", "SSL_CERT_FILE"),
        ("pool", "mount -t tmpfs none /dev; mknod /dev/null c 1 3", "failed", "modprobe loop"),
        ("programs", "mount -t tmpfs none /usr/share/keyrings", "failed", "debian-archive-keyring"),
        ("memory", STRICT_OVERCOMMIT, "warning", "vm.overcommit_memory=0"),
    ],
    ids=range(9),
)
def test_what_differs_between_hosts(tmp_path, check, setup, result, remedy):
    flags = ["--state-dir", tmp_path, "--listen", "0.0.0.0:8443"]
    finding = doctor(*flags, setup=setup.format(folder=tmp_path))[1][check]
    assert finding["result"] == result and remedy in (finding["remedy"] or "")


def test_a_misspelt_key_names_its_line(tmp_path):
    config = tmp_path / "space.conf"
    config.write_text("# a comment\nlisen = 127.0.0.1:1\n")
    assert "line 2: unknown key `lisen`" in Cli()("doctor", "--config", config, status=1).stderr


@pytest.mark.parametrize(
    "line", ["join-token = hidden", "s3-secret-key = hidden", "egress-proxy = http://a:hidden@b:1"]
)
def test_a_secret_is_refused_in_a_file_that_everyone_can_read(tmp_path, line):
    config = tmp_path / "space.conf"
    config.write_text(f"{line}\nlisen = 127.0.0.1:1\n")
    for mode, complaint in [(0o644, "everyone can read"), (0o640, "line 2: unknown key")]:
        config.chmod(mode)
        said = Cli()("doctor", "--config", config, status=1).stderr
        assert complaint in said and "hidden" not in said


WORKER = f"role = worker\njoin-token = {'t' * 32}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("listen = 8080", "not an address"),
        ("listen = 192.0.2.1:8080", "cannot listen"),
        ("listen = 127.0.0.1:{taken}", "in use"),
        ("listen = 0.0.0.0:0", "clear text"),
        ("role = wroker", "api or worker"),
        ("role = api", "join-token"),
        (WORKER + "join = a.test:1\njoin = b.test", "not a HOST:PORT"),
        (WORKER + "join = a.test:1\ncluster-listen = 7400", "not an address"),
        ("tls-cert = /etc/passwd", "go together"),
        ("tls-key = /etc/passwd\ntls-cert = /absent", "PEM certificate"),
        ("group = no-such-group", "no group"),
        ("runtime = other", "firecracker or qemu"),
        ("kernel = /absent", "/absent"),
        ("cpu-template = /etc/passwd", "/etc/passwd"),
        ("cpu-template = host", "a fixed model"),
        ("preview-domain = https://a.test", "preview-domain"),
        ("database = mysql://a", "postgresql://"),
        ("database = postgresql://a/b", "master-key-file"),
        ("master-key-file = /etc/passwd", "64 hex digits"),
        ("admin-token-file = /etc/hostname", "/etc/hostname"),
        ("egress-proxy = a.test:3128", "egress-proxy"),
        ("egress-ceiling = a.test\negress-ceiling = *", "egress-ceiling"),
        ("egress-open = 10.0.0.0/8\negress-open = a.test", "is a name"),
        ("json = true", "unknown key"),
        ("state-dir =\u00a0/srv/space", "no-break space"),
    ],
    ids=lambda value: value.splitlines()[-1],
)
def test_doctor_and_serve_refuse_the_same_line(tmp_path, text, cause):
    """The last line is the one at fault."""
    config = tmp_path / "space.conf"
    flags = ["--config", config, "--state-dir", tmp_path / "state", "--allow-emulation"]
    with socket.create_server(("127.0.0.1", 0)) as other:
        config.write_text(f"# a comment\n{text}\n".format(taken=other.getsockname()[1]))
        config.chmod(0o600)
        examined = Cli()("doctor", *flags, status=1)
        refusal = Cli()("serve", *flags, status=1).stderr.removeprefix("space: ")
    assert refusal.startswith(f"{config}: line {text.count(chr(10)) + 2}: ") and cause in refusal
    assert refusal in examined.stdout + examined.stderr


def test_a_variable_and_a_flag_are_named_too(tmp_path):
    def detail(*flags, **options):
        return doctor(*flags, **options)[1]["settings"]["detail"]

    assert detail("--state-dir", tmp_path, setup="export SPACE_LISTEN=80").startswith(
        "SPACE_LISTEN"
    )
    tmp_path.chmod(0o777)
    assert detail("--state-dir", tmp_path).startswith("--state-dir: ")


def test_doctor_tries_the_database_and_its_master_key(daemon, tmp_path):
    key, token = tmp_path / "master.key", daemon.state_dir / "admin.token"
    key.write_text(f"v1:{'0' * 64}\n")
    flags = ["--listen", "127.0.0.1:0", "--master-key-file", key, "--admin-token-file", token]
    if not host.USES_POSTGRES:
        _, findings = doctor("--state-dir", daemon.state_dir, *flags)
        assert "the key file lacks" in findings["settings"]["detail"]
    nobody = "postgresql://127.0.0.1:1/space"
    status, findings = doctor("--state-dir", tmp_path, "--database", nobody, *flags)
    assert status == 1 and findings["settings"]["detail"].startswith("--database: ")
