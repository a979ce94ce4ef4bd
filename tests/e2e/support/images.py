"""OCI images made from scratch, and a real registry to hold them."""

import functools
import gzip
import hashlib
import io
import json
import socket
import subprocess
import tarfile
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from support import host

BUSYBOX = Path("/bin/busybox")
USERNAME, PASSWORD = "tester", "secret-word"
HTPASSWD = "tester:$2y$04$VTl9vZHOtIg8Q7347J2iHOVpMTYMo6hfvPOkhtzQByxdV4nl.zqxW"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"

Member = tuple[tarfile.TarInfo, bytes]


def file(name: str, content: str | bytes = b"", mode: int = 0o644, **fields: Any) -> Member:
    """`fields` are those of a TarInfo."""
    data = content.encode() if isinstance(content, str) else content
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(data), mode
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def folder(name: str, mode: int = 0o755, **fields: Any) -> Member:
    return file(name, mode=mode, type=tarfile.DIRTYPE, **fields)


def symlink(name: str, target: str) -> Member:
    return file(name, mode=0o777, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name: str, target: str) -> Member:
    return file(name, type=tarfile.LNKTYPE, linkname=target)


def tar(*members: Member) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def busybox_layer() -> bytes:
    applets = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
    return tar(
        folder("bin"),
        file("bin/busybox", BUSYBOX.read_bytes(), 0o755),
        *(symlink(f"bin/{name}", "busybox") for name in applets if name != "busybox"),
        folder("etc"),
        file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1200:1300::/home/app:/bin/sh\n"),
        file("etc/group", "root:x:0:\napp:x:1300:\nstaff:x:50:\n"),
        folder("tmp", 0o1777),
    )


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def _describe(kind: str, data: bytes) -> dict[str, Any]:
    return {"mediaType": kind, "digest": digest(data), "size": len(data)}


@functools.lru_cache(8)
def _pack(layer: bytes) -> bytes:
    return gzip.compress(layer, 1, mtime=0)


@dataclass
class Image:
    """`layers` are plain tar archives; `settings` are Env, User, WorkingDir and the like."""

    layers: list[bytes]
    settings: dict[str, Any] = field(default_factory=dict)
    architecture: str = "amd64"

    def __post_init__(self) -> None:
        self.packed = [_pack(layer) for layer in self.layers]
        self.platform = {"os": "linux", "architecture": self.architecture}
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in self.layers]}
        self.config = json.dumps(
            self.platform | {"config": self.settings, "rootfs": rootfs}
        ).encode()
        layer_type = "application/vnd.oci.image.layer.v1.tar+gzip"
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": _describe("application/vnd.oci.image.config.v1+json", self.config),
            "layers": [_describe(layer_type, layer) for layer in self.packed],
        }
        self.manifest = json.dumps(manifest).encode()

    def save_oci(self, path: Path) -> str:
        blobs = [self.manifest, self.config, *self.packed]
        path.write_bytes(
            tar(
                file("oci-layout", '{"imageLayoutVersion": "1.0.0"}'),
                file("index.json", index(self)),
                *(file("blobs/" + digest(blob).replace(":", "/"), blob) for blob in blobs),
            )
        )
        return f"oci-archive:{path}"


def index(*images: Image) -> bytes:
    entries = [_describe(MANIFEST, each.manifest) | {"platform": each.platform} for each in images]
    return json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}).encode()


class Registry:
    """Debian's docker-registry on loopback. With `needs_login` it takes USERNAME and PASSWORD."""

    def __init__(self, home: Path, needs_login: bool = False) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        config: dict[str, Any] = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(home / "data")}},
            "http": {"addr": self.address},
        }
        if needs_login:
            (home / "htpasswd").write_text(HTPASSWD + "\n")
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(home / "htpasswd")}}
        (home / "config.yml").write_text(json.dumps(config))
        self.log_path = home / "log"
        with self.log_path.open("w") as log:
            command = ["docker-registry", "serve", str(home / "config.yml")]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
        passwords.add_password(None, self.address, USERNAME, PASSWORD, is_authenticated=True)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPBasicAuthHandler(passwords)
        )
        host.wait_until(lambda: "listening on" in self.log_path.read_text(), "the registry")

    def _send(self, method: str, url: str, data: bytes, kind: str) -> str:
        request = urllib.request.Request(url, data, {"Content-Type": kind}, method=method)
        with self._opener.open(request, timeout=host.TIMEOUT) as response:
            return str(response.headers["Location"])

    def push(self, name: str, *images: Image) -> str:
        """Tags one image, or an index of several, as `latest`. Returns the reference."""
        base = f"http://{self.address}/v2/{name}"
        for image in images:
            for blob in [image.config, *image.packed]:
                place = self._send("POST", f"{base}/blobs/uploads/", b"", "text/plain")
                self._send(
                    "PUT", f"{place}&digest={digest(blob)}", blob, "application/octet-stream"
                )
            self._send(
                "PUT", f"{base}/manifests/{digest(image.manifest)}", image.manifest, MANIFEST
            )
        top = (images[0].manifest, MANIFEST) if len(images) == 1 else (index(*images), INDEX)
        self._send("PUT", f"{base}/manifests/latest", *top)
        return f"{self.address}/{name}"

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
