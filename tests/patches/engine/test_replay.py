"""What a replay keeps, and what is not replayed."""

import gc
import weakref
from concurrent.futures import Future

import pytest

from tests.support.recovery import alone, break_allocation, params, recoveries, start_engine

pytestmark = pytest.mark.with_fakes


def test_requests_that_wait_for_a_reason_are_no_stall():
    from vllm.v1.core.sched.interface import PauseState

    from vllm_overlay_patches.fakes.answers import asking_for

    def idle():
        for _ in range(300):
            client.step()

    client, messages = start_engine(blocks=8)
    request, wave = client.prepare(client.arrival("Answer:", asking_for()))
    structured = request.structured_output_request
    grammar, structured._grammar = structured._grammar.result(), (slow := Future())
    client.core.add_request(request, wave)
    idle()
    slow.set_result(grammar)
    client.core.scheduler.set_pause_state(PauseState.PAUSED_NEW)
    idle()
    client.core.scheduler.set_pause_state(PauseState.UNPAUSED)
    client.add("A turn. " * 8, params(2), request_id="turns", resumable=True)
    behind = client.add("It waits for the turn's blocks. " * 2)
    idle()
    assert not client.tokens(behind)
    client.core.abort_requests(["turns"])
    client.run()
    assert client.endings(request.request_id) == ["stop"] and client.endings(behind) == ["length"]
    assert messages == []


def test_a_pause_outlasts_a_recovery():
    from vllm_overlay_patches.engine.recovery.reproduction import raise_after

    client, messages = start_engine()
    calm, kept, aborted = alone(client, "Kept"), client.add("Kept"), client.add("Aborted")
    client.step()
    client.core.pause_scheduler("keep", clear_cache=False)
    raise_after(type(client.core.scheduler), "_free_request", lambda *_: True, times=1)
    client.core.abort_requests([aborted])
    client.run()
    assert recoveries(messages) == 1 and len(client.tokens(kept)) == 1
    client.core.resume_scheduler()
    client.run()
    assert client.tokens(kept) == calm and not client.endings(aborted)


def test_priorities_hold_after_a_recovery():
    client, _ = start_engine(
        batch_size=1, configure=lambda config: vars(config.scheduler_config).update(policy="priority")
    )
    for priority in (2, 0, 1):
        client.add("Prompt", request_id=str(priority), priority=priority)
    break_allocation(lambda _: True, times=1)
    client.run()
    assert [name for name in client.outputs if name.isdigit()] == ["0", "1", "2"]


@pytest.mark.parametrize("backend", ["xgrammar", "guidance", "outlines"])
def test_a_grammar_resumes_on_each_backend(backend):
    from vllm_overlay_patches.fakes.answers import asking_for

    def answer():
        name = client.add("Answer:", asking_for(regex="[a-d]{2} [0-3]{3} (high|low)"))
        client.run()
        return client.tokens(name), client.endings(name)

    client, messages = start_engine(backend=backend)
    calm = answer()
    break_allocation(lambda request: request.num_output_tokens == 4, times=1)
    assert answer() == calm and calm[1] == ["stop"] and recoveries(messages) == 1


def test_a_grammar_that_always_raises_gets_one_more_try_and_disturbs_nobody():
    from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

    from vllm_overlay_patches.engine.recovery.reproduction import raise_after
    from vllm_overlay_patches.fakes.answers import asking_for

    client, messages = start_engine(async_scheduling=True)
    calm = alone(client, "Good", 40)
    raise_after(XgrammarGrammar, "fill_bitmask", lambda *_: True)
    bad, good = client.add("Answer:", asking_for()), client.add("Good", params(40))
    client.run()
    assert client.endings(bad) == ["error"] and client.tokens(good) == calm
    assert sum("is replayed once" in each for each in messages) == 1 and not recoveries(messages)


@pytest.mark.releases("newest")
def test_the_tokens_in_an_error_that_is_tried_again_are_not_lost():
    from vllm.v1.structured_output import StructuredOutputManager

    client, messages = start_engine()
    calm, accept = alone(client, "Prompt", 4), StructuredOutputManager.accept_tokens
    verdicts = iter([True, False])
    StructuredOutputManager.accept_tokens = lambda *arguments: next(verdicts, True) and accept(*arguments)
    assert alone(client, "Prompt", 4) == calm and "is replayed once" in messages[-1]


def test_a_grammar_that_does_not_compile_is_not_compiled_again():
    from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

    from vllm_overlay_patches.engine.recovery.reproduction import raise_after
    from vllm_overlay_patches.fakes.answers import asking_for

    client, _ = start_engine()
    compiled = []
    raise_after(XgrammarBackend, "compile_grammar", lambda *_: not compiled.append(True))
    name = client.add("Answer:", asking_for())
    client.run()
    assert client.endings(name) == ["error"] and len(compiled) == 1


@pytest.mark.releases("-0.26")
def test_later_turns_that_cannot_be_rebuilt_end_in_an_error():
    client, _ = start_engine(drafts=2)
    for prompt in ("First", "Second"):
        client.add(prompt, params(4), request_id="turns", resumable=True)
    break_allocation(lambda _: client.endings("turns"), times=1)
    client.run()
    assert client.endings("turns") == ["length", "error"]
    assert "earlier turns cannot be rebuilt" in client.outputs["turns"][-1].stop_reason


def test_the_journal_lets_go_on_finish_and_on_abort():
    def add(name):
        arrival = client.arrival("Prompt", request_id=name)
        arrival.trace_headers = headers = type("Headers", (dict,), {})()
        client.core.add_request(*client.prepare(arrival))
        return weakref.ref(headers)

    client, _ = start_engine()
    break_allocation(lambda request: request.num_output_tokens == 2, times=1)
    finished, aborted = add("finished"), add("aborted")
    for _ in range(6):
        client.step()
    client.core.abort_requests(["aborted"])
    client.run()
    client.outputs.clear()
    gc.collect()
    assert finished() is None and aborted() is None
