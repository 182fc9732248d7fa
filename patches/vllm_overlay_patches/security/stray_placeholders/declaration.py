from vllm_overlay_patches import Hook, declare

_MODELS = ("ernie45_vl", "keye", "keye_vl1_5", "paddleocr_vl")

PATCH = declare(
    __name__,
    name="stray-placeholders",
    summary="an image's placeholder in a prompt's text is text to ERNIE-VL, Keye and PaddleOCR-VL",
    fixed_in="0.20.0",
    hooks=[
        Hook(f"vllm.model_executor.models.{model}", ".fix:pass_over_strays", optional=True)
        for model in _MODELS
    ],
)
