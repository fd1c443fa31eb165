"""The command palette's search, by the words that a person would type."""

import re
from collections.abc import Iterator

from textual.command import DiscoveryHit, Hit, Hits, Provider

from gpuview.views.questions import QUESTIONS

# These say nothing about which question is meant.
_FILLERS = {"a", "an", "are", "did", "do", "does", "i", "is", "it", "my", "of", "the", "to"}
_OTHER_WORDS = {question.text: question.other_words for question in QUESTIONS}


def _words(text: str) -> Iterator[str]:
    return (word for word in re.findall(r"\w+", text.lower()) if word not in _FILLERS)


def _share_found(query: str, title: str) -> float:
    """Returns the share of the typed words that begin one of the command's words."""
    known = list(_words(f"{title} {_OTHER_WORDS.get(title, '')}"))
    typed = list(_words(query)) or [query.strip().lower()]
    return sum(any(each.startswith(word) for each in known) for word in typed) / len(typed)


class Commands(Provider):
    """Offers the app's commands in their own order, which has the questions first."""

    async def discover(self) -> Hits:
        for title, route, run, _ in self.app.get_system_commands(self.screen):
            yield DiscoveryHit(title, run, help=route)

    async def search(self, query: str) -> Hits:
        for title, route, run, _ in self.app.get_system_commands(self.screen):
            if (share := _share_found(query, title)) > 0.5:
                yield Hit(share, title, run, help=route)
