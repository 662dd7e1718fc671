"""The layouts that people's files have. Each one that fits a table says what the team reads, and what is right."""
