"""The records of a team file. `layout` arranges them as text."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, JsonValue, NonNegativeInt, PositiveInt

FORMAT: Literal["hmaw-team"] = "hmaw-team"
VERSION: Literal[3] = 3
TEXT_KEYS = ("instructions", "role", "task")  # The keys under which a record holds a prompt's text.

# "hmaw" is the embedded model or an OpenAI-compatible server, "custom" is the caller's to supply, and the others are
# DSPy's model types.
Api = Literal["hmaw", "custom", "auto", "chat", "responses", "text"]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid")


class FieldRecord(Record):
    type: JsonValue
    description: str | None = None
    options: dict[str, JsonValue] | None = None  # The default, and constraints such as `ge`.


class SignatureRecord(Record):
    task: str | None = None
    inputs: dict[str, FieldRecord]
    outputs: dict[str, FieldRecord]


class ModelRecord(Record):
    name: str
    api: Api
    api_base: str | None = None
    thinking: bool | None = None
    settings: dict[str, JsonValue] = {}  # With `extra_body` since version 3.
    withheld: list[str] | None = None  # Since version 3: the names of settings left out as possible secrets.


class PoolRecord(Record):
    count: PositiveInt
    shortlist: PositiveInt | None = None
    embedder: str
    inputs: list[str]
    examples: list[dict[str, Any]]
    sources: list[str]
    vectors: str


class AgentRecord(Record):
    """Everything that shapes an agent's requests, so that a later release's wording cannot change them."""

    instructions: str
    role: str
    task: str
    signature: SignatureRecord
    strategy: str
    model: ModelRecord | None = None
    settings: dict[str, JsonValue]
    frozen: bool
    demos: list[dict[str, JsonValue]]
    pool: PoolRecord | None = None  # Since version 2.
    notes: list[str] | None = None
    note_limit: int | None = None
    tools: list[str] | None = None
    tool_descriptions: dict[str, str] | None = None  # Since version 2.
    tool_steps: int | None = None
    task_tools: bool | None = None
    template: bool | None = None  # Since version 2.
    shares: str | None = None  # An earlier agent whose instructions, settings and demonstrations are this one's too.


class PredictorRecord(Record):
    """A plain DSPy predictor. Its fields are its program's to define, and are named here to check that they are."""

    instructions: str
    fields: list[str]
    model: ModelRecord | None = None
    settings: dict[str, JsonValue]
    demos: list[dict[str, JsonValue]]


class ProgramRecord(Record):
    """What a program that is no team has, beside its prompts. Its modules are named by their paths."""

    signature: SignatureRecord
    numbers: dict[str, dict[str, bool | int | float]]
    frozen: list[str]


class TeamRecord(Record):
    """A team's class, the arguments that it was built from, and its default model."""

    kind: str
    arguments: list[Any]
    options: dict[str, Any]
    default_model: ModelRecord | None = None


class OpenTestRecord(Record):
    subject: str
    significance: float = Field(gt=0, le=0.5)
    margin: float | None = Field(default=None, ge=0, lt=1)
    looks: NonNegativeInt
    pairs: list[tuple[int, FiniteFloat, FiniteFloat, FiniteFloat]]


class JudgeCheckRecord(Record):
    subject: str
    rated: list[tuple[int, FiniteFloat, FiniteFloat]] = Field(min_length=1)


class RowsRecord(Record):
    """The rows that optimisers have used. Each text is hashes with spaces between, and a list has one for each run."""

    learned: str | list[str]
    tested: str | list[str]
    open_test: OpenTestRecord | None = None
    check: JudgeCheckRecord | None = None
    lessons: str | None = None
    deleted: str | None = None


class AdditionRecord(Record):
    kind: Literal["instructions", "demos", "tool_descriptions", "pool", "max_tokens"]
    start: NonNegativeInt
    added: str
    removed: list[JsonValue] | None = None


class OriginRecord(Record):
    optimizer: str
    run: str | None = None
    seed: str | None = None
    data: str
    metric: str
    models: dict[str, list[str]]
    verdict: str
    result: str | None = None


class TeamFile(Record):
    format: Literal["hmaw-team"]
    version: Literal[1, 2, 3]
    origin: OriginRecord | None = None  # Since version 3, as are `code` and `additions`.
    team: TeamRecord
    agents: dict[str, AgentRecord]
    predictors: dict[str, PredictorRecord] | None = None  # Since version 2, as are `program` and `rows`.
    program: ProgramRecord | None = None
    code: dict[str, dict[str, str]] | None = None
    additions: dict[str, list[AdditionRecord]] | None = None
    rows: RowsRecord | None = None
