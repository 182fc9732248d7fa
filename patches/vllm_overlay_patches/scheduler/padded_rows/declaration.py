from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="padded-rows",
    summary="a request that is padded with draft tokens keeps all of its padding or none of it",
    since="0.25.0",
    fixed_in="0.29.0",
    when=When(flags="--speculative-config"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:unpad_what_is_clipped")],
)
