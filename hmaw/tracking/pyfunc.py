"""What MLflow runs when it loads a logged team. Logged models import `TeamModel` from here, so it must stay."""

import math
from functools import partial
from pkgutil import resolve_name
from typing import Any

from mlflow.pyfunc import PythonModel
from pandas import DataFrame

from hmaw import _context, teamfile
from hmaw._util.concurrency import fan_out
from hmaw._util.text import to_json
from hmaw.inputs import Inputs
from hmaw.models import factory
from hmaw.models.gate import Gate
from hmaw.teamfile.resolver import Resolver


class TeamModel(PythonModel):
    """Takes a row for each query, and returns each one's outputs."""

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

    def predict(self, context: Any, model_input: DataFrame, params: Any = None) -> Any:
        rows = [self._inputs.checked(_plain(row)) for row in model_input.to_dict("records")]
        with _context.MAY_CACHE.set(False, disable_history=True, trace=None), self._gate.applied():
            return fan_out([partial(self._answer, row) for row in rows], self._gate.concurrency)

    def _answer(self, inputs: dict[str, Any]) -> dict[str, Any]:
        result = self._team.deepcopy()(**inputs)
        return to_json({name: result[name] for name in self._team.signature.output_fields})


def _plain(row: dict[str, Any]) -> dict[str, Any]:
    """Without pandas' arrays, or its stand-ins for what a row left out."""
    values = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}
    missing = [
        name for name, value in values.items() if value is None or (isinstance(value, float) and math.isnan(value))
    ]
    return {name: value for name, value in values.items() if name not in missing}
