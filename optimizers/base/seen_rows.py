"""Record in an optimiser's result which rows made it, and what was added."""

from dataclasses import replace

import dspy

from hmaw.evals.rows.identity import are_among, hashes_of
from hmaw.members.provenance import Provenance, line_hash, provenance_of
from hmaw.optimizers.confirmation.confirm import subject_of
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.programs.predictors import agents_of, modules_by_path
from hmaw.teamfile.undoing import additions_to, deleted_from


def remember(run: OptimizationRun, seed: dspy.Module, chosen: dspy.Module, report: Optimization) -> None:
    """Give the challenger its provenance, and note any test rows that the seed had met. A seed is left as it was."""
    challenger, signature = report.challenger, getattr(seed, "signature", None)
    if challenger is None:
        return
    before = provenance_of(seed, challenger)
    if reused := sum(are_among(run.tested, before.tested, signature)):
        report.notes += (
            f"{reused} of the {len(run.tested)} rows that confirm were also used to test this team when it was "
            "optimised before. Each such use adds to the chance of a false gain, so confirm on new rows when you can.",
        )
    subject = subject_of(chosen, challenger, run)
    is_same_design = type(challenger) is type(seed) and agents_of(challenger).keys() <= agents_of(seed).keys()
    own = provenance_of(challenger)
    lines = {line_hash(line) for agent in agents_of(challenger).values() for line in agent.instructions.splitlines()}
    for part in modules_by_path(challenger).values():  # The whole now speaks for its parts' lines.
        if isinstance(held := vars(part).get("provenance"), Provenance):
            part.provenance = replace(held, lessons=frozenset(), additions=(), deleted=frozenset())
    challenger.provenance = Provenance(
        learned=before.learned | hashes_of([*run.splits.train, *run.splits.validation], signature),
        tested=before.tested | hashes_of(run.tested, signature),
        open_test=run.open_tests.get(subject) if report.verdict == "promising" else None,
        lessons=own.lessons & lines,
        additions=additions_to(seed, challenger) if is_same_design else own.additions,
        deleted=deleted_from(seed).hashes,
        learned_before=(*before.learned_before, before.learned),
        tested_before=(*before.tested_before, before.tested),
    )
