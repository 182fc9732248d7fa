from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="send-buffers",
    summary="a step's outputs are not overwritten by the next step's while ZeroMQ is sending them",
    symptoms=("MessagePack data is malformed: trailing characters",),
    upstream=("https://github.com/vllm-project/vllm/pull/50053",),
    fixed_in="0.27.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.engine.core", ".fix:keep_what_is_being_sent")],
)
