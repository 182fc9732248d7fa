from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="uneven-hits",
    summary="with a KV connector, a hybrid resumes only from a prefix that every KV cache group has",
    issues=[43884],
    since="0.24.0",
    fixed_in="0.28.0",
    when=When(models="hybrid", flags="--kv-transfer-config"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:even_out_hits")],
)
