"""Changes to a new engine's configuration that avoid common faults, and do not change what the model says."""

import os
from typing import Any

NO_SPECULATION, SMALLER_KV_CACHE = "no-speculation", "smaller-kv-cache"
SHARE_OF_THE_KV_CACHE = 0.85
IN_WORDS = {
    NO_SPECULATION: "without speculative decoding",
    SMALLER_KV_CACHE: f"with {SHARE_OF_THE_KV_CACHE:.0%} of its KV cache",
}


def apply(measures: tuple[str, ...], config: Any, first_num_gpu_blocks: int) -> None:
    """Call this in the new engine's process, so that the keeper's config stays as it was."""
    if NO_SPECULATION in measures:
        # vLLM might now choose its other model runner, which draws other random numbers for a seed.
        if hasattr(config, "use_v2_model_runner"):
            os.environ["VLLM_USE_V2_MODEL_RUNNER"] = str(int(config.use_v2_model_runner))
        config.speculative_config = None
    if SMALLER_KV_CACHE in measures:
        config.cache_config.num_gpu_blocks_override = int(first_num_gpu_blocks * SHARE_OF_THE_KV_CACHE)
