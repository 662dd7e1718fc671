"""A team behind an HTTP server."""

from hmaw.serving.app import create_app
from hmaw.serving.server import serve

__all__ = ["create_app", "serve"]
