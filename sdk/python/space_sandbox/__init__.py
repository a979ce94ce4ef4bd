"""The Python client of space. Each class has a blocking form and an asyncio form.

from space_sandbox import Sandbox

with Sandbox.create(allow=["pip"]) as box:
    print(box.exec(["echo", "hi"]).stdout)
"""

from ._client import AsyncClient, AsyncSandbox, Client, Sandbox
from ._commands import Output, Process, Result
from ._errors import (
    AccessError,
    CapacityError,
    CommandError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    SpaceError,
    UnavailableError,
)
from ._files import FileInfo
from ._modes import Async, Sync
from ._options import Mount, SecretRule, Service
from ._resources import Checkpoint, Network, Secret, Template, Volume
from ._sandbox import SandboxInfo
from ._services import ServiceInfo

__all__ = [
    "AccessError",
    "Async",
    "AsyncClient",
    "AsyncSandbox",
    "CapacityError",
    "Checkpoint",
    "Client",
    "CommandError",
    "ConflictError",
    "FileInfo",
    "InvalidRequestError",
    "Mount",
    "Network",
    "NotFoundError",
    "Output",
    "Process",
    "Result",
    "Sandbox",
    "SandboxInfo",
    "Secret",
    "SecretRule",
    "Service",
    "ServiceInfo",
    "SpaceError",
    "Sync",
    "Template",
    "UnavailableError",
    "Volume",
]
