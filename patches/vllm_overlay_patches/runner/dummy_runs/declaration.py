from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="dummy-runs",
    summary="an idle data-parallel rank's dummy run does not overwrite the KV cache of earlier requests",
    upstream=["https://github.com/vllm-project/vllm/pull/49757"],
    since="0.19.0",
    fixed_in="0.27.0",
    when=When(flags="--data-parallel-size"),
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.worker.gpu_model_runner", ".fix:clear_slot_mappings", optional=True, found_in="0.19"),
        Hook("vllm.v1.worker.block_table", ".fix:clear_vacated_rows", optional=True),
        Hook(
            "vllm.v1.worker.gpu.block_table", ".fix:clear_dummy_tables", optional=True, found_in="0.21-0.26"
        ),
    ],
    fixture="prepare_fake_gpu",
)
