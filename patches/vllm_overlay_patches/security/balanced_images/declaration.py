from vllm_overlay_patches import Hook, PatchFolder, When

_MODELS = "vllm.model_executor.models"

PATCH = PatchFolder(__name__).declare(
    name="balanced-images",
    summary="DeepSeek-OCR does not mistake an image whose pixels sum to zero for a missing image",
    fixed_in="0.32.0",
    when=When(models="DeepseekOCR*"),
    prevents="crash",
    hooks=[
        Hook(f"{_MODELS}.deepseek_ocr", ".fix:fix_deepseek_ocr", optional=True),
        Hook(f"{_MODELS}.deepseek_ocr2", ".fix:fix_deepseek_ocr2", optional=True),
    ],
)
