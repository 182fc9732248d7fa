"""A client may give an image its id. vLLM takes the cached embeddings of that id, whatever their number."""

from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target, attached
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.seams import plans
from vllm_overlay_patches.seams.scheduler import IMAGES, in_the_prompt

PATCH = "image-sizes"


class _Sizes(dict[str, int]):
    """Of the images that an encoder cache has been given."""


def check_sizes(target: Target) -> None:
    if "encoder_cache_mismatch" in source_of(target.module.__name__):
        raise NotNeeded("the scheduler checks the size of a cached image")
    plans.track(target)
    IMAGES.around(target, "sizes", _check)
    target.at("vllm.v1.core.encoder_cache_manager").after(
        "EncoderCacheManager.allocate", _note_size, watch=False
    )


def _note_size(_: None, cache: Any, request: Any, input_id: int) -> None:
    sizes = attached(cache, _Sizes)
    sizes[request.mm_features[input_id].identifier] = request.get_num_encoder_embeds(input_id)
    if len(sizes) > 2 * len(cache.cached):
        for name in sizes.keys() - cache.cached.keys():
            del sizes[name]


@in_the_prompt
def _check(
    proceed: Proceed[object],
    scheduler: Any,
    request: Any,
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
                plans.refuse_after_the_step(scheduler, request, PATCH, why)
                return proceed(num_new_tokens=0)
    return proceed()
