"""An evaluation whose model adds up a file of the sample. Prints what the tool told the model."""

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

MODEL = "mockllm/model"
command = "awk '{ n += $1 } END { print \"sum=\" n }' numbers"
script = [
    ModelOutput.for_tool_call(MODEL, "bash", {"command": command}),
    ModelOutput.from_content(MODEL, "done"),
]
for output in script:
    output.usage = ModelUsage()  # or it downloads a tokenizer to count
task = inspect_ai.Task(
    dataset=[Sample("Add up the numbers.", files={"numbers": "40\n2\n"})],
    solver=[use_tools(bash()), generate()],
    sandbox="e2b",
)
(log,) = inspect_ai.eval(task, model=get_model(MODEL, custom_outputs=script), display="none")
assert log.status == "success", log.error
print(*(message.text for message in log.samples[0].messages if message.role == "tool"))
