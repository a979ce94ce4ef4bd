"""SWE-ReX starts its server in the image that is named, and keeps a shell there."""

import asyncio
import sys

from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import BashAction, CreateBashSessionRequest


async def main():
    deployment = DockerDeployment(image=sys.argv[1], startup_timeout=600)
    await deployment.start()
    await deployment.runtime.create_session(CreateBashSessionRequest(startup_timeout=60))
    await deployment.runtime.run_in_session(BashAction(command="n=40"))
    seen = await deployment.runtime.run_in_session(BashAction(command="echo sum=$((n + 2))"))
    print(seen.output)
    await deployment.stop()


asyncio.run(main())
