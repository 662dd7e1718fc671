"""What every optimiser gets: a plan, a budget, a checkpoint, confirmation, a report and tracking."""
