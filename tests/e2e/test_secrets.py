"""The credential store, and what a guest's requests get from it."""

import base64
import json
import mmap
import os
import re
import time
import uuid

import pytest

from support import TIMEOUT, wait_until
from support.api import Sandbox
from support.secrets import (
    HOST,
    allowing,
    as_user,
    database,
    injecting,
    rule,
    set_policy,
    store_secret,
)

# A gateway keeps no copy of a credential that has a rate limit.
UNCACHED = {"requests": 1000, "per": "1s"}


@pytest.fixture(scope="module")
def daemon(make_module_daemon, world):
    return make_module_daemon(env=world.env)


@pytest.fixture(scope="module")
def api(daemon):
    return daemon.api


@pytest.fixture(scope="module")
def guest(api):
    with api.create() as made:
        yield made


def ask(world, sandbox, host=HOST):
    """The response's head, and the Authorization that arrived: None if no request did."""
    world.forget()
    head = sandbox.sh(f"curl -sS -D- -o/dev/null https://{host}/")
    return head, next((seen.headers["Authorization"] for seen in world.web.seen(host)), None)


def refused(world, sandbox, host=HOST):
    head, arrived = ask(world, sandbox, host)
    return head.split()[1] == "403" and arrived is None


def test_values_are_write_only(api):
    stored = store_secret(api, "write-only", allowed_hosts=["API.Example.com.", "*.example.org"])
    path = f"/v1/credentials/{stored['credential_reference_id']}"
    assert stored["allowed_hosts"] == [HOST, "*.example.org"]
    assert (stored["scope"], stored["version"]) == ("organization", 1)
    replies = [
        api.request("GET", path),
        api.request("GET", "/v1/credentials?name=write-only"),
        api.request("POST", f"{path}:rotate", {"value": stored["value"]}),
    ]
    for reply in replies:
        assert b"write-only" in reply.body
        assert stored["value"].encode() not in reply.body
    assert replies[-1].json["version"] == 2
    again = {"name": "write-only", "value": "other", "allowed_hosts": [HOST]}
    assert api.request("POST", "/v1/credentials", again).status == 409
    assert api.request("POST", f"{path}:rotate", again).status in (400, 422)
    assert api.request("DELETE", path).status == 204
    assert api.request("GET", path).status == 404


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"value": "a\r\nX-Evil: 1"}, "value"),
        ({"value": ""}, "value"),
        ({"value": "x" * 8193}, "value"),
        ({"name": "a b"}, "name"),
        ({"allowed_hosts": None}, "allowed_hosts"),
        ({"allowed_hosts": []}, "allowed_hosts"),
        ({"allowed_hosts": ["*.com"]}, "allowed_hosts"),
        ({"allowed_hosts": ["https://a.example.com"]}, "allowed_hosts"),
        ({"allowed_hosts": [7]}, "allowed_hosts"),
        ({"scope": "world"}, "scope"),
        ({"scope": "sandbox"}, "sandbox_id"),
        ({"copy_to_forks": True}, "copy_to_forks"),
        ({"rate_limit": {"requests": 0, "per": "1m"}}, "rate_limit"),
        ({"rate_limit": {"per_minute": 5}}, "rate_limit"),
    ],
)
def test_a_bad_credential_is_refused(api, fields, cause):
    request = {"name": "bad", "value": "v", "allowed_hosts": [HOST]} | fields
    reply = api.request("POST", "/v1/credentials", request)
    assert reply.status in (400, 422)
    assert cause in reply.json["message"]


def test_aws_references_are_refused(api):
    request = {"provider": "aws_secrets_manager", "request_id": "r", "secret_arn": "arn:aws:x"}
    reply = api.request("POST", "/v1/credential-references", request)
    assert reply.status == 400
    assert "/v1/credentials" in reply.json["message"]


def test_who_may_see_and_change_a_credential(api):
    ada, bob = as_user(api, user="ada"), as_user(api, user="bob")
    stranger = as_user(api, organization="other", user="eve", role="admin")
    shared, own = (
        f"/v1/credentials/{store_secret(ada, 'ada', scope=scope)['credential_reference_id']}"
        for scope in ("organization", "user")
    )
    seen = [[who.request("GET", p).status for p in (shared, own)] for who in (ada, bob, stranger)]
    assert seen == [[200, 200], [200, 404], [404, 404]]
    assert bob.request("POST", f"{shared}:rotate", {"value": "x"}).status == 403
    assert bob.request("DELETE", shared).status == 403
    assert stranger.request("DELETE", shared).status == 404
    assert stranger.request("POST", "/v1/master-key:rotate").status == 403
    assert [api.request("DELETE", path).status for path in (shared, own)] == [204, 204]


def test_the_narrowest_scope_wins_and_changes_reach_a_running_sandbox(world, api, guest):
    def arrives(value):
        wait_until(lambda: ask(world, guest)[1] == value, "the lease to end")

    store_secret(as_user(api, user="bob"), "scoped", scope="user")
    store_secret(as_user(api, organization="other", user="eve"), "scoped")
    set_policy(guest, injecting("scoped"))
    assert refused(world, guest)
    scopes = [{}, {"scope": "user"}, {"scope": "sandbox", "sandbox_id": guest.id}]
    paths = []
    for scope in scopes:
        stored = store_secret(api, "scoped", **scope)
        paths.append(f"/v1/credentials/{stored['credential_reference_id']}")
        arrives(stored["value"])
    api.post(f"{paths[-1]}:rotate", {"value": "rotated"})
    arrives("rotated")
    for path in paths:
        api.delete(path)
    wait_until(lambda: refused(world, guest), "the revocation")


def test_a_revocation_takes_two_seconds_at_most(world, api, guest):
    stored = store_secret(api, "leased")
    set_policy(guest, injecting("leased"))
    assert ask(world, guest)[1] == stored["value"]
    api.delete(f"/v1/credentials/{stored['credential_reference_id']}")
    time.sleep(2)  # the promised bound, which a slow machine can only make longer
    assert refused(world, guest)


def test_no_policy_widens_a_binding(world, api, guest):
    other = "other.example.com"
    mine = store_secret(api, "bound")["credential_reference_id"]
    foreign = store_secret(as_user(api, user="bob"), "bobs", scope="user")
    rules = [
        rule(other, credential_reference_id=mine),
        rule(HOST, credential_reference_id=foreign["credential_reference_id"]),
    ]
    set_policy(guest, allowing(HOST, other, rules=rules))
    assert refused(world, guest, other)
    assert refused(world, guest, HOST)


@pytest.mark.parametrize(
    ("column", "value"),
    [("network_policy_json", None), ("node_id", "elsewhere")],
)
def test_a_worker_gets_only_what_its_own_sandboxes_use(world, daemon, api, guest, column, value):
    """With the database changed, the dialer still asks, so only the api's check is in the way."""
    stored = store_secret(api, column)
    set_policy(guest, injecting(column))
    assert ask(world, guest)[1] == stored["value"]
    script = f"echo ready; until curl -sS https://{HOST}/ | grep 'no credential'; do :; done"
    change = f"UPDATE sandboxes SET {column} = ? WHERE id = ?"
    with database(daemon) as opened, guest.start(script, timeout=f"{TIMEOUT:g}s") as asking:
        asking.until("stdout")
        query = f"SELECT {column} FROM sandboxes WHERE id = ?"
        (before,) = opened.execute(query, (guest.id,)).fetchone()
        opened.execute(change, (value, guest.id))
        try:
            assert asking.until("process_exited").data["exit_code"] == 0
            if column == "node_id":  # what it has recorded is still taken, with a mark
                path = f"/v1/audit?sandbox_id={guest.id}&kind=deny"
                wait_until(lambda: any(r.get("former_node_id") == before for r in api.items(path)))
        finally:
            opened.execute(change, (before, guest.id))


def test_editing_the_database_moves_no_credential(world, daemon, api, guest):
    stored = store_secret(as_user(api, user="bob"), "moved", scope="user")
    with database(daemon) as opened:
        change = "UPDATE credentials SET owner_id = ? WHERE id = ?"
        opened.execute(change, (guest.id, stored["credential_reference_id"]))
    set_policy(guest, injecting("moved"))
    assert refused(world, guest)


def test_a_fork_gets_all_but_the_sandboxs_own_credentials(world, api, guest):
    other = "other.example.com"
    shared = store_secret(api, "inherited", scope="user")
    store_secret(api, "private", allowed_hosts=[other])
    store_secret(api, "private", allowed_hosts=[other], scope="sandbox", sandbox_id=guest.id)
    rules = [rule(HOST, credential_name="inherited"), rule(other, credential_name="private")]
    set_policy(guest, allowing(HOST, other, rules=rules))
    (child,) = guest.act("fork")["result"]["results"]
    with Sandbox(api, child["sandbox_id"]) as forked:
        assert ask(world, forked)[1] == shared["value"]
        assert refused(world, forked, other)
        own = store_secret(
            api, "private", allowed_hosts=[other], scope="sandbox", sandbox_id=forked.id
        )
        assert ask(world, forked, other)[1] == own["value"]
    assert ask(world, guest, other)[1]


def test_a_colleague_cannot_put_my_credential_to_use(api, guest):
    store_secret(api, "mine", scope="user")
    as_bob = Sandbox(as_user(api, user="bob"), guest.id)
    set_policy(guest, allowing())
    change = {"network_policy": {"mode": "set", "policy": injecting("mine")}}
    assert as_bob.api.request("PATCH", guest.path, change).status == 403
    set_policy(guest, injecting("mine"))
    set_policy(as_bob, injecting("mine") | {"egress": {"default_action": "deny"}})


def path_of(credential):
    return f"/v1/credentials/{credential['credential_reference_id']}"


def fork_as(api, sandbox):
    (child,) = Sandbox(api, sandbox.id).act("fork")["result"]["results"]
    return Sandbox(api, child["sandbox_id"])


@pytest.mark.parametrize("scope", ["sandbox", "user"])
def test_a_deleted_credential_is_not_replaced_by_a_wider_one(world, api, guest, scope):
    name = f"narrow-{scope}"
    fields = {"scope": scope, "sandbox_id": guest.id if scope == "sandbox" else None}
    wide, narrow = store_secret(api, name), store_secret(api, name, **fields)
    set_policy(guest, injecting(name))
    api.delete(path_of(narrow))
    assert refused(world, guest)
    set_policy(guest, injecting(name, value_format="bearer"))
    assert refused(world, guest)
    again = store_secret(api, name, rate_limit=UNCACHED, **fields)
    assert ask(world, guest)[1] == f"Bearer {again['value']}"
    api.delete(path_of(again))
    set_policy(guest, allowing())
    set_policy(guest, injecting(name))
    assert ask(world, guest)[1] == wide["value"]


def test_a_rule_that_a_colleague_added_earlier_gets_no_personal_credential(world, api, guest):
    as_bob = Sandbox(as_user(api, user="bob"), guest.id)
    mine = rule(HOST, credential_name="later") | {"rule_id": "mine"}
    mine["destination"]["path_prefix"] = "/mine"
    both = allowing(HOST, rules=[mine, rule(HOST, credential_name="later")])
    set_policy(guest, allowing(HOST, rules=[mine]))
    set_policy(as_bob, both)
    store_secret(api, "later")
    stored = store_secret(api, "later", scope="user")
    assert refused(world, guest)
    assert "did not set the rule" in guest.sh(f"curl -sS https://{HOST}/")
    set_policy(guest, both)  # as a client does that changes some other part
    assert refused(world, guest)

    set_policy(guest, allowing())
    set_policy(guest, injecting("later"))
    set_policy(as_bob, injecting("later") | {"egress": allowing(HOST, "b.example.com")["egress"]})
    assert ask(world, guest)[1] == stored["value"]


def test_a_templates_rule_gets_no_personal_credential(world, daemon, api):
    store_secret(api, "templated", scope="user")
    # The API does not change the built-in template, and building another is slow.
    change = "UPDATE templates SET network_policy_json = ? WHERE name = 'seed'"
    with database(daemon) as opened:
        opened.execute(change, (json.dumps(injecting("templated")),))
        try:
            sandbox = api.create()
        finally:
            opened.execute(change, (None,))
    with sandbox:
        assert "did not set the rule" in sandbox.sh(f"curl -sS https://{HOST}/")
        set_policy(sandbox, allowing())
        api.wait(api.patch(sandbox.path, {"network_policy": {"mode": "inherit_template_default"}}))
        assert refused(world, sandbox)


def test_a_colleagues_fork_gets_none_of_my_credentials(world, api, guest):
    other = "other.example.com"
    store_secret(api, "personal", scope="user")
    store_secret(api, "lent", allowed_hosts=[other], sandbox_id=guest.id, copy_to_forks=True)
    rules = [rule(HOST, credential_name="personal"), rule(other, credential_name="lent")]
    set_policy(guest, allowing(HOST, other, rules=rules))
    with fork_as(as_user(api, user="bob"), guest) as forked:
        assert refused(world, forked)
        assert refused(world, forked, other)


def test_a_secret_from_the_environment_goes_to_forks(world, daemon, api):
    made = daemon.cli("create", "--secret", f"FROM_ENV@{HOST}", env={"FROM_ENV": "first"})
    with Sandbox(api, made.stdout.strip()) as parent, fork_as(api, parent) as child:
        parent.delete()
        assert ask(world, child)[1] == "Bearer first"


def test_a_forks_copy_follows_its_original(world, api, guest):
    stored = store_secret(api, "copied", sandbox_id=guest.id, copy_to_forks=True)
    by_id = rule(HOST, credential_reference_id=stored["credential_reference_id"])
    set_policy(guest, allowing(HOST, rules=[by_id]))
    with fork_as(api, guest) as child:
        api.post(f"{path_of(stored)}:rotate", {"value": "rotated"})
        assert ask(world, child)[1] == "rotated"
        api.delete(path_of(stored))
        assert api.get("/v1/credentials?name=copied")["data"] == []


def test_a_rate_limit_counts_across_sandboxes(world, api, guest):
    stored = store_secret(api, "scarce", rate_limit={"requests": 3, "per": "1h"})
    assert stored["rate_limit"] == {"requests": 3, "per": "3600s"}
    set_policy(guest, injecting("scarce"))
    with api.create(network_policy=injecting("scarce")) as second:
        own = store_secret(api, "passing", scope="sandbox", sandbox_id=second.id)
        for sandbox in (guest, second, guest):
            assert ask(world, sandbox)[1] == stored["value"]
        head, arrived = ask(world, second)
    assert head.split()[1] == "429"
    assert arrived is None
    assert 3000 < int(re.search(r"(?i)retry-after: (\d+)", head)[1]) <= 3600
    assert api.request("GET", f"/v1/credentials/{own['credential_reference_id']}").status == 404


def test_a_rate_limit_lifts(world, api, guest):
    stored = store_secret(api, "paced", rate_limit={"requests": 1, "per": "1s"})
    set_policy(guest, injecting("paced"))
    for _ in range(2):
        wait_until(lambda: ask(world, guest)[1] == stored["value"], "the limit to lift")


def holds(path, needles):
    """Reads only the parts of a sparse file that have data."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if not size:
            return False
        with mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) as view:
            end = 0
            while True:
                try:
                    start = os.lseek(file.fileno(), end, os.SEEK_DATA)
                except OSError:
                    return False
                end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
                if any(view.find(needle, start, end) >= 0 for needle in needles):
                    return True


@pytest.mark.slow
def test_a_secret_is_nowhere_to_be_found(world, daemon, api):
    """Each place is also searched for something that must be there."""
    value = store_secret(api, "hidden")["value"]
    basic = base64.b64encode(f"x-access-token:{value}".encode())
    variable, witness = uuid.uuid4().hex, uuid.uuid4().hex
    world.web.routes["/echo"] = lambda asked: asked.reply(200, str(asked.headers).encode())
    policy = injecting("hidden", value_format="basic", placeholder_env="KEY")
    with api.create(network_policy=policy, env={"V": variable}, name=witness) as sandbox:
        sandbox.sh(f"(echo {witness}; env; curl -sv https://{HOST}/echo) >/root/seen 2>&1; sync")
        assert world.web.seen(HOST)[-1].headers["Authorization"] == f"Basic {basic.decode()}"
        sandbox.act("checkpoint")
        sandbox.act("suspend")
        pool = daemon.state_dir / "pool"
        guests = [p for part in ("sandboxes", "snapshots") for p in (pool / part).rglob("*")]
        guests = [path for path in guests if path.is_file()]
        assert {"memory", "disk"} <= {p.name for p in guests if holds(p, [witness.encode()])}
        assert not [path for path in guests if holds(path, [value.encode(), basic])]

        hosts = [p for part in ("api", "run") for p in (daemon.state_dir / part).rglob("*")]
        hosts = [p for p in (*hosts, daemon.log_path, *daemon.sandbox_logs()) if p.is_file()]
        assert any(holds(path, [witness.encode()]) for path in hosts)
        needles = [value.encode(), basic, variable.encode(), b"PRIVATE KEY"]
        assert not [path for path in hosts if holds(path, needles)]
        assert value not in str(list(api.items("/v1/audit")))


def key_ids_in_use(daemon):
    with database(daemon) as opened:
        columns = opened.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND c.name LIKE '%_sealed' AND t.name <> 'pending_calls'"
        ).fetchall()
        return {
            (table, sealed.split(".")[1])
            for table, column in columns
            for (sealed,) in opened.execute(f"SELECT {column} FROM {table}")
            if sealed
        }


def test_the_master_key_rotates(world, daemon, api):
    stored = store_secret(api, "lasting")
    root = api.get("/v1/egress-ca")
    with api.create(network_policy=injecting("lasting"), env={"KEPT": "yes"}) as sandbox:
        sandbox.act("checkpoint")
        api.post(f"{sandbox.path}/commands", {"command": ["true"]})
        before = key_ids_in_use(daemon)
        assert len(before) >= 7
        new = api.post("/v1/master-key:rotate")["key_id"]
        assert new not in {key for _, key in before}
        assert key_ids_in_use(daemon) == {(table, new) for table, _ in before}

        key_file = daemon.state_dir / "api/master.key"
        key_file.write_text(key_file.read_text().splitlines()[0])
        daemon.restart()
        assert api.get("/v1/egress-ca") == root
        assert sandbox.sh("echo $KEPT") == "yes"
        assert ask(world, sandbox)[1] == stored["value"]
        assert api.get("/v1/audit:verify")["intact"]
