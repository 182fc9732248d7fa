from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="kv-abort-race",
    summary="a request aborted between a KV load and a KV save frees its blocks once, after both",
    symptoms=("assert req_id in self.requests",),
    issues=[46240, 43226],
    when=When(flags="--kv-transfer-config"),
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:wait_for_both_transfers")],
)
