"""Runs in a guest, as root, and makes the connections that a test asks for. It stays running,
because Python starts slowly under emulation, and so that connections outlast a command.

A call is the repr of (name, args, kwargs) on one pipe. The answer is a repr on another; an error
comes as the name of its class.
"""

import ast
import contextlib
import functools
import hashlib
import itertools
import socket
import ssl
import struct
import sys
import threading

TIMEOUT = 60
# Which of these a reset raises depends on the versions of Python and OpenSSL.
ENDINGS = (ConnectionError, ssl.SSLError)
connections = {}
numbers = itertools.count(1)


@functools.cache
def context(ca, alpn):
    if ca == "any":
        return ssl._create_unverified_context()
    made = ssl.create_default_context(cadata=ca or sys.argv[1])
    made.set_alpn_protocols(alpn)
    made.verify_flags |= ssl.VERIFY_X509_STRICT
    return made


def connect(host, port, tls=False, sni="", ca=None, alpn=()):
    """`sni` is the host unless given; None sends none. `ca` is PEM, "any", or the egress root."""
    settings = tls and context(ca, alpn)  # first: it is slow, and a denied client has little time
    peer = socket.create_connection((host, port), TIMEOUT)
    if tls:
        peer = settings.wrap_socket(peer, server_hostname=host if sni == "" else sni)
    number = next(numbers)
    connections[number] = peer
    return number


def connect_udp(host, port):
    number = next(numbers)
    connections[number] = socket.socket(type=socket.SOCK_DGRAM)
    connections[number].settimeout(TIMEOUT)
    connections[number].connect((host, port))
    return number


def send(number, data):
    connections[number].sendall(data)


def receive(number, until=None):
    """Reads until those bytes have come, or to the end. A reset is an end."""
    data = b""
    with contextlib.suppress(*ENDINGS):
        while not (until and until in data) and (more := connections[number].recv(65536)):
            data += more
    return data


def ask(number, data, until=None):
    with contextlib.suppress(*ENDINGS):
        send(number, data)
    return receive(number, until)


def close_all():
    while connections:
        connections.popitem()[1].close()


def talk(host, port, data, until=None, **options):
    number = connect(host, port, **options)
    try:
        return ask(number, data, until)
    finally:
        connections.pop(number).close()


def talk_http2(host, port, data, **options):
    """The frames that come, up to one that ends a stream or the connection."""
    frames = b""
    number = connect(host, port, alpn=("h2",), **options)
    with connections.pop(number) as peer, peer.makefile("rb") as source:
        with contextlib.suppress(*ENDINGS):
            peer.sendall(data)
            while head := source.read(9):
                frames += head + source.read(int.from_bytes(head[:3], "big"))
                if head[3] in (3, 7) or (head[3] in (0, 1) and head[4] & 1):
                    break
        return frames


def issuer(host):
    number = connect(host, 443, tls=True)
    return connections[number].getpeercert()["issuer"]


def digest_rest(number):
    return hashlib.sha256(receive(number).partition(b"\r\n\r\n")[2]).hexdigest()


def datagram(host, port, data, wait=TIMEOUT, source=None):
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.settimeout(wait)
        if source:
            peer.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
            peer.bind((source, 0))
        peer.connect((host, port))
        peer.send(data)
        return peer.recv(65536)


def query_for(name, kind):
    labels = name if isinstance(name, list) else name.encode().split(b".")
    question = b"".join(bytes([len(label)]) + label for label in labels)
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + question + struct.pack("!BHH", 0, kind, 1)


def lookup(name, kind=1, server="10.11.0.1", tcp=False):
    """The reply's code and values. `name` may be a list of raw labels."""
    query = query_for(name, kind)
    if tcp:
        with socket.create_connection((server, 53), TIMEOUT) as peer:
            peer.sendall(struct.pack("!H", len(query)) + query)
            reply = peer.recv(65536)[2:]
    else:
        reply = datagram(server, 53, query)
    assert reply[:2] == query[:2] and reply[12 : len(query)] == query[12:], reply
    values, at = [], len(query)
    for _ in range(reply[7]):
        size = reply[at + 11]
        value = reply[at + 12 : at + 12 + size]
        values.append(socket.inet_ntoa(value) if kind == 1 else value)
        at += 12 + size
    return reply[3] & 15, values


def flood(name, count):
    """Looks up that many names below `name`, 50 at a time."""
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.settimeout(TIMEOUT)
        peer.connect(("10.11.0.1", 53))
        for start in range(0, count, 50):
            for number in range(start, start + 50):
                peer.send(query_for(f"n{number}.{name}", 1))
            for _ in range(50):
                peer.recv(512)


def many(name, calls, **options):
    return [attempt(name, args, options) for args in calls]


def when_closed(number, calls):
    """Makes the calls once that connection has ended. /root/probe.later then gives the answers."""

    def run():
        receive(number)
        answers = [attempt(name, args, {}) for name, *args in calls]
        with open("/root/probe.later", "w") as later:
            later.write(repr(answers))

    threading.Thread(target=run).start()


def attempt(name, args, kwargs):
    try:
        return globals()[name](*args, **kwargs)
    except Exception as error:
        return type(error).__name__


while True:
    # Closed before the answer, or the next call could go into a pipe that is about to be.
    with open("/root/probe.in") as calls:
        call = ast.literal_eval(calls.read())
    with open("/root/probe.out", "w") as answers:
        answers.write(repr(attempt(*call)))
