"""One commit's files in a folder of their own, and the tools with which agents work on them."""

import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hmaw._util.text import clip
from hmaw.errors import InputError
from hmaw.evals.benchmarks.support.git import UNCONFIGURED, GitError, git

PAGE_LINES, MAX_MATCHES = 200, 50


class Checkout:
    """The history, which holds the later fix, is kept outside `root`, where no tool and no test can read it."""

    def __init__(self, scratch: Path, commit: str) -> None:
        self.root, self._commit, self._lock = scratch / "files", commit, threading.Lock()
        self._environment = UNCONFIGURED | {"GIT_DIR": str(scratch / "git"), "GIT_WORK_TREE": str(self.root)}

    def read_file(self, path: str, start: int = 1) -> str:
        """Read a file of the repository from line `start`, or list a folder. The top folder is "."."""
        if (place := self._inside(path)).is_dir():
            return "\n".join(sorted(entry.name + "/" * entry.is_dir() for entry in place.iterdir()))
        lines, first = self._text(path).splitlines(), max(start, 1)
        page = [f"{number}: {line}" for number, line in enumerate(lines[first - 1 :][:PAGE_LINES], first)]
        return "\n".join([*page, f"({len(lines)} lines in all)"])

    def search(self, text: str, path: str = ".") -> str:
        """Find the lines that hold exactly this text, in the repository's files under `path`."""
        try:
            found = self._git("grep", "--untracked", "-nIF", "-e", text, "--", self._inside(path)).splitlines()
        except GitError:
            return "No line holds that text."
        more = [f"({len(found) - MAX_MATCHES} more)"] if len(found) > MAX_MATCHES else []
        return "\n".join([*(clip(line, 200) for line in found[:MAX_MATCHES]), *more])

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace the text `old`, which must occur once in the file, with `new`. An empty `old` creates a file."""
        with self._lock:
            place = self._inside(path)
            text = self._text(path) if old or place.exists() else ""
            if text.count(old) != 1:
                raise ValueError(f"{path} holds that text {text.count(old)} times" if old else f"{path} exists already")
            content = text.replace(old, new).encode()
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(content)
        return f"Saved {path}."

    def diff(self) -> str:
        """The changes so far, as a patch."""
        with self._lock:
            self._git("add", "--all", "--force")
            return self._git("diff", "--cached", "--binary", "--no-renames", self._commit)

    def apply(self, patch: str, *, sparing: Iterable[str] = ()) -> None:
        """Apply `patch` to all but the files that match `sparing`. Git refuses one that reaches outside `root`."""
        words = ["apply", *(f"--exclude={pattern}" for pattern in sparing)]
        with suppress(GitError):
            self._git(*words, stdin=patch)
            return
        self._git(*words, "--recount", "-C1", "--ignore-whitespace", stdin=patch)  # Models miscount lines.

    def paths_in(self, patch: str) -> list[str]:
        return [line.split("\t", 2)[2] for line in self._git("apply", "--numstat", "-z", stdin=patch).split("\0")[:-1]]

    def _inside(self, path: str) -> Path:
        place = (self.root / path).resolve()
        if not place.is_relative_to(self.root) or ".git" in place.relative_to(self.root).as_posix().lower().split("/"):
            raise ValueError(f"{path} is not in the repository")
        return place

    def _text(self, path: str) -> str:
        if not (place := self._inside(path)).is_file():
            raise ValueError(f"there is no file {path}")
        return place.read_bytes().decode()

    def _git(self, *words: str | Path, stdin: str = "") -> str:
        return git(*words, cwd=self.root, stdin=stdin, environment=self._environment)


@contextmanager
def checked_out(repository: Path, commit: str) -> Iterator[Checkout]:
    """A temporary checkout. `repository`, which may be bare, is only read."""
    objects = (repository / ".git" if (repository / ".git").is_dir() else repository).resolve() / "objects"
    with tempfile.TemporaryDirectory(prefix="hmaw-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        checkout = Checkout(scratch, commit)
        checkout.root.mkdir()
        checkout.root.chmod(0o755)
        git("init", "--quiet", "--bare", "--template=", "git", cwd=scratch, environment=UNCONFIGURED)
        (scratch / "git/objects/info/alternates").write_bytes(bytes(objects))
        try:
            checkout._git("read-tree", "--reset", "-u", commit)
        except GitError as error:
            raise InputError(f"{repository} is not a git repository with the commit {commit}. Fetch it.") from error
        yield checkout
