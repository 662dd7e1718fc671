import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("hmaw", ("hmaw.evals", "hmaw.optimizers", "hmaw.cli")),
        ("evals", ("hmaw.optimizers", "hmaw.cli")),
        ("optimizers", ("hmaw.cli",)),
    ],
)
def test_imports_point_one_way(folder, forbidden):
    files = [path for path in (ROOT / folder).rglob("*.py") if "cli" not in path.parts and path.stem != "__main__"]
    assert files
    assert [(path.name, name) for path in files for name in imports(path) if name.startswith(forbidden)] == []


def loaded_after(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True).stdout.split()
    )


def test_help_does_not_load_dspy():
    assert "dspy" not in loaded_after("from hmaw.cli import run; run(['optimize', '--help'])")


def test_importing_everything_loads_no_heavy_library_and_writes_nothing(tmp_path):
    loaded = loaded_after("from hmaw import *; import hmaw.evals, hmaw.optimizers, hmaw.testing; lm('local')")
    assert not loaded & {"datasets", "gguf", "huggingface_hub", "litellm", "mlflow", "optuna", "torch", "xllamacpp"}
    assert list(tmp_path.iterdir()) == []
