"""Pages that an agent can search, by BM25, and read."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hmaw._util.decoding import read_text
from hmaw._util.text import clip
from hmaw.errors import InputError
from hmaw.evals.data.readers import SIZE_LIMIT, read_records

HITS = 5
OPENING, PAGE = 160, 6000  # The most characters of a page that a search shows, and that reading it does.


class Corpus:
    """`search` and `page` are tools. The index is built by the first search."""

    def __init__(self, pages: Mapping[str, str]) -> None:
        self.pages = dict(pages)
        self._titles = list(pages)
        self._by_folded_title = {title.casefold(): title for title in pages}
        self._index: Any = None
        self._lock = threading.Lock()

    def search(self, query: str) -> str:
        """Find the pages that best match some words. Gives each one's title and opening."""
        lines = [f"{title}: {' '.join(self.pages[title][:OPENING].split())}" for title in self._best(query)]
        return "\n".join(lines) or "No page has these words."

    def page(self, title: str) -> str:
        """Read the page with this title."""
        if found := title if title in self.pages else self._by_folded_title.get(title.strip().casefold()):
            return clip(self.pages[found], PAGE)
        return f"No page has this title. The nearest are: {'; '.join(self._best(title)) or 'none'}."

    def _best(self, query: str) -> list[str]:
        with self._lock:
            import bm25s

            def words(texts: list[str]) -> list[list[str]]:
                return bm25s.tokenize(texts, return_ids=False, show_progress=False)

            if self._index is None:
                index = bm25s.BM25()
                index.index(words([f"{title} {text}" for title, text in self.pages.items()]), show_progress=False)
                self._index = index
        if not (wanted := words([query])[0]):
            return []
        scores = self._index.get_scores(wanted)
        return [self._titles[place] for place in (-scores).argsort(kind="stable")[:HITS] if scores[place] > 0]


def read_pages(path: Path) -> dict[str, str]:
    """A folder's text and Markdown files, or a table with a `title` and a `text` or `sentences`, by title."""
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*")) if file.suffix in (".md", ".txt") and file.is_file()]
        if not files:
            raise InputError(f"{path} holds no .txt or .md file to search.")
        return {file.relative_to(path).as_posix(): read_text(file, SIZE_LIMIT) for file in files}
    pages: dict[str, str] = {}
    for number, record in enumerate(read_records(path), 1):
        fields = {name.lower(): value for name, value in record.items()}
        title, text = fields.get("title"), fields.get("text", fields.get("sentences"))
        if not title or not isinstance(text, str | list):
            raise InputError(f"Row {number} of {path} needs a title, and a text or sentences.")
        pages[str(title)] = f"{pages.get(str(title), '')}\n{''.join(map(str, text))}".strip()
    return pages
