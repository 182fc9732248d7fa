"""Ends the requests whose grammar has failed, and lets the rest of the step go on."""

from concurrent.futures import Future
from functools import partial

from vllm.v1.request import RequestStatus

from vllm_overlay import Target, attached
from vllm_overlay.shortcuts import on_error, only_if
from vllm_overlay_patches.compat.grammars import (
    HAS_UNCOMPILED,
    Grammar,
    advances_grammars,
    allows_nothing,
    uncompiled,
    wait_for_mask_threads,
)
from vllm_overlay_patches.compat.scheduler import ByClient, Request, Scheduler, put_output
from vllm_overlay_patches.requests.containment import blame
from vllm_overlay_patches.requests.containment.grammars import guard_advance
from vllm_overlay_patches.requests.containment.ledger import (
    MISHAPS,
    Ledger,
    Mishaps,
    Unusable,
    mishaps_of,
    unusable,
)
from vllm_overlay_patches.seams import failures, tally
from vllm_overlay_patches.seams.scheduler import ADD, DRAFTS, MASKS, UPDATE

# Each of these can rule out every token that a grammar allows.
_RESTRICTIONS = ("min_tokens", "allowed_token_ids", "bad_words", "logit_bias")
_ERROR = RequestStatus.FINISHED_ERROR


def end_failed_requests(target: Target) -> None:
    ADD.before(target, "hold back", _hold_back_the_uncompiled)
    MASKS.around(target, "contain", on_error(partial(_drop_the_culprit, "filling its mask")))
    DRAFTS.around(target, "contain", on_error(partial(_drop_the_culprit, "checking its drafts")))
    UPDATE.before(target, "end failed", _end_the_failed)
    UPDATE.after(target, "contain", _report_mishaps)
    if advances_grammars(target.get("StructuredOutputManager")):
        UPDATE.before(target, "guard", guard_advance)


def _hold_back_the_uncompiled(scheduler: Scheduler, request: Request) -> None:
    """After a failure the grammar stays pending, so the request waits, unscheduled, until it is ended."""
    ledger = attached(scheduler.structured_output_manager, Ledger)
    if not ledger.reader and UPDATE.is_sure_for(scheduler):
        ledger.reader = _report_mishaps
    compiling = getattr(getattr(request, "structured_output_request", None), "_grammar", None)
    if not (ledger.reader and isinstance(compiling, Future)) or uncompiled(scheduler) is not None:
        return
    compiled: Future[Grammar] = Future()

    def pass_on(request_id: str, done: Future[Grammar]) -> None:
        if (error := done.exception()) is None:
            compiled.set_result(done.result())
        elif failures.is_survivable(error):
            refusal = Unusable(error)
            refusal.__cause__ = error
            ledger.note(request_id, "compiling its grammar", refusal)
        else:
            compiled.set_exception(error)

    compiling.add_done_callback(partial(pass_on, request.request_id))
    request.structured_output_request._grammar = compiled


def _drop_the_culprit(doing: str, error: BaseException, scheduler: Scheduler) -> bool:
    """These calls leave the other requests' grammars as they were, so they can be made again."""
    manager = scheduler.structured_output_manager
    ledger, request = attached(manager, Ledger), _culprit(scheduler, error)
    if request is None or not (ledger.reader and failures.is_survivable(error)):
        return False
    if request.request_id not in ledger.failed:
        ledger.note(request.request_id, doing, error)
    # Whatever it samples now is dropped: it ends before the step's output is read.
    request.structured_output_request = None
    wait_for_mask_threads(manager)
    return True


def _culprit(scheduler: Scheduler, error: BaseException) -> Request | None:
    """The request, or the grammar, that the innermost frame was working on."""
    structured = [each for each in scheduler.requests.values() if each.structured_output_request]
    for frame in failures.frames_inside_out(error):
        grammar, request = (frame.f_locals.get(name, frame) for name in ("grammar", "request"))
        named = [each for each in structured if each.structured_output_request._grammar is grammar]
        for each in named or (each for each in structured if each is request):
            return each
    return None


@only_if(
    "(ledger := scheduler.structured_output_manager._overlay_ledger).failed"
    f" or not ledger.reader or {HAS_UNCOMPILED}"
)
def _end_the_failed(scheduler: Scheduler) -> None:
    """vLLM ignores the tokens of a request that has ended meanwhile."""
    ledger = attached(scheduler.structured_output_manager, Ledger)
    ledger.reader = _report_mishaps
    if ledger.failed or uncompiled(scheduler):
        mishaps = mishaps_of(scheduler)
        mishaps.ended = _end(scheduler, ledger, scheduler.requests)
        mishaps.compile_errors = _compile_errors(scheduler)


@only_if(f"hasattr(scheduler, {MISHAPS!r})")
def _report_mishaps(by_client: ByClient, scheduler: Scheduler) -> None:
    if (mishaps := vars(scheduler).pop(MISHAPS, None)) is None:
        return
    ledger = attached(scheduler.structured_output_manager, Ledger)
    _explain_refusals(scheduler, ledger, mishaps)
    for request, reason in mishaps.ended + _end(scheduler, ledger, scheduler.requests | mishaps.requests):
        ending = {"finish_reason": RequestStatus.get_finished_reason(_ERROR), "stop_reason": reason}
        put_output(by_client, request.client_index, request.request_id, **ending)
    _explain_errors(scheduler, by_client, mishaps.compile_errors)


def _end(scheduler: Scheduler, ledger: Ledger, requests: dict[str, Request]) -> list[tuple[Request, str]]:
    reasons = {name: ledger.failed.pop(name) for name in list(ledger.failed)}
    ended = [(requests[name], reason) for name, reason in reasons.items() if name in requests]
    if ended:
        scheduler.finish_requests([request.request_id for request, _ in ended], _ERROR)
    for _, reason in ended:
        outcome = tally.REFUSED if reason.startswith(failures.CLIENTS_FAULT) else tally.CONTAINED
        tally.count(blame.PATCH, outcome, scheduler)
    return ended


def _compile_errors(scheduler: Scheduler) -> dict[str, BaseException]:
    requests = filter(None, map(scheduler.requests.get, uncompiled(scheduler) or ()))
    return {request.request_id: request.structured_output_request.grammar for request in requests}


def _explain_errors(scheduler: Scheduler, by_client: ByClient, errors: dict[str, BaseException]) -> None:
    """Where an output cannot carry an error, vLLM's reply would be a bare 500."""
    for output in (each for for_client in by_client.values() for each in for_client.outputs):
        if output.request_id in errors and not hasattr(output, "error"):
            reason = {failures.REASON_HEADER: unusable(errors[output.request_id])}
            output.trace_headers = {**(output.trace_headers or {}), **reason}
            tally.count(blame.PATCH, tally.REFUSED, scheduler)


def _explain_refusals(scheduler: Scheduler, ledger: Ledger, mishaps: Mishaps) -> None:
    """A sampled token is outside the grammar. Old releases would let the request go on without it."""
    for name in mishaps.requests.keys() - ledger.failed.keys():
        request = mishaps.requests[name]
        params, structured = request.sampling_params, request.structured_output_request
        if structured is None or (structured.grammar.is_terminated() and not request.is_finished()):
            continue  # it writes on after its stop token, as `ignore_eos` asks
        if restrictions := " and ".join(each for each in _RESTRICTIONS if getattr(params, each)):
            ledger.failed[name] = f"{failures.CLIENTS_FAULT}no token fits both the grammar and {restrictions}"
        elif allows_nothing(scheduler.structured_output_manager, structured.grammar):
            ledger.failed[name] = f"{failures.CLIENTS_FAULT}the grammar has no way to go on, and none to end"
        else:
            ledger.failed[name] = f"{failures.SERVERS_FAULT}the grammar rejected a sampled token"
