"""Breaks one request at each stage of its life, beside another that must get its answer."""

from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder
from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

from vllm_overlay import Cases, Fault, describe
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, front_end
from vllm_overlay_patches.fakes.answers import ANSWER, a_valid_answer, asking_for
from vllm_overlay_patches.fakes.engine import ScriptedEngine, admit
from vllm_overlay_patches.fakes.model import STOP

SCRIPT = [*ANSWER, STOP]


class Injected(Exception):
    pass


class BrokenMatcher:
    """xgrammar's matcher, but for one method."""

    def __init__(self, matcher: Any, method: str, error: BaseException) -> None:
        self._matcher, self._method, self._error = matcher, method, error

    def __getattr__(self, name: str) -> Any:
        if name == self._method:
            raise self._error
        return getattr(self._matcher, name)


def break_matcher(request: Any, method: str, error: BaseException) -> None:
    grammar = request.structured_output_request.grammar
    while "inner" in vars(grammar):  # a patch has put a proxy in front of it
        grammar = grammar.inner
    grammar.matcher = BrokenMatcher(grammar.matcher, method, error)


def ends_alone(engine: ScriptedEngine, victim: Any, bystanders: list[Any]) -> None:
    with Fault.on(Injected):
        engine.run()
    endings = [str(each.finish_reason) for each in engine.outputs if each.request_id == victim.request_id]
    if endings[-1:] != ["error"] or endings.count("error") > 1:
        raise Fault(f"the broken request's outputs end with {endings[-2:]}")
    if any(list(each.output_token_ids) != SCRIPT for each in bystanders):
        raise Fault("another request's answer has changed")
    if engine.scheduler.kv_cache_manager.usage:
        raise Fault("blocks are never freed")


def _matcher_raises(method: str, drafts: int = 0) -> None:
    engine = ScriptedEngine(drafts)
    first, victim, last = (engine.add(asking_for(), SCRIPT) for _ in range(3))
    engine.step()
    break_matcher(victim, method, Injected())
    ends_alone(engine, victim, [first, last])


def _compiler_raises() -> None:
    def fail(*_: Any, **__: Any) -> None:
        raise Injected

    engine = ScriptedEngine()
    bystander = engine.add(asking_for(), SCRIPT)
    XgrammarGrammar.__init__ = fail
    ends_alone(engine, engine.add(asking_for(), SCRIPT), [bystander])


def _a_logprob_of_no_token() -> None:
    engine = ScriptedEngine()
    processor = front_end.output_processor(engine)
    first, victim, last = (front_end.expect(engine, processor, SamplingParams(logprobs=1)) for _ in range(3))
    with Fault.on(OverflowError, TypeError, saying="every request's output is lost"):
        result = front_end.process_logprobs(processor, {first: 20, victim: -1, last: 30})
    if [each.request_id for each in result.request_outputs] != [first, victim, last]:
        raise Fault("some requests get no output")
    if 30 not in result.request_outputs[-1].outputs[0].logprobs[0]:
        raise Fault("a request gets another's logprobs")


def _a_request_that_does_not_decode() -> None:
    request = admit(ScriptedEngine().processor, SamplingParams())
    request.prompt_token_ids = None  # releases pack these in different ways
    request.sampling_params.min_tokens = -1
    try:
        decoded = MsgpackDecoder(EngineCoreRequest).decode(MsgpackEncoder().encode(request))
    except Exception as error:
        if "min_tokens" not in str(error):
            raise
        raise Fault(f"the engine's input thread dies: {describe(error)}") from error
    if decoded.request_id != request.request_id:
        raise Fault("the error cannot reach its client")


CASES = Cases(SCRIPTED_MODEL, a_valid_answer)
CASES.add("compiling a grammar raises", _compiler_raises, fails_on="-0.25")
CASES.add("filling a mask raises", _matcher_raises, "fill_next_token_bitmask")
CASES.add("advancing a grammar raises", _matcher_raises, "accept_token")
CASES.add("checking a draft raises", _matcher_raises, "rollback", drafts=2)
CASES.add("a logprob names no token", _a_logprob_of_no_token)
CASES.add("a request does not decode", _a_request_that_does_not_decode)
