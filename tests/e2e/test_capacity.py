"""What a host admits, and what one guest may take of it."""

import os

from support import wait_until

HOST_MIB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") >> 20


def refusal(api, path, body=None):
    operation = api.wait(api.post(path, body), "failed")
    return operation["terminal_error_code"], operation["terminal_error"]["reason"]


def test_what_does_not_fit_is_refused_until_there_is_room(make_daemon):
    room_for_one = 1024 * 100 // HOST_MIB + 1
    daemon = make_daemon("--overcommit-percent", room_for_one)
    api, no_memory = daemon.api, ("capacity_unavailable", "node_memory_capacity")
    first = api.create()
    assert refusal(api, "/v1/sandboxes", {"template": "seed"}) == no_memory
    first.act("suspend")
    second = api.create()
    daemon.restart()
    assert refusal(api, f"{first.path}:wake") == no_memory
    assert first.get()["state"] == "suspended"
    second.delete()
    first.act("wake")

    first.act("suspend")
    daemon.flags = ["--memory-headroom-mib", str(HOST_MIB)]
    daemon.restart()
    assert refusal(api, f"{first.path}:wake") == no_memory


def test_a_fork_makes_the_children_that_fit_and_says_why_not_the_rest(make_daemon):
    daemon = make_daemon("--overcommit-percent", 2048 * 100 // HOST_MIB + 1)
    parent = daemon.api.create()
    results = parent.act("fork", {"count": 3})["result"]["results"]
    made = [result["sandbox_id"] for result in results if "sandbox_id" in result]
    errors = [result["error"]["code"] for result in results if "error" in result]
    assert (len(made), errors) == (1, ["capacity_unavailable"] * 2)
    assert {sandbox.id for sandbox in daemon.sandboxes()} == {parent.id, *made}
    assert refusal(daemon.api, f"{parent.path}:fork") == (errors[0], "node_memory_capacity")

    daemon.cli("rm", *made)
    complaint = daemon.cli("fork", "-n", "2", parent.id, status=1).stderr
    assert "only 1 of 2 were made: the node admits" in complaint


def test_disk_throughput_is_capped(make_daemon):
    sandbox = make_daemon("--disk-mib-per-second", "2").api.create()
    # A limit can only make it slower, so a busy host cannot fail this.
    write = "dd if=/dev/zero of=/root/file bs=256K count=32 oflag=direct status=none"
    before, after = sandbox.sh(f"date +%s.%N; {write}; date +%s.%N").split()
    assert float(after) - float(before) > 2.5


def test_memory_that_a_guest_frees_goes_back_to_the_host(daemon, fresh_sandbox):
    def held_mib():
        return int(daemon.vmm(fresh_sandbox.id).status()["RssAnon"].split()[0]) >> 10

    before = held_mib()
    fresh_sandbox.sh("dd if=/dev/zero of=/dev/shm/filler bs=1M count=200 status=none")
    assert held_mib() > before + 190
    fresh_sandbox.sh("rm /dev/shm/filler; echo kept >/dev/shm/note")
    wait_until(lambda: held_mib() < before + 80, "the guest to hand its free pages back")
    fresh_sandbox.act("suspend")
    fresh_sandbox.act("wake")
    assert fresh_sandbox.sh("cat /dev/shm/note") == "kept"


def test_clones_share_their_templates_memory(daemon, sandbox, fresh_sandbox):
    fresh_sandbox.sh("true")
    # Firecracker maps the file in several parts.
    parts = (daemon.vmm(fresh_sandbox.id).proc / "smaps").read_text().split("/memory\n")[1:]
    assert sum(int(part.partition("Shared_Clean:")[2].split()[0]) for part in parts) > 4096
