"""Git, on repositories that may not be trusted."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from hmaw._util.files import cache_dir
from hmaw.errors import InputError

GITHUB = "https://github.com"
# With no configuration, a repository's attributes have no filter or driver to name, so its files run nothing.
UNCONFIGURED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_LITERAL_PATHSPECS": "1"}


class GitError(Exception):
    """Git refused. The message is its own."""


def git(*words: str | Path, cwd: Path, stdin: str = "", environment: Mapping[str, str] = {}) -> str:
    if not shutil.which("git"):
        raise InputError("This benchmark needs git. Install it, as with: apt-get install git")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_DIR", "GIT_INDEX"))}
    done = subprocess.run(
        ["git", *words],
        cwd=cwd,
        input=stdin.encode(errors="replace"),
        env={**inherited, "GIT_TERMINAL_PROMPT": "0", **environment},
        capture_output=True,
        umask=0o022,  # The sandbox may read these files as another user.
        check=False,
    )
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip())
    return done.stdout.decode(errors="replace")


def cloned(repo: str, remedy: str, *, only: str | None = None) -> Path:
    """A repository on GitHub, fetched once: its history and no files, or the latest files of `only` one folder."""
    from filelock import FileLock

    folder = cache_dir() / "repositories" / repo.replace("/", "__")
    draft = folder.with_name(f"{folder.name}.partial")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            how = ["--depth=1", "--filter=blob:none", "--sparse"] if only else ["--bare"]
            try:
                git("clone", "--quiet", *how, f"{GITHUB}/{repo}.git", draft, cwd=folder.parent)
                if only:
                    git("sparse-checkout", "set", only, cwd=draft)
            except GitError as error:
                reason = str(error).partition("\n")[0].rstrip(".")
                raise InputError(f"Cannot fetch {repo} ({reason}).\n{remedy}") from error
            draft.rename(folder)
    return folder
