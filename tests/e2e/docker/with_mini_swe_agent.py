"""mini-swe-agent with a scripted model, in the image that is named. Prints what it submits."""

import sys

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.models.test_models import DeterministicModel, make_output

commands = [
    "printf '40\\n2\\n' >numbers",
    "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; awk '{ n += $1 } END { print n }' $PWD/numbers",
]
model = DeterministicModel(outputs=[make_output("", [{"command": each}]) for each in commands])
environment = DockerEnvironment(image=sys.argv[1], cwd="/testbed")
agent = DefaultAgent(model, environment, system_template="", instance_template="{{task}}")
print("sum=" + agent.run("Add up the numbers.")["submission"])
environment.cleanup()
