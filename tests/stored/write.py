"""Write the installed release's samples beside the earlier ones: `python tests/stored/write.py NUMBER`.

Number 1 is 07eccf5, 2 is f21f41e and 3 is 0.2.0. No sample is ever rewritten.
"""

import json
import os
import runpy
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

HERE = Path(__file__).resolve().parent
WRITERS = {
    "programs": "test_saved_programs.py",
    "compiled": "test_compiled_programs.py",
    "files": "test_files.py",
    "own": "test_own_classes.py",
}


def main(number):
    if written := sorted(path.name for path in HERE.glob(f"*_{number}.*")):
        sys.exit(f"These samples exist already: {', '.join(written)}. Give the next number.")
    suite = runpy.run_path(str(HERE.parent / "conftest.py"))  # It turns telemetry off.
    common = runpy.run_path(str(HERE / "common.py"))
    with (
        tempfile.TemporaryDirectory() as home,
        chdir(home),
        patch.dict(os.environ, HMAW_HOME=home),  # With an empty cache.
        patch.object(suite["encoders"], "encode", suite["by_words"]),
    ):
        for kind, writer in WRITERS.items():
            Path(home, kind).mkdir()
            runpy.run_path(str(HERE / writer))["write_samples"](Path(home, kind))
        for kind in WRITERS:
            common["write_archive"](HERE / f"{kind}_{number}.tar.xz", Path(home, kind))
    listing = runpy.run_path(str(HERE / "test_public_names.py"))["listing"]()
    (HERE / f"public_names_{number}.json").write_text(json.dumps(listing, indent=1) + "\n")


if __name__ == "__main__":
    main(int(sys.argv[1]))
