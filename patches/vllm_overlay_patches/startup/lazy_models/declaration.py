from vllm_overlay_patches import Hook, PatchFolder

_ROUTER = "vllm.model_executor.layers.fused_moe.router.custom_routing_router"

PATCH = PatchFolder(__name__).declare(
    name="lazy-models",
    summary="the model runners and the MoE router do not import models that are not being served",
    symptoms=(
        "import Eagle3DeepseekV2ForCausalLM",
        "import dspark_draft_supports_eplb",
        "import token_choice_with_bias",
        "import Llama4MoE",
    ),
    prevents="crash",
    hooks=(
        Hook("vllm.v1.spec_decode", ".fix:defer_imports_below", optional=True, found_in="-0.33"),
        Hook("vllm.v1.worker.gpu", ".fix:defer_imports_below", optional=True, found_in="0.32-0.34"),
        Hook(_ROUTER, ".routing:compare_only_with_loaded_models", optional=True, found_in="0.18-"),
    ),
    fixture="prepare_cuda",
)
