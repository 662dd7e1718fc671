"""One role in a team."""

import logging
import time
from collections.abc import Iterable
from typing import Any

import dspy

from hmaw import adapter
from hmaw.errors import InputError
from hmaw.member import Member, record_run
from hmaw.models.factory import as_lm
from hmaw.models.gate import Gate
from hmaw.models.gated import GatedLM
from hmaw.signatures import Signature, bind, build, composed, instructions_of
from hmaw.transcript import Result, Turn, describe_failure

STRATEGIES = {"predict": dspy.Predict, "chain_of_thought": dspy.ChainOfThought}


class Agent(Member):
    """A role: a typed signature, a name, and instructions that an optimiser may rewrite.

    The model is told the `role`, the `task`, the `instructions` and the form of the outputs, in that order. Only the
    instructions and the demonstrations are open to optimisers.

    Args:
        signature: What the agent reads and writes, such as "draft -> critique".
        name: Its name in `team.agents`, transcripts and team files.
        instructions: How to do the job. The default is the signature's docstring.
        role: Who the agent is and where it sits in its team.
        task: What the team is for. The default is the signature's docstring, where `instructions` are given.
        model: Its own model, or that model's name. The default is DSPy's configured model.
        strategy: `dspy.Predict`, or `dspy.ChainOfThought`, which adds the output `reasoning`.
        frozen: Whether optimisers leave it as it is.
        **settings: Options for each request, such as `temperature` and `max_tokens`.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        name: str = "agent",
        instructions: str | None = None,
        role: str = "",
        task: str = "",
        model: str | dspy.BaseLM | None = None,
        strategy: type[dspy.Module] = dspy.Predict,
        frozen: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(signature, name=name)
        if strategy not in STRATEGIES.values():
            raise InputError(f"strategy must be dspy.Predict or dspy.ChainOfThought; got {strategy!r}.")
        if "lm" in settings:
            raise InputError("An agent takes its model as model=, not lm=.")
        docstring = instructions_of(self.signature)
        self.role = role
        self.task = task or ("" if instructions is None else docstring)
        self.model = as_lm(model)
        self.strategy = strategy
        self.frozen = frozen
        (self.predict,) = strategy(self.signature, **settings).predictors()
        self.instructions = docstring if instructions is None else instructions

    @property
    def instructions(self) -> str:
        """The rewritable text. It lives in the predictor's signature, where DSPy's own optimisers look."""
        return instructions_of(self.predict.signature)

    @instructions.setter
    def instructions(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"instructions must be text; got {text!r}.")
        self.predict.signature = build(self.predict.signature.fields, text.strip())

    @property
    def demos(self) -> list[dspy.Example]:
        """The worked examples that precede each request."""
        return self.predict.demos

    @demos.setter
    def demos(self, demos: Iterable[dspy.Example]) -> None:
        self.predict.demos = list(demos)

    @property
    def settings(self) -> dict[str, Any]:
        """Options for each request. Changes to this dictionary take effect."""
        return self.predict.config

    @property
    def own_model(self) -> dspy.BaseLM | None:
        """The model given by `set_lm`, else by `model`. They are apart because DSPy's `reset_copy` erases the first."""
        return self.predict.lm or as_lm(self.model)

    def forward(self, *values: Any, reads: Iterable[Result] = (), **inputs: Any) -> Result:
        """Take a turn. `reads` lists the teammates' results that the inputs came from, for the transcript."""
        inputs = bind(self.signature, values, inputs)
        lm = GatedLM(self.own_model or configured_model())
        with record_run(self, reads) as run, Gate().applied() as meter:
            name = run.names.get(id(self), self.name)
            number, started = run.next_round(name), time.perf_counter()
            outputs, error = dspy.Prediction(), None
            try:
                outputs = self._call(lm, inputs, sample=f"{name}#{number}")
            except BaseException as failure:
                error = describe_failure(failure)
                raise
            finally:
                run.add(
                    Turn(
                        agent=name,
                        round=number,
                        reads=run.reads,
                        inputs=inputs,
                        outputs=dict(outputs.items()),
                        model=lm.model,
                        usage=meter.usage,
                        seconds=time.perf_counter() - started,
                        truncated=lm.truncated,
                        error=error,
                    )
                )
        return Result.of(outputs, run.turns)

    def messages(self, **inputs: Any) -> list[dict[str, Any]]:
        """The chat messages that these inputs would be sent as, without sending them."""
        formatter = dspy.settings.adapter or adapter.PlainAdapter()
        inputs, lm = bind(self.signature, (), inputs), self.own_model or configured_model()
        shown = formatter._call_preprocess(lm, dict(self.settings), self._full_signature(), inputs)
        prompt = formatter.format(shown, self.demos, inputs)
        return dspy.adapters.base.prompt_to_openai_messages(prompt)

    def _full_signature(self) -> Signature:
        return composed(self.predict.signature, self.role, self.task, self.instructions)

    def _call(self, lm: GatedLM, inputs: dict[str, Any], sample: str) -> dspy.Prediction:
        # The id never reaches the server. It keeps the cache from giving replicas one and the same sample.
        config = {"rollout_id": (sample, (lm.kwargs | self.settings).get("rollout_id"))}
        logging.getLogger("dspy.clients.lm").addFilter(_hide_intended_truncation)
        try:
            with dspy.context(**adapter.settings_for(self.predict), hmaw_capped="max_tokens" in self.settings):
                return self.predict(signature=self._full_signature(), lm=lm, config=config, **inputs)
        except dspy.AdapterParseError as error:
            error.signature = self.predict.signature  # `dspy.GEPA` finds the predictor at fault by this.
            raise

    def __repr__(self) -> str:
        return f"Agent({self.signature.signature!r}, name={self.name!r})"


def configured_model() -> dspy.BaseLM:
    """The model for agents that have none of their own."""
    if not isinstance(lm := dspy.settings.lm, dspy.BaseLM):
        raise InputError('No model is configured. Call dspy.configure(lm=hmaw.lm("local")), or name another model.')
    return lm


def _hide_intended_truncation(entry: logging.LogRecord) -> bool:
    """DSPy warns of every reply that is cut off. Where the agent set the limit itself, its turn says so instead."""
    return not (dspy.settings.get("hmaw_capped") and "truncated" in entry.getMessage())
