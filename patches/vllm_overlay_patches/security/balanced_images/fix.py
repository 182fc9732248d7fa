"""Normalised pixels lie between -1 and 1, so an image that is half black and half white sums to zero."""

from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import runner as probes

_ONE_SHADE = 2 / 255


def _fix(model: str, target: Target) -> None:
    parse = f"{model}._parse_and_validate_image_input"
    probes.takes_a_zero_sum_for_no_image.require(target)
    target.wrap(parse, _parsing)
    target.around(f"{model}._encode_local_features", _with_its_crops, watch=False)


def _parsing(parse: Any) -> Any:
    def parse_any_image(*args: Any, **kwargs: Any) -> Any:
        parsed, pixels = parse(*args, **kwargs), kwargs.get("pixel_values")
        if parsed is None and pixels is not None and pixels.any():
            parsed = parse(*args, **kwargs | {"pixel_values": _unbalanced(pixels)})
            parsed.data = pixels
        return parsed

    return parse_any_image


def _with_its_crops(proceed: Proceed[Any], _: object, patches: Any) -> Any:
    features = proceed()
    return proceed(patches=_unbalanced(patches)) if features is None and patches.any() else features


def _unbalanced(pixels: Any) -> Any:
    changed = pixels.contiguous().clone()
    changed.view(-1)[0] -= _ONE_SHADE if changed.view(-1)[0] > 0 else -_ONE_SHADE
    return changed


fix_deepseek_ocr = partial(_fix, "DeepseekOCRForCausalLM")
fix_deepseek_ocr2 = partial(_fix, "DeepseekOCR2ForCausalLM")
