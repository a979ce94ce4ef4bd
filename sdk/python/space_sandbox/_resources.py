"""What outlives sandboxes: checkpoints, secrets, volumes, networks and templates."""

import builtins
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Unpack

from ._connection import Connection, Json, given, segment
from ._errors import ConflictError, NotFoundError, SpaceError
from ._files import Files
from ._modes import Bound, Mode, Scoped, either
from ._options import Labels, PolicyOptions, policy_body


class Stored(Scoped[Mode]):
    """Is deleted at the end of a `with`."""

    def __init__(self, connection: Connection, collection: str, id: str) -> None:
        super().__init__(connection)
        self.id = id
        self._path = f"{collection}/{segment(id)}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def _release(self) -> None:
        with suppress(NotFoundError):
            await self._connection.call("DELETE", self._path)

    @either
    async def delete(self) -> None:
        """It is no error if it is gone already."""
        await self._release()


class Checkpoint(Stored[Mode]):
    def __init__(self, connection: Connection, id: str, label: str | None) -> None:
        super().__init__(connection, "/v1/snapshots", id)
        self.label = label


class Secret(Stored[Mode]):
    def __init__(self, connection: Connection, body: Json) -> None:
        super().__init__(connection, "/v1/credentials", body["credential_reference_id"])
        self.name: str = body["name"]
        self.hosts: list[str] = body["allowed_hosts"]
        self.scope: str = body["scope"]

    @either
    async def rotate(self, value: str) -> None:
        await self._connection.call("POST", f"{self._path}:rotate", {"value": value})


async def store_secret(connection: Connection, **fields: object) -> Json:
    return await connection.call("POST", "/v1/credentials", given(**fields), repeats=False)


class Secrets(Bound[Mode]):
    @either
    async def add(
        self,
        name: str,
        value: str,
        hosts: Sequence[str],
        *,
        scope: Literal["organization", "user"] = "organization",
    ) -> Secret[Mode]:
        """The value is sent only to `hosts`, and only where a policy has a SecretRule for it."""
        body = await store_secret(
            self._connection, name=name, value=value, allowed_hosts=hosts, scope=scope
        )
        return Secret(self._connection, body)

    @either
    async def list(self, name: str | None = None) -> builtins.list[Secret[Mode]]:
        found = await self._connection.items("/v1/credentials", name=name)
        return [Secret(self._connection, body) for body in found]


class Volume(Stored[Mode]):
    def __init__(self, connection: Connection, body: Json) -> None:
        super().__init__(connection, "/v1/volumes", body["id"])
        self.name: str = body["name"]
        self.size_mib: int = body["size_mib"]
        self.files: Files[Mode] = Files(connection, self._path)


class Volumes(Bound[Mode]):
    @either
    async def create(
        self, name: str, *, size_mib: int | None = None, source: str | None = None
    ) -> Volume[Mode]:
        """With `source`, it is a clone of that volume."""
        request = given(name=name, size_mib=size_mib, source=source)
        body = await self._connection.call("POST", "/v1/volumes", request, repeats=False)
        return Volume(self._connection, body)

    @either
    async def get(self, name: str) -> Volume[Mode]:
        body = await self._connection.call("GET", f"/v1/volumes/{segment(name)}")
        return Volume(self._connection, body)

    @either
    async def list(self) -> builtins.list[Volume[Mode]]:
        found = await self._connection.items("/v1/volumes")
        return [Volume(self._connection, body) for body in found]


class Network(Stored[Mode]):
    """Its members reach each other's TCP ports by name. It can be deleted once it has none."""

    def __init__(self, connection: Connection, body: Json) -> None:
        super().__init__(connection, "/v1/networks", body["id"])
        self.name: str = body["name"]
        self.labels: Labels = body["metadata"]

    @either
    async def members(self) -> dict[str, list[str]]:
        """The aliases of each, by its sandbox's id."""
        body = await self._connection.call("GET", self._path)
        return {member["sandbox_id"]: member["aliases"] for member in body["members"]}

    @either
    async def connect(self, sandbox_id: str, *, aliases: Sequence[str] = ()) -> None:
        request = {"sandbox_id": sandbox_id, "aliases": aliases}
        await self._connection.call("POST", f"{self._path}:connect", request)

    @either
    async def disconnect(self, sandbox_id: str) -> None:
        path, request = f"{self._path}:disconnect", {"sandbox_id": sandbox_id}
        await self._connection.call("POST", path, request, repeats=False)


class Networks(Bound[Mode]):
    @either
    async def create(self, name: str, *, labels: Labels | None = None) -> Network[Mode]:
        request = {"name": name, "metadata": dict(labels or {})}
        body = await self._connection.call("POST", "/v1/networks", request, repeats=False)
        return Network(self._connection, body)

    @either
    async def get(self, name: str) -> Network[Mode]:
        body = await self._connection.call("GET", f"/v1/networks/{segment(name)}")
        return Network(self._connection, body)

    @either
    async def list(self) -> builtins.list[Network[Mode]]:
        found = await self._connection.items("/v1/networks")
        return [Network(self._connection, body) for body in found]


@dataclass(frozen=True)
class Template:
    name: str
    description: str | None
    references: list[str]
    """Of its releases, each fit to create a sandbox from."""


_TEMPLATES = "/admin/api/v1/templates"


class Templates(Bound[Mode]):
    @either
    async def list(self) -> builtins.list[Template]:
        return [
            Template(body["name"], body["description"], [v["reference"] for v in body["variants"]])
            for body in await self._connection.items("/v1/templates")
        ]

    @either
    async def build(
        self,
        name: str,
        *,
        image: str | None = None,
        dockerfile: str | None = None,
        recipe: Json | None = None,
        tags: Sequence[str] = ("latest",),
        on_log: Callable[[str], object] | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> str:
        """From an OCI image, the text of a Dockerfile that copies no files, or the API's recipe.
        The policy is that of the build's commands. Returns the release's reference."""
        if len(given(image=image, dockerfile=dockerfile, recipe=recipe)) != 1:
            raise TypeError("give one of `image`, `dockerfile` and `recipe`")
        origin = given(
            from_image=image and {"reference": image},
            from_dockerfile=dockerfile and {"dockerfile": dockerfile},
        )
        request = given(
            recipe=recipe or {"origin": origin},
            publish_tags=tags,
            network_policy=policy_body(policy) if policy else None,
        )
        with suppress(ConflictError):
            await self._connection.call("POST", _TEMPLATES, {"name": name})
        builds = f"{_TEMPLATES}/{segment(name)}/builds"
        job = await self._connection.call("POST", builds, request, repeats=False)
        log: Json = {"next_offset": 0, "finished": False}
        while not log["finished"]:
            query = {"offset": log["next_offset"], "wait": True}
            log = await self._connection.call("GET", f"{builds}/{job['job_id']}/logs", query=query)
            for line in log["lines"]:
                if on_log:
                    on_log(line["message"])
        if log["build"]["state"] != "succeeded":
            raise SpaceError(f"the build has failed: {log['build']['error']}", "build_failed")
        return f"{name}@{log['build']['content_hash']}"

    @either
    async def keep_warm(self, reference: str, size: int) -> None:
        """Sets the size of its warm pool. This needs an operator's key."""
        await self._connection.call("PUT", "/v1/pools", {"template": reference, "size": size})

    @either
    async def delete(self, name: str) -> None:
        await self._connection.call("DELETE", f"{_TEMPLATES}/{segment(name)}", repeats=False)
