"""After a restart, every request gets the reply that it gets undisturbed."""

import asyncio
import os
import random
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.support.health import in_a_loop, reports_in, sample, until
from tests.support.logs import explain
from tests.support.packages import logged
from tests.support.restart import TOKENS, Restarting, restarts

pytestmark = [pytest.mark.with_fakes, pytest.mark.mainly_on("newest")]


def run_out_of_memory():
    import torch

    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def time_out_in_a_collective():
    import torch

    raise torch.distributed.DistBackendError("Watchdog caught collective operation timeout")


def kill_the_parent():
    psutil.Process().parent().kill()
    time.sleep(100)


@pytest.mark.parametrize(
    ("action", "executor", "cause"),
    [
        ("lose_the_device", "uni", "device-error"),
        ("lose_the_device", "mp", "device-error"),
        (run_out_of_memory, "uni", "out-of-memory"),
        (time_out_in_a_collective, "uni", "timeout"),
        ("crash", "uni", "crash"),
        ("crash", "mp", "worker"),
        (kill_the_parent, "mp", "killed"),
        ("block", "uni", "stuck"),
    ],
)
@in_a_loop
async def test_each_way_to_die_is_only_a_pause(tmp_path, action, executor, cause):
    server = Restarting(tmp_path, blocked_seconds=1 if cause == "stuck" else 60)
    seed = server.once(getattr(server.served, action) if isinstance(action, str) else action)
    async with server.serving(executor):
        undisturbed, old_processes = await server.answers(), server.keeper.children(recursive=True)
        assert await server.answers(seed) == undisturbed
        assert restarts() == {cause: 1} and await server.is_healthy()
        assert not any(each.is_running() for each in old_processes)
        await until(lambda: reports_in(tmp_path / "reports"))
    (report,) = reports_in(tmp_path / "reports")
    assert report["kind"] == ("freeze" if cause == "stuck" else "death") and report["steps"]
    assert explain(server.log())[1]["verdict"] == "contained"


async def stream(front_end, name, prompt, params, last_tokens=()):
    """Returns all that a client is sent, for each of the request's samples."""
    from vllm_overlay_patches.fakes.model import encode

    tokens = [*encode(prompt), *last_tokens]
    request = {"type": "token", "prompt_token_ids": tokens, "arrival_time": time.time()}
    samples = [{"tokens": [], "text": "", "logprobs": [], "endings": []} for _ in range(params.n)]
    async for output in front_end.generate(request, params, name):
        for each in output.outputs:
            sent = samples[each.index]
            sent["tokens"] += each.token_ids
            sent["text"] += each.text
            sent["logprobs"] += [sorted(row) for row in each.logprobs or ()]
            sent["endings"] += [each.finish_reason] * each.finished()
    return samples


def mixed_workload(front_end, turn):
    from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

    params = partial(SamplingParams, max_tokens=60, output_kind=RequestOutputKind.DELTA)
    requests = {
        "plain": params(),
        "whole": params(output_kind=RequestOutputKind.FINAL_ONLY),
        "two samples": params(n=2),
        "logprobs": params(logprobs=0),
        "stop string": params(stop=["w 01"], min_tokens=30),
        "grammar": params(structured_outputs=StructuredOutputsParams(regex="[a-h]{20}:[0-3]{20}")),
    }
    return asyncio.gather(
        *(stream(front_end, f"{name} {turn}", f"A prompt: {name}", each) for name, each in requests.items())
    )


@pytest.mark.parametrize(
    "options",
    [pytest.param({"async_scheduling": True}, marks=pytest.mark.mainly_on("0.19-")), {"drafts": 2}],
    ids=["async", "drafts"],
)
@in_a_loop
async def test_kills_at_seeded_moments_change_no_reply(tmp_path, options):
    """A second kill falls into the restart or the replay, whichever is then under way."""
    server, chance = Restarting(tmp_path, restarts=1000), random.Random(30)
    sample_tokens = server.served.paged_model.PagedRunner.sample_tokens
    server.served.paged_model.PagedRunner.sample_tokens = lambda *args: (
        time.sleep(0.003) or sample_tokens(*args)
    )
    async with server.serving(**options):
        undisturbed = await mixed_workload(server.front_end, "first")
        began = time.monotonic()
        assert await mixed_workload(server.front_end, "second") == undisturbed
        seconds = time.monotonic() - began
        (engine,) = server.front_end.engine_core._overlay_engines.by_identity.values()
        for turn in range(4):
            replies = mixed_workload(server.front_end, turn)
            for longest in (seconds, 3 * seconds):
                await asyncio.sleep(chance.uniform(0, longest))
                # During a search, the request that ran last would be taken for the culprit.
                is_rejoining = engine.is_reachable.is_set() and not engine.is_serving.is_set()
                if not (is_rejoining and engine.notice.trial_tokens):
                    server.kill_the_engine()
            assert await replies == undisturbed
            await server.generate(max_tokens=1)
        assert sum(restarts().values()) >= 4


@in_a_loop
async def test_a_grammar_begins_after_the_reasoning_wherever_the_engine_dies(tmp_path):
    from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

    from vllm_overlay_patches.fakes.model import END_OF_THOUGHT, THINK

    def answer(seed):
        grammar = StructuredOutputsParams(regex="[a-f]{6} [0-9]{6}")
        params = SamplingParams(
            max_tokens=30, seed=seed, structured_outputs=grammar, output_kind=RequestOutputKind.DELTA
        )
        return stream(server.front_end, f"seed {seed}", "Why?", params, [THINK])

    server = Restarting(tmp_path)
    # The model reasons for three tokens. The engine dies within those, just after them, and in the answer.
    deaths = {2: server.served.be_killed, 5: server.served.crash, 9: server.served.lose_the_device}
    seeds = [server.once(action, after_tokens) for after_tokens, action in deaths.items()]
    async with server.serving(parser="deepseek_r1"):
        undisturbed = await answer(None)
        assert undisturbed[0]["tokens"][3] == END_OF_THOUGHT and undisturbed[0]["endings"] == ["stop"]
        assert [await answer(seed) for seed in seeds] == [undisturbed] * len(deaths)
        assert sum(restarts().values()) == len(deaths)


@in_a_loop
async def test_requests_may_arrive_and_hang_up_during_a_restart(tmp_path):
    server = Restarting(tmp_path)
    async with server.serving():
        undisturbed = await server.answers()
        async with server.during_a_restart():
            answers, leaving = server.answers(), asyncio.create_task(server.generate(max_tokens=200))
            call = asyncio.create_task(server.front_end.reset_prefix_cache())
            await asyncio.sleep(0.2)
            leaving.cancel()
            assert await server.is_healthy() and not call.done()
        assert await answers == undisturbed and await call in (True, False)
        assert sample("engines_restarting") == 0
        assert not server.front_end.output_processor.request_states
        assert await server.front_end.reset_prefix_cache()  # the request that left holds no block


@in_a_loop
async def test_streaming_input_ends_in_an_error_and_the_others_go_on(tmp_path):
    from vllm.engine.protocol import StreamingInput
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    async def chunks():
        yield StreamingInput({"prompt_token_ids": [40, 41]})
        await asyncio.sleep(100)

    server = Restarting(tmp_path)
    async with server.serving():
        undisturbed = await server.answers()
        params = SamplingParams(max_tokens=1, output_kind=RequestOutputKind.DELTA)
        outputs = server.front_end.generate(chunks(), params, "streaming")
        await anext(outputs)
        server.kill_the_engine()
        with pytest.raises(Exception, match="streaming input cannot be replayed"):
            await anext(outputs)
        assert await server.answers() == undisturbed


@in_a_loop
async def test_where_replay_is_not_validated_only_requests_with_output_are_lost(tmp_path):
    from vllm.sampling_params import SamplingParams

    from vllm_overlay_patches.engine.recovery import coverage

    coverage.unsupported_features = lambda engine: ["a feature"]
    server = Restarting(tmp_path)
    early, late = server.once(server.served.crash, after_tokens=0), server.once(server.served.be_killed, 200)
    async with server.serving():
        assert await server.generate(early) == await server.generate()
        (cut_short,) = await stream(server.front_end, "late", "A", SamplingParams(seed=late, max_tokens=210))
        assert cut_short["endings"] == ["error"]
        assert len(await server.generate()) == TOKENS and restarts() == {"crash": 1, "killed": 1}


@in_a_loop
async def test_an_error_in_a_stat_logger_ends_no_request(tmp_path):
    server = Restarting(tmp_path)
    async with server.serving():
        undisturbed = await server.answers()
        server.front_end.logger_manager.stat_loggers[0].record = lambda *_, **__: 1 / 0
        with logged() as warnings:
            assert await server.answers() == undisturbed and await server.is_healthy()
    assert ["statistics were not recorded" in each for each in warnings] == [True]


@in_a_loop
async def test_many_restarts_leave_nothing_behind(tmp_path, is_full_run):
    def resources():
        both = psutil.Process(), server.keeper
        return {
            "descriptors": [each.num_fds() for each in both],
            "threads": [each.num_threads() for each in both],
            "processes": len(both[0].children(recursive=True)),
            "shared memory": len(set(os.listdir("/dev/shm")) & made_here()),
            "megabytes": [each.memory_info().rss / 2**20 for each in both],
        }

    def made_here():
        """Other tests use /dev/shm at the same time."""
        for process in server.keeper.children(recursive=True):
            ours.update(Path(each.path).name for each in process.memory_maps() if "/dev/shm/" in each.path)
        return ours

    server, ours, counts = Restarting(tmp_path, restarts=1000), set(), []
    async with server.serving("mp"):
        undisturbed = await server.answers()
        for _ in range(50 if is_full_run else 8):
            async with server.during_a_restart():
                answers = server.answers()
            assert await answers == undisturbed
            counts.append(resources())
    early, late = counts[2], counts[-1]
    assert late.pop("megabytes") == pytest.approx(early.pop("megabytes"), abs=8)
    # Thread pools start their threads as needed. A thread left by each restart would add five or more.
    assert late.pop("threads") == pytest.approx(early.pop("threads"), abs=2)
    assert late == early and early["shared memory"]
