"""E2B's code-interpreter protocol over Jupyter kernels. It runs in the guest.

It listens only once the default kernel is warm, so an open port means ready.
"""

import asyncio
import base64
import contextlib
import json
import os
import queue
import re
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from tornado import web
from tornado.iostream import StreamClosedError

PORT = 49999
HOME = "/home/user"
START_SECONDS = 600
KEEP_ALIVE_SECONDS = 5
# Making one takes no token, and each is a process.
CONTEXTS_MAX = 16
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
}
WARM_UP = """
def _warm_up():
    import io, matplotlib.pyplot as plt, pandas
    pandas.DataFrame({"a": [1]})._repr_html_()
    plt.plot([1])
    plt.savefig(io.BytesIO())
    plt.close("all")
_warm_up()
del _warm_up
"""
# Every sandbox of the template would otherwise draw the same numbers.
RESEED = "__import__('random').seed(); __import__('numpy').random.seed()"

Event = dict[str, Any]


class Refusal(web.HTTPError):  # type: ignore[misc]
    def __init__(self, status: int, text: str) -> None:
        super().__init__(status)
        self.text = text


def result_of(bundle: dict[str, Any], is_main: bool) -> Event:
    result = {FORMATS[kind]: value for kind, value in bundle.items() if kind in FORMATS}
    text = result.get("text", "")
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        result["text"] = text[1:-1]  # E2B shows a string without its quotes
    extra = {kind: value for kind, value in bundle.items() if kind not in FORMATS}
    return result | {"type": "result", "is_main_result": is_main, "extra": extra}


def error_of(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": COLOURS.sub("", traceback)}


def event_of(kind: str, content: dict[str, Any]) -> Event | None:
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind in ("display_data", "execute_result"):
        return result_of(content["data"], kind == "execute_result")
    if kind == "error":
        return error_of(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    return None


def kernel_for(language: str) -> str:
    specs = KernelSpecManager().get_all_specs()
    kernels = {found["spec"]["language"].lower(): name for name, found in specs.items()}
    if language not in kernels:
        raise Refusal(400, f"there is no kernel for {language}, only for {', '.join(kernels)}")
    return str(kernels[language])


class Context:
    """One kernel, which runs one cell at a time."""

    def __init__(self, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self.turn = asyncio.Lock()
        self.manager = AsyncKernelManager(kernel_name=kernel_for(language))
        self.variables: dict[str, str] = {}
        self.is_from_template = False

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def start(self) -> None:
        os.makedirs(self.cwd, exist_ok=True)
        await self.manager.start_kernel(cwd=self.cwd)
        await self.connect()

    async def connect(self) -> None:
        self.variables = {}
        self.client = self.manager.client()
        self.client.start_channels(stdin=False, hb=False, control=False)
        await self.client.wait_for_ready(START_SECONDS)
        await self.prepare(
            f"__import__('sys').path.append({os.path.dirname(__file__)!r})\n%load_ext kernel_setup"
        )

    async def restart(self) -> None:
        """The caller has the turn."""
        self.client.stop_channels()
        await self.manager.restart_kernel(now=True)
        await self.connect()

    async def kill_cell(self) -> None:
        """Ends the kernel, so that whoever has the turn gives it up."""
        if self.manager.has_kernel:
            await self.manager.signal_kernel(9)

    async def prepare(self, code: str) -> None:
        """Runs our own code in a Python kernel, unseen."""
        if self.language != "python":
            return
        async for event in self.run(code, silent=True):
            if event["type"] == "error":
                raise Refusal(500, f"{event['name']}: {event['value']}")

    async def ready_for_cell(self, variables: dict[str, str]) -> None:
        if not await self.manager.is_alive():
            await self.restart()
        if self.is_from_template:
            self.is_from_template = False
            await self.prepare(RESEED)
        if variables != self.variables:
            self.variables = variables
            await self.prepare(f"__import__('kernel_setup').use_variables({variables!r})")

    async def run(self, code: str, silent: bool = False) -> AsyncIterator[Event]:
        """Yields a keepalive for each quiet second."""
        request = self.client.execute(code, silent=silent, allow_stdin=False, stop_on_error=False)
        while True:
            try:
                message = await self.client.get_iopub_msg(timeout=1)
            except queue.Empty:
                if not await self.manager.is_alive():
                    yield error_of("DeadKernelError", "the kernel has ended; its state is lost")
                    return
                yield {"type": "keepalive"}
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                while await self.client.shell_channel.msg_ready():
                    await self.client.get_shell_msg()  # it says nothing new
                return
            if event := event_of(message["msg_type"], message["content"]):
                yield event


contexts: dict[str, Context] = {}
defaults: dict[str, Context] = {}
starting: set[Context] = set()
making_default = asyncio.Lock()


async def add_context(language: str, cwd: str) -> Context:
    context = Context(language, cwd)
    starting.add(context)
    try:
        await context.start()
    finally:
        starting.remove(context)
    contexts[context.id] = context
    return context


async def default_context(language: str) -> Context:
    async with making_default:
        if language not in defaults or defaults[language].id not in contexts:
            defaults[language] = await add_context(language, HOME)
        return defaults[language]


def find_context(context_id: str) -> Context:
    if context_id not in contexts:
        raise Refusal(404, f"Context {context_id} not found")
    return contexts[context_id]


class Handler(web.RequestHandler):  # type: ignore[misc]
    def field(self, name: str, default: Any) -> Any:
        """A member of the body, which must have the type of `default`."""
        try:
            value = json.loads(self.request.body or "{}").get(name)
        except (ValueError, AttributeError):
            raise Refusal(400, "the body must be a JSON object") from None
        if value is not None and not isinstance(value, type(default)):
            raise Refusal(400, f"`{name}` must be a {type(default).__name__}")
        return value or default

    def reply(self, value: Any) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(value))

    def write_error(self, status_code: int, **details: Any) -> None:
        failure = details["exc_info"][1]
        self.set_header("Content-Type", "text/plain")
        self.write(getattr(failure, "text", str(failure)))


class Execute(Handler):
    is_abandoned = False

    def on_connection_close(self) -> None:
        self.is_abandoned = True

    def variables(self) -> dict[str, str]:
        """The kernel is older than the sandbox, so the api sends the sandbox's with each cell."""
        inherited = json.loads(base64.b64decode(self.request.headers.get("Space-Env", "e30=")))
        return {name: str(v) for name, v in (inherited | self.field("env_vars", {})).items()}

    async def send(self, event: Event) -> None:
        if event["type"] == "keepalive" and time.monotonic() < self.sent_at + KEEP_ALIVE_SECONDS:
            return
        self.sent_at: float = time.monotonic()
        with contextlib.suppress(StreamClosedError):
            self.write(json.dumps(event) + "\n")
            await self.flush()

    async def stream(self, context: Context, code: str) -> None:
        self.set_header("Content-Type", "application/x-ndjson")
        self.sent_at = 0
        is_interrupted = False
        async for event in context.run(code):
            if not self.is_abandoned:
                await self.send(event)
            elif not is_interrupted:
                is_interrupted = True
                await context.manager.interrupt_kernel()
        await self.send({"type": "end_of_execution"})

    async def post(self) -> None:
        code, variables = self.field("code", ""), self.variables()
        if context_id := self.field("context_id", ""):
            context = find_context(context_id)
        else:
            context = await default_context(self.field("language", "python").lower())
        async with context.turn:
            find_context(context.id)
            await context.ready_for_cell(variables)
            if not self.is_abandoned:
                await self.stream(context, code)


class Contexts(Handler):
    def get(self) -> None:
        self.reply([context.describe() for context in contexts.values()])

    async def post(self) -> None:
        if len(contexts) + len(starting) >= CONTEXTS_MAX:
            raise Refusal(429, f"a sandbox has at most {CONTEXTS_MAX} contexts; remove some")
        language = self.field("language", "python").lower()
        context = await add_context(language, os.path.join(HOME, self.field("cwd", HOME)))
        self.reply(context.describe())


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        context = contexts.pop(find_context(context_id).id)
        await context.kill_cell()
        async with context.turn:
            context.client.stop_channels()
            await context.manager.shutdown_kernel(now=True)


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        context = find_context(context_id)
        await context.kill_cell()
        async with context.turn:
            await find_context(context_id).restart()


class Health(Handler):
    def get(self) -> None:
        self.reply("OK")


async def main() -> None:
    context = await default_context("python")
    await context.prepare(WARM_UP)
    context.is_from_template = True
    routes = [
        ("/execute", Execute),
        ("/contexts", Contexts),
        ("/contexts/([^/]+)", OneContext),
        ("/contexts/([^/]+)/restart", Restart),
        ("/health", Health),
    ]
    web.Application(routes).listen(PORT, "127.0.0.1", max_header_size=8 << 20)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
