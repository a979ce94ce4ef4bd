"""How one definition serves both blocking and asyncio callers.

Every method is written as a coroutine and marked `@either`. On an object of an asyncio client it is
called as it is. On one of a blocking client it never suspends, so it is run to its end on the spot.
The type parameter, Sync or Async, tells a type checker which.
"""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from ._connection import Connection


class Sync:
    """Marks the objects of a blocking client, as in `Process[Sync]`."""


class Async:
    """Marks the objects of an asyncio client, as in `Process[Async]`."""


Mode = TypeVar("Mode")
Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def run(coroutine: Coroutine[Any, Any, Value]) -> Value:
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: Value = end.value
        return value
    coroutine.close()
    raise AssertionError("a blocking call has suspended")


class Bound(Generic[Mode]):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _require_blocking(self, keyword: str) -> None:
        if self._connection.is_async:
            raise TypeError(f"this object belongs to an asyncio client: use `async {keyword}`")


class Scoped(Bound[Mode]):
    """Is released at the end of a `with` or an `async with`."""

    async def _release(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._require_blocking("with")
        return self

    def __exit__(self, *_: object) -> None:
        run(self._release())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._release()


class either(Generic[Arguments, Value]):
    def __init__(
        self, method: Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Value]]
    ) -> None:
        @functools.wraps(method)
        def blocking(*arguments: Any, **options: Any) -> Value:
            return run(method(*arguments, **options))

        self._method = method
        self._blocking = blocking

    @overload
    def __get__(self, instance: Bound[Sync], owner: type) -> Callable[Arguments, Value]: ...
    @overload
    def __get__(
        self, instance: Bound[Async], owner: type
    ) -> Callable[Arguments, Coroutine[Any, Any, Value]]: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        is_async = instance is not None and instance._connection.is_async
        return (self._method if is_async else self._blocking).__get__(instance, owner)
