"""What a report says for each verdict, and for each reason that a search stops."""

from collections.abc import Mapping

VERDICTS = {
    "confirmed": "Kept: the gain is confirmed.",
    "likely": "Kept: it is likely better, though the 95% interval includes zero.",
    "no_worse": "Kept: a loss above the margin is ruled out.",
    "fitted": "Kept for its lower cost, but there were too few rows to rule out a loss above the margin.",
    "unconfirmed": "Kept, because it won on the validation rows, as the paper asks. No gain is confirmed.",
    "promising": "Not kept: it is promising, but there were too few rows to tell.",
    "guarded": "Not kept: it fell below a guard's floor.",
    "held": "Not kept: its gain may hide a loss.",
    "undecided": "Not kept: there is no verdict.",
    "no_gain": "Not kept: no gain was found.",
    "never_searched": "Not kept: no candidate was tried.",
}
STOP_REASONS = {
    "budget": "its share of the budget was spent",
    "time": "its share of the time had passed",
    "interrupted": "it was interrupted",
    "perfect": "a team was right on every row that it was shown",
    "no_mistakes": "the training rows held no mistake to learn from",
    "stagnation": "its latest attempts brought nothing better",
    "exhausted": "every mistake on the training rows had been studied",
    "silence": "the model that writes instructions proposed nothing new that could be tried",
    "outage": "the model that writes instructions stopped answering",
    "finished": "it ran all its trials",
    "taken_up": "an earlier run had found the challenger",
}
NEXT_STEPS = {
    "confirmed": "use the new team",
    "likely": "use the new team, and compare it with the seed again when you have more rows",
    "no_worse": "use the cheaper team",
    "fitted": "compare it with the seed on more rows before you rely on it",
    "unconfirmed": "compare it with the seed on new rows before you rely on it",
    "promising": "keep the seed for now, and compare the challenger with it on new rows",
    "guarded": "keep the seed, or lower the floor",
    "held": "keep the seed, unless you have read the challenger's answers and accept them",
    "undecided": "keep the seed, mend the cause, and run the same command again",
    "no_gain": "keep the seed",
    "never_searched": "keep the seed",
}
REMEDIES = {
    "budget": "a larger max_calls, or max_cost if it is set, would try more",
    "time": "a larger max_seconds would try more",
    "perfect": "harder rows would give the search something to learn",
    "no_mistakes": "harder rows would give the search something to learn",
    "stagnation": "a stronger reflection model may find more",
    "silence": "a stronger reflection model, or a higher token limit for it, may write more",
    "exhausted": "more rows, or a stronger reflection model, may find more",
}


def replaced_text(counts: Mapping[str, int]) -> str:
    """Say what got stand-ins, and what cannot."""
    parts = [
        f"{count:,} {kind}{'' if count == 1 else 'es' if kind.endswith('s') else 's'}" for kind, count in counts.items()
    ]
    found = f"Stand-ins replaced {', '.join(parts)}" if parts else "No identifier was found"
    return (
        f"{found} in what the candidates took from the rows. Names, postal addresses, order numbers, "
        "numbers that nothing marks as an identifier, and the content of attachments cannot be recognised."
    )
