"""What admission refuses, and what it must go on taking."""

import math
import os

import pytest

pytestmark = pytest.mark.with_fakes


def admit(prompt=(5,), remote=True, **options):
    from vllm.sampling_params import SamplingParams

    from vllm_overlay_patches.fakes import engine

    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = str(int(remote))
    processor = engine.ScriptedEngine().processor
    processor.generation_config_fields = {"eos_token_id": [0, 2961]}
    return engine.admit(processor, SamplingParams(**options), prompt)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"prompt": [5, -1]}, "-1"),
        ({"min_tokens": 1, "stop_token_ids": [-1]}, "stop_token_ids"),
        ({"temperature": math.nan}, "temperature"),
        ({"temperature": 1e39}, "temperature"),
        ({"repetition_penalty": math.inf}, "repetition_penalty"),
        ({"logit_bias": {5: math.nan}}, "logit_bias"),
        ({"bad_words": ["\n"]}, "bad_words"),
        ({"top_k": 2**64}, "top_k"),
        ({"extra_args": {"a": ["\ud800"]}}, "extra_args"),
    ],
    ids=ascii,
)
def test_the_refusal_names_the_cause(options, named):
    from vllm.exceptions import VLLMValidationError

    with pytest.raises((VLLMValidationError, ValueError), match=named):
        admit(**options)


@pytest.mark.releases("newest")
def test_stop_ids_that_outgrow_their_limit_with_the_models_own_are_refused():
    from vllm.exceptions import VLLMValidationError

    with pytest.raises(VLLMValidationError, match="Too many stop_token_ids"):
        admit(stop_token_ids=list(range(1, 129)))


@pytest.mark.parametrize(
    "options",
    [
        {"prompt": [0, 2963]},
        {"temperature": 0, "repetition_penalty": 1e-3},
        {"logit_bias": {5: -math.inf, 6: 100}},
        {"bad_words": [" a", "é𝄞"], "stop": ["\0", "\n"]},
        {"top_k": 2**63 - 1, "extra_args": {"a": [2**63, "text"]}},
        {"stop": ["\ud800"], "remote": False},
    ],
    ids=ascii,
)
def test_unusual_requests_that_work_are_admitted(options):
    assert admit(**options).sampling_params.max_tokens == 16


@pytest.mark.parametrize(
    "constraint",
    [
        {"regex": "\0"},
        {"regex": "a\0b"},
        {"json": {"type": "string", "pattern": "\0"}},
        {"structural_tag": r'{"type": "structural_tag", "format": {"type": "regex", "pattern": "\u0000"}}'},
    ],
    ids=ascii,
)
def test_xgrammar_never_takes_a_pattern_with_a_null_character(constraint):
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams
    from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar

    with pytest.raises((VLLMValidationError, ValueError)):
        validate_xgrammar_grammar(SamplingParams(structured_outputs=StructuredOutputsParams(**constraint)))


@pytest.mark.releases("0.20")  # its xgrammar would segfault
def test_a_null_pattern_goes_to_guidance_or_is_refused_and_counted():
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    from vllm_overlay_patches.common import counters
    from vllm_overlay_patches.fakes import engine

    def served_by(backend):
        params = SamplingParams(structured_outputs=StructuredOutputsParams(regex="\0"))
        request = engine.admit(engine.ScriptedEngine(backend=backend).processor, params)
        return request.sampling_params.structured_outputs._backend

    counted = []
    counters.count = lambda patch, outcome, *_: counted.append((patch, outcome))
    assert served_by("auto") == "guidance" and not counted
    with pytest.raises(VLLMValidationError, match="null character") as refusal:
        served_by("xgrammar")
    assert refusal.value.parameter == "structured_outputs"
    assert counted == [("request-checks", "refused")]
