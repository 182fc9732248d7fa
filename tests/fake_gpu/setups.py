"""The engines that the traffic is played on."""

from typing import NamedTuple


class Setup(NamedTuple):
    kind: str
    runner: str = ""
    drafter: str = ""
    options: dict | None = None


_CACHING = {"enable_prefix_caching": True}
_ADAPTERS = {"enable_lora": True, "max_loras": 2, "max_lora_rank": 8}
SETUPS = {
    "gdn": Setup("gdn", options=_CACHING),
    "gdn, MTP": Setup("gdn", drafter="mtp"),
    "gdn, MTP, caching": Setup("gdn", drafter="mtp", options=_CACHING),
    "gdn, n-grams, caching": Setup("gdn", drafter="ngram", options=_CACHING),
    "gdn, MTP, V2": Setup("gdn", "V2", "mtp"),
    "mamba2": Setup("mamba2"),
    "mamba2, caching": Setup("mamba2", options=_CACHING),
    "mamba2, n-grams": Setup("mamba2", drafter="ngram"),
    "mamba2, n-grams, caching": Setup(
        "mamba2", drafter="ngram", options=_CACHING | {"mamba_cache_mode": "align"}
    ),
    "mamba2, V2": Setup("mamba2", "V2"),
    "short conv, n-grams": Setup("short conv", drafter="ngram"),
    "linear attention": Setup("linear attention"),
    "sliding window, n-grams": Setup("sliding window", drafter="ngram", options=_CACHING),
    "sliding window, V2": Setup("sliding window", "V2", options=_CACHING),
    "LoRA": Setup("llama", options=_CACHING | _ADAPTERS),
    "LoRA, V2": Setup("llama", "V2", options=_CACHING | _ADAPTERS),
}
