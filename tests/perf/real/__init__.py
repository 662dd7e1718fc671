"""Real tasks, and the optimisers that are measured on them."""
