"""A mock of AWS on loopback: providers of keys that expire, and an S3 that takes only those."""

import hashlib
import hmac
import http.server
import json
import re
import secrets
import threading
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

ROLE = "arn:aws:iam::123456789012:role/space"
ROLES = "/latest/meta-data/iam/security-credentials/"


@dataclass
class Keys:
    secret: str
    token: str
    expires_at: int


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "Aws"

    def answer(self) -> None:
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        serve = self.serve_bucket if self.path.startswith("/bucket/") else self.serve_keys
        status, body = serve()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"tag"')
        self.end_headers()
        self.wfile.write(body.encode() if isinstance(body, str) else body)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_: Any) -> None:
        pass

    def serve_keys(self) -> tuple[int, str | bytes]:
        aws, asked = self.server, (self.command, self.path)
        has_session = self.headers["X-aws-ec2-metadata-token"] == aws.session
        form = parse_qs(self.body.decode())
        if aws.is_down:
            return 503, "<Code>ServiceUnavailable</Code>"
        if asked == ("PUT", "/latest/api/token"):
            return (
                200 if self.headers["X-aws-ec2-metadata-token-ttl-seconds"] else 400
            ), aws.session
        if asked == ("GET", ROLES) and has_session:
            return 200, "space"
        if asked == ("GET", f"{ROLES}space") and has_session:
            return 200, json.dumps(aws.issue())
        if asked == ("GET", "/v1/credentials") and self.headers["Authorization"] == aws.identity:
            return 200, json.dumps(aws.issue())
        wanted = {"Action": "AssumeRoleWithWebIdentity", "RoleArn": ROLE}
        wanted["WebIdentityToken"] = aws.identity
        if asked == ("POST", "/") and all(form.get(name) == [wanted[name]] for name in wanted):
            keys = aws.issue()
            keys["SessionToken"] = keys.pop("Token")
            members = "".join(f"<{name}>{value}</{name}>\n" for name, value in keys.items())
            return 200, f"<Result><Credentials>{members}</Credentials></Result>"
        return 401, "<Code>InvalidIdentityToken</Code>"

    def find_fault(self) -> str | None:
        """Checks a signature of version 4."""
        pattern = r"Credential=(\w+)/(\S+), *SignedHeaders=(\S+), *Signature=(\w+)"
        match = re.search(pattern, self.headers["Authorization"] or "")
        keys = self.server.keys.get(match[1]) if match else None
        if not match or not keys or self.headers["x-amz-security-token"] != keys.token:
            return "InvalidAccessKeyId"
        scope, names, signature = match.groups()[1:]
        url = urlsplit(self.path)
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        digest = hashlib.sha256(self.body).hexdigest()
        request = "\n".join([self.command, url.path, url.query, headers, names, digest])
        summary = hashlib.sha256(request.encode()).hexdigest()
        text = "\n".join(["AWS4-HMAC-SHA256", self.headers["x-amz-date"], scope, summary])
        key = f"AWS4{keys.secret}".encode()
        for part in [*scope.split("/"), text]:
            key = hmac.digest(key, part.encode(), "sha256")
        if key.hex() != signature or "x-amz-security-token" not in names:
            return "SignatureDoesNotMatch"
        return "ExpiredToken" if time.time() >= keys.expires_at else None

    def serve_bucket(self) -> tuple[int, str | bytes]:
        fault = self.find_fault()
        self.server.outcomes[fault] += 1
        if fault:
            return (400 if fault == "ExpiredToken" else 403), f"<Code>{fault}</Code>"
        name, _, query = self.path.partition("?")
        objects = self.server.objects
        if self.command == "PUT":
            objects[name] = (objects.get(name, b"") if query else b"") + self.body
        elif self.command == "DELETE":
            objects.pop(name, None)
        elif self.command == "GET":
            first, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{1 << 40}"))
            return 200, objects[name][first : last + 1]
        return 200, "<UploadId>1</UploadId>"


class Aws(http.server.ThreadingHTTPServer):
    def __init__(self, lifetime: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lifetime, self.is_down = lifetime, False
        self.session, self.identity = secrets.token_hex(), secrets.token_hex()
        self.keys: dict[str, Keys] = {}
        self.objects: dict[str, bytes] = {}
        self.outcomes: Counter[str | None] = Counter()  # of S3's requests, by their fault

    def issue(self) -> dict[str, str]:
        name = f"ASIA{secrets.token_hex(8).upper()}"
        token = f"{secrets.token_hex(500)}/+=="
        keys = self.keys[name] = Keys(secrets.token_hex(), token, int(time.time()) + self.lifetime)
        end = datetime.fromtimestamp(keys.expires_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {
            "AccessKeyId": name,
            "SecretAccessKey": keys.secret,
            "Token": token,
            "Expiration": end,
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
