"""The guards around XgrammarGrammar's methods.

They run several times a step for every request, where one more Python call each would cost the
scheduler 4%. So the ordinary case goes straight to the matcher, if that is all stock would do.
"""

from typing import Any

from vllm_overlay.target import Function
from vllm_overlay_patches.grammar.termination.stop_tokens import stop_tokens, through_first_stop

_EVERY_TOKEN_ALLOWED = -1
_NAMES_IN_STOCK_METHODS = {
    *("matcher", "accept_token", "is_terminated", "fill_next_token_bitmask"),
    *("_is_terminated", "num_processed_tokens", "logger", "error"),
}


def only_drives_the_matcher(method: Function) -> bool:
    """False if a vendor or another patch has given the method more to do."""
    code = getattr(method, "__code__", None)
    return code is not None and not code.co_freevars and set(code.co_names) <= _NAMES_IN_STOCK_METHODS


def accept_all_or_none(stock_accept: Function) -> Function:
    may_bypass_stock = only_drives_the_matcher(stock_accept)

    def accept_tokens(self: Any, request_id: str, tokens: list[int]) -> Any:
        if self._is_terminated:
            return self._overlay_tolerates_more
        before = self.num_processed_tokens
        if may_bypass_stock and (self._overlay_stop_tokens or stop_tokens(self)).isdisjoint(tokens):
            for token in tokens:
                if not self.matcher.accept_token(token):
                    break
                self.num_processed_tokens += 1
            else:
                return True
            _roll_back_to(self, before)  # stock tries again, and reports the refusal
        if stock_accept(self, request_id, through_first_stop(self, tokens)):
            return True
        _roll_back_to(self, before)
        return False

    return accept_tokens


def validate_through_stop(stock_validate: Function) -> Function:
    def validate_tokens(self: Any, tokens: list[int]) -> Any:
        if self._is_terminated:
            return []
        if (self._overlay_stop_tokens or stop_tokens(self)).isdisjoint(tokens):
            return stock_validate(self, tokens)
        return stock_validate(self, through_first_stop(self, tokens))

    return validate_tokens


def fill_unless_finished(stock_fill: Function) -> Function:
    may_bypass_stock = only_drives_the_matcher(stock_fill)

    def fill_bitmask(self: Any, bitmask: Any, idx: int) -> None:
        if self._is_terminated:
            bitmask[idx].fill_(_EVERY_TOKEN_ALLOWED)  # what vLLM's manager writes for a finished grammar
        elif may_bypass_stock:
            self.matcher.fill_next_token_bitmask(bitmask, idx)
        else:
            stock_fill(self, bitmask, idx)

    return fill_bitmask


def reset_termination(stock_reset: Function) -> Function:
    def reset(self: Any) -> None:
        stock_reset(self)
        self._is_terminated = self.matcher.is_terminated()

    return reset


def _roll_back_to(grammar: Any, token_count: int) -> None:
    if grammar.num_processed_tokens > token_count:
        grammar.rollback(grammar.num_processed_tokens - token_count)
