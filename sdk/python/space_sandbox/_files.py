"""The files of a sandbox or of a volume."""

import builtins
from dataclasses import dataclass
from datetime import datetime
from typing import IO, Any, Literal

from ._connection import Connection, Json, given
from ._modes import Bound, Mode, either


@dataclass(frozen=True)
class FileInfo:
    path: str
    name: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    modified_at: datetime | None
    symlink_target: str | None


def _file_info(entry: Json) -> FileInfo:
    time = entry.get("modified_at")
    return FileInfo(
        entry["path"],
        entry["name"],
        entry["file_type"],
        entry["size_bytes"],
        entry["mode"],
        datetime.fromisoformat(time) if time else None,
        entry.get("symlink_target"),
    )


class Files(Bound[Mode]):
    """A volume has no users, and cannot append or rename."""

    def __init__(self, connection: Connection, owner_path: str, user: str | None = None) -> None:
        super().__init__(connection)
        self._owner_path = owner_path
        self._user = user

    def as_user(self, user: str) -> "Files[Mode]":
        return Files(self._connection, self._owner_path, user)

    async def _verb(self, verb: str, **fields: Any) -> Json:
        body = given(**fields, user=self._user)
        return await self._connection.call("POST", f"{self._owner_path}/files:{verb}", body)

    async def _read(self, path: str) -> bytes:
        route, query = f"{self._owner_path}/files/content", given(path=path, user=self._user)
        return (await self._connection.send("GET", route, query=query)).content

    async def _download(self, form: str, path: str, file: IO[bytes]) -> None:
        route, query = f"{self._owner_path}/files/{form}", given(path=path, user=self._user)
        body = await self._connection.open("GET", route, query=query)
        try:
            while piece := await body.read():
                file.write(piece)
        finally:
            await body.close()

    async def _upload(self, form: str, content: bytes | IO[bytes], **fields: Any) -> None:
        await self._connection.send(
            "PUT",
            f"{self._owner_path}/files/{form}",
            query=given(**fields, parents=True, user=self._user),
            content=content,
            repeats=not fields.get("append"),
        )

    @either
    async def read(self, path: str) -> bytes:
        return await self._read(path)

    @either
    async def read_text(self, path: str, encoding: str = "utf-8") -> str:
        return (await self._read(path)).decode(encoding)

    @either
    async def download(self, path: str, file: IO[bytes]) -> None:
        """Streams a file of any size into an open one."""
        await self._download("content", path, file)

    @either
    async def write(
        self,
        path: str,
        data: str | bytes | IO[bytes],
        *,
        mode: int | None = None,
        append: bool = False,
    ) -> None:
        """Makes the directories above it. An open file is streamed."""
        await self._upload(
            "content",
            data.encode() if isinstance(data, str) else data,
            path=path,
            mode=None if mode is None else f"{mode:o}",
            append=append or None,
        )

    @either
    async def download_tar(self, path: str, file: IO[bytes]) -> None:
        """The archive is the guest's word: unpack it with tarfile's `filter="data"`."""
        await self._download("tar", path, file)

    @either
    async def upload_tar(self, path: str, archive: bytes | IO[bytes]) -> None:
        """Unpacks a tar, plain or gzipped, in that directory."""
        await self._upload("tar", archive, path=path)

    @either
    async def stat(self, path: str) -> FileInfo:
        return _file_info((await self._verb("stat", path=path))["entry"])

    @either
    async def list(self, path: str = ".", *, depth: int = 1) -> builtins.list[FileInfo]:
        listing = await self._verb("list", path=path, depth=depth)
        return [*map(_file_info, listing["entries"])]

    @either
    async def mkdir(self, path: str) -> None:
        await self._verb("mkdir", path=path, parents=True)

    @either
    async def remove(self, path: str, *, recursive: bool = False) -> None:
        await self._verb("remove", path=path, recursive=recursive)

    @either
    async def rename(self, old_path: str, new_path: str) -> None:
        await self._verb("rename", old_path=old_path, new_path=new_path)
