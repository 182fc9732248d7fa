from vllm_overlay_patches import Hook, declare

_MODELS = "vllm.model_executor.models"

PATCH = declare(
    __name__,
    name="balanced-images",
    summary="DeepSeek-OCR does not take an image whose pixels sum to zero for no image",
    fixed_in="0.32.0",
    hooks=[
        Hook(f"{_MODELS}.deepseek_ocr", ".fix:mend_the_first", optional=True),
        Hook(f"{_MODELS}.deepseek_ocr2", ".fix:mend_the_second", optional=True),
    ],
)
