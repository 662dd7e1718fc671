"""What an evaluation found, as objects, files, pages and MLflow runs."""


def __getattr__(name: str) -> type:
    """Pickles of compiled programs name these two classes by this module, which first held them."""
    if name not in ("Comparison", "Evaluation"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hmaw.evals.reports import comparison as results

    return getattr(results, name)
