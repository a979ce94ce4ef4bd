"""Real tools behind a gateway that ends their TLS, with no set-up. A guest has never heard of the
mock hosts' own authority, so each success shows that the tool trusts the deployment's root."""

import base64
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import host, mirrors
from support.builds import build, write_tree
from support.ports import visit
from support.secrets import HOST, allowing, rule, set_policy, store_secret

POLICY = {"egress": {"default_action": "deny", "allow": [{"wildcard_domain": "*.example.com"}]}}
URL, PAGE = f"https://{HOST}/", f"site {HOST}"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
PLAIN_CURL = f"env -i curl -sS {URL}"
RELAY_PORT = 9443
RELAY = f"""
import socket, threading
def copy(source, target):
    while data := source.recv(65536):
        target.sendall(data)
listener = socket.create_server(("127.0.0.1", {RELAY_PORT}))
print("ready")
while True:
    ends = listener.accept()[0], socket.create_connection(("{HOST}", 443))
    for pair in (ends, ends[::-1]):
        threading.Thread(target=copy, args=pair).start()
"""


@pytest.fixture(scope="module")
def daemon(make_module_daemon, world):
    return make_module_daemon(env=world.env)


@pytest.fixture(scope="module")
def api(daemon):
    return daemon.api


@pytest.fixture(scope="module")
def guest(api):
    with api.create(network_policy=POLICY) as made:
        yield made


def program(name):
    return Path(shutil.which(name)).resolve()


def test_curl_and_python(guest):
    assert guest.sh(PLAIN_CURL, user="user") == PAGE
    fetch = f"import urllib.request as r; print(r.urlopen('{URL}').read().decode())"
    assert guest.sh(["python3", "-c", fetch], user="user") == PAGE


def test_sudo_keeps_the_variables(guest):
    def bundles(command):
        return {line for line in guest.sh(command, user="user").splitlines() if ".crt" in line}

    assert f"PIP_CERT={BUNDLE}" in bundles("env") == bundles("sudo env")


@pytest.mark.slow
def test_a_sudo_that_is_installed_after_the_boot_keeps_the_variables(api):
    with api.create(network_policy=POLICY, env={"NOTE": "own"}) as sandbox:
        sandbox.sh("mv /usr/bin/sudo /etc/sudoers.d /root")
        sandbox.act("stop")
        sandbox.act("start")
        sandbox.sh(
            "mkdir -p /etc/sudoers.d; mv ~/sudoers.d/user /etc/sudoers.d; mv ~/sudo /usr/bin"
        )
        shown = sandbox.run("sudo printenv PIP_CERT NOTE", user="user")
        assert (shown.text, shown.stderr) == (f"{BUNDLE}\nown", b"")


@pytest.mark.slow
def test_the_root_comes_only_when_needed_and_leaves_with_a_stop(api):
    state = f"md5sum {BUNDLE}; ls -AR /root /home /etc /usr/local/share; env"
    with api.create() as sandbox:
        clean = sandbox.sh(state)
        assert "space-egress" not in clean
        assert "SSL_CERT_FILE" not in clean
        sandbox.act("checkpoint", {"label": "clean"})

        wait = f"echo ready; until test -e /go; do sleep 0.2; done; {PLAIN_CURL}"
        with sandbox.start(wait) as earlier:
            earlier.until("stdout")
            set_policy(sandbox, POLICY)
            api.post(f"{sandbox.path}/files:mkdir", {"path": "/go", "user": "root"})
            assert earlier.until("process_exited").data["exit_code"] == 0

        assert sandbox.sh(PLAIN_CURL) == PAGE
        sandbox.act("rollback", {"snapshot_name": "clean", "auto_restart": True})
        assert sandbox.sh(PLAIN_CURL) == PAGE
        sandbox.act("stop")
        set_policy(sandbox, allowing())
        sandbox.act("start")
        assert sandbox.sh(state) == clean


def test_an_image_with_no_authorities_its_own_bundle_and_a_foreign_root(world, api):
    foreign = world.ca_path.read_text()
    with api.create(env={"NODE_EXTRA_CA_CERTS": "/own.pem"}) as sandbox:
        planted = "/usr/local/share/ca-certificates/space-egress.crt /own.pem"
        sandbox.sh(f'rm -r /etc/ssl/certs; printf %s "$P" | tee {planted}', env={"P": foreign})
        set_policy(sandbox, POLICY)
        root = api.get("/v1/egress-ca")["certificate_pem"].strip()
        assert sandbox.sh(PLAIN_CURL) == PAGE
        assert sandbox.sh("cat $NODE_EXTRA_CA_CERTS") == root
        assert int(sandbox.sh("grep -c BEGIN $REQUESTS_CA_BUNDLE")) > 50


@pytest.mark.slow
def test_git_clone_with_an_injected_credential(world, api, guest, tmp_path):
    git_host = "git.example.com"
    value = store_secret(api, "git", allowed_hosts=[git_host])["value"]
    basic = base64.b64encode(f"x-access-token:{value}".encode()).decode()
    url = mirrors.serve_git(world, tmp_path, f"Basic {basic}")
    clone = f"GIT_TERMINAL_PROMPT=0 git clone -q {url} && cat private/greeting"
    assert b"Username" in guest.run(clone).stderr
    rules = [rule(git_host, credential_name="git", value_format="basic")]
    set_policy(guest, POLICY | {"network_credential_rules": rules})
    assert guest.sh(clone, user="user") == "hello from git"


@pytest.mark.slow
def test_apt_get_install(world, guest, tmp_path):
    source = mirrors.serve_apt(world, tmp_path)
    guest.sh(f"rm -rf /etc/apt/sources.list.d/*; echo '{source}' >/etc/apt/sources.list")
    guest.sh("sudo apt-get update && sudo apt-get install greeting", user="user")
    assert guest.sh("cat /greeting") == "hello from apt"


@pytest.mark.slow
def test_pip_install(world, guest):
    index = mirrors.serve_pip(world)
    guest.sh(f"pip install --disable-pip-version-check -i {index} greeting", user="user")
    assert guest.sh(["greeting"], user="user") == "hello from pip"  # from ~/.local/bin


@pytest.mark.slow
def test_python_code_that_loads_certifi_itself(daemon, guest):
    import certifi

    guest.sh("python3 -m venv --without-pip /tmp/venv", user="user")
    packages = guest.sh("echo /tmp/venv/lib/*/site-packages")
    daemon.cli("cp", Path(certifi.__file__).parent, f"{guest.id}:{packages}/certifi")
    fetch = f"""import certifi, sitecustomize, ssl, urllib.request
context = ssl.create_default_context(cafile=certifi.where())
print(urllib.request.urlopen("{URL}", context=context).read().decode(), sitecustomize.__file__)"""
    for start in ([], ["env", "-i"]):
        *page, hidden = guest.sh([*start, "/tmp/venv/bin/python", "-c", fetch]).split()
        assert " ".join(page) == PAGE
        assert hidden.startswith("/usr/lib/python3."), "Debian's own sitecustomize must still run"
    assert guest.sh("echo $PYTHONPATH", env={"PYTHONPATH": "src"}) == "/run/space/python:src"


@pytest.mark.slow
def test_a_templates_service_has_the_root_and_the_variables_before_any_command(
    daemon, api, tmp_path
):
    """The service answers a request with what it fetches, and with what a login shell sees."""
    answer = f"curl -s --cacert $PIP_CERT {URL}; su - -c 'echo $NOTE'"
    service = f"""import socket, subprocess
listener = socket.create_server(("", 8000))
while True:
    with listener.accept()[0] as client:
        if client.recv(65536):
            client.send(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
            subprocess.run({answer!r}, shell=True, stdout=client)"""
    files = {"Dockerfile": "FROM seed\nUSER root\nCOPY service.py /", "service.py": service}
    options = ["--start", "python3 /service.py", "--ready", "bash -c ': </dev/tcp/127.0.0.1/8000'"]
    build(daemon, "service", write_tree(tmp_path, files), *options)
    with api.create(template="service", network_policy=POLICY, env={"NOTE": "own"}) as sandbox:
        address = daemon.cli("preview", "--public", sandbox.id, "8000").stdout.strip()
        assert visit(api, address).body.decode() == f"{PAGE}own\n"
        # Its memory is a build's, and a build keeps the folders of /run.
        sandbox.sh("mkdir /run/service.lock")
        sandbox.act("stop")
        sandbox.act("start")
        assert "service.lock" not in sandbox.sh("ls /run")


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_containers_and_builds_inside(world, api):
    """Podman's defaults, and then, with those taken away, the manual's flags for Docker."""
    script = f"""set -e; mkdir -p /work/root/bin; cd /work
        export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot
        echo '{{"default": [{{"type": "insecureAcceptAnything"}}]}}' >/etc/containers/policy.json
        cp -L --parents /bin/sh /bin/curl $(ldd /bin/curl | grep -o '/[^ ]*') root
        run() {{ podman run --network host "$@" --rootfs /work/root /bin/curl -sS {URL}; }}
        build() {{
            printf 'FROM scratch\\nCOPY root /\\nARG SSL_CERT_FILE=/run/space/ca.crt\\n' >Dockerfile
            echo "RUN $1 curl -sS {URL} && echo" >>Dockerfile
            podman build --network host $2 . | grep ^site
        }}
        run; echo
        build
        rm -r /etc/containers/mounts.conf /etc/containers/containers.conf.d
        run || echo refused $?
        run -v {BUNDLE}:/run/space/ca.crt:ro --env-file /run/space/container.env; echo
        build --mount=type=secret,id=ca,target=/run/space/ca.crt,mode=0444 \\
            '--secret id=ca,src={BUNDLE}'"""
    with api.create(network_policy=POLICY) as guest:
        mirrors.copy_programs(
            world, guest, [program(name) for name in ("podman", "conmon", "runc")]
        )
        assert guest.sh(script).splitlines() == [PAGE, PAGE, "refused 77", PAGE, PAGE]


@pytest.mark.slow
def test_uv_install(world, guest):
    uv = Path(sys.executable).with_name("uv").read_bytes()
    mirrors.serve_files(world, {"/uv": uv})
    guest.sh("curl -sSfo /bin/uv http://tools.example.com/uv; chmod +x /bin/uv")
    guest.sh(f"uv pip install --target /tmp/uv -i {mirrors.serve_pip(world)} greeting", user="user")
    assert guest.sh("python3 /tmp/uv/greeting.py") == "hello from pip"


@pytest.mark.long
def test_node_and_npm_install(world, guest):
    npm = program("npm")
    mirrors.copy_programs(
        world, guest, [program("node")], npm.parents[1], Path("/usr/share/nodejs")
    )
    options = f"--registry {mirrors.serve_npm(world)} --no-audit --no-update-notifier"
    guest.sh(f"{program('node')} {npm} install {options} greeting", user="user")
    script = f"require('greeting'); fetch('{URL}').then(r => r.text()).then(console.log)"
    output = guest.sh([str(program("node")), "-e", script], user="user")
    assert output.splitlines() == ["hello from npm", PAGE]


@pytest.mark.long
def test_java(world, guest, tmp_path):
    (tmp_path / "Get.java").write_text(
        "class Get { public static void main(String[] a) throws Exception {"
        " java.net.URI.create(a[0]).toURL().openStream().transferTo(System.out); } }"
    )
    host.run("javac", tmp_path / "Get.java")
    java = program("java")
    home = java.parents[1]
    mirrors.copy_programs(world, guest, [java, home / "lib/server/libjvm.so"], home)
    mirrors.serve_files(world, {"/Get.class": (tmp_path / "Get.class").read_bytes()})
    guest.sh("curl -sSfO http://tools.example.com/Get.class", user="user")
    get = f"{java} -Xint Get {URL}"
    assert guest.sh(get, user="user") == PAGE
    assert b"PKIX" in guest.run(f"env -u JAVA_TOOL_OPTIONS {get}").stderr


@pytest.mark.slow
def test_chromium_by_its_policy_and_by_nss(daemon, guest, tmp_path):
    """Chromium's own start-up deadlines pass in an emulated guest. So it runs on the host, with the
    guest's files, and reaches the gateway through the guest."""
    for folder in ("nss/.pki/nssdb", "policy/policies/managed"):
        (tmp_path / folder).mkdir(parents=True)
    database = guest.run("cat ~/.pki/nssdb/cert9.db").stdout
    (tmp_path / "nss/.pki/nssdb/cert9.db").write_bytes(database)
    policy = guest.sh("cat /etc/chromium/policies/managed/*", user="user")
    (tmp_path / "policy/policies/managed/guest.json").write_text(policy)

    def loads(name):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        script = f'mount --bind {folder} /etc/chromium; HOME={folder} exec "$0" "$@"'
        options = ["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]
        rules = f"--host-resolver-rules=MAP {HOST} 127.0.0.1:{RELAY_PORT}, MAP * ~NOTFOUND"
        argv = ["unshare", "-m", "sh", "-ec", script, "/usr/lib/chromium/chromium", *options, rules]
        done = subprocess.run([*argv, URL], capture_output=True, text=True, timeout=host.TIMEOUT)
        assert PAGE in done.stdout or "net_error -202" in done.stderr, done
        return PAGE in done.stdout

    with (
        guest.start(["python3", "-uc", RELAY]) as relay,
        daemon.cli.start("port-forward", guest.id, str(RELAY_PORT)) as forward,
    ):
        try:
            relay.until("stdout")
            forward.stdout.readline()
            assert [loads(name) for name in ("nss", "policy", "neither")] == [True, True, False]
        finally:
            forward.kill()
