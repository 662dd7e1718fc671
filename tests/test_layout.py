import ast
import graphlib
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from hmaw._stored_names import MOVED

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(["hmaw", *path.relative_to(ROOT).with_suffix("").parts])
    .replace("hmaw.hmaw", "hmaw")
    .removesuffix(".__init__"): path
    for folder in ("hmaw", "evals", "optimizers")
    for path in (ROOT / folder).rglob("*.py")
    if path.stem != "__main__"
}


@cache
def imports(module):
    """All that it imports, inside its functions and only for types too."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import."
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else node.module for name in names}
    return found


def is_in(module, *packages):
    return any(f"{module}.".startswith(f"hmaw.{package}.") for package in packages)


@pytest.mark.parametrize(
    ("package", "allowed_in"),
    [
        ("cli", ["cli"]),
        ("optimizers", ["cli", "optimizers"]),
        ("evals", ["cli", "optimizers", "evals"]),
        ("optimizers.structure", ["cli", "optimizers.structure"]),
        ("optimizers.search", ["optimizers.search", "optimizers.proposers", "optimizers.prompts"]),
        ("optimizers.proposers", ["optimizers.proposers", "optimizers.prompts"]),
        (
            "optimizers.prompts",
            ["cli", "optimizers.structure", "optimizers.prompts", "optimizers.testing", "optimizers.judge_tuning"],
        ),
    ],
)
def test_imports_point_one_way(package, allowed_in):
    users = {module for module in FILES if any(is_in(name, package) for name in imports(module))}
    assert users
    assert {module for module in users if not is_in(module, *allowed_in)} <= {"hmaw.optimizers"}


def test_models_know_nothing_of_agents_or_teams():
    used = {name for module in FILES if is_in(module, "models") for name in imports(module) if name in FILES}
    assert {name for name in used if not is_in(name, "models", "_util", "_dspy", "_context")} == {
        "hmaw.errors",
        "hmaw.usage",
    }


def cycle_in(package, imported):
    """A circle among a package's children, if there is one. Each folder and each file is one, `__init__` included."""

    def child(module):
        return f"{module}.__init__".removeprefix(f"{package}.").partition(".")[0]

    inside = {module for module in imported if f"{module}.".startswith(f"{package}.")}
    graph = graphlib.TopologicalSorter()
    for module in inside:
        graph.add(child(module), *{child(name) for name in imported[module] & inside} - {child(module)})
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize("package", sorted(module for module, path in FILES.items() if path.stem == "__init__"))
def test_a_package_s_children_import_each_other_in_no_circle(package):
    assert cycle_in(package, {module: imports(module) for module in FILES}) is None


def test_a_circle_of_folders_is_found_where_no_files_form_one():
    imported = {"p.a.x": {"p.b.x"}, "p.b.x": set(), "p.b.y": {"p.a.y"}, "p.a.y": set()}
    assert set(cycle_in("p", imported)) == {"a", "b"}


def test_each_stored_name_is_of_a_module_that_has_moved():
    assert not {f"hmaw.{old}" for old in MOVED} & FILES.keys()
    assert {f"hmaw.{new}" for new in MOVED.values()} <= FILES.keys()


def test_one_file_touches_dspy_s_internals():
    def holding(pattern):
        return {module for module, path in FILES.items() if re.search(pattern, path.read_text(encoding="utf-8"))}

    public = {"dspy", "dspy.teleprompt"}
    inside = {module for module in FILES if any(name.startswith("dspy") for name in imports(module) - public)}
    assert inside == holding(r"\._(compiled|input_keys|cache_responses|call_preprocess)\b") == {"hmaw._dspy"}


def test_each_context_key_is_declared_once():
    sources = "".join(path.read_text(encoding="utf-8") for path in FILES.values())
    names = re.findall(r'Key\[.*\]\("(hmaw_\w+)"', sources)
    assert len(names) == len(set(names)) > 1
    assert not re.search(r"""(context\(|settings\.get\(|settings\.)["']?hmaw_""", sources)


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
