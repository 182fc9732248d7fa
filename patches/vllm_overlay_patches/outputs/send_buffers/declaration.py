from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="send-buffers",
    summary="a step's outputs are not overwritten by the next step's while they are being sent",
    symptoms=("MessagePack data is malformed: trailing characters",),
    upstream=("https://github.com/vllm-project/vllm/pull/50053",),
    fixed_in="0.27.0",
    hooks=[Hook("vllm.v1.engine.core", ".fix:keep_what_is_being_sent")],
)
