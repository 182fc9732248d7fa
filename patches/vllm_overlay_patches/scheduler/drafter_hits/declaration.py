from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="drafter-hits",
    summary="with EAGLE or MTP, a prefix cache hit ends at the same token in every KV cache group",
    since="0.19.0",
    fixed_in="0.26.0",
    when=When(models=("sliding-window", "hybrid"), flags="--speculative-config"),
    symptoms=["aligned_length is not compatible with eagle"],
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.core.kv_cache_coordinator", ".fix:lend_mamba_groups_no_block", found_in="0.20-0.25"),
        Hook("vllm.v1.core.single_type_kv_cache_manager", ".windows:shorten_window_hits", found_in="0.19"),
    ],
)
