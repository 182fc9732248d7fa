from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="kv-abort-race",
    family="requests",
    summary="a request aborted between a KV load and a KV save frees its blocks once, after both",
    symptoms=("assert req_id in self.requests",),
    upstream=(
        "https://github.com/vllm-project/vllm/issues/46240",
        "https://github.com/vllm-project/vllm/issues/43226",
    ),
    when=When(flags="--kv-transfer-config"),
    hooks=[Hook("vllm.v1.core.sched.scheduler", f"{__package__}.fix:wait_for_both_transfers")],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
