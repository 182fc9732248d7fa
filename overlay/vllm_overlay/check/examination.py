"""Measures a model's rounding noise, and then judges each pattern of traffic by it."""

import math
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from vllm_overlay.check.client import Client, Failed
from vllm_overlay.check.patterns import DEFAULT_REQUESTS, PROSE, SHORTEST_CONTEXT, Pattern, Probe, Traffic
from vllm_overlay.check.scoring import Answer, Scorer
from vllm_overlay.cli.refusal import Refusal

AGREES, DISAGREES, NOT_TESTED = "agrees", "DISAGREES", "not tested"
DEFAULT_CONCURRENCY = 8
_TOLERANCE_OVER_NOISE, _LEAST_TOLERANCE, _MOST_NOISE = 4, 0.05, 1.0
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Finding:
    pattern: str
    result: str
    requests: int = 0
    wrong: int = 0
    """This includes the requests that the server answered with an error."""
    largest_difference: float | None = None
    reason: str = ""
    """Why it was not tested, or the first error."""


class Examination:
    def __init__(
        self,
        client: Client,
        chunk_size: int | None = None,
        requests: int = DEFAULT_REQUESTS,
        concurrency: int = DEFAULT_CONCURRENCY,
        show: Callable[[str], None] = lambda _: None,
    ) -> None:
        if client.engine.max_model_len < SHORTEST_CONTEXT:
            raise Refusal(f"the check needs a model length of at least {SHORTEST_CONTEXT} tokens")
        self._client, self._concurrency, self._show = client, concurrency, show
        self._salt = uuid.uuid4().hex  # so that nothing is shared with an earlier run, or with a real client
        try:
            self._traffic = Traffic(self._words(), client.engine, chunk_size, requests)
            self._scorer = Scorer(client, self._traffic.is_plain_prefill)
            self.noise = self._measure_noise()
        except Failed as failure:
            raise Refusal(f"the server does not serve a plain completion with logprobs: {failure}") from None
        if self.noise > _MOST_NOISE:
            raise Refusal(
                f"even ordinary requests, sent alone, differ from a prefill by {self.noise:.2f} nats. "
                "Either the server is wrong throughout, or the model is too noisy for this check."
            )
        self.tolerance = max(_LEAST_TOLERANCE, _TOLERANCE_OVER_NOISE * self.noise)

    def findings(self) -> Iterator[Finding]:
        return map(self._judge, self._traffic.patterns())

    def _words(self) -> list[int]:
        """Returns token ids that are in the vocabulary, in pieces short enough for any model length."""
        pieces = (PROSE[start : start + 90] for start in range(0, len(PROSE), 90))
        choices = [self._client.complete(piece, max_tokens=1, add_special_tokens=False) for piece in pieces]
        if not all(choice.get("prompt_token_ids") for choice in choices):
            raise Refusal("the server's replies lack vLLM's token ids")
        return [token for choice in choices for token in choice["prompt_token_ids"]]

    def _measure_noise(self) -> float:
        """Returns the largest difference between a decode and a prefill, for ordinary requests sent alone."""
        self._show("measuring the model's rounding noise")
        answers = [self._ask(probe) for probe in self._traffic.for_noise()]
        if all(self._scorer.next_token(each.text, len(each.text) - 1) == 0 for each in answers):
            raise Refusal(
                "the server's logprobs are taken after sampling; the check needs a raw --logprobs-mode"
            )
        decoded = self._for_each(
            lambda each: self._scorer.differences_at(each, [*each.logprobs][1:]), answers
        )
        return max(difference for differences in decoded for difference in differences.values())

    def _judge(self, pattern: Pattern) -> Finding:
        if pattern.why_not:
            return Finding(pattern.name, NOT_TESTED, reason=pattern.why_not)
        self._show(f"{pattern.name}: sending {len(pattern.probes)} requests")
        answers = self._for_each(self._try, pattern.probes, pattern.concurrent)
        self._show(f"{pattern.name}: scoring the answers")
        outcomes = self._for_each(self._error_of, answers)
        failures = [each for each in outcomes if isinstance(each, Failed)]
        errors = [each for each in outcomes if not isinstance(each, Failed)]
        if not errors and all(each.status < 500 and "nan" not in str(each) for each in failures):
            return Finding(pattern.name, NOT_TESTED, reason=f"the server refuses it: {failures[0]}")
        wrong = len(failures) + sum(error > self.tolerance for error in errors)
        largest = max(filter(math.isfinite, errors), default=None)
        reason = str(failures[0]) if failures else ""
        return Finding(pattern.name, DISAGREES if wrong else AGREES, len(outcomes), wrong, largest, reason)

    def _ask(self, probe: Probe) -> Answer:
        return Answer.of(
            probe.prompt, self._client.complete(probe.prompt, cache_salt=self._salt, **probe.options)
        )

    def _try(self, probe: Probe) -> Answer | Failed:
        try:
            return self._ask(probe)
        except Failed as failure:
            return failure

    def _error_of(self, answer: Answer | Failed) -> float | Failed:
        try:
            return answer if isinstance(answer, Failed) else self._scorer.error_of(answer, self.tolerance)
        except Failed as failure:
            return failure

    def _for_each(
        self, work: Callable[[_Item], _Result], items: list[_Item], concurrent: bool = True
    ) -> list[_Result]:
        pool = ThreadPoolExecutor(self._concurrency if concurrent else 1)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # after an interrupt, nothing more is sent
