import re

import pytest

from hmaw.evals import Benchmark


@pytest.fixture
def task(world):
    """One agent is right on a third of the items. A pipeline, or an agent told to look closely, is always right."""
    task = world("")

    def script(chat):
        if "new_instructions" in chat.system:
            return "Look closely <b>now</b>."
        item = re.search(r"item \d+", chat.last)[0]
        knows = "last stage" in chat.system or "Look closely" in chat.system or int(item.split()[-1]) % 3 == 0
        return task.colour(item) if knows else "<script>document.title = 'broken'</script> $x$"

    task.script, task.benchmarks = script, {"colours": Benchmark(task.rows(60), "item -> colour")}
    return task
