"""No customer's identifier enters a prompt that ships, or MLflow."""

import csv
import json
import re
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw import teamfile, tracking
from hmaw.optimizers import PromptOptimizer
from hmaw.privacy.own import stand_ins_for
from hmaw.programs.predictors import prompt_texts
from hmaw.workshop import write_notes

ADDRESS = r"\w+@[\w.]+\w"
IBAN = "DE89 3704 0044 0532 0130 00"
ROWS = [
    dspy.Example(text=f"Ticket {n} is from c{n}@corp.com", sender=f"c{n}@corp.com").with_inputs("text")
    for n in range(60)
]


def extractor(chat):
    """It answers only once it has seen an example whose answer is in its input."""
    shown = [re.findall(ADDRESS, message["content"]) for message in chat.messages[1:3]]
    return re.search(ADDRESS, chat.last)[0] if len(chat.messages) > 2 and shown[0] == shown[1] else "nobody"


class Quoter(PromptOptimizer):
    """It puts rows into every kind of component."""

    def search(self, search):
        first, *rest = search.train[:4]
        lesson = f"Write to help@shop.com, not {first.sender}."
        values = {"instructions": lesson, "demos": (first,), "tool_descriptions": {"find": lesson}}
        candidate = search.seed.changed(search.groups[0], **values, pool=hmaw.Pool.of(rest, ["text"], count=1))
        search.validate(candidate, "quoting", search.best)


@pytest.fixture
def optimise(configure):
    configure(extractor)
    seed = hmaw.Single("text -> sender", instructions="Write to help@shop.com.")
    return lambda **options: Quoter(**options).compile(seed, trainset=ROWS)


def stored(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file() and "cache" not in str(path))


def test_no_component_and_nothing_in_mlflow_holds_an_identifier(optimise, tmp_path):
    team = optimise(track=True)
    assert team.report.accepted
    assert team.report.run_id
    assert "@corp.com" not in teamfile.dumps(team)
    assert "Write to help@shop.com, not standin" in teamfile.dumps(team)
    assert team.report.replaced == {"e-mail address": 4}
    assert "Stand-ins replaced 4 e-mail addresses" in str(team.report)
    assert "Names, postal addresses" in str(team.report)
    assert b"is from standin" in stored(tmp_path / "home")
    assert b"@corp.com" not in stored(tmp_path / "home")


def test_one_option_keeps_them(optimise):
    team = optimise(keep_identifiers=True)
    assert "@corp.com" in teamfile.dumps(team)
    assert team.report.replaced is None


@pytest.mark.parametrize(
    ("address", "senders", "is_kept"),
    [
        ("ann@shop.com", range(10), True),
        ("+44 20 7946 0958", range(10), True),
        ("support@shop.com", range(3), True),
        ("ann@shop.com", range(9), False),
        ("ann@shop.com", [1] * 20, False),
        (IBAN, range(20), False),
    ],
)
def test_an_address_that_many_customers_are_given_is_the_user_s_own(address, senders, is_kept):
    rows = [dspy.Example(text=f"From c{n}@corp.com", reply=f"Dear c{n}@corp.com, try {address}.") for n in senders]
    reply = stand_ins_for(prompt_texts(hmaw.Single("text -> reply")), rows, ["reply"]).replace(rows[0]).reply
    assert (address in reply) == is_kept
    assert "@corp.com" not in reply


def quoting(chat):
    """The reflector quotes the account that it saw, and the team is right once its prompt has a rule."""
    if chat.system.startswith("Work out"):
        return f"Paid to {IBAN}" if "Say where" in chat.system else "Done"
    return f"Say where it was paid, as in: Paid to {IBAN}."


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("command", ["optimize", "study"])
def test_a_reflector_s_quotation_of_an_account_ships_only_if_asked(run, serving, command, keeps):
    with open("rows.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [("text", "reply"), *((f"Order {n * 7919:x}?", f"Paid to {IBAN}") for n in range(40))]
        )
    Path("study.yaml").write_text("benchmarks: [rows.csv]\nteams: [single]\noptimizers: [gepa]")
    jobs = {
        "optimize": ["rows.csv", "--team", "single", "--optimizer", "gepa", "--metric", "exact", "--out", "team.json"],
        "study": ["study.yaml", "--store", "."],
    }
    result = run(command, *jobs[command], *serving(quoting), "--no-track", *["--keep-identifiers"] * keeps)
    (written,) = [path for path in Path().glob("*.json") if "seed" not in path.name]
    shipped = json.loads(written.read_text())["team"] if command == "study" else written.read_text()
    assert "Say where it was paid" in shipped, result.err
    assert (IBAN in shipped) == keeps


def test_a_trace_has_stand_ins(configure, tmp_path):
    configure(lambda chat: "c1@corp.com")
    with tracking.trace():
        result = hmaw.Single("text -> sender")(text="From c1@corp.com")
    assert result.sender == "c1@corp.com"
    assert b"From standin1@example.com" in stored(tmp_path / "home")
    assert b"@corp.com" not in stored(tmp_path / "home")


def test_medprompts_pool_has_stand_ins_and_a_row_is_not_shown_its_own(configure):
    lm = configure(lambda chat: {"reasoning": "It says so.", "sender": re.search(ADDRESS, chat.last)[0]})
    team = hmaw.Medprompt("text -> sender", size=2, temperature=1).compile(ROWS[:3])
    assert "@corp.com" not in teamfile.dumps(team)
    team(text=ROWS[0].text)
    assert sorted(re.findall(r"Ticket (\d) is from standin", lm.requests[-1].text)) == ["1", "2"]


def test_a_note_that_holds_an_identifier_is_left_out(configure):
    configure({"notes": ["Remember c1@corp.com.", "Offer help@shop.com sooner."]})
    with pytest.warns(UserWarning, match="A note was left out"):
        notes = write_notes([{"role": "user", "content": "I am c1@corp.com"}], "Ours is help@shop.com.")
    assert list(notes) == ["Offer help@shop.com sooner."]
