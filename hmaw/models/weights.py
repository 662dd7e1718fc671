"""Find an embedded model's GGUF file, downloading and converting it on first use."""

import sys
from pathlib import Path
from typing import NamedTuple

from hmaw.errors import InputError, RunError
from hmaw.files import models_dir


class Checkpoint(NamedTuple):
    repo: str
    quantisation: str
    download: str


CHECKPOINTS = {
    "local": Checkpoint("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q4_0", "3.4 GB"),
    "local/360m": Checkpoint("HuggingFaceTB/SmolLM2-360M-Instruct", "Q8_0", "0.7 GB"),
}


def is_local(name: str) -> bool:
    """Whether `name` means a model that runs in this process."""
    return name.partition("/")[0] == "local"


def identify(name: str) -> str:
    """Check a local model's name without fetching it, and return what tells its weights from any others."""
    if name in CHECKPOINTS:
        return _converted_path(CHECKPOINTS[name]).name
    place = name.removeprefix("local/")
    path = Path(place).expanduser()
    if path.suffix == ".gguf" and path.is_file():
        return f"{path.resolve()}:{path.stat().st_mtime_ns}"
    if path.suffix == ".gguf" and place.count("/") >= 2 and place[0].isalnum():
        return place
    raise InputError(
        f"No local model is named {name!r}. "
        f"Use {', '.join(CHECKPOINTS)}, local/PATH.gguf for a file that exists, or local/OWNER/REPO/FILE.gguf."
    )


def fetch(name: str) -> Path:
    """The GGUF file of the local model `name`."""
    if name in CHECKPOINTS:
        return _converted(CHECKPOINTS[name])
    place = name.removeprefix("local/")
    if (path := Path(place).expanduser()).is_file():
        return path
    owner, repo, file = place.split("/", 2)
    return _download(f"{owner}/{repo}", file)


def _converted_path(checkpoint: Checkpoint) -> Path:
    return models_dir() / f"{checkpoint.repo.partition('/')[2]}-{checkpoint.quantisation}.gguf"


def _converted(checkpoint: Checkpoint) -> Path:
    """Convert once. A second process waits at the lock, and an interrupted one leaves only a draft behind."""
    target = _converted_path(checkpoint)
    if target.exists():
        return target

    from filelock import FileLock, Timeout

    from hmaw.models import convert

    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for another process that is preparing {checkpoint.repo}.", file=sys.stderr)
        lock.acquire()
    draft = target.with_suffix(".draft")
    try:
        if not target.exists():
            print(f"First use: downloading {checkpoint.repo} ({checkpoint.download}) to convert it.", file=sys.stderr)
            files = [_download(checkpoint.repo, file) for file in convert.SOURCE_FILES]
            convert.convert(files[-1].parent, draft, checkpoint.quantisation)
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
        lock.release()
    return target


def _download(repo: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, file))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise RunError(
            f"Could not download {file} from {repo}: {cause}\nCheck the name, the network and the disk, then try again."
        ) from error
