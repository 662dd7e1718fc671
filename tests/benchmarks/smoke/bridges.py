"""The example in docs/bridges.md of each framework that is installed, once, on the embedded model.

python -m tests.benchmarks.smoke.bridges
"""

import importlib.util
import os
import re
import time
from pathlib import Path

os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)

import hmaw

PAGE = (Path(__file__).parents[3] / "docs" / "bridges.md").read_text(encoding="utf-8")

if __name__ == "__main__":
    server = hmaw.lm("local").engine.start()  # It answers under any model's name.
    os.environ.update(OPENAI_BASE_URL=server.api_base, OPENAI_API_KEY=server._api_key)
    for package, code in re.findall(r"^```python (\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
        if importlib.util.find_spec(package):
            started, names = time.monotonic(), {}
            exec(code, names)
            print(f"{package}, {time.monotonic() - started:.0f} s:\n{names['result'].transcript}\n", flush=True)
