"""Finding the server and the API key, as the command line does."""

import json
import os
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ._errors import AccessError, InvalidRequestError, UnavailableError

_NAMES_A_DAEMON = ("SPACE_STATE_DIR", "SPACE_CONFIG")
VARIABLES = ("SPACE_API_URL", "SPACE_API_TOKEN", *_NAMES_A_DAEMON, "XDG_CONFIG_HOME", "HOME")
_ALTERNATIVE = "run `space login URL`, or set SPACE_API_URL and SPACE_API_TOKEN"


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str = field(repr=False)
    pinned_certificate: Path | None

    def tls_context(self) -> ssl.SSLContext:
        if self.url.startswith("http:"):
            # It is never used, and loading the system's authorities takes longer than a create.
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context = ssl.create_default_context(cafile=self.pinned_certificate)
        if self.pinned_certificate:
            context.check_hostname = False
            context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def _trim(text: str) -> str:
    return text.removeprefix("\ufeff").strip()


def _state_dir() -> Path:
    if given := os.environ.get("SPACE_STATE_DIR"):
        return Path(given)
    with suppress(OSError):
        data = Path(os.environ.get("SPACE_CONFIG", "/etc/space/space.conf")).read_bytes()
        encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        for line in data.decode(encoding, "replace").splitlines():
            key, _, value = line.partition("=")
            if key.strip().lower().replace("_", "-") == "state-dir":
                return Path(value.strip())
    return Path("/var/lib/space")


def _read_state(name: str) -> str:
    path = _state_dir() / name
    try:
        return _trim(path.read_text())
    except PermissionError:
        remedy = f"use sudo, join the group `space`, {_ALTERNATIVE}"
        raise AccessError(f"no permission to read {path}: {remedy}") from None
    except OSError:
        remedy = f"start one with `sudo space serve`, {_ALTERNATIVE}"
        raise UnavailableError(f"no daemon has run here ({path} is missing): {remedy}") from None


def _is_local(url: str) -> bool:
    with suppress(AccessError, UnavailableError):
        return url == _read_state("url").rstrip("/")
    return False


def _local_token(url: str) -> str:
    if not _is_local(url):
        raise AccessError(f"set SPACE_API_TOKEN to an API key for {url}")
    if os.geteuid() != 0:
        with suppress(AccessError, UnavailableError):
            return _read_state("group.token")
    return _read_state("admin.token")


def _login() -> dict[str, str]:
    """The key that `space login` has kept, by its server's address; empty if there is none."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    path = Path(folder, "space/login.json")
    try:
        mode = path.stat().st_mode
    except OSError:
        return {}
    if mode & 0o077:
        raise AccessError(f"others have access to {path}, which holds your API key: chmod 600 it")
    with suppress(OSError, ValueError):
        match json.loads(path.read_bytes()):
            case {"format": 1, "url": str(url), "token": str(token)}:
                return {url.rstrip("/"): token}
    raise InvalidRequestError(f"{path} is not a login: run `space login` or `space logout`")


def find_endpoint(url: str | None, token: str | None) -> Endpoint:
    """A key from a file goes only to the server that it was kept for."""
    url = url or os.environ.get("SPACE_API_URL")
    if token is None:
        token = os.environ.get("SPACE_API_TOKEN") or None
    needs_login = token is None if url else not any(map(os.environ.get, _NAMES_A_DAEMON))
    login = _login() if needs_login else {}
    url = _trim(url or next(iter(login), None) or _read_state("url")).rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise InvalidRequestError(
            f'the server\'s address "{url}" is not a URL such as http://127.0.0.1:8080'
        )
    if token is None:
        token = login.get(url) or _local_token(url)
    token = _trim(token)
    if not (token and token.isascii() and token.isprintable()):
        raise AccessError("the API key is empty, or holds a character that no key has")
    is_pinned = url.startswith("https:") and _is_local(url)
    return Endpoint(url, token, _state_dir() / "tls.crt" if is_pinned else None)
