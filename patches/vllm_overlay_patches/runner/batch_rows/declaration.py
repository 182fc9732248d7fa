from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="batch-rows",
    summary="a request never inherits allowed tokens, token ids or embeddings from its `InputBatch` row",
    issues=[43894, 57719],
    fixed_in="0.34.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.worker.gpu_input_batch", ".fix:clean_rows", optional=True)],
)
