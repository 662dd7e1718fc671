"""The same score for fewer tokens."""

import dspy

import hmaw
from hmaw.evals.rows.identity import position
from hmaw.optimizers import MASGEPA, Shortener
from hmaw.testing import LoopbackServer

OWN = "You serve {shop}.\n- Be polite.\n- Never swear."
NEEDED, SPARE = "If it is odd, say so.", "If it rains, bring a coat, and then say nothing of it."


def rows(count=500):
    return [dspy.Example(item=f"item {n}", kind="odd" if n % 2 else "even").with_inputs("item") for n in range(count)]


def answer(chat, knows):
    return "odd" if knows and int(chat.last.split()[-1]) % 2 else "even"


def test_it_drops_what_does_not_pay_and_leaves_the_user_s_text(configure):
    configure(lambda chat: answer(chat, NEEDED in chat.system))
    seed = hmaw.Single("item -> kind", instructions=OWN)
    team = MASGEPA(max_calls=200, proposer=lambda *_: f"{SPARE}\n{NEEDED}").compile(seed, trainset=rows(60))
    team.agents["solver"].demos = rows(4)
    hmaw.save(team, "tuned.json")
    assert SPARE in team.agents["solver"].instructions

    shorter = Shortener(max_calls=1000).compile(hmaw.load("tuned.json"), trainset=rows())
    assert (shorter.agents["solver"].instructions, shorter.agents["solver"].demos) == (f"{OWN}\n\n{NEEDED}", [])
    assert (shorter.report.verdict, shorter.report.gain) == ("no_worse", 0)
    assert "0 of its 4 demonstrations" in str(shorter.report)

    bare = Shortener(max_calls=1000, own_text=True, locked=["Never swear"]).compile(team, trainset=rows())
    assert bare.agents["solver"].instructions == f"You serve {{shop}}.\n- Never swear.\n\n{NEEDED}"


def test_it_keeps_the_demonstration_that_pays_and_halves_the_guidance(configure):
    def team_script(chat):
        if "You are the Worker" not in chat.system:
            return "word " * 19 + "parity " + "word " * 80
        return answer(chat, "parity" in chat.last and any(each["content"] == "odd" for each in chat.messages))

    configure(team_script)
    team = hmaw.Hierarchy("item -> kind", depth=2)
    team.agents["worker"].demos = rows(8)
    shorter = Shortener(max_calls=3000).compile(team, trainset=rows())
    assert [demo.kind for demo in shorter.agents["worker"].demos] == ["odd"]
    assert (shorter.agents["ceo"].settings["max_tokens"], shorter.report.accepted) == (25, True)
    assert "max_tokens" not in team.agents["ceo"].settings


def test_a_loss_that_the_search_missed_is_not_shipped(run):
    """Only rows that are kept back need the demonstration."""

    def needs_demo(chat):
        is_kept_back = position(dspy.Example(item=chat.last).with_inputs("item")) < 0.1
        return answer(chat, len(chat.messages) > 2 or not is_kept_back)

    team = hmaw.Single("item -> kind")
    team.agents["solver"].demos = rows(1)
    hmaw.save(team, "t.json")
    with open("items.csv", "w") as file:
        file.write("item,kind\n" + "".join(f"{row.item},{row.kind}\n" for row in rows(200)))
    with LoopbackServer(needs_demo) as server:
        flags = "--team", "t.json", "--out", "t.json", "--model", "m", "--api-base", server.url, "--no-track", "--json"
        report = run("optimize", "items.csv", "--optimizer", "shorten", *flags).json()
    assert (report["accepted"], report["gain"] < 0, len(hmaw.load("t.json").agents["solver"].demos)) == (False, True, 1)
