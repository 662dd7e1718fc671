"""The default search: read the data, learn from every failure, and keep the edits that help."""
