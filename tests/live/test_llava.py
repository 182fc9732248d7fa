"""A generated LLaVA, which stock cannot import beside the transformers that installs with this release."""

import pytest

from tests.live.recovery.in_process import start

pytestmark = [pytest.mark.with_cpu_shim, pytest.mark.releases("0.26")]
PROMPT, SIDE, PATCH = "<image>What is it?", 28, 14


def write_llava(folder):
    import torch
    import transformers as hf
    from safetensors.torch import load_file, save_file

    from vllm_overlay_patches.fakes.model import model_folder

    tokenizer = hf.AutoTokenizer.from_pretrained(
        model_folder(), extra_special_tokens={"image_token": "<image>"}
    )
    images = hf.CLIPImageProcessor(size={"shortest_edge": SIDE}, crop_size=SIDE)
    processor = hf.LlavaProcessor(images, tokenizer, PATCH, "default", num_additional_image_tokens=1)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 1}
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**shape, image_size=SIDE, patch_size=PATCH),
        text_config=hf.LlamaConfig(**shape, vocab_size=len(tokenizer), initializer_range=0.2),
        image_token_index=tokenizer.image_token_id,
    )
    torch.manual_seed(3)
    model = hf.LlavaForConditionalGeneration(config).eval()
    model.save_pretrained(folder)
    saved = load_file(file := folder / "model.safetensors")  # as published checkpoints name them
    save_file(
        {name.replace("vision_tower.", "vision_tower.vision_model."): saved[name] for name in saved}, file
    )
    processor.save_pretrained(folder)
    return model, processor


def test_it_gives_the_probabilities_that_transformers_gives(tmp_path):
    from PIL import Image
    from vllm import SamplingParams

    model, processor = write_llava(tmp_path)
    llm = start(tmp_path, "V1", skip_mm_profiling=True)
    seen = []
    for colour in ("red", "blue"):
        image = Image.new("RGB", (SIDE, SIDE), colour)
        expected = model(**processor(image, PROMPT, return_tensors="pt")).logits[0, -1].log_softmax(-1)
        request = {"prompt": PROMPT, "multi_modal_data": {"image": image}}
        (answer,) = llm.generate(request, SamplingParams(temperature=0, max_tokens=1, logprobs=5))
        seen.append({token: each.logprob for token, each in answer.outputs[0].logprobs[0].items()})
        assert seen[-1] == pytest.approx({token: expected[token].item() for token in seen[-1]}, abs=1e-3)
    assert seen[0] != pytest.approx(seen[1], abs=1e-2)
