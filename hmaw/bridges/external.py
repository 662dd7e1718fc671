"""Any outside system with named prompts, as a team."""

import inspect
import re
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any, ClassVar, Self

import dspy
import pydantic
from pydantic.fields import FieldInfo

from hmaw._util.text import fields_as_text
from hmaw._util.thread_pool import Loop
from hmaw.answers import read_value
from hmaw.bridges.faults import is_own_doing, model_failure
from hmaw.bridges.prompts import Prompt
from hmaw.bridges.recorder import BRIDGE_RECORDER, Recorder
from hmaw.errors import HmawError, InputError, RunError, check_choice, check_count
from hmaw.members.member import record_run
from hmaw.models.limits import gate
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.transcript import Turn
from hmaw.turns.recording import Recording
from hmaw.turns.turn import describe_failure
from hmaw.usage import Usage

_LOOP = Loop()  # For every async framework.


class External(Team):
    """A system that hmaw does not run itself. Each of its prompts is an agent to evaluate and optimise.

    Args:
        prompts: By name.
        run: `run(prompts, **inputs)`, sync or async, runs the system once with those prompts. It returns the answer,
            or a mapping with each output. It is called from several threads at once.
        signature: The system's inputs and outputs.
        reports_calls: Whether `run` puts `model_call` around its requests. If not, each run is charged
            `calls_per_query` before it starts, and the transcript has only the query and the answer.
        calls_per_query: The default is one for each prompt.
        answerer: The prompt of the agent that answers, which labelled examples go to. The default is the last.
        roles: By name, what an optimiser should know of each agent and must not rewrite.
        templates: Whether prompts are filled in by `str.format`, or which. The default is those with a placeholder.
        name: The team's name inside another team.
    """

    holder: ClassVar[type[Prompt]] = Prompt

    def __init__(
        self,
        prompts: Mapping[str, str],
        run: Callable[..., Any],
        signature: str | Signature = "question -> answer",
        *,
        reports_calls: bool = False,
        calls_per_query: int | None = None,
        answerer: str | None = None,
        roles: Mapping[str, str] | None = None,
        templates: bool | Collection[str] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(signature, name=name)
        _check_prompts(prompts)
        if not callable(run):
            raise InputError(f"run must be a function of the prompts and the inputs; got {type(run).__name__}.")
        self._calls = len(prompts) if calls_per_query is None else calls_per_query
        check_count("calls_per_query", self._calls)
        self._answerer = list(prompts)[-1] if answerer is None else answerer
        check_choice("answerer", self._answerer, prompts)
        self._run, self._reports_calls = run, reports_calls
        self.holders = {
            key: self.holder(
                self.signature if key == self._answerer else "input -> output",
                "_".join(re.findall(r"[\w-]+", key))[:100] or "agent",
                text,
                (roles or {}).get(key, ""),
                key in templates if isinstance(templates, Collection) else templates,
            )
            for key, text in prompts.items()
        }

    @property
    def prompts(self) -> dict[str, str]:
        """Each prompt as the system takes it, with any demonstrations and notes written in. It can be set, in part."""
        return {key: holder.text for key, holder in self.holders.items()}

    @prompts.setter
    def prompts(self, prompts: Mapping[str, str]) -> None:
        _check_prompts(prompts)
        for key in prompts:
            check_choice("A prompt's name", key, self.holders)
        for key, text in prompts.items():
            self.holders[key].restore(text)

    def export(self) -> Any:
        """Return what the system needs to run without hmaw: the prompts, or in a bridge the framework's object."""
        return self.prompts

    @property
    def calls_per_query(self) -> int:
        return self._calls

    def forward(self, **query: Any) -> dspy.Prediction:
        with record_run(self) as run:
            names = {key: run.names.get(id(holder), holder.name) for key, holder in self.holders.items()}
            started, recorder = time.time(), Recorder(run, names)
            for _ in range(0 if self._reports_calls else self._calls):
                with gate.admitted():
                    gate.announce(None)
                    gate.record(Usage(cost=None))
            outputs = self._outputs(self._attempt(_briefed(query, run.briefing), recorder))
            if not recorder.turns.drafts:
                self._record_unseen(run, names, query, outputs, started)
        return dspy.Prediction(outputs)

    def _attempt(self, query: dict[str, Any], recorder: Recorder) -> Any:
        try:
            with BRIDGE_RECORDER.set(recorder):
                result = self._run(self.prompts, **query)
                result = _LOOP.run(result) if inspect.iscoroutine(result) else result
        except Exception as error:
            unseen = None if self._reports_calls else model_failure(error, self.name)
            if cause := recorder.fatal or recorder.failure or unseen:
                raise cause from None
            # Under the user's own prompts, any other crash is a bug to report. Under new ones, they are to blame.
            is_rewritten = any(holder.is_rewritten for holder in self.holders.values())
            if is_own_doing(error, bool(recorder.turns.drafts)) or (is_rewritten and not isinstance(error, HmawError)):
                raise dspy.AdapterParseError(type(self).__name__, self.signature, describe_failure(error)) from error
            raise
        finally:
            recorder.close()
        if cause := recorder.fatal or recorder.failure:  # What the system returned may be the error's own text.
            raise cause
        return result

    def _outputs(self, result: Any) -> dict[str, Any]:
        fields = self.signature.output_fields
        values = dict(result.items()) if isinstance(result, Mapping | dspy.Prediction) else {}
        values |= dict(result) if isinstance(result, pydantic.BaseModel) else {}
        if not values.keys() >= fields.keys():
            if len(fields) > 1 or result is None:
                raise RunError(f"The run must return {', '.join(fields)}; got {type(result).__name__}.")
            values = dict.fromkeys(fields, result)
        return {name: _typed(values[name], field) for name, field in fields.items()}

    def _record_unseen(
        self, run: Recording, names: dict[str, str], query: dict[str, Any], outputs: dict[str, Any], started: float
    ) -> None:
        """Record a turn for each prompt where no call was reported, so that an optimiser still sees the query."""
        for key in sorted(names, key=lambda key: key == self._answerer):
            answers = key == self._answerer
            usage = Usage(calls=self._calls, cost=None) if answers and not self._reports_calls else Usage()
            turn = Turn(agent=names[key], round=run.next_round(names[key]), inputs=query, usage=usage, started=started)
            run.add(replace(turn, outputs=outputs, seconds=time.time() - started) if answers else turn)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self._recipe)] = self._recipe  # It holds the user's own objects.
        return super().__deepcopy__(memo)


def current_recorder() -> Recorder:
    recorder = BRIDGE_RECORDER.get()
    if recorder is None:
        raise RunError("A bridged system ran outside its team. Call the team instead.")
    return recorder


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f'This bridge needs {module}. In hmaw\'s folder, run: pip install ".[{extra}]"') from error


def _check_prompts(prompts: Any) -> None:
    texts = [text for pair in prompts.items() for text in pair] if isinstance(prompts, Mapping) else []
    if not (texts and all(isinstance(text, str) for text in texts)):
        raise InputError("prompts must map at least one name to its text.")


def _briefed(query: dict[str, Any], briefing: str) -> dict[str, Any]:
    """Append the briefing to the query's last text input, since the system has no input for one."""
    texts = [name for name, value in query.items() if isinstance(value, str)]
    if briefing and not texts:
        raise InputError(f"This team has no text input to be told more in. It reads: {fields_as_text(query)[:60]}")
    return query | ({texts[-1]: f"{query[texts[-1]]}\n\n{briefing}"} if briefing else {})


def _typed(value: Any, field: FieldInfo) -> Any:
    """Text that is not of the output's type stays text, so that the metric can say what was wanted."""
    try:
        return read_value(value.strip(), field) if isinstance(value, str) and field.annotation is not str else value
    except ValueError:
        return value
