"""Tiny models of vLLM's real architectures, with one layer of each kind."""

import functools
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from vllm.model_executor.models import registry

from vllm_overlay_patches.fakes import model

_COMMON = {
    "vocab_size": model.VOCABULARY_SIZE,
    "max_position_embeddings": 4096,
    "bos_token_id": model.STOP,
    "eos_token_id": model.STOP,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "tie_word_embeddings": False,
}
_QWEN3_5_TEXT = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25},
}
_MAMBA2 = {"mamba_n_heads": 1, "mamba_d_head": 32, "mamba_d_state": 16, "mamba_expand": 1}
ATTENTION_ONLY = ("llama", "embedding", "sliding window")
_CONFIGS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", "llama", {"num_hidden_layers": 1}),
    "embedding": ("LlamaForCausalLM", "llama", {"num_hidden_layers": 1}),
    "gdn": (
        "Qwen3_5ForConditionalGeneration",
        "qwen3_5",
        {
            "text_config": _COMMON | _QWEN3_5_TEXT,
            "vision_config": {"depth": 1, "hidden_size": 32, "num_heads": 1, "out_hidden_size": 32},
        },
    ),
    "mamba2": (
        "GraniteMoeHybridForCausalLM",
        "granitemoehybrid",
        _MAMBA2
        | {"layer_types": ["mamba", "attention"], "mamba_chunk_size": 32, "attention_multiplier": 0.2}
        | {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 32},
    ),
    "pure mamba2": (
        "Mamba2ForCausalLM",
        "mamba2",
        {
            "num_hidden_layers": 1,
            "num_heads": 1,
            "expand": 1,
            "state_size": 16,
            "n_groups": 1,
            "chunk_size": 32,
        },
    ),
    "short conv": (
        "Lfm2ForCausalLM",
        "lfm2",
        {"layer_types": ["conv", "full_attention"], "block_dim": 32, "conv_dim": 32},
    ),
    "linear attention": (
        "BailingMoeV2_5ForCausalLM",
        "llama",
        {"num_hidden_layers": 1, "layer_group_size": 2, "first_k_dense_replace": 1, "group_norm_size": 1}
        | {"use_bias": False, "use_qkv_bias": False, "head_dim": 64, "num_experts": 1},
    ),
    "sliding window": (
        "LlamaForCausalLM",
        "llama",
        {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
    ),
}


@functools.cache
def folder(kind: str) -> str:
    architecture, model_type, settings = _CONFIGS[kind]
    model_class = import_architecture(architecture)
    if kind == "mamba2":  # newer transformers rename these layer types, which older vLLM does not expect
        layers = sys.modules[model_class.__module__].ALL_DECODER_LAYER_TYPES
        layers.setdefault("linear_attention", layers.get("mamba"))
        layers.setdefault("full_attention", layers.get("attention"))
    made = Path(shutil.copytree(model.model_folder(), tempfile.mkdtemp(), dirs_exist_ok=True))
    config = {"architectures": [architecture], "model_type": model_type} | _COMMON | settings
    (made / "config.json").write_text(json.dumps(config))
    return str(made)


def import_architecture(name: str) -> Any:
    """vLLM would start another process to inspect a model class that is not imported yet."""
    model_class = registry.ModelRegistry._try_load_model_cls(name)
    registry.ModelRegistry.register_model(name, model_class)
    return model_class
