"""What an evaluation found, as objects, files, pages and MLflow runs."""
