"""Seeded traffic for an engine on the fake GPU, aimed at the lengths and moments where its paths change."""

import importlib
import json
import math
import random
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from vllm import EngineArgs
from vllm.lora.request import LoRARequest

from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.fakes.fake_gpu.engine import DRAFT, TOLERANCE, Engine, text

CHUNK = 16
REQUESTS = 6


def wrong_answers(setup, seeds):
    options = {"long_prefill_token_threshold": CHUNK} | (setup.options or {})
    if "mamba_cache_mode" not in EngineArgs.__dataclass_fields__:  # later releases have only "align"
        options.pop("mamba_cache_mode", None)
    if options.get("enable_lora"):
        _interpret_lora_kernels_quickly()
    engine = Engine(setup.kind, setup.runner, setup.drafter, **options)
    return [wrong for seed in seeds for wrong in _play(engine, seed)]


def _play(engine, seed):
    """With an odd seed, copies land late. With one seed in three, the whole KV cache turns to NaN once."""
    dice = random.Random(seed)
    engine.let_copies_land_late(seed % 2 == 1)
    scheduler, replies = engine.core.scheduler, []
    for _ in range(REQUESTS):
        replies.append(_add_a_request(engine, dice, seed))
        for _ in range(dice.randrange(3)):
            engine.ngram_drafts = [DRAFT] * dice.choice([0, 1, 2, 2])
            engine.step()
            if scheduler.running and dice.random() < 0.15:
                _preempt(engine, dice.choice(scheduler.running))
        if seed % 3 == 2 and len(replies) == REQUESTS - 1:
            _fill_the_cache_with_nan(engine)
    errors = [engine.error_of(reply) for reply in replies]
    return [
        f"seed {seed}, request {index}: a prompt of {len(reply.prompt)} tokens is off by {error:.2f} nats"
        for index, (reply, error) in enumerate(zip(replies, errors, strict=True))
        if not error < TOLERANCE
    ]


def _add_a_request(engine, dice, seed):
    """Half of them share a prefix of whole blocks, so that only their last few tokens are computed."""
    shared = text(dice.choice([0, 0, CHUNK, 2 * CHUNK]), seed)
    prompt = shared + text(dice.choice([1, 1, 2, 3, 3, 5, 14]), dice.random())
    sampling = {"prompt_logprobs": 0} if len(prompt) > 1 and dice.random() < 0.15 else {}
    adapter = dice.choice([None, _adapter(1), _adapter(2)]) if engine.core.vllm_config.lora_config else None
    return engine.add(prompt, dice.randrange(1, 9), dice.choice([None, DRAFT, DRAFT]), adapter, **sampling)


def _preempt(engine, request):
    """As vLLM does when it runs out of blocks. The simulation covers preemption with output in flight."""
    if not request.num_output_placeholders:
        queues.preempt(engine.core.scheduler, request)


def _fill_the_cache_with_nan(engine):
    with torch.inference_mode():
        for layer in engine.runner.compilation_config.static_forward_context.values():
            caches = getattr(layer, "kv_cache", ())
            for cache in caches if isinstance(caches, list | tuple) else [caches]:
                cache.fill_(math.nan)


def _interpret_lora_kernels_quickly():
    """vLLM splits each product among 64 programs, which the interpreter would run one after another."""
    shrink = importlib.import_module("vllm.lora.ops.triton_ops.lora_shrink_op")
    configure = shrink.get_lora_op_configs
    shrink.get_lora_op_configs = lambda *args, **kwargs: configure(*args, **kwargs) | {"split_k": 1}


_adapters = {}


def _adapter(number):
    if number not in _adapters:
        folder, generator = Path(tempfile.mkdtemp()), torch.Generator().manual_seed(number)
        name = "base_model.model.model.layers.0.self_attn.o_proj.lora_{}.weight"
        shapes = {"A": (8, 32), "B": (32, 8)}
        weights = {
            name.format(part): torch.randn(shape, generator=generator) / 4 for part, shape in shapes.items()
        }
        save_file(weights, folder / "adapter_model.safetensors")
        config = {"r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
        (folder / "adapter_config.json").write_text(json.dumps(config))
        _adapters[number] = LoRARequest(f"adapter {number}", number, str(folder))
    return _adapters[number]
