"""A deep agent writes a program, corrects it and runs it. Prints what the tools told the model."""

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_e2b import E2BSandbox

PROGRAM = "/home/user/sum.py"


class ScriptedModel(FakeMessagesListChatModel):
    def bind_tools(self, *_, **__):
        return self


def call(name, **arguments):
    return AIMessage("", tool_calls=[{"id": name, "name": name, "args": arguments}])


script = [
    call("write_file", file_path=PROGRAM, content='print(f"sum={40 - 2}")\n'),
    call("edit_file", file_path=PROGRAM, old_string="-", new_string="+"),
    call("execute", command=f"python3 {PROGRAM}"),
    AIMessage("done"),
]
with Sandbox.create(timeout=3600) as sandbox:
    agent = create_deep_agent(ScriptedModel(responses=script), backend=E2BSandbox(sandbox=sandbox))
    for message in agent.invoke({"messages": "Add 40 and 2."})["messages"]:
        if isinstance(message, ToolMessage):
            print(message.content)
