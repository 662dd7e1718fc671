"""Teleprompters that optimise a team, and keep the result only if untouched rows confirm it."""

from hmaw.optimizers.ape import APE
from hmaw.optimizers.cascade_fitter import CascadeFitter
from hmaw.optimizers.mas_gepa import MASGEPA
from hmaw.optimizers.mas_mipro import MASMIPRO
from hmaw.optimizers.plan import Plan
from hmaw.optimizers.pruner import Pruner
from hmaw.optimizers.report import Optimization
from hmaw.optimizers.selection import Selection
from hmaw.optimizers.team_search import TeamSearch

__all__ = ["APE", "MASGEPA", "MASMIPRO", "CascadeFitter", "Optimization", "Plan", "Pruner", "Selection", "TeamSearch"]
