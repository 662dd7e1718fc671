"""One role in a team."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import dspy
from pydantic.fields import FieldInfo

from hmaw._context import Key
from hmaw._dspy import chat_messages
from hmaw.chat.conversation import Conversation, conversation_input
from hmaw.errors import InputError, check_count
from hmaw.members.member import Member, name_in, record_run
from hmaw.members.taking_turns import record_turn, with_retries
from hmaw.models.apis.settings import check_setting
from hmaw.models.factory import as_lm
from hmaw.models.fitting.shaping import FIXED_DEMOS
from hmaw.models.vectors.embedding_requests import beside
from hmaw.prompting import adapter
from hmaw.prompting.notes import Notes
from hmaw.prompting.pool import Pool
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature, bind, build, composed, describe_outputs, for_turn, instructions_of
from hmaw.tools.lending import Tools, as_tools, described, with_lent
from hmaw.tools.loop import ToolLoop
from hmaw.transcript import Result
from hmaw.turns.replay import first_id_of, take_turn
from hmaw.turns.turn import Turn

STRATEGIES = {"predict": dspy.Predict, "chain_of_thought": dspy.ChainOfThought}
TOOL_STEPS, MAX_TOOL_STEPS = 8, 1000

# Called before each turn with its agent and signature. It may change the request's options and DSPy's settings.
TurnHook: TypeAlias = Callable[["Agent", Signature, dict[str, Any], dict[str, Any]], None]
TURN_HOOK = Key[TurnHook | None]("hmaw_turn_hook", None)


class Agent(Member):
    """A role: a typed signature, a name, and instructions that an optimiser may rewrite.

    The model is told the `role`, the `task`, the `instructions`, any `notes` and the form of the outputs, in that
    order. Only the instructions and the demonstrations are open to optimisers.

    Args:
        signature: What the agent reads and writes, such as "draft -> critique".
        name: Its name in `team.agents`, transcripts and team files.
        instructions: How to do the job. The default is the signature's docstring.
        role: Who the agent is and where it sits in its team.
        task: What the team is for. The default is the signature's docstring, where `instructions` are given.
        model: Its own model, or that model's name. The default is DSPy's configured model.
        strategy: `dspy.Predict`, or `dspy.ChainOfThought`, which adds the output `reasoning`.
        tools: Functions, sync or async, or `dspy.Tool`s that it may call.
        tool_descriptions: By a tool's name, what to tell this agent in place of the tool's own description.
        tool_steps: The most replies in one turn that may call tools. Then it must answer.
        task_tools: Whether it also gets the tools that a benchmark, or `hmaw.tools.lend`, lends to its team.
        template: Whether {name} or {{name}} in its instructions is filled by its input of that name.
        frozen: Whether optimisers leave it as it is.
        **settings: Options for each request, such as `temperature` and `max_tokens`.

    Attributes:
        message_field: The output in which it writes to its teammates, under `protocol`. Its team sets both.
        states_contract: Whether its prompt describes its output when it has only one. Its team sets this too.
        runs_here: Whether hmaw sends its requests. Another framework sends those of a bridged team.
    """

    message_field: str | None = None
    protocol = Protocol()
    states_contract = True
    runs_here = True
    template = False
    _team_model: dspy.BaseLM | None = None  # Its team's `default_model`, used when it is called alone.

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
        tools: Tools = (),
        tool_descriptions: Mapping[str, str] | None = None,
        tool_steps: int = TOOL_STEPS,
        task_tools: bool = True,
        template: bool = False,
        frozen: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(signature, name=name)
        check_count("tool_steps", tool_steps, most=MAX_TOOL_STEPS)
        if "lm" in settings:
            raise InputError("An agent takes its model as model=, not lm=.")
        for setting in settings.items():
            check_setting(*setting)
        docstring = instructions_of(self.signature)
        self.role = role
        self.task = task or ("" if instructions is None else docstring)
        self.model = as_lm(model)
        self.tools, self.tool_steps, self.task_tools = as_tools(tools), tool_steps, task_tools
        self.tool_descriptions = {} if tool_descriptions is None else tool_descriptions
        self.template = template
        self.frozen, self._notes = frozen, Notes()
        self.predict = dspy.Predict(self.signature, **settings)
        self.strategy = strategy
        self.instructions = docstring if instructions is None else instructions

    @property
    def instructions(self) -> str:
        """The rewritable text. It lives in the predictor's signature, where DSPy's own optimisers look."""
        return instructions_of(self.predict.signature)

    @instructions.setter
    def instructions(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"instructions must be text; got {text!r}.")
        self.predict.signature = composed(self.predict.signature, text.strip())

    @property
    def notes(self) -> Notes:
        """Lessons that follow the instructions. No optimiser rewrites them."""
        return self._notes

    @notes.setter
    def notes(self, notes: Iterable[str]) -> None:
        self._notes = Notes(notes, limit=getattr(notes, "limit", self._notes.limit))

    @property
    def tool_descriptions(self) -> dict[str, str]:
        """Descriptions that replace those of its own and its lent tools, by name. Changes to this take effect."""
        return self.__dict__.setdefault("_tool_descriptions", {})  # An older pickle has none.

    @tool_descriptions.setter
    def tool_descriptions(self, descriptions: Mapping[str, str]) -> None:
        is_mapping = isinstance(descriptions, Mapping)
        if not (is_mapping and all(isinstance(text, str) for pair in descriptions.items() for text in pair)):
            raise InputError(f"tool_descriptions must map tools' names to text; got {descriptions!r}.")
        self._tool_descriptions = dict(descriptions)

    @property
    def strategy(self) -> type[dspy.Module]:
        """`dspy.ChainOfThought` if it writes its `reasoning` first, else `dspy.Predict`."""
        return (
            dspy.Predict
            if self.predict.signature.fields.keys() == self.signature.fields.keys()
            else dspy.ChainOfThought
        )

    @strategy.setter
    def strategy(self, strategy: type[dspy.Module]) -> None:
        if strategy not in STRATEGIES.values():
            raise InputError(f"strategy must be dspy.Predict or dspy.ChainOfThought; got {strategy!r}.")
        if strategy is not self.strategy:
            reasons = strategy is dspy.ChainOfThought and "reasoning" not in self.signature.fields
            fields = (strategy(self.signature).predict.signature if reasons else self.signature).fields
            self.predict.signature = build(fields, self.instructions)

    @property
    def demos(self) -> list[dspy.Example]:
        """The worked examples that precede each request."""
        return self.predict.demos

    @demos.setter
    def demos(self, demos: Iterable[dspy.Example]) -> None:
        self.predict.demos = list(demos)

    @property
    def pool(self) -> Pool | None:
        """Further examples, of which those nearest to each query follow its `demos`.

        It is kept in the predictor's `train`, which DSPy saves with the rest of its state and never reads.
        """
        held = self.predict.train
        if held and type(held[0]) is dict and "vectors" in held[0]:
            held[0] = Pool(held[0])  # It came from a state file.
        return held[0] if held and isinstance(held[0], Pool) else None

    @pool.setter
    def pool(self, pool: Pool | None) -> None:
        if not (pool is None or isinstance(pool, Pool)):
            raise InputError(f"pool must be made by hmaw.Pool.of, or be None; got {type(pool).__name__}.")
        self.predict.train = [] if pool is None else [pool]

    @property
    def demo_fields(self) -> dict[str, FieldInfo]:
        """The fields that a demonstration may show."""
        return for_turn(self.predict.signature, None, True).fields

    @property
    def settings(self) -> dict[str, Any]:
        """Options for each request. Changes to this dictionary take effect."""
        return self.predict.config

    @property
    def own_model(self) -> dspy.BaseLM | None:
        """The model given by `set_lm`, else by `model`. Both are kept, as DSPy's `reset_copy` erases the first."""
        return self.predict.lm or as_lm(self.model)

    def forward(
        self,
        *values: Any,
        reads: Iterable[Result] = (),
        briefing: str = "",
        writes: Iterable[str] | None = None,
        demos: Iterable[dspy.Example] | None = None,
        **inputs: Any,
    ) -> Result:
        """Take a turn.

        Args:
            reads: The teammates' results that the inputs or the briefing came from, for the transcript.
            briefing: Text to read after the inputs, such as what its teammates said.
            writes: The outputs to write in this turn. The default is all of them.
            demos: Demonstrations for this turn, in place of its own.
        """
        inputs, writes = bind(self.signature, values, inputs), self._checked(writes)
        if (name := conversation_input(self.signature)) in inputs:
            inputs[name] = Conversation.of(inputs[name])
        tools = with_lent(as_tools(self.tools), self.task_tools)
        lm = ToolLoop(self._model(), described(tools, self.tool_descriptions), self.tool_steps, self._offered(inputs))
        with record_run(self, reads, briefing) as run:
            inputs |= {"briefing": run.briefing} if run.briefing else {}
            outputs = record_turn(run, name_in(run, self), lm, inputs, partial(self._ask, lm, writes, demos))
        return Result.of(outputs, run.turns)

    def is_like(self, other: "Agent") -> bool:
        """Whether the two would send the same requests, if they ran on one model."""

        def traits(agent: Agent) -> list[Any]:
            outputs = describe_outputs(agent.predict.signature)
            prompt = [agent.role, agent.task, agent.instructions, agent.signature.signature, outputs, agent.demos]
            tools = [tool.func for tool in as_tools(agent.tools)]
            return [
                *prompt,
                list(agent.notes),
                agent.settings,
                tools,
                agent.tool_descriptions,
                agent.pool,
                agent.template,
            ]

        return traits(self) == traits(other)

    def messages(self, *, briefing: str = "", **inputs: Any) -> list[dict[str, Any]]:
        """Return the chat messages that these inputs would be sent as, without sending them."""
        formatter = dspy.settings.adapter or self._adapter()
        inputs, lm = bind(self.signature, (), inputs), self._model()
        inputs |= {"briefing": briefing} if briefing else {}
        signature, demos, _ = self._prompt_for(inputs, None, None)
        return chat_messages(formatter, lm, self.settings, signature, demos, inputs)

    def _model(self) -> dspy.BaseLM:
        return self.own_model or configured_model(self._team_model)

    def _offered(self, inputs: dict[str, Any]) -> tuple[Any, ...]:
        """Return the tools that came with a conversation, if this agent does the task and answers in text."""
        conversation = inputs.get(conversation_input(self.signature) or "")
        is_offered = (
            self.task_tools and getattr(conversation, "tools", None) and adapter.is_plain(self.predict.signature)
        )
        return Conversation.of(conversation).request.tools if is_offered else ()

    def _checked(self, writes: Iterable[str] | None) -> tuple[str, ...] | None:
        if writes is None:
            return None
        outputs, wanted = self.signature.output_fields, tuple(writes)
        if not wanted or not outputs.keys() >= set(wanted):
            raise InputError(f"writes must list some of {', '.join(outputs)}; got {writes!r}.")
        return wanted

    def _full_signature(self, writes: tuple[str, ...] | None = None, briefed: bool = False) -> Signature:
        fields: Any = for_turn(self.predict.signature, writes, briefed)
        return composed(fields, self.role, self.task, self.notes.appended_to(self.instructions))

    def _adapter(self) -> adapter.PlainAdapter:
        return adapter.PlainAdapter(self.message_field, self.protocol, self.states_contract, self.template)

    def _prompt_for(
        self, inputs: dict[str, Any], writes: tuple[str, ...] | None, given: Iterable[dspy.Example] | None
    ) -> tuple[Signature, list[dspy.Example], int | None]:
        """Return a turn's signature, its demonstrations, and how many of those are fixed (None if all are)."""

        def relevant(demos: Iterable[dspy.Example]) -> list[dspy.Example]:
            return [demo for demo in demos if writes is None or any(name in demo for name in writes)]

        signature = self._full_signature(writes, "briefing" in inputs)
        if given is not None:
            return signature, relevant(given), 0
        fixed = relevant(self.demos)
        if (pool := self.pool) is None:
            return signature, fixed, None
        with beside([self.own_model, dspy.settings.lm or self._team_model]):
            nearest, signature = pool.for_turn(inputs, signature)
        return signature, fixed + relevant(nearest), len(fixed)

    def _ask(
        self, lm: ToolLoop, writes: tuple[str, ...] | None, given: Iterable[dspy.Example] | None, turn: Turn
    ) -> dspy.Prediction:
        turn_id, inputs = first_id_of(turn), turn.inputs
        signature, demos, fixed = self._prompt_for(inputs, writes, given)
        # The id never reaches the server. It keeps the cache from giving replicas one and the same sample.
        rollout_id = f"{turn.agent}#{turn.sample}", (lm.kwargs | self.settings).get("rollout_id")
        config: dict[str, Any] = {"rollout_id": rollout_id}
        settings = adapter.settings_for(self.predict, signature, self._adapter())
        if fixed is not None:
            settings[FIXED_DEMOS.name] = fixed
        if hook := TURN_HOOK.get():
            hook(self, signature, config, settings)
        arguments = {"signature": signature, "lm": lm, "config": config, "demos": demos}
        with dspy.context(**settings):
            outputs = with_retries(
                lambda: take_turn(turn_id, self.predict, inputs | arguments), self.predict, lm, inputs
            )
        if self.message_field in outputs:
            outputs[self.message_field] = self.protocol.read(outputs[self.message_field])
        return outputs

    def __repr__(self) -> str:
        return f"Agent({self.signature.signature!r}, name={self.name!r})"


def configured_model(default: dspy.BaseLM | None = None) -> dspy.BaseLM:
    """Return the model for agents that have none of their own."""
    if not isinstance(lm := dspy.settings.lm or default, dspy.BaseLM):
        raise InputError('No model is configured. Call dspy.configure(lm=hmaw.lm("local")), or name another model.')
    return lm
