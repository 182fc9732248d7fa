"""Ends the requests whose grammar has failed, and lets the rest of the step go on."""

from concurrent.futures import Future
from functools import partial

from vllm.v1.request import RequestStatus

from vllm_overlay import Proceed, Target, attached, noting
from vllm_overlay_patches.common import counters, failures
from vllm_overlay_patches.compat.grammars import Grammar, allows_nothing, uncompiled, wait_for_mask_threads
from vllm_overlay_patches.compat.scheduler import ByClient, Request, Scheduler, put_output
from vllm_overlay_patches.hook_points.scheduler import (
    ADD_REQUEST,
    DRAFT_TOKENS,
    GRAMMAR_BITMASK,
    UPDATE_FROM_OUTPUT,
)
from vllm_overlay_patches.requests.containment import blame
from vllm_overlay_patches.requests.containment.failed_requests import (
    FailedRequests,
    StepFailures,
    Unusable,
    current_step,
    unusable,
)

# Each of these can rule out every token that a grammar allows.
_RESTRICTIONS = ("min_tokens", "allowed_token_ids", "bad_words", "logit_bias")
_ERROR = RequestStatus.FINISHED_ERROR


def end_failed_requests(target: Target) -> None:
    ADD_REQUEST.before(target, _hold_back_the_uncompiled)
    GRAMMAR_BITMASK.around(target, partial(_retry_without_the_culprit, "filling its mask"))
    DRAFT_TOKENS.around(target, partial(_retry_without_the_culprit, "checking its drafts"))
    UPDATE_FROM_OUTPUT.around(target, _collect_failures)
    UPDATE_FROM_OUTPUT.before(target, _end_the_failed)
    UPDATE_FROM_OUTPUT.after(target, _report_failures)


def _hold_back_the_uncompiled(scheduler: Scheduler, request: Request) -> None:
    """After a failure the grammar stays pending, so the request waits, unscheduled, until it is ended."""
    failed = attached(scheduler.structured_output_manager, FailedRequests)
    failed.will_be_ended = failed.will_be_ended or UPDATE_FROM_OUTPUT.is_not_overridden_in(scheduler)
    compiling = getattr(getattr(request, "structured_output_request", None), "_grammar", None)
    if not (failed.will_be_ended and isinstance(compiling, Future)) or uncompiled(scheduler) is not None:
        return
    compiled: Future[Grammar] = Future()

    def pass_on(request_id: str, done: Future[Grammar]) -> None:
        if (error := done.exception()) is None:
            compiled.set_result(done.result())
        elif failures.is_survivable(error):
            refusal = Unusable(error)
            refusal.__cause__ = error
            failed.add(request_id, "compiling its grammar", refusal)
        else:
            compiled.set_exception(error)

    compiling.add_done_callback(partial(pass_on, request.request_id))
    request.structured_output_request._grammar = compiled


def _retry_without_the_culprit(doing: str, proceed: Proceed[object], scheduler: Scheduler) -> object:
    """These calls leave the other requests' grammars as they were, so they can be repeated."""
    while True:
        try:
            return proceed()
        except BaseException as error:
            if not _drop_the_culprit(doing, error, scheduler):
                raise


def _drop_the_culprit(doing: str, error: BaseException, scheduler: Scheduler) -> bool:
    manager = scheduler.structured_output_manager
    failed, request = attached(manager, FailedRequests), _culprit(scheduler, error)
    if request is None or not (failed.will_be_ended and failures.is_survivable(error)):
        return False
    if request.request_id not in failed.reasons:
        failed.add(request.request_id, doing, error)
    # Whatever it samples now is dropped: it ends before the step's output is read.
    request.structured_output_request = None
    wait_for_mask_threads(manager)
    return True


def _culprit(scheduler: Scheduler, error: BaseException) -> Request | None:
    """Returns the request that the innermost frame was working on, directly or through its grammar."""
    structured = [each for each in scheduler.requests.values() if each.structured_output_request]
    for frame in failures.frames_inside_out(error):
        grammar, request = (frame.f_locals.get(name, frame) for name in ("grammar", "request"))
        named = [each for each in structured if each.structured_output_request._grammar is grammar]
        for each in named or (each for each in structured if each is request):
            return each
    return None


def _collect_failures(proceed: Proceed[ByClient], scheduler: Scheduler) -> ByClient:
    return noting(current_step, StepFailures(scheduler.requests.copy()), proceed)


def _end_the_failed(scheduler: Scheduler) -> None:
    """vLLM ignores the tokens of a request that has been finished since it was scheduled."""
    failed = attached(scheduler.structured_output_manager, FailedRequests)
    failed.will_be_ended = True
    if (failed.reasons or uncompiled(scheduler)) and (step := current_step.get()):
        step.ended = _end(scheduler, failed, scheduler.requests)
        step.compile_errors = _compile_errors(scheduler)


def _report_failures(by_client: ByClient, scheduler: Scheduler) -> None:
    step = current_step.get()
    if step is None or not (step.ended or step.rejected or step.compile_errors):
        return
    failed = attached(scheduler.structured_output_manager, FailedRequests)
    _explain_refusals(scheduler, failed, step)
    for request, reason in step.ended + _end(scheduler, failed, scheduler.requests | step.rejected):
        ending = {"finish_reason": RequestStatus.get_finished_reason(_ERROR), "stop_reason": reason}
        put_output(by_client, request.client_index, request.request_id, **ending)
    _explain_errors(scheduler, by_client, step.compile_errors)


def _end(
    scheduler: Scheduler, failed: FailedRequests, requests: dict[str, Request]
) -> list[tuple[Request, str]]:
    reasons = {request_id: failed.reasons.pop(request_id) for request_id in list(failed.reasons)}
    ended = [
        (requests[request_id], reason) for request_id, reason in reasons.items() if request_id in requests
    ]
    if ended:
        scheduler.finish_requests([request.request_id for request, _ in ended], _ERROR)
    for _, reason in ended:
        outcome = counters.REFUSED if reason.startswith(failures.CLIENTS_FAULT) else counters.CONTAINED
        counters.count(blame.PATCH, outcome, scheduler)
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
            counters.count(blame.PATCH, counters.REFUSED, scheduler)


def _explain_refusals(scheduler: Scheduler, failed: FailedRequests, step: StepFailures) -> None:
    """A sampled token is outside the grammar. Old releases would let the request go on without it."""
    for request_id in step.rejected.keys() - failed.reasons.keys():
        request = step.rejected[request_id]
        params, structured = request.sampling_params, request.structured_output_request
        if structured is None or (structured.grammar.is_terminated() and not request.is_finished()):
            continue  # the request goes on after its stop token, as `ignore_eos` asks
        if restrictions := " and ".join(each for each in _RESTRICTIONS if getattr(params, each)):
            failed.reasons[request_id] = (
                f"{failures.CLIENTS_FAULT}no token fits both the grammar and {restrictions}"
            )
        elif allows_nothing(scheduler.structured_output_manager, structured.grammar):
            failed.reasons[request_id] = (
                f"{failures.CLIENTS_FAULT}the grammar has no way to go on, and none to end"
            )
        else:
            failed.reasons[request_id] = f"{failures.SERVERS_FAULT}the grammar rejected a sampled token"
