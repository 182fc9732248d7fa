from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="padded-rows",
    summary="a hybrid's row that is padded for drafts keeps all of its padding or none",
    since="0.25.0",
    fixed_in="0.29.0",
    when=When(flags="--speculative-config"),
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:unpad_what_is_clipped")],
)
