"""Fixtures of the end-to-end tests. docs/contributing.md shows how to use them."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import Daemon, host, sanitizer  # noqa: E402
from support.api import Api  # noqa: E402
from support.description import Description  # noqa: E402
from support.egress import Probe  # noqa: E402
from support.images import Registry  # noqa: E402
from support.postgres import Postgres  # noqa: E402
from support.store import Store, copy_state  # noqa: E402
from support.world import World  # noqa: E402

LOG_TAIL = 6000
DESCRIPTION = Description()


def pytest_configure():
    if "SPACE_TEST_HOST_NETWORK_FD" not in os.environ:
        raise pytest.UsageError("run these tests with scripts/test, which isolates them")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    Api.observers.append(DESCRIPTION.check)


def pytest_sessionfinish(session):
    """A reply that differs from its description fails the run, and not the test that met it."""
    if DESCRIPTION.faults and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if DESCRIPTION.faults:
        terminalreporter.section("FAILED: replies that differ from src/api/openapi", red=True)
    for place, fault in sorted(DESCRIPTION.faults.items()):
        terminalreporter.line(f"{place}: {fault}")


def pytest_report_header():
    accelerator = "KVM" if host.HAS_KVM else "emulation"
    return f"space: {host.SPACE}, {host.RUNTIME or 'default runtime'}, {accelerator}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """Fails a test on any sanitizer report, and shows the daemons' logs with a failure."""
    report = yield
    try:
        if call.when == "teardown":
            sanitizer.check(report.capstderr, "a process of this test")
        for daemon in Daemon.live:
            daemon.logs.check()
    except AssertionError as found:
        report.outcome, report.longrepr = "failed", f"{found}\n{report.longreprtext}"
    for daemon in Daemon.live if report.failed else ():
        for path in [daemon.log_path, *daemon.sandbox_logs()[-6:]]:
            with contextlib.suppress(FileNotFoundError):
                if tail := path.read_text(errors="replace")[-LOG_TAIL:]:
                    report.sections.append((str(path), tail))
    return report


@pytest.fixture(scope="session")
def store():
    with contextlib.closing(Store()) as opened:
        yield opened


@pytest.fixture(scope="session")
def prepared_state(store):
    """A state directory after `space init`. Copy it; never change it."""
    return store.prepare()


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server that all tests share. Give a daemon `env=postgres.new_database()`."""
    with contextlib.closing(Postgres()) as server:
        yield server.start()


@pytest.fixture(scope="session")
def new_database(request):
    """Gives the environment of a daemon's database: none, but in the postgres lane."""
    return request.getfixturevalue("postgres").new_database if host.USES_POSTGRES else dict


@contextlib.contextmanager
def daemon_factory(store, prepared_state, new_database):
    with contextlib.ExitStack() as cleanup:

        def make(*flags, env=None, start=True, state_dir=None):
            folder = store.new_folder()
            if not state_dir:
                state_dir = folder / "state"
                copy_state(prepared_state, state_dir)
            env = new_database() | (env or {})
            daemon = Daemon(folder, state_dir, [str(flag) for flag in flags], env)
            cleanup.callback(daemon.close)
            return daemon.start() if start else daemon

        yield make


@pytest.fixture
def make_daemon(store, prepared_state, new_database):
    """make_daemon(*flags, env=None, start=True, state_dir=None): a daemon for this test alone."""
    with daemon_factory(store, prepared_state, new_database) as make:
        yield make


@pytest.fixture(scope="module")
def make_module_daemon(store, prepared_state, new_database):
    """The same, for a daemon that the tests of one file share."""
    with daemon_factory(store, prepared_state, new_database) as make:
        yield make


@pytest.fixture(scope="session")
def daemon(store, prepared_state, new_database):
    """The daemon that all tests share. Do not stop it."""
    with daemon_factory(store, prepared_state, new_database) as make:
        yield make()


@pytest.fixture(scope="session")
def api(daemon):
    return daemon.api


@pytest.fixture(scope="session")
def cli(daemon):
    return daemon.cli


@pytest.fixture(scope="session")
def sandbox(api):
    """A running sandbox that all tests share. Leave it running and fit for the next test."""
    with api.create() as shared:
        yield shared


@pytest.fixture
def make_sandbox(daemon):
    """make_sandbox(**create_fields): deleted after the test, and checked to leave no trace."""

    def remove(sandbox):
        names = [sandbox.id, daemon.vm_of(sandbox.id) or sandbox.id]
        sandbox.delete()
        host.wait_until(lambda: not any(map(daemon.traces_of, names)), f"{names} to leave no trace")

    with contextlib.ExitStack() as cleanup:

        def make(**fields):
            sandbox = daemon.api.create(**fields)
            cleanup.callback(remove, sandbox)
            return sandbox

        yield make


@pytest.fixture
def fresh_sandbox(make_sandbox):
    return make_sandbox()


@pytest.fixture
def make_filesystem(store):
    """make_filesystem("ext4", "20G"): the mount point of a new, empty filesystem.

    Name this fixture before make_daemon, so that it is unmounted after the daemon has gone.
    """
    with contextlib.ExitStack() as cleanup:

        def make(kind, size):
            folder = store.new_folder()
            image, point = folder / "image", folder / "mount"
            host.run("truncate", f"--size={size}", image)
            host.run(f"mkfs.{kind}", "-q", image)
            host.run("mount", "-oX-mount.mkdir", "-o", "loop", image, point)
            cleanup.callback(host.run, "umount", point)
            return point

        yield make


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """Of container images, with no login."""
    with contextlib.closing(Registry(tmp_path_factory.mktemp("registry"))) as opened:
        yield opened


@pytest.fixture(scope="module")
def registry_daemon(make_module_daemon, registry):
    return make_module_daemon("--private-registry", f"http://{registry.address}")


@pytest.fixture(scope="module")
def world(prepared_state):
    """Mock hosts and a mock resolver (support/world.py). Give a daemon `env=world.env`.

    It comes after prepared_state because it replaces /etc/resolv.conf while it lasts.
    """
    with tempfile.TemporaryDirectory() as folder, World(Path(folder)) as made:
        yield made


@pytest.fixture(scope="module")
def world_daemon(world, make_module_daemon):
    """A daemon that trusts the mock hosts, for the tests of one file."""
    return make_module_daemon(env=world.env)


@pytest.fixture(scope="module")
def module_probe(world_daemon):
    return Probe(world_daemon.api.create())


@pytest.fixture
def probe(module_probe, world):
    """A guest of world_daemon (support/egress.py), with the world's logs empty. Set its policy."""
    module_probe.close_all()
    world.forget()
    return module_probe
