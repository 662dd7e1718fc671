"""Plain DSPy programs in a team file. The file holds their prompts, and the caller supplies their code."""

from collections.abc import Callable
from typing import Any

import dspy

from hmaw._dspy import is_compiled, set_compiled
from hmaw._util.text import to_json
from hmaw.errors import InputError
from hmaw.programs.predictors import modules_by_path, plain_predictors
from hmaw.programs.program import signature_of
from hmaw.teamfile.fields import read_demos, write_demos
from hmaw.teamfile.models import read_settings, write_settings
from hmaw.teamfile.schema import ModelRecord, PredictorRecord, ProgramRecord, SignatureRecord

# A program that is just one of these is built again from its signature.
STOCK = {"dspy.Predict": dspy.Predict, "dspy.ChainOfThought": dspy.ChainOfThought, "dspy.ReAct": dspy.ReAct}


def stock_arguments(program: dspy.Module) -> list[Any]:
    """Return the arguments that rebuild one of the `STOCK` modules."""
    if isinstance(program, dspy.ReAct):
        return [program.signature, [tool for name, tool in program.tools.items() if name != "submit"]]
    return [signature_of(program)]


def write_predictors(
    program: dspy.Module, write_model: Callable[[dspy.BaseLM], ModelRecord]
) -> dict[str, PredictorRecord]:
    return {
        path: PredictorRecord(
            instructions=predictor.signature.instructions,
            fields=list(predictor.signature.fields),
            model=write_model(predictor.lm) if predictor.lm else None,
            settings=write_settings(predictor.config),
            demos=write_demos(predictor.demos, predictor.signature.fields),
        )
        for path, predictor in plain_predictors(program).items()
    }


def read_predictors(
    program: dspy.Module, records: dict[str, PredictorRecord], read_model: Callable[[ModelRecord], dspy.BaseLM]
) -> None:
    """Give the program's plain predictors their prompts. It must have just the predictors that were saved."""
    predictors = plain_predictors(program)
    if predictors.keys() != records.keys():
        raise InputError(
            f"Its predictors are {', '.join(records) or 'none'}, "
            f"but {type(program).__name__} builds {', '.join(predictors) or 'none'}."
        )
    for path, record in records.items():
        predictor = predictors[path]
        fields = predictor.signature.fields
        if list(fields) != record.fields:
            raise InputError(f"Its {path} was tuned with {', '.join(record.fields)}, and now has {', '.join(fields)}.")
        predictor.signature = predictor.signature.with_instructions(record.instructions)
        predictor.config |= read_settings(record.settings)
        predictor.lm = read_model(record.model) if record.model else None
        predictor.demos = read_demos(record.demos, fields)


def write_program(program: dspy.Module, signature: SignatureRecord) -> ProgramRecord:
    modules = modules_by_path(program)
    numbers = {path: found for path, module in modules.items() if (found := numbers_of(module))}
    frozen = [path for path, module in modules.items() if path and is_compiled(module)]
    return ProgramRecord(signature=signature, numbers=to_json(numbers), frozen=frozen)


def read_program(program: dspy.Module, record: ProgramRecord) -> None:
    for path, module in modules_by_path(program).items():
        saved = record.numbers.get(path, {})
        vars(module).update({name: saved[name] for name in numbers_of(module) if name in saved})
        set_compiled(module, path in record.frozen)


def numbers_of(module: dspy.Module) -> dict[str, bool | int | float]:
    """Return its numeric attributes, such as a retriever's `k`. Text is left out, because it may be a secret."""
    return {name: value for name, value in vars(module).items() if type(value) in (bool, int, float) and name[0] != "_"}
