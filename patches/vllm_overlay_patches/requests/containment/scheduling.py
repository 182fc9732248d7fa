"""Ends the requests whose grammar has failed, and lets the rest of the step go on."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vllm_overlay import Target
from vllm_overlay.target import Function
from vllm_overlay_patches.requests import tally
from vllm_overlay_patches.requests.containment import blame
from vllm_overlay_patches.requests.containment.grammars import failed, note_failure, refused

# Each of these can rule out every token that a grammar allows.
_RESTRICTIONS = ("min_tokens", "allowed_token_ids", "bad_words", "logit_bias")


def end_failed_requests(target: Target) -> None:
    ender = _Ender(*map(target.get, ("RequestStatus", "EngineCoreOutput", "EngineCoreOutputs")))
    target.wrap("Scheduler.get_grammar_bitmask", _again_without_culprit("filling its mask"), ["self"])
    for name in ("update_draft_token_ids", "update_draft_token_ids_in_output"):
        if target.has(f"Scheduler.{name}"):
            target.wrap(f"Scheduler.{name}", _again_without_culprit("checking its drafts"), ["self"])
    target.wrap(
        "Scheduler.update_from_output", ender.around, ["self", "scheduler_output", "model_runner_output"]
    )


def _again_without_culprit(doing: str) -> Function:
    """These calls leave the other requests' grammars as they were, so they can be made again."""

    def retrying(stock: Function) -> Function:
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            while True:
                try:
                    return stock(self, *args, **kwargs)
                except BaseException as error:
                    if (request := _culprit(self, error)) is None:
                        raise
                    if request.request_id not in failed:
                        note_failure(request.request_id, doing, error)
                    # Whatever it samples now is dropped: it ends before the step's output is read.
                    request.structured_output_request = None
                    _wait_for_mask_threads(self.structured_output_manager)

        return call

    return retrying


def _culprit(scheduler: Any, error: BaseException) -> Any:
    """The request, or the grammar, that the innermost frame was working on."""
    structured = [each for each in scheduler.requests.values() if each.structured_output_request]
    for frame in blame.frames_inside_out(error):
        for request in structured:
            if frame.f_locals.get("grammar", frame) is request.structured_output_request._grammar:
                return request
        if any(frame.f_locals.get("request") is request for request in structured):
            return frame.f_locals["request"]
    return None


def _wait_for_mask_threads(manager: Any) -> None:
    """They may still be filling masks, and two threads in one matcher corrupt it."""
    if threads := getattr(manager, "executor_for_fillmask", None):
        threads.shutdown()
        manager.executor_for_fillmask = ThreadPoolExecutor(threads._max_workers)


class _Ender:
    def __init__(self, statuses: Any, output: Any, outputs: Any) -> None:
        self._error, self._output, self._outputs = statuses.FINISHED_ERROR, output, outputs
        self._error_reason = statuses.get_finished_reason(self._error)

    def around(self, stock_update: Function) -> Function:
        def update_from_output(scheduler: Any, scheduler_output: Any, model_runner_output: Any) -> Any:
            # vLLM ignores the tokens of a request that has ended meanwhile.
            ended = self._end(scheduler, scheduler.requests) if failed else []
            refused.clear()
            requests = scheduler.requests
            if scheduler_output.has_structured_output_requests:
                requests = requests.copy()  # those that finish in this step leave the original
            by_client = stock_update(scheduler, scheduler_output, model_runner_output)
            if refused or failed:
                _explain_refusals(requests)
                ended += self._end(scheduler, requests)
            for request, reason in ended:
                self._tell(by_client.setdefault(request.client_index, self._outputs()), request, reason)
            return by_client

        return update_from_output

    def _end(self, scheduler: Any, requests: dict[str, Any]) -> list[tuple[Any, str]]:
        ended = [(requests[name], reason) for name, reason in failed.items() if name in requests]
        failed.clear()
        scheduler.finish_requests([request.request_id for request, _ in ended], self._error)
        return ended

    def _tell(self, for_client: Any, request: Any, reason: str) -> None:
        name = request.request_id
        error = self._output(name, [], finish_reason=self._error_reason, stop_reason=reason)
        for_client.outputs[:] = [error, *(each for each in for_client.outputs if each.request_id != name)]


def _explain_refusals(requests: dict[str, Any]) -> None:
    """A sampled token is outside the grammar. Old releases would let the request go on without it."""
    for name in refused.intersection(requests).difference(failed):
        params, structured = requests[name].sampling_params, requests[name].structured_output_request
        if structured is None or (structured.grammar.is_terminated() and not requests[name].is_finished()):
            continue  # it writes on after its stop token, as `ignore_eos` asks
        if restrictions := [each for each in _RESTRICTIONS if getattr(params, each)]:
            failed[name] = (
                f"{blame.CLIENTS_FAULT}no token fits both the grammar and {' and '.join(restrictions)}"
            )
        else:
            failed[name] = f"{blame.SERVERS_FAULT}the grammar rejected a sampled token"
        tally.count(blame.PATCH, tally.REFUSED if restrictions else tally.CONTAINED)
