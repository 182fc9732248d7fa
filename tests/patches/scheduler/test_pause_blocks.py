"""Pauses, beyond the cases of pause-blocks."""

import asyncio

import pytest

from tests.support.simulated import run

pytestmark = pytest.mark.with_fakes


def test_a_server_pauses_between_turns_and_gives_the_same_answer():
    from vllm.engine.protocol import StreamingInput
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    from vllm_overlay_patches.fakes import served
    from vllm_overlay_patches.fakes.engine import PROMPT

    async def session(server, name, pauses):
        answered, tokens = asyncio.Event(), []

        async def turns():
            yield StreamingInput({"type": "token", "prompt_token_ids": list(PROMPT) * 5})
            await answered.wait()
            for mode in pauses:
                await server.pause_generation(mode=mode, clear_cache=True)
                await server.resume_generation()
            yield StreamingInput({"type": "token", "prompt_token_ids": list(PROMPT)})

        params = SamplingParams(max_tokens=3, output_kind=RequestOutputKind.DELTA)
        async for piece in server.generate(turns(), params, name):
            tokens += [token for each in piece.outputs for token in each.token_ids]
            if len(tokens) == 3:
                answered.set()
        return tokens

    async def both():
        async with served.serving() as server:
            return await session(server, "paused", ["wait", "keep"]), await session(server, "plain", [])

    paused, plain = asyncio.run(asyncio.wait_for(both(), 60))
    assert paused == plain and len(plain) == 6


def test_a_pause_that_keeps_the_cache_neither_waits_for_a_load_nor_drops_it():
    from vllm_overlay_patches.fakes.simulation.history import Arrival, Load, Setup, Text

    played = run(Setup(connector="fail"), Arrival("loading", (Text(50),), load=Load(48, steps=30)), 3)
    server = played.as_a_server()
    assert server.pause_scheduler("keep", clear_cache=False) is None
    server.resume_scheduler()
    played.finish()
    played.judge()
    assert played.core.model_executor.tokens_computed == (50 - 48) + 3
    assert "has_requests" not in vars(played.core.scheduler)


def test_a_second_pause_waits_for_a_request_beside_a_session_that_has_lost_its_blocks():
    from vllm_overlay_patches.fakes.simulation.history import Arrival, Pause, Setup, Text

    turn, running = (
        Arrival("session", (Text(20),), is_turn=True),
        Arrival("running", (Text(5),), max_tokens=9),
    )
    played = run(Setup(), turn, 9, Pause(), running, 2, Pause())
    assert list(played.core.scheduler.requests) == ["session"]


@pytest.mark.releases("newest")
def test_a_pause_does_not_wait_for_blocks_that_an_idle_session_has():
    from vllm_overlay_patches.fakes.simulation.history import Arrival, Pause, Setup, Text
    from vllm_overlay_patches.fakes.simulation.playing import play

    idle, first, second = (
        Arrival(name, (Text(length, topic),), max_tokens=1, is_turn=True)
        for name, length, topic in (("idle", 60, 0), ("growing", 40, 1), ("growing", 60, 2))
    )
    assert play(Setup(spare_blocks=0), idle, first, 5, second, 2, Pause())
