"""Test a search's winner against its seed, on the holdout."""
