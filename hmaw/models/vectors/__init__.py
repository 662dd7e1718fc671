"""Embed texts, and find their nearest neighbours."""
