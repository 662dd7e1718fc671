"""The teams that the flags ask for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmaw import teamfile
from hmaw.cli.models import Models
from hmaw.errors import InputError, check_count
from hmaw.models.weights import is_local
from hmaw.signatures import Signature, choices_of
from hmaw.team import Team
from hmaw.teams import KINDS
from hmaw.teams.titles import MAX_DEPTH

# The embedded model writes about 15 tokens a second on two cores, and a label needs little guidance.
LOCAL_GUIDANCE, LOCAL_GUIDANCE_FOR_LABELS = 64, 16


@dataclass(frozen=True)
class Teams:
    """The flags that shape a team given by name. A team file has its own shape."""

    models: Models
    task: str | None = None
    signature: str | None = None
    size: int | None = None
    setting: str | None = None
    guidance_tokens: int | None = None
    rounds: int | None = None
    protocol: str | None = None

    def open(self, sources: list[str]) -> list[Team | str]:
        """Load those of `sources` that are files, and refuse flags that would apply to none of them."""
        opened = [source if source in KINDS else _open_file(source, self.models.api_base) for source in sources]
        named = [source for source in sources if source in KINDS]
        shaping = {"--size": self.size, "--setting": self.setting, "--guidance-tokens": self.guidance_tokens}
        unused = {} if "hierarchy" in named else shaping
        unused |= {} if named else {"--task": self.task, "--signature": self.signature}
        if flags := [flag for flag, value in unused.items() if value is not None]:
            raise InputError(
                f"{flags[0]} does not apply to {' or '.join(sources)}, whose shape is fixed. Leave it out."
            )
        if self.size is not None:
            check_count("--size", self.size, most=MAX_DEPTH)
        return opened

    def build(self, opened: Team | str, signature: Signature, like: Team | None = None) -> Team:
        """The team, ready to run. One given by name runs on the same model as the team that it is `like`."""
        source = opened if isinstance(opened, Team) else like
        lm = self.models.default(source.default_model if source else None)
        if isinstance(opened, str):
            opened = KINDS[opened](signature, **self._options(opened, signature, is_local(lm.model)))
        opened.default_model = lm
        self.models.equip(opened)
        return opened

    def _options(self, kind: str, signature: Signature, is_slow: bool) -> dict[str, Any]:
        if kind != "hierarchy":
            return {}
        tokens = self.guidance_tokens
        if tokens is None and is_slow:
            is_label = all(choices_of(field) for field in signature.output_fields.values())
            tokens = LOCAL_GUIDANCE_FOR_LABELS if is_label else LOCAL_GUIDANCE
        options = {"depth": self.size, "setting": self.setting, "guidance_tokens": tokens}
        return {key: value for key, value in options.items() if value is not None}


def _open_file(source: str, api_base: str | None) -> Team:
    if not Path(source).expanduser().exists():
        raise InputError(f"{source!r} is neither a team ({', '.join(KINDS)}) nor a file. Check the name.")
    return teamfile.load(source, api_base=api_base)
