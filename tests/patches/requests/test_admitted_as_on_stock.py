"""Requests that stock serves are admitted as they are, and a refusal leaves nothing behind."""

import asyncio
import contextlib
import math
import os
from types import SimpleNamespace

import pytest

from tests.support.packages import logged
from tests.support.switches import stock

pytestmark = pytest.mark.with_fakes
BIASES = {"logit_bias": dict.fromkeys(range(1025), 1.0)}


def new_processor():
    from vllm_overlay_patches.fakes import engine

    os.environ.update(VLLM_USE_V2_MODEL_RUNNER="1", VLLM_ENABLE_V1_MULTIPROCESSING="0")
    return engine.input_processor(engine.engine_config())


def process(processor, prompt, **options):
    from vllm.sampling_params import SamplingParams

    return processor.process_inputs(
        "request", prompt, SamplingParams(**options), ("generate",), arrival_time=0
    )


def assert_as_on_stock(processor, prompt, **options):
    patched = process(processor, prompt, **options)
    with stock():
        assert repr(process(processor, prompt, **options)) == repr(patched)


def tokens(*ids):
    return {"type": "token", "prompt_token_ids": list(ids)}


@pytest.mark.releases("0.26-")
def test_the_placeholders_of_prompt_embeds_are_no_tokens():
    import torch
    from vllm.exceptions import VLLMValidationError

    processor = new_processor()
    mixed = {"type": "embeds", "prompt_embeds": torch.ones(3, 64), "is_token_ids": [True, False, False]}
    assert_as_on_stock(processor, mixed | {"prompt_token_ids": [5, 10**5, 10**5]})
    with pytest.raises(VLLMValidationError):
        process(processor, mixed | {"prompt_token_ids": [10**5] * 3})


@pytest.mark.releases("0.26")
def test_a_token_beyond_the_vocabulary_is_served_while_it_indexes_nothing_outside_a_tensor():
    from vllm.config import ModelConfig
    from vllm.exceptions import VLLMValidationError

    processor = new_processor()
    ModelConfig.get_vocab_size = lambda _: 2900  # the embedding is padded to 2944 rows
    assert_as_on_stock(processor, tokens(2943))
    for prompt, options in ((tokens(2944), {}), (tokens(2943), {"repetition_penalty": 1.1})):
        with pytest.raises(VLLMValidationError, match="the model's ids"):
            process(processor, prompt, **options)
    processor.vllm_config.parallel_config.tensor_parallel_size = 2  # each rank masks what it does not hold
    assert_as_on_stock(processor, tokens(2944))


@pytest.mark.releases("0.19, 0.26")
def test_greedy_sampling_takes_an_infinite_bias_unless_a_mask_would_make_it_nan():
    from vllm.exceptions import VLLMValidationError

    processor, forcing = new_processor(), {"temperature": 0, "logit_bias": {5: math.inf}}
    assert_as_on_stock(processor, tokens(5), **forcing)
    with pytest.raises(VLLMValidationError, match="logit_bias"):
        process(processor, tokens(5), allowed_token_ids=[6], **forcing)


@pytest.mark.releases("-0.26")  # later ones bound the list themselves
def test_without_a_tokenizer_bad_words_are_ignored():
    processor = new_processor()
    type(processor).tokenizer = None
    assert_as_on_stock(processor, tokens(5), bad_words=[f"w{n}" for n in range(200)])


def test_a_long_bad_word_is_not_tokenized_on_the_event_loop():
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine.async_llm import AsyncLLM

    engine, encoded = SimpleNamespace(input_processor=new_processor()), []
    type(engine.input_processor.tokenizer).encode = lambda _, text, **__: encoded.append(len(text)) or [1]
    for word in ("x" * 10**6, "short"):
        AsyncLLM.generate(engine, tokens(5), SamplingParams(bad_words=[word]), "request")
    assert encoded == [5, 6]


@pytest.mark.parametrize("door", ["admission", "generate", "generate, on the event loop"])
@pytest.mark.parametrize("options", [BIASES, {}], ids=["refused", "admitted"])
def test_the_image_of_a_refused_request_is_not_taken_for_sent(door, options):
    from vllm.exceptions import VLLMValidationError
    from vllm.multimodal import cache as caches
    from vllm.multimodal.inputs import MultiModalKwargsItem, PlaceholderRange
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine.async_llm import AsyncLLM

    processor, image = new_processor(), MultiModalKwargsItem.dummy()
    sender = getattr(caches, "MultiModalProcessorSenderCache", None) or caches.LruKeyReplicatedSenderCache
    cache = sender(SimpleNamespace(get_multimodal_config=lambda: SimpleNamespace(mm_processor_cache_gb=1)))
    type(processor.renderer).mm_processor_cache, processor.mm_encoder_cache_size = cache, 8
    type(processor.model_config).is_multimodal_model = True
    for name in ("image", "another"):
        cache.get_and_update_item((image, []), name)  # as rendering does
    prompt = tokens(5, 6) | {
        "type": "multimodal",
        "mm_kwargs": {"image": [image]},
        "mm_hashes": {"image": ["image"]},
        "mm_placeholders": {"image": [PlaceholderRange(0, 1)]},
    }

    def generate():
        AsyncLLM.generate(SimpleNamespace(input_processor=processor), prompt, SamplingParams(**options), "r")

    async def on_the_loop():
        generate()

    with pytest.raises(VLLMValidationError) if options else contextlib.nullcontext():
        if door == "admission":
            process(processor, prompt, **options)
        else:
            generate() if door == "generate" else asyncio.run(on_the_loop())
    next_rendering = getattr(processor.renderer, "_drain_mm_cache_invalidations", lambda: None)
    processor.renderer._mm_executor.submit(next_rendering).result()
    assert cache.is_cached(["image", "another"]) == [not options, True]


@pytest.mark.releases("0.26-")
def test_the_rust_front_end_is_said_to_bypass_the_checks():
    os.environ["VLLM_USE_RUST_FRONTEND"] = "1"
    with logged() as warnings, stock():
        pass  # the patches are applied anew afterwards
    assert ["Rust front end" in each for each in warnings] == [True]
