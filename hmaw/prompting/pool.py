"""Demonstrations that are chosen for each query."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any, Literal, get_origin

import dspy

from hmaw._context import Key
from hmaw._util.text import to_json, to_text
from hmaw.errors import InputError, check_count
from hmaw.models.vectors.embeddings import embed, embedder_for
from hmaw.models.vectors.neighbours import Index
from hmaw.privacy.stand_ins import STAND_INS, StandIns
from hmaw.signatures import Signature, build, choices_of, instructions_of

MOST_SHOWN = 1000
LONG_INPUT = 200  # Characters.
NEIGHBOURS_POLLED = 10  # Neighbours looked up for each choice on a short list.

# Returns the hashes of the row that is being scored and of its group. No pool may show those rows.
SCORED_ROW = Key[Callable[[], Sequence[str]]]("hmaw_scored_row", tuple)


class Pool(dict[str, Any]):
    """Solved examples, of which an agent is shown those most like its query, the nearest last.

    Make one with `Pool.of`, and do not change it. It is plain data, so that DSPy's state files can hold it. Its keys
    are `of`'s arguments, and `vectors`: each example's embedding, as signed bytes in Base64.
    """

    @classmethod
    def of(
        cls,
        examples: Iterable[Mapping[str, Any]],
        inputs: Sequence[str],
        *,
        count: int = 5,
        shortlist: int | None = None,
        embedder: str = "auto",
        sources: Sequence[str] | None = None,
    ) -> "Pool":
        """Embed the examples.

        Args:
            examples: Each with the agent's inputs and outputs, as text or JSON data.
            inputs: The fields by which a query and an example are compared.
            count: How many to show.
            shortlist: For an output with fixed choices, how many of the neighbours' to offer in place of them all.
            embedder: "local", "local/multilingual" or "provider/model". "auto" picks one of the first two.
            sources: For each example, the hashes of its row and its group. An optimiser gives these.
        """
        import numpy as np

        records = [to_json(dict(example.items())) for example in examples]
        if stand_ins := STAND_INS.get():  # Before embedding, because a vector can reveal its text.
            records = [stand_ins.replace(each) for each in records]
        if isinstance(inputs, str) or not (records and inputs and all(each.keys() >= set(inputs) for each in records)):
            raise InputError(f"A pool needs examples that all have the fields listed in inputs; got {inputs!r}.")
        inputs = _compared_inputs(inputs, records)
        texts = [_text(each, inputs) for each in records]
        embedder = embedder_for(texts) if embedder == "auto" else embedder
        vectors = embed(texts, embedder)
        scaled = np.rint(127 * vectors / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-12))
        packed = base64.b64encode(scaled.astype(np.int8).tobytes()).decode()
        pool = cls(
            examples=records, inputs=list(inputs), embedder=embedder, vectors=packed, sources=list(sources or ())
        )
        return pool.showing(count, shortlist)

    def showing(self, count: int, shortlist: int | None = None) -> "Pool":
        """Return a pool of the same examples with other settings."""
        check_count("count", count, most=MOST_SHOWN)
        if shortlist is not None:
            check_count("shortlist", shortlist, count, MOST_SHOWN)
        pool = Pool(self, count=count, shortlist=shortlist)
        vars(pool).update(index=self.index, _content=self._content, _places=self._places)
        return pool

    def with_stand_ins(self, stand_ins: StandIns) -> "Pool":
        """Return this pool, or if its examples hold identifiers, a new one with stand-ins for them."""
        if all(stand_ins.replace(each) is each for each in self["examples"]):
            return self
        settings = {name: self.get(name) for name in ("count", "shortlist", "embedder", "sources")}
        with STAND_INS.set(stand_ins):
            return Pool.of(self["examples"], self["inputs"], **settings)  # type: ignore[arg-type]

    @property
    def digest(self) -> str:
        """A hash that two pools share if they would show the same examples."""
        return f"{self._content} {self['count']} {self.get('shortlist')}"

    @cached_property
    def index(self) -> Index:
        import numpy as np

        vectors = np.frombuffer(base64.b64decode(self["vectors"]), np.int8)
        return Index(vectors.reshape(len(self["examples"]), -1))

    def nearest(self, query: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
        """List the examples most like `query`, nearest first. Leave out the row that is being scored, and its group."""
        own = {place for source in SCORED_ROW.get()() for place in self._places.get(source, ())}
        (vector,) = embed([_text(query, self["inputs"])], self["embedder"])
        places = [place for place in self.index.nearest(vector, count + len(own)) if place not in own]
        return [self["examples"][place] for place in places[:count]]

    def for_turn(self, query: Mapping[str, Any], signature: Signature) -> tuple[list[dspy.Example], Signature]:
        """Return the demonstrations for this query, and the signature with its choices cut to the short list."""
        count, shortlist = self["count"], self.get("shortlist")
        neighbours = self.nearest(query, shortlist * NEIGHBOURS_POLLED if shortlist else count)
        if shortlist:
            signature = _shortlisted(signature, neighbours, shortlist)
        return [dspy.Example(each) for each in reversed(neighbours[:count])], signature

    @cached_property
    def _content(self) -> str:
        content = json.dumps([self["examples"], self["inputs"], self["embedder"]], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, sources in enumerate(self["sources"]):
            for source in sources.split():
                places.setdefault(source, []).append(place)
        return places

    def __deepcopy__(self, memo: dict[int, Any]) -> "Pool":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (dict(self),)

    def __repr__(self) -> str:
        offered = f", with a short list of {self['shortlist']} choices" if self.get("shortlist") else ""
        return f"the {self['count']} nearest of {len(self['examples']):,} examples{offered}"


def _compared_inputs(inputs: Sequence[str], records: Sequence[Mapping[str, Any]]) -> list[str]:
    """Order the inputs to compare by, the short ones first, since an embedder reads only the start of a text.

    A long one that many examples share, such as a policy, is left out. It would drown out the others.
    """
    texts = {name: [to_text(record[name]) for record in records] for name in inputs}
    lengths = {name: fmean(map(len, own)) for name, own in texts.items()}
    shared = [name for name in inputs if lengths[name] > LONG_INPUT and len(set(texts[name])) <= len(records) / 2]
    return sorted([name for name in inputs if name not in shared] or inputs, key=lengths.__getitem__)


def _text(values: Mapping[str, Any], inputs: Sequence[str]) -> str:
    return "\n".join(to_text(values[name]) for name in inputs if name in values)


def _shortlisted(signature: Signature, neighbours: Sequence[Mapping[str, Any]], length: int) -> Signature:
    """Cut each output's fixed choices to the first `length` that the neighbours have."""
    for name, field in signature.output_fields.items():
        choices = choices_of(field) if get_origin(field.annotation) is Literal else ()
        seen = list(dict.fromkeys(each[name] for each in neighbours if each.get(name) in choices))[:length]
        if seen:
            offered = tuple(choice for choice in choices if choice in seen)
            signature = _with_choices(signature, name, offered)  # type: ignore[arg-type]
    return signature


@lru_cache(maxsize=256)
def _with_choices(signature: Signature, name: str, choices: tuple[Any, ...]) -> Signature:
    narrowed = signature.with_updated_fields(name, type_=Literal[choices])
    return build(narrowed.fields, instructions_of(signature))
