"""What the end-to-end tests share. conftest.py has the fixtures."""

from support.api import Api, Event, EventStream, Response, Result, Sandbox
from support.cli import Cli
from support.daemon import Daemon
from support.host import BUILD, ROOT, SPACE, TIMEOUT, wait_until

__all__ = [
    "BUILD",
    "ROOT",
    "SPACE",
    "TIMEOUT",
    "Api",
    "Cli",
    "Daemon",
    "Event",
    "EventStream",
    "Response",
    "Result",
    "Sandbox",
    "wait_until",
]
