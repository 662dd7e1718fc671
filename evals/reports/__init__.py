"""What an evaluation found, as objects, files, pages and MLflow runs."""


def __getattr__(name: str) -> type:
    """Resolve the two classes that pickles of the first release name by this module."""
    if name not in ("Comparison", "Evaluation"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hmaw.evals.reports import comparison

    return getattr(comparison, name)
