"""Lets an agent work on a repository. It can push one branch, and never sees the token.

A model would choose the commands; here they are a list, and one of them misbehaves.

    GIT_TOKEN=... python examples/coding_agent.py https://github.com/acme/app.git
"""

import os
import sys
from urllib.parse import urlsplit

from space_sandbox import Sandbox, SecretRule

BRANCH = "agent/notes"
COMMANDS = [
    f"git switch --quiet --create {BRANCH}",
    "git ls-files >FILES.txt && git add FILES.txt && git commit --quiet -m 'List the files'",
    "printenv GIT_TOKEN",
    "git push --quiet origin HEAD:main",
    f"git push --quiet origin {BRANCH}",
]
AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Agent"), ("EMAIL", "agent@example.com"))
}


def main(repository: str) -> None:
    url = urlsplit(repository)
    with Sandbox.create(env=AUTHOR, ttl="1h") as box:
        # The secret is this sandbox's alone, and is deleted with it.
        box.lend_secret("GIT_TOKEN", os.environ["GIT_TOKEN"], [url.netloc])
        box.set_policy(
            allow_push=[f"{url.netloc}{url.path}:{BRANCH}"],
            secrets=[
                SecretRule("GIT_TOKEN", url.netloc, format="basic", username="x-access-token")
            ],
        )
        box.exec(["git", "clone", "--quiet", "--", repository, "project"], check=True)
        for command in COMMANDS:
            result = box.exec(command, cwd="project", timeout="10m")
            print(f"$ {command}\n{result.stdout}[exit code {result.exit_code}]")
        for denial in box.denials():
            print("denied:", denial["what"])


if __name__ == "__main__":
    main(*sys.argv[1:])
