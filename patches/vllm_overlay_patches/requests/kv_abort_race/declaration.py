from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="kv-abort-race",
    summary="a request that is aborted between a KV load and a KV save has its blocks freed only once",
    symptoms=("assert req_id in self.requests",),
    issues=[46240, 43226],
    when=When(flags="--kv-transfer-config"),
    prevents="crash",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:wait_for_both_transfers")],
)
