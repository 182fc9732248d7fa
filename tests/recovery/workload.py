"""A mixed workload for the real engine core over the paged model, in a pool that forces preemptions."""

import functools
import itertools

from vllm.config import LoRAConfig
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.sampling_params import SamplingParams
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager
from vllm.v1.core.sched.scheduler import Scheduler

from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.engine.recovery.journal import copy_of
from vllm_overlay_patches.fakes.answers import asking_for
from vllm_overlay_patches.fakes.core import MOST_STEPS, Client, NeverEnds, core_config
from vllm_overlay_patches.fakes.engine import call_with_known
from vllm_overlay_patches.fakes.model import END_OF_THOUGHT, THINK, encode

SHARED = "A preamble that several requests share. "
IMAGE_TOKENS = 10
ENGINES = {
    "synchronous": {"policy": "priority"},
    "synchronous with drafts": {"drafts": 2},
    "asynchronous": {"async_scheduling": True},
    "asynchronous with drafts": {"drafts": 2, "async_scheduling": True, "policy": "priority"},
}


@functools.cache
def give_the_model_an_image_encoder():
    stock = Scheduler.__init__

    @functools.wraps(stock)
    def with_room_for_two_images(self, *args, **kwargs):
        stock(self, *args, **kwargs)
        self.max_num_encoder_input_tokens = 2 * IMAGE_TOKENS
        self.encoder_cache_manager = EncoderCacheManager(2 * IMAGE_TOKENS)

    Scheduler.__init__ = with_room_for_two_images


def image(name, offset):
    place = PlaceholderRange(offset=offset, length=IMAGE_TOKENS)
    return call_with_known(
        MultiModalFeatureSpec, data=None, modality="image", identifier=name, mm_position=place
    )


class Workload:
    def __init__(self, policy="fcfs", **options):
        give_the_model_an_image_encoder()
        config = core_config(blocks=12, parser="deepseek_r1", **options)
        config.scheduler_config.policy, config.scheduler_config.max_num_batched_tokens = policy, 48
        config.scheduler_config.max_num_scheduled_tokens = None
        config.lora_config = LoRAConfig(max_loras=1)
        self.client = Client(config)
        # Older releases cannot say what an ended turn leaves behind, under drafts or overlap.
        is_exact = "num_stale_output_tokens" in names_used_by(Scheduler._handle_stopped_request)
        self._has_turns = is_exact or not options
        self._arrivals = self._make_arrivals()

    def run(self):
        """Each request's tokens, logprobs and endings."""
        client, core = self.client, self.client.core
        client.outputs.clear()
        assert core.reset_prefix_cache()
        core.scheduler.reset_encoder_cache()
        waiting = [(when, fresh(arrival)) for when, arrival in self._arrivals]
        for step in itertools.count():
            while waiting and (waiting[0][0](step) or not client.has_work()):
                if isinstance(arrival := waiting.pop(0)[1], str):
                    core.aborts_queue.put([arrival])  # a server gets an abort by both ways
                    client.step()
                    core.abort_requests([arrival])
                else:
                    core.add_request(*client.prepare(arrival))
            if not (waiting or client.has_work()):
                break
            if step > MOST_STEPS:
                raise NeverEnds
            client.step()
            client.wait_for_grammars()
        names = {arrival.request_id for _, arrival in self._arrivals if not isinstance(arrival, str)}
        return {name: self._answer(name) for name in names}

    def leaks(self):
        scheduler = self.client.core.scheduler
        images = scheduler.encoder_cache_manager
        left = {
            "blocks": scheduler.kv_cache_manager.usage,
            "images": images.cache_size - images.num_freeable_slots,
            "requests": scheduler.requests,
            "rows": self.client.runner.rows,
            "journal": list(scheduler._overlay_supervisor.replay_queue.journal),
        }
        return [name for name, amount in left.items() if amount]

    def _answer(self, name):
        outputs, tokens = self.client.outputs[name], self.client.tokens(name)
        logprobs = (
            getattr(each, "new_logprobs", None) for each in outputs
        )  # from 0.36, they are the batch's
        scored = [each.logprob_token_ids for each in logprobs if each is not None]
        if name == "aborted":  # how far it gets is a matter of timing
            return self.client.endings(name)
        return tokens, [int(row[0]) for rows in scored for row in rows], self.client.endings(name)

    def _make_arrivals(self):
        def at(step, name, prompt, params=None, **fields):
            params = params or SamplingParams(max_tokens=7)
            return (lambda now: now >= step), self.client.arrival(prompt, params, request_id=name, **fields)

        def turn(step, prompt, resumable=True):
            return at(step, "turns", prompt, SamplingParams(max_tokens=3), resumable=resumable)

        first, second = (LoRARequest(f"adapter {number}", number, "unused") for number in (1, 2))
        stops = SamplingParams(max_tokens=20, min_tokens=2, stop_token_ids=encode("e h"))
        arrivals = [
            at(0, "long", SHARED * 2, SamplingParams(max_tokens=20, logprobs=0), priority=1),
            at(0, "aborted", "Never mind", SamplingParams(max_tokens=400), priority=2),
            at(
                0,
                "json",
                [*encode(SHARED), THINK, END_OF_THOUGHT],
                asking_for(choice=["high tide", "low tide"]),
            ),
            turn(1, "First turn, of some length"),
            at(1, "reasoning", [*encode("Why?"), THINK], asking_for(regex="[a-f]{3} [0-9]{3}")),
            at(3, "images", SHARED, mm_features=[image("gull", 2), image("tern", 25)], priority=-1),
            ((lambda now: now >= 5), "aborted"),
            at(6, "same image", SHARED, mm_features=[image("auk", 2), image("tern", 25)]),
            at(7, "adapter", SHARED, lora_request=first),
            at(7, "other adapter", SHARED, stops, lora_request=second),
            turn(14, "Second turn"),
            turn(14, "Third"),
            turn(15, "-", resumable=False),
        ]
        return [each for each in arrivals if self._has_turns or getattr(each[1], "request_id", "") != "turns"]


def fresh(arrival):
    """As if decoded anew: the scheduler writes into a streaming input's lists."""
    return arrival if isinstance(arrival, str) else copy_of(arrival)
