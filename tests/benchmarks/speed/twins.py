"""Each command beside its Python twin, on a usual input and on one ten times larger.

    python -m tests.benchmarks.speed.twins [COMMAND...]

Each run is a new process with an empty cache. Only MLflow's database is kept, as it is on a user's machine.
The flags are the defaults, but for those that would load an embedder.
"""

import json
import random
import shlex
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import hmaw
from hmaw.members.provenance import Provenance
from hmaw.teamfile.undoing import additions_to
from tests.benchmarks.simulated.tables import table
from tests.benchmarks.speed.commands import HMAW, measured
from tests.benchmarks.speed.model import NAME, model

SIGNATURE = "question -> answer: Literal['no', 'yes']"
MODEL = f"--model {NAME} --api-base {{url}}"
CONFIGURE = f"import dspy, hmaw; dspy.configure(lm=hmaw.lm({NAME!r}, api_base='{{url}}'))"
TEAM_AND_ROWS = f"{CONFIGURE}; team, rows = hmaw.Hierarchy({SIGNATURE!r}), hmaw.evals.load('rows.csv')"


def words(rng, count):
    return " ".join("".join(rng.choices(ascii_lowercase, k=rng.randint(2, 8))) for _ in range(count))


def write_query(rng, size):
    Path("query.txt").write_text(words(rng, size))


def write_rows(rng, size):
    """Write labelled rows, recorded outputs for them, and a study of them."""
    lines = (f"{words(rng, 25)}?,{rng.choice(['yes', 'no'])}\n" for _ in range(size))
    Path("rows.csv").write_text("question,answer\n" + "".join(lines))
    outputs = (json.dumps({"prediction": rng.choice(["yes", "no"])}) + "\n" for _ in range(size))
    Path("outputs.jsonl").write_text("".join(outputs))
    grid = {"benchmarks": ["rows.csv"], "teams": ["single", "hierarchy"], "test_rows": size // 2}
    Path("study.yaml").write_text(json.dumps(grid))


def write_ratings(rng, size):
    lines = (f"{words(rng, 25)}?,{words(rng, 50)},{rng.randint(0, 1)}\n" for _ in range(size))
    Path("rated.csv").write_text("request,answer,rating\n" + "".join(lines))


def write_team(rng, size):
    """Write a chain, to each of whose agents an optimiser has added lessons and demonstrations."""
    seed = hmaw.Sequential("question -> answer", agents={f"a{n}": words(rng, 60) for n in range(size)}, model=NAME)
    team = seed.deepcopy()
    for agent in team.agents.values():
        agent.instructions += "".join(f"\n- {words(rng, 15)}." for _ in range(10))
        agent.demos = [{name: words(rng, 25) for name in agent.signature.fields} for _ in range(4)]
    team.provenance = Provenance(additions=additions_to(seed, team))
    hmaw.save(team, "team.json")


class Job(NamedTuple):
    """A command and its twin, with the function that writes their input, and the usual input's size."""

    write: Callable
    size: int
    unit: str
    command: str
    twin: str | None


JOBS = {
    "ask": Job(
        write_query,
        30,
        "words",
        f"ask - {MODEL}",
        f"{CONFIGURE}; print(hmaw.Hierarchy('question -> answer')(question=input()).answer)",
    ),
    "run": Job(write_rows, 50, "rows", f"run rows.csv --input question --out out.csv {MODEL}", None),
    "eval": Job(
        write_rows, 50, "rows", f"eval rows.csv {MODEL}", f"{TEAM_AND_ROWS}; print(hmaw.evals.evaluate(team, rows))"
    ),
    "score": Job(
        write_rows,
        1000,
        "rows",
        "score rows.csv --predictions outputs.jsonl",
        f"from hmaw.evals import *; print(score(Benchmark(load('rows.csv'), {SIGNATURE!r}), 'outputs.jsonl'))",
    ),
    "explain": Job(
        write_rows, 30, "rows", f"explain rows.csv {MODEL}", f"{TEAM_AND_ROWS}; print(hmaw.evals.explain(team, rows))"
    ),
    "optimize": Job(
        write_rows,
        100,
        "rows",
        f"optimize rows.csv --out out.json --embedder none {MODEL}",
        f"{TEAM_AND_ROWS}; better = hmaw.optimizers.MASMIPRO(embedder=None).compile(team, trainset=rows);"
        "print(better.report); hmaw.save(better, 'out.json')",
    ),
    "judge": Job(
        write_ratings,
        50,
        "rows",
        f"judge rated.csv --rubric Correct. --out out.json {MODEL}",
        f"{CONFIGURE}; import csv; rated = csv.DictReader(open('rated.csv'));"
        "rows = [dspy.Example(row, rating=int(row['rating'])).with_inputs('request', 'answer') for row in rated];"
        "tuned = hmaw.optimizers.tune_judge(hmaw.judge.RubricJudge('Correct.'), rows);"
        "print(tuned); hmaw.save(tuned.judge, 'out.json')",
    ),
    "compile": Job(
        write_rows,
        100,
        "rows",
        f"compile rows.csv --out out.json {MODEL}",
        f"{CONFIGURE}; hmaw.save(hmaw.Medprompt({SIGNATURE!r}).compile(hmaw.evals.load('rows.csv')), 'out.json')",
    ),
    "study": Job(
        write_rows,
        50,
        "rows",
        f"study study.yaml {MODEL}",
        f"{TEAM_AND_ROWS}; benchmarks = dict(rows=hmaw.evals.Benchmark(rows, {SIGNATURE!r}));"
        "print(hmaw.evals.Study(benchmarks=benchmarks, teams=['single', 'hierarchy'], test_rows=len(rows) // 2).run())",
    ),
    "show": Job(write_team, 3, "agents", "show team.json", None),
    "undo": Job(
        write_team,
        3,
        "agents",
        "undo team.json --out out.json",
        "import hmaw; hmaw.save(hmaw.undo(hmaw.load('team.json')), 'out.json')",
    ),
    "export": Job(write_team, 3, "agents", "export team.json --out out.json", None),
    "prompt generate": Job(
        write_query,
        30,
        "words",
        f"prompt generate - --selection random {MODEL}",
        f"{CONFIGURE}; print(hmaw.workshop.PromptGenerator(selection='random')(input()).prompt)",
    ),
}


def guess(chat):
    """Reply in the form that is asked for, with choices that depend on the whole request and are right by chance."""
    rng = random.Random(zlib.crc32(chat.text.encode()))
    schema = chat.body.get("response_format", {}).get("json_schema", {}).get("schema")
    if schema is None:
        return rng.choice(["yes", "no"])
    return {name: rng.choice(field.get("enum") or ["yes", "no"]) for name, field in schema["properties"].items()}


def measure(job, size, command, home):
    """Run `command` in a new folder that holds the job's input. Return its CPU seconds, peak MB and requests."""
    for folder in filter(Path.is_dir, home.iterdir()):
        shutil.rmtree(folder)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), model(script=guess) as server:
        job.write(random.Random(0), size)
        query = Path("query.txt").read_text() if job.write is write_query else ""
        seconds, peak = measured([part.format(url=server.url) for part in command], home, query)
    return seconds, peak, len(server.log)


def row(name, job, home):
    commands = [[HMAW, *shlex.split(job.command)], *([[sys.executable, "-c", job.twin]] if job.twin else [])]
    usual, large = ([measure(job, size, each, home) for each in commands] for size in (job.size, 10 * job.size))
    return [
        f"`{name}`" if job.twin else f"`{name}` (no twin)",
        f"{job.size:,} {job.unit}",
        *("; ".join(f"{seconds:.1f}" for seconds, _, _ in runs) for runs in (usual, large)),
        "; ".join(f"{peak:.0f}" for _, peak, _ in large),
        "; ".join(f"{requests:,}" for _, _, requests in large),
    ]


def twins(*names):
    header = ["Command; twin", "Usual input", "CPU seconds", "Ten times larger", "Its peak MB", "Its requests"]
    with tempfile.TemporaryDirectory() as home:
        measure(JOBS["eval"], 10, [HMAW, *shlex.split(JOBS["eval"].command)], Path(home))  # It makes the database.
        rows = [row(name, JOBS[name], Path(home)) for name in names or JOBS]
    table("Commands and their Python twins", header, rows)


if __name__ == "__main__":
    twins(*sys.argv[1:])
