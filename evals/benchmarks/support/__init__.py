"""Internal parts of the benchmarks of code and tool use."""
