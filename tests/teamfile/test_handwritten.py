import sys
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.teams import KINDS
from hmaw.testing import LoopbackServer

DESK = """\
kind: sequential
signature: "ticket -> queue: Literal['billing', 'repairs']"
task: Route a café's tickets.
temperature: 0.2
agents:
  - name: reader
    instructions: no
    temperature: 0.9
  - name: router
    strategy: chain_of_thought
    demos:
      - {ticket: 007, queue: repairs}
"""


def load(text, encoding="utf-8", **supplies):
    Path("team.yaml").write_bytes(text.encode(encoding))
    return hmaw.load("team.yaml", **supplies)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_few_lines_make_a_team(encoding, newline):
    reader, router = load(DESK.replace("\n", newline), encoding).agents.values()
    assert reader.instructions == "no"
    assert reader.settings == {"temperature": 0.9}
    assert router.settings == {"temperature": 0.2}
    assert router.task == "Route a café's tickets."
    assert router.strategy == dspy.ChainOfThought
    assert router.demos == [dspy.Example(ticket="007", queue="repairs")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_alone_is_the_default_team(kind):
    assert (
        hmaw.teamfile.dumps(load(f"kind: {kind}")).partition('"agents": {')[2]
        == hmaw.teamfile.dumps(KINDS[kind]("question -> answer")).partition('"agents": {')[2]
    )


def lookup(word: str) -> str:
    return word


def test_models_tools_message_fields_and_a_nested_team_run_and_save():
    with LoopbackServer("yes") as server:
        text = f"""
            kind: debate
            model: main
            api_base: {server.url}
            rounds: 1
            protocol: semi-structured
            message_fields: {{hops: [int, pages read]}}
            agents:
              affirmative: Be bold.
              negative: {{kind: Self-Consistency, size: 2, strategy: predict, model: small}}
              judge: {{model: large, tools: [lookup]}}
        """
        hmaw.save(load(text, tools=[lookup]), "team.json")
        assert hmaw.load("team.json", tools=[lookup])(question="?").answer == "yes"
    assert [chat.body["model"] for chat in server.requests] == ["main", "small", "small", "large"]
    assert "Be bold." in server.requests[0].system
    assert "<hops>pages read</hops>" in server.requests[0].system
    assert server.requests[-1].tools == ["lookup"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- debate", "line 1: expected keys"),
        ("rounds: 2", "line 1: a team needs a kind"),
        ("\nkind: debat", "line 2: .*Did you mean debate"),
        ("kind: debate\nround: 2", "line 2: round is not a key here. Did you mean rounds"),
        ("kind: debate\n\nrounds: many", "line 3: rounds must be a whole number"),
        ("kind: debate\nrounds: 2\nrounds: 3", "line 3: rounds is given twice"),
        ("kind: debate\nprotocol: morse", "line 2: protocol must be one of"),
        ("kind: debate\nagents:\n\tjudge: x", "line 3: this is not valid YAML"),
        ("kind: debate\nagents:\n  judge:\n    instuctions: x", "line 4: .*Did you mean instructions"),
        ("kind: debate\nagents:\n  judge:\n    temperature: hot", "line 4: temperature must be a number"),
        ("kind: debate\nagents:\n  judge:\n    frozen: 'false'", "line 4: frozen must be true or false"),
        ("kind: debate\nagents:\n  judge:\n    model: local/nothing", "line 4: No local model"),
        ("kind: debate\nagents:\n  judge:\n    tools: [lookup]", "line 4: It needs your function lookup"),
        ("kind: editorial\nagents:\n  publisher: x", "line 2: agents may name researcher"),
        ("kind: network\nagents:\n  - name: a b", "line 3: A name holds only"),
        ("kind: single\napi_key: secret", "line 2: api_key is not a key here"),
        ("kind: single\nsignature: question", "line 2: 'question' is not a signature"),
        ("kind: single\nsignature: 'question: this -> answer'", "line 2: the type this is not known"),
        ("kind: single\nsignature: 'question: dspy.settings -> answer'", "line 2: the type dspy.settings"),
        ("kind: !!python/name:this.s ''", "line 1: .* takes no tags"),
        ("kind: single\nstop: &a [*a]", "the limits are"),
        (
            "a: &a [1, 1]\n"
            + "".join(f"{chr(98 + n)}: &{chr(98 + n)} [*{chr(97 + n)}, *{chr(97 + n)}]\n" for n in range(24)),
            "the limits are",
        ),
        ("[" * 5000, "nested more than"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(hmaw.InputError, match=rf"team\.yaml.*{message}"):
        load(text)
    assert "this" not in sys.modules


def test_another_encoding_is_named():
    with pytest.raises(hmaw.InputError, match="Save it as UTF-8"):
        load(DESK, "cp1252")


def test_saving_never_overwrites_yaml():
    with pytest.raises(hmaw.InputError, match=r"End the name in \.json"):
        hmaw.save(load(DESK), "team.yaml")
    assert Path("team.yaml").read_text(encoding="utf-8") == DESK
