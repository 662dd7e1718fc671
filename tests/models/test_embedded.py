"""The main job on a real small model. The 360M model is for plumbing: nothing here judges its answers' quality."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.evals import load
from hmaw.models.embedded import weights

pytestmark = pytest.mark.model

MODEL = "local/360m"


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "hmaw", *arguments, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_ask_optimise_save_and_load():
    asked, _ = command("ask", "What is the capital of France?", "--model", MODEL, "--max-tokens", "60")
    assert "Paris" in json.dumps([turn["outputs"] for turn in asked["transcript"]])
    assert asked["usage"]["calls"] == 3
    assert asked["usage"]["cost"] == 0

    report, _ = command(
        "optimize", "sample", "--model", MODEL, "--size", "2", "--max-calls", "56", "--out", "team.json"
    )
    assert len(report["curve"]) > 1
    assert 0 < report["usage"]["calls"] <= 56
    assert report["run_id"]

    answered, log = command("ask", "--team", "team.json", "My front tyre is flat.")
    assert answered["answer"] in {row.queue for row in load("sample")}
    assert "It is small" in log
    assert not any(noise in log for noise in ("llama_", "srv ", "slot ", "ggml"))
    with dspy.context(lm=None):
        assert hmaw.load("team.json")(message="My front tyre is flat.").queue == answered["answer"]


def tokenize(client, text, key):
    request = urllib.request.Request(
        client.api_base.removesuffix("/v1") + "/tokenize",
        json.dumps({"content": text, "add_special": True}).encode(),
        {"Authorization": f"Bearer {key}"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["tokens"]


def test_the_converted_tokenizer_matches_the_original_and_the_port_needs_the_key():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    original = Tokenizer.from_file(hf_hub_download(weights.EMBEDDED_MODELS[MODEL].repo, "tokenizer.json"))
    client = hmaw.lm(MODEL).engine.start()
    text = "<|im_start|>user\nNaïve café 你好, 1,234.5 km!\n\n    x = f(y)\t🙂<|im_end|>\n" + Path(__file__).read_text()
    assert tokenize(client, text, client._api_key) == original.encode(text).ids
    with pytest.raises(urllib.error.HTTPError, match="401"):
        tokenize(client, text, "guess")


def test_a_prompt_past_the_context_is_named():
    with pytest.raises(dspy.ContextWindowExceededError):
        hmaw.Single("question -> answer", model=MODEL)(question="word " * 9000)
