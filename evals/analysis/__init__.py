"""Statistics of an evaluation's outcomes, beyond their mean."""
