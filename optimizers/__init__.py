"""Teleprompters that optimise a team, and keep the result only if untouched rows confirm it."""

from hmaw.optimizers.ape import APE
from hmaw.optimizers.mas_gepa import MASGEPA
from hmaw.optimizers.mas_mipro import MASMIPRO
from hmaw.optimizers.plan import Plan
from hmaw.optimizers.report import Optimization

__all__ = ["APE", "MASGEPA", "MASMIPRO", "Optimization", "Plan"]
