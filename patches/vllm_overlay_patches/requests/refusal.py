"""Refuses a request with vLLM's own validation error, which its routes turn into HTTP 400."""

import asyncio
import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from vllm_overlay.target import Function
from vllm_overlay_patches.requests import tally

_OURS = "_overlay_refusal"
_MIRRORING_CACHES = ("MultiModalProcessorSenderCache", "LruKeyReplicatedSenderCache")


def refuse(patch: str, parameter: str, message: str) -> NoReturn:
    tally.count(patch, tally.REFUSED)
    raise validation_error(parameter, message)


def validation_error(parameter: str, message: str) -> Exception:
    error: Exception = importlib.import_module("vllm.exceptions").VLLMValidationError(
        message, parameter=parameter
    )
    setattr(error, _OURS, True)
    return error


def then_checking(check: Callable[[Any, Any], None]) -> Function:
    """A wrapper for `process_inputs`. `check` gets the processor and the request that vLLM made."""

    def checked(stock_process: Function) -> Function:
        def process_inputs(self: Any, request_id: str, prompt: Any, *args: Any, **kwargs: Any) -> Any:
            with taking_back_media(self, prompt) as media:
                request = stock_process(self, request_id, prompt, *args, **kwargs)
                media += (
                    getattr(each, "mm_hash", None) or each.identifier for each in request.mm_features or ()
                )
                check(self, request)
            return request

        return process_inputs

    return checked


@contextlib.contextmanager
def taking_back_media(processor: Any, prompt: object) -> Iterator[list[str]]:
    """Rendering a prompt marks its images as sent, so after a refusal the next request would omit them.

    Gives a list for the hashes of further media.
    """
    media: list[str] = []
    try:
        yield media
    except Exception as error:
        if hasattr(error, _OURS) and (media := [*media, *_media_in(prompt)]):
            _forget(getattr(processor, "renderer", processor), media)
        raise


def _media_in(prompt: object) -> Iterator[str]:
    if isinstance(prompt, dict):
        for hashes in (prompt.get("mm_hashes") or {}).values():
            yield from hashes
        for part in ("encoder_prompt", "decoder_prompt"):
            yield from _media_in(prompt.get(part))


def _forget(renderer: Any, media: list[str]) -> None:
    cache: Any = getattr(renderer, "mm_processor_cache", None)
    if hasattr(renderer, "queue_mm_cache_invalidations"):
        renderer.queue_mm_cache_invalidations(media)
    elif type(cache).__name__ in _MIRRORING_CACHES:

        def forget() -> None:
            for each in media:
                cache._cache.pop(each, None)

        # A server renders in a thread, which must not lose an item between looking it up and taking it.
        if asyncio._get_running_loop() and hasattr(renderer, "_mm_executor"):
            renderer._mm_executor.submit(forget)
        else:
            forget()
