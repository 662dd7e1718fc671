"""Agents' turns: recording them as a team runs, and replaying them."""
