from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="graph-outputs",
    summary="prompt logprobs and token embeddings are not read from memory that another CUDA graph reused",
    issues=[53488],
    fixed_in="0.34.0",
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.worker.gpu_model_runner", ".fix:keep_for_prompt_logprobs", optional=True),
        Hook(
            "vllm.model_executor.layers.pooler.tokwise.methods",
            ".fix:keep_for_pooling",
            optional=True,
            found_in="-0.27",
        ),
    ],
    fixture="prepare_fake_gpu",
)
