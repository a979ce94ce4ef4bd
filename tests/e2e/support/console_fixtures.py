"""The fixtures of the console's tests. A file's tests share a daemon, a browser and a guest."""

import pytest

from support.console import MARKUP, WIDE, Console, launch
from support.secrets import allowing

__all__ = ["browser", "console", "guest", "signed_in"]


@pytest.fixture(scope="module")
def guest(world_daemon):
    fields = {"metadata": {MARKUP: MARKUP}, "network_policy": allowing("api.example.com")}
    return world_daemon.api.create(name=MARKUP, **fields)


@pytest.fixture(scope="module")
def browser(world):
    """After the world: Chromium aborts its requests when it hears that the network has changed."""
    with launch() as launched:
        yield launched


@pytest.fixture(scope="module")
def signed_in(browser, world_daemon):
    console = Console(browser, world_daemon)
    console.sign_in()
    return console


@pytest.fixture
def console(signed_in):
    signed_in.faults.clear()
    signed_in.page.set_viewport_size(WIDE)
    yield signed_in
    signed_in.page.unroute_all(behavior="ignoreErrors")
    assert signed_in.faults == []
    assert signed_in.page.locator("main img, .toast.failure").all_inner_texts() == []
