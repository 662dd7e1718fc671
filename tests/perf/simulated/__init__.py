"""A simulated model with known true scores, for the benchmarks of the optimisers and of team search."""
