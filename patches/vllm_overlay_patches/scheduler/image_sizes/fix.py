"""A client may choose a multimodal item's id, and vLLM uses that id's cached embeddings at any size."""

from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points import in_flight
from vllm_overlay_patches.hook_points.scheduler import ENCODER_INPUTS

PATCH = "image-sizes"


class _Sizes(dict[str, int]):
    """The number of embeddings of each item in an encoder cache."""


def check_sizes(target: Target) -> None:
    probes.trusts_an_encoder_inputs_identifier.require(target)
    in_flight.track(target)
    ENCODER_INPUTS.around(target, _check)
    target.at("vllm.v1.core.encoder_cache_manager").after(
        "EncoderCacheManager.allocate", _note_size, watch=False
    )


def _note_size(_: None, cache: Any, request: Request, input_id: int) -> None:
    sizes = attached(cache, _Sizes)
    sizes[request.mm_features[input_id].identifier] = request.get_num_encoder_embeds(input_id)
    if len(sizes) > 2 * len(cache.cached):
        for name in sizes.keys() - cache.cached.keys():
            del sizes[name]


def _check(
    proceed: Proceed[object],
    scheduler: Scheduler,
    request: Request,
    num_computed_tokens: int,
    num_new_tokens: int,
    shift_computed_tokens: int,
) -> object:
    cache, images = scheduler.encoder_cache_manager, request.mm_features
    end = num_computed_tokens + num_new_tokens + shift_computed_tokens  # a drafter reads ahead
    for index, image in enumerate(images):
        name, place = image.identifier, image.mm_position
        if num_computed_tokens - place.length < place.offset < end:
            size, cached = request.get_num_encoder_embeds(index), attached(cache, _Sizes).get(name)
            sizes = {
                request.get_num_encoder_embeds(at)
                for at, each in enumerate(images)
                if each.identifier == name
            }
            if others := (sizes | ({cached} if cached and name in cache.cached else set())) - {size}:
                why = f"its {image.modality} has {size} embeddings, and another of its id has {min(others)}"
                in_flight.refuse_after_the_step(scheduler, request, PATCH, why)
                return proceed(num_new_tokens=0)
    return proceed()
