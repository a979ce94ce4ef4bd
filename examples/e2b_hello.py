"""Runs a command, then forks the sandbox. First: pip install e2b; eval "$(space env)"."""

from e2b import Sandbox

with Sandbox.create() as sandbox:
    sandbox.files.write("name.txt", "world")
    print(sandbox.commands.run('echo "hello, $(cat name.txt)"').stdout, end="")

    (copy,) = sandbox.fork()
    if isinstance(copy, Exception):
        raise copy
    with copy:
        copy.files.write("name.txt", "fork")
        print(copy.files.read("name.txt"), "and", sandbox.files.read("name.txt"))
