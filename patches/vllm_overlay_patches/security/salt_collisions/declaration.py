from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="salt-collisions",
    summary="a cache_salt that equals a LoRA adapter's name does not share that adapter's cached blocks",
    fixed_in="0.31.0",
    when=When(flags="--enable-lora"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.engine.input_processor", ".fix:mark_salts")],
)
