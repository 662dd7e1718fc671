"""What MLflow runs when it loads a logged team. Logged models import `TeamModel` from here, so it must stay."""

import math
import threading
from collections.abc import Iterator
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mlflow.pyfunc import PythonModel
from pandas import DataFrame

from hmaw import teamfile
from hmaw._util.concurrency import fan_out
from hmaw._util.text import to_json
from hmaw.errors import InputError
from hmaw.inputs import Inputs
from hmaw.models import factory
from hmaw.models.limits.gate import Gate
from hmaw.models.stores.cache import MAY_CACHE
from hmaw.teamfile.resolver import Resolver

if TYPE_CHECKING:
    from hmaw.serving.in_process import InProcessChat

_STARTING = threading.Lock()


class TeamModel(PythonModel):
    """Takes a row for each query, and returns each one's outputs. Given `messages`, it is a chat model."""

    def load_context(self, context: Any) -> None:
        config = context.model_config
        supplied = [resolve_name(name) for name in config["supplied"]]
        name, server = config["model"], config["api_base"] or None
        resolver = Resolver(
            classes=[thing for thing in supplied if isinstance(thing, type)],
            functions=[thing for thing in supplied if not isinstance(thing, type)],
            api_base=server,
            program=resolve_name(config["program"]) if config.get("program") else None,
        )
        model = factory.lm_on(name, server) if name else None
        self._team = teamfile.load_team(context.artifacts["team"], resolver, model, server)
        self._inputs = Inputs(self._team.signature)
        self._gate = Gate(concurrency=config["concurrency"], plans=False)
        self._chats = bool(config.get("chats"))  # A model that an earlier release logged takes no messages.
        self._started: InProcessChat | None = None

    def predict(self, context: Any, model_input: DataFrame, params: Any = None) -> Any:
        if model_input.columns.empty:  # MLflow drops those that it does not know.
            self._inputs.checked({})
        given = [_plain(row) for row in model_input.to_dict("records")]
        if self._chats and "messages" in model_input:
            replies = fan_out([partial(self._chat.completion, row) for row in given], self._gate.concurrency)
            return replies[0] if len(replies) == 1 else replies
        rows = list(map(self._inputs.checked, given))
        with MAY_CACHE.set(False, disable_history=True, trace=None), self._gate.applied():
            return fan_out([partial(self._answer, row) for row in rows], self._gate.concurrency)

    def predict_stream(self, context: Any, model_input: Any, params: Any = None) -> Iterator[dict[str, Any]]:
        if not (self._chats and "messages" in model_input):
            raise InputError("Only a chat is streamed. Give messages, to a model that this release has logged.")
        return self._chat.chunks(_plain(model_input))

    @property
    def _chat(self) -> "InProcessChat":
        from hmaw.serving.in_process import InProcessChat

        with _STARTING:
            self._started = self._started or InProcessChat(self._team, self._gate)
        return self._started

    def _answer(self, inputs: dict[str, Any]) -> dict[str, Any]:
        result = self._team.deepcopy()(**inputs)
        return to_json({name: result[name] for name in self._team.signature.output_fields})


def _plain(row: dict[str, Any]) -> dict[str, Any]:
    """Convert a row's arrays to lists, and drop the None or NaN that pandas puts for a missing value."""
    values = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}
    missing = [
        name for name, value in values.items() if value is None or (isinstance(value, float) and math.isnan(value))
    ]
    return {name: value for name, value in values.items() if name not in missing}
