"""The optimisers of agents' instructions, demonstrations and tool descriptions."""
