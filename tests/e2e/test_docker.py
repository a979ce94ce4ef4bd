"""`space docker` under Docker's CLI, Compose and docker-py. The tests that are also marked `slow`
are the quick part, which CI runs. test_docker_harnesses.py has the agent harnesses."""

import contextlib
import hashlib
import io
import json
import os
import pty
import random
import socket
import stat
import subprocess
import tarfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import host, wait_until
from support.cli import Cli
from support.docker import Adapter
from support.images import Image, busybox_layer, file, folder, tar
from support.mounts import Volume

pytestmark = pytest.mark.docker
quick = pytest.mark.slow

IDLE = ("sleep", "1000")
SERVE = ("httpd", "-f", "-p", "80", "-h", "/srv")


@pytest.fixture(scope="module")
def daemon(make_module_daemon, registry, world):
    return make_module_daemon("--private-registry", f"http://{registry.address}", env=world.env)


@pytest.fixture(scope="module")
def image(registry):
    files = tar(folder("srv"), file("srv/index.html", "served\n"))
    settings = {"Cmd": ["echo", "the image's"], "Env": ["FROM_IMAGE=1"], "WorkingDir": "/srv"}
    return registry.push("box", Image([busybox_layer(), files], settings))


@pytest.fixture(scope="module")
def adapter(daemon, tmp_path_factory):
    with Adapter(daemon.cli, tmp_path_factory.mktemp("docker")) as started:
        yield started


@pytest.fixture
def docker(adapter):
    yield adapter
    adapter.remove_containers()


@pytest.fixture
def client(docker):
    import docker as docker_py

    with contextlib.closing(docker_py.DockerClient(docker.url, timeout=host.TIMEOUT)) as opened:
        yield opened


def fetch(address):
    with contextlib.suppress(OSError):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(f"http://{address}/", timeout=host.TIMEOUT).read()


@quick
def test_run_pulls_and_passes_streams_and_the_exit_code(docker, daemon, image):
    script = 'cat; echo "$FROM_IMAGE $OWN $PWD $(id -u)" >&2; exit 3'
    done = docker.run(
        "run", "--rm", "-i", "-e", "OWN=a b", image, "sh", "-c", script, input=b"in\0", status=3
    )
    assert done.stdout == b"in\0"
    assert done.stderr.endswith(b"1 a b /srv 0\n")
    assert docker("ps", "-aq") == ""
    wait_until(lambda: not daemon.sandboxes(), "the sandbox to go")
    assert stat.S_IMODE(docker.socket.stat().st_mode) == 0o600


@quick
def test_a_containers_life(docker, image, tmp_path):
    script = "echo run >>/count; cat /count /given; trap 'exit 7' TERM; sleep 1000 & wait"
    docker("create", "--name", "one", "-l", "a=b", image, "sh", "-c", script)
    (tmp_path / "given").write_text("before the start\n")
    docker("cp", tmp_path / "given", "one:/")
    assert "is already in use" in docker.refusal("create", "--name", "one", image)
    docker("start", "one")
    wait_until(lambda: docker("logs", "one") == "run\nbefore the start", "the output")

    assert docker("exec", "-i", "-u", "app", "-w", "/tmp", "one", "sh", input=b"id -u;pwd") == (
        "1200\n/tmp"
    )
    assert "executable file not found" in docker("exec", "one", "missing", status=127)
    assert "permission denied" in docker("exec", "one", "/etc/passwd", status=126)
    assert "unable to find user nobody" in docker.refusal("exec", "-u", "nobody", "one", "id")
    docker("exec", "-d", "one", "sleep", "777")
    assert "sleep 777" in docker("top", "one")
    assert "stop the container before removing" in docker.refusal("rm", "one")

    docker("stop", "one")
    assert docker("wait", "one") == "7"
    assert docker("ps", "-af", "label=a=b", "--format", "{{.Names}} {{.State}}") == "one exited"
    assert "is not running" in docker.refusal("exec", "one", "true")
    docker("cp", "one:/srv", tmp_path)
    assert (tmp_path / "srv/index.html").read_text() == "served\n"

    docker("start", "one")
    wait_until(lambda: docker("logs", "--tail", "3", "one") == "run\nrun\nbefore the start")
    assert "sleep 777" not in docker("exec", "one", "ps")
    docker("kill", "one")
    assert docker.inspect("one")["State"]["ExitCode"] == 137


@quick
def test_docker_py(client, image):
    assert client.containers.run(image, remove=True) == b"the image's\n"
    container = client.containers.run(image, IDLE, detach=True)
    assert container.put_archive("/tmp", tar(file("note", "text")))
    for _ in range(5):
        assert container.exec_run(["cat", "/tmp/note"]) == (0, b"text")
    chunks, described = container.get_archive("/tmp")
    assert described["name"] == "tmp"
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        assert archive.getnames() == ["tmp", "tmp/note"]


COMPOSE = """
services:
  web:
    image: {image}
    command: sh -c 'echo from web >/srv/index.html; exec httpd -f -p 80 -h /srv'
    healthcheck: {{test: wget -qO- localhost, interval: 1s, retries: 300}}
    ports: ["80"]
    volumes: ["site:/srv"]
  visitor:
    image: {image}
    command: sleep 1000
    depends_on: {{web: {{condition: service_healthy}}}}
    volumes: ["./out:/out"]
volumes:
  site:
"""


@quick
def test_compose_with_two_services_and_a_health_check(docker, image, tmp_path):
    (tmp_path / "compose.yaml").write_text(COMPOSE.format(image=image))

    def compose(*arguments):
        return docker("compose", "-p", "app", *arguments, cwd=tmp_path)

    compose("up", "--detach", "--wait")
    assert json.loads(compose("ps", "--format", "json", "web"))["Health"] == "healthy"
    compose("exec", "visitor", "wget", "-qO", "/out/page", "http://web/")
    assert (tmp_path / "out/page").read_text() == "from web\n"
    assert fetch(compose("port", "web", "80")) == b"from web\n"
    compose("down", "--volumes")
    assert docker("ps", "-aq") + docker("volume", "ls", "-q") == ""
    assert "app_default" not in docker("network", "ls")


@quick
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--network", "host"], "--network=host"),
        (["--pid", "host"], "--pid=host"),
        (["--device", "/dev/null"], "--device"),
        (["--gpus", "all"], "--gpus"),
        (["--platform", "linux/arm64"], "only linux/amd64"),
        (["-p", "53:53/udp"], "only TCP"),
        (["-v", "/dev/null:/null"], "a socket or a device"),
        (["--network", "absent"], "network absent not found"),
        (["--mount", "type=bind,src=/absent,dst=/x"], "does not exist"),
        (["-v", "/tmp:/app", "-v", "/app/modules"], "inside the bind"),
        (["-v", "/tmp:/x:ro,rshared"], "propagation rshared"),
        (["--mount", "type=bind,src=/tmp,dst=/x,bind-propagation=shared"], "propagation shared"),
    ],
)
def test_what_cannot_be_honoured_is_refused(adapter, options, cause):
    assert cause in adapter.refusal("create", *options, "seed", "true")


@quick
def test_a_link_that_only_an_endpoint_names_is_refused(client):
    linked = client.api.create_endpoint_config(links={"db": "other"})
    networks = client.api.create_networking_config({"bridge": linked})
    with pytest.raises(OSError, match=r"\(Links\)"):
        client.api.create_container("seed", "true", networking_config=networks)


@quick
def test_the_adapter_is_killed_and_takes_its_containers_back(daemon, image, tmp_path):
    """It reaches the server as a remote one: by a URL and a key, with no state directory."""
    remote = Cli(SPACE_API_URL=daemon.url, SPACE_API_TOKEN=daemon.api.token)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("bound")
    script = f"echo started; {' '.join(SERVE)}"
    with Adapter(remote, tmp_path / "home") as docker:
        options = ["-d", "--name", "web", "-p", "80", "-v", f"{tmp_path}/site:/srv:ro", "-e", "A=1"]
        docker("run", *options, image, "sh", "-c", script)
        address, before = docker("port", "web", "80"), docker.inspect("web")
        assert address.startswith("127.0.0.1:")
        assert wait_until(lambda: fetch(address), "the page") == b"bound"
        docker.kill()
        docker.launch()
        after = docker.inspect("web")
        for each in (before, after):
            del each["State"]["StartedAt"]
        assert after == before
        assert docker("logs", "web") == "started"
        assert fetch(address) == b"bound"
        assert docker("exec", "web", "sh", "-c", "echo $A") == "1"
        docker("stop", "web")
        assert not fetch(address)


def test_another_machine_of_the_same_name_is_another_engine(daemon, image, tmp_path):
    def engine_of(name):
        docker("create", "--name", name, image)
        (found,) = daemon.api.items(f"/v1/sandboxes?name={name}")
        return found["metadata"]["docker.engine"]

    (tmp_path / "machine-id").write_text("0123456789abcdef" * 2)
    with Adapter(daemon.cli, tmp_path / "home") as docker:
        ours = engine_of("ours")
        docker.kill()
        host.run("mount", "--bind", tmp_path / "machine-id", "/etc/machine-id")
        try:
            docker.launch()
        finally:
            host.run("umount", "/etc/machine-id")
        assert docker("ps", "-aq") == ""
        assert engine_of("theirs") != ours
    daemon.cli("rm", "ours")


def test_exits_are_kept_through_a_restart_of_the_adapter(daemon, image, tmp_path):
    with Adapter(daemon.cli, tmp_path) as docker:
        docker("run", "--name", "early", image, "sh", "-c", "echo said; exit 4", status=4)
        docker("create", "--name", "fresh", image)
        waits = ["sh", "-c", "until [ -e /go ]; do sleep 0.1; done; exit 5"]
        docker("run", "-d", "--name", "late", image, *waits)
        docker("run", "-d", "--rm", "--name", "gone", image, *waits)
        by_name = {each.get()["name"]: each for each in daemon.sandboxes()}
        docker.kill()
        by_name["early"].act("suspend")
        for name in ("late", "gone"):
            by_name[name].sh("touch /go")
            daemon.api.get(f"{by_name[name].path}/services/main")
        docker.launch()
        assert docker("wait", "early", "late").split() == ["4", "5"]
        assert docker("logs", "early") == "said"
        wait_until(lambda: "gone" not in docker("ps", "-a"), "AutoRemove")
        assert docker("start", "-a", "fresh") == "the image's"

        by_name["early"].act("stop")
        assert docker("cp", "early:/etc/group", "-").count("staff") == 1
        assert docker.inspect("early")["State"]["Status"] == "exited"
        assert docker("start", "-a", "early", status=4) == "said"


def test_a_forged_record_gets_no_directory_and_no_egress(daemon, image, tmp_path):
    for name in ("shared", "private"):
        (tmp_path / name).mkdir()
    with Adapter(daemon.cli, tmp_path / "home", "--allow", "a.example.com") as docker:
        docker("create", "--name", "victim", "-v", f"{tmp_path}/shared:/in", image)
        docker.kill()
        (sandbox,) = (each for each in daemon.sandboxes() if each.get()["name"] == "victim")
        record = json.dumps(daemon.api.get(f"{sandbox.path}/annotations"))
        forged = json.loads(record.replace("/shared", "/private"))
        daemon.api.put(f"{sandbox.path}/annotations", forged)
        assert "a.example.com" in str(daemon.api.get(f"{sandbox.path}/network-policy"))
        for _ in range(2):
            docker.launch()
            assert "another API key" in docker.refusal("start", "victim")
            assert "a.example.com" not in str(daemon.api.get(f"{sandbox.path}/network-policy"))
            docker.kill()
        docker.launch()


def test_a_bind_is_served_for_each_run_and_for_a_copy(docker, image, tmp_path):
    append = ["sh", "-c", "echo run >>/in/log"]
    docker("run", "--name", "it", "-v", f"{tmp_path}/made:/in", image, *append)
    docker("cp", "it:/in/log", tmp_path / "copied")
    docker("start", "-a", "it")
    assert (tmp_path / "copied").read_text() == "run\n"
    assert (tmp_path / "made/log").read_text() == "run\nrun\n"


def test_a_bind_that_became_a_link_is_not_followed(docker, image, tmp_path):
    (tmp_path / "inner").mkdir()
    docker("create", "--name", "led", "-v", f"{tmp_path}/inner:/in", image)
    (tmp_path / "inner").rmdir()
    (tmp_path / "inner").symlink_to(tmp_path)
    assert "has become a link" in docker.refusal("start", "led")


def test_what_has_no_effect_gets_a_warning(docker, image):
    options = [
        "--mac-address=02:00:00:00:00:01",
        "--domainname=a.test",
        "--device-read-bps=/dev/sda:1mb",
    ]
    said = docker.run("create", *options, image).stderr.decode()
    assert [each for each in options if f"{each.split('=')[0]} has no effect" not in said] == []


def test_a_bound_file_reaches_no_volume_and_no_image(docker, image, tmp_path):
    (tmp_path / "key").write_text("private")
    bind = ("-v", f"{tmp_path}/key:/app/key:ro")
    assert "inside the volume" in docker.refusal("create", "-v", "shared:/app", *bind, image)
    assert docker("run", "--name", "it", *bind, image, "cat", "/app/key") == "private"
    assert "bound at /app/key" in docker.refusal("commit", "it", "leak")


def test_a_container_that_has_lost_its_record_is_not_deleted(daemon, image, tmp_path):
    with Adapter(daemon.cli, tmp_path) as docker:
        docker("run", "-d", "--name", "wiped", image, *IDLE)
        docker.kill()
        (sandbox,) = (each for each in daemon.sandboxes() if each.get()["name"] == "wiped")
        daemon.api.put(f"{sandbox.path}/annotations", {"annotations": {}})
        docker.launch()
        assert daemon.cli("exec", "wiped", "echo", "alive").stdout == "alive\n"
        daemon.cli("rm", "wiped")


def test_egress_is_the_adapters_to_give(daemon, adapter, world, image, tmp_path):
    world.web.routes["/page"] = lambda asked: asked.reply(200, b"outside")

    def reaches(docker, name, host_name):
        done = docker.run("exec", name, "wget", "-qO-", f"http://{host_name}/page", status=None)
        return done.stdout == b"outside"

    with Adapter(daemon.cli, tmp_path, "--allow", "a.example.com") as docker:
        docker("run", "-d", "--name", "open", "--privileged", "--cap-add", "ALL", image, *IDLE)
        docker("run", "-d", "--name", "closed", "--network", "none", image, *IDLE)
        assert reaches(docker, "open", "a.example.com")
        assert not reaches(docker, "open", "b.example.com")
        assert not reaches(docker, "closed", "a.example.com")
        wait_until(lambda: "open was denied b.example.com" in docker.log(), "the denial")
        assert "allow it with --allow b.example.com" in docker.log()
        assert "--allow a.example.com" not in docker.log()

        docker("network", "create", "wider")
        assert "No such container" in adapter.refusal("exec", "open", "true")
        assert "not found" in adapter.refusal("create", "--network", "wider", image)
        docker("network", "rm", "wider")

        docker.kill()
        docker.flags = ["--allow", "b.example.com"]
        docker.launch()
        assert reaches(docker, "open", "b.example.com")
        assert not reaches(docker, "open", "a.example.com")
        assert not reaches(docker, "closed", "b.example.com")


def test_a_secret_of_the_adapters_environment_is_added(daemon, world, tmp_path):
    world.web.routes["/who"] = lambda asked: asked.reply(200, b"")
    flags = ("--secret", "TOKEN@a.example.com")
    with Adapter(daemon.cli, tmp_path, *flags, env={"TOKEN": "a-real-value"}) as docker:
        docker("run", "-d", "--name", "it", "seed", *IDLE)
        for value in ("a-real-value", "the-next-value"):
            script = "echo $TOKEN; curl -sf https://a.example.com/who"
            assert value not in docker("exec", "it", "sh", "-c", script)
            assert world.web.seen("a.example.com")[-1].headers["Authorization"] == f"Bearer {value}"
            docker.kill()
            docker.env = {"TOKEN": "the-next-value"}
            docker.launch()


def test_only_members_of_a_network_reach_each_other(docker, image):
    docker("network", "create", "back")
    docker("run", "-d", "--name", "db", "--network", "back", "--network-alias", "al", image, *SERVE)
    docker("run", "-d", "--name", "app", image, *IDLE)

    def reaches(name):
        return docker("exec", "app", "wget", "-qO-", f"http://{name}/", status=None) == "served"

    assert not reaches("db")
    assert "(Links)" in docker.refusal("network", "connect", "--link=db:other", "back", "app")
    docker("network", "connect", "back", "app")
    wait_until(lambda: reaches("db") and reaches("al"), "the peer")
    assert len(docker.inspect("back")["Containers"]) == 2
    assert "active endpoints" in docker.refusal("network", "rm", "back")
    docker("rename", "db", "store")
    assert reaches("store")
    docker("network", "disconnect", "back", "app")
    assert not reaches("store")
    docker("rm", "-f", "store")
    assert "back" in docker("network", "prune", "-f")


def test_an_images_settings_are_honoured(docker, registry, daemon):
    settings = {
        "Entrypoint": ["sh", "-c", 'trap "exit 9" USR1; echo "$0 $(id -u)"; sleep 1000 & wait'],
        "Cmd": ["default"],
        "User": "app",
        "StopSignal": "SIGUSR1",
        "ExposedPorts": {"80/tcp": {}},
        "Volumes": {"/data": {}},
        "Healthcheck": {"Test": ["CMD", "test", "-e", "/data/ok"], "Interval": 10**8},
    }
    files = tar(folder("data", uid=1200, gid=1300), file("data/seeded", "from the image"))
    name = registry.push("configured", Image([busybox_layer(), files], settings))
    docker("run", "-dP", "--name", "it", name, "given")

    def health():
        return docker.inspect("it")["State"]["Health"]["Status"]

    wait_until(lambda: health() == "unhealthy", "the check to fail")
    assert docker("exec", "it", "sh", "-c", "touch /data/ok; cat /data/seeded") == "from the image"
    wait_until(lambda: health() == "healthy", "the check to pass")
    assert docker("port", "it").startswith("80/tcp -> 127.0.0.1:")
    assert docker("run", "--rm", "--volumes-from", "it", "--entrypoint", "ls", name, "/data") == (
        "ok\nseeded"
    )
    docker("stop", "it")
    assert (docker("wait", "it"), docker("logs", "it")) == ("9", "given 1200")
    assert len(docker("volume", "ls", "-q")) == 64
    docker("rm", "-v", "it")
    assert docker("volume", "ls", "-q") == ""


def test_a_volume_whose_filling_fails_is_left_empty(docker, daemon, registry):
    files = tar(folder("data"), file("data/a", "small"), file("data/b", "large" * (4 << 20)))
    name = registry.push("filling", Image([busybox_layer(), files], {}))
    volume = Volume(daemon.api, size_mib=16)
    for _ in range(2):
        assert "cannot fill" in docker.refusal("create", "-v", f"{volume.name}:/data", name, "true")
        assert daemon.api.post(f"{volume.path}/files:list", {"path": "/"})["entries"] == []
    daemon.api.delete(volume.path)


def test_of_two_containers_on_an_empty_volume_one_fills_it(docker, daemon, registry):
    """The filling that does not fit must not take the other's files when it is undone."""
    small = tar(folder("data"), file("data/a", "small"))
    large = tar(folder("data"), file("data/a", "large" * (4 << 20)))
    names = [
        registry.push(f"rival{n}", Image([busybox_layer(), files], {}))
        for n, files in enumerate((large, small))
    ]
    for name in names:
        docker("pull", name)
    volume = Volume(daemon.api, size_mib=16)
    with ThreadPoolExecutor() as threads:
        create = ["create", "-v", f"{volume.name}:/data"]
        made = list(threads.map(lambda name: docker.run(*create, name, "true", status=None), names))
    assert made[1].returncode == 0, made[1].stderr
    assert docker("run", "--rm", *create[1:], names[1], "cat", "/data/a") == "small"
    docker("rm", *docker("ps", "-aq").split())
    daemon.api.delete(volume.path)


def test_a_prune_spares_the_volumes_of_others(docker, daemon, image):
    daemon.cli("volume", "add", "native")
    docker("volume", "create", "--label", "a=b", "own")
    assert docker("volume", "ls", "-qf", "label=a=b") == "own"
    docker("run", "--rm", "-v", "native:/data", image, "sh", "-c", "echo kept >/data/note")
    assert "own" not in docker("volume", "prune", "-f")
    assert "own" not in docker("volume", "prune", "-f", "--filter", "all=False")
    assert "own" in docker("volume", "prune", "-af")
    assert "did not make" in docker.refusal("volume", "rm", "native")
    assert daemon.cli("run", "-v", "native:/data", "cat", "/data/note").stdout == "kept\n"
    daemon.cli("volume", "rm", "native")
    docker("volume", "create", "own")
    docker("volume", "rm", "own")


def test_a_start_that_fails_has_dockers_exit_code(docker, image):
    for status, words in {127: ["missing"], 126: ["/srv"]}.items():
        assert words[0] in docker.refusal("run", "--rm", image, *words, status=status)
    assert "nobody" in docker.refusal("run", "--rm", "-u", "nobody", image, status=125)
    assert docker("ps", "-aq") == ""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"{taken.getsockname()[1]}:80"
        assert "already allocated" in docker.refusal("run", "-p", port, image, status=125)


def test_settings_of_the_guest(docker, image, tmp_path):
    (tmp_path / "conf").write_text("a file")
    options = ["-h", "named", "--add-host", "other:192.0.2.1", "-w", "/made/here", "-m", "600m"]
    options += ["--tmpfs", "/scratch:size=1m", "--sysctl", "net.core.somaxconn=77", "--read-only"]
    script = "hostname; pwd; cat /proc/sys/net/core/somaxconn /etc/conf; grep -c other /etc/hosts;"
    script += "stat -fc %T /scratch"
    done = docker.run(
        "run", "--rm", *options, "-v", f"{tmp_path}/conf:/etc/conf:ro", image, "sh", "-c", script
    )
    assert done.stdout == b"named\n/made/here\n77\na file1\ntmpfs\n"
    assert b"--read-only has no effect" in done.stderr


def test_large_streams_arrive_whole(docker, image):
    data = random.Random(1).randbytes(12 << 20)
    assert docker.run("run", "--rm", "-i", image, "cat", input=data).stdout == data
    with docker.start("run", "--rm", image, "head", "-c", "30000000", "/dev/zero") as slow:
        first = slow.stdout.read(1)
        docker("run", "-d", "--name", "meanwhile", image, *IDLE)
        assert len(first + slow.stdout.read()) == 30000000
    summed = docker("exec", "-i", "meanwhile", "sha256sum", input=data)
    assert summed.split()[0] == hashlib.sha256(data).hexdigest()
    words = ["x" * 65536] * 16
    assert (
        docker("exec", "meanwhile", "sh", "-c", 'printf %s "$@" | wc -c', "-", *words) == "1048576"
    )


def test_a_terminal(docker, image):
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "rows", "33", "cols", "99"], stdin=theirs, check=True)
    with docker.start("run", "--rm", "-it", image, "sh", stdin=theirs, stdout=theirs) as process:
        seen = b""
        while b"# " not in seen:
            seen += os.read(ours, 4096)
        os.write(ours, b"stty size; exit 6\n")
        while b"33 99" not in seen:
            seen += os.read(ours, 4096)
        assert process.wait(host.TIMEOUT) == 6
    os.close(ours)
    os.close(theirs)


def test_detach_keys_end_an_attach_and_not_the_process(client, image):
    container = client.containers.run(image, "cat", detach=True, tty=True, stdin_open=True)
    options = {"stdin": 1, "stdout": 1, "stream": 1, "detachKeys": "ctrl-x,q"}
    with container.attach_socket(params=options) as attached:
        for keys in (b"one\x18", b"two\n\x18", b"qlost\n"):
            os.write(attached.fileno(), keys)
        attached.read()
    wait_until(lambda: b"one\x18two" in container.logs(), "the input")
    container.reload()
    assert container.status == "running"
    assert b"lost" not in container.logs()


def test_pause_restart_stats_and_events(docker, image):
    docker("run", "-d", "--name", "it", image, "sh", "-c", "echo up; exec sleep 1000")
    docker("pause", "it")
    assert docker("ps", "--format", "{{.Status}}").endswith("(Paused)")
    assert "is paused" in docker.refusal("exec", "it", "true")
    docker("unpause", "it")
    docker("restart", "it")
    wait_until(lambda: docker("logs", "it") == "up\nup", "the second run")
    assert json.loads(docker("stats", "--no-stream", "--format", "json"))["Name"] == "it"
    it = docker.inspect("it")["Id"]
    docker("rm", "-f", "it")
    past = ["--since", "1h", "--until", f"{time.time():.6f}", "--format", "{{.Action}}"]
    assert " ".join(docker("events", "-f", f"container={it}", *past).split()) == (
        "create start pause unpause kill die stop start restart die destroy"
    )


def test_a_restart_policy(docker, image):
    docker(
        "run", "-d", "--name", "it", "--restart", "on-failure:2", image, "sh", "-c", "echo; false"
    )
    assert docker("wait", "it") == "1"
    assert docker.inspect("it")["RestartCount"] == 2
    assert "it" not in docker("container", "prune", "-f", "--filter", "until=1h") + docker("ps")
    assert len(docker("container", "prune", "-f").split()[2]) == 64


def test_a_container_whose_sandbox_is_deleted_or_stopped(docker, daemon, image):
    for name in ("deleted", "stopped"):
        docker("run", "-d", "--name", name, image, *IDLE)
    daemon.cli("rm", "deleted")
    daemon.cli("kill", "stopped")
    assert docker("wait", "stopped") == "255"
    assert docker("ps", "-a", "--format", "{{.Names}}") == "stopped"
    docker("start", "stopped")
    assert docker("exec", "stopped", "echo", "back") == "back"


def test_containers_ride_out_a_restart_of_the_server(docker, daemon, image):
    script = "echo before; until [ -e /go ]; do sleep 0.1; done; echo after; exit 8"
    with docker.start("run", "--name", "it", image, "sh", "-c", script) as attached:
        assert attached.stdout.readline() == b"before\n"
        daemon.restart()
        docker("exec", "it", "touch", "/go", status=None)
        assert attached.stdout.read() == b"after\n"
        assert attached.wait(host.TIMEOUT) == 8


@pytest.mark.parametrize("options", [[], ["--compress"]])
def test_a_dockerfile_from_outside_the_context(docker, image, tmp_path, options):
    (tmp_path / "note").write_text("copied")
    dockerfile = f"FROM {image}\nCOPY note /\nCMD cat /note".encode()
    built = docker("build", "-q", *options, "-f", "-", tmp_path, input=dockerfile)
    assert docker("run", "--rm", built) == "copied"
    docker("rmi", built)


def test_commit(docker, image):
    docker("run", "--name", "it", "-e", "KEPT=yes", image, "sh", "-c", "echo $KEPT >>/made")
    docker(
        "commit", "-c", "CMD cat /made; echo $KEPT $ADDED", "-c", "ENV ADDED=too", "it", "made:1"
    )
    assert docker("run", "--rm", "made:1") == "yes\nyes too"
    docker("rmi", "made:1")


def test_the_socket_is_not_taken_from_another(adapter, daemon, tmp_path):
    assert "is in use" in daemon.cli("docker", "--socket", adapter.socket, status=1).stderr
    (tmp_path / "notes").write_text("mine")
    assert "not a socket" in daemon.cli("docker", "--socket", tmp_path / "notes", status=1).stderr
    assert (tmp_path / "notes").read_text() == "mine"


def test_the_default_socket_is_in_the_users_own_folder(daemon, tmp_path):
    with daemon.cli.start("docker", env={"XDG_RUNTIME_DIR": str(tmp_path)}) as process:
        printed = process.stdout.readline().decode()
        process.kill()
    assert printed == f"export DOCKER_HOST='unix://{tmp_path}/space/docker.sock'\n"
    assert stat.S_IMODE((tmp_path / "space").stat().st_mode) == 0o700
