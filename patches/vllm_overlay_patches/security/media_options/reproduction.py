"""Sends options that vLLM would pass on with any image or video. The requests hold none."""

import weakref
from functools import partial
from unittest import mock

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, require, web

_SETS = 20
_CHAT = {"messages": [web.GREETING], "max_tokens": 1}


def _is_refused(field: str, options: object) -> None:
    web.session(web.is_refused, "/v1/chat/completions", field, _CHAT | {field: options})


def _many_sets_of_options() -> None:
    needs_a_flag = hasattr(web.arguments_of(), "trust_request_mm_kwargs")
    require(not needs_a_flag, "route that takes a request's options by default")
    kind = web.found_in("MossAudioProcessingInfo", "model_executor.models.moss_audio")
    info = kind(mock.Mock(get_merged_mm_kwargs=dict))
    info._processor_config_defaults = {}  # or it would read the model's files
    made = [weakref.ref(info.get_hf_processor(audio_token_id=each)) for each in range(_SETS)]
    if all(each() for each in made):
        raise Fault(f"a processor is kept for each of {_SETS} sets of options")


CASES = Cases(PAGED_MODEL, partial(web.session, web.is_served))
CASES.add("a revision of the model's code", _is_refused, "mm_processor_kwargs", {"code_revision": "other"})
CASES.add("a GPU decoder", _is_refused, "media_io_kwargs", {"video": {"backend": "deepstream"}})
CASES.add("a billion frames", _is_refused, "media_io_kwargs", {"video": {"max_frames": 10**9}})
CASES.add("a huge min_pixels", _is_refused, "mm_processor_kwargs", {"min_pixels": 10**12})
CASES.add("a million tiles", _is_refused, "mm_processor_kwargs", {"max_dynamic_patch": 10**6})
CASES.add("ever new options for MOSS-Audio", _many_sets_of_options, fails_on="0.24-0.30")
