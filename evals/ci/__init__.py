"""Pass or fail an evaluation, against a minimum score or a saved baseline."""
