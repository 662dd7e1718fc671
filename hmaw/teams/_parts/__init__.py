"""What the built-in teams are made from."""
