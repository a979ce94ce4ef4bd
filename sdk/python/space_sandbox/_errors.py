"""Errors, by what a caller can do about them."""

from collections.abc import Mapping
from typing import Any


class SpaceError(Exception):
    """`code` and `details` are the server's; `details["field"]` names a bad field, say."""

    def __init__(
        self,
        message: str,
        code: str = "",
        details: Mapping[str, str] | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.details = dict(details or {})
        self.request_id = request_id


class InvalidRequestError(SpaceError):
    """A value is malformed or past a limit."""


class AccessError(SpaceError):
    """The API key is missing, unknown or lacks the role; or the guest's user may not do this."""


class NotFoundError(SpaceError):
    """There is no such sandbox, checkpoint, template, file or program."""


class ConflictError(SpaceError):
    """The request does not fit the present state, as with a command in a stopped sandbox."""


class CapacityError(SpaceError):
    """A quota, a rate limit or the server's room is used up."""


class UnavailableError(SpaceError):
    """The server cannot be reached, or cannot serve now."""


class CommandError(SpaceError):
    """A command that was run with `check=True` has failed. `details` has its exit code."""


_CLASSES = {
    "invalid_request": InvalidRequestError,
    "unauthorized": AccessError,
    "forbidden": AccessError,
    "not_found": NotFoundError,
    "conflict": ConflictError,
    "idempotency_conflict": ConflictError,
    "failed_precondition": ConflictError,
    "quota_exceeded": CapacityError,
    "rate_limited": CapacityError,
    "capacity_unavailable": CapacityError,
    "service_unavailable": UnavailableError,
    "upstream_error": UnavailableError,
}


def error_from_json(body: Mapping[str, Any]) -> SpaceError:
    details = {entry["key"]: entry["value"] for entry in body.get("details") or ()}
    kind = _CLASSES.get(body["code"], SpaceError)
    return kind(body["message"], body["code"], details, body.get("request_id"))
