"""The teams that the flags ask for."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import dspy

from hmaw import teamfile
from hmaw._util.decoding import read_text
from hmaw.bridges import External
from hmaw.bridges.detection import bridge_for
from hmaw.cli.builders.imports import import_function, import_module, import_object, with_types
from hmaw.cli.builders.models import Models
from hmaw.cli.flags import ModelFlags, TeamFlags
from hmaw.errors import InputError, check_count
from hmaw.models.embedded.weights import is_local
from hmaw.programs.program import Program, needs_no_arguments
from hmaw.prompting.templates import why_unfillable
from hmaw.signatures import Signature, as_signature, build, choices_of, is_required
from hmaw.team import Team
from hmaw.teamfile import yaml_nodes
from hmaw.teamfile.download import is_address
from hmaw.teamfile.replacing import model_names
from hmaw.teamfile.resolver import Resolver
from hmaw.teams import KINDS, Hierarchy, kind_named, sampling_for
from hmaw.teams._parts.titles import MAX_DEPTH
from hmaw.teams.assistant import Assistant
from hmaw.teams.factory import Factory, factory_for

# The embedded model writes about 15 tokens a second on two cores, and a label needs little guidance.
LOCAL_GUIDANCE, LOCAL_GUIDANCE_FOR_LABELS = 64, 16
ASSISTANT = "assistant"
PROMPTS_LIMIT = 64 << 20
_OPTIONS = ("size", "rounds", "protocol", "setting", "guidance_tokens")


@dataclass(frozen=True, kw_only=True)
class Teams(TeamFlags):
    """The flags that shape a team given by name, class or function. A team file has its own shape."""

    models: Models
    checks_replacements: bool = False  # A teacher or a baseline need not name the model that is replaced.

    @classmethod
    def of(cls, shape: TeamFlags, model: ModelFlags) -> "Teams":
        return cls(models=Models(**vars(model)), checks_replacements=True, **vars(shape))

    def open(self, sources: list[str]) -> list[Team | str]:
        """Load the sources that have their own signature, and leave the rest as text. Refuse flags that none takes."""
        if (self.system_prompt or self.template) and not (self.system_prompt and ASSISTANT in sources):
            raise InputError("--system-prompt is for --team assistant, and --template for --system-prompt.")
        opened = [source if kind_named(source) else self._open_file(source) for source in sources]
        factories = list(filter(None, map(factory_named, sources)))
        unused = [flag for flag in _OPTIONS if not any(factory.option_for(flag) for factory in factories)]
        if not any(isinstance(team, str) for team in opened):
            is_program = any(map(_is_attribute, sources)) and any(isinstance(team, Program) for team in opened)
            unused += ["task"] if is_program else ["task", "signature"]
        # Every team accepts --protocol freeform, so that one command line works for them all.
        given = [flag for flag in unused if getattr(self, flag) is not None]
        if flags := [flag for flag in given if (flag, self.protocol) != ("protocol", "freeform")]:
            raise InputError(f"--{flags[0].replace('_', '-')} does not apply to {' or '.join(sources)}. Leave it out.")
        if self.size is not None and any(factory.source is Hierarchy for factory in factories):
            check_count("--size", self.size, most=MAX_DEPTH)
        if self.models.replacements and self.checks_replacements:
            self._check_replacements(opened)
        return [self.models.move(each) if isinstance(each, Team) else each for each in opened]

    def _check_replacements(self, opened: list[Team | str]) -> None:
        """Refuse an OLD model that no team names, because a typo would otherwise change nothing."""
        own = [each for each in opened if not (isinstance(each, str) and (kind_named(each) or each == ASSISTANT))]
        as_given = replace(self, models=replace(self.models, replacements=None))
        teams = [as_given.without_model(each, self._query_signature) for each in own]
        named = list(dict.fromkeys(name for team in teams for name in model_names(team)))
        if unknown := [old for old in self.models.new_names() if old not in named]:
            remedy = f"Name one of: {', '.join(named)}." if named else "It names none, so use --model."
            raise InputError(f"--replace-model: the team has no model {unknown[0]}. {remedy}")

    def build(self, opened: Team | str, signature: Signature, like: Team | None = None) -> Team:
        """Make the team ready to run. If it names no model, it gets that of the team `like`."""
        if not (isinstance(opened, str) and kind_named(opened)):
            opened = self.without_model(opened, signature)
        saved = getattr(opened, "default_model", None) or (like.default_model if like else None)
        lm = self.models.default(saved)
        if isinstance(opened, str) and (kind := kind_named(opened)):
            opened = kind(signature, **self._options(kind, signature, lm))
        assert isinstance(opened, Team)
        opened.default_model = lm
        self.models.equip(opened)
        return opened

    def without_model(self, opened: Team | str, signature: Signature) -> Team:
        """Build a team from a file or module:attribute, with `signature` if it has none. No default model is set."""
        if not isinstance(opened, str):
            return opened
        if opened == ASSISTANT:
            raise InputError("The assistant needs --system-prompt here, where there are no logs to take one from.")
        if _is_attribute(opened):
            factory = factory_named(opened)
            return self.models.move(own_team(opened, signature, self._flags_for(factory) if factory else {}))
        return self.models.move(teamfile.from_yaml(Path(opened).expanduser(), self._resolver, signature))

    def for_queries(self, source: str) -> Team:
        """Build the team where there is no data to take a signature from."""
        return self.prompted(self.build(self.open([source])[0], self._query_signature))

    def as_stored(self, sources: list[str]) -> list[Team]:
        """Build teams to be shown, not run. A team file gets no default model, and lends its signature to the rest."""
        opened = self.open(sources)
        saved = next((each for each in opened if not isinstance(each, str)), None)
        signature = saved.signature if saved and not (self.signature or self.task) else self._query_signature
        return [self.build(each, signature, saved) if isinstance(each, str) else each for each in opened]

    def as_saved(self, source: str) -> Team | None:
        """Load a team file on its own models, whatever the flags say. Return None for any other source."""
        is_file = not kind_named(source) and (Path(source).expanduser().is_file() or is_address(source))
        opened = self._open_file(source) if is_file else None
        return opened if isinstance(opened, Team) else None

    def unmoved(self, source: str, signature: Signature) -> Team:
        """Build the team without --replace-model. The flags about reaching and pricing a model still apply."""
        as_given = replace(self, models=replace(self.models, replacements=None))
        team = as_given.without_model(self._open_file(source), signature)
        self.models.connect(team)
        return team

    def prompted(self, team: Team) -> Team:
        """Apply --prompts to `team`."""
        if self.prompts:
            if not isinstance(team, External):
                raise InputError("--prompts is for a team of another framework. A team file holds its own.")
            try:
                team.prompts = json.loads(read_text(self.prompts.expanduser(), PROMPTS_LIMIT))
            except (ValueError, RecursionError) as error:
                raise InputError(f"Cannot use {self.prompts}: {error}") from error
        return team

    def command_to_ask(self, source: str, team: Team, saved: Path) -> str:
        """The command that asks `team`, which came from `source`, once it or its prompts are `saved`."""
        modules = list(self.modules or ())
        if isinstance(team, External):
            flags = ["--team", source, "--prompts", str(saved)]
        else:
            flags = ["--team", str(saved)]
            modules += [source.partition(":")[0]] if _is_attribute(source) else []
        for flag, values in (("--module", modules), ("--tool", self.tools or ())):
            flags += [word for value in dict.fromkeys(values) for word in (flag, value)]
        required = [name for name, field in team.signature.input_fields.items() if is_required(field)]
        query = shlex.quote(json.dumps(dict.fromkeys(required, "..."))) if len(required) > 1 else '"..."'
        return f"hmaw ask {shlex.join(flags)} {query}"

    @property
    def typed_signature(self) -> Signature | None:
        """--signature, which may name the types of --module."""
        return None if self.signature is None else with_types(self.signature, self.modules or [])

    @property
    def _query_signature(self) -> Signature:
        return build((self.typed_signature or as_signature("question -> answer")).fields, self.task or "")

    @property
    def _modules(self) -> list[ModuleType]:
        return [import_module(name) for name in self.modules or ()]

    @property
    def _functions(self) -> list[Callable[..., Any]]:
        return [import_function(name, "tool") for name in self.tools or ()]

    @property
    def _resolver(self) -> Resolver:
        return Resolver(functions=self._functions, api_base=self.models.api_base, modules=self._modules)

    def _open_file(self, source: str) -> Team | str:
        if source == ASSISTANT and self.system_prompt:
            prompt = read_text(self.system_prompt.expanduser(), PROMPTS_LIMIT)
            if self.template and (fault := why_unfillable(prompt)):
                raise InputError(f"Cannot use {self.system_prompt}. {fault}")
            return Assistant(prompt, template=self.template)
        if source == ASSISTANT and not Path(source).is_file():
            return source  # It takes the logs' system message.
        if _is_attribute(source):
            found, factory = import_object(source, "team"), factory_named(source)
            if factory and factory.takes_signature and (self.signature or self.task or not needs_no_arguments(found)):
                return source  # Its signature will be the data's.
            if factory:
                built = factory(None, **self._flags_for(factory))
            else:
                built = found() if needs_no_arguments(found) else found
            if isinstance(built, dspy.Module) and not isinstance(built, Team):
                return Program(built, self.typed_signature).deepcopy()
            return built.deepcopy() if isinstance(built, Team) else source  # A bridge needs the data's signature.
        path = Path(source).expanduser()
        if not (path.exists() or is_address(source)):
            raise InputError(f"{source!r} is neither a team nor a file. {yaml_nodes.suggestion(source, KINDS)}")
        if teamfile.is_yaml(path) and "signature" not in yaml_nodes.read(path).entries():
            return source  # Its signature will be the data's.
        return teamfile.load_team(source, self._resolver, None, self.models.api_base)

    def _options(self, kind: type[Team], signature: Signature, lm: dspy.BaseLM) -> dict[str, Any]:
        options = self._flags_for(Factory(kind))
        if is_local(lm.model) and kind is Hierarchy and self.protocol in (None, "freeform"):
            is_label = all(choices_of(field) for field in signature.output_fields.values())
            options.setdefault("guidance_tokens", LOCAL_GUIDANCE_FOR_LABELS if is_label else LOCAL_GUIDANCE)
        return options | (sampling_for(kind, lm) if self.models.temperature is None else {})

    def _flags_for(self, factory: Factory) -> dict[str, Any]:
        """Return the given flags that `factory` takes, under its own names for them."""
        given = {flag: getattr(self, flag) for flag in _OPTIONS} | {"tools": self._functions or None}
        named = {factory.option_for(flag): value for flag, value in given.items()}
        return {option: value for option, value in named.items() if option and value is not None}


def factory_named(source: str) -> Factory | None:
    """The built-in team of this name, or the user's class or function at this module:attribute."""
    if kind := kind_named(source):
        return Factory(kind)
    return factory_for(import_object(source, "team")) if _is_attribute(source) else None


def own_team(source: str, signature: Signature, options: dict[str, Any]) -> Team:
    """Build the user's class or function with these options. Another framework's team gets its bridge."""
    found, factory = import_object(source, "team"), factory_named(source)
    if factory is None:
        return bridge_for(found, signature)

    def make() -> Any:
        return Factory(found)(signature, **options)  # A fingerprint sees the code that this captures.

    if isinstance(built := make(), dspy.Module):
        return (
            built if isinstance(built, Team) else Program(built, signature if factory.takes_signature else None)
        ).deepcopy()
    return bridge_for(found if needs_no_arguments(found) and not options else make, signature)


def _is_attribute(source: str) -> bool:
    return bool(re.fullmatch(r"[\w./]+:\w+", source)) and not Path(source).exists()
