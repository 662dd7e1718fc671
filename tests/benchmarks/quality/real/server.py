"""The models of a real benchmark: an embedded one, perhaps on a `llama-server`, and a reflector behind files."""

import hashlib
import json
import time

import hmaw
from hmaw._dspy import serde
from hmaw.models.local import _DirectClient
from hmaw.testing import ScriptedLM

HELP = "A llama-server that holds the same GGUF as the embedded model. One built for the CPU is quicker."


def local_lm(name, url, recordings=None):
    """The embedded model `name`, served at `url` if there is one.

    With a folder of `recordings`, a greedy request that any run has made before is answered from there. That is
    below hmaw's gates, so it still counts as a call.
    """
    lm = hmaw.lm(name)
    if url:
        client = _DirectClient(url, thinking=lm.engine.thinking)
        lm.engine.start = lambda: client
    if recordings:
        recordings.mkdir(parents=True, exist_ok=True)
        lm.engine.complete = _recorded(lm.engine.complete, recordings)
    return lm


def _recorded(complete, folder):
    def complete_once(request):
        if request.config.temperature != 0:
            return complete(request)
        path = folder / hashlib.sha256(json.dumps(serde.request_to_dict(request)).encode()).hexdigest()
        if not path.exists():
            draft = path.with_suffix(f".{time.monotonic_ns()}")
            draft.write_text(json.dumps(serde.response_to_dict(complete(request))), encoding="utf-8")
            draft.replace(path)
        return serde.response_from_dict(json.loads(path.read_text(encoding="utf-8")))

    return complete_once


def relayed_lm(folder):
    """A model outside the process. Each request is written to NAME.request in `folder`, and waits for NAME.reply."""
    folder.mkdir(parents=True, exist_ok=True)

    def answer(chat):
        text = "\n\n".join(f"<{each['role']}>\n{each['content']}\n</{each['role']}>" for each in chat.messages)
        request = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:8]}.request"
        request.write_text(text, encoding="utf-8")
        reply = request.with_suffix(".reply")
        while not (reply.exists() and reply.stat().st_size and time.time() - reply.stat().st_mtime > 0.5):
            time.sleep(0.3)
        return reply.read_text(encoding="utf-8").strip()

    return ScriptedLM(answer, model="relay")
