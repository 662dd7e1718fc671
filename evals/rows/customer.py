"""A simulated customer, with which a row is run as a whole conversation."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import dspy

from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.chat.conversation import LAST_SPEAKER, Conversation
from hmaw.errors import InputError, RunError, check_count
from hmaw.models.factory import as_lm
from hmaw.programs.predictors import calls_per_query
from hmaw.tools.lending import without_tools
from hmaw.transcript import Result, Turn
from hmaw.turns.recording import WATCHER, outside_run
from hmaw.turns.turn import describe_failure

MAX_TURNS = 20
USUAL_TURNS = 4  # A guess at how many messages a model adds to its script, until a conversation has been measured.


class PlayCustomer(dspy.Signature):
    """You are a customer, writing to a company's assistant. Pursue your goal, and write only the customer's next
    message, in a sentence or two. Answer what you are asked, and invent no fact that your goal does not give you.
    You are finished once the assistant has met your goal, or has made it clear that it will not."""

    goal: str = dspy.InputField()
    conversation: str = dspy.InputField()
    is_finished: bool = dspy.OutputField()
    message: str = dspy.OutputField(desc="empty if you are finished")


class CustomerFailed(RunError):
    """The customer's model gave no message, so the row says nothing of the team."""


class Customer(dict[str, Any]):
    """The other side of a conversation. A row that holds one is run as that whole conversation.

    The team is given the messages so far, and never the goal. The metric's prediction has the team's last outputs, the
    `conversation` as chat messages, the workspace's outputs, and the `transcript` of every turn.

    Args:
        *script: What the customer says, one message a turn. There must be a first one.
        goal: What the customer wants and knows. After the script, a model pursues this until it is finished.
        model: That model, or its name. The default is the team's; in a comparison, the first team's.
        max_turns: The most messages of a customer with a goal. The conversation is then scored as it stands.
    """

    def __init__(
        self, *script: str, goal: str = "", model: str | dspy.BaseLM | None = None, max_turns: int = MAX_TURNS
    ) -> None:
        if not (script and all(isinstance(message, str) and message.strip() for message in script)):
            raise InputError(f'A Customer takes at least a first message, as in Customer("Hi.", ...); got {script!r}.')
        if not isinstance(goal, str):
            raise InputError(f"goal must be text; got {goal!r}.")
        if model is not None and not goal:
            raise InputError("A Customer uses its model only to pursue a goal. Give it one, or leave the model out.")
        check_count("max_turns", max_turns, least=len(script) if goal else 1)
        super().__init__({"script": list(script)} | ({"goal": goal} if goal else {}))  # What identifies its row.
        self.model = as_lm(model)
        self.max_turns = max_turns if goal else len(script)
        self.opening = Conversation.of(script[0])

    def next_message(self, said: Sequence[dict[str, str]], model: dspy.BaseLM | None, sample: Any) -> str | None:
        """Write the message that follows what was `said`. None ends the conversation."""
        turn = len(said) // 2
        if turn >= self.max_turns:
            return None
        if turn < len(self["script"]):
            return self["script"][turn]
        player = Agent(PlayCustomer, name="customer", model=self.model or model, rollout_id=sample)
        names = {"user": "You", "assistant": "Assistant"}
        conversation = "\n".join(f"{names[message['role']]}: {message['content']}" for message in said)
        try:
            # Its turn is in no transcript or trace, so nothing optimises, blames or overrides it.
            with outside_run(trace=None, adapter=None), WATCHER.set(None), without_tools():
                reply = player(goal=self["goal"], conversation=conversation)
        except (dspy.AdapterParseError, dspy.ContextWindowExceededError) as failure:
            raise CustomerFailed(f"The customer's model failed. {describe_failure(failure)}") from failure
        if not (reply.is_finished or reply.message.strip()):
            raise CustomerFailed("The customer's model was not finished, and wrote no message.")
        return None if reply.is_finished else reply.message.strip()


def customer_of(row: dspy.Example) -> Customer | None:
    return next((row[name] for name in row if isinstance(row[name], Customer)), None)


def converse(program: dspy.Module, customer: Customer, model: dspy.BaseLM | None, /, **inputs: Any) -> Result:
    """Have `program` answer each of a customer's messages. As behind a server, it is told only what was said.

    Args:
        model: For a customer that has none of its own.
        inputs: The program's, of which one is the customer's `opening`.
    """
    name = next((name for name, value in inputs.items() if value is customer.opening), None)
    if name is None:
        raise InputError(f"The row's Customer is none of the team's inputs, {', '.join(inputs)}. Name it like one.")
    sample = _sample_of(program) if "goal" in customer else None
    said: list[dict[str, str]] = []
    turns, rounds, speaker = list[Turn](), Counter[str](), ""
    while (message := customer.next_message(said, model, sample)) is not None:
        said.append({"role": "user", "content": message})
        with LAST_SPEAKER.set(speaker):
            reply = program(**inputs | {name: Conversation(map(dict, said))})
        said.append({"role": "assistant", "content": _text_of(reply)})
        if isinstance(reply, Result) and reply.transcript.final:
            speaker = reply.transcript.final[0].agent
            turns += _numbered_on(reply.transcript, rounds)
    return Result.of(dspy.Prediction(dict(reply.items()) | {"conversation": said}), turns)


def expected_calls(program: dspy.Module, rows: Sequence[dspy.Example]) -> int:
    """Guess the calls that a row takes, from what the program declares and from the lengths of any conversations."""
    per_reply = calls_per_query(program)

    def calls_for(customer: Customer | None) -> int:
        if customer is None:
            return per_reply
        scripted = len(customer["script"])
        played = min(USUAL_TURNS, customer.max_turns - scripted)
        return (scripted + played) * per_reply + played

    return math.ceil(fmean([calls_for(customer_of(row)) for row in rows] or [per_reply]))


def _sample_of(program: dspy.Module) -> Any:
    """Return the program's `rollout_id`, so that each repeat of a row samples its customer anew."""
    predictors = (predictor for _, predictor in program.named_sub_modules(dspy.Predict))
    return next((predictor.config.get("rollout_id") for predictor in predictors), None)


def _text_of(reply: dspy.Prediction) -> str:
    outputs = {name: value for name, value in reply.items() if name != "reasoning"}
    return to_text(*outputs.values()) if len(outputs) == 1 else to_text(outputs)


def _numbered_on(turns: Sequence[Turn], rounds: Counter[str]) -> list[Turn]:
    """Renumber one reply's turns to follow the `rounds` so far. A plain program starts each call from 1."""
    numbered, ids = list[Turn](), dict[str, str]()
    for turn in turns:
        rounds[turn.agent] += 1
        reads = tuple(ids.get(read, read) for read in turn.reads)
        numbered.append(replace(turn, round=rounds[turn.agent], reads=reads))
        ids[turn.id] = numbered[-1].id
    return numbered
