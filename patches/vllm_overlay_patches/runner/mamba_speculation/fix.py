"""vLLM accepts speculative decoding for any model, but some Mamba layers cannot undo a rejected draft."""

import logging
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat import recurrent_layers

logger = logging.getLogger("vllm.overlay")


def serve_without_drafts(target: Target) -> None:
    target.around("EngineArgs.create_speculative_config", _none_if_answers_would_be_wrong, watch=False)


def _none_if_answers_would_be_wrong(proceed: Proceed[object], _: object, target_model_config: Any) -> object:
    if (speculative_config := proceed()) is None:
        return None
    model_type = target_model_config.hf_text_config.model_type
    if recurrent_layers.can_take_back_drafts(model_type):
        return speculative_config
    logger.warning(
        "vllm-overlay: speculative decoding is off, because this vLLM cannot take a rejected draft back "
        "out of the Mamba state of a %s model, and would answer wrongly",
        model_type,
    )
    return None
