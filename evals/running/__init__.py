"""Run programs on rows, and score each run."""
