"""Configurations with the cache geometry of published models. They have no weights."""

from typing import Any

Config = dict[str, Any]

_COMMON: Config = {
    "dtype": "bfloat16",
    "hidden_size": 1024,
    "intermediate_size": 256,
    "vocab_size": 4096,
    "max_position_embeddings": 1 << 18,
}


def qwen(layers: int, kv_heads: int, state_heads: int) -> Config:
    """Qwen3.5 and Qwen3-Next: every fourth layer is attention, and the others are Gated DeltaNet.

    27B is qwen(64, 4, 48), 35B-A3B is qwen(40, 2, 32), and 9B is qwen(32, 4, 32).
    """
    return {
        **_COMMON,
        "architectures": ["Qwen3NextForCausalLM"],
        "model_type": "qwen3_next",
        "num_hidden_layers": layers,
        "layer_types": [
            "linear_attention" if (layer + 1) % 4 else "full_attention" for layer in range(layers)
        ],
        "num_attention_heads": 4 * kv_heads,
        "num_key_value_heads": kv_heads,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": state_heads,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
    }


def kimi_linear(layers: int = 27) -> Config:
    """Multi-head latent attention between Kimi Delta Attention layers."""
    attention = [*range(4, layers, 4), layers]
    return {
        **_COMMON,
        "architectures": ["KimiLinearForCausalLM"],
        "model_type": "kimi_linear",
        "num_hidden_layers": layers,
        "first_k_dense_replace": layers,
        "num_attention_heads": 32,
        "num_key_value_heads": 32,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "mla_use_nope": True,
        "linear_attn_config": {
            "full_attn_layers": attention,
            "kda_layers": [layer for layer in range(1, layers) if layer not in attention],
            "num_heads": 32,
            "head_dim": 128,
            "short_conv_kernel_size": 4,
        },
    }


def llama(layers: int, kv_heads: int, head_size: int) -> Config:
    return {
        **_COMMON,
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": layers,
        "num_attention_heads": 4 * kv_heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
    }


def llama4(layers: int) -> Config:
    """Three layers in four see only their own chunk of the text."""
    return llama(layers, 8, 128) | {
        "architectures": ["Llama4ForCausalLM"],
        "model_type": "llama4_text",
        "attention_chunk_size": 8192,
        "layer_types": [
            "chunked_attention" if (layer + 1) % 4 else "full_attention" for layer in range(layers)
        ],
    }


def deepseek_sparse(layers: int) -> Config:
    """DeepSeek-V3.2: latent attention over the tokens that an indexer picks from a cache of its own."""
    return {
        **_COMMON,
        "architectures": ["DeepseekV32ForCausalLM"],
        "model_type": "deepseek_v3",
        "num_hidden_layers": layers,
        "first_k_dense_replace": layers,
        "num_attention_heads": 128,
        "num_key_value_heads": 128,
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "index_topk": 2048,
        "index_n_heads": 64,
        "index_head_dim": 128,
    }
