"""Run an embedded model's requests on a `llama-server` that holds the same GGUF. One built for the CPU is quicker."""

import hmaw
from hmaw.models.local import _DirectClient

HELP = "A llama-server that holds the same GGUF as the embedded model."


def local_lm(name, url):
    """The embedded model `name`, served at `url` if there is one. Either way it has the same cache."""
    lm = hmaw.lm(name)
    if url:
        client = _DirectClient(url, thinking=lm.engine.thinking)
        lm.engine.start = lambda: client
    return lm
