from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="kv-page-size",
    summary="a model whose layers' KV page sizes do not divide each other still gets a valid KV cache",
    symptoms=(
        "The page size of the layer is not divisible by the maximum page size",
        "page size is not divisible by the maximum page size and cannot be padded",
        "assert new_spec.page_size_bytes == max_page_size",
        "block_size must be divisible by hash_block_size",
        "Padded KV pages do not support kernel block splitting",
        "does not store blocks as dense, unpadded pages",
        "different block sizes are not compatible with chunked local attention",
        "All drafting layers should belong to the same kv cache group",
        "are out of bounds for storage of size",
    ),
    issues=[38979, 43626, 46480, 42927, 51752, 55622],
    # Without them, a model that only this patch can start may write wrong text.
    requires=("kv-draft-blocks", "kv-prefix-state"),
    when=When(models=("hybrid", "sliding-window")),
    prevents="crash",
    hooks=[
        Hook("vllm.v1.core.kv_cache_utils", "..replanning:wrap_planner", found_in="-0.32"),
        Hook("vllm.v1.core.kv_cache_planning", "..replanning:wrap_planner", optional=True, found_in="0.33-"),
        Hook("vllm.v1.worker.worker_base", "..workers:take_part"),
        Hook("vllm.v1.executor.abstract", "..workers:listen_for_silence"),
        Hook(
            "vllm.v1.worker.gpu_model_runner", "..workers:name_the_drafter", optional=True, found_in="-0.33"
        ),
        Hook(
            "vllm.v1.core.sched.scheduler",
            ".hits:save_states_where_hits_end",
            optional=True,
            found_in="0.18-0.34",
        ),
        Hook(
            "vllm.v1.core.kv_cache_coordinator",
            ".hits:give_up_one_block",
            optional=True,
            found_in="0.18-0.19",
        ),
        Hook("vllm.v1.worker.gpu.attn_utils", ".fix:divide_padding", optional=True, found_in="0.24-0.28"),
    ],
    fixture="prepare_kv_planning",
)
