"""Teleprompters that optimise a team, and keep the result only if untouched rows confirm it."""

from hmaw.optimizers.core.plan import Plan
from hmaw.optimizers.judge_tuning import tune_judge
from hmaw.optimizers.prompts.ape import APE
from hmaw.optimizers.prompts.base import PromptOptimizer
from hmaw.optimizers.prompts.mas_gepa import MASGEPA
from hmaw.optimizers.prompts.mas_mipro import MASMIPRO
from hmaw.optimizers.prompts.shortener import Shortener
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.optimizers.search.interface import Search
from hmaw.optimizers.structure.cascade_fitter import CascadeFitter
from hmaw.optimizers.structure.pruner import Pruner
from hmaw.optimizers.structure.report import Selection
from hmaw.optimizers.structure.team_search import TeamSearch

__all__ = [
    "APE",
    "MASGEPA",
    "MASMIPRO",
    "CascadeFitter",
    "Optimization",
    "Plan",
    "PromptOptimizer",
    "Pruner",
    "Search",
    "Selection",
    "Shortener",
    "TeamSearch",
    "tune_judge",
]
