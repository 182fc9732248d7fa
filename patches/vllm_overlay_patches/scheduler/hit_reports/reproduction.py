"""Sends a prompt twice, and compares the events of the hit with those of the blocks' first storing."""

from functools import partial

from vllm.config import KVEventsConfig
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils as hashing
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import engine
from vllm_overlay_patches.fakes.core import host_kv_cache


def _hit(ranks: int) -> None:
    config, block = engine.engine_config(), engine.BLOCK_SIZE * ranks
    config.cache_config.enable_prefix_caching = True
    config.parallel_config.decode_context_parallel_size = ranks
    config.kv_events_config = KVEventsConfig(enable_kv_cache_events=True, publisher="null")
    layout = host_kv_cache(None, config, block)
    cache = Scheduler(config, layout, StructuredOutputManager(config), block_size=block).kv_cache_manager

    hashing.init_none_hash(sha256)
    params = SamplingParams(extra_args={"kv_cache_report_mode": "full"})
    arrival = engine.admit(engine.input_processor(config), params, [20] * (2 * block + 1))
    first, again = (
        Request.from_engine_core_request(arrival, hashing.get_request_block_hasher(block, sha256))
        for _ in range(2)
    )
    cache.allocate_slots(first, first.num_tokens)
    [stored] = cache.take_events()
    with Fault.on(AssertionError):
        cache.get_computed_blocks(again)
    events = cache.take_events()
    if hasattr(again, "kv_cache_report_mode") and not events:
        raise Fault("the hit is not reported")
    for event in events:
        if (event.block_size, event.block_hashes) != (block, stored.block_hashes):
            raise Fault(f"the hit is reported as other blocks, of {event.block_size} tokens")


CASES = Cases("no worker runs", partial(_hit, ranks=1))
CASES.add("two ranks share each block", _hit, ranks=2)
