"""Has a server score a text again, in a plain prefill with no drafts and no cached prefix.

There are two ways. Prompt logprobs score a whole text at once, but take memory for every position, and are
among the things that can be wrong. The logprob of a forced next token takes a prefill for each position.
"""

import math
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from vllm_overlay.check.client import Client, Failed
from vllm_overlay.cli.refusal import Refusal

_LONGEST_SCORED_AT_ONCE = 100
_TRIES = 3
"""A request is retried, since stock vLLM can mix up the allowed tokens of two requests in a batch."""


@dataclass(frozen=True)
class Answer:
    text: list[int]
    """The prompt and what was generated."""
    logprobs: dict[int, float]
    """The logprobs as they were served, by position in the text."""
    has_prompt_logprobs: bool = False

    @classmethod
    def of(cls, prompt: list[int], choice: dict[str, Any]) -> "Answer":
        try:
            served = dict(enumerate(choice["logprobs"]["token_logprobs"], len(prompt)))
            of_prompt = _prompt_logprobs(prompt, choice)
            return cls([*prompt, *choice["token_ids"]], of_prompt | served, bool(of_prompt))
        except (LookupError, TypeError):
            raise Refusal("the server's replies lack vLLM's token ids or logprobs") from None


def _prompt_logprobs(prompt: list[int], choice: dict[str, Any]) -> dict[int, float]:
    rows = enumerate(choice.get("prompt_logprobs") or ())
    return {position: row[str(prompt[position])]["logprob"] for position, row in rows if row}


def _difference(one: float | None, other: float | None) -> float:
    """A logprob that is NaN reaches us as NaN or as null."""
    return math.inf if one is None or other is None or math.isnan(one - other) else abs(one - other)


class Scorer:
    def __init__(self, client: Client, is_plain_prefill: Callable[[int], bool] = lambda _: True) -> None:
        self._client, self._is_plain_prefill = client, is_plain_prefill

    def next_token(self, text: list[int], position: int) -> float:
        for _ in range(_TRIES):
            choice = self._prefill(text[:position], logprobs=0, allowed_token_ids=[text[position]])
            if (answer := Answer.of(text[:position], choice)).text == text[: position + 1]:
                return answer.logprobs[position]
        raise Failed(200, "it generates a token that allowed_token_ids does not allow")

    def differences_at(self, answer: Answer, positions: Iterable[int]) -> dict[int, float]:
        return {at: _difference(answer.logprobs[at], self.next_token(answer.text, at)) for at in positions}

    def error_of(self, answer: Answer, tolerance: float) -> float:
        """Returns the mean of the two largest differences, since a wrong state affects several tokens."""
        plain = [*filter(self._is_plain_prefill, answer.logprobs)] or [*answer.logprobs]
        if not (whole := self._whole(answer)):
            spread = {*plain[:2], *plain[len(plain) // 2 :][:1], *plain[-1:]}
            return _two_largest(self.differences_at(answer, spread))
        found = {at: _difference(logprob, whole.get(at)) for at, logprob in answer.logprobs.items()}
        if _two_largest(found) <= tolerance:
            return _two_largest(found)
        # The prompt logprobs may be what is wrong, so the other way is asked too.
        confirmed = self.differences_at(answer, {*sorted(plain, key=found.__getitem__)[-2:], *plain[-1:]})
        if all(abs(difference - found[at]) <= tolerance for at, difference in confirmed.items()):
            return _two_largest(found | confirmed)
        return _two_largest(confirmed)

    def _whole(self, answer: Answer) -> dict[int, float]:
        """Returns nothing if prompt logprobs cannot judge this answer."""
        if len(answer.text) > _LONGEST_SCORED_AT_ONCE or answer.has_prompt_logprobs:
            return {}
        try:
            return _prompt_logprobs(answer.text, self._prefill(answer.text, prompt_logprobs=0))
        except Failed:  # some configurations refuse them
            return {}

    def _prefill(self, prompt: list[int], **options: object) -> dict[str, Any]:
        return self._client.complete(prompt, max_tokens=1, cache_salt=uuid.uuid4().hex, **options)


def _two_largest(differences: dict[int, float]) -> float:
    return fmean(sorted(differences.values())[-2:])
