"""Runs in a guest, on its loopback: a web server on 8000, and on 8001 a TCP echo.

On 8002 it half-closes at once, having said how much the last such connection then sent.
"""

import base64
import hashlib
import json
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = b"""<!doctype html><p id="answer">waiting</p><script>
const socket = new WebSocket(location.origin.replace("http", "ws") + "/socket");
socket.onopen = () => socket.send("hello");
socket.onmessage = (event) => { answer.textContent = event.data; socket.close(); };
</script>"""


class Web(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    sockets = 0
    faults = 0

    def answer(self, body, status=200, headers=()):
        self.send_response(status)
        for name, value in (("Content-Length", len(body)), *headers):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def serve_socket(self):
        """Answers each short text with it and the number of this WebSocket."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        proof = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        upgrade = [("Connection", "Upgrade"), ("Upgrade", "websocket")]
        self.answer(b"", 101, [*upgrade, ("Sec-WebSocket-Accept", proof)])
        self.close_connection = True
        Web.sockets += 1
        suffix = f" {Web.sockets}{self.headers.get('Sec-WebSocket-Protocol', '')}".encode()
        while (start := self.rfile.read(6)) and start[0] == 0x81:
            masked = self.rfile.read(start[1] & 0x7F)
            text = bytes(byte ^ start[2 + i % 4] for i, byte in enumerate(masked)) + suffix
            self.wfile.write(bytes([0x81, len(text)]) + text)
        self.wfile.write(b"\x88\x00")

    def do_GET(self):
        if self.headers["Upgrade"]:
            self.serve_socket()
        elif self.path == "/page":
            self.answer(PAGE, headers=[("Content-Type", "text/html")])
        elif self.path == "/moved":
            self.answer(b"", 302, [("Location", f"http://{self.headers['Host']}/next")])
        elif self.path == "/greedy":
            cookies = ["own=1; Domain=localhost; Path=/", "space_preview=forged"]
            headers = [("Location", "/next"), ("Clear-Site-Data", '"cookies"')]
            self.answer(b"", 302, headers + [("Set-Cookie", cookie) for cookie in cookies])
        elif self.path.startswith("/json"):
            place = f"{self.headers['Host']}/devtools/page/1"
            page = {"webSocketDebuggerUrl": f"ws://{place}", "devtoolsFrontendUrl": f"/?ws={place}"}
            self.answer(json.dumps(page if "version" in self.path else [page]).encode())
        else:
            self.do_REPORT()

    def do_REPORT(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = {"method": self.command, "path": self.path, "headers": dict(self.headers)}
        seen |= {"sha256": hashlib.sha256(body).hexdigest(), "faults": Web.faults}
        self.answer(json.dumps(seen).encode())

    def log_message(self, *_):
        pass


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"end")


class Listen(socketserver.StreamRequestHandler):
    heard = 0

    def handle(self):
        self.request.sendall(b"%d" % Listen.heard)
        self.request.shutdown(socket.SHUT_WR)
        Listen.heard = len(self.rfile.read())


class WebServer(ThreadingHTTPServer):
    def handle_error(self, *_):
        Web.faults += 1


web = WebServer(("127.0.0.1", 8000), Web)
echo = socketserver.ThreadingTCPServer(("127.0.0.1", 8001), Echo)
threading.Thread(target=echo.serve_forever).start()
threading.Thread(target=socketserver.TCPServer(("127.0.0.1", 8002), Listen).serve_forever).start()
print("listening", flush=True)
web.serve_forever()
