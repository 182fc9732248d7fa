from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="loaded-states",
    summary="the block for a Mamba state that a KV connector loads is counted before it is allocated",
    when=When(models="hybrid", flags="--kv-transfer-config"),
    symptoms=["free blocks from the pool"],
    since="0.23.0",
    fixed_in="0.36.0",
    prevents="crash",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:count_loaded_states")],
)
