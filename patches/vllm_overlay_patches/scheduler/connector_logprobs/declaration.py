from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="connector-logprobs",
    summary="a request for prompt logprobs ignores a KV connector's hit, which would leave them unset",
    upstream=["https://github.com/vllm-project/vllm/security/advisories/GHSA-rhcx-5729-88vg"],
    fixed_in="0.31.0",
    when=When(flags="--kv-transfer-config"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:skip_external_hits")],
)
