"""Where replies are kept: the cache that all runs share, and one run's journal."""
