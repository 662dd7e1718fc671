"""Models as judges: of one answer against another, and of one answer by a rubric."""

from hmaw.judge.pairwise import Judge
from hmaw.judge.rubric import RubricJudge

__all__ = ["Judge", "RubricJudge"]
