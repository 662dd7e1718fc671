"""The built-in teams."""

from hmaw.team import Team
from hmaw.teams.hierarchy import Hierarchy
from hmaw.teams.single import Single

__all__ = ["Hierarchy", "Single"]

# By the names that the command line and team files use.
KINDS: dict[str, type[Team]] = {"hierarchy": Hierarchy, "single": Single}
