"""Rows from files, frames and public sources."""
