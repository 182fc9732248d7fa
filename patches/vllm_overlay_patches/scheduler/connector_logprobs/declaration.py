from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="connector-logprobs",
    summary="a request for prompt logprobs takes no KV connector hit, which would leave them unset",
    upstream=["https://github.com/vllm-project/vllm/security/advisories/GHSA-rhcx-5729-88vg"],
    fixed_in="0.31.0",
    when=When(flags="--kv-transfer-config"),
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:skip_external_hits")],
)
