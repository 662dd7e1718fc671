import pytest

import hmaw
from hmaw.models.embedded import encoders
from hmaw.workshop import PromptGenerator, generator

OWN = [("cat", "Purr."), {"request": "horse", "prompt": "Neigh."}, {"user_prompt": "ox", "opt_prompt": "Moo."}]


def contents(chat):
    return [message["content"] for message in chat.messages]


def by_length(texts):
    return [[5, len(text)] for text in texts]


@pytest.mark.parametrize(
    ("text", "language", "meta"),
    [
        ("A tutor who explains 汉字", None, generator.WriteInEnglish),
        ("帮我写 Python 代码", None, generator.WriteInChinese),
        ("A tutor", "zh", generator.WriteInChinese),
    ],
)
def test_the_meta_prompt_is_in_the_request_s_language(configure, text, language, meta):
    lm = configure("You teach.")
    prompt = PromptGenerator(language=language, example_count=0)(text).prompt
    assert contents(lm.requests[0]) == [meta.instructions, text]
    hmaw.Agent("question -> answer", instructions=prompt)("Why?")
    assert contents(lm.requests[1]) == ["You teach.", "Why?"]


def test_the_nearest_examples_come_last(configure):
    lm = configure("Bray.")
    hmaw.save(PromptGenerator(meta_prompt="Write.", examples=OWN, example_count=2, embedder=by_length), "g.json")
    hmaw.load("g.json", tools=[by_length])("donkey")
    assert contents(lm.requests[0]) == ["Write.", "cat", "Purr.", "horse", "Neigh.", "donkey"]


@pytest.mark.parametrize("language", ["en", "zh"])
def test_random_examples_follow_the_seed(language):
    def drawn(seed, count=4):
        return PromptGenerator(language=language, selection="random", example_count=count, seed=seed).examples_for("x")

    assert drawn(0) == drawn(0) != drawn(1)
    assert len(drawn(0)) == 4
    assert len({prompt for _, prompt in drawn(0, 100)}) >= 18
    assert {PromptGenerator().language_of(prompt) for _, prompt in drawn(0, 100)} == {language}


def test_each_language_has_its_embedder_and_vectors_are_cached(monkeypatch):
    asked = []

    def encode(name, texts):
        asked.extend((name, text) for text in texts)
        return [[1, len(text)] for text in texts]

    monkeypatch.setattr(encoders, "encode", encode)
    for _ in range(2):
        PromptGenerator(examples=OWN).examples_for("mule")
        PromptGenerator(examples=OWN).examples_for("骡子")
    assert sorted(asked) == sorted(
        (name, text)
        for name, own in [("local", "mule"), ("local/multilingual", "骡子")]
        for text in ["cat", "horse", "ox", own]
    )


def test_a_subclass_adds_a_language_and_is_saved(configure):
    class Dutch(PromptGenerator):
        meta_prompts = {"nl": "Schrijf."}  # noqa: RUF012

        def examples_for(self, request):
            return [("kat", "Miauw.")]

    lm = configure("Woef.")
    hmaw.save(Dutch(), "dutch.json")
    assert hmaw.load("dutch.json", classes=[Dutch])("hond").prompt == "Woef."
    assert contents(lm.requests[0]) == ["Schrijf.", "kat", "Miauw.", "hond"]


def test_a_prompt_that_was_cut_off_is_flagged(configure):
    configure("one two three")
    with pytest.warns(UserWarning, match="cut off"):
        PromptGenerator(example_count=0, max_tokens=2)("A tutor")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"language": "fr"}, "en, zh"), ({"examples": [{"text": "x"}]}, "Example 1"), ({"example_count": -1}, "0 to 100")],
)
def test_bad_options(options, message):
    with pytest.raises(hmaw.InputError, match=message):
        PromptGenerator(**options)


@pytest.mark.model
def test_similarity_goes_by_meaning_in_chinese():
    wanted = {
        "推荐晚饭的菜谱": "教我做家常菜",
        "我想减肥锻炼身体": "制定居家健身计划",
        "A guide to classical poetry": "讲解古诗词",
    }
    nearest = PromptGenerator(language="zh", example_count=1).examples_for
    assert {request: nearest(request)[0][0] for request in wanted} == wanted
