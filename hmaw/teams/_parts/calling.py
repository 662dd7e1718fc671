"""How the built-in teams call their members, and tell them what others said."""

import random
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import dspy

from hmaw._util.text import fields_as_text, to_text
from hmaw.agent import Agent
from hmaw.members.member import Member, record_run
from hmaw.models.apis.failures import is_bad_reply, is_row_level
from hmaw.team import Team
from hmaw.transcript import Result, Transcript
from hmaw.turns.replay import Abstained

T = TypeVar("T")
PeerMessages = Iterable[tuple[str, Result]]  # Each result, and what to call its author.


class FailedResult(Result):
    """The result of a member that failed. It has no outputs."""

    failure: Exception


def ask(
    member: Member,
    query: Mapping[str, Any],
    peer_messages: PeerMessages = (),
    cue: str = "",
    writes: Iterable[str] | None = None,
    *,
    reads: Iterable[Result] = (),
) -> Result:
    """Call `member` with those values of `query` that it takes, and brief it with `peer_messages`, then a `cue`.

    An agent writes just the outputs in `writes`. A team always writes its own. `reads` adds results that reached it
    in some other way.
    """
    peer_messages = list(peer_messages)
    inputs = {name: query[name] for name in member.signature.input_fields if name in query}
    narrowed = {"writes": writes} if is_plain_agent(member) else {}
    briefing = briefing_of(peer_messages, cue)
    return member(**inputs, reads=[*reads, *(result for _, result in peer_messages)], briefing=briefing, **narrowed)


def briefing_of(peer_messages: PeerMessages, cue: str = "") -> str:
    """Quote teammates, then add the cue. Quotes are indented, so that none can pose as another or as the cue."""
    quotes = [f"{speaker}:\n{_indented(words_of(result))}" for speaker, result in peer_messages]
    return "\n\n".join(filter(None, [*quotes, cue]))


@lru_cache(maxsize=128)  # Every teammate is told the same words.
def _indented(words: str) -> str:
    return textwrap.indent(words, "  ")


def words_of(result: Result) -> str:
    """Return all that a member wrote, with its reasoning. An unreadable reply is returned as its raw text."""
    if isinstance(result, FailedResult):
        return getattr(result.failure, "lm_response", "")
    return fields_as_text({name: value for name, value in result.items() if value is not None})


def attempt(team: Team, call: Callable[[], Result]) -> Result:
    """Make a call that the team can do without. A rejected key or a spent budget still ends the run."""
    with record_run(team) as run:
        try:
            return call()
        except (dspy.AdapterParseError, dspy.LMError) as failure:
            if not (is_bad_reply(failure) or is_row_level(failure)):
                raise
            failed = FailedResult()
            failed.failure = failure
    failed.transcript = Transcript(turn.marked() for turn in run.turns[-1:])  # For whoever reads its reply.
    who = run.turns[-1].agent if run.turns else "A member"
    if not isinstance(failed.failure, Abstained):
        warnings.warn(f"{who} failed ({type(failed.failure).__name__}), and its team goes on without it.", stacklevel=2)
    return failed


def gather(team: Team, members: Sequence[Member], call: Callable[[Member], Result]) -> dict[str, Result]:
    """Attempt `call` on every member at once."""
    results = team.parallel(partial(attempt, team, partial(call, member)) for member in members)
    return {member.name: result for member, result in zip(members, results, strict=True)}


def successes(results: Mapping[str, Result] | PeerMessages) -> list[tuple[str, Result]]:
    """List the names and results of the members that did not fail."""
    pairs = results.items() if isinstance(results, Mapping) else results
    return [(name, result) for name, result in pairs if not isinstance(result, FailedResult)]


def require_any(results: Mapping[str, Result]) -> None:
    """If every member failed, raise why. An outage comes first, so that it is not taken for a wrong answer."""
    failures = [result.failure for result in results.values() if isinstance(result, FailedResult)]
    if len(failures) == len(results):
        raise min(failures, key=is_bad_reply)


def is_plain_agent(member: Member) -> bool:
    """Whether `member` is an `Agent` itself, and so has the outputs that its role adds. A nested team has not."""
    return type(member) is Agent


def output_named(member: Member, name: str) -> str | None:
    """Find the output that a role added as `name`. It was renamed if `member` already had one of that name."""
    added = [
        key for key in member.signature.output_fields if key.replace("team_", "") == name and is_plain_agent(member)
    ]
    return max(added, key=len, default=None)


def only(result: Result, names: Iterable[str]) -> Result:
    """Keep only these outputs of `result`, with its whole transcript."""
    return Result.of(dspy.Prediction({name: result[name] for name in names}), result.transcript)


def all_but(member: Member, names: Iterable[str]) -> list[str]:
    """List the member's outputs other than `names`."""
    return [name for name in member.signature.output_fields if name not in set(names)]


def shuffled(items: Iterable[T], *seed: Any) -> list[T]:
    """Shuffle `items` in an order that depends only on `seed`, so that a run replays from the cache."""
    items = list(items)
    return random.Random(to_text(seed)).sample(items, len(items))
