"""What hmaw passes down a call without arguments.

The values live in DSPy's settings rather than in context variables, because only those follow work into
`dspy.Parallel`'s threads.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import dspy

if TYPE_CHECKING:
    from hmaw.agent import TurnHook
    from hmaw.bridges.recorder import Recorder
    from hmaw.models.freshness import Replies
    from hmaw.models.gate import Gate
    from hmaw.models.interception import Interceptor
    from hmaw.models.journal import Journal
    from hmaw.privacy.stand_ins import StandIns
    from hmaw.transcript import Turn
    from hmaw.turns.recording import Recording
    from hmaw.turns.replay import Replay

T = TypeVar("T")


@dataclass(frozen=True)
class Key(Generic[T]):
    """One typed value in DSPy's settings."""

    name: str
    default: T

    def get(self) -> T:
        return dspy.settings.get(self.name, self.default)

    def set(self, value: T, **settings: Any) -> AbstractContextManager[None]:
        """Hold `value`, and any of DSPy's own `settings`, for the length of a `with` block."""
        return dspy.context(**{self.name: value}, **settings)


# The gates that each request passes, outermost first.
GATES: "Key[tuple[Gate, ...]]" = Key("hmaw_gates", ())
# The record from which a long run resumes.
JOURNAL: "Key[Journal | None]" = Key("hmaw_journal", None)
# Which cached replies this run may use. None allows all.
REPLIES: "Key[Replies | None]" = Key("hmaw_replies", None)
# Whether replies may be kept on disk. A server's may not, unless it was told to.
MAY_CACHE: Key[bool] = Key("hmaw_cache", True)
# Whether the request in flight has a token limit of hmaw's or an agent's own, so that a cut reply is no surprise.
IS_CAPPED: Key[bool] = Key("hmaw_capped", False)
# Whether this turn has demonstrations of its own, so that a provider gains nothing by caching them.
# Where a request's demonstrations depend on its query, the number of its first ones that do not.
FIXED_DEMOS: Key[int | None] = Key("hmaw_fixed_demos", None)
# Gives the hashes of the row that is being scored and of its group, which no pool may show.
SCORED_ROW: Key[Callable[[], Sequence[str]]] = Key("hmaw_scored_row", tuple)
# What replaces customers' identifiers in the prompts of a search. None outside one, and where they are to be kept.
STAND_INS: "Key[StandIns | None]" = Key("hmaw_stand_ins", None)
# The stretch of a run that collects turns.
RECORDING: "Key[Recording | None]" = Key("hmaw_recording", None)
# What is told of each turn as it ends.
WATCHER: "Key[Callable[[Turn], None] | None]" = Key("hmaw_watcher", None)
# What may change each turn's options before it is sent.
TURN_HOOK: "Key[TurnHook | None]" = Key("hmaw_turn_hook", None)
# The overrides of a run that is being replayed.
REPLAY: "Key[Replay | None]" = Key("hmaw_replay", None)
# The tools that a task lends to its team.
LENT_TOOLS: Key[Sequence[dspy.Tool]] = Key("hmaw_tools", ())
# The names of the tools that some agent of the running team has as its own. They are lent to no other.
OWNED_TOOLS: Key[frozenset[str]] = Key("hmaw_owned_tools", frozenset())
# Whether agents may call tools.
HAS_TOOLS: Key[bool] = Key("hmaw_has_tools", True)
# The agent that wrote the last reply of the conversation that is being answered, where that is known.
LAST_SPEAKER: Key[str] = Key("hmaw_last_speaker", "")
# What a bridged framework reports its model calls to.
BRIDGE_RECORDER: "Key[Recorder | None]" = Key("hmaw_recorder", None)
# What takes each request in place of a model, during a dry run or an export.
INTERCEPTOR: "Key[Interceptor | None]" = Key("hmaw_interceptor", None)
# The id under which a server will send the reply to this call.
REPLY_ID: Key[str | None] = Key("hmaw_reply_id", None)
# A command's own arguments, to log with the run that it starts.
TRACKED_PARAMS: Key[Mapping[str, Any]] = Key("hmaw_params", {})
# The text of the file that a command read its seed from, before any flag changed the team.
SEED_FILE: Key[str | None] = Key("hmaw_seed_file", None)
