from vllm_overlay_patches import Hook, PatchFolder, When

_MODELS = ("ernie45_vl", "keye", "keye_vl1_5", "paddleocr_vl")

PATCH = PatchFolder(__name__).declare(
    name="stray-placeholders",
    summary="an image placeholder typed into a prompt does not crash ERNIE-VL, Keye or PaddleOCR-VL",
    fixed_in="0.20.0",
    when=When(models=("Ernie4_5_VL*", "Keye*", "PaddleOCRVL*")),
    prevents="crash",
    hooks=[
        Hook(f"vllm.model_executor.models.{model}", ".fix:pass_over_strays", optional=True)
        for model in _MODELS
    ],
)
