"""TLS on the API's port, and the refusal to do without it off loopback."""

import json
import subprocess
from urllib.parse import urlsplit

import pytest

from support import Cli, host


@pytest.fixture
def identity(tmp_path):
    """A certificate for the name localhost and previews under it, its key, and their authority."""
    authority, certificate, key = tmp_path / "ca.pem", tmp_path / "cert.pem", tmp_path / "key.pem"
    new = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048"]
    host.run(*new, "-subj", "/CN=authority", "-out", authority, "-keyout", tmp_path / "ca.key")
    names = "subjectAltName=DNS:localhost,DNS:*.preview.localhost"
    signed = ["-CA", authority, "-CAkey", tmp_path / "ca.key", "-addext", names]
    host.run(*new, *signed, "-subj", "/CN=space", "-out", certificate, "-keyout", key)
    return certificate, key, authority


def test_unsafe_or_broken_settings_are_refused(make_daemon, identity):
    certificate, key, authority = identity
    daemon = make_daemon(start=False)
    serve = ["serve", "--state-dir", daemon.state_dir, "--listen"]
    for flags, message in [
        (["0.0.0.0:0"], "--allow-plain-http"),
        (["127.0.0.1:0", "--tls-cert", certificate], "go together"),
        (["127.0.0.1:0", "--tls-cert", authority, "--tls-key", key], str(key)),
        (["127.0.0.1:0", "--preview-domain", "https://a.test"], "preview-domain"),
    ]:
        assert message in daemon.cli(*serve, *flags, "--allow-emulation", status=1).stderr
    daemon.flags = ["--listen", "0.0.0.0:0", "--allow-plain-http"]
    daemon.start()


def test_the_cli_and_previews_over_tls(make_daemon, identity):
    certificate, key, authority = identity
    for path in (certificate, key):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    tls = ["--tls-cert", certificate, "--tls-key", key]
    daemon = make_daemon(*tls, "--preview-domain", "Preview.Localhost.")
    local = Cli(SPACE_STATE_DIR=str(daemon.state_dir))
    made = local("create").stdout.strip()
    assert local("exec", "-i", made, "cat", input="sealed").stdout == "sealed"

    named = f"https://localhost:{urlsplit(daemon.url).port}"
    remote = Cli(SPACE_API_URL=named, SPACE_API_TOKEN=daemon.api.token)
    assert "certificate" in remote("ls", status=1).stderr
    remote.variables["SSL_CERT_FILE"] = str(authority)
    assert remote("exec", "-i", made, "cat", input="far").stdout == "far"

    url = json.loads(remote("preview", "--json", made, "8000").stdout)["url"]
    curl = ["curl", "--silent", "--include", "--noproxy", "*", "--cacert", authority, url]
    curl += ["--connect-to", "::127.0.0.1:"]  # an older one does not resolve *.localhost
    answer = subprocess.run(curl, capture_output=True, text=True, check=True).stdout
    assert "Set-Cookie: __Host-space_preview=" in answer and "; Secure" in answer
