"""vLLM is imported inside the tests, which run in processes of their own."""

import inspect
import os
import sys
from types import SimpleNamespace

import pytest

from tests.support import RELEASE
from tests.support.packages import logged
from vllm_overlay.versions import among

pytestmark = pytest.mark.with_fakes
HAS_V1_RUNNER = pytest.mark.releases("-0.26")
BIASES = {"logit_bias": dict.fromkeys(range(1025), 1.0)}


def processor_for(runner):
    from vllm.v1.engine.input_processor import InputProcessor

    from vllm_overlay_patches.fakes.engine import engine_config

    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = str(int(runner == "V2"))
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # sending a request has limits of its own
    return InputProcessor(engine_config())


def refusal(processor, **options):
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams

    from vllm_overlay_patches.fakes.engine import admit

    try:
        admit(processor, SamplingParams(**options))
    except VLLMValidationError as error:
        return str(error)
    return None


def pretend_platform(kind):
    from vllm.platforms import PlatformEnum, current_platform

    type(current_platform)._enum = PlatformEnum[kind]


def test_the_limits_are_vllms_own():
    from vllm.v1.worker.gpu.sample import logit_bias

    logit_bias.MAX_NUM_LOGIT_BIAS_TOKENS = 2
    assert "3 entries, and the limit is 2" in refusal(processor_for("V2"), logit_bias={1: 1, 2: 1, 3: 1})


def test_reading_the_limits_imports_no_worker_code():
    assert "limit is 1024" in refusal(processor_for("V2"), **BIASES)
    assert "vllm.v1.worker.gpu.sample.logit_bias" not in sys.modules


def test_stop_ids_count_only_with_min_tokens_and_include_every_eos_id():
    processor = processor_for("V2")
    processor.generation_config_fields = {"eos_token_id": [0, 500]}
    assert refusal(processor, stop_token_ids=list(range(128))) is None
    assert refusal(processor, stop_token_ids=[*range(127), 500, 500], min_tokens=1) is None
    assert "129 ids" in refusal(processor, stop_token_ids=list(range(128)), min_tokens=1)


def test_the_lowest_seed_and_seeds_that_greedy_sampling_never_uses():
    processor = processor_for("V2")
    assert refusal(processor, seed=-(2**63)) is None
    assert "seed is out of range" in refusal(processor, seed=-(2**63) - 1)
    assert "seed is out of range" in refusal(processor, seed=2**63, temperature=0)


def test_min_tokens_beyond_the_runners_integers():
    assert "min_tokens" in refusal(processor_for("V2"), min_tokens=2**31, max_tokens=2**31)


@pytest.mark.releases("-0.20")
def test_a_v2_runner_that_does_not_store_max_tokens_takes_any():
    assert refusal(processor_for("V2"), max_tokens=2**40) is None


@HAS_V1_RUNNER
def test_the_v1_runner_is_held_only_to_what_torch_can_seed():
    import torch

    processor = processor_for("V1")
    assert refusal(processor, max_tokens=2**40, bad_words=[f"w{n}" for n in range(200)], **BIASES) is None
    assert refusal(processor, seed=2**70, temperature=0) is None
    for seed in (-(2**63) - 1, -(2**63), 2**64 - 1, 2**64):
        try:
            holds = bool(torch.Generator().manual_seed(seed))
        except (RuntimeError, ValueError):
            holds = False
        assert (refusal(processor, seed=seed) is None) == holds


@pytest.mark.parametrize(
    ("kind", "limited"),
    [
        ("CUDA", True),
        ("ROCM", True),
        ("XPU", True),
        ("CPU", among(RELEASE, "0.26-")),
        ("TPU", False),
        ("OOT", False),
    ],
)
def test_only_platforms_that_use_the_v2_runner_get_its_limits(kind, limited):
    processor = processor_for("V2")
    pretend_platform(kind)
    assert (refusal(processor, **BIASES) is not None) == limited


@pytest.mark.releases("newest")
def test_an_operators_larger_bad_words_limit_is_honoured():
    os.environ["VLLM_MAX_NUM_BAD_WORDS"] = "300"
    assert refusal(processor_for("V2"), bad_words=[f"{n:x}" for n in range(200)]) is None


def test_a_runner_that_cannot_be_identified_costs_one_warning():
    from vllm.platforms import current_platform

    processor = processor_for("V2")
    type(current_platform).is_out_of_tree = None
    with logged() as warnings:
        assert refusal(processor, **BIASES) is refusal(processor, **BIASES) is None
    assert len(warnings) == 1 and "cannot read this model runner's limits" in warnings[0]


@pytest.mark.parametrize(
    "options",
    [BIASES, {"stop_token_ids": list(range(1, 129)), "min_tokens": 1}, {"bad_words": ["x" * 1025]}],
    ids=["as given", "after merging EOS", "after tokenizing"],
)
def test_generate_refuses_when_called_and_leaves_the_parameters_alone(options):
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine.async_llm import AsyncLLM

    engine, params = SimpleNamespace(input_processor=processor_for("V2")), SamplingParams(**options)
    with pytest.raises(VLLMValidationError, match=next(iter(options))):
        AsyncLLM.generate(engine, {"prompt_token_ids": [1]}, params, "request")
    assert params == SamplingParams(**options)


def test_the_engine_core_refuses_a_request_that_was_built_elsewhere():
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine.core import EngineCore

    from vllm_overlay_patches.fakes.engine import admit

    processor = processor_for("V2")
    request = admit(processor, SamplingParams())
    core = SimpleNamespace(
        vllm_config=processor.vllm_config,
        mm_receiver_cache=None,
        request_block_hasher=None,
        prefix_hash_config=None,
    )
    assert EngineCore.preprocess_add_request(core, request)[0].request_id == request.request_id
    request.sampling_params = SamplingParams(**BIASES)
    with pytest.raises(VLLMValidationError, match="logit_bias"):
        EngineCore.preprocess_add_request(core, request)


@pytest.mark.parametrize("prompt", ["text", [1, 2], {"prompt_token_ids": None}, {"prompt": "text"}, None])
def test_generate_takes_any_form_of_prompt_without_a_warning(prompt):
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine.async_llm import AsyncLLM

    engine = SimpleNamespace(input_processor=processor_for("V2"))
    with logged() as warnings:
        stream = AsyncLLM.generate(engine, prompt=prompt, sampling_params=SamplingParams(), request_id="r")
    assert inspect.isasyncgen(stream) and not warnings


@pytest.mark.releases("-0.26")  # later ones bound the list themselves
def test_a_huge_list_of_bad_words_is_refused_without_being_tokenized():
    assert "100000 words" in refusal(processor_for("V2"), bad_words=[f"w{n}" for n in range(100_000)])
