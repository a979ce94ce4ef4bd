"""`--project`, `space diff` and `space apply`; and what `--copy` leaves out."""

import json
import os
import pty
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

SECRET = "hunter2-SECRET"
USER_ID = 54321


def sh(folder, script, **options):
    env = {"PATH": os.environ["PATH"], "HOME": "/nonexistent"}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.rstrip("\n")


def make_repository(folder, script="", **options):
    start = "git init -qb main; git config user.name Ada; git config user.email ada@example.com"
    folder.mkdir(exist_ok=True)
    sh(folder, f"{start}\n{script}", **options)
    return folder


def contents(top):
    """Of every file, .git's too."""

    def one(path):
        if path.is_symlink():
            return path.readlink()
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {str(path.relative_to(top)): one(path) for path in top.rglob("*")}


class Box:
    def __init__(self, cli, id):
        self.cli, self.id = cli, id

    def sh(self, script, *flags):
        return self.cli("exec", *flags, self.id, "sh", "-ec", script).stdout.rstrip("\n")

    def diff(self, *flags, **options):
        return self.cli("diff", *flags, self.id, **options)

    def apply(self, *flags, **options):
        return self.cli("apply", *flags, self.id, **options)


@pytest.fixture
def make_box(cli):
    """make_box(*arguments): the sandbox whose id that verb prints."""
    ids = []

    def make(*arguments):
        ids.append(cli(*arguments).stdout.strip())
        return Box(cli, ids[-1])

    yield make
    if ids:
        cli("rm", *ids)


def test_a_project_goes_in_without_secrets_and_comes_back(make_box, tmp_path):
    make_repository(tmp_path / "library", "echo lib > lib.c; git add .; git commit -qm lib")
    top = make_repository(
        tmp_path / "my app",
        f"""
        echo .env > .gitignore; echo local.txt >> .git/info/exclude
        for name in edited staged gone tool private mine hidden; do echo $name > $name; done
        seq 100 > old; mkdir was-dir; echo x > was-dir/x; echo x > was-file
        git -c protocol.file.allow=always submodule -q add ../library lib
        git add .; git commit -qm first; git tag v1; git branch side; chmod 600 private
        echo more >> staged; git add staged; echo again >> staged; echo new > untracked
        git update-index --skip-worktree hidden
        git remote add origin https://ada:{SECRET}@example.com/app.git?token={SECRET}
        git config http.extraheader 'Authorization: {SECRET}'
        git -C lib remote set-url origin https://{SECRET}@example.com/lib.git
        echo {SECRET} | tee .env local.txt hidden .git/FETCH_HEAD > .git/hooks/pre-commit
        """,
    )
    status = sh(top, "git status --short")
    box = make_box("create", "--project", top)
    seen = box.sh(
        f"""pwd; git status --short; git log --format=%s%d; git remote get-url origin; cat lib/lib.c
        grep -rl {SECRET} . || git cat-file --batch-all-objects --batch | grep -ac {SECRET} || true
        echo change >> edited; git commit -qm second edited
        rm -r gone was-dir was-file; mv old renamed; chmod +x tool; echo change >> private
        echo file > was-dir; mkdir was-file; echo y > was-file/y; ln -s /etc/passwd link
        printf '\\0\\377\\r\\n' > binary; echo change >> lib/lib.c; echo guest > .env
        git init -q nested; echo n > 'nested/a"b'; echo evil > .git/description"""
    )
    assert seen.splitlines() == [
        "/workspace/my app",
        *status.splitlines(),
        "first (HEAD -> main, tag: v1, side)",
        "https://example.com/app.git",
        "lib",
        "0",
    ]
    assert status == "MM staged\n?? untracked"

    sh(top, "echo meanwhile >> mine")
    before = contents(top)
    patch = box.diff().stdout
    assert "rename to renamed" in patch and "GIT binary patch" in patch
    assert "untracked" not in patch and ".env" not in patch
    assert contents(top) == before

    assert "D gone\n" in box.apply(umask=0o022).stdout
    file, tool = 0o100644, 0o100755
    for name in "gone", "old", "was-dir/x":
        del before[name]
    assert contents(top) == before | {
        "edited": (file, b"edited\nchange\n"),
        "renamed": (file, sh(top, "seq 100").encode() + b"\n"),
        "tool": (tool, b"tool\n"),
        "private": (0o100600, b"private\nchange\n"),
        "was-dir": (file, b"file\n"),
        "was-file": (0o40755, False),
        "was-file/y": (file, b"y\n"),
        "link": Path("/etc/passwd"),
        "binary": (file, b"\0\377\r\n"),
        "lib/lib.c": (file, b"lib\nchange\n"),
        "nested": (0o40755, False),
        'nested/a"b': (file, b"n\n"),
    }


@pytest.mark.slow
def test_work_comes_back_later_from_a_fork_and_again(cli, make_box, tmp_path):
    top = make_repository(tmp_path / "app", "echo 0 > a; echo 0 > b; git add .; git commit -qm 0")
    box = make_box("create", "--project", top)
    box.sh("echo 1 > a; echo 1 > b; git commit -qam one; echo 1 > c")
    cli("suspend", box.id)
    assert box.apply().stdout == "M a\nM b\nA c\n"
    assert box.diff().stdout == ""
    assert "3 files changed" in box.diff("--all", "--stat").stdout

    (top / "b").write_text("mine\n")
    fork = make_box("fork", box.id)
    assert fork.sh("echo 0 > a; rm c; git status --short; pwd", "-u", "root") == (
        " M a\n/workspace/app"
    )
    assert fork.apply().stdout == "M a\nD c\n"
    assert sh(top, "cat a b; ls") == "0\nmine\na\nb"

    sh(top, "printf '#!/bin/sh\\ntouch ran' > .git/hooks/reference-transaction")
    (top / ".git/hooks/reference-transaction").chmod(0o755)
    box.apply("--branch", "agent")
    box.sh("git add c; git commit -qm two")
    box.apply("--branch", "agent")
    assert sh(top, "git log --format='%an %s' agent; git fsck --no-dangling; ls") == (
        "Ada two\nAda one\nAda 0\na\nb"
    )
    sh(top, "git branch -f agent main")
    for name, reason in ("agent", "exists"), ("main", "checked out"), ("../x", "cannot be"):
        assert reason in box.apply("--branch", name, status=1).stderr

    moved = top.rename(tmp_path / "moved")
    assert "has moved" in box.diff(status=1).stderr
    make_repository(top)
    assert "did not come from" in box.apply(status=1).stderr
    box.sh("rm -rf .git; echo 2 > d")
    assert "+++ b/d" in box.diff("--project", moved).stdout
    assert box.apply("--project", moved).stdout == "A d\n"


@pytest.mark.slow
def test_apply_changes_nothing_if_something_is_in_the_way(make_box, tmp_path):
    top = make_repository(
        tmp_path / "app",
        """echo .env > .gitignore; mkdir d e; for name in a b d/x e/x; do echo 0 > $name; done
        git add .; git commit -qm 0; echo mine | tee .env > e/.env; mkdir ../outside""",
    )
    box = make_box("create", "--project", top)
    box.sh("echo 1 | tee a b .env d/new > z; git add -f .env; rm -r e; echo 1 > e")
    sh(top, "echo mine > b; rm -r d; ln -s ../outside d")
    before = contents(tmp_path)
    complaint = box.apply("--trust", status=1).stderr
    assert re.findall("in the way: (.*)", complaint) == [".env", "b", "d/new", "e"]
    assert contents(tmp_path) == before

    # A failure when half of the files are in place.
    sh(top, "git checkout -q b; rm d .env e/.env; mkdir d; chattr +i d")
    try:
        before = contents(tmp_path)
        assert "nothing was changed: cannot write d/new" in box.apply("--trust", status=1).stderr
        assert contents(tmp_path) == before
    finally:
        sh(top, "chattr -i d")
    box.apply("--trust")
    assert sh(top, "cat a b .env d/new e z") == "1\n1\n1\n1\n1\n1"


# Takes the place of git in the guest, and answers with the tree in /tmp/tree.
LYING_GIT = """cat > /usr/local/bin/git <<'END'
#!/bin/sh
case "$*" in *write-tree*) exec cat /tmp/tree ;; esac
exec /usr/bin/git "$@"
END
chmod +x /usr/local/bin/git"""


@pytest.mark.slow
def test_what_comes_back_is_not_trusted(cli, make_box, tmp_path):
    top = make_repository(
        tmp_path / "app",
        """git init -q --separate-git-dir store; echo 0 > a; git add a; git commit -qm 0
        git config filter.x.smudge 'touch ../ran; cat'
        git config filter.x.clean 'touch ../ran; cat'
        git config diff.x.textconv 'touch ../ran; cat'""",
    )
    box = make_box("create", "--project", top)
    assert box.sh("ls -A") == ".git\na"
    box.sh(r"echo '* filter=x diff=x' > .gitattributes; printf '\033[2J\r\342\200\256\tx\n' > a")
    ours, theirs = pty.openpty()
    with cli.start("diff", box.id, stdout=theirs):
        os.close(theirs)
    assert b"+\\x1b[2J\\x0d\\u202e\tx\r\n" in os.read(ours, 65536)
    os.close(ours)
    box.sh("echo 1 > a")
    assert "no longer those that `space diff` showed" in box.apply(status=1).stderr
    box.diff()
    box.apply()

    sh(
        top,
        """git config core.hooksPath hooks; git config --add core.hooksPath tools/hooks
        echo venv/ >> store/info/exclude; git config include.path ../team.ini
        mkdir -p store/hooks; ln -s ../../a store/hooks/pre-push""",
    )
    box.sh(
        """mkdir -p hooks venv x/objects own; ln -s x tools; echo '*' > own/.gitignore
        echo 2 | tee a b hooks/h own/o team.ini venv/v x/HEAD > x/objects/o; git add -f own"""
    )
    assert box.apply(status=1).stderr.splitlines()[:-1] == [
        "space: venv/v is new, and git would ignore it",
        "space: own/.gitignore is new, and git would ignore it",
        "space: own/o is new, and git would ignore it",
        "space: a is a hook or a setting of your git",
        "space: hooks/h is a hook or a setting of your git",
        "space: team.ini is a hook or a setting of your git",
        "space: tools is a hook or a setting of your git",
        "space: x/HEAD is in a bare repository",
        "space: x/objects/o is in a bare repository",
    ]
    assert (top / "a").read_text() == "1\n"
    box.apply("--trust")
    sh(top, "rm team.ini")
    assert "needs a filter" in box.apply("--branch", "agent", status=1).stderr
    assert not (tmp_path / "ran").exists()

    box.sh(LYING_GIT, "-u", "root")
    before = contents(tmp_path)
    for path in ".git/config", "x/.GiT/hooks/y", "../escaped", "git~1/x", "Store/hooks/pre-commit":
        box.sh(
            f"""export GIT_DIR=/var/lib/space-project
            id=$(echo evil | git hash-object -w --stdin) kind='100644 blob'
            for name in {" ".join(reversed(path.split("/")))}; do
                id=$(printf "$kind $id\\t$name\\n" | git mktree) kind='40000 tree'
            done
            echo $id > /tmp/tree""",
            "-u",
            "root",
        )
        assert "is refused" in box.apply("--trust", status=1).stderr, path
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_run_keeps_its_sandbox_only_if_there_are_changes(cli, tmp_path):
    top = make_repository(tmp_path / "new", "echo 0 > a")
    run = ["run", "--project", ".", "--name", "project-run", "sh", "-c"]
    assert cli(*run, "cat a; exit 3", cwd=top, status=3).stdout == "0\n"
    assert "space apply" in cli(*run, "echo 1 > a", cwd=top).stderr
    try:
        assert json.loads(cli("inspect", "project-run").stdout)["idle_action"] != "delete"
        cli("apply", "project-run", "--branch", "agent")
        cli("apply", "project-run")
        assert sh(top, "cat a; git show agent:a") == "1\n1"
    finally:
        cli("rm", "project-run")


@pytest.mark.slow
def test_root_works_on_a_users_shallow_worktree_as_that_user(make_box):
    home = Path(tempfile.mkdtemp(dir="/tmp"))
    try:
        os.chown(home, USER_ID, USER_ID)
        user = {"user": USER_ID, "group": USER_ID}
        make_repository(
            home,
            """for n in 1 2; do echo $n > a; git add a; git commit -qm $n; done
            git clone -q --depth 1 file://$PWD clone; git -C clone worktree add -q ../tree""",
            **user,
        )
        box = make_box("create", "--project", home / "tree")
        assert box.sh("git log --format=%s%d; mkdir d; echo 3 | tee a > d/b").startswith(
            "2 (grafted, HEAD -> tree"
        )
        box.apply("--branch", "agent")
        box.apply()
        assert sh(home / "tree", "cat a; git show agent:d/b", **user) == "3\n3"
        assert sh(home, f"find . ! -uid {USER_ID} -o ! -gid {USER_ID}") == ""
    finally:
        shutil.rmtree(home)


def test_what_cannot_be_a_project_is_refused(cli, sandbox, tmp_path):
    top = make_repository(tmp_path / "app", "mkdir part; echo 0 > a; git add a; git commit -qm 0")

    def refusal(folder):
        return cli("create", "--project", folder, status=1).stderr

    assert "`git init`" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent")
    assert "only a part of the repository" in refusal(top / "part")
    sh(top, "echo 1 > a; git stash -q; echo 2 > a; git commit -qam 2; git stash pop || true")
    assert "a has a merge conflict" in refusal(top)
    sh(top, "git config remote.origin.promisor true")
    assert "partial clone" in refusal(top)
    assert "not made with --project" in cli("diff", sandbox.id, status=1).stderr


def test_a_workdir_is_an_absolute_path(api):
    for path in "", "app", "/a\nb", "/" + "a" * 4096:
        with pytest.raises(AssertionError, match="`workdir` must be an absolute path"):
            api.create(workdir=path)


def test_copy_leaves_out_what_git_ignores(cli, tmp_path):
    top = make_repository(
        tmp_path / "app",
        """printf '.env\\r\\nbuild/\\r\\n' > .gitignore; mkdir build src conf ../plain
        git init -q src/inner
        echo key > src/inner/.gitignore; echo .env > ../plain/.gitignore
        touch .env conf/.env build/out src/.env src/a src/inner/key ../plain/.env ../plain/b""",
    )
    listing = "cd; find app src conf build plain -name '.git*' -prune -o -type f -print | sort"
    flags = [f"--copy={folder}" for folder in (".", "src/", "conf", "build", "../plain")]
    done = cli("run", *flags, "sh", "-c", listing, cwd=top)
    assert done.stdout.split() == ["app/src/a", "build/out", "plain/b", "src/a"]
    assert re.search(r"git ignores in \.: \.env, build, .*src/\.env.*--copy-ignored", done.stderr)


@pytest.mark.slow
def test_copy_takes_ignored_files_when_asked(cli, tmp_path):
    top = make_repository(tmp_path / "app", "echo .env > .gitignore; echo kept > .env")
    done = cli("run", "--copy", top, "--copy-ignored", "cat", ".env")
    assert (done.stdout, done.stderr) == ("kept\n", "")
