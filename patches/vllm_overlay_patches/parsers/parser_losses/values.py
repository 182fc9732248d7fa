"""Corrects the values of arguments, in the tool parsers that are older than vLLM's parser engine."""

import json
import re
from collections.abc import Iterable
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.parsers import properties_by_tool
from vllm_overlay_patches.compat.probes import parsers as probes

_MINIMAX_PARAMETER = re.compile(r"""<parameter name=["']?([^>"']+)["']?>(.*?)</parameter>""", re.DOTALL)


def keep_glm_spaces(target: Target) -> None:
    probes.glm_strips_strings.require(target)
    target.after("Glm4MoeModelToolParser.extract_tool_calls", _restore_glm_strings, watch=False)


def keep_minimax_strings(target: Target) -> None:
    probes.minimax_strips_strings.require(target)
    target.after("MinimaxM2ToolParser._parse_single_invoke", _restore_minimax_strings, watch=False)


def keep_deepseek_types(target: Target) -> None:
    probes.deepseek_leaves_values_as_text.require(target)
    target.after("DeepSeekV32ToolParser.extract_tool_calls", _convert_as_when_streaming, watch=False)


def keep_gemma_null(target: Target) -> None:
    probes.gemma_reads_null_as_text.require(target)
    target.around("_parse_gemma4_value", _read_null)


def keep_xml_null(target: Target) -> None:
    target.find(path := "StreamingXMLToolCallParser._convert_for_json_streaming")
    target.after(path, _write_null, watch=False)


def _write_null(_: str, __: object, converted_value: object, param_type: str) -> str | None:
    """The parser writes nothing for it, which is not JSON. For a string it has already opened the quotes."""
    is_string = param_type in ("string", "str", "text", "varchar", "char", "enum")
    return "null" if converted_value is None and not is_string else None


def _restore_glm_strings(parsed: Any, parser: Any, model_output: str, request: Any) -> None:
    matches = filter(None, map(parser.func_detail_regex.search, parser.func_call_regex.findall(model_output)))
    for call, match in zip(parsed.tool_calls, matches, strict=False):
        _restore_strings(call.function, parser.func_arg_regex.findall(match[2] or ""), request.tools)


def _restore_minimax_strings(call: Any, _: object, invoke_str: str, tools: Any) -> None:
    if call is not None:
        _restore_strings(call.function, _MINIMAX_PARAMETER.findall(invoke_str), tools)


def _restore_strings(function: Any, written: Iterable[tuple[str, str]], tools: Any) -> None:
    """Puts back the text of each argument that is a string, by its schema or as the parser has read it."""
    arguments, properties = json.loads(function.arguments), properties_by_tool(tools).get(function.name, {})
    for key, text in ((key.strip(), text) for key, text in written):
        # A model writes `null` for an argument that it leaves out, whatever the schema says.
        is_string = properties.get(key, {}).get("type") == "string" and text != "null"
        if key in arguments and (is_string or arguments[key] == text.strip()):
            arguments[key] = text
    function.arguments = json.dumps(arguments, ensure_ascii=False)


def _convert_as_when_streaming(parsed: Any, parser: Any, request: Any) -> None:
    for function in (call.function for call in parsed.tool_calls):
        converted = parser._convert_params_with_schema(function.name, json.loads(function.arguments), request)
        function.arguments = json.dumps(converted, ensure_ascii=False)


def _read_null(proceed: Proceed[object], text: str, /) -> object:
    return None if text.strip() == "null" else proceed()
