"""These models search the prompt for placeholder tokens, and take one that a client typed for an image."""

import contextlib
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import runner as probes

_TEXT = -1


def pass_over_strays(target: Target) -> None:
    probes.searches_the_prompt_for_placeholders.require(target)
    for path in probes.mrope_methods_in(target):
        target.around(path, _again_without_strays, watch=False)


def _again_without_strays(
    proceed: Proceed[Any], model: Any, input_tokens: list[int], mm_features: Any
) -> Any:
    with contextlib.suppress(IndexError, ValueError, RuntimeError):
        if (found := proceed())[0].shape[-1] == len(input_tokens):
            return found
    tokens = [_TEXT] * len(input_tokens)
    for feature in mm_features:
        start = feature.mm_position.offset
        end = start + feature.mm_position.length
        tokens[start:end] = input_tokens[start:end]
        for at, side in ((start - 1, "start"), (end, "end")):
            if tokens[at : at + 1] == [_TEXT]:
                tokens[at] = _marker(model.config, feature.modality, side)
    return proceed(input_tokens=tokens)


def _marker(config: object, modality: str, side: str) -> int:
    return getattr(config, f"{modality}_{side}_token_id", None) or getattr(
        config, f"vision_{side}_token_id", _TEXT
    )
