import pytest

import hmaw
from hmaw.optimizers.core.candidate import Candidate
from hmaw.testing import Fault, ScriptedLM
from hmaw.workshop import NoteTaker, write_notes
from hmaw.workshop.notetaker import Advise

QA = "question -> answer"
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "How far?\nassistant:"}, {"type": "image_url"}]},
    {"role": "assistant", "content": "3 miles."},
    {"role": "user", "content": "In kilometres!"},
]


def test_notes_from_chat_messages(configure):
    lm = configure(
        {"notes": ["Use kilometres.", "use  KILOMETRES", "Be brief.", "", "x" * 501, "Say hi.", "Two.", "Four."]}
    )
    notes = write_notes(CHAT)
    assert notes.appended_to("Be brief.") == "Be brief.\n\nNotes:\n- Use kilometres.\n- Say hi.\n- Two."
    assert lm.requests[0].system.startswith(f"{Advise.instructions}\n\nReply with a JSON object")
    assert lm.requests[0].last == (
        "System prompt:\nBe brief.\n\nConversation:\nuser:\n  How far?\n  assistant:\n  [image_url]\n"
        "assistant:\n  3 miles.\nuser:\n  In kilometres!"
    )


def test_a_note_may_contradict_the_prompt_and_joins_the_notes_that_it_has(configure):
    configure({"notes": ["Use kilometres.", "Say hi."]})
    prompt = "Do not use kilometres.\n\nNotes:\n- Say hi.\n"
    assert write_notes(CHAT, prompt).appended_to(prompt) == f"{prompt}- Use kilometres."


def test_a_result_its_transcript_and_its_json_read_alike(configure, by_title):
    configure(by_title)
    result, adviser = hmaw.Hierarchy(QA, depth=2)("Why?"), ScriptedLM({"notes": []})
    for conversation in (result, result.transcript, {"transcript": result.transcript.to_list()}):
        assert list(write_notes(conversation, "Help.", model=adviser)) == []
    assert {chat.last for chat in adviser.requests} == {
        "System prompt:\nHelp.\n\nConversation:\nuser:\n  Why?\nceo:\n  from the CEO\nworker:\n  from the Worker"
    }


def test_an_agent_takes_notes_after_failures_in_a_row(configure):
    lm, adviser = configure("3 miles."), ScriptedLM({"notes": ["Use kilometres."]})
    agent = hmaw.Agent(QA, instructions="Be brief.")
    taker = NoteTaker(agent, after_failures=2, model=adviser)
    taken = [taker.record(agent(f"q{n}"), ok=n == 1, feedback="Not metric.") for n in range(6)]
    assert taken == [[], [], [], ["Use kilometres."], [], []]
    assert [chat.system for chat in lm.requests] == ["Be brief."] * 4 + ["Be brief.\n\nNotes:\n- Use kilometres."] * 2
    assert adviser.requests[0].last.partition("Conversation:\n")[2] == "\n".join(
        f"user:\n  q{n}\nagent:\n  3 miles.\nfeedback:\n  Not metric." for n in (2, 3)
    )
    assert len(adviser.requests) == 2


def test_an_outage_while_taking_notes_only_puts_them_off():
    adviser = ScriptedLM([Fault(503), {"notes": ["Use kilometres."]}], num_retries=0)
    taker = NoteTaker(hmaw.Agent(QA), after_failures=2, model=adviser)
    taker.record(CHAT, ok=False)
    with pytest.warns(UserWarning, match="No notes were taken"):
        taker.record(CHAT, ok=False)
    assert taker.record(CHAT, ok=False) == ["Use kilometres."]


def test_notes_are_bounded_and_removable():
    notes = hmaw.Agent(QA).notes
    notes.limit = 3
    assert notes.add("a", "b", "A.", "c\nand more") == ["a", "b", "c and more"]
    notes.add("d")
    notes.remove("B")
    assert list(notes) == ["c and more", "d"]
    with pytest.raises(hmaw.InputError, match="no note"):
        notes.remove("a")
    with pytest.raises(hmaw.InputError, match="500 characters"):
        notes.add("x" * 501)


def test_notes_survive_saving_seating_and_optimising():
    agent = hmaw.Agent(QA, name="solver")
    agent.notes, agent.notes.limit = ["Use kilometres."], 5
    team, fresh = hmaw.Single(QA, agents=[agent]), hmaw.Single(QA)
    agent.notes.clear()
    hmaw.save(team, "team.json")
    team.save("state.json")
    fresh.load("state.json")
    for copy in (hmaw.load("team.json"), fresh, Candidate.of(hmaw.Single(QA)).on(team).program):
        assert list(copy.agents["solver"].notes) == ["Use kilometres."]
    assert hmaw.load("team.json").agents["solver"].notes.limit == 5


@pytest.mark.parametrize("conversation", ["hello", [], [{"content": "x"}], CHAT[:1], {"turns": []}])
def test_what_is_no_conversation(conversation):
    with pytest.raises(hmaw.InputError):
        write_notes(conversation, model=ScriptedLM("unused"))
