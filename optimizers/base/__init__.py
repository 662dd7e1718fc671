"""What every optimiser does around its own search: plan, resume, teach, confirm and record."""
