"""Grids of experiments, run here or on Ray."""
