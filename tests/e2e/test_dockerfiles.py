"""What a Dockerfile's instructions mean, and which of them are cached."""
# ruff: noqa: F811

import gzip
import hashlib
import json
import os
import subprocess

import pytest

from support import images, wait_until
from support.builds import Disk, build, holds, refusal, write_tree
from support.docker import Adapter
from support.images import file, tar
from support.secrets import HOST
from test_templates import base, daemon  # noqa: F401

COPYING = """\
ARG BASE=base
FROM $BASE AS tools
COPY --chown=app --chmod=750 bin/ /opt/tools/
FROM unused.invalid/never/pulled AS unused
FROM base
ARG PLACE=/nowhere
ENV TOP=${PLACE}/app QUOTED="a  b" KEPT='$TOP'
WORKDIR $TOP
COPY . src
COPY --from=tools /opt/tools tools
COPY --chown=7:staff *.txt \\
     # a comment inside
     texts/
COPY link renamed
ADD bundle.tgz one.txt unpacked/
COPY bundle.tgz ./
COPY <<EOF <<-"RAW" notes/
"$QUOTED" in $TOP, \\$TOP, $KEPT
EOF
\t$TOP
\tRAW
EXPOSE 80
HEALTHCHECK --interval=5s CMD true
"""


def copying_context(root):
    ignored = "**/*.log\nsecret\n!secret/public\nDockerfile\n.dockerignore\n"
    names = ["one.txt", "two.txt", "bin/tool", "bin/a.log", "secret/key", "secret/public"]
    write_tree(root, {name: name for name in names})
    bundle = gzip.compress(tar(file("inner/file", "x", 0o600, uid=5)), mtime=0)
    write_tree(root, {"Dockerfile": COPYING, ".dockerignore": ignored, "bundle.tgz": bundle})
    (root / "link").symlink_to("one.txt")
    (root / "two.txt").chmod(0o600)
    os.chown(root / "one.txt", 99, 99)
    return root


def test_copy_and_add_have_dockers_meaning(daemon, base, tmp_path):
    context = copying_context(tmp_path)
    disk = Disk(daemon, build(daemon, "copying", context, "--build-arg", "PLACE=/srv"))
    assert sorted(disk.ls("/srv/app/src")) == [
        "bin",
        "bundle.tgz",
        "link",
        "one.txt",
        "secret",
        "two.txt",
    ]
    assert disk.ls("/srv/app/src")["one.txt"] == "100644 0:0"
    assert disk.ls("/srv/app/src")["link"] == "120777 0:0"
    assert list(disk.ls("/srv/app/src/secret")) == ["public"]
    assert disk.ls("/srv/app/tools") == {"tool": "100750 1200:1300"}
    assert disk.ls("/srv/app/texts") == {"one.txt": "100644 7:50", "two.txt": "100600 7:50"}
    assert disk.read("/srv/app/renamed") == "one.txt"
    assert sorted(disk.ls("/srv/app/unpacked")) == ["inner", "one.txt"]
    assert disk.ls("/srv/app/unpacked/inner") == {"file": "100600 5:0"}
    assert disk.ls("/srv/app")["bundle.tgz"] == "100644 0:0"
    assert disk.read("/srv/app/notes/EOF") == '"a  b" in /srv/app, $TOP, $TOP\n'
    assert disk.read("/srv/app/notes/RAW") == "$TOP\n"


def test_copy_keeps_parents_leaves_out_patterns_and_takes_symbolic_modes(daemon, base, tmp_path):
    dockerfile = """\
FROM base
COPY --parents **/package.json /all/
COPY --parents apps/./web/src /pivot/
COPY --exclude=*.md --exclude=**/*.log --chmod=u=rwX,go= apps/web /web
COPY --exclude=*.json apps/web/*.* /files/
"""
    names = ["package.json", "apps/web/package.json", "apps/web/a.md", "apps/web/src/b.md"]
    write_tree(tmp_path, dict.fromkeys([*names, "apps/web/c.log"], "") | {"Dockerfile": dockerfile})
    (tmp_path / "apps").chmod(0o750)
    disk = Disk(daemon, build(daemon, "selected", tmp_path))
    assert disk.ls("/all") == {"apps": "40750 0:0", "package.json": "100644 0:0"}
    assert list(disk.ls("/all/apps/web")) == ["package.json"]
    assert (list(disk.ls("/pivot")), list(disk.ls("/pivot/web/src"))) == (["web"], ["b.md"])
    assert disk.ls("/web") == {"package.json": "100600 0:0", "src": "40700 0:0"}
    assert list(disk.ls("/web/src")) == ["b.md"]
    assert sorted(disk.ls("/files")) == ["a.md", "c.log"]

    write_tree(tmp_path, {"apps/web/c.log": "changed"})
    again = build(daemon, "selected", tmp_path)
    assert (again["steps_cached"], again["steps_run"]) == (3, 1)


MOUNTING = r"""FROM base AS tools
COPY tool /opt/
FROM base
WORKDIR /work
USER app
RUN --mount=type=cache,target=/var/cache/app,uid=1200 \
    --mount=source=[input],target=deep/input \
    --mount=from=tools,source=/opt,target=/tools \
    --mount=type=tmpfs,target=/scratch,size=1m \
    --mount=type=secret,id=key,uid=1200 \
    --mount=type=secret,id=TOKEN,env=GIVEN \
    --mount=type=secret,id=absent <<EOF
set -e
cat deep/input >>/var/cache/app/seen
echo "cache: $(cat /var/cache/app/seen), $(cat /tools/tool), $(ls /run/secrets)"
awk '/ .(tools|scratch) / { print $2, $3, substr($4, 1, 2) }' /proc/mounts
cat /run/secrets/key; printf '%1990s%s\n' '' "$GIVEN"
{ cat /run/secrets/key; echo "$GIVEN"; } | md5sum >/tmp/sum
EOF
"""


@pytest.mark.slow
def test_mounts_serve_one_command_and_secrets_are_kept_nowhere(daemon, base, tmp_path):
    key, token = "first-line-5a1f\nsecond-line-77c0\n", "token-9z8y-7x6w5v4u3t"
    context = write_tree(
        tmp_path / "context", {"Dockerfile": MOUNTING, "[input]": "a", "tool": "t"}
    )
    secrets = ["--build-secret", f"id=key,src={tmp_path}/key", "--build-secret", "id=TOKEN"]

    def run(token):
        return build(daemon, "mounting", context, *secrets, env={"TOKEN": token})

    write_tree(tmp_path, {"key": key})
    before = set(daemon.state_dir.glob("pool/images/*/*"))
    first = run(token)
    assert "cache: a, t, key\n" in first["log"]
    assert "/scratch tmpfs rw\n    /tools ext4 ro\n" in first["log"]
    disk = Disk(daemon, first)
    assert disk.read("/tmp/sum").startswith(hashlib.md5(f"{key}{token}\n".encode()).hexdigest())
    assert not {"tools", "scratch", "var", ".space-mounts"} & set(disk.ls("/"))
    assert not disk.ls("/work") | disk.ls("/run/secrets")

    assert "*" * len(token) in first["log"]
    made = set(daemon.state_dir.glob("pool/images/*/*")) - before
    kept = [*made, daemon.log_path, *daemon.state_dir.glob("*/space.db*")]
    assert any(holds(path, b"root:x:0:0") for path in made)
    for part in (*key.split(), token[:10], token[10:]):
        assert part not in first["log"]
        assert not [path for path in kept if holds(path, part.encode())]

    write_tree(context, {"unrelated": "x"})
    assert run("another value")["steps_run"] == 0
    write_tree(context, {"[input]": "b"})
    assert "cache: ab, t, key\n" in run(token)["log"]


@pytest.mark.slow
def test_add_downloads_through_the_gateway(daemon, base, world, tmp_path):
    world.web.routes["/files/"] = lambda request: request.reply(200, b"downloaded")
    right, url = images.digest(b"downloaded"), f"https://{HOST}/files/app.bin"

    def adding(flags=""):
        write_tree(tmp_path, {"Dockerfile": f"FROM base\nARG URL={url}\nADD {flags} $URL /opt/\n"})
        return "adding", tmp_path

    world.forget()
    assert f"denied {HOST}" in refusal(daemon, *adding())
    assert not world.web.seen(HOST)
    wrong = adding(f"--checksum={images.digest(b'')}")
    assert "another digest" in refusal(daemon, *wrong, "--secret", f"K@{HOST}", env={"K": "lent"})
    assert [each.headers["Authorization"] for each in world.web.seen(HOST)] == ["Bearer lent"]

    disk = Disk(daemon, build(daemon, *adding(f"--checksum={right}"), "--allow", HOST))
    assert (disk.ls("/opt"), disk.read("/opt/app.bin")) == ({"app.bin": "100600 0:0"}, "downloaded")
    assert build(daemon, "adding", tmp_path, "--allow", HOST)["steps_run"] == 0
    assert len(world.web.seen(HOST)) == 2
    world.forget()


@pytest.mark.slow
def test_a_docker_build_has_the_adapters_network_and_no_more(daemon, base, world, tmp_path):
    dockerfile = f"FROM base\nADD https://{HOST}/ /a\nADD https://other.example.com/ /b\n"
    world.forget()
    with Adapter(daemon.cli, tmp_path, "--secret", f"K@{HOST}", env={"K": "lent"}) as docker:
        failed = docker.run("build", "-", input=dockerfile.encode(), status=1)
    assert b"denied other.example.com" in failed.stdout
    assert [each.headers["Authorization"] for each in world.web.seen(HOST)] == ["Bearer lent"]
    assert not world.web.seen("other.example.com")
    world.forget()


def test_a_file_saved_on_windows_builds_the_same_release(daemon, base, tmp_path):
    context = copying_context(tmp_path)
    clean = build(daemon, "saved", context)
    texts = {name: (context / name).read_text() for name in ("Dockerfile", ".dockerignore")}
    for encoding in ("utf-8-sig", "utf-16"):
        for name, text in texts.items():
            lower = text.replace("COPY ", "copy ").replace("FROM ", "from ")
            (context / name).write_text(lower, encoding, newline="\r\n")
        assert build(daemon, "saved", context)["content_hash"] == clean["content_hash"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("RUN --mount=type=secret,id=key,required true", "line 3: the build has not been given"),
        ("RUN --mount=source=absent,target=/x true", "line 3: absent: there is no such file"),
        ("COPY --chmod=u+q Dockerfile /", "line 3: `u+q` is not a mode"),
        ("ADD https://example.com/app.git /", "line 3: ADD takes the http or https URL of a file"),
        ("COPY absent /", "line 3: absent: there is no such file"),
        ("COPY --chown=nobody Dockerfile /", "line 3: `nobody` is not in the image's /etc/passwd"),
        ("COPY --from=0 /bin /x", "line 3: `0` is not an earlier stage"),
        ("ENV A=${UNSET:?needed}", "line 3: UNSET: needed"),
        pytest.param(f"USER {'u' * 257}", "`user` is over 256 bytes", id="long user"),
        ("FROM --platform=linux/arm64 base", "line 3: only linux/amd64"),
    ],
)
def test_an_error_names_its_line(daemon, base, tmp_path, line, cause):
    write_tree(tmp_path, {"Dockerfile": f"FROM base\n\n{line}\n"})
    assert cause in refusal(daemon, "faulty", tmp_path)


def test_run_is_cached_and_a_change_rebuilds_only_what_follows(daemon, base, tmp_path):
    dockerfile = """\
FROM base
ARG WORD=first
COPY needed /tmp/
USER app
WORKDIR /work
RUN <<EOF
echo "$WORD $INHERITED $(id -u) $(cat /tmp/needed)" | tee made
echo "through $https_proxy$UNDECLARED"
sleep 1000 &
EOF
COPY late /
"""
    write_tree(tmp_path, {"Dockerfile": dockerfile, "needed": "in", "late": "1"})
    arguments = ["--build-arg", "https_proxy=proxy.test", "--build-arg", "UNDECLARED=!"]
    first = build(daemon, "cached", tmp_path, *arguments)
    assert "    through proxy.test\n" in first["log"]
    assert (first["steps_run"], first["steps_cached"]) == (3, 0)
    assert "    first yes 1200 in\n" in first["log"]
    assert Disk(daemon, first).ls("/work") == {"made": "100644 1200:1300"}

    write_tree(tmp_path, {"unrelated": "x"})
    os.utime(tmp_path / "needed", (1, 1))
    same = build(daemon, "cached", tmp_path)
    assert (same["steps_run"], same["content_hash"]) == (0, first["content_hash"])

    write_tree(tmp_path, {"late": "2"})
    changed = build(daemon, "cached", tmp_path)
    assert (changed["steps_run"], changed["steps_cached"]) == (1, 2)
    assert Disk(daemon, changed).read("/late") == "2"
    wait_until(lambda: not daemon.sandboxes(), "the build's sandbox to go")


@pytest.mark.slow
def test_with_no_user_named_it_is_root_whatever_accounts_there_are(daemon, base, tmp_path):
    files = {
        "Dockerfile": "FROM base\nCOPY passwd /etc/\nRUN echo as $(id -u)\n",
        "passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n",
    }
    assert "    as 0\n" in build(daemon, "rooted", write_tree(tmp_path, files))["log"]


@pytest.mark.slow
def test_a_failed_command_publishes_nothing_and_no_cache_runs_anew(daemon, base, tmp_path):
    script = "FROM base\nRUN <<EOF\n#!/bin/awk -f\nBEGIN { print 6 * 7 }\nEOF\n"
    write_tree(tmp_path, {"Dockerfile": script})
    first = build(daemon, "failing", tmp_path)
    forced = build(daemon, "failing", tmp_path, "--no-cache")
    assert "    42\n" in forced["log"]
    assert forced["content_hash"] != first["content_hash"]

    write_tree(tmp_path, {"Dockerfile": "FROM base\nRUN seq 30000; exit 3\n"})
    said = refusal(daemon, "failing", tmp_path)
    assert "lines left out]" in said
    assert "    30000\nspace: the build failed: line 2: the command exited with status 3" in said
    latest = daemon.api.get("/v1/templates/failing")["variants"][0]
    assert latest["reference"] == "failing:latest"
    assert latest["content_hash"] == forced["content_hash"]


COMPARED = """\
ARG LEVEL=2
FROM {base} AS builder
ARG LEVEL
WORKDIR /out
COPY bin ./bin
RUN mkdir -m 700 private && echo "level $LEVEL" > private/level && chown -R app:staff private \\
 && ln -s private/level link && echo x > hard && ln hard hard2 && chmod 4755 bin/tool
FROM {base}
ENV APP=/srv/app MODE="very fast"
ENV PATH=$APP/bin:$PATH OLD=${{MODE:+set}} NONE=${{ABSENT:-fallback}}
WORKDIR /srv
WORKDIR app
COPY --from=builder /out/ ./
COPY --chown=app:staff --chmod=640 *.txt texts/
COPY bin one.txt /srv/mixed/
ADD bundle.tgz /srv/unpacked
USER app
RUN ["/bin/sh", "-c", "id -u > texts/who; rm texts/two.txt"]
"""
SURVEY = """find /srv | sort | while read -r path; do
    stat -c '%N %F %a %u:%g' "$path"; [ ! -f "$path" ] || { stat -c %h "$path"; md5sum "$path"; }
done"""


@pytest.mark.slow
def test_a_multi_stage_dockerfile_gives_what_buildah_gives(daemon, base, tmp_path):
    context = copying_context(tmp_path / "context")
    storage = [
        "--root",
        tmp_path / "root",
        "--runroot",
        tmp_path / "run",
        "--storage-driver",
        "vfs",
    ]

    def buildah(*arguments):
        command = ["buildah", *storage, *arguments]
        settings = os.environ | {"BUILDAH_ISOLATION": "chroot"}
        return subprocess.check_output(command, env=settings, text=True).strip()

    (context / "Dockerfile").write_text(COMPARED.format(base=buildah("pull", "-q", base)))
    buildah("build", "-t", "compared", context)
    container = buildah("from", "compared")
    expected = buildah("run", "--user", "0", container, "sh", "-c", SURVEY)
    settings = json.loads(buildah("inspect", "--type", "image", "compared"))["OCIv1"]["config"]

    (context / "Dockerfile").write_text(COMPARED.format(base="base"))
    build(daemon, "compared", context)
    with daemon.api.create(template="compared") as sandbox:
        assert sandbox.sh(SURVEY).splitlines() == expected.splitlines()
        assert len(expected.splitlines()) > 30
        env = set(sandbox.run(["env"]).text.splitlines())
        own = f":{sandbox.run('echo $HOME').text}/.local/bin"
        assert {line.removesuffix(own) for line in env} >= set(settings["Env"])
        assert not any(line.startswith("LEVEL=") for line in env)
        assert sandbox.run("id -un; pwd").text.split() == [settings["User"], settings["WorkingDir"]]

    # What buildah saves imports to the same files.
    for kind in ("oci-archive", "docker-archive"):
        buildah("push", "compared", f"{kind}:{tmp_path / kind}")
        disk = Disk(daemon, build(daemon, "saved", "--from", f"{kind}:{tmp_path / kind}"))
        assert disk.ls("/srv/app/texts") == {"one.txt": "100640 1200:50", "who": "100644 1200:1300"}
