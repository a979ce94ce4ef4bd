"""Public filesystem suites on a volume and on a mounted folder.

They need `cargo install pjdfstest@0.2.2 fsx@0.3.2`, built on a host no newer than the seed.
"""

import re
import shutil

import pytest

from support.mounts import Volume, mounted

pytestmark = pytest.mark.long

PJDFSTEST_SETTINGS = """
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
[settings]
naptime = 0.02
[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"""
FSX_SETTINGS = """
flen = 2097152
[opsize]
max = 700000
[weights]
close_open = 1
invalidate = 1
truncate = 2
fsync = 1
posix_fallocate = 1
punch_hole = 1
sendfile = 1
copy_file_range = 1
"""
# The exceptions that docs/volumes.md lists.
EXCEPTIONS = {"/volume": r"::(block|char)$|rename::updates_link_parent"}
EXCEPTIONS["/folder"] = EXCEPTIONS["/volume"] + r"|::uid_gid_eq_euid_egid|chmod::clear_isgid_bit"


@pytest.fixture(scope="module")
def guest(api, cli, tmp_path_factory):
    suites = {name: shutil.which(name) for name in ("pjdfstest", "fsx")}
    if not all(suites.values()):
        pytest.skip("pjdfstest and fsx are not on PATH")
    volume = Volume(api)
    folder = tmp_path_factory.mktemp("folder")
    with (
        api.create(volume_mounts=[volume.at("/volume")]) as made,
        mounted(cli, made, folder, "/folder"),
    ):
        for name, path in suites.items():
            cli("cp", "--user", "root", path, f"{made.id}:/usr/local/bin/{name}")
        for name, text in {"pjdfstest": PJDFSTEST_SETTINGS, "fsx": FSX_SETTINGS}.items():
            api.put(f"{made.path}/files/content?path=/tmp/{name}.toml", body=text.encode())
        yield made
    api.delete(volume.path)


@pytest.mark.parametrize("place", EXCEPTIONS)
def test_fsx(guest, place):
    assert "A-OK" in guest.sh(f"cd /tmp; fsx -f fsx.toml -N 1000 -S 1 {place}/fsx")


@pytest.mark.parametrize("place", EXCEPTIONS)
def test_pjdfstest(guest, place):
    script = f"chmod 755 {place}; cd {place}; pjdfstest -c /tmp/pjdfstest.toml -p {place} 2>&1"
    report = guest.run(script, user="root").text
    print(report)
    failed = re.findall(r"^(\S+) +FAILED", report, re.M)
    assert len(re.findall(r"^\S+ +ok$", report, re.M)) > 200
    assert [name for name in failed if not re.search(EXCEPTIONS[place], name)] == []
