"""Tells which of a release's Mamba layers work with speculative decoding."""

import os

from vllm_overlay.modules import locate
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.compat.runners import V1_MODULE

_LAYERS = "vllm.model_executor.layers.mamba"
# The module of each model type's Mamba layer, for the layers that began without support for drafts.
_LAYER_OF = {
    **dict.fromkeys(("mamba", "falcon_mamba", "jamba"), f"{_LAYERS}.mamba_mixer"),
    **dict.fromkeys(("lfm2", "lfm2_moe"), f"{_LAYERS}.short_conv"),
}


def can_take_back_drafts(model_type: str) -> bool:
    """Returns False only if the model is known not to. It imports nothing, since the API server asks."""
    if model_type == "mamba2":
        return _counts_accepted_tokens_without_attention()
    layer = _LAYER_OF.get(model_type)
    return layer is None or not locate(layer) or "num_accepted_tokens" in source_of(layer)


def _counts_accepted_tokens_without_attention() -> bool:
    """The V1 runner counts them only for hybrids, and vLLM may fall back to it unless V2 is asked for."""
    if locate(V1_MODULE) is None:
        return True
    v2_counts_them = "is_attention_free" in source_of("vllm.v1.worker.gpu.model_states")
    return v2_counts_them and os.environ.get("VLLM_USE_V2_MODEL_RUNNER") == "1"
