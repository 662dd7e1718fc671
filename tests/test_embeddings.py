import dspy
import pytest

import hmaw
from hmaw.models.vectors import embeddings

from .providers.mock import KEY, Reply
from .providers.openai_like import OPENAI_FAULTS, Chat, error


class Server(Chat):
    """Chat, and embeddings under OpenAI's rules."""

    model, faults = "-/m", OPENAI_FAULTS | {"bad key": error(401, f"Incorrect key: {KEY}")}

    def __init__(self, script="yes"):
        super().__init__(script)
        self.url, self.texts, self.fates = f"{self.address}/v1", [], []

    def respond(self, path, headers, body):
        if path != "/v1/embeddings" or body["model"] != "e":
            return super().respond(path, headers, body)
        texts = body["input"]
        if self.fates or headers["Authorization"] != f"Bearer {KEY}":
            return self.faults[self.fates.pop() if self.fates else "bad key"]
        if not all(0 < len(text.split(" ")) <= 8192 and text for text in texts):
            return error(400, "Invalid 'input': empty, or over 8192 tokens.")
        if sum(len(text.split()) for text in texts) > 300_000:
            return error(400, "Requested too many tokens, max 300000 tokens per request")
        self.texts += texts
        data = [{"object": "embedding", "index": n, "embedding": [5.0, len(text)]} for n, text in enumerate(texts)]
        return Reply(200, {"data": data, "model": "e", "usage": {"prompt_tokens": 1, "total_tokens": 1}})


@pytest.fixture
def provider(monkeypatch):
    embeddings._index.cache_clear()
    with Server() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield server


def test_a_provider_s_vectors_are_cached_on_disk(provider):
    with hmaw.limits(max_calls=2) as gate:
        first = embeddings.nearest("xxxx", ["x", "xxxxx", "xx"], "openai/e")
        with pytest.raises(hmaw.BudgetExceeded):
            embeddings.embed(["one more"], "openai/e")
    assert (gate.usage.calls, gate.usage.input_tokens) == (2, 2)
    embeddings._index.cache_clear()
    embeddings.cache._open.cache_clear()
    assert first == embeddings.nearest("xxxx", ["x", "xxxxx", "xx"], "openai/e") == [1, 2, 0]
    assert sorted(provider.texts) == ["x", "xx", "xxxx", "xxxxx"]


def test_a_rate_limit_is_retried_and_each_attempt_is_counted(provider):
    provider.fates = ["rate limit"] * 4
    with hmaw.limits() as gate:
        embeddings.embed(["a"], "openai/e")
    assert gate.usage.calls == 5


def test_a_rejected_key_is_named_as_that_and_is_not_quoted(provider):
    provider.fates = ["bad key"]
    with pytest.raises(dspy.LMAuthError) as failure:
        embeddings.embed(["a"], "openai/e")
    assert KEY not in str(failure.value)


def test_an_empty_balance_is_not_retried(provider):
    provider.fates = ["no credit"]
    with pytest.raises(dspy.LMBillingError):
        embeddings.embed(["a"], "openai/e")


def test_a_long_text_is_cut_with_a_warning_and_an_empty_one_is_taken(provider):
    with pytest.warns(UserWarning, match="first 10,000 characters"):
        assert len(embeddings.embed(["", "a " * 20_000, "short"], "openai/e")) == 3
    with hmaw.limits() as gate:
        embeddings.embed(["b " * 30_000], "openai/e")
    assert gate.usage.calls == 1


def test_a_batch_with_too_many_tokens_is_sent_in_parts(provider):
    texts = [f"{number} " * 5000 for number in range(64)]
    embeddings.embed(texts, "openai/e")
    assert provider.texts == texts


def test_texts_go_to_the_api_base_also_from_a_saved_team(provider, run):
    with Server("short") as server:
        flags = "--model", "m", "--api-base", server.url
        assert run("prompt", "generate", "A poet.", "--embedder", "openai/e", *flags).code == 0
        assert "A poet." in server.texts
        team = hmaw.Single("question -> answer")
        team.default_model = hmaw.lm("m", api_base=server.url)
        with dspy.context(lm=team.default_model):
            team.solver.pool = hmaw.Pool.of([{"question": "old", "answer": "a"}], ["question"], embedder="openai/e")
        hmaw.save(team, "team.json")
        hmaw.load("team.json")(question="new")
        assert server.texts[-2:] == ["old", "new"]
    with Server() as moved:
        assert run("ask", "newer", "--team", "team.json", "--api-base", moved.url).code == 0
    assert moved.texts == ["newer"]
    assert provider.texts == []


def test_texts_go_to_the_api_base_of_an_agent_s_own_model(provider):
    rows = [dspy.Example(question=f"item {n}", answer="no").with_inputs("question") for n in range(20)]

    class Pooling(hmaw.optimizers.PromptOptimizer):
        def search(self, search):
            pool = hmaw.Pool.of(search.train, ["question"], embedder="openai/e")
            search.validate(search.seed.changed(search.groups[0], pool=pool), "a pool", search.best)

    with Server({"reasoning": "So.", "answer": "yes", "prompt": "Rhyme."}) as server:
        model = hmaw.lm("m", api_base=server.url)
        medprompt = hmaw.Medprompt("question -> answer", size=2, model=model, embedder="openai/e")
        medprompt.pool = rows[:3]
        medprompt(question="For Medprompt")
        hmaw.workshop.PromptGenerator(model=model, embedder="openai/e")(request="A poet.")
        Pooling().compile(hmaw.Single("question -> answer", model=model), trainset=rows)
    assert {"For Medprompt", "A poet."} < set(server.texts)
    assert len({row.question for row in rows} & set(server.texts)) > 3
    assert provider.texts == []


def test_a_server_without_the_embedder_names_the_way_to_its_provider(provider):
    with Server() as server, dspy.context(lm=hmaw.lm("m", api_base=server.url)):
        with pytest.raises(hmaw.RunError, match="openai/other@provider"):
            embeddings.embed(["a"], "openai/other")
        embeddings.embed(["b"], "openai/e@provider")
    assert provider.texts == ["b"]


def test_ollama_s_embedder_is_found_at_its_own_address(monkeypatch):
    with Server() as server:
        monkeypatch.setenv("OLLAMA_API_BASE", server.address)
        monkeypatch.setenv("OLLAMA_API_KEY", KEY)
        embeddings.embed(["a"], "ollama/e")
    assert server.texts == ["a"]


def test_a_function_that_returns_the_wrong_shape():
    with pytest.raises(hmaw.RunError, match="a vector for each of 2"):
        embeddings.embed(["a", "b"], lambda texts: [1, 2])


@pytest.mark.model
def test_the_local_model_finds_the_same_meaning_in_other_words():
    among = ["How do I bake bread?", "The patient has pain in the chest.", "Interest rates rose again.", "word " * 5000]
    queries = ["Symptoms of a heart attack", "central bank policy", "a recipe for a loaf"]
    assert [embeddings.nearest(query, among)[0] for query in queries] == [1, 2, 0]
