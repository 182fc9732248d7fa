"""Writes the log messages about a KV cache layout."""

import dataclasses
import math
from collections import Counter

from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.config import Config
from vllm_overlay_patches.kv_cache.planning.geometry import Geometry, Plan
from vllm_overlay_patches.kv_cache.planning.sizes import uniform_sizes


def tokens_per_gib(config: Config, geometry: Geometry, plan: Plan) -> int:
    return int((config.model_config.max_model_len << 30) // plan.bytes_per_request(geometry))


def new_plan(config: Config, geometry: Geometry, plan: Plan, why: str) -> str:
    blocks: dict[bool, set[int]] = {False: set(), True: set()}
    for group in plan.groups:
        blocks[bool(geometry.kind_of[next(iter(group.pages))].token_bytes)].add(group.block)
    line = f"planned the KV cache anew, because {why}. It has {len(plan.groups)} groups"
    for label, sizes in (("attention", blocks[True]), ("Mamba", blocks[False])):
        if sizes:
            line += f", {label} blocks of {' and '.join(map(str, sorted(sizes)))} tokens"
    padding = 1 - plan.filled_per_request(geometry) / plan.bytes_per_request(geometry)
    tokens = tokens_per_gib(config, geometry, plan)
    line += f". It holds {tokens:,} tokens per GiB, and {padding:.0%} of it is padding"
    if geometry.prefix_caching:
        line += f"; prefix-cache hits end on multiples of {math.lcm(*blocks[True], *blocks[False])} tokens"
    if geometry.wanted_block not in (None, min(blocks[True], default=None)):
        line += f". That replaces the block of {geometry.wanted_block} tokens that --block-size led to"
    return line


def no_plan(config: Config, entries: kv.Layers, geometry: Geometry | None, why: str) -> str:
    alike = Counter(
        (type(spec).__name__, spec.page_size_bytes, spec.block_size)
        for spec in map(kv.spec_of, entries.values())
    )
    pages = "; ".join(
        f"{count} x {name}: {page} bytes for {block} tokens" for (name, page, block), count in alike.items()
    )
    working = _flags_that_work(geometry) if geometry else []
    advice = f"Any of these gives one: {'; '.join(working)}" if working else _things_to_try(config)
    return f"found no sound KV cache plan: {why}. The layers' pages are {pages}. {advice}."


def _flags_that_work(geometry: Geometry) -> list[str]:
    flags = []
    if geometry.prefix_caching and uniform_sizes(dataclasses.replace(geometry, prefix_caching=False)):
        flags.append("--no-enable-prefix-caching")
    if geometry.longest_state_block:
        enough = math.lcm(*(kind.step for kind in geometry.recurrent))
        if uniform_sizes(dataclasses.replace(geometry, longest_state_block=enough)):
            flags.append(
                f"--max-num-batched-tokens {enough} or more (and --long-prefill-token-threshold too)"
            )
    return flags


def _things_to_try(config: Config) -> str:
    cache = config.cache_config
    ideas = {
        "no --speculative-config": config.speculative_config,
        "no --kv-cache-dtype-skip-layers": getattr(cache, "kv_cache_dtype_skip_layers", None),
        "--kv-cache-dtype auto": cache.cache_dtype != "auto",
        "VLLM_KV_CACHE_LAYOUT=BLHNC": getattr(cache, "kv_cache_layout", "BLHNC") != "BLHNC",
        "--disable-hybrid-kv-cache-manager": not config.model_config.is_hybrid,
        "another --attention-backend": True,
    }
    return f"Try one of: {'; '.join(idea for idea, relevant in ideas.items() if relevant)}"
