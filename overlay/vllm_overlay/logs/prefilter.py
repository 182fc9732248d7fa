"""Rules most phrases out of a block in one pass, where searching for each would take a pass each."""

from array import array
from collections.abc import Iterable

# What numbers, colour codes and JSON's escapes are spelt with. Without it, most lines are repeats.
_IGNORED = b"0123456789\x1b[;:?mK\\uxbB#^'"
_WORD_BYTES = 8


class Prefilter:
    """Wherever a phrase starts, it covers some aligned 8-byte words of the text, which can be looked up."""

    def __init__(self, phrases: Iterable[bytes]) -> None:
        self._outlines = {phrase: phrase.translate(None, _IGNORED) for phrase in phrases}
        self._alignments = {
            outline: [set(_words(outline[skipped:])) for skipped in range(_WORD_BYTES)]
            for outline in self._outlines.values()
        }
        self._words = {word for each in self._alignments.values() for words in each for word in words}

    def possible_in(self, data: bytes) -> set[bytes]:
        """Returns every phrase on a line of the data, even in colour or JSON, and a few that are not."""
        text = b"\n".join(set(data.translate(None, _IGNORED).split(b"\n")))
        seen = self._words.intersection(_words(text))
        return {
            phrase
            for phrase, outline in self._outlines.items()
            if any(words <= seen for words in self._alignments[outline]) and outline in text
        }


def _words(text: bytes) -> Iterable[int]:
    return array("Q", text[: len(text) - len(text) % _WORD_BYTES])
