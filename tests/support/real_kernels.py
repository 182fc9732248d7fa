"""vLLM's own Triton kernels, with argument types guessed from their parameters' names."""

import importlib
import re

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from vllm_overlay.modules import locate

HOPPER = GPUTarget("cuda", 90, 32)
_MODULES = (
    "v1.attention.ops.triton_merge_attn_states",
    "v1.attention.ops.triton_prefill_attention",
    "v1.sample.rejection_sampler",
    "v1.worker.gpu.sample.gumbel",
    "v1.worker.gpu.sample.logprob",
    "v1.worker.gpu.sample.min_p",
    "v1.worker.gpu.sample.penalties",
    "v1.worker.gpu.input_batch",
    "v1.worker.gpu.sample.logit_bias",
    "v1.worker.gpu.sample.bad_words",
    "v1.worker.gpu.sample.prompt_logprob",
    "v1.worker.gpu.structured_outputs",
    "v1.worker.gpu.block_table",
    "v1.worker.gpu.buffer_utils",
    "v1.worker.gpu.metrics.logits",
    "v1.spec_decode.utils",
    "v1.worker.gpu.spec_decode.rejection_sampler",
    "v1.worker.gpu.spec_decode.rejection_sampler_utils",
    "v1.worker.gpu.cp_utils",
    "v1.worker.gpu.mm.rope",
    "v1.attention.ops.common",
    "model_executor.layers.activation",
)
_INDICES = re.compile(r"idx|ids|_id|len|loc|num_|count|mapping|token|pos|seed|mask|table", re.IGNORECASE)
_TENSOR = re.compile(r"_ptr$|^(?:[A-Z]\w*|[qkvxy]|cos|sin|output|\w+_(?:output|lse))$")


def _specialised(kernel):
    signature, constants = {}, {}
    for parameter in kernel.params:
        name = parameter.name
        if parameter.is_constexpr:
            signature[name] = "constexpr"
            sized = re.search(r"BLOCK|SIZE|DIM|^[DE]\w?$|^L[kv]$|^pad", name, re.IGNORECASE)
            constants[name] = 64 if sized else int("group" in name)
        elif _TENSOR.search(name):
            signature[name] = "*i32" if _INDICES.search(name) else "*fp16" if len(name) == 1 else "*fp32"
        else:
            signature[name] = "fp32" if re.search("scale|eps", name) else "i32"
    return ASTSource(kernel, signature, constants)


def candidates():
    """Not all of the guesses compile."""
    for name in filter(locate, (f"vllm.{each}" for each in _MODULES)):
        for value in list(vars(importlib.import_module(name)).values()):
            if isinstance(value, JITFunction) and value.__module__ == name and "kernel" in value.__name__:
                yield _specialised(value)


def compile_some(count, target=HOPPER):
    """Pairs of a source and what it compiled to."""
    compiled = []
    for source in candidates():
        try:
            compiled.append((source, triton.compile(source, target=target)))
        except triton.CompilationError:
            continue
        if len(compiled) == count:
            return compiled
    raise AssertionError(f"only {len(compiled)} kernels compile")
