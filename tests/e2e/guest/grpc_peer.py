"""Both ends of a gRPC service whose messages are plain bytes, on grpcio.

grpc_peer.py serve PORT KEY CERTIFICATE   prints the method of each call that arrives
grpc_peer.py call ADDRESS NAME ROOT       prints what each kind of call gave, as JSON
grpc_peer.py read ADDRESS NAME ROOT       the same for one write and one read
"""

import json
import queue
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

TIMEOUT = 60


def secret_of(context):
    return dict(context.invocation_metadata())["authorization"]


def echo_secret(request, context):
    secret = secret_of(context)
    context.set_compression(grpc.Compression.Gzip)
    context.set_trailing_metadata([("seen", secret), ("seen-bin", b"\0" + secret.encode())])
    return request + secret.encode()


def reject(_, context):
    context.abort(grpc.StatusCode.UNAUTHENTICATED, f"{secret_of(context)} is wrong")


class Log(grpc.ServerInterceptor):
    def intercept_service(self, continuation, details):
        print(details.method, flush=True)
        return continuation(details)


def serve(port, key, certificate):
    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(echo_secret),
        "Reject": grpc.unary_unary_rpc_method_handler(reject),
        "Down": grpc.unary_stream_rpc_method_handler(lambda word, _: (word * n for n in range(3))),
        "Up": grpc.stream_unary_rpc_method_handler(lambda parts, _: b"%d" % sum(map(len, parts))),
        "Both": grpc.stream_stream_rpc_method_handler(lambda words, _: map(bytes.upper, words)),
        "Slow": grpc.unary_unary_rpc_method_handler(lambda *_: time.sleep(TIMEOUT)),
    }
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("T", methods)], [Log()]
    )
    pair = (Path(key).read_bytes(), Path(certificate).read_bytes())
    server.add_secure_port(f"0.0.0.0:{port}", grpc.ssl_server_credentials([pair]))
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


def converse(channel):
    """Each word is sent only when the one before has come back."""
    words = queue.Queue()
    replies = channel.stream_stream("/T/Both")(iter(words.get, None), timeout=TIMEOUT)
    heard = []
    for word in (b"one", b"two"):
        words.put(word)
        heard.append(next(replies).decode())
    words.put(None)
    return heard + list(replies)


def failure(channel, method, timeout=TIMEOUT):
    error = channel.unary_unary(method).future(b"", timeout=timeout).exception()
    return [error.code().name, error.details()]


def open_channel(address, name, root):
    trust = grpc.ssl_channel_credentials(root.encode())
    options = [("grpc.ssl_target_name_override", name), ("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(address, trust, options)


def read(address, name, root):
    with open_channel(address, name, root) as channel:
        write = failure(channel, "/T/Unary")[0]
        down = [m.decode() for m in channel.unary_stream("/T/Down")(b"a", timeout=TIMEOUT)]
    print(json.dumps({"write": write, "read": down}))


def call(address, name, root):
    with open_channel(address, name, root) as channel:
        reply, state = channel.unary_unary("/T/Unary").with_call(b"x" * 1000, timeout=TIMEOUT)
        parts = (bytes(1 << 20) for _ in range(8))
        results = {
            "unary": reply.decode(),
            "trailers": {key: repr(value) for key, value in state.trailing_metadata()},
            "down": [m.decode() for m in channel.unary_stream("/T/Down")(b"a", timeout=TIMEOUT)],
            "up": int(channel.stream_unary("/T/Up")(parts, timeout=TIMEOUT)),
            "slow": failure(channel, "/T/Slow", 0.2)[0],
            "both": converse(channel),
            "rejected": failure(channel, "/T/Reject"),
            "denied": failure(channel, "/Admin/Drop"),
        }
    print(json.dumps(results))


{"serve": serve, "call": call, "read": read}[sys.argv[1]](*sys.argv[2:])
