"""Plain DSPy programs, seen as teams."""
