from html.parser import HTMLParser

import pytest

import hmaw
from hmaw.roster import print_team
from hmaw.testing import Fault

QA = "question -> answer"
NASTY = '<script>alert(1)</script> [red]x[/red] \x1b[2J "quoted"'


@pytest.fixture
def transcript(configure):
    configure(lambda chat: Fault(400) if "the verifier in" in chat.system else NASTY, price=0.25)
    with pytest.warns(UserWarning, match="verifier failed"):
        return hmaw.Sequential(QA)(question="?").transcript


def test_who_spoke_to_whom(transcript):
    assert transcript.diagram().splitlines()[:-1] == [
        "analyst  ─●──────────",
        "solver   ─▼──●───────",
        "verifier ─▼──▼──✕────",
        "writer   ─▼──▼─────◆─",
    ]


def test_each_agent_s_contribution_and_cost(transcript):
    parts = transcript.contributions
    assert [(part.used, part.failed, part.usage.cost) for part in parts.values()] == [
        (1, 0, 0.25),
        (1, 0, 0.25),
        (0, 1, 0),
        (1, 0, 0.25),
    ]
    assert parts["solver"].readers == ("verifier", "writer")


def test_in_a_terminal_a_model_s_text_stays_text(transcript, capsys):
    transcript.show()
    shown = capsys.readouterr().out
    assert "[red]x[/red] \\x1b[2J" in shown
    assert transcript.diagram() in shown
    assert ["verifier", "1", "0", "1", "1"] in [line.split()[:5] for line in shown.splitlines()]
    assert "$0.7500" in shown


def test_in_a_notebook_a_model_s_text_stays_text(transcript):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(transcript._repr_html_())
    assert "script" not in tags
    assert {"svg", "table"} <= tags
    assert texts.count(NASTY) == 3


def test_a_team_is_drawn_with_the_teams_inside_it(capsys):
    print_team(hmaw.Debate(QA, agents={"judge": hmaw.Hierarchy(QA, depth=2)}))
    shown = capsys.readouterr().out
    assert "  affirmative ─●──▲────\n  negative    ─▼──●────\n  judge       ─▼──▼──●─" in shown
    assert "  ceo    ─●────\n  worker ─▼──●─" in shown


def test_a_team_and_a_result_display_with_their_text_escaped(configure):
    configure("<img src=x>")
    team = hmaw.Hierarchy("question -> answer", depth=2)
    team.agents["ceo"].instructions = "<script>Lead.</script>"
    shown, answered = team._repr_html_(), team(question="Why?")._repr_html_()
    assert ("&lt;script&gt;Lead." in shown, "<script" in shown, "<svg" in shown) == (True, False, True)
    assert (answered.count("&lt;img src=x&gt;"), "<img" in answered) == (3, False)
