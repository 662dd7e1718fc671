"""The optimisers that choose the team itself."""
