"""Package repositories on the mock web server, each with one small package, and a way to copy this
host's programs into a guest."""

import hashlib
import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from support import host, images, store
from support.api import Sandbox
from support.world import Request, World

PYTHON = "/usr/bin/python3"  # the seed is of the host's Debian release


def serve_files(world: World, files: dict[str, bytes], kind: str = "text/html") -> None:
    for path, body in files.items():
        world.web.routes[path] = lambda asked, body=body: asked.reply(  # type: ignore[misc]
            200, body, {"Content-Type": kind}
        )


def serve_pip(world: World, package: str = "greeting") -> str:
    """Returns the index, which has that package."""
    about = f"{package}-1.0.dist-info"
    members = {
        f"{package}.py": "print('hello from pip')\ndef main(): pass",
        f"{about}/entry_points.txt": f"[console_scripts]\n{package} = {package}:main\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/RECORD": "",
    }
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    name = f"{package}-1.0-py3-none-any.whl"
    page = f'<!DOCTYPE html><a href="/pip/{name}">{name}</a>'.encode()
    serve_files(world, {f"/pip/simple/{package}/": page, f"/pip/{name}": wheel.getvalue()})
    return "https://pip.example.com/pip/simple/"


def serve_npm(world: World) -> str:
    """Returns the registry, which has `greeting`."""
    registry = "https://npm.example.com/npm/"
    about = {"name": "greeting", "version": "1.0.0"}
    tarball = images.tar(
        images.file("package/package.json", json.dumps(about)),
        images.file("package/index.js", "console.log('hello from npm')"),
    )
    dist = {"tarball": f"{registry}greeting.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
    versions = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about | {"dist": dist}}}
    listing = json.dumps({"name": "greeting"} | versions).encode()
    serve_files(world, {"/npm/greeting": listing, "/npm/greeting.tgz": tarball}, "application/json")
    return registry


def serve_apt(world: World, folder: Path) -> str:
    """Returns the line for sources.list. The package `greeting` has /greeting."""
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: x\n"
    (folder / "tree/DEBIAN").mkdir(0o755, parents=True)
    (folder / "tree/DEBIAN/control").write_text(control)
    (folder / "tree/greeting").write_text("hello from apt")
    host.run("dpkg-deb", "--build", folder / "tree", folder / "greeting.deb")
    deb = (folder / "greeting.deb").read_bytes()
    digest = hashlib.sha256(deb).hexdigest()
    packages = f"{control}Filename: greeting.deb\nSize: {len(deb)}\nSHA256: {digest}\n".encode()
    files = {"Packages": packages, "greeting.deb": deb}

    def answer(asked: Request) -> None:
        body = files.get(asked.path.rpartition("/")[2])
        asked.reply(200 if body else 404, body or b"")

    world.web.routes["/apt/"] = answer
    return "deb [trusted=yes] https://apt.example.com/apt/ ./"


def git(repository: Path, *words: str) -> str:
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    return host.run("git", "-C", repository, *author, *words)


def serve_git(world: World, folder: Path, authorization: str | None) -> str:
    """Returns the URL of a repository with the file `greeting`, over git's smart protocol."""
    repository = folder / "private.git"
    host.run("git", "init", "-q", repository)
    (repository / "greeting").write_text("hello from git")
    git(repository, "add", ".")
    git(repository, "commit", "-qm", "Greet")

    def answer(asked: Request) -> None:
        body = asked.body()
        if asked.headers["Authorization"] != authorization:
            asked.reply(401, headers={"WWW-Authenticate": "Basic"})
            return
        path, _, query = asked.path.removeprefix("/git").partition("?")
        variables = host.environment(
            GIT_PROJECT_ROOT=str(folder),
            GIT_HTTP_EXPORT_ALL="1",
            REMOTE_USER="test",  # which lets it push
            PATH_INFO=path,
            QUERY_STRING=query,
            REQUEST_METHOD=asked.command,
            CONTENT_TYPE=asked.headers["Content-Type"] or "",
            HTTP_CONTENT_ENCODING=asked.headers["Content-Encoding"] or "",
        )
        output = subprocess.check_output(["git", "http-backend"], input=body, env=variables)
        head, _, content = output.partition(b"\r\n\r\n")
        asked.reply(200, content, dict(line.split(": ", 1) for line in head.decode().splitlines()))

    world.web.routes["/git/"] = answer
    return "https://git.example.com/git/private.git"


def copy_programs(world: World, guest: Sandbox, programs: list[Path], *trees: Path) -> None:
    """To the same paths, with the libraries that the guest lacks, since the seed is of this host's
    release. The guest's policy must allow tools.example.com."""
    needs = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    paths = {*programs, *map(Path, re.findall(r"=> (/\S+)", needs)), *trees}
    listed = " ".join(str(path) for path in paths if path.exists())
    missing = guest.sh(f"for p in {listed}; do test -f $p || echo $p; done").split()
    options = ["--dereference", "--ignore-failed-read", "--exclude=jmods"]
    archive = subprocess.run(["tar", "c", *options, *missing], capture_output=True).stdout
    serve_files(world, {"/tools.tar": archive})
    unpack = "tar x -C / --skip-old-files --keep-directory-symlink"
    guest.sh(f"curl -sSf http://tools.example.com/tools.tar | {unpack}")
    del world.web.routes["/tools.tar"]


def python_packages(name: str, requirements: Path) -> Path:
    """A folder with those packages, installed and compiled here: a guest is slow at both."""
    key = requirements.read_bytes() + host.run(PYTHON, "--version").encode()
    folder = store.CACHE / f"{name}-{hashlib.sha256(key).hexdigest()[:12]}"
    with store.locked(name):
        if not folder.exists():
            draft = folder.with_suffix(".new")
            install = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", PYTHON]
            options = ["--system-certs", "--no-cache", "--target", draft, "-r", requirements]
            host.run(*host.with_network(*install, *options))
            (draft / ".dockerignore").write_text("*/tests\n")
            compile_all = [PYTHON, "-E", "-m", "compileall", "-qj0", "-x", "/tests/|_vendored|jedi"]
            host.run(*compile_all, "--invalidation-mode=unchecked-hash", draft)
            draft.rename(folder)
    return folder
