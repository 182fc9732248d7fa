from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="kv-transfer-params",
    summary="kv_transfer_params that would crash a NIXL or Mooncake node, or leak its blocks, are refused",
    when=When(flags="--kv-transfer-config"),
    prevents="crash",
    under_observe="counts",
    hooks=[
        Hook("vllm.v1.engine.input_processor", ".fix:check_at_admission"),
        Hook("vllm.v1.engine.async_llm", ".fix:withhold_from_notices", found_in="0.26-"),
        Hook("vllm.entrypoints.serve", ".fix:check_batches"),
    ],
    fixture="prepare_routes",
)
