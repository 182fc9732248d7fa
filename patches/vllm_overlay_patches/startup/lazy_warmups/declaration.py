from vllm_overlay_patches import Hook, PatchFolder

_WARMUP = "vllm.model_executor.warmup"
_QUANTIZATION = "vllm.model_executor.layers.quantization"
_GATE = ".fix:gate_foreign_imports"

PATCH = PatchFolder(__name__).declare(
    name="lazy-warmups",
    summary="a warmup or quantization method of another architecture is neither imported nor run",
    symptoms=(
        "from vllm.model_executor.warmup.minimax_m3_msa_warmup import",
        "in _get_kda_layer",
        "in _warm_inkling_fa4_rel_attention",
        "in _step5_dsa_impl",
        "from vllm.model_executor.models.qwen3_vl import Qwen3_VisionTransformer",
        "import autotune_indexer_wq_b",
        "import DeepseekV4FP8Config",
        "from vllm.models.deepseek_v41 import (",
        "import Inkling2QuantConfig",
        "in _warmup_ll_bf16_router_gemm",
    ),
    issues=[49859],
    since="0.20.0",
    prevents="crash",
    hooks=(
        Hook(_QUANTIZATION, ".quantization:import_only_the_method_asked_for"),
        Hook("vllm.config.model", ".quantization:note_whose_checkpoint_is_examined"),
        Hook(f"{_QUANTIZATION}.utils.config_utils", _GATE, optional=True, found_in="0.29-"),
        Hook(f"{_WARMUP}.kernel_warmup", _GATE, found_in="0.24-"),
        Hook(f"{_WARMUP}.kernel_warmup", ".router:gate_router_warmup", found_in="0.26"),
        Hook(f"{_WARMUP}.kimi_k3_triton_warmup", _GATE, optional=True, found_in="0.27-0.31"),
        Hook(f"{_WARMUP}.fa4_cutedsl_warmup", _GATE, optional=True, found_in="0.28-0.29"),
        Hook(f"{_WARMUP}.step5_dsa_warmup", _GATE, optional=True, found_in="0.33"),
        Hook(f"{_WARMUP}.qwen_vl_triton_warmup", _GATE, optional=True, found_in="0.30-"),
    ),
    fixture="prepare_cuda",
)
