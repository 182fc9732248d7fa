"""The model: each token follows from a hash of all that is before it."""

from collections.abc import Iterable, Sequence

from vllm_overlay_patches.fakes.simulation.history import CONTEXT, Arrival, Image, Text

PLACEHOLDER, NONSENSE, _FIRST_WORD, _WORDS = 5, 99, 100, 64
STOPS = list(range(_FIRST_WORD, _FIRST_WORD + _WORDS, 6))
Picture = tuple[int, Image]
"""An image and its offset."""


def spelt(prompt: Iterable[Text | Image]) -> tuple[list[int], list[Picture]]:
    tokens: list[int] = []
    pictures = []
    for part in prompt:
        if isinstance(part, Image):
            pictures.append((len(tokens), part))
            tokens += [PLACEHOLDER] * part.length
        else:
            tokens += range(200 + part.topic, 200 + part.topic + part.length)
    return tokens, pictures


def embedded(tokens: Sequence[int], pictures: Iterable[Picture]) -> list[int]:
    values = list(tokens)
    for offset, image in pictures:
        values[offset : offset + image.length] = [
            int.from_bytes(image.name.encode(), "big") << 20
        ] * image.length
    return values


def states(values: Iterable[int], state: int) -> list[int]:
    """One after each value. The first state is the adapter's number."""
    return [state := hash((state, value)) for value in values]


def word(state: int) -> int:
    return _FIRST_WORD + (state >> 8) % _WORDS


def answers(turns: Sequence[Arrival]) -> list[list[int] | None]:
    """Returns the answers that a request gets alone, with None for an input chunk that does not fit."""
    found: list[list[int] | None] = []
    history = [turns[0].adapter]
    for turn in turns:
        values = embedded(*spelt(turn.prompt))
        if len(history) + len(values) > CONTEXT:
            found.append(None)
            continue
        history += states(values, history[-1])
        answer = [word(history[-1])]
        while len(answer) < turn.max_tokens and len(history) < CONTEXT:
            if turn.stops and answer[-1] in STOPS:
                break
            history += states(answer[-1:], history[-1])  # a turn's last token is no part of the next
            answer.append(word(history[-1]))
        found.append(answer)
    return found
