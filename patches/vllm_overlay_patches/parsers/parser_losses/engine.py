"""Corrects the parsers that are built on vLLM's parser engine."""

import dataclasses
import re
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import parsers as probes

_GUARD = "\ufdd0"
"""Unicode reserves this character for a program's own use. Beside a value, it stops `strip`."""
_QWEN_VALUE_BORDER = re.compile(r"(<parameter=[^>]*>\n?)|(\n?</parameter>|\n\Z)")
_MINIMAX_VALUE_BORDER = re.compile(r"(<parameter name=[^>]*>)|(</parameter>)")
_END_OF_A_CALL = re.compile(r"</function>\s*</(?:\w+[:_])?tool_call>")
_THINK_MARKER = re.compile(r"</?(\w+:)?think>")


def keep_qwen_spaces(target: Target) -> None:
    probes.engine_strips_strings.require(target)
    target.around(
        "_qwen3_arg_converter", lambda proceed, raw_args: _guarded(proceed, raw_args, _QWEN_VALUE_BORDER)
    )


def keep_minimax_spaces(target: Target) -> None:
    probes.engine_strips_strings.require(target)
    target.around(
        "_minimax_m2_arg_converter",
        lambda proceed, raw_args: _guarded(proceed, raw_args, _MINIMAX_VALUE_BORDER),
    )


def close_the_last_parameter(target: Target) -> None:
    target.around("ParserEngine._single_pass_parse", _with_parameters_closed, watch=False)


def keep_think_markers(target: Target) -> None:
    probes.tool_parser_eats_think_markers.require(target)
    target.after("Parser.__init__", _treat_think_markers_as_text)


def _guarded(proceed: Proceed[str], raw_args: str, borders: re.Pattern[str]) -> str:
    if _GUARD in raw_args:
        return proceed()
    guarded = borders.sub(lambda border: f"{border[1] or ''}{_GUARD}{border[2] or ''}", raw_args)
    return proceed(raw_args=guarded).replace(_GUARD, "")


def _with_parameters_closed(proceed: Proceed[Any], engine: Any, text: str) -> Any:
    """Only the whole end of a call closes a parameter, since `</function>` alone may be part of a value."""
    if "<parameter=" not in text or engine.parser_engine_config.terminals.get("PARAM_START") != "<parameter=":
        return proceed()

    def close(end: re.Match[str]) -> str:
        is_open = text.rfind("<parameter=", 0, end.start()) > text.rfind("</parameter>", 0, end.start())
        return f"</parameter>\n{end[0]}" if is_open else end[0]

    return proceed(text=_END_OF_A_CALL.sub(close, text))


def _treat_think_markers_as_text(_: None, parser: Any) -> None:
    """With no reasoning parser, the client needs the markers to split the content itself."""
    tool_engine = getattr(parser._tool_parser, "_parser_engine", None)
    if tool_engine is not None and parser._reasoning_parser is None:
        machine = tool_engine._engine
        markers = {name for name, text in machine.config.terminals.items() if _THINK_MARKER.fullmatch(text)}
        kept = {key: each for key, each in machine.config.transitions.items() if key[1] not in markers}
        machine.config = dataclasses.replace(machine.config, transitions=kept)
