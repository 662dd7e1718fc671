"""hmaw's own CPU time for each customer's message, as conversations grow in number and in length. It is simulated."""

import time

import dspy

import hmaw
from hmaw.evals import Benchmark, Customer, evaluate
from hmaw.testing import ScriptedLM, UseTool

SIZES = [(10, 10), (100, 10), (1, 100)]  # Conversations, and the customer's messages in each.


def look_up(order: int) -> str:
    """Get an order's status."""
    return "pending"


def script(chat):
    if not chat.tools:
        return {"hand_to": "operator"}
    return "It is on its way." if chat.messages[-1]["role"] == "tool" else UseTool("look_up", order=1)


def seconds_per_message(conversations, length):
    scripts = [[f"Where is order {row}-{turn}?" for turn in range(length)] for row in range(conversations)]
    rows = [{"customer": Customer(*messages)} for messages in scripts]
    benchmark = Benchmark(rows, "messages -> reply", lambda row, prediction: 1, tools=[hmaw.tools.read_only(look_up)])
    team = hmaw.Handoff(dspy.Signature("messages: Chat -> reply", custom_types={"Chat": hmaw.Conversation}))
    with dspy.context(lm=ScriptedLM(script), disable_history=True):
        started = time.process_time()
        evaluate(team, benchmark.rows, track=False, progress=False)
    return (time.process_time() - started) / (conversations * length)


if __name__ == "__main__":
    seconds_per_message(1, 2)
    for conversations, length in SIZES:
        print(f"{conversations} x {length}: {1000 * seconds_per_message(conversations, length):.1f} ms a message")
