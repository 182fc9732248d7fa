from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="graph-dispatch",
    summary="with Mamba layers, a prefill chunk of a decode's length does not replay the decode CUDA graph",
    issues=[53051, 49918, 57720],
    upstream=["https://github.com/vllm-project/vllm/pull/55178"],
    since="0.19.0",
    fixed_in="0.34.0",
    when=When(models="one with Mamba layers"),
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.worker.gpu_model_runner", ".v1_runner:tell_prefills_from_decodes", optional=True),
        Hook(
            "vllm.v1.worker.gpu.model_runner",
            ".v2_runner:keep_prefills_from_graphs",
            optional=True,
            found_in="0.21-0.27",
        ),
        Hook(
            "vllm.v1.worker.gpu.model_states.mamba_hybrid",
            ".v2_runner:run_last_tokens_as_decodes",
            optional=True,
            found_in="0.21-0.30",
        ),
    ],
    fixture="prepare_fake_gpu",
)
