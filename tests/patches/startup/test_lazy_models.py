import importlib
import sys

import pytest

pytestmark = pytest.mark.with_pretend_cuda
EAGLE = "vllm.model_executor.models.llama_eagle3"


@pytest.mark.releases("-0.26")
def test_a_drafter_that_is_loaded_later_is_recognised():
    from vllm.v1.spec_decode.eagle import EagleProposer

    known_there = EagleProposer.propose.__globals__["Eagle3LlamaForCausalLM"]
    assert not isinstance(object(), (known_there, int)) and EAGLE not in sys.modules
    drafter = object.__new__(importlib.import_module(EAGLE).Eagle3LlamaForCausalLM)
    assert isinstance(drafter, (known_there, int)) and not isinstance(object(), known_there)


def test_llama_4_keeps_its_own_kind_of_routing():
    from vllm.model_executor.layers.fused_moe.router.custom_routing_router import CustomRoutingRouter
    from vllm.model_executor.models.llama4 import Llama4MoE

    router = object.__new__(CustomRoutingRouter)
    router.custom_routing_function = Llama4MoE.custom_routing_function
    assert router.routing_method_type.name == "Llama4"
    assert "vllm.model_executor.models.cohere2_moe" not in sys.modules
