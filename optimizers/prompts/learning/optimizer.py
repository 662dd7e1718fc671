"""What `MASGEPA` and `MASMIPRO` share: the default search's options, and the paper's preset."""

from dataclasses import dataclass

from hmaw.errors import InputError, check_choice, check_count
from hmaw.optimizers.prompts.base import PromptOptimizer
from hmaw.optimizers.prompts.components.base import ProposableKind
from hmaw.optimizers.prompts.components.instructions import Instructions, Proposer
from hmaw.optimizers.prompts.components.tool_descriptions import ToolDescriptions
from hmaw.optimizers.prompts.learning.learner import Learner
from hmaw.optimizers.prompts.paper import PublishedProcedure
from hmaw.optimizers.prompts.procedure import Procedure
from hmaw.optimizers.prompts.search import Search

PROCEDURES = {"default": Procedure, "paper": PublishedProcedure}


@dataclass(eq=False, kw_only=True)
class LearningOptimizer(PromptOptimizer):
    """An optimiser that learns edits from the data and from failures.

    Args:
        preset: "paper" follows MAS-PromptBench's procedure instead.
        patience: The rounds running that may bring no new best before the search stops. By default it stops only when
            it has nothing left to learn from. For the paper's GEPA, the validations: 3.
        proposer: A function of an agent's name, its instructions and a list of failed outcomes, which returns edits as
            text. It takes the reflector's place.
    """

    preset: str = "default"
    patience: int | None = None
    proposer: Proposer | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, PROCEDURES)
        super().__post_init__()
        if self.patience is not None:
            check_count("patience", self.patience)
        if self.proposer is not None and not callable(self.proposer):
            raise InputError(f"proposer must be a function of (agent, instructions, failures); got {self.proposer!r}.")
        if self.proposer is not None and self.preset == "paper":
            raise InputError("The paper's procedure has its own proposer. Leave out proposer, or the preset.")

    @property
    def _procedure(self) -> Procedure:
        return PROCEDURES[self.preset]()

    def _learner(self, search: Search, minibatch: int, draws: int) -> Learner:
        kinds: list[ProposableKind] = [Instructions(self.proposer)]
        if self.proposer:
            return Learner(search, kinds, minibatch, draws, uses_reflector=False)
        return Learner(search, [*kinds, ToolDescriptions()], minibatch, draws, uses_reflector=True)
