"""Only the last answer is labelled, and the agents before it are taught all the same."""

import re
from typing import Literal

import dspy
import pytest

import hmaw
from hmaw.optimizers import MASGEPA, MASMIPRO
from hmaw.testing import ScriptedLM

DESKS = ("billing", "shipping", "returns")
TOPICS = {f"topic{number}": DESKS[number % 3] for number in range(12)}
CODES = {"billing": "B", "shipping": "S", "returns": "R"}


class Route(dspy.Signature):
    """Pick the desk."""

    ticket: str = dspy.InputField()
    desk: Literal[DESKS] = dspy.OutputField()


class Office(hmaw.Team):
    def __init__(self):
        super().__init__("ticket -> reply")
        self.router = hmaw.Agent(Route, name="router")
        self.desks = {
            name: hmaw.Agent("ticket, form -> reply", name=name, instructions=f"Do {name}.") for name in DESKS
        }

    def forward(self, ticket):
        route = self.router(ticket=ticket)
        return self.desks[route.desk](ticket=ticket, form=f"form {route.desk}", reads=[route])


def topic_in(text):
    return re.findall(r"topic\d+", text)[-1]


def rows(answers=CODES, count=240):
    tickets = [f"{topic} {topic} n{number * 7919}" for number in range(count // 12) for topic in TOPICS]
    return [{"ticket": ticket, "reply": f"{answers[TOPICS[topic_in(ticket)]]} done"} for ticket in tickets]


def office(answers=CODES):
    """The router knows half of the topics, and any that a rule or its last demonstration shows. Desks never err."""

    def script(chat):
        topic = topic_in(chat.last)
        if desk := re.match(r"Do (\w+)", chat.system):
            return f"{answers[desk[1]]} done"
        texts = [message["content"] for message in chat.messages]
        if len(texts) > 2 and topic_in(texts[-3]) == topic:
            return texts[-2]
        told = dict(re.findall(r"(topic\d+) is for (\w+)", chat.system))
        return {"desk": told.get(topic) or (TOPICS[topic] if int(topic[5:]) < 6 else "billing")}

    return script


def learner(chat):
    """Writes down the routes that it is shown, and knows nothing else."""
    routes = dict(re.findall(r'Ticket:\n(topic\d+).*\n\n(?:Desk:\n|Your reply:\n{"desk": ")(\w+)', chat.last))
    return "\n".join(f"{topic} is for {desk}." for topic, desk in routes.items()) or "NO CHANGE"


def labeller(chat):
    if "corrections" not in chat.system:
        return learner(chat)
    desks = {code: desk for desk, code in CODES.items()}
    return "\n".join(f"{n}: {desks[code]}" for n, code in re.findall(r"Case (\d+)\n.*\nreply: (\w)", chat.last))


def misrouted(team):
    return sum(team.router(ticket=f"{topic} {topic} new").desk != desk for topic, desk in TOPICS.items())


def test_the_reflector_labels_the_routes_and_the_router_s_block_is_written_from_them(configure):
    configure(office())
    better = MASGEPA(reflection_model=ScriptedLM(labeller), max_calls=240).compile(Office(), trainset=rows())
    assert list(better.report.changes) == ["router"]
    assert misrouted(better) == 0
    assert better.report.credit["router"].blame == 1


def test_answers_that_name_the_route_label_it_with_no_request(configure):
    names = {desk: desk for desk in DESKS}
    configure(office(names))
    reflector = ScriptedLM(learner)
    better = MASGEPA(reflection_model=reflector, max_calls=240).compile(Office(), trainset=rows(names))
    assert not [chat for chat in reflector.requests if "corrections" in chat.system]
    assert misrouted(better) == 0


def test_the_router_gets_a_pool_of_its_labels(configure):
    configure(office())
    reflector = ScriptedLM(lambda chat: labeller(chat) if "corrections" in chat.system else "NO CHANGE")
    better = MASMIPRO(reflection_model=reflector, max_calls=400).compile(Office(), trainset=rows())
    examples = better.router.pool["examples"]
    assert len(examples) > 100
    assert all(each["desk"] == TOPICS[topic_in(each["ticket"])] for each in examples)


def test_each_specialist_is_shown_only_its_own_rows_as_it_would_read_them(configure):
    configure(office())
    reflector = ScriptedLM(labeller)
    MASGEPA(reflection_model=reflector, max_calls=240).compile(Office(), trainset=rows())
    request = next(chat.last for chat in reflector.requests if chat.last.startswith("Agent:\nreturns"))
    assert set(re.findall(r"Form:\n(.*)\n\nYour reply:\n(.*)", request)) == {("form returns", "R done")}


@pytest.mark.parametrize("guess", ["", "shipping"], ids=["no guess", "wrong guesses"])
def test_replay_alone_finds_labels_where_the_reflector_cannot(guess, configure):
    def unhelpful(chat):
        return "\n".join(f"{n}: {guess}" for n in range(200)) if "corrections" in chat.system else learner(chat)

    configure(office())
    data = [row | {"reply": f"{row['reply']} with {row['ticket']}"} for row in rows()]  # So that they are no classes.
    optimizer = MASGEPA(
        lambda row, said: row.reply[0] == said.reply[0], reflection_model=ScriptedLM(unhelpful), max_calls=1200
    )
    better = optimizer.compile(Office(), trainset=data)
    assert better.report.accepted
    assert misrouted(better) == 0


def test_one_replay_labels_a_whole_class_of_answers(configure):
    configure(office())
    better = MASMIPRO(reflection_model=ScriptedLM("NO CHANGE"), max_calls=500).compile(Office(), trainset=rows())
    assert len(better.router.pool["examples"]) > 100
    assert misrouted(better) == 0


def test_a_specialist_is_never_shown_every_row_for_want_of_labelled_routes(configure):
    configure(office())
    reflector = ScriptedLM("NO CHANGE")
    data = [row | {"reply": f"{row['reply']} with {row['ticket']}"} for row in rows()]
    MASGEPA(reflection_model=reflector, patience=1).compile(Office(), trainset=data)
    requests = [chat.last for chat in reflector.requests if chat.last.startswith("Agent:\nbilling")]
    assert requests
    assert not any("Your reply:\nS done" in request for request in requests)


def test_a_plain_program_s_router_is_taught(configure):
    class Plain(dspy.Module):
        def __init__(self):
            self.router = dspy.Predict(Route)
            self.desk = dspy.Predict(dspy.Signature("ticket, desk -> reply", "Reply."))

        def forward(self, ticket):
            return self.desk(ticket=ticket, desk=self.router(ticket=ticket).desk)

    def script(chat):
        desk = re.search("|".join(DESKS), chat.last)
        return office()(chat) if "Pick the desk" in chat.system else {"reply": f"{CODES[desk[0]]} done"}

    configure(script)
    data = [dspy.Example(row).with_inputs("ticket") for row in rows()]
    with dspy.context(adapter=dspy.JSONAdapter()):
        better = MASGEPA(reflection_model=ScriptedLM(labeller), max_calls=240).compile(Plain(), trainset=data)
        assert misrouted(better) == 0


def test_a_correction_in_free_text_that_mends_a_row_becomes_a_demonstration(configure, world):
    task = world("nobody")

    def script(chat):
        is_shown = chat.system.startswith("You are the CEO") and "Look closely." in chat.text
        return "Look closely." if is_shown else task(chat)

    configure(script)
    reflector = ScriptedLM(lambda chat: "1: Look closely.\n2: Hurry." if "corrections" in chat.system else "NO CHANGE")
    better = MASMIPRO(reflection_model=reflector).compile(task.team(depth=2), trainset=task.rows())
    assert better.report.accepted
    assert {demo.guidance for demo in better.agents["ceo"].demos} == {"Look closely."}


@pytest.mark.parametrize(("calls", "is_raced_apart"), [(1000, False), (2000, True)])
def test_first_blocks_are_parted_only_on_enough_rows_and_a_needless_one_goes_either_way(
    configure, calls, is_raced_apart
):
    def script(chat):
        if desk := re.match(r"Do (\w+)", chat.system):
            return f"{desk[1]} done" if "Sign off" in chat.system else desk[1]
        return {"desk": TOPICS[topic_in(chat.last)]}

    configure(script)
    trainset = rows({desk: desk for desk in DESKS})
    better = MASGEPA(reflection_model=ScriptedLM("Sign off."), max_calls=calls).compile(Office(), trainset=trainset)
    first_race = [list(each.changes) for each in better.report.candidates if each.parent == 0]
    assert (["billing"] in first_race) == is_raced_apart
    assert set(better.report.changes) == set(DESKS)
