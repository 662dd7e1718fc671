"""Run programs from models and data sets where they can do no harm."""

from hmaw.evals.sandbox.sandbox import Run, Sandbox
from hmaw.evals.sandbox.tool import run_python

__all__ = ["Run", "Sandbox", "run_python"]
