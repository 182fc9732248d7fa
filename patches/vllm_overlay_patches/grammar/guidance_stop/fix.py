"""With `ignore_eos` the text after the stop token is free, but vLLM feeds it to guidance all the same."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import grammar as probes
from vllm_overlay_patches.compat.scheduler import GrammarManager, Request
from vllm_overlay_patches.hook_points.grammar import CREATE_GRAMMAR, Proxy


class _EndsAtTheStop(Proxy):
    inner: Any

    def accept_tokens(self, request_id: str, tokens: list[int], *args: Any, **kwargs: Any) -> bool:
        if (stop := self.inner.ll_tokenizer.eos_token) in tokens:
            tokens = tokens[: tokens.index(stop) + 1]
        return bool(self.inner.accept_tokens(request_id, tokens, *args, **kwargs))

    def validate_tokens(self, tokens: list[int], *args: Any, **kwargs: Any) -> list[int]:
        """vLLM rejects a drafted stop token after a complete text, and its bitmask then lags by one token."""
        matcher, stop = self.inner.ll_matcher, [self.inner.ll_tokenizer.eos_token]
        if tokens[:1] == stop and matcher.is_stopped() and not (matcher.is_error() or self.is_terminated()):
            return stop
        return list(self.inner.validate_tokens(tokens, *args, **kwargs))


def end_at_the_stop(target: Target) -> None:
    probes.feeds_guidance_past_the_stop.require(target)
    CREATE_GRAMMAR.after(target, _fit_to_request)


def _fit_to_request(grammar: Any, manager: GrammarManager, request: Request) -> Proxy | None:
    """Any other request ends on its stop token, and the scheduler drops what follows."""
    has_drafts = manager.vllm_config.speculative_config is not None
    is_affected = has_drafts and hasattr(grammar, "ll_matcher") and request.sampling_params.ignore_eos
    return _EndsAtTheStop(grammar) if is_affected else None
