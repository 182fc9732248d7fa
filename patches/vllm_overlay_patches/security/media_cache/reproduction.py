"""Passes items through vLLM's real pair of caches."""

import importlib
from types import SimpleNamespace
from typing import Any

from vllm.config import MultiModalConfig
from vllm.multimodal.inputs import MultiModalKwargsItem, PlaceholderRange
from vllm.sampling_params import SamplingParams

from vllm_overlay import Cases, Fault
from vllm_overlay.modules import locate
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, require
from vllm_overlay_patches.fakes.engine import PROMPT, ScriptedEngine, call_with_known

_CONFIG = SimpleNamespace(get_multimodal_config=MultiModalConfig)


def _cache(side: str) -> Any:
    require(locate("vllm.renderers"), "renderer")
    caches = importlib.import_module("vllm.multimodal.cache")
    names = (f"MultiModal{side}Cache", f"MultiModalProcessor{side}Cache", f"LruKeyReplicated{side}Cache")
    return next(getattr(caches, name) for name in names if hasattr(caches, name))(_CONFIG)


def _rendered(sender: Any) -> Any:
    fresh: Any = None if sender.is_cached_item("a") else (MultiModalKwargsItem.dummy(), [])
    return sender.get_and_update_item(fresh, "a")[0]


def _is_sent_once() -> None:
    sender, processor = _cache("Sender"), ScriptedEngine().processor
    type(processor.model_config).is_multimodal_model, processor.mm_encoder_cache_size = True, 1
    prompt = {
        "type": "multimodal",
        "prompt_token_ids": list(PROMPT),
        "mm_kwargs": {"image": [_rendered(sender)]},
        "mm_hashes": {"image": ["a"]},
        "mm_placeholders": {"image": [PlaceholderRange(0, 1)]},
    }
    call_with_known(processor.process_inputs, "a", prompt, SamplingParams(), supported_tasks=("generate",))
    if _rendered(sender) is not None:
        raise Fault("an image that the engine has is sent again")


def _after_a_refusal() -> None:
    sender = _cache("Sender")
    _rendered(sender)  # and then found too long, so that the engine never sees it
    with Fault.on(AssertionError, saying="every later request with that image fails"):
        try:
            _cache("Receiver").get_and_update_item(_rendered(sender), "a")
        except Exception as error:
            if type(error).__name__ != "MultiModalCacheMissError":  # on which vLLM fixes its record
                raise


def _a_name_is_used_again() -> None:
    receiver, newer = _cache("Receiver"), MultiModalKwargsItem.dummy(2)
    receiver.get_and_update_item(MultiModalKwargsItem.dummy(1), "a")
    if receiver.get_and_update_item(newer, "a") is not newer:
        raise Fault("the model gets an earlier image, with the placeholders of this one")


CASES = Cases(SCRIPTED_MODEL, _is_sent_once)
CASES.add("an image's first request is refused", _after_a_refusal, fails_on="0.18-0.27")
CASES.add("the front end has forgotten a uuid", _a_name_is_used_again)
