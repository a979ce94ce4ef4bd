"""The E2B API over plain HTTP: its guards and refusals. test_e2b_sdks.py has the SDKs."""

import base64
import gzip
import hashlib
import os
import signal
import time
from datetime import datetime
from urllib.parse import urlencode

import pytest

from support import Sandbox, wait_until
from support.e2b import STREAM, Box, Rest, envelope
from support.secrets import as_user, store_secret
from test_downtime import sql, stay_down

FORM = "multipart/form-data; boundary=edge"
EVERY_ADDRESS = [f"8.0.{number // 256}.{number % 256}" for number in range(1024)]
# Answers each request on port 8000 with its own head. Perl starts far sooner than Python.
ECHO = r"""cd /tmp
perl -MIO::Socket::INET -e '
    $server = IO::Socket::INET->new(LocalPort => 8000, Listen => 5);
    open F, ">up";
    $/ = "\r\n\r\n";
    while ($c = $server->accept) { $head = <$c>; print $c "HTTP/1.0 200 OK$/$head"; close $c }' &
until [ -e up ]; do sleep .1; done
"""


@pytest.fixture(scope="module")
def rest(api):
    return Rest(api)


@pytest.fixture(scope="module")
def box(rest):
    with rest.sandbox(network={"maskRequestHost": "app.test:${PORT}"}) as made:
        yield made


def policy_of(api, marker):
    (found,) = (s for s in api.items("/v1/sandboxes") if s["metadata"] == marker)
    return api.get(f"/v1/sandboxes/{found['id']}/network-policy")


def seconds_until(text):
    return datetime.fromisoformat(text).timestamp() - time.time()


def test_env_prints_three_exports(cli, daemon):
    assert "`space template base` builds" in cli("env").stderr
    assert cli("env").stdout.splitlines() == [
        f"export E2B_API_URL='{daemon.url}'",
        f"export E2B_SANDBOX_URL='{daemon.url}'",
        f"export E2B_VOLUME_API_URL='{daemon.url}'",
        f"export E2B_API_KEY='{daemon.api.token}'",
    ]


def test_only_its_organizations_members_see_a_sandbox(api, rest, box):
    assert rest("GET", box.path).json["envdAccessToken"] == box.reply["envdAccessToken"]
    assert rest("GET", box.path, X_Api_Key="e2b_00").json["code"] == 401
    assert Rest(as_user(api, role="viewer"))("GET", "/v2/sandboxes").json["code"] == 403
    stranger = Rest(as_user(api, role="member", organization="e2b-strangers"))
    assert stranger("DELETE", box.path).json["code"] == 404
    assert stranger("GET", "/v2/sandboxes").json == []


def test_the_audit_log_has_the_call_but_not_the_id(api, rest):
    marker = {"test": "e2b-audit"}
    with rest.sandbox(metadata=marker) as box:
        (ours,) = (s["id"] for s in api.items("/v1/sandboxes") if s["metadata"] == marker)
        assert rest("POST", f"{box.path}/timeout", {"timeout": 600}).status == 204
        log = f"/v1/audit?sandbox_id={ours}"
        wait_until(lambda: "/sandboxes/{id}/timeout" in str(api.get(log)), "the record")
        assert box.id not in str(api.get(log))


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"mcp": {}}, 400, "`mcp` is not supported"),
        ({"iam": {"tokens": {}}}, 400, "`iam` is not supported"),
        ({"volumeMounts": [{"name": "a", "path": "/a"}]}, 404, "no such volume: a"),
        ({"network": {"egressProxy": {"address": "a:1"}}}, 400, "`egressProxy` is not supported"),
        ({"network": {"denyOut": ["http://x"]}}, 400, "denyOut"),
        ({"network": {"unknown": "x" * (128 << 10)}}, 400, "over 131072 bytes"),
        (
            {"network": {"denyOut": ["8.0.0.0/22"] * 1024, "allowOut": EVERY_ADDRESS}},
            400,
            "too many ranges",
        ),
        ({"network": {"exposeLocalhostPorts": False}}, 400, "is not supported"),
        ({"network": {"denyOut": ["203.0.113.0/24"], "allowOut": ["a.test"]}}, 400, "0.0.0.0/0"),
        ({"memoryMB": 1}, 400, "memory"),
        ({"pausedRetentionSeconds": 60}, 400, "pausedRetentionSeconds"),
        ({"timeout": -1}, 400, "timeout"),
        ({"templateID": "code-interpreter-v1"}, 404, "space template interpreter"),
        ({"templateID": "base:nothing"}, 404, "no release"),
    ],
)
def test_what_cannot_be_honoured_is_refused(rest, fields, status, words):
    refusal = rest("POST", "/v2/sandboxes", {"templateID": "base"} | fields)
    assert (refusal.status, refusal.json["code"]) == (status, status)
    assert words in refusal.json["message"]


def test_envd_and_execute_need_the_token_on_the_old_route_too(rest):
    request = {"templateID": "base", "secure": False, "timeout": 600}
    made = rest("POST", "/sandboxes", request, Idempotency_Key="e2b-once").json
    assert rest("POST", "/sandboxes", request, Idempotency_Key="e2b-once").json == made
    assert made["envdAccessToken"]
    for port, path in [
        ("49983", "/process.Process/List"),
        ("49983", "/files?path=x"),
        ("49999", "/execute"),
        ("49999", "/%65xecute"),
        ("49999", "/contexts/../restart"),
    ]:
        for token in (None, "0" * 64):
            headers = {"E2b-Sandbox-Id": made["sandboxID"], "E2b-Sandbox-Port": port}
            refusal = rest.api.request(
                "POST", path, {}, headers=headers | {"X-Access-Token": token}
            )
            assert refusal.status == 401, (path, token)
    assert rest("DELETE", f"/sandboxes/{made['sandboxID']}").status == 204


def test_a_signature_opens_one_file_for_one_use(box):
    def send(method, path, signed, **more):
        digest = hashlib.sha256(signed.format(box.reply["envdAccessToken"]).encode()).digest()
        signature = "v1_" + base64.b64encode(digest).decode().rstrip("=")
        query = urlencode({"path": path, "signature": signature} | more)
        return box.api.request(method, f"/files?{query}", body=b"<p>" if method == "POST" else None)

    assert send("POST", "a.html", "a.html:write::{}").status == 200
    page = send("GET", "a.html", "a.html:read::{}")
    assert (page.body, page.headers["Content-Security-Policy"]) == (b"<p>", "sandbox")
    assert send("POST", "a.html", "a.html:read::{}").status == 401
    assert send("GET", "b.html", "a.html:read::{}").status == 401
    assert send("GET", "a.html", "a.html:read::{}", username="root").status == 401
    assert send("GET", "a.html", "a.html:read::{}:1", signature_expiration=1).status == 401


def test_uploads_go_where_only_root_may_write(box):
    parts = (
        f'--edge\r\ncontent-disposition: form-data; name="file"; filename="{path}"\r\n\r\nnew\r\n'
        for path in ("/opt/first", "/etc/issue", "/opt/made/second")
    )
    body = "".join([*parts, "--edge--"]).encode()
    reply = box.request("POST", "/files?username=user", body, Content_Type=FORM)
    assert reply.status == 200, reply.body
    for path in ("/opt/first", "/etc/issue", "/opt/made/second"):
        assert box.request("GET", f"/files?path={path}").body == b"new"


def test_an_upload_is_whole_or_leaves_the_old_file(box):
    def post(body, **headers):
        return box.request("POST", "/files?path=kept", body, **headers).status

    content = b"\r\n--edg\r\n-" * 60_000
    part = b'--edge\r\ncontent-disposition: form-data; name="file"\r\n\r\n' + content
    assert (
        post(gzip.compress(part + b"\r\n--edge--"), Content_Type=FORM, Content_Encoding="gzip")
        == 200
    )
    assert post(part[:1000], Content_Type=FORM) == 400
    assert post(gzip.compress(b"new")[:-4], Content_Encoding="gzip") == 400
    assert post(b"new", Content_Encoding="br") == 400
    assert box.request("GET", "/files?path=kept").body == content


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\0\0\0",
        b"\0\xff\xff\xff\xff",
        envelope([]),
        envelope({"process": {"cmd": "true", "args": [1]}}),
        envelope({"process": {"cmd": "true", "cwd": "/nowhere"}}),
    ],
)
def test_a_bad_stream_ends_with_an_error(box, body):
    (end,) = box.stream("Start", body)
    assert end["error"]["code"] == "invalid_argument"


def test_streamed_input_finds_a_process_by_its_tag(box):
    process = {"cmd": "sh", "args": ["-c", "head -c 4 >got.new; mv got.new got"]}
    headers = {"E2b-Sandbox-Id": box.id, "X-Access-Token": box.reply["envdAccessToken"]}
    start = envelope({"process": process, "tag": "reader"})
    path = "/process.Process/Start"
    with box.api.open("POST", path, body=start, headers=headers | {"Content-Type": STREAM}):
        pass  # leaving does not end it
    messages = [{"start": {"process": {"tag": "reader"}}}, {"keepalive": {}}]
    messages += [{"data": {"input": {"stdin": text}}} for text in ("YWI=", "Y2Q=")]
    assert box.stream("StreamInput", b"".join(map(envelope, messages))) == [{}, {}]
    wait_until(lambda: box.request("GET", "/files?path=got").body == b"abcd", "the input")


def test_ports_by_host_and_by_header(box):
    assert box.sh(ECHO) == 0
    own = box.api.request("GET", "/", headers={"Host": f"8000-{box.id}.{box.reply['domain']}"})
    assert b"Host: app.test:8000\r\n" in own.body
    assert "Content-Security-Policy" not in own.headers
    shared = box.request("GET", "/", E2b_Sandbox_Port="8000")
    assert (shared.status, shared.headers["Content-Security-Policy"]) == (200, "sandbox")
    closed = box.request("GET", "/", E2b_Sandbox_Port="8001")
    assert closed.status == 502
    assert "port is not open" in closed.json["message"]


def test_through_a_proxy_ports_need_the_token(rest, box):
    proxied = {"X_Forwarded_Proto": "https"}
    token = rest("GET", box.path, **proxied).json["trafficAccessToken"]
    proxied["E2b_Sandbox_Port"] = "8001"
    assert box.request("GET", "/", **proxied).status == 403
    assert box.request("GET", "/", E2b_Traffic_Access_Token=token, **proxied).status == 502


def test_what_needs_no_token_is_small(box):
    keyless = {"E2b_Sandbox_Port": "49999", "X_Access_Token": None}
    assert box.request("POST", "/contexts", bytes(16384), **keyless).status == 502
    assert box.request("POST", "/contexts", bytes(16385), **keyless).status == 413
    assert box.api.request("GET", f"/files?signature=x&path={'a' * 16384}").status == 400


def test_a_watcher_with_too_many_changes_says_so(box):
    deep = "/".join(["\x01" * 250] * 15)
    assert box.sh(f"mkdir -p /tmp/watched/{deep}") == 0
    watcher = box.filesystem("CreateWatcher", {"path": "/tmp/watched", "recursive": True})
    assert box.sh(f"cd /tmp/watched/{deep} && : >one") == 0
    assert box.filesystem("GetWatcherEvents", watcher)["events"][0]["name"] == f"{deep}/one"
    assert box.sh(f"cd /tmp/watched/{deep} && for n in $(seq 800); do : >$n; done") == 0
    assert "over 16 MiB" in box.filesystem("GetWatcherEvents", watcher)["message"]


def test_off_loopback_ports_need_a_token_or_consent_and_the_ceiling_holds(make_daemon):
    daemon = make_daemon("--allow-plain-http", "--egress-ceiling", "example.com", start=False)
    daemon.api.url = "http://0.0.0.0:0"
    rest = Rest(daemon.start().api)
    for network in (
        {"allowPublicTraffic": True},
        {"denyOut": ["0.0.0.0/0"], "allowOut": ["a.test"]},
        {"allowOut": ["a.test"]},
    ):
        assert (
            rest("POST", "/v2/sandboxes", {"templateID": "base", "network": network}).status == 403
        )
    with rest.sandbox(network={"allowOut": ["example.com"]}) as box:
        assert policy_of(daemon.api, {})["egress"]["default_action"] == "deny"
    with rest.sandbox() as box:
        egress = policy_of(daemon.api, {})["egress"]
        assert (egress["default_action"], egress["allow"]) == ("deny", [{"domain": "example.com"}])
        assert box.request("GET", "/", E2b_Sandbox_Port="8000").status == 403
        token = {"E2b_Traffic_Access_Token": box.reply["trafficAccessToken"]}
        assert box.request("GET", "/", E2b_Sandbox_Port="8000", **token).status == 502
        daemon.flags.append("--e2b-public-ports")
        daemon.restart()
        assert box.request("GET", "/", E2b_Sandbox_Port="8000").status == 502


def test_an_allowed_range_is_cut_out_of_a_denied_one(api, rest):
    marker = {"test": "e2b-ranges"}
    network = {"denyOut": ["203.0.113.0/24", "198.51.100.7"], "allowOut": ["203.0.113.64/26"]}
    with rest.sandbox(metadata=marker, network=network):
        assert policy_of(api, marker)["egress"]["deny"] == [
            {"cidr": "203.0.113.0/26"},
            {"cidr": "203.0.113.128/25"},
            {"ip": "198.51.100.7"},
        ]


def test_use_does_not_put_off_the_timeout(api, rest):
    marker = {"test": "e2b-timeout"}
    with rest.sandbox(metadata=marker, timeout=2) as box:
        wait_until(lambda: box.request("GET", "/files?path=/proc/version").status == 502, "its end")
        assert rest("GET", box.path).status == 404
        wait_until(lambda: all(s["metadata"] != marker for s in api.items("/v1/sandboxes")))


def test_a_timeout_can_pause_and_traffic_resume(rest):
    with rest.sandbox(timeout=1, autoPause=True, autoResume={"enabled": True}) as box:
        wait_until(lambda: rest("GET", box.path).json["state"] == "paused", "the pause")
        assert box.request("GET", "/files?path=/etc/passwd", X_Access_Token="wrong").status == 401
        assert rest("POST", f"{box.path}/pause").status == 409
        assert box.sh("exit 7") == 7
        assert rest("GET", box.path).json["state"] == "running"
        logs = rest("GET", f"/v2{box.path}/logs").json["logs"]
        assert [entry["message"] for entry in logs][-1] == "wake: succeeded"
        for query, wanted in [
            ("direction=backward&limit=2", ["wake: succeeded", "suspend: succeeded"]),
            ("search=susp", ["suspend: succeeded"]),
            ("level=error", []),
        ]:
            logs = rest("GET", f"/v2{box.path}/logs?{query}").json["logs"]
            assert [entry["message"] for entry in logs] == wanted


@pytest.mark.slow
def test_a_paused_sandbox_goes_at_the_end_of_its_retention(make_daemon):
    daemon = make_daemon()
    rest = Rest(daemon.api)
    with rest.sandbox(pausedRetentionSeconds=3600) as box:

        def hours_left():
            end = rest("GET", box.path).json["expiresAt"]
            return end and round(seconds_until(end) / 3600)

        assert hours_left() is None
        for method, route, body, hours in [
            ("POST", "pause", {}, 1),
            ("POST", "connect", {}, None),
            ("PUT", "paused-retention", {"pausedRetentionSeconds": 7200}, None),
            ("POST", "pause", {"memory": False}, 2),
            ("PUT", "paused-retention", {"pausedRetentionSeconds": None}, None),
            ("PUT", "paused-retention", {"pausedRetentionSeconds": 10800}, 3),
        ]:
            assert rest(method, f"{box.path}/{route}", body).status < 300
            assert hours_left() == hours, (route, body)
        stay_down(daemon, 2)
        daemon.start()
        assert hours_left() == 3
        sql(daemon, "UPDATE sandboxes SET discard_at = 1, idle_check_at = 1")
        wait_until(lambda: not daemon.sandboxes(), "the sandbox to go")


def test_a_resume_without_memory_boots_the_disk(rest):
    with rest.sandbox() as box:
        assert box.sh("touch on-disk /dev/shm/in-memory") == 0
        assert rest("POST", f"{box.path}/pause").status == 204
        assert box.request("GET", "/health").json["message"] == "The sandbox was not found"
        assert rest("POST", f"/v2{box.path}/connect", {"memory": False}).status == 201
        assert box.sh("test -e on-disk && ! test -e /dev/shm/in-memory") == 0


@pytest.mark.slow
def test_a_timeout_that_is_set_during_a_wake_counts(make_daemon):
    daemon = make_daemon()
    rest = Rest(daemon.api)
    with rest.sandbox(timeout=600) as box:
        (ours,) = daemon.sandboxes()
        assert rest("POST", f"{box.path}/pause").status == 204
        worker = daemon.child("worker").pid
        os.kill(worker, signal.SIGSTOP)
        try:
            wake = daemon.api.post(f"{ours.path}:wake")
            assert rest("POST", f"{box.path}/timeout", {"timeout": 86400}).status == 204
        finally:
            os.kill(worker, signal.SIGCONT)
        daemon.api.wait(wake)
        assert seconds_until(rest("GET", box.path).json["endAt"]) > 80000


@pytest.mark.slow
def test_forks_outlast_their_making_and_are_listed_in_pages(api, rest):
    with rest.sandbox(metadata={"test": "e2b-fork"}) as box:
        (ours,) = (
            s["id"] for s in api.items("/v1/sandboxes") if s["metadata"].get("test") == "e2b-fork"
        )
        assert rest("POST", f"{box.path}/timeout", {"timeout": 240}).status == 204
        (made,) = Sandbox(api, ours).act("fork")["result"]["results"]
        assert rest("POST", f"{box.path}/timeout", {"timeout": 3600}).status == 204
        with Sandbox(api, made["sandbox_id"]) as native:
            shown = native.get()
            assert seconds_until(shown["expires_at"]) - seconds_until(shown["created_at"]) > 299
            (forked,) = rest("POST", f"{box.path}/fork", {"timeout": 86400}).json
            ids = [box.id, forked["sandbox"]["sandboxID"]]
            assert seconds_until(rest("GET", f"/sandboxes/{ids[1]}").json["endAt"]) > 80000
            for order, wanted in (("asc", ids), ("desc", ids[::-1])):
                listing = f"/v2/sandboxes?metadata=test%3De2b-fork&limit=1&order={order}"
                first = rest("GET", listing)
                last = rest("GET", f"{listing}&nextToken={first.headers['X-Next-Token']}")
                assert [each["sandboxID"] for each in first.json + last.json] == wanted
                assert "X-Next-Token" not in last.headers
        assert rest("DELETE", f"/sandboxes/{ids[1]}").status == 204


@pytest.mark.slow
def test_a_crash_leaves_the_sdk_what_the_core_has(make_daemon):
    daemon = make_daemon()
    rest = Rest(daemon.api)

    def cut_short(point, method, path, body):
        daemon.crash_at(point)
        with pytest.raises(ConnectionError):
            rest(method, path, body)
        assert daemon.has_crashed()
        daemon.wait_ready()
        operations = "/v1/operations"
        wait_until(lambda: all(each["completed_at"] for each in daemon.api.items(operations)))
        return rest("GET", "/v2/sandboxes?order=asc").json

    request = {"templateID": "base", "timeout": 3600}
    (parent,) = cut_short("operation-accepted", "POST", "/v2/sandboxes", request)
    path = f"/sandboxes/{parent['sandboxID']}"
    for number, point in enumerate(["operation-performed", "operation-recorded"]):
        network = {"denyOut": [f"203.0.113.{number}"]}
        (parent,) = cut_short(point, "PUT", f"{path}/network", network)
        assert policy_of(daemon.api, {})["egress"]["deny"] == [{"ip": f"203.0.113.{number}"}]
        assert parent.get("network") == network
    for count, point in enumerate(["fork-saved", "fork-children-queued"], 2):
        listed = cut_short(point, "POST", f"{path}/fork", {"timeout": 86400})
        assert len(listed) == len(daemon.sandboxes()) == count
        assert listed[-1]["network"] == network
        assert seconds_until(listed[-1]["endAt"]) > 80000


def test_a_name_that_fits_a_template_and_a_snapshot_deletes_neither(api, rest, box):
    made = rest("POST", f"{box.path}/snapshots", {"name": "e2b-twin", "memory": False}).json
    assert rest("POST", "/v3/templates", {"name": "e2b-twin"}).status == 202
    assert rest("DELETE", "/templates/e2b-twin").status == 409
    assert rest("GET", "/snapshots?name=e2b-twin").json == [made]
    assert rest("GET", "/snapshots?name=e2b-twin:default").json == [made]
    assert rest("DELETE", f"/templates/{made['snapshotID']}").status == 204
    assert api.request("GET", "/v1/templates/e2b-twin").status == 200
    assert rest("DELETE", "/templates/e2b-twin").status == 204
    assert api.request("GET", "/v1/templates/e2b-twin").status == 404


def test_a_snapshots_tag_may_look_like_a_builds_id(rest, box):
    name = "e2b-step:01890a5d-ac96-774b-bcce-b302099a8057"
    assert box.sh("echo saved >/tmp/step") == 0
    made = rest("POST", f"{box.path}/snapshots", {"name": name})
    assert made.status == 201, made.body
    with rest.sandbox(templateID=name) as copy:
        assert copy.sh("grep saved /tmp/step") == 0
    assert rest("DELETE", f"/templates/{made.json['snapshotID']}").status == 204


def test_a_snapshot_cannot_take_a_templates_name(rest, box):
    assert rest("POST", f"{box.path}/snapshots", {"name": "base"}).status == 409


def test_deleting_by_name_spares_the_checkpoints_of_other_apis(api, rest, box, sandbox):
    sandbox.act("checkpoint", {"label": "e2b-namesake", "disk_only": True})
    (native,) = rest("GET", "/snapshots?name=e2b-namesake").json
    request = {"name": "e2b-namesake", "memory": False}
    assert rest("POST", f"{box.path}/snapshots", request).status == 201
    assert rest("DELETE", "/templates/e2b-namesake").status == 204
    assert rest("GET", "/snapshots?name=e2b-namesake").json == [native]
    assert rest("DELETE", f"/templates/{native['snapshotID']}").status == 204


def test_a_refresh_puts_the_timeout_off_and_never_nearer(rest):
    with rest.sandbox(timeout=600) as box:
        for duration in (3600, 1):
            assert rest("POST", f"{box.path}/refreshes", {"duration": duration}).status == 204
            assert 3000 < seconds_until(rest("GET", box.path).json["endAt"]) <= 3600


def test_envd_tells_the_variables_and_the_usage(rest, box):
    assert box.request("GET", "/envs").json["E2B_SANDBOX_ID"] == box.id
    usage = box.request("GET", "/metrics").json
    assert 0 < usage["mem_used_mib"] < usage["mem_total_mib"] <= box.reply["memoryMB"]
    assert usage["cpu_count"] == box.reply["cpuCount"]
    for path in ("/envs", "/metrics"):
        assert box.request("GET", path, X_Access_Token=None).status == 401


def test_an_upload_has_the_events_of_e2bs(box):
    box.filesystem("MakeDir", {"path": "uploads"})
    watcher = box.filesystem("CreateWatcher", {"path": "uploads"})
    for kinds in (["CREATE", "CHMOD", "WRITE"], ["WRITE"]):
        assert box.request("POST", "/files?path=uploads/a", b"text").status == 200
        events = box.filesystem("GetWatcherEvents", watcher)["events"]
        assert events == [{"name": "a", "type": f"EVENT_TYPE_{kind}"} for kind in kinds]


@pytest.mark.slow
def test_a_create_chooses_the_size_and_a_connect_cannot(rest):
    with rest.sandbox(cpuCount=2, memoryMB=512) as box:
        assert (box.reply["cpuCount"], box.reply["memoryMB"]) == (2, 512)
        usage = box.request("GET", "/metrics").json
        assert usage["cpu_count"] == 2
        assert 384 < usage["mem_total_mib"] <= 512
        assert rest("POST", f"/v2{box.path}/connect", {"memoryMB": 512}).status == 200
        assert rest("POST", f"/v2{box.path}/connect", {"memoryMB": 1024}).status == 400


@pytest.mark.parametrize("flag", ["--max-sandboxes=1", "--memory-headroom-mib=1000000"])
def test_a_full_server_answers_as_a_full_team(make_daemon, flag):
    daemon = make_daemon(flag)
    if "max" in flag:
        daemon.api.create()
    refusal = Rest(daemon.api)("POST", "/v2/sandboxes", {"templateID": "base"})
    assert refusal.status == 429
    assert "maximum number of concurrent sandboxes" in refusal.json["message"]


def test_base_is_the_seed_until_a_build_of_that_name_succeeds(api):
    rest = Rest(as_user(api, role="member", organization="e2b-own-base"))
    assert rest("POST", "/v3/templates", {"name": "base"}).status == 202
    assert rest("GET", "/templates/aliases/base").json["templateID"] == "seed"
    with rest.sandbox() as box:
        assert rest("GET", box.path).json["state"] == "running"


def test_commands_learn_which_sandbox_they_are_in(rest):
    with rest.sandbox(envVars={"E2B_TEAM_ID": "mine"}) as parent:
        (forked,) = rest("POST", f"{parent.path}/fork", {"timeout": 3600}).json
        child = Box(parent.api, forked["sandbox"])
        try:
            for box in (parent, child):
                said = "$E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID $E2B_TEAM_ID"
                assert box.sh(f'test "{said}" = "true {box.id} base mine"') == 0
        finally:
            rest("DELETE", child.path)


def test_a_request_names_at_most_32_tags(rest):
    request = {"name": "seed", "target": "seed", "tags": [f"v{number}" for number in range(33)]}
    for route in ("POST /v3/templates", "POST /templates/tags", "DELETE /templates/tags"):
        assert "at most 32 tags" in rest(*route.split(), request).json["message"]


@pytest.mark.slow
def test_the_log_and_the_secrets_go_past_one_batch(api):
    member = as_user(api, role="member", organization="e2b-batches")
    rest = Rest(member)
    names = [f"secret-{number}" for number in range(130)]
    for name in names:
        assert rest("POST", "/secrets", {"name": name, "value": "a-long-value"}).status == 201
    for number in range(3):
        store_secret(member, f"personal-{number}", scope="user")
    first = rest("GET", "/secrets?limit=128")
    last = rest("GET", f"/secrets?nextToken={first.headers['X-Next-Token']}")
    assert [each["name"] for each in first.json + last.json] == names[::-1]
    with rest.sandbox() as box:
        (ours,) = member.items("/v1/sandboxes")
        for _ in range(260):
            member.patch(f"/v1/sandboxes/{ours['id']}", {}, headers={"Prefer": "wait=300"})
        assert len(rest("GET", f"/v2{box.path}/logs").json["logs"]) == 261
