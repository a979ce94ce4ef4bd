"""A code agent keeps a variable from one step to the next. Prints its final answer."""

from smolagents import ChatMessage, CodeAgent, LogLevel, Model

script = iter(["numbers = [40, 2]", 'final_answer(f"sum={sum(numbers)}")'])


class ScriptedModel(Model):
    def generate(self, *_, **__):
        return ChatMessage(role="assistant", content=f"<code>{next(script)}</code>")


with CodeAgent(
    tools=[],
    model=ScriptedModel(),
    max_steps=2,
    verbosity_level=LogLevel.OFF,
    executor_type="e2b",
    executor_kwargs={"timeout": 3600},
) as agent:
    print(agent.run("Add 40 and 2."))
