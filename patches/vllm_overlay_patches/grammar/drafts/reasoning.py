"""Where, in a run of tokens, a request stops reasoning and its grammar takes over."""

from typing import Any


def has_reasoner(manager: Any) -> bool:
    configured = getattr(manager, "reasoner", None) or getattr(manager, "reasoner_cls", None)
    return configured is not None and not manager.enable_in_reasoning


def is_reasoning(manager: Any, request: Any) -> bool:
    if request is None or request.is_finished() or request.structured_output_request is None:
        return False
    return not manager.should_fill_bitmask(request)


def answer_start(manager: Any, request: Any, tokens: list[int]) -> int | None:
    """How many of `tokens`, which would follow the request's, are still reasoning. None if it goes on."""
    reasoner = manager._get_reasoner(request) if hasattr(manager, "_get_reasoner") else manager.reasoner
    text = request._all_token_ids  # extended in place, since a copy would cost more than the step
    length = len(text)
    try:
        for count, token in enumerate(tokens, 1):
            text.append(token)
            if reasoner.is_reasoning_end_streaming(text, [token]):
                return count
        return None
    finally:
        del text[length:]
