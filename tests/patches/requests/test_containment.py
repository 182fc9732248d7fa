"""One request fails among others, in the real scheduler and output processor."""

import asyncio

import pytest

from tests.support.packages import logged

pytestmark = pytest.mark.with_fakes


def batch(size=3, **options):
    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.requests.containment.reproduction import SCRIPT

    engine = ScriptedEngine(batch_size=size + 1, **options)
    requests = [engine.add(asking_for(), SCRIPT) for _ in range(size)]
    engine.step()
    return engine, requests


def reason_given(engine, request):
    return [each.stop_reason for each in engine.outputs if each.request_id == request.request_id][-1]


@pytest.mark.parametrize("method", ["fill_next_token_bitmask", "accept_token"])
@pytest.mark.parametrize(("drafts", "async_scheduling"), [(0, False), (0, True), (3, False), (3, True)])
def test_a_broken_matcher_ends_its_request_alone(method, drafts, async_scheduling):
    from vllm_overlay_patches.requests.containment import reproduction

    engine, (first, victim, last) = batch(drafts=drafts, async_scheduling=async_scheduling)
    reproduction.break_matcher(victim, method, reproduction.Injected("a detail of the server"))
    with logged("vllm.overlay") as lines:
        reproduction.ends_alone(engine, victim, [first, last])
    assert sum(victim.request_id in line for line in lines) == 1
    assert reason_given(engine, victim).startswith("vllm-overlay contained: Injected while")
    sent = [
        token
        for each in engine.outputs
        if each.request_id == victim.request_id
        for token in each.new_token_ids
    ]
    assert sent == reproduction.SCRIPT[: len(sent)] and len(sent) < 5


def test_masks_that_are_filled_in_threads_are_contained_too():
    from vllm_overlay_patches.requests.containment import reproduction

    engine, requests = batch(140)
    victims = [requests.pop(100), requests.pop(20)]
    for victim in victims:
        reproduction.break_matcher(victim, "fill_next_token_bitmask", reproduction.Injected())
    for victim in victims:
        reproduction.ends_alone(engine, victim, requests)


@pytest.mark.parametrize("method", ["fill_next_token_bitmask", "accept_token"])
@pytest.mark.parametrize(
    "kind", ["memory", "device memory", "device", "collective", "caused by memory", "interrupt"]
)
def test_what_is_not_one_requests_still_ends_the_engine(method, kind):
    import torch

    from vllm_overlay_patches.requests.containment.reproduction import break_matcher

    error = {
        "memory": MemoryError(),
        "device memory": torch.OutOfMemoryError(),
        "device": RuntimeError("CUDA error: an illegal memory access was encountered"),
        "collective": torch.distributed.DistBackendError(),
        "caused by memory": ValueError(),
        "interrupt": KeyboardInterrupt(),
    }[kind]
    error.__cause__ = MemoryError() if kind == "caused by memory" else None
    engine, requests = batch()
    break_matcher(requests[1], method, error)
    with pytest.raises(type(error)):
        engine.run()


def test_an_error_that_belongs_to_no_request_is_raised():
    engine, _ = batch()
    engine.scheduler.structured_output_manager.grammar_bitmask = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        engine.run()


@pytest.mark.parametrize("drafts", [0, 3])
def test_a_broken_reasoning_parser_ends_its_request_alone(drafts):
    from vllm.reasoning.deepseek_r1_reasoning_parser import DeepSeekR1ReasoningParser as Parser

    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import END_OF_THOUGHT, encode
    from vllm_overlay_patches.requests.containment import reproduction

    (poison,) = encode("#")

    def failing_on_poison(stock):
        def search(self, *tokens):
            tokens = [list(each) for each in tokens]
            if poison in tokens[-1]:
                raise reproduction.Injected
            return stock(self, *tokens)

        return search

    for name in {"is_reasoning_end_streaming", "find_reasoning_end"} & set(dir(Parser)):
        setattr(Parser, name, failing_on_poison(getattr(Parser, name)))
    engine = ScriptedEngine(drafts, parser="deepseek_r1")
    thoughtful = [END_OF_THOUGHT, *reproduction.SCRIPT]
    bystander, victim = (engine.add(asking_for(), each) for each in (thoughtful, encode("hm#####")))
    reproduction.ends_alone(engine, victim, [])
    assert list(bystander.output_token_ids) == thoughtful


@pytest.mark.parametrize("backend", ["xgrammar", "guidance", "outlines"])
@pytest.mark.parametrize(("options", "reason"), [({}, "contained"), ({"allowed_token_ids": [9]}, "refused")])
def test_a_token_outside_the_grammar_ends_the_request(backend, options, reason):
    """A sampler that is left with no token returns one all the same."""
    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import encode

    engine, params = ScriptedEngine(backend=backend), asking_for(regex="[0-9]+")
    for name, value in options.items():
        setattr(params, name, value)
    sample = engine.sample
    engine.sample = lambda plan, _masks: sample(plan, None)
    request = engine.generate(params, encode("1x1"))
    assert [token for each in engine.outputs for token in each.new_token_ids] == encode("1")
    assert reason_given(engine, request).startswith(f"vllm-overlay {reason}")


def test_a_stop_token_outside_the_grammar_is_no_answer():
    """Older releases let go of the request before they advance its grammar."""
    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import STOP

    engine = ScriptedEngine()
    sample = engine.sample
    engine.sample = lambda plan, _masks: sample(plan, None)
    request = engine.generate(asking_for(regex="[0-9]+"), [STOP])
    assert reason_given(engine, request) == "vllm-overlay contained: the grammar rejected a sampled token"


def test_a_client_that_waits_is_given_the_error_and_the_engine_is_told():
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine.output_processor import RequestOutputCollector

    from vllm_overlay_patches.fakes import front_end
    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    engine, params = ScriptedEngine(), SamplingParams(logprobs=1)
    processor = front_end.output_processor(engine)
    queues = [RequestOutputCollector(params.output_kind, name) for name in "ab"]
    victim, bystander = (front_end.expect(engine, processor, params, queue) for queue in queues)
    result = front_end.process_logprobs(processor, {victim: -1, bystander: 20})
    assert result.reqs_to_abort == [victim] and list(processor.request_states) == [bystander]
    assert asyncio.run(queues[1].get()).outputs[0].token_ids == [9]
    with pytest.raises(RuntimeError, match="while building its output"):
        queues[0].get_nowait()


def test_a_load_alone_still_frees_its_blocks_when_it_ends():
    from vllm_overlay_patches.common import counters
    from vllm_overlay_patches.requests.kv_abort_race import reproduction

    counted = []
    counters.count = lambda patch, outcome, _: counted.append((patch, outcome))
    reproduction.abort_then((reproduction.LOAD,), (reproduction.SAVE,))
    reproduction.SlowConnector.saves = False
    reproduction.abort_then((), (reproduction.LOAD,))
    assert counted == [("kv-abort-race", "contained")]


@pytest.mark.parametrize("parser", ["", "deepseek_r1"])
@pytest.mark.parametrize("async_scheduling", [False, True])
def test_a_request_whose_grammar_did_not_compile_never_reaches_the_model(parser, async_scheduling):
    from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

    from vllm_overlay_patches.fakes.answers import CHATTER, asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.requests.containment.outputs import reason_in

    engine = ScriptedEngine(parser=parser, async_scheduling=async_scheduling)
    XgrammarGrammar.__init__ = lambda *_, **__: 1 / 0
    request = engine.generate(asking_for(max_tokens=3), CHATTER)
    (output,) = (each for each in engine.outputs if each.request_id == request.request_id)
    assert (str(output.finish_reason), request.num_computed_tokens) == ("error", 0)
    assert "division by zero" in (output.error.message if hasattr(output, "error") else reason_in(output))


@pytest.mark.parametrize("method", ["fill_next_token_bitmask", "accept_token"])
def test_ending_a_request_moves_no_other_output(method):
    """From 0.36, a batch's logprobs are matched to its outputs by position."""
    from vllm_overlay_patches.requests.containment import reproduction

    engine, requests = batch()
    reproduction.break_matcher(requests[1], method, reproduction.Injected())
    engine.outputs.clear()
    engine.step()
    order = [0, 1, 2] if method == "accept_token" else [0, 2, 1]  # vLLM has no output for one that has ended
    assert [each.request_id for each in engine.outputs[:3]] == [requests[each].request_id for each in order]


def test_two_engines_in_one_process_each_end_their_own_request():
    from vllm_overlay_patches.requests.containment import reproduction

    (engine, (victim, *others)), (neighbour, _) = batch(), batch()
    reproduction.break_matcher(victim, "fill_next_token_bitmask", reproduction.Injected())
    sample = engine.sample
    engine.sample = lambda *step: neighbour.step() or sample(*step)
    reproduction.ends_alone(engine, victim, others)


def test_two_engines_with_the_same_request_ids_share_no_failure_and_no_count():
    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.requests.containment import reproduction

    engine, neighbour = ScriptedEngine(), ScriptedEngine()
    victim, namesake = (each.add(asking_for(), reproduction.SCRIPT) for each in (engine, neighbour))
    assert victim.request_id == namesake.request_id
    engine.step()
    reproduction.break_matcher(victim, "fill_next_token_bitmask", reproduction.Injected())
    sample = engine.sample
    engine.sample = lambda *step: neighbour.run() or sample(*step)
    reproduction.ends_alone(engine, victim, [namesake])
    counts = [
        [each.request_id for each in side.outputs if "count" in each.request_id]
        for side in (engine, neighbour)
    ]
    assert counts == [["vllm-overlay count request-containment contained 1"], []]
