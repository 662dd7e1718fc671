"""What agents and teams have in common: names, copies, saved state and provenance."""
