"""PostgreSQL's primary dies under load, and its standby takes over."""

import contextlib
import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_until
from support.actor import Actor
from support.postgres import Postgres
from support.secrets import HOST

pytestmark = pytest.mark.fleet


@pytest.fixture
def pair():
    with (
        contextlib.closing(Postgres()) as primary,
        contextlib.closing(Postgres(primary=primary.start())) as standby,
    ):
        standby.start()
        primary.sql(primary.url(), "ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.sql(primary.url(), "SELECT pg_reload_conf()")
        state = "SELECT sync_state FROM pg_stat_replication"
        wait_until(lambda: primary.sql(primary.url(), state) == "sync", "the standby")
        yield primary, standby


class Client(Actor):
    """Counts its steps, each of which has been acknowledged."""

    def __init__(self, daemon, name):
        super().__init__(daemon, name)
        self.name, self.steps, self.secrets = name, 0, set()

    def store_secret(self):
        name = f"{self.name}_{self.steps}"
        body = {"name": name, "value": "value", "allowed_hosts": [HOST]}
        # A repeat, after an answer that was lost, finds it there.
        assert self.request("POST", "/v1/credentials", body).status in (201, 409)
        self.secrets.add(name)

    def play(self, is_over):
        for self.steps in itertools.takewhile(lambda _: not is_over.is_set(), range(2000)):
            if self.name.startswith("sandboxes"):
                self.random_step(may_boot=False)
            else:
                self.store_secret()
                is_over.wait(0.02)


def test_a_failover_loses_nothing_and_needs_no_restart(pair, make_daemon):
    primary, standby = pair
    env = primary.new_database()
    # The standby comes first, and must be passed over while it is one.
    env["SPACE_DATABASE"] = env["SPACE_DATABASE"].replace("@", f"@127.0.0.1:{standby.port},")
    daemon = make_daemon(env=env)
    process = daemon.child("api").pid
    clients = [Client(daemon, f"{kind}{n}") for kind in ("sandboxes", "secrets") for n in (1, 2)]
    is_over = threading.Event()

    def await_steps(count):
        goals = [client.steps + count for client in clients]
        wait_until(
            lambda: (
                any(play.done() for play in plays)
                or all(client.steps >= goal for client, goal in zip(clients, goals, strict=True))
            ),
            "each client to go on",
        )

    with ThreadPoolExecutor(len(clients)) as pool, daemon.api.create() as witness:
        stream = witness.start("until [ -e /tmp/go ]; do sleep .5; done")
        plays = [pool.submit(client.play, is_over) for client in clients]
        try:
            await_steps(4)
            primary.stop(signal.SIGQUIT)
            wait_until(lambda: daemon.api.request("GET", "/readyz").status == 503, "the outage")
            assert standby.sql(standby.url(), "SELECT pg_promote()") == "t"
            await_steps(4)
        finally:
            is_over.set()
        for play in plays:
            play.result()
        witness.sh("touch /tmp/go")
        assert stream.until("process_exited").data["exit_code"] == 0

    for client in clients:
        client.check_and_remove_all()
    assert daemon.sandboxes() == []
    stored = {each["name"] for each in daemon.api.items("/v1/credentials?limit=1000")}
    assert stored == set().union(*(client.secrets for client in clients))
    daemon.cli("audit", "verify")
    assert daemon.child("api").pid == process
