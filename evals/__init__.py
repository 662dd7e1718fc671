"""Load rows, score teams on them, and explain their failures."""

from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks import load_benchmark
from hmaw.evals.benchmarks.from_logs import load_conversations
from hmaw.evals.ci.acceptance import assert_passes
from hmaw.evals.data.loading import load
from hmaw.evals.evaluation import compare, evaluate
from hmaw.evals.explanation import explain
from hmaw.evals.metrics import exact_match
from hmaw.evals.recorded import score
from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.reports.explanation import Explanation
from hmaw.evals.rows.customer import Customer
from hmaw.evals.rows.workspace import Workspace
from hmaw.evals.studies.report import StudyReport
from hmaw.evals.studies.study import Study

__all__ = [
    "Benchmark",
    "Comparison",
    "Customer",
    "Evaluation",
    "Explanation",
    "Study",
    "StudyReport",
    "Workspace",
    "assert_passes",
    "compare",
    "evaluate",
    "exact_match",
    "explain",
    "load",
    "load_benchmark",
    "load_conversations",
    "score",
]
