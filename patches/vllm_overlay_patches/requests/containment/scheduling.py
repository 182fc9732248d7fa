"""Ends the requests whose grammar has failed, and lets the rest of the step go on."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from vllm_overlay import Target
from vllm_overlay.target import Function
from vllm_overlay_patches.requests import tally
from vllm_overlay_patches.requests.containment import blame
from vllm_overlay_patches.requests.containment.ledger import (
    Ledger,
    Unusable,
    ledger_of,
    open_ledgers,
    unusable,
)

# Each of these can rule out every token that a grammar allows.
_RESTRICTIONS = ("min_tokens", "allowed_token_ids", "bad_words", "logit_bias")
# Where a scheduler has this, it ends a request whose grammar did not compile by itself.
_UNCOMPILED = "grammar_compile_error_reqs"


def end_failed_requests(target: Target) -> None:
    ender = _Ender(target)
    target.wrap("Scheduler.add_request", ender.holding_back_the_uncompiled, ["self", "request"])
    target.wrap("Scheduler.get_grammar_bitmask", ender.again_without_culprit("filling its mask"), ["self"])
    for name in ("update_draft_token_ids", "update_draft_token_ids_in_output"):
        if target.has(f"Scheduler.{name}"):
            target.wrap(f"Scheduler.{name}", ender.again_without_culprit("checking its drafts"), ["self"])
    target.wrap(
        "Scheduler.update_from_output", ender.around, ["self", "scheduler_output", "model_runner_output"]
    )
    target.watch_subclasses("Scheduler")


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


def _only_if_it_succeeds(compiling: Future[Any], ledger: Ledger, request_id: str) -> Future[Any]:
    """After a failure it stays pending, so the request waits, unscheduled, until it is ended."""
    compiled: Future[Any] = Future()

    def pass_on(_: object) -> None:
        if (error := compiling.exception()) is None:
            compiled.set_result(compiling.result())
        elif blame.is_one_requests(error):
            refusal = Unusable(error)
            refusal.__cause__ = error
            ledger.note(request_id, "compiling its grammar", refusal)
        else:
            compiled.set_exception(error)

    compiling.add_done_callback(pass_on)
    return compiled


class _Ender:
    def __init__(self, target: Target) -> None:
        self._scheduler, statuses = target.get("Scheduler"), target.get("RequestStatus")
        self._output, self._outputs = target.get("EngineCoreOutput"), target.get("EngineCoreOutputs")
        self._error = statuses.FINISHED_ERROR
        self._error_reason = statuses.get_finished_reason(self._error)

    def _will_run_for(self, scheduler: Any) -> bool:
        """A subclass's own `update_from_output` is trusted once it has been seen to pass the call on."""
        own = getattr(scheduler.update_from_output, "__func__", None)
        return ledger_of(scheduler).is_read or own is self._scheduler.update_from_output

    def holding_back_the_uncompiled(self, stock_add: Function) -> Function:
        def add_request(scheduler: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            structured = getattr(request, "structured_output_request", None)
            compiling = getattr(structured, "_grammar", None)
            if (
                structured
                and not hasattr(scheduler, _UNCOMPILED)
                and isinstance(compiling, Future)
                and self._will_run_for(scheduler)
            ):
                structured._grammar = _only_if_it_succeeds(
                    compiling, ledger_of(scheduler), request.request_id
                )
            return stock_add(scheduler, request, *args, **kwargs)

        return add_request

    def again_without_culprit(self, doing: str) -> Function:
        """These calls leave the other requests' grammars as they were, so they can be made again."""

        def retrying(stock: Function) -> Function:
            def call(scheduler: Any, *args: Any, **kwargs: Any) -> Any:
                if not self._will_run_for(scheduler):
                    return stock(scheduler, *args, **kwargs)
                ledger = ledger_of(scheduler)
                ledger.requests = scheduler.requests
                open_ledgers.append(ledger)
                try:
                    while True:
                        try:
                            return stock(scheduler, *args, **kwargs)
                        except BaseException as error:
                            request = _culprit(scheduler, error)
                            if request is None or not blame.is_one_requests(error):
                                raise
                            if request.request_id not in ledger.failed:
                                ledger.note(request.request_id, doing, error)
                            # Whatever it samples now is dropped: it ends before the step's output is read.
                            request.structured_output_request = None
                            _wait_for_mask_threads(scheduler.structured_output_manager)
                finally:
                    open_ledgers.remove(ledger)

            return call

        return retrying

    def around(self, stock_update: Function) -> Function:
        def update_from_output(scheduler: Any, scheduler_output: Any, model_runner_output: Any) -> Any:
            ledger, requests = ledger_of(scheduler), scheduler.requests
            ledger.is_read = True
            # vLLM ignores the tokens of a request that has ended meanwhile.
            ended = self._end(scheduler, requests) if ledger.failed else []
            ledger.refused.clear()
            uncompiled = _compile_errors(scheduler) if getattr(scheduler, _UNCOMPILED, None) else {}
            if getattr(scheduler_output, "has_structured_output_requests", True):
                requests = requests.copy()  # those that finish in this step leave the original
            ledger.requests = requests
            open_ledgers.append(ledger)
            try:
                by_client = stock_update(scheduler, scheduler_output, model_runner_output)
            finally:
                open_ledgers.remove(ledger)
                ledger.requests = {}  # or an idle engine would keep its last requests
            if ledger.refused or ledger.failed:
                _explain_refusals(ledger, requests)
                ended += self._end(scheduler, requests)
            for request, reason in ended:
                self._tell(by_client.setdefault(request.client_index, self._outputs()), request, reason)
            if uncompiled:
                _explain_compile_errors(by_client, uncompiled)
            return by_client

        return update_from_output

    def _end(self, scheduler: Any, requests: dict[str, Any]) -> list[tuple[Any, str]]:
        failed = ledger_of(scheduler).failed
        reasons = {name: failed.pop(name) for name in list(failed)}
        ended = [(requests[name], reason) for name, reason in reasons.items() if name in requests]
        scheduler.finish_requests([request.request_id for request, _ in ended], self._error)
        return ended

    def _tell(self, for_client: Any, request: Any, reason: str) -> None:
        name = request.request_id
        error = self._output(name, [], finish_reason=self._error_reason, stop_reason=reason)
        # No other output may move, since a batch's logprobs can be matched to its outputs by position.
        outputs = for_client.outputs
        place = next((index for index, each in enumerate(outputs) if each.request_id == name), len(outputs))
        if place == len(outputs) and (packed := getattr(for_client, "packed_logprobs", None)) is not None:
            packed.cu_num_generated_tokens.append(len(packed.logprobs))
        outputs[place : place + 1] = [error]


def _compile_errors(scheduler: Any) -> dict[str, BaseException]:
    requests = filter(None, map(scheduler.requests.get, getattr(scheduler, _UNCOMPILED)))
    return {request.request_id: request.structured_output_request.grammar for request in requests}


def _explain_compile_errors(by_client: dict[int, Any], errors: dict[str, BaseException]) -> None:
    """Where an output cannot carry an error, vLLM's reply would be a bare 500."""
    for output in (each for for_client in by_client.values() for each in for_client.outputs):
        if output.request_id in errors and not hasattr(output, "error"):
            reason = {blame.REASON_HEADER: unusable(errors[output.request_id])}
            output.trace_headers = {**(output.trace_headers or {}), **reason}
            tally.count(blame.PATCH, tally.REFUSED)


def _explain_refusals(ledger: Ledger, requests: dict[str, Any]) -> None:
    """A sampled token is outside the grammar. Old releases would let the request go on without it."""
    failed = ledger.failed
    for name in ledger.refused.intersection(requests).difference(failed):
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
