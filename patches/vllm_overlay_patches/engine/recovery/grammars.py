"""Follows a grammar's compilation, and advances a new grammar through the tokens already sent."""

from concurrent.futures import Future
from typing import Any

from vllm_overlay_patches.compat import grammars
from vllm_overlay_patches.compat.grammars import Grammar


def note_compilation(request: Any) -> None:
    """Call this before a patch replaces the compiler's future with one that may never finish."""
    if structured := request.structured_output_request:
        structured._overlay_compilation = structured._grammar


def is_compiling(request: Any) -> bool:
    return (compilation := _compilation(request)) is not None and not compilation.done()


def did_not_compile(request: Any) -> bool:
    compilation = _compilation(request)
    return compilation is not None and compilation.done() and compilation.exception() is not None


def _compilation(request: Any) -> Future[Grammar] | None:
    noted = getattr(request.structured_output_request, "_overlay_compilation", None)
    return noted if isinstance(noted, Future) else None


def resume(manager: Any, request: Any, twin: Any, sent: list[int]) -> None:
    """`twin` is the request without its output. The grammar is advanced on it, in the compiler's thread."""
    structured = request.structured_output_request
    resumed: Future[Grammar] = Future()

    def catch_up(compiled: Future[Grammar]) -> None:
        try:
            twin.structured_output_request._grammar = grammar = compiled.result()
            if not _feed(manager, twin, grammar, sent):
                raise ValueError("it rejects the text that it has allowed")
            for name, value in vars(twin.structured_output_request).items():
                if name != "_grammar":
                    setattr(structured, name, value)
        except BaseException as error:
            resumed.set_exception(error)
        else:
            resumed.set_result(grammar)

    structured._grammar = resumed
    manager.grammar_init(twin)
    twin.structured_output_request._grammar.add_done_callback(catch_up)


def _feed(manager: Any, twin: Any, grammar: Grammar, tokens: list[int]) -> bool:
    by_manager = grammars.advances_grammars(manager)
    if not by_manager and grammars.is_reasoning(manager, twin):
        if (start := grammars.answer_start(manager, twin, tokens)) is None:
            return True
        twin.structured_output_request.reasoning_ended = True
        tokens = tokens[start:]
    for token in tokens:
        if grammar.is_terminated():  # the request goes on after its stop token, as `ignore_eos` asks
            break
        twin.append_output_token_ids(token)
        accept = manager.accept_tokens if by_manager else grammar.accept_tokens
        if not accept(twin if by_manager else twin.request_id, [token]):
            return False
    return True
