"""Keyword arguments, and the request bodies that they stand for. The server checks the values."""

import hashlib
import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, Literal, TypedDict

from ._connection import Json, given
from ._errors import InvalidRequestError

Duration = float | str
"""Seconds, or a text such as "90s", "1.5m", "2h" or "7d"."""
Labels = Mapping[str, str | int | bool]
Destination = str | Json
"""A profile, HOST[:PORT][/PATH], *.domain, an address or a range; or the API's own form."""


@dataclass(frozen=True)
class Mount:
    volume: str
    subpath: str | None = None
    read_only: bool = False


@dataclass(frozen=True)
class SecretRule:
    """Has the gateway add the stored secret `name` to requests to `host`. It grants no access."""

    name: str
    host: str
    port: int = 443
    path_prefix: str | None = None
    header: str = "authorization"
    format: Literal["bearer", "basic", "raw"] | None = None
    """By default, `bearer` in Authorization and `raw` in any other header."""
    username: str | None = None


@dataclass(frozen=True)
class Service:
    """A command to keep running. Each command is a list of words, or a text for `sh -c`."""

    name: str
    command: str | Sequence[str] | None = None
    _: KW_ONLY
    image_command: bool = False
    """Runs the template's ENTRYPOINT, with `command` or its CMD."""
    env: Mapping[str, str] | None = None
    user: str | None = None
    cwd: str | None = None
    restart: Literal["always", "on_failure", "never"] = "always"
    max_restarts: int | None = None
    stop_signal: int | None = None
    stop_timeout: Duration | None = None
    ready: str | Sequence[str] | None = None
    """Is repeated after each start until it succeeds."""
    health: str | Sequence[str] | None = None
    """Is repeated for as long as the service runs."""
    health_interval: Duration | None = None


class PolicyOptions(TypedDict, total=False):
    allow: Sequence[Destination]
    allow_read: Sequence[Destination]
    allow_push: Sequence[str]
    deny: Sequence[Destination]
    default_action: Literal["deny", "allow", "ask"]
    secrets: Sequence[SecretRule]
    network_policy: Json


class CreateOptions(PolicyOptions, total=False):
    name: str
    labels: Labels
    env: Mapping[str, str]
    cpus: int
    memory_mib: int
    disk_mib: int
    ttl: Duration
    idle_timeout: Duration
    idle_action: Literal["suspend", "delete"]
    auto_lifecycle: Json
    volumes: Mapping[str, str | Mount]
    services: Sequence[Service]
    networks: Sequence[str] | Mapping[str, Sequence[str]]
    """Names, or the sandbox's aliases on each."""
    runtime: str


class CommandOptions(TypedDict, total=False):
    cwd: str
    user: str
    env: Mapping[str, str]
    timeout: Duration
    tag: str


def _check_keywords(options: Mapping[str, Any], known: type) -> None:
    """A misspelt `deny` or `ttl` must not be passed over."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def duration(value: Duration | None) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return f"{value:f}".rstrip("0").rstrip(".") + "s"


def selector(labels: Labels) -> str:
    def word(value: str | int | bool) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return re.sub(r"[\\,=]", r"\\\g<0>", text)

    return ",".join(f"{word(key)}={word(value)}" for key, value in labels.items())


def _host(text: str) -> Json:
    name, ports = text, {}
    if match := re.fullmatch(r"(?:\[(.+)]|([^:]+)):([0-9]+)", text):
        name, ports = match[1] or match[2], {"ports": [int(match[3])]}
    try:
        ipaddress.ip_network(name, strict=False)
        kind = "cidr" if "/" in name else "ip"
    except ValueError:
        kind = "wildcard_domain" if name.startswith("*.") else "domain"
    return {kind: name} | ports


def _destination(place: Destination) -> Json:
    if not isinstance(place, str):
        return place
    if "://" in place:
        raise InvalidRequestError(f"{place!r} is a URL; give HOST[:PORT][/PATH]")
    if re.fullmatch(r"[\w-]+(:[a-z]+)?", place):
        return {"profile": place}
    host, slash, path = place.partition("/")
    if not slash or "ip" in _host(host):
        return _host(place)
    return _host(host) | {"paths": [f"/{path}".removesuffix("/**").rstrip("/") + "/**"]}


def _push(text: str) -> Json:
    host, _, rest = text.partition("/")
    repository, colon, refs = rest.partition(":")
    if not repository or "://" in text:
        raise InvalidRequestError(f"{text!r} is not HOST/REPOSITORY[:REF[,REF...]]")
    push = given(repository=f"/{repository}", refs=refs.split(",") if colon else None)
    return _host(host) | {"push": push}


def _credential_rule(rule: SecretRule) -> Json:
    binding = given(
        credential_name=rule.name,
        header_name=rule.header,
        value_format=rule.format or ("bearer" if rule.header.lower() == "authorization" else "raw"),
        username=rule.username,
        placeholder_env=rule.name if rule.name.isidentifier() else None,
    )
    return {
        "rule_id": f"{rule.name[:100]}-{hashlib.sha256(repr(rule).encode()).hexdigest()[:8]}",
        "destination": given(exact_host=rule.host, port=rule.port, path_prefix=rule.path_prefix),
        "credential_header_bindings": [binding],
    }


def _policy(options: Mapping[str, Any]) -> Json | None:
    parts = given(**{key: options.get(key) for key in PolicyOptions.__annotations__})
    if "network_policy" in parts and len(parts) > 1:
        raise TypeError("`network_policy` is the whole policy, so it takes no `allow` or its kin")
    if "network_policy" in parts or not parts:
        return parts.get("network_policy")
    action = parts.pop("default_action", "deny")
    for key, value in parts.items():
        if isinstance(value, str):
            raise TypeError(f"`{key}` takes a list, not one string")
    if action == "allow" and (parts.get("allow_read") or parts.get("allow_push")):
        raise TypeError('with default_action="allow", `allow_read` and `allow_push` limit nothing')
    allow = [
        *map(_destination, parts.get("allow", ())),
        *(_destination(place) | {"access": "read"} for place in parts.get("allow_read", ())),
        *map(_push, parts.get("allow_push", ())),
    ]
    deny = [*map(_destination, parts.get("deny", ()))]
    return {
        "egress": {"default_action": action, "allow": allow, "deny": deny},
        "network_credential_rules": [*map(_credential_rule, parts.get("secrets", ()))],
    }


def policy_body(options: PolicyOptions) -> Json:
    _check_keywords(options, PolicyOptions)
    return _policy(options) or {"egress": {"default_action": "deny"}}


def _plain(mapping: Mapping[str, Any] | None) -> Json | None:
    return None if mapping is None else dict(mapping)


def _words(command: str | Sequence[str] | None) -> list[str] | None:
    if command is None:
        return None
    return ["sh", "-c", command] if isinstance(command, str) else list(command)


def service_body(service: Service) -> Json:
    check = given(command=_words(service.health), interval=duration(service.health_interval))
    return given(
        name=service.name,
        command=_words(service.command),
        image_command=service.image_command,
        env=_plain(service.env),
        user=service.user,
        cwd=service.cwd,
        restart=service.restart,
        max_restarts=service.max_restarts,
        stop_signal=service.stop_signal,
        stop_timeout=duration(service.stop_timeout),
        ready_command=_words(service.ready),
        health_check=check or None,
    )


def _networks(networks: Sequence[str] | Mapping[str, Sequence[str]]) -> list[Json]:
    if isinstance(networks, str):
        raise TypeError("`networks` takes a list, not one string")
    aliases = networks if isinstance(networks, Mapping) else {}
    return [given(name=name, aliases=aliases.get(name)) for name in networks]


def create_body(template: str, options: CreateOptions) -> Json:
    _check_keywords(options, CreateOptions)
    resources = given(
        vcpu=options.get("cpus"),
        memory_mib=options.get("memory_mib"),
        disk_mib=options.get("disk_mib"),
    )
    mounts = [
        given(path=path, **asdict(Mount(mount) if isinstance(mount, str) else mount))
        for path, mount in (options.get("volumes") or {}).items()
    ]
    return given(
        template=template,
        name=options.get("name"),
        metadata=_plain(options.get("labels")),
        env=_plain(options.get("env")),
        resources=resources or None,
        ttl=duration(options.get("ttl")),
        idle_timeout=duration(options.get("idle_timeout")),
        idle_action=options.get("idle_action"),
        auto_lifecycle=options.get("auto_lifecycle"),
        volume_mounts=mounts or None,
        services=[*map(service_body, options.get("services", ()))] or None,
        networks=_networks(options.get("networks", ())) or None,
        runtime=options.get("runtime"),
        network_policy=_policy(options),
    )


def command_body(command: str | Sequence[str], options: CommandOptions) -> Json:
    _check_keywords(options, CommandOptions)
    converted = {"env": _plain(options.get("env")), "timeout": duration(options.get("timeout"))}
    return given(command=_words(command), **{**options, **converted})
