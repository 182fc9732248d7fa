"""Lists the places where code that runs for every model imports one architecture's code."""

from dataclasses import dataclass

_WARMUP = "vllm.model_executor.warmup"
_MODELS = "vllm.models"


@dataclass(frozen=True)
class Site:
    function: str
    architecture: str
    modules: tuple[str, ...]
    """What the function imports. It looks for instances of their classes, and otherwise does nothing."""
    warmup: str | None = None
    """An imported function that does the looking."""
    layers_in: str | None = None
    """The module of the classes that are looked for, if the function imports it only indirectly."""
    found_in: str = ""
    """The releases that must have the function, where its module has other sites."""


SITES = {
    f"{_WARMUP}.kernel_warmup": (
        Site(
            "kernel_warmup",
            "minimax_m3",
            (f"{_WARMUP}.minimax_m3_msa_warmup",),
            warmup="minimax_m3_msa_warmup",
            layers_in=f"{_MODELS}.minimax_m3.nvidia.model",
            found_in="0.24-",
        ),
        Site(
            "_run_flashinfer_autotune_dummy_runs",
            "deepseek_v41",
            (f"{_MODELS}.deepseek_v41.attention",),
            warmup="autotune_indexer_wq_b",
            found_in="0.34-",
        ),
    ),
    f"{_WARMUP}.kimi_k3_triton_warmup": (
        Site("_get_kda_layer", "kimi_k3", (f"{_MODELS}.kimi_k3.nvidia.kda",)),
    ),
    f"{_WARMUP}.fa4_cutedsl_warmup": (
        Site(
            "_warm_inkling_fa4_rel_attention",
            "inkling",
            (f"{_MODELS}.inkling.configs", f"{_MODELS}.inkling.nvidia.ops.fa4_rel_attention"),
        ),
    ),
    f"{_WARMUP}.step5_dsa_warmup": (
        Site("_step5_dsa_impl", "step5", (f"{_MODELS}.step5.nvidia.sparse_attention",)),
    ),
    f"{_WARMUP}.qwen_vl_triton_warmup": (
        Site("_warm_vision", "qwen3_vl", ("vllm.model_executor.models.qwen3_vl",)),
    ),
    "vllm.model_executor.layers.quantization.utils.config_utils": (
        Site(
            "is_shared_expert_quant_fse_compatible",
            "deepseek_v4",
            (f"{_MODELS}.deepseek_v4.quant_config", f"{_MODELS}.deepseek_v41.quant_config"),
        ),
    ),
}
