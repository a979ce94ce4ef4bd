"""Operations against a model, with kill -9 at random times and at each durable step.

SPACE_TEST_SEED picks other random steps.
"""

import contextlib
import itertools
import os
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from support import ROOT, wait_until
from support.actor import Actor
from support.footprint import belongings

SEED = os.environ.get("SPACE_TEST_SEED", "1")
CRASH_POINTS = sorted(
    {
        point
        for source in ROOT.glob("src/**/*.c")
        for point in re.findall(r'crash_point\("([^"]+)"\)', source.read_text())
        if not point.startswith(("move-", "copy-"))  # only a cluster passes those
    }
)
# Every operation passes these.
COMMON_POINTS = [point for point in CRASH_POINTS if point.startswith(("operation-", "record-"))]


@contextlib.contextmanager
def no_leaks(daemon):
    Actor(daemon, SEED).create()  # which makes what all sandboxes share
    (first,) = daemon.sandboxes()
    names = [first.id, daemon.vm_of(first.id)]
    first.delete()
    wait_until(lambda: not any(map(daemon.traces_of, names)), "the first sandbox to go")
    before = belongings(daemon)
    yield
    daemon.wait_ready()
    assert daemon.sandboxes() == []
    assert daemon.api.get("/v1/snapshots")["data"] == []
    with contextlib.suppress(AssertionError):
        wait_until(lambda: belongings(daemon) <= before, timeout=60)
    assert belongings(daemon) - before == set()


def kill_something(daemon, chance):
    """One of the daemon's processes, or all of them."""
    victim = chance.choice([None, *sorted(daemon.children(), key=lambda child: child.name)])
    if victim:
        with contextlib.suppress(ProcessLookupError):
            os.kill(victim.pid, signal.SIGKILL)
    else:
        daemon.kill()
        daemon.start()


@pytest.mark.parametrize(
    ("actors", "steps", "may_boot"),
    [
        (2, 2, False),
        pytest.param(3, 6, True, marks=pytest.mark.slow),
        pytest.param(3, 60, True, marks=[pytest.mark.long, pytest.mark.timeout(3600)]),
    ],
)
def test_random_operations_and_kills(make_daemon, actors, steps, may_boot):
    daemon = make_daemon()
    chance = random.Random(SEED)
    progress = [0] * actors

    def play(index):
        actor = Actor(daemon, f"{SEED}.{index}")
        try:
            for _ in range(steps):
                actor.random_step(may_boot)
                progress[index] += 1
            actor.check_and_remove_all()
        finally:
            progress[index] = steps

    with no_leaks(daemon), ThreadPoolExecutor(actors) as pool:
        plays = [pool.submit(play, index) for index in range(actors)]
        # A few kills for each step of the slowest actor, so that a long boot can end.
        kills, slowest, allowance = 0, -1, 0
        while wait(plays, chance.uniform(0.05, 1.5)).not_done:
            if min(progress) > slowest:
                slowest, allowance = min(progress), 3
            if allowance:
                kill_something(daemon, chance)
                kills, allowance = kills + 1, allowance - 1
        for finished in plays:
            finished.result()
        assert kills > 0


def tour(actor):
    """Steps that between them reach every crash point, and end where they began."""

    def newest():
        return actor.sandboxes[-1]

    def clear():
        for snapshot in list(actor.snapshots):
            actor.forget(snapshot)
        for sandbox in list(actor.sandboxes):
            actor.delete(sandbox)

    return [
        actor.create,
        lambda: actor.write(newest()),
        lambda: actor.move(newest(), "pause"),
        lambda: actor.move(newest(), "suspend"),
        lambda: actor.move(newest(), "wake"),
        lambda: actor.checkpoint(newest()),
        lambda: actor.write(newest()),
        lambda: actor.roll_back(newest()),
        lambda: actor.fork(newest()),
        clear,
    ]


def run_step(actor, step):
    step()
    for sandbox in actor.sandboxes:
        actor.check(sandbox)


@pytest.mark.slow
def test_a_crash_at_each_durable_step(make_daemon):
    daemon = make_daemon()
    actor = Actor(daemon, SEED)
    steps = tour(actor)
    cycle = itertools.cycle(steps)
    with no_leaks(daemon):
        for point in sorted(CRASH_POINTS, key=lambda point: point.startswith("warm-")):
            if point.startswith("warm-"):
                daemon.flags = ["--warm-memory-percent", "50", "--warm-min", "1"]
                daemon.restart()
            daemon.crash_at(point)
            for step in itertools.islice(cycle, 3 * len(steps)):
                run_step(actor, step)
                if daemon.has_crashed():
                    break
            assert daemon.has_crashed(), f"no step of the tour reaches {point}"
        actor.check_and_remove_all()
        daemon.flags = []
        daemon.restart()


@pytest.mark.long
@pytest.mark.parametrize("point", COMMON_POINTS)
def test_a_crash_in_each_kind_of_operation(make_daemon, point):
    daemon = make_daemon()
    actor = Actor(daemon, SEED)
    *steps, clear = tour(actor)
    steps += [
        lambda: actor.stop(actor.sandboxes[0]),
        lambda: actor.move(actor.sandboxes[0], "start"),
        clear,
    ]
    with no_leaks(daemon):
        crashes = 0
        for step in steps:
            daemon.crash_at(point)
            run_step(actor, step)
            crashes += daemon.has_crashed()
        daemon.crash_at("")
        assert crashes >= len(steps) // 2
