"""How each model is served on the release under test."""

from tests.support import RELEASE
from vllm_overlay.versions import among

_JSON_WITHOUT_PADDING = {"structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True}}
_NGRAM_DRAFTS = {
    "method": "ngram",
    "num_speculative_tokens": 4,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}
_DRAFTS_AND_TOOLS = {
    "speculative_config": _NGRAM_DRAFTS,
    "enable_auto_tool_choice": True,
    "tool_call_parser": "pythonic",
}

SMOLLM = {
    "dtype": "float32",
    "fail_on_environ_validation": True,
    **_JSON_WITHOUT_PADDING,
    **(_DRAFTS_AND_TOOLS if among(RELEASE, "0.26") else {}),
    **({"enable_scale_out": True} if among(RELEASE, "0.35-") else {}),  # for /inference/v1/generate
}
HYBRID = {
    "dtype": "bfloat16",
    "language_model_only": True,
    "speculative_config": {"method": "mtp", "num_speculative_tokens": 2},
    **_JSON_WITHOUT_PADDING,
}
