"""Tells which architectures a configuration names. Every rank has the same configuration."""

import re


def spelt_with(architecture: str, label: object) -> bool:
    """Ignores case and punctuation, so "minimax_m3" is found in "MiniMaxM3SparseForCausalLM"."""
    return isinstance(label, str) and _squashed(architecture) in _squashed(label)


def model_is(architecture: str, model_config: object) -> bool:
    configs = (getattr(model_config, part, None) for part in ("hf_config", "hf_text_config"))
    return any(
        spelt_with(architecture, label)
        for config in configs
        for label in (getattr(config, "model_type", None), *(getattr(config, "architectures", None) or ()))
    )


def target_or_drafter_is(architecture: str, vllm_config: object) -> bool:
    target = getattr(vllm_config, "model_config", None)
    drafter = getattr(getattr(vllm_config, "speculative_config", None), "draft_model_config", None)
    return model_is(architecture, target) or model_is(architecture, drafter)


def _squashed(label: str) -> str:
    return re.sub(r"[^a-z0-9]", "", label.lower())
