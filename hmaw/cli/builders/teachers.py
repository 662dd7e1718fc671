"""The teacher that the flags ask for."""

from dataclasses import dataclass, replace
from functools import cached_property

import dspy

from hmaw.cli.builders.teams import Teams
from hmaw.cli.flags import TeacherFlags
from hmaw.errors import InputError
from hmaw.signatures import Signature
from hmaw.team import Team


@dataclass(frozen=True, kw_only=True)
class Teachers(TeacherFlags):
    teams: Teams

    def __post_init__(self) -> None:
        if self.api_base and not self.model:
            raise InputError("--teacher-api-base needs --teacher-model too.")

    @property
    def is_given(self) -> bool:
        return bool(self.team or self.model)

    @property
    def signature(self) -> Signature | None:
        """That of a teacher from a file, which a student given by name takes too."""
        return self._opened.signature if isinstance(self._opened, Team) else None

    def build(self, student: Team) -> Team | dspy.BaseLM | None:
        """A team file keeps its own model, unless --teacher-model is given. Any other team has the student's."""
        lm = self.teams.models.for_role("teacher", self.model, self.api_base, student) if self.model else None
        if self._opened is None:
            return lm
        has_model = getattr(self._opened, "default_model", None) is not None
        unnamed = replace(self.teams.models, name=None, api_base=None, temperature=None, max_tokens=None)
        plain = replace(self._plain, models=unnamed) if has_model else self._plain
        teacher = plain.build(self._opened, student.signature, student)
        teacher.default_model = lm or teacher.default_model
        return teacher

    @property
    def _plain(self) -> Teams:
        """The flags that shape the student do not shape its teacher."""
        return Teams(models=self.teams.models, tools=self.teams.tools, modules=self.teams.modules)

    @cached_property
    def _opened(self) -> Team | str | None:
        return self._plain.open([self.team])[0] if self.team else None
