"""The other optimisers, and a study with one, from the command line on the embedded model and a few sample rows.

    python -m tests.benchmarks.smoke.commands [NAME ...]

It shows that they run, not how well.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPTIMIZE = "optimize sample --limit 16 --max-tokens 128 --out team.json"
COMMANDS = {
    "ape": f"{OPTIMIZE} --team single --optimizer ape --max-calls 40",
    "gepa-paper": f"{OPTIMIZE} --team single --optimizer gepa --preset paper --confirm-rows 0 --max-calls 40",
    "mipro-paper": f"{OPTIMIZE} --team single --optimizer mipro --preset paper --confirm-rows 0 --max-calls 50",
    "search": f"{OPTIMIZE} --team single --optimizer search --space teams=independent --space sizes=3 --tuner none",
    "prune": f"{OPTIMIZE} --team independent --size 2 --temperature 0.7 --optimizer prune",
    "cascade": f"{OPTIMIZE} --team cascade.yaml --optimizer cascade",
    "study": "study study.yaml",
}
FILES = {
    "cascade.yaml": """
kind: cascade
signature: "message -> queue: Literal['care', 'fleet', 'identity', 'ledger', 'workshop']"
samples: 2
temperature: 0.7
costly: {kind: independent, size: 3, temperature: 0.7}
""",
    "study.yaml": """
benchmarks: [sample]
teams: [single]
optimizers: {quick: {kind: mipro, max_calls: 40}}
test_rows: 12
train_rows: 30
""",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        for name in sys.argv[1:] or COMMANDS:
            print(f"\n$ hmaw {COMMANDS[name]}", flush=True)
            started, command = time.perf_counter(), [sys.executable, "-m", "hmaw", *COMMANDS[name].split()]
            ended = subprocess.run(command, cwd=folder, env=os.environ | {"HMAW_HOME": folder})
            print(f"Exit {ended.returncode}, after {time.perf_counter() - started:.0f} s.", flush=True)
