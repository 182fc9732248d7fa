from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="adapter-slots",
    summary="a step never has more LoRA adapters than `max_loras`",
    when=When(flags="--enable-lora"),
    symptoms=["assert len(scheduled_loras) <= self.lora_config.max_loras"],
    since="0.19.0",
    fixed_in="0.33.0",
    prevents="crash",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:keep_to_the_slots")],
)
