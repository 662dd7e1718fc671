"""How often the README's `hmaw optimize` line ends in a confirmed gain, on the embedded model.

    python tests/perf/sample.py [SEEDS]

The runs share a cache that starts empty, so only the first one's calls and time are a new user's.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

OPTIONS = ["--size", "2", "--max-calls", "200", "--out", "team.json", "--json"]
COMMAND = [sys.executable, "-m", "hmaw", "optimize", "sample", *OPTIONS]


def main(seeds):
    print("| Seed | Verdict | Before | After | Gain (95% interval) | Rows | Calls | Minutes |")
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(seeds):
            started = time.monotonic()
            output = subprocess.check_output(
                [*COMMAND, "--seed", str(seed)], cwd=folder, env=os.environ | {"HMAW_HOME": folder}
            )
            minutes, report = (time.monotonic() - started) / 60, json.loads(output)
            before, after = report["before"], report["after"] or report["before"]
            low, high = (100 * bound for bound in report["gain_ci"])
            print(
                f"| {seed} | {report['verdict']} | {before['score']:.0%} | {after['score']:.0%} "
                f"| {100 * report['gain']:+.0f} ({low:+.0f} to {high:+.0f}) | {after['n']} "
                f"| {report['usage']['calls']} | {minutes:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
