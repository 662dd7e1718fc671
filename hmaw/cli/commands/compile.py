"""`hmaw compile`."""

from functools import partial

from hmaw.cli import options
from hmaw.cli.flags import DataFlags, LimitFlags, MetricFlags, ModelFlags, TeamFlags


def compile_team(
    *,
    data: DataFlags,
    out: options.TeamOut,
    team: options.Team = "medprompt",
    split: options.TrainingSplit = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    draft_roles: options.DraftRoles = False,
    keep_identifiers: options.KeepIdentifiers = False,
    metric: MetricFlags,
    shape: TeamFlags,
    model: ModelFlags,
    limits: LimitFlags,
    as_json: options.Json = False,
) -> None:
    """Prepare a team for data, and save it.

    Each Medprompt in it fills its pool, at one call a row. Nothing is searched or scored: see `hmaw optimize`.
    """
    import dspy

    import hmaw
    from hmaw import teamfile
    from hmaw._util.progress import say
    from hmaw.cli import display, outputs, preview
    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.metrics import Metrics
    from hmaw.cli.builders.teams import Teams
    from hmaw.evals.metrics.grading import grader
    from hmaw.members.member import named_members
    from hmaw.programs.warmup import warm_up

    source, out = Data(**vars(data)), out.expanduser()
    source.check_team_out(out)
    teams = Teams.of(shape, model)
    (program,), benchmark = source.with_teams(teams, [team], Metrics(**vars(metric)))
    teamfile.dumps(program)  # Find out now if this team cannot be saved.
    rows = preview.checked(program, source.training_rows(benchmark, split, limit, seed))
    grade = grader(benchmark.metric)
    warm_up(program, announce=True)
    pools, scores = {}, []

    def score(row: dspy.Example, result: dspy.Prediction) -> float:
        scores.append(given := grade(row, result).score)
        return given or 0

    with hmaw.limits(**vars(limits)) as gate, dspy.context(lm=program.default_model):
        program = hmaw.draft_roles(program) if draft_roles else program
        for name, member in [(program.name, program), *named_members(program)]:
            if isinstance(member, hmaw.Medprompt):
                say(f"{name} is solving {len(rows)} rows of {program.signature.signature}.")
                compiled = member.compile(
                    rows, score, concurrency=limits.concurrency, keep_identifiers=keep_identifiers
                )
                member.pool, pools[name] = compiled.pool, len(compiled.pool)
    asked = len(rows) * len(pools)
    shortfall = outputs.shortfall_from_losses(asked - sum(given is not None for given in scores), asked)
    out = outputs.write(partial(teamfile.save, program), out, shortfall)

    if as_json:
        display.print_json({"pools": pools, "n": len(rows), "usage": gate.usage, "out": str(out)})
    else:
        lines = [f"{name} solved {size} of {len(rows)} rows." for name, size in pools.items()]
        hint = f"Try: {teams.command_to_ask(team, program, out)}"
        display.print_text("\n".join([*lines, f"Spent {gate.usage}.", hint]))
