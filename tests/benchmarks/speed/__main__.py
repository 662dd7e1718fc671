"""hmaw's speed beside stock DSPy's and LangGraph's, against a scripted model in another process.

    pip install -e ".[langgraph]" langchain-openai
    python -m tests.benchmarks.speed [PART...]

Every figure is simulated, but that of `prefixes`, which runs the embedded model and only when it is named.
"""

import os
import sys
import tempfile

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LANGSMITH_TRACING="false")

from tests.benchmarks.speed import calls, commands, searches, twins

PARTS = {
    "path": calls.critical_path,
    "slots": calls.slots,
    "cpu": calls.cpu,
    "optimisers": searches.optimisers,
    "start": commands.start,
    "twins": twins.twins,
    "file": commands.large_file,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as home:
            os.environ["HMAW_HOME"] = home
            (PARTS | {"prefixes": calls.prefixes})[part]()
