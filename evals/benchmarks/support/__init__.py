"""What the benchmarks of code and tool use are built from. None of it is public."""
