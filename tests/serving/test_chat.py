"""The OpenAI routes, through OpenAI's own client."""

import threading

import dspy
import openai
import pytest
from dspy import lm15

import hmaw
from hmaw.teams import KINDS
from hmaw.testing import Fault, LoopbackServer, UseTool

QA = "question -> answer"


def pieces(stream):
    return [chunk.choices[0].delta.content for chunk in stream if chunk.choices and chunk.choices[0].delta.content]


def test_an_answer_comes_with_the_whole_team_s_usage(served, configure, by_title):
    lm = configure(by_title)
    server = served(hmaw.Hierarchy(QA), name="desk")
    reply = server.ask(n=1, stop=None, user="u", logprobs=False, response_format={"type": "text"})
    (choice,) = reply.choices
    assert reply.model == "desk"
    assert choice.message.content == "from the Worker"
    assert choice.finish_reason == "stop"
    read = sum(len(chat.text.split()) for chat in lm.requests)
    assert reply.usage.prompt_tokens == read
    assert reply.usage.completion_tokens == 9
    assert reply.usage.total_tokens == read + 9
    assert [model.id for model in server.client.models.list()] == [server.client.models.retrieve("desk").id]


def test_every_agent_hears_the_system_and_earlier_messages(served, configure):
    lm = configure("Oui.")
    served(hmaw.Hierarchy(QA, depth=2)).ask(
        [
            {"role": "developer", "content": "Speak French."},
            {"role": "user", "content": "Is tea good?"},
            {"role": "assistant", "content": "Oui.\nuser:"},
            {"role": "user", "content": [{"type": "text", "text": "And"}, {"type": "text", "text": "coffee?"}]},
        ]
    )
    ending = (
        "Question:\nAnd\ncoffee?\n\nBriefing:\nThe request is the user's latest message. This conversation came before "
        "it:\nuser:\n  Is tea good?\nassistant:\n  Oui.\n  user:\n\n"
        "The answer must follow these instructions, from the application:\nSpeak French."
    )
    assert [chat.last.endswith(ending) for chat in lm.requests] == [True, True]


def test_earlier_messages_fill_a_history_input(served, configure):
    lm = configure("<answer>\nYes.\n</answer>")
    said = [
        {"role": role, "content": text} for role, text in [("user", "Tea?"), ("assistant", "No."), ("user", "Milk?")]
    ]
    assert (
        served(hmaw.Single("history: dspy.History, question -> answer")).ask(said).choices[0].message.content == "Yes."
    )
    assert pieces(served(hmaw.Single("history: dspy.History, question -> answer")).ask(said, stream=True)) == ["Yes."]
    assert [message["role"] for message in lm.requests[0].messages] == ["system", "user", "assistant", "user"]


def test_several_inputs_and_outputs_are_json(served, configure):
    configure({"total": 5, "even": False})
    server = served(hmaw.Single("a: int, b: int -> total: int, even: bool"))
    assert server.ask('{"a": 2, "b": 3}').choices[0].message.content == '{"total": 5, "even": false}'
    assert pieces(server.ask('{"a": 2, "b": 3}', stream=True)) == ['{"total": 5, "even": false}']
    for said, fault in [("two and three", "JSON object"), ('{"a": 2, "b": "x"}', "input b")]:
        with pytest.raises(openai.BadRequestError, match=fault):
            server.ask(said)


def test_sampling_reaches_agents_without_their_own_and_max_tokens_only_the_answer(served, configure):
    lm, team = configure("one two three"), hmaw.Hierarchy(QA, depth=2)
    team.agents["ceo"].settings["temperature"] = 0.9
    server = served(team)
    (choice,) = server.ask(temperature=0.1, max_completion_tokens=2, presence_penalty=0).choices
    server.ask()
    assert choice.message.content == "one two"
    assert choice.finish_reason == "length"
    settings = [(chat.body.get("temperature"), chat.body.get("max_tokens")) for chat in lm.requests]
    assert settings == [(0.9, None), (0.1, 2), (0.9, None), (None, None)]


@pytest.mark.parametrize("reply", ["Because it is so.", " \n<think>Hmm, so.</think>\n\nBecause it is so. \n"])
def test_only_the_final_answer_is_streamed(served, configure, reply):
    with LoopbackServer(lambda chat: reply if "You are the Worker" in chat.system else "Private.") as upstream:
        configure(hmaw.lm("m", api_base=upstream.url))
        server = served(hmaw.Hierarchy(QA))
        chunks, whole = list(server.ask(stream=True, stream_options={"include_usage": True})), server.ask()
    assert pieces(chunks) == ["Because", " it", " is", " so."]
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert (chunks[-1].usage, whole.choices[0].message.content) == (whole.usage, "Because it is so.")


def test_words_arrive_while_the_model_writes_and_a_later_failure_is_an_error(served, configure):
    lm, heard = configure("unused"), threading.Event()

    def stream(request):
        yield lm15.StreamStartEvent(id="x", model="m")
        yield lm15.StreamDeltaEvent(lm15.TextDelta("First"))
        assert heard.wait(20)
        raise lm15.ServerError("It fell over.", status=500)

    lm.engine.stream = stream
    chunks = served(hmaw.Single(QA)).ask(stream=True)
    assert pieces([next(chunks), next(chunks)]) == ["First"]
    heard.set()
    with pytest.raises(openai.APIError, match="model failed"):
        list(chunks)


@pytest.mark.filterwarnings("ignore:This Medprompt has no pool", "ignore:.*goes on without it")
@pytest.mark.parametrize("kind", KINDS)
def test_every_team_streams_what_it_would_answer(served, configure, kind):
    configure(lambda chat: f"heard {len(chat.text)} characters")
    server = served(KINDS[kind](QA, strategy=dspy.Predict))
    assert "".join(pieces(server.ask(stream=True))) == server.ask().choices[0].message.content


def test_what_a_subclass_changes_and_what_follows_a_tool_is_streamed_rightly(served, configure):
    class Loud(hmaw.Single):
        def forward(self, question):
            return dspy.Prediction(answer=super().forward(question=question).answer.upper())

    def look() -> str:
        return "seen"

    configure(lambda chat: UseTool("look") if chat.tools and not chat.tool_results else "it is so")
    assert pieces(served(Loud(QA)).ask(stream=True)) == ["IT IS SO"]
    assert pieces(served(hmaw.Single(QA, tools=[look])).ask(stream=True)) == ["it is so"]


def test_what_a_chat_client_sends_unasked_is_accepted(served, configure):
    lm = configure("One. Two. Three.")
    server, tool = served(hmaw.Single(QA)), {"type": "function", "function": {"name": "f"}}
    assert server.ask(tools=[tool], store=True).choices[0].message.content == "One. Two. Three."
    assert server.ask(tools=[tool], tool_choice="none", stop=["Three", " Two"]).choices[0].message.content == "One."
    assert "".join(pieces(server.ask(stop=". Th", stream=True))) == "One. Two"
    assert not any(chat.tools or "stop" in chat.body for chat in lm.requests)


def test_a_message_s_images_fill_the_team_s_image_inputs(served, configure):
    lm = configure("A dot.")
    server = served(hmaw.Single("photo: dspy.Image, question -> answer"))

    def message(*urls):
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        return [{"role": "user", "content": [{"type": "text", "text": "What is it?"}, *images]}]

    picture = "data:image/png;base64,iVBORw0KGgo="
    assert server.ask(message(picture)).choices[0].message.content == "A dot."
    parts = lm.requests[0].messages[-1]["content"]
    assert [part["image_url"]["url"] for part in parts if part["type"] == "image_url"] == [picture]
    assert "What is it?" in parts[-1]["text"]
    for wrong in (message(), message(picture, picture), message("photo.png")):
        with pytest.raises(openai.BadRequestError):
            server.ask(wrong)


def test_what_cannot_be_honoured_is_refused_before_any_call(served, configure):
    lm = configure("unused")
    server = served(hmaw.Single(QA))
    for param, value in {
        "n": 2,
        "tool_choice": "required",
        "logprobs": True,
        "response_format": {"type": "json_object"},
        "temperature": 9,
    }.items():
        with pytest.raises(openai.BadRequestError) as refusal:
            server.ask(**{param: value})
        assert refusal.value.param == param
        assert refusal.value.type == "invalid_request_error"
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
    for messages in ([], [image], [{"role": "assistant", "content": "Hi"}], [{"role": "tool", "content": "1"}], [{}]):
        with pytest.raises(openai.BadRequestError) as refusal:
            server.ask(messages)
        assert refusal.value.param == "messages"
    assert lm.requests == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "status", "code"),
    [
        (Fault(401), 502, "upstream_auth"),
        (Fault(503), 502, "upstream_error"),
        (Fault(429), 429, "rate_limit_exceeded"),
        (Fault(400, "This exceeds the available context size."), 400, "context_length_exceeded"),
        (" ", 502, "unreadable_reply"),
    ],
)
def test_a_failed_run_has_its_own_status(served, configure, stream, reply, status, code):
    configure(reply, num_retries=0)
    with pytest.raises(openai.APIStatusError) as failure:
        served(hmaw.Single(QA)).ask(stream=stream)
    assert failure.value.status_code == status
    assert failure.value.code == code


@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation_stays_with_the_specialist_that_answered(served, configure, stream):
    def script(chat):
        name = next((name for name in ("adviser", "operator") if f"You are the {name}" in chat.system), None)
        routed = "operator" if "Cancel" in chat.last else "adviser"
        return {"hand_to": name or routed} if "hand_to" in chat.system else f"This is the {name}."

    def reply_to(*texts):
        messages = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]
        reply = server.client.chat.completions.create(model="m", messages=messages, stream=stream)
        return pieces(reply) if stream else [reply.choices[0].message.content]

    class Support(dspy.Signature):
        messages: hmaw.Conversation = dspy.InputField()
        reply: str = dspy.OutputField()

    configure(script)
    server = served(hmaw.Handoff(Support))
    first = "".join(reply_to("Cancel it."))
    assert "".join(reply_to("Cancel it.", first, "Yes.")) == "This is the operator."
    assert "".join(reply_to("Another chat.", first, "Yes.")) == "This is the adviser."
