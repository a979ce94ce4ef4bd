"""Prepares one sandbox, forks it, and plays episodes in the forks, with a reset after each.

The task is to mend a function. A model would write the candidates; here they are a list.

    python examples/rollouts.py
"""

import asyncio
import uuid
from collections.abc import Iterator

from space_sandbox import Async, AsyncClient, AsyncSandbox, Checkpoint

WORKERS = 2
CANDIDATES = ["a - b", "a * b", "max(a, b)", "a + b"]
GRADER = """
from solution import add
cases = [(2, 2, 4), (0, 3, 3), (5, 0, 5), (1, 6, 7)]
print(sum(add(a, b) == wanted for a, b, wanted in cases) / len(cases))
"""


async def play(
    box: AsyncSandbox, start: Checkpoint[Async], candidates: Iterator[str]
) -> dict[str, float]:
    scores = {}
    for candidate in candidates:
        # An append, so an episode would see the last one's answer if there were no reset.
        await box.files.write("solution.py", f"    return {candidate}\n", append=True)
        graded = await box.exec(["python3", "-S", "grade.py"], timeout=120)
        scores[candidate] = float(graded.stdout) if graded.exit_code == 0 else 0.0
        await box.rollback(start)
    return scores


async def main() -> None:
    labels = {"run": str(uuid.uuid4())}
    async with AsyncClient() as client:
        try:
            # Forks inherit the labels and the time to live, which clears up even after a crash.
            root = await client.create(labels=labels, ttl="1h")
            await root.files.write("grade.py", GRADER)
            await root.files.write("solution.py", "def add(a, b):\n")
            async with await root.checkpoint() as start:
                candidates = iter(CANDIDATES)
                forks = await root.fork(WORKERS)
                results = await asyncio.gather(*(play(box, start, candidates) for box in forks))
        finally:
            await client.apply("delete", labels)

    scores = {candidate: score for result in results for candidate, score in result.items()}
    for candidate in CANDIDATES:
        print(f"{scores[candidate]:.2f}  {candidate}")


if __name__ == "__main__":
    asyncio.run(main())
