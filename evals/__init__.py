"""Load data, and score teams on it."""

from hmaw.evals.data import load
from hmaw.evals.evaluation import compare, evaluate
from hmaw.evals.metrics import exact_match
from hmaw.evals.reports import Comparison, Evaluation

__all__ = ["Comparison", "Evaluation", "compare", "evaluate", "exact_match", "load"]
