"""A seeded walk of one real sandbox through its states, against the tables of docs/concepts.md."""

import os
import random

import pytest

from support.witness import Witness, attempt

SEED = int(os.environ.get("SPACE_TEST_SEED", 1))
STEPS_MAX = 200
STATES = {"running", "paused", "suspended", "stopped"}
# Where each verb leads, and from where. From any other state it is a conflict.
VERBS = {
    "pause": ("paused", {"running", "paused"}),
    "suspend": ("suspended", STATES - {"stopped"}),
    "wake": ("running", STATES - {"stopped"}),
    "start": ("running", STATES),
    "stop": ("stopped", STATES),
}


@pytest.mark.long
def test_every_verb_in_every_state_keeps_what_it_should(fresh_sandbox):
    choose = random.Random(SEED).choice
    untried = {(state, verb) for state in STATES for verb in VERBS}
    state, note, has_memory = "running", "first", True
    witness = Witness.of(fresh_sandbox, note)
    for step in range(STEPS_MAX):
        verb = choose([verb for verb in VERBS if (state, verb) in untried] or list(VERBS))
        untried.discard((state, verb))
        target, sources = VERBS[verb]
        expected = ("succeeded", None) if state in sources else ("failed", "conflict")
        assert attempt(witness.api, f"{witness.path}:{verb}") == expected, (state, verb)
        state = target if state in sources else state
        assert witness.get()["state"] == state
        has_memory &= state != "stopped"
        if state == "running":
            assert (witness.read() if has_memory else witness.read_after_boot()) == note
            note, has_memory = f"step{step}", True
            witness.write(note)
            if not untried:
                return
    pytest.fail(f"the walk never tried {untried}")
