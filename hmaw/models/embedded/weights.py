"""Find an embedded model's GGUF file, downloading and converting it on first use."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

from hmaw._util.files import models_dir
from hmaw.errors import InputError, RunError


class HubModel(NamedTuple):
    """A model on Hugging Face that hmaw converts to GGUF."""

    repo: str
    quantisation: str
    size: str
    files: tuple[str, ...] = ("tokenizer_config.json", "model.safetensors")


EMBEDDED_MODELS = {
    "local": HubModel("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q4_0", "3.4 GB"),
    "local/360m": HubModel("HuggingFaceTB/SmolLM2-360M-Instruct", "Q8_0", "0.7 GB"),
    "local/3b": HubModel(
        "HuggingFaceTB/SmolLM3-3B",
        "Q4_0",
        "6.2 GB",
        ("chat_template.jinja", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
    ),
}


def is_local(name: str) -> bool:
    """Whether `name` means a model that runs in this process."""
    return name.partition("/")[0] == "local"


def check_name(name: str) -> None:
    """Refuse a name of the wrong form. A file may still be missing: a team that names one must load anywhere."""
    if name not in EMBEDDED_MODELS and not name.endswith(".gguf"):
        raise InputError(
            f"No local model is named {name!r}. "
            f"Use {', '.join(EMBEDDED_MODELS)}, local/PATH.gguf or local/OWNER/REPO/FILE.gguf."
        )


def identify(name: str) -> str:
    """Return a string that tells a local model's weights from any others, without fetching them."""
    if name in EMBEDDED_MODELS:
        return _converted_path(EMBEDDED_MODELS[name]).name
    path = _path(name)
    return f"{path.resolve()}:{path.stat().st_mtime_ns}" if path.is_file() else name


def fetch(name: str) -> Path:
    """Return the GGUF file of the local model `name`, downloading it if need be."""
    if name in EMBEDDED_MODELS:
        return converted(EMBEDDED_MODELS[name])
    if (path := _path(name)).is_file():
        return path
    if on_the_hub := re.fullmatch(r"local/(\w[\w.-]*/[\w.-]+)/(.+)", name):
        return download(*on_the_hub.groups())
    raise InputError(f"The model file {path} does not exist. Check the path, or name another model.")


def _path(name: str) -> Path:
    return Path(name.removeprefix("local/")).expanduser()


def _converted_path(model: HubModel) -> Path:
    return models_dir() / f"{model.repo.partition('/')[2]}-{model.quantisation}.gguf"


def converted(model: HubModel) -> Path:
    """Convert the model once. A second process waits at the lock, and an interrupted one leaves only a draft."""
    target = _converted_path(model)
    if target.exists():
        return target

    from filelock import FileLock, Timeout

    from hmaw.models.embedded import convert

    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for another process that is preparing {model.repo}.", file=sys.stderr)
        lock.acquire()
    draft = target.with_suffix(".draft")
    try:
        if not target.exists():
            print(f"First use: downloading {model.repo} ({model.size}) to convert it.", file=sys.stderr)
            files = [download(model.repo, file) for file in ("config.json", "tokenizer.json", *model.files)]
            convert.convert(files[-1].parent, draft, model.quantisation)
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
        lock.release()
    return target


def download(repo: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, file))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise RunError(
            f"Could not download {file} from {repo}: {cause}\nCheck the name, the network and the disk, then try again."
        ) from error
