from vllm_overlay import Hook, Patch

_POSITIONS = f"{__package__}.twins:fall_back_for_position_embedding"

PATCH = Patch(
    name="triton-crash",
    family="startup",
    summary="LLVM's code generator runs in a process of its own, so its crash does not end the engine",
    symptoms=(
        "translateLLVMIRToASM",
        "LLVM ERROR:",
        "error: couldn't allocate output register",
        "realloc(): invalid pointer",
    ),
    upstream=("https://github.com/datalab-to/surya/issues/543",),
    hooks=(
        Hook("triton._C.libtriton", f"{__package__}.fix:generate_code_elsewhere", optional=True),
        Hook("vllm.model_executor.models.qwen3_vl", _POSITIONS, optional=True),
        Hook("vllm.model_executor.models.cohere_compass", _POSITIONS, optional=True),
        Hook(
            "vllm.model_executor.layers.rotary_embedding.common",
            f"{__package__}.twins:fall_back_for_rotary_embedding",
            optional=True,
        ),
    ),
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_cuda",
)
