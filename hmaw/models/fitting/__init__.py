"""Fit a request to what its model accepts."""
