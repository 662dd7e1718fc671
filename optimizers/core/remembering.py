"""Record in an optimiser's result which run and which rows made it, and what was added."""

from dataclasses import replace
from pathlib import Path

import dspy

from hmaw import _context
from hmaw.evals.reports.scores import gain_text, score_text
from hmaw.evals.rows.identity import are_among, hashes_of
from hmaw.members.provenance import Origin, Provenance, line_hash, provenance_of, text_hash
from hmaw.optimizers.core.confirmation import subject_of
from hmaw.optimizers.core.report import Optimization
from hmaw.optimizers.core.run import OptimizationRun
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


def sign(
    result: dspy.Module, rows: list[dspy.Example], *, optimizer: str, metric: str, run_id: str | None, seed: str | None
) -> None:
    """Record the run in its challenger, and in the `result` if that has new prompts or models.

    `seed` is the text of its seed's file.
    """
    report: Optimization = result.report
    source = _context.TRACKED_PARAMS.get().get("data")
    digest = text_hash(" ".join(sorted(hashes_of(rows, getattr(result, "signature", None)))))
    data = f"{len(rows):,} rows{f' of {Path(source).name}' if source else ''}, with the hash {digest}"
    scores = None
    if report.before and report.after:
        gain = gain_text(report.gain, report.gain_ci, is_share=report.before.is_share and report.after.is_share)
        scores = f"{score_text(report.before)} to {score_text(report.after)} on {report.after.n} rows: {gain}"
    seed_hash = text_hash(seed) if seed else None
    report.origin = Origin(optimizer, run_id, seed_hash, data, metric, report.models or {}, report.verdict, scores)
    is_changed = report.accepted or report.beats_incumbent is not None
    for team in (report.challenger, result if is_changed else None):
        if team is not None:
            team.provenance = replace(provenance_of(team), origin=report.origin)
