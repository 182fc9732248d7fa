"""Probes of structured output. Where it is cheap, they call vLLM's function and look at the result."""

import re

from vllm_overlay import Target
from vllm_overlay_patches.compat import grammars
from vllm_overlay_patches.compat.code import source_of, takes
from vllm_overlay_patches.compat.probes import Finding, finding, probe
from vllm_overlay_patches.compat.probes.finished_matchers import find_flaws

_GUIDANCE = "vllm.v1.structured_output.backend_guidance"


@probe("this release keeps one backend of each kind")
def compiles_with_the_first_backend(target: Target) -> Finding:
    return finding(fixed=target.has("StructuredOutputManager._get_backend"))


@probe("this release finds where reasoning ends among a step's draft tokens")
def checks_reasoning_once_a_step(target: Target) -> Finding:
    manager = target.get("StructuredOutputManager")
    return finding(faulty=hasattr(manager, "should_advance"), fixed=grammars.advances_grammars(manager))


@probe("this release tells xgrammar a request's stop tokens")
def gives_xgrammar_one_stop_token(target: Target) -> Finding:
    return finding(fixed=takes(target.get("XgrammarBackend.compile_grammar"), "stop_token_ids"))


@probe("guidance is given no token after the stop token")
def feeds_guidance_past_the_stop(_: Target) -> Finding:
    return finding(fixed="try_consume_tokens" in source_of(_GUIDANCE))


@probe("control characters in a choice are escaped")
def leaves_choices_unescaped(target: Target) -> Finding:
    return finding(fixed=not re.search(r"[\x00-\x1f]", target.get("choice_as_grammar")(["\n"])))


@probe("additionalProperties is added only to schemas")
def takes_literals_for_schemas(target: Target) -> Finding:
    schema = {"const": {"properties": 1}}
    return finding(fixed=target.get("process_for_additional_properties")(schema) == schema)


@probe()
def sizes_the_bitmask_by_the_tokenizer(_: Target) -> Finding:
    return finding(faulty="def allocate_token_bitmask" in source_of(_GUIDANCE))


@probe("this release's outlines grammar knows its stop token")
def outlines_lacks_the_stop_token(target: Target) -> Finding:
    return finding(fixed="eos_token_id" in target.get("OutlinesGrammar.__dataclass_fields__"))


@probe("each entry of a list of types is checked")
def misses_type_lists(target: Target) -> Finding:
    is_unsupported = target.get("has_xgrammar_unsupported_json_features")
    return finding(fixed=is_unsupported({"type": ["integer"], "multipleOf": 2}))


@probe("this vLLM already stops using a finished matcher")
def misuses_a_finished_matcher(target: Target) -> Finding:
    return finding(fixed=not find_flaws(target))


@probe("this vLLM serves a request that goes on after its stop token")
def refuses_tokens_after_the_stop(target: Target) -> Finding:
    """The guards hide this flaw once they are applied, so they leave a mark."""
    grammar = target.at("vllm.v1.structured_output.backend_xgrammar").get("XgrammarGrammar")
    return finding(fixed=not hasattr(grammar, "_overlay_stock_refuses_more"))
