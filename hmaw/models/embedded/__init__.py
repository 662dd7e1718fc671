"""Download, convert and start the models that run in this process."""
