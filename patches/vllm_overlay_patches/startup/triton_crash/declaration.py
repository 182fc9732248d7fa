from vllm_overlay_patches import Hook, PatchFolder, When

_POSITIONS = ".twins:fall_back_for_position_embedding"

PATCH = PatchFolder(__name__).declare(
    name="triton-crash",
    summary="a crash of LLVM's code generator is retried, and then is an error that names the kernel",
    symptoms=(
        "translateLLVMIRToASM",
        "LLVM ERROR:",
        "error: couldn't allocate output register",
        "realloc(): invalid pointer",
    ),
    upstream=("https://github.com/datalab-to/surya/issues/543",),
    when=When(devices=("CUDA", "ROCm")),
    prevents="crash",
    hooks=(
        Hook("triton._C.libtriton", ".fix:generate_code_elsewhere", optional=True, found_in="-"),
        Hook("vllm.model_executor.models.qwen3_vl", _POSITIONS, optional=True, found_in="0.20-"),
        Hook("vllm.model_executor.models.cohere_compass", _POSITIONS, optional=True, found_in="0.30-"),
        Hook(
            "vllm.model_executor.layers.rotary_embedding.common",
            ".twins:fall_back_for_rotary_embedding",
            optional=True,
            found_in="-",
        ),
    ),
    fixture="prepare_cuda",
)
