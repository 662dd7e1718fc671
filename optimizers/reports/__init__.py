"""What an optimisation found: its verdict, its changes and its lessons."""
