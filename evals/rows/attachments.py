"""Convert cells to inputs: a path to an image or a document, and JSON to a `dspy.History`."""

import os
from pathlib import Path
from typing import Any, get_args, get_origin

import dspy

from hmaw._util.text import clip, to_text
from hmaw.chat.lines import SYSTEM_ROLES, is_conversation, read_message
from hmaw.errors import InputError
from hmaw.evals.rows.cells import is_blank, structured
from hmaw.signatures import Signature

MEDIA = (dspy.Image, dspy.File, dspy.Audio)
SIZE_LIMIT = 64 << 20

FOLDERS_VARIABLE = "HMAW_ATTACHMENTS"

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_CONTENTS = {
    dspy.Image: ("an image", _IMAGES),
    dspy.File: ("a PDF or an image", ("application/pdf", *_IMAGES)),
    dspy.Audio: ("a recording", ("audio/",)),
}
_BY_SUFFIX = dict.fromkeys((".png", ".jpg", ".jpeg", ".gif", ".webp"), dspy.Image) | {".pdf": dspy.File}


def media_type_of(cells: list[Any], folder: Path | None) -> type | None:
    """Return `dspy.Image` or `dspy.File` if most cells are images, or paths of such files that exist."""
    kinds = [
        kind
        for cell in cells
        if isinstance(cell, str) and (kind := _BY_SUFFIX.get(cell[cell.rfind(".") :].lower())) and _found(cell, folder)
    ]
    kinds += [dspy.Image for cell in cells if isinstance(cell, dspy.Image) or str(cell).startswith("data:image/")]
    if len(kinds) <= len(cells) / 2:
        return None
    return dspy.File if dspy.File in kinds else dspy.Image


def attached(name: str, cell: Any, signature: Signature, folder: Path | None) -> Any:
    """Convert a cell to the type of the input `name`, if that is media, a list of media, or a history."""
    annotation = signature.input_fields[name].annotation
    kind = next((part for part in (annotation, *get_args(annotation)) if part in (*MEDIA, dspy.History)), None)
    if kind is None or isinstance(cell, kind):
        return cell
    try:
        if kind is dspy.History:
            return _history(structured(cell), signature)
        if get_origin(annotation) is list:
            cells = structured(cell)
            return [_media(each, kind, folder) for each in (cells if isinstance(cells, list) else [cells])]
        return None if is_blank(cell) and kind is not annotation else _media(cell, kind, folder)
    except (OSError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"The {name} {clip(to_text(cell), 80)!r} is no dspy.{kind.__name__}: {reason}.") from error


def _found(name: str, folder: Path | None) -> Path | None:
    """Find a file beside the data, or else in the current folder. Its path may have Windows separators."""
    try:
        paths = [base / Path(each).expanduser() for base in (folder or Path(), Path()) for each in _spellings(name)]
        return next((path for path in paths if path.is_file()), None)
    except (OSError, RuntimeError, ValueError):
        return None


def _spellings(name: str) -> list[str]:
    return [name, name.replace("\\", "/")]


def _media(cell: Any, kind: Any, folder: Path | None) -> Any:
    if isinstance(cell, kind):
        return cell
    if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:  # As Hugging Face's data sets hold one.
        cell = cell["bytes"] or cell["path"]
    if isinstance(cell, dict):
        return kind(**cell)
    if not isinstance(cell, str | Path) or str(cell).startswith(("data:", "http://", "https://")):
        return kind(cell)
    if (path := _found(str(cell), folder)) is None:
        raise ValueError("there is no such file beside the data or in the current folder")
    if path.stat().st_size > SIZE_LIMIT:
        raise ValueError(f"it is larger than the limit of {SIZE_LIMIT >> 20} MB")
    # Whatever is read here is sent to the model, so a row may not name just any file, such as a key.
    if isinstance(cell, str):  # A `Path` is the choice of the user's own code.
        _check_folder(path, folder)
    _check_content(path, kind)
    return kind.from_path(str(path))


def _check_folder(path: Path, folder: Path | None) -> None:
    """Refuse a file that, once links are followed, is neither in the data's folder nor in one that the user named."""
    named = [Path(each).expanduser() for each in os.environ.get(FOLDERS_VARIABLE, "").split(os.pathsep) if each]
    if not any(path.resolve().is_relative_to(each.resolve()) for each in (folder or Path(), *named)):
        raise ValueError(f"it is outside the data's folder. To allow its own, name that in {FOLDERS_VARIABLE}")


def _check_content(path: Path, kind: Any) -> None:
    import puremagic

    wanted, media_types = _CONTENTS[kind]
    with path.open("rb") as file:
        try:
            found = [match.mime_type for match in puremagic.magic_string(file.read(1024))]
        except (puremagic.PureError, ValueError):
            found = []
    if not any(media_type.startswith(media_types) for media_type in found):
        raise ValueError(f"its content is not {wanted}")


def _history(cell: Any, signature: Signature) -> dspy.History:
    """Build a history from chat messages, or from DSPy's own list of exchanges."""
    exchanges = [] if is_blank(cell) else cell.get("messages", cell) if isinstance(cell, dict) else cell
    if not is_conversation(exchanges):
        return dspy.History(messages=exchanges)
    asked = next((name for name, field in signature.input_fields.items() if field.annotation is not dspy.History), "")
    answered = list(signature.output_fields)[-1]
    paired: list[dict[str, str]] = []
    for line in map(read_message, exchanges):
        if line.role != "assistant" or not paired:
            paired.append({})
        text = f"{line.role}: {line.text}" if line.role in SYSTEM_ROLES else line.text
        paired[-1][answered if line.role == "assistant" else asked] = text
    return dspy.History(messages=paired)
