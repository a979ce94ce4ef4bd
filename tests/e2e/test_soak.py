"""After much use, a daemon takes no more of the host than it did before.

Run it with `scripts/test soak`, which prints the figures. docs/contributing.md has its settings.
"""

import contextlib
import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import Sandbox, clients, host, wait_until
from support.footprint import ROLES, descriptors, files_under, kib, link_targets, thread_count
from support.secrets import database
from support.witness import WAIT

pytestmark = [pytest.mark.soak, pytest.mark.timeout(0)]

CYCLES = int(os.environ.get("SPACE_TEST_CYCLES", "2000"))
STREAMS = int(os.environ.get("SPACE_TEST_STREAMS", "5000"))
MINUTES = float(os.environ.get("SPACE_TEST_MINUTES", "120"))
AT_ONCE = 6
# Fewer than the inotify instances of a guest.
WATCHES_MAX = 100
# What may stay above the baseline: each is a cache with a fixed bound.
ALLOWANCES = {
    "api memory, KiB": 12 << 10,  # SQLite keeps 2 MiB of pages for each of 5 connections
    "worker memory, KiB": 2 << 10,
    "dialer memory, KiB": 1 << 10,
    "api threads": 8,  # idle ones
    "api descriptors": 8,  # idle connections to the worker, which has a thread for each
    "worker threads": 8,
    "worker descriptors": 8,
}


def namespaces(daemon):
    """Those that a process or a thread of this run is in, or that the daemon holds open."""
    entered = link_targets(Path("/proc").glob("[0-9]*/task/*/ns/*"))
    held = (target for role in ROLES for target in descriptors(daemon.child(role)))
    return {*entered, *(target for target in held if target.startswith(("net:", "mnt:", "pid:")))}


def measure(daemon):
    """May raise FileNotFoundError while the daemon is still clearing up."""
    files = [
        *files_under(daemon.state_dir / "pool"),
        *files_under(daemon.state_dir / "run"),
    ]
    figures = {
        "processes": len(list(Path("/proc").glob("[0-9]*"))),
        "namespaces": len(namespaces(daemon)),
        "mounts": len(host.mounts_under(Path("/"))),
        "cgroups": len(host.cgroups_of(daemon.instance)),
        "files": len(files),
        "their size, KiB": sum(os.lstat(path).st_blocks for path in files) // 2,
    }
    for role in ROLES:
        process = daemon.child(role)
        figures[f"{role} memory, KiB"] = kib(process, "RssAnon")
        figures[f"{role} descriptors"] = len(descriptors(process))
        figures[f"{role} threads"] = thread_count(process)
    return figures


def at_rest(daemon):
    """The figures, once they have stayed the same for longer than any clearing up waits."""

    def steady():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            first = measure(daemon)
            time.sleep(6)
            return first == measure(daemon) and first

    return wait_until(steady, "the daemon to come to rest")


@contextlib.contextmanager
def back_at_baseline(daemon, allowances=ALLOWANCES):
    before, pids = at_rest(daemon), set(daemon.children())
    yield

    def excess(figures):
        return [name for name in before if figures[name] > before[name] + allowances.get(name, 0)]

    with contextlib.suppress(AssertionError):
        wait_until(lambda: not excess(at_rest(daemon)), timeout=60)
    after = at_rest(daemon)
    print(f"\n{'':24}{'before':>10}{'after':>10}")
    for name in before:
        print(f"{name:24}{before[name]:10}{after[name]:10}")
    assert set(daemon.children()) == pids, "a process of the daemon was replaced"
    assert excess(after) == []


def succeed(api, method, path, body=None):
    accepted = api.call(method, path, body, headers=WAIT)
    assert (accepted.get("operation") or api.wait(accepted))["state"] == "succeeded", accepted
    return accepted


def cycle(api):
    fields = {"template": "seed"}
    sandbox = Sandbox(api, succeed(api, "POST", "/v1/sandboxes", fields)["sandbox_id"])
    assert sandbox.sh(["true"]) == ""
    succeed(api, "POST", f"{sandbox.path}:suspend")
    succeed(api, "POST", f"{sandbox.path}:wake")
    succeed(api, "DELETE", sandbox.path)


def run_cycles(daemon, count):
    """Returns how many were done in the time allowed."""
    start = time.monotonic()

    def run(number):
        if time.monotonic() > start + 60 * MINUTES:
            return False
        cycle(daemon.api)
        if number % 100 == 0:
            memory = {role: kib(daemon.child(role), "RssAnon") for role in ROLES}
            print(f"cycle {number}, {time.monotonic() - start:.0f} s, KiB: {memory}", flush=True)
        return True

    with ThreadPoolExecutor(AT_ONCE) as threads:
        return sum(threads.map(run, range(1, count + 1)))


def history_bytes(daemon):
    with database(daemon) as opened:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return opened.execute(query).fetchone()[0]


def open_idle_streams(sandbox, count):
    """Watches, which reach into the guest, and then streams of the sandbox's operations."""
    api = sandbox.api
    for number in range(count):
        client, path = api, f"{sandbox.path}/lifecycle-events"
        if number < min(count // 50, WATCHES_MAX):
            attach = api.post(f"{sandbox.path}/file-watch-sessions", {"path": "/srv"})["attach"]
            client, path = api.with_token(attach["token"]), attach["events_url"]
        request = clients.request_bytes(client, "GET", path, Accept="text/event-stream")
        stream = clients.send(api, request)
        head = clients.read_until(stream, b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), f"stream {number}: {head!r}"
        yield stream


def hold_idle_streams(daemon, count):
    with daemon.api.create() as sandbox, contextlib.ExitStack() as cleanup:
        streams = [cleanup.enter_context(stream) for stream in open_idle_streams(sandbox, count)]
        api = daemon.child("api")
        print(f"\n{count} streams: {kib(api, 'RssAnon')} KiB, {len(descriptors(api))} descriptors")
        for stream in streams:
            clients.read_until(stream, b"\n:")  # a keep-alive, so it has been idle for a while
        # Each still carries what it is there for.
        sandbox.sh(["mkdir", "/srv/news"])
        sandbox.act("pause")
        for number, stream in enumerate(streams):
            is_watch = number < min(count // 50, WATCHES_MAX)
            clients.read_until(stream, b"/srv/news" if is_watch else b"operation.completed")
            (clients.reset if number % 2 else type(stream).close)(stream)


def test_idle_streams(make_daemon):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    daemon = make_daemon()
    cycle(daemon.api)
    with back_at_baseline(daemon):
        hold_idle_streams(daemon, STREAMS)


@pytest.mark.parametrize("is_pooled", [True, False], ids=["pooled", "restored"])
def test_cycles(make_daemon, is_pooled):
    """A pool's refills cost twice the CPU, so it gets a twentieth as many cycles."""
    pool = ["--warm-memory-percent=10", "--warm-min=1", "--warm-max=1"]
    daemon = make_daemon(*pool if is_pooled else ())
    count = CYCLES // 20 if is_pooled else CYCLES

    def refilled():
        pools = daemon.api.get("/v1/pools")["pools"]
        return not is_pooled or (pools[0]["ready"] == 1 and len(daemon.jailed()) == 6)

    run_cycles(daemon, AT_ONCE)
    wait_until(refilled, "a warm sandbox and two spare VMs")
    history = history_bytes(daemon)
    # A warm guest's disk and console differ a little from the last one's.
    with back_at_baseline(daemon, ALLOWANCES | {"their size, KiB": 1024 * is_pooled}):
        done = run_cycles(daemon, count)
        wait_until(refilled, "a warm sandbox and two spare VMs")
    growth = (history_bytes(daemon) - history) // max(done, 1)
    print(f"{done} cycles; the database's history grew by {growth} bytes for each")
    assert done == count, f"only {done} of {count} cycles fitted into {MINUTES:g} minutes"
