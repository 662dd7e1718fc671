import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import hmaw
from hmaw.models import embeddings


def test_a_provider_s_vectors_are_cached_on_disk(monkeypatch):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            asked.extend(texts)
            data = [{"object": "embedding", "index": n, "embedding": [5.0, len(text)]} for n, text in enumerate(texts)]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps({"data": data, "model": "e", "usage": {"prompt_tokens": 1, "total_tokens": 1}}).encode()
            )

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        with hmaw.limits(max_calls=2) as gate:
            first = embeddings.nearest("xxxx", ["x", "xxxxx", "xx"], "openai/e")
            with pytest.raises(hmaw.BudgetExceeded):
                embeddings.embed(["one more"], "openai/e")
        assert (gate.usage.calls, gate.usage.input_tokens) == (2, 2)
        server.shutdown()
    embeddings._index.cache_clear()
    embeddings.replies._open.cache_clear()
    assert first == embeddings.nearest("xxxx", ["x", "xxxxx", "xx"], "openai/e") == [1, 2, 0]
    assert sorted(asked) == ["x", "xx", "xxxx", "xxxxx"]


def test_a_function_that_returns_the_wrong_shape():
    with pytest.raises(hmaw.RunError, match="a vector for each of 2"):
        embeddings.embed(["a", "b"], lambda texts: [1, 2])


@pytest.mark.model
def test_the_local_model_finds_the_same_meaning_in_other_words():
    among = ["How do I bake bread?", "The patient has pain in the chest.", "Interest rates rose again.", "word " * 5000]
    queries = ["Symptoms of a heart attack", "central bank policy", "a recipe for a loaf"]
    assert [embeddings.nearest(query, among)[0] for query in queries] == [1, 2, 0]
