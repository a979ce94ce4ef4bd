"""A sandbox agent adds up a file of its manifest. Prints what the tool told the model."""

import asyncio

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing.model import ScriptedModel, assistant_message, function_call

command = {"cmd": "awk '{ n += $1 } END { print \"sum=\" n }' numbers", "yield_time_ms": 30000}
model = ScriptedModel(
    [[function_call("exec_command", command, call_id="add")], [assistant_message("done")]]
)
agent = SandboxAgent(
    name="adder",
    model=model,
    capabilities=[Shell()],
    default_manifest=Manifest(entries={"numbers": File(content=b"40\n2\n")}),
)
# Its default timeouts are for guests that are not emulated.
timeouts = {"keepalive_s": 120, "fast_op_s": 120}
options = E2BSandboxClientOptions("e2b", timeout=3600, timeouts=timeouts)
sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=options)
config = RunConfig(sandbox=sandbox, tracing_disabled=True)
asyncio.run(Runner.run(agent, "Add up the numbers.", run_config=config))
print(model.calls[-1].input[-1]["output"])
