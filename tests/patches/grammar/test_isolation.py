"""Helpers, deadlines and turns. The reproduction has the crash and the hang-up."""

import asyncio
import gc
import json
import os
import pickle
import random
import string
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.packages import logged

pytestmark = [pytest.mark.with_fakes, pytest.mark.releases("newest")]
SLOW = "root ::= " + " ".join(f"[^{at % 10}]?" for at in range(3000))


def as_an_engines_process(quick_seconds):
    from vllm_overlay_patches.grammar.isolation import compiling, jobs

    compiling.is_an_engines_process, jobs.QUICK_SECONDS = True, quick_seconds


def with_every_trial_failing(is_promoting=False):
    """A timer of CPU time can miss a trial of a few milliseconds, however short it is set."""
    from vllm_overlay_patches.grammar.isolation import compiling, heavy, promotion

    compiling.is_an_engines_process, heavy.Compiler._is_light = True, lambda *_: False
    if not is_promoting:
        promotion.Promoter.add = lambda *_: None


def grammar_of(engine, **constraint):
    from vllm_overlay_patches.fakes.answers import asking_for

    request = engine.add(asking_for(**constraint), [])
    while (grammar := request.structured_output_request.grammar) is None:
        time.sleep(0.01)
    return grammar


def forked_helpers():
    return [each for program in psutil.Process().children() for each in program.children()]


def test_a_grammar_in_a_helper_has_the_masks_of_one_in_the_engine():
    import xgrammar

    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.grammar.isolation.heavy import Matcher

    schema = {
        "type": "object",
        "properties": {f"p{at}": {"type": "string", "maxLength": at + 1} for at in range(50)},
    }
    here = grammar_of(ScriptedEngine(drafts=2), json=schema)
    with_every_trial_failing()
    there = grammar_of(ScriptedEngine(drafts=2), json=schema)
    assert isinstance(there.matcher, Matcher) and not isinstance(here.matcher, Matcher)
    dice, masks = random.Random(0), xgrammar.allocate_token_bitmask(2, here.vocab_size)
    for _ in range(80):
        here.fill_bitmask(masks, 0), there.fill_bitmask(masks, 1)
        assert masks[0].equal(masks[1])
        words = masks[0].tolist()
        token = dice.choice([each for each in range(here.vocab_size) if words[each // 32] >> each % 32 & 1])
        drafts = [token, dice.randrange(here.vocab_size)]
        assert there.validate_tokens(drafts) == here.validate_tokens(drafts)
        assert here.accept_tokens("", [token]) and there.accept_tokens("", [token])
        assert there.is_terminated() == here.is_terminated()
        if here.is_terminated():
            here.rollback(1), there.rollback(1)


def test_it_is_compiled_once_until_its_helper_dies():
    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    with_every_trial_failing()
    engine, schema = ScriptedEngine(), {"enum": [f"word {at}" for at in range(2000)]}
    first, second = (grammar_of(engine, json=schema) for _ in range(2))
    assert first.ctx is second.ctx
    for helper in forked_helpers():
        helper.kill()
    with pytest.raises(RuntimeError, match="has ended"):
        first.matcher.is_terminated()
    assert grammar_of(engine, json=schema).matcher.is_terminated() is False


def test_slow_grammars_move_to_the_engines_cache_and_their_helpers_end():
    import xgrammar

    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.grammar.isolation import jobs

    with_every_trial_failing(is_promoting=True)
    engine, patterns = ScriptedEngine(), [f"a{at}+" for at in range(12)]
    for pattern in patterns:
        engine.compile_grammar(asking_for(regex=pattern))
    deadline = time.monotonic() + 60
    while forked_helpers():
        assert time.monotonic() < deadline
        gc.collect()
    jobs.Job.slowly = lambda *_: pytest.fail("a grammar is compiled in a helper again")
    for pattern in patterns:
        assert isinstance(grammar_of(engine, regex=pattern).matcher, xgrammar.GrammarMatcher)


def test_only_so_many_helpers_hold_a_grammar():
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.grammar.isolation.heavy import MOST_HELD, Matcher

    with_every_trial_failing()
    engine = ScriptedEngine()
    in_use = [grammar_of(engine, regex=f"a{at}+") for at in range(MOST_HELD + 3)]
    assert [isinstance(each.matcher, Matcher) for each in in_use] == [True] * MOST_HELD + [False] * 3
    deadline = time.monotonic() + 60
    while len(forked_helpers()) > MOST_HELD:
        assert time.monotonic() < deadline


def test_requests_with_one_grammar_share_a_thread_and_the_threads_have_a_bound():
    from vllm_overlay_patches.grammar.isolation.threads import MOST_THREADS, GrammarThreads

    pool, gate, before = GrammarThreads(lambda grammar: grammar), threading.Event(), threading.active_count()
    batch = [pool.submit(lambda _: gate.wait(), "one schema") for _ in range(1000)]
    assert threading.active_count() == before + 1
    assert pool.submit(str.upper, "another").result(60) == "ANOTHER"
    others = [pool.submit(lambda _: gate.wait(), each) for each in range(500)]
    assert threading.active_count() <= before + MOST_THREADS + 1  # that of "another" may be ending
    gate.set()
    assert all(each.result(60) for each in batch + others)


def test_an_ordinary_grammar_stays_in_the_engine():
    import xgrammar

    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    as_an_engines_process(quick_seconds=5)
    assert isinstance(grammar_of(ScriptedEngine(), regex="a+b").matcher, xgrammar.GrammarMatcher)
    assert forked_helpers()


def test_a_grammar_that_is_quick_only_on_a_sample_leaves_the_engine():
    import xgrammar

    from vllm_overlay_patches.grammar.isolation import heavy, jobs

    as_an_engines_process(quick_seconds=60)
    dice = random.Random(0)
    words = ["".join(dice.choices(string.ascii_letters, k=dice.randint(2, 9))) for _ in range(150_000)]
    info = xgrammar.TokenizerInfo([*words, "</s>"], stop_token_ids=[len(words)])
    compiler = heavy.Compiler(xgrammar.GrammarCompiler, info)

    def stays(method, text):
        return compiler._is_light(jobs.Job(lambda: False), method, pickle.dumps(((text,), {})))

    slow_for_each_token = "".join(f"[^{at % 10}]?" for at in range(80))
    assert not stays("compile_regex", slow_for_each_token)
    assert not stays("compile_regex", slow_for_each_token), "the helper's cache made it look quick"
    assert stays("compile_json_schema", json.dumps({"enum": [f"word {at}" for at in range(2000)]}))


def test_without_helpers_grammars_run_as_on_stock():
    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    as_an_engines_process(quick_seconds=1e-4)
    engine, sys.executable = ScriptedEngine(), "/bin/false"
    with logged() as warnings:
        assert not any(grammar_of(engine, regex=each).is_terminated() for each in ("a+", "b+"))
    assert len([each for each in warnings if "grammar-isolation has no helper" in each]) == 1


def while_serving(scenario):
    from vllm.sampling_params import StructuredOutputsParams

    from vllm_overlay_patches.fakes import served

    async def serve():
        def ask(**constraint):
            structured = StructuredOutputsParams(**constraint)
            return asyncio.ensure_future(served.generate(front_end, structured_outputs=structured))

        async with served.serving() as front_end:
            await scenario(ask)

    asyncio.run(serve())


def test_a_small_grammar_passes_more_slow_ones_than_there_are_places():
    async def scenario(ask):
        await ask(regex="a+")
        slow = [ask(grammar=f'{SLOW} "{at}"') for at in range(12)]
        await asyncio.sleep(1)
        await ask(regex="b+")
        assert not any(each.done() for each in slow)

    while_serving(scenario)


def test_a_slow_grammar_is_refused_at_its_deadline():
    async def scenario(ask):
        with pytest.raises(Exception, match=r"the limit is 1 s \(VLLM_OVERLAY_GRAMMAR_SECONDS\)"):
            await ask(grammar=SLOW)

    os.environ["VLLM_OVERLAY_GRAMMAR_SECONDS"] = "1"
    while_serving(scenario)


def test_a_lane_takes_the_shortest_first():
    from vllm_overlay_patches.grammar.isolation.jobs import Job, Lane

    def enter(size):
        with lane.place(Job(lambda: False), size):
            order.append(size)

    lane, order = Lane(1), []
    with ThreadPoolExecutor(3) as threads, lane.place(Job(lambda: False), 0):
        threads.map(enter, (30, 10, 20))
        while len(lane._waiting) < 3:
            time.sleep(0.01)
    assert order == [10, 20, 30]
