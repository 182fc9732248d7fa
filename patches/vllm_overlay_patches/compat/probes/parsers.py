"""Probes of the tool parsers."""

from functools import partial

from vllm_overlay import Target
from vllm_overlay_patches.compat.code import mentions, names_used_by, source_matches, source_of
from vllm_overlay_patches.compat.probes import Finding, finding, probe


@probe("GLM's parser keeps the spaces of a string")
def glm_strips_strings(target: Target) -> Finding:
    has = partial(source_matches, target.module.__name__)
    return finding(
        faulty=has(r"\w+ = \w+\.strip\(\)\s+if not self\._is_string_type"),
        fixed=has(r"if self\._is_string_type\(.*\):\s+\w+ = \w+\n"),
    )


@probe()
def minimax_strips_strings(target: Target) -> Finding:
    return finding(faulty="strip" in names_used_by(target.find("MinimaxM2ToolParser._parse_single_invoke")))


@probe("DeepSeek's complete parse converts values to their types")
def deepseek_leaves_values_as_text(target: Target) -> Finding:
    complete_parse = target.find("DeepSeekV32ToolParser.extract_tool_calls")
    return finding(
        faulty=target.has("DeepSeekV32ToolParser._convert_params_with_schema"),
        fixed=mentions(complete_parse, "_convert_params_with_schema"),
    )


@probe("Gemma's parser reads null")
def gemma_reads_null_as_text(target: Target) -> Finding:
    return finding(fixed=mentions(target.find("_parse_gemma4_value"), "null"))


@probe()
def engine_strips_strings(target: Target) -> Finding:
    return finding(faulty=source_matches(target.module.__name__, r"\w+\[\w+\] = .*\.strip\(\)"))


@probe("a tool parser leaves reasoning markers alone if there is no reasoning parser")
def tool_parser_eats_think_markers(target: Target) -> Finding:
    source = source_of(target.module.__name__)
    return finding(faulty="engine_based_streaming" in source, fixed="skip_reasoning_parsing" in source)


@probe()
def tekken_breaks_characters(target: Target) -> Finding:
    returns_text_pieces = r"if not skip_special_tokens:\s+return \[self\.tokenizer\.id_to_piece"
    return finding(faulty=source_matches(target.module.__name__, returns_text_pieces))
