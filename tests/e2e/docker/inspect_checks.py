"""Inspect's own checks of a sandbox provider, on its Docker provider. Run it with pytest."""

import os

import pytest
from inspect_ai.util._sandbox.docker.docker import DockerSandboxEnvironment as Provider
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def sandbox_env():
    config = os.environ["COMPOSE_CONFIG"]
    await Provider.task_init("checks", config)
    environments = await Provider.sample_init("checks", config, {})
    yield environments["default"]
    await Provider.sample_cleanup("checks", config, environments, False)
    await Provider.task_cleanup("checks", config, True)
