"""Runs the shell examples of README.md and docs/, and the guides, as they are written."""

import base64
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import cluster, docker, guides, host, images, mirrors
from support.builds import write_tree
from test_cluster import servers  # noqa: F401

PAGES = [host.ROOT / "README.md", *sorted(host.ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(?:sh|bash|shell|console)\n(.*?)^ *```", re.M | re.S)
OUTSIDE_HOSTS = ["pypi.org", "github.com", "ghcr.io", "registry-1.docker.io"]
PRELUDE = """
set -euo pipefail
sudo() { "$@"; }
curl() { command curl --silent --show-error --fail "$@"; }
"""


@dataclass
class Example:
    """The block of `page` that begins with `start`. `before` sets up what its text takes for
    granted, and `after` looks at what it did. `prints` is a pattern for the output of all three."""

    page: str
    start: str
    prints: str
    before: str = ""
    after: str = ""


WEB = "ID=$(space create --name web)"
PORT_SESSION = f"""{WEB}
space exec web sh -c 'echo front page >index.html'
space exec -d web python3 -m http.server 3000
space exec web curl -sf --retry 100 --retry-delay 1 --retry-connrefused -o /dev/null localhost:3000
"""
UNMOUNT = "until space exec dev test -e /work/main.py; do :; done; kill $!; wait $!; echo served"
EXAMPLES = [
    Example("README.md", "space run", r"^42$.*^hello$.*/console#"),
    Example(
        "actions.md", "space create", r"may not POST.*^allowed \(rule allow:api.github.com POST"
    ),
    Example("api.md", "curl", r'"state": ?"succeeded"'),
    Example("cli.md", "space run", r"^42$.*uid=0"),
    Example("commands.md", "space exec", r"^Python 3", f"{WEB}; tar cf source.tar src"),
    Example("commands.md", "curl", r"aGkK.*process_exited", WEB),
    Example("console.md", "space console", r"/console#"),
    Example("e2b.md", "export", r"\bok\b", after='curl "$E2B_API_URL/healthz"'),
    Example("files.md", "space cp", r"^\./passwd$.*Ran 1 test", "space create --name box"),
    Example("files.md", "tar c", r"^main.py$", WEB, "echo; space exec web ls src"),
    Example("mcp.md", "space mcp", r"Space-Settings.*pip"),
    Example("network.md", "space run", r"Successfully installed requests"),
    Example("network.md", "space create", r"^HTTP/1.0 200"),
    Example("ports.md", "session=", r"front page", PORT_SESSION),
    Example("services.md", "space service", r"http +running +healthy.*GET /", WEB),
    Example("volumes.md", "space volume", r"^1 /data/report.csv$.*monday +ready"),
    Example("volumes.md", "space run", r"^main.py$.*^served$", after=UNMOUNT),
    Example("projects.md", "space create", r"^\+print\(42\)$.*^M src/main.py$", "git init -q"),
    Example("secrets.md", "(umask", r"^v1:[0-9a-f]{64}$", after="cat master.key"),
    Example("secrets.md", "space secret", r"site api.example.com.*github.com", "export GH=for-git"),
    Example(
        "secrets.md",
        "space audit verify",
        r"intact.*intact",
        "space secret add --host a.example.com A <token.txt\n"
        "ANCHOR=$(space audit verify | sed 's/.* //')",
    ),
    Example("tenancy.md", "space org", r"acme-admin"),
    Example("ssh.md", "space ssh", r"^uid=1000.*^uid=0", "space create --name work"),
    Example("templates.md", "space run", r"^Python 3.12.*^tools@.*^app@.*^sbx_"),
    Example(
        "templates.md",
        "space template build web",
        r"Directory listing",
        after="space run --template web curl -sf localhost:8000",
    ),
]

# (page, how the block begins): why it is not run here. An empty text stands for any.
NOT_RUN = {
    ("", "scripts/"): "sets up, tests or measures this tree; CI and the package lane run them",
    ("cluster.md", ""): "needs several hosts; the cluster lane",
    ("docker.md", ""): "needs Docker's CLI; test_docker.py",
    ("kubernetes.md", ""): "needs Kubernetes",
    ("postgresql.md", ""): "needs PostgreSQL; the postgres lane",
    ("install.md", ""): "needs a clean system; the package lane, and test_login.py",
    ("operations.md", ""): "needs the package and systemd; the package lane",
    ("performance.md", ""): "loads the machine; test_pools.py and scripts/bench",
    ("e2b.md", "space template base"): "needs Debian's mirrors; test_e2b_base.py",
    ("e2b.md", "space template interpreter"): "needs PyPI; test_e2b_interpreter.py",
    ("services.md", "space run"): "needs an image with a command; test_services.py",
    ("ports.md", "space serve"): "starts a daemon; test_listener.py",
    ("templates.md", "space serve"): "starts a daemon; test_images.py",
}


def blocks():
    """The page's name and the text of each."""
    return [(p.name, textwrap.dedent(text)) for p in PAGES for text in FENCE.findall(p.read_text())]


def block_of(example):
    found = [t for page, t in blocks() if page == example.page and t.startswith(example.start)]
    assert len(found) == 1, f"{example.page} has {len(found)} blocks that begin `{example.start}`"
    return found[0]


def test_every_block_is_run_or_has_a_reason():
    run = {(example.page, block_of(example)) for example in EXAMPLES}
    assert [
        (page, text)
        for page, text in blocks()
        if (page, text) not in run
        and not any(name in ("", page) and text.startswith(start) for name, start in NOT_RUN)
    ] == []


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in [*PAGES, *guides.FOLDER.glob("*.md"), host.ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def serve_image(world, repository, tag):
    python = images.file("bin/python", "#!/bin/sh\necho Python 3.12.0\n", 0o755)
    image = images.Image([images.busybox_layer(), images.tar(python)])
    base = f"/v2/{repository}"
    mirrors.serve_files(world, {f"{base}/manifests/{tag}": image.manifest}, images.MANIFEST)
    blobs = {f"{base}/blobs/{images.digest(b)}": b for b in [image.config, *image.packed]}
    mirrors.serve_files(world, blobs, "application/octet-stream")


@pytest.fixture(scope="module")
def daemon(world, make_module_daemon, tmp_path_factory):
    """At the default address, in a world that has the hosts that the examples name."""
    tls = world.certify("outside", OUTSIDE_HOSTS)

    def choose_certificate(connection, name, _):
        if name in OUTSIDE_HOSTS:
            connection.context = tls

    world.tls.sni_callback = choose_certificate
    for name in OUTSIDE_HOSTS:
        world.resolver.add(name, world.ADDRESS)
    serve_image(world, "library/python", "3.12")
    serve_image(world, "acme/tools", "v2")
    mirrors.serve_pip(world, "requests")
    world.web.routes["/simple/requests/"] = world.web.routes["/pip/simple/requests/"]
    repositories = tmp_path_factory.mktemp("git")
    login = base64.b64encode(b"x-access-token:for-git").decode()
    mirrors.serve_git(world, repositories, f"Basic {login}")
    (repositories / "you").symlink_to(".")
    world.web.routes["/you/"] = world.web.routes["/git/"]

    made = make_module_daemon(env=world.env, start=False)
    made.api.url = "http://127.0.0.1:8080"
    return made.start()


@pytest.fixture
def project(tmp_path) -> Path:
    """The reader's working directory."""
    test = "import unittest\nclass T(unittest.TestCase):\n    def test(self): import src.main\n"
    files = {
        "src/main.py": "",
        "test_main.py": test,
        "report.csv": "a,b\n",
        "token.txt": "for-the-api\n",
        "Dockerfile": "FROM seed\n",
        "app/Dockerfile": "FROM tools\nRUN echo built >/note\n",
    }
    return write_tree(tmp_path, files)


def run_script(daemon, folder, script, **more):
    """Returns all that it printed. It must succeed."""
    variables = host.environment(**daemon.cli.variables, DISPLAY="", WAYLAND_DISPLAY="")
    variables = {name: value for name, value in variables.items() if value}
    path = f"{host.BUILD}:{Path(sys.executable).parent}:{variables['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env=variables | {"PATH": path} | more,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=5 * host.TIMEOUT,
    )
    for sandbox in daemon.sandboxes():
        sandbox.delete()
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda e: f"{e.page} {e.start}")
def test_an_example_works(daemon, project, example):
    text = block_of(example)
    for theirs, ours in {"/var/lib/space": daemon.state_dir, "/etc/space": project}.items():
        text = text.replace(theirs, str(ours))
    output = run_script(daemon, project, "\n".join([PRELUDE, example.before, text, example.after]))
    assert re.search(example.prints, output, re.M | re.S), output


@pytest.mark.long
def test_the_readme_logs_in_after_the_quickstart(daemon, tmp_path):
    text = block_of(Example("README.md", "scripts/quickstart", "")).partition("\n")[2]
    script = f"""{PRELUDE}
        unset ${{!SPACE_@}}
        {text.replace("/var/lib/space", str(daemon.state_dir))}
        space run -- echo hello"""
    output = run_script(daemon, tmp_path, script, XDG_CONFIG_HOME=str(tmp_path))
    assert output.endswith("hello\n")


def follow(daemon, folder, name, before="", **variables):
    steps = guides.steps_of(name)
    script = f"set -euo pipefail\n{before}\n{guides.script_of(steps)}"
    variables["PYTHONPATH"] = str(host.ROOT / "sdk/python")
    guides.check(steps, run_script(daemon, folder, script, **variables))


ON_ONE_HOST = ["coding-agent.md", "secret.md", "rollouts.md", "from-e2b.md", "team.md"]


def test_every_guide_is_followed():
    listed = {*ON_ONE_HOST, "docker-benchmark.md", "cluster.md"}
    assert {page.name for page in guides.FOLDER.iterdir()} == listed


@pytest.mark.long
@pytest.mark.parametrize("name", ON_ONE_HOST)
def test_a_guide_works(daemon, project, name):
    for secret in daemon.api.items("/v1/credentials"):
        daemon.api.delete(f"/v1/credentials/{secret['credential_reference_id']}")
    follow(daemon, project, name, before="git init -q")


@pytest.mark.docker
def test_the_guide_to_docker_works(daemon, project):
    variables = docker.client_home(project / "home")
    variables["PATH"] = f"{host.BUILD}:{variables['PATH']}"
    # Until the guide sets it, no client may fall back on a default socket.
    variables |= {"DOCKER_HOST": f"unix://{project}/none", "XDG_RUNTIME_DIR": str(project)}
    follow(
        daemon, project, "docker-benchmark.md", "trap 'kill $(jobs -p) 2>&- || :' EXIT", **variables
    )


@pytest.mark.fleet
def test_the_guide_to_a_cluster_works(servers, make_daemon, tmp_path):  # noqa: F811
    settings = {
        "TOKEN": cluster.JOIN_TOKEN,
        "https://s3.eu-west-1.amazonaws.com/my-bucket": servers.url,
        "eu-west-1": "us-east-1",
        "KEY_ID": "space",
        "SECRET": servers.secret,
        "api.internal": "10.77.0.22",
    }
    of_api, of_worker = guides.blocks_of("cluster.md", "ini")
    daemons = []
    for number, text in enumerate([of_api, of_worker, of_worker], 22):
        for theirs, ours in settings.items():
            text = text.replace(theirs, ours)
        config = tmp_path / f"{number}.conf"
        config.touch(0o600)
        config.write_text(text)
        made = make_daemon("--config", config, "--allow-plain-http", start=False)
        daemons.append(cluster.Host(made, number).daemon)
        del made.env["SPACE_JOIN_TOKEN"]
        made.launch()
    daemons[0].wait_ready()
    nodes = daemons[0].api.items
    host.wait_until(lambda: [node["state"] for node in nodes("/v1/nodes")] == ["ready"] * 2)
    follow(daemons[0], tmp_path, "cluster.md")
