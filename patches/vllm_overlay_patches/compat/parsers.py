"""Gives every release's tool and reasoning parsers the interface of vLLM's later `Parser` class."""

import functools
import importlib
from secrets import token_hex
from typing import Any

from vllm_overlay.modules import locate
from vllm_overlay_patches.compat.code import mentions, takes
from vllm_overlay_patches.compat.composed_parser import ComposedParser
from vllm_overlay_patches.compat.references import with_typed_properties


@functools.cache
def vllm_parsing() -> Any:
    """Returns the module that has `Parser`. It imports the types of the protocol from wherever they are."""
    return importlib.import_module("vllm.parser.abstract_parser")


def has_unified_parsers() -> bool:
    """Without `Parser.parse`, each route calls the reasoning parser and the tool parser itself."""
    return hasattr(vllm_parsing().Parser, "parse")


def only_serialises_chunks(chat_stream_generator: Any) -> bool:
    """Later releases parse in a generator beneath this one, which all the streaming routes share."""
    return mentions(chat_stream_generator, "chat_completion_stream_generator_raw")


def _parser_classes(serving: Any) -> tuple[Any, Any]:
    """Returns the classes of the reasoning parser and the tool parser. Either may be None."""
    if _holds_both_classes(serving):
        return serving.reasoning_parser_cls, serving.tool_parser
    unified = _unified_class(serving)
    return (unified.reasoning_parser_cls, unified.tool_parser_cls) if unified else (None, None)


def _holds_both_classes(serving: Any) -> bool:
    return hasattr(serving, "reasoning_parser_cls") and hasattr(serving, "tool_parser")


@functools.cache
def _parse_takes_token_ids() -> bool:
    return has_unified_parsers() and takes(vllm_parsing().Parser.parse, "model_output_token_ids")


def _unified_class(serving: Any) -> Any:
    return getattr(serving, "parser_cls", None) or getattr(serving, "parser", None)


def uses_parsers(serving: Any, request: Any) -> bool:
    reasoning_parser, tool_parser = _parser_classes(serving)
    if reasoning_parser or _is_gpt_oss(serving):
        return True
    if not request.tools or request.tool_choice == "none":
        return False
    # Older releases read a forced call even if there is no tool parser.
    return bool(tool_parser) or not (has_unified_parsers() or request.tool_choice in ("auto", None))


def _is_gpt_oss(serving: Any) -> bool:
    return getattr(serving.model_config.hf_config, "model_type", None) == "gpt_oss"


def reads_harmony_once_a_step(serving: Any) -> bool:
    """Later releases have a `Parser` for gpt-oss, which follows each token."""
    return _is_gpt_oss(serving) and not _has_a_harmony_parser()


@functools.cache
def _has_a_harmony_parser() -> bool:
    return locate("vllm.parser.harmony") is not None


def needs_parsing(serving: Any, request: Any) -> bool:
    """The routes have separate code for gpt-oss, for Cohere's citations, and once for Mistral's grammar."""
    return uses_parsers(serving, request) and not (
        _is_gpt_oss(serving)
        or any("Cohere" in each.__name__ for each in _parser_classes(serving) if each)
        or (_holds_both_classes(serving) and getattr(request, "_grammar_from_tool_parser", False))
    )


class Parsing:
    """What it takes to parse the answers to one request of /v1/chat/completions or /v1/responses."""

    def __init__(self, serving: Any, request: Any, tokenizer: Any) -> None:
        self.serving, self.tokenizer = serving, tokenizer
        self.request = _with_references_followed(
            request if has_unified_parsers() else _with_chat_tools(request)
        )
        self._has_other_tools = self.request is not request
        choice = request.tool_choice
        self.named_tool = _name_of(choice)
        self.is_auto = choice in ("auto", None) and _parser_classes(serving)[1] is not None
        self.tools = properties_by_tool(self.request.tools if choice != "none" else None)
        self.includes_reasoning: bool = getattr(request, "include_reasoning", True)

    def sampling_flag(self, name: str) -> bool:
        """Returns a flag of the detokenizer, which is on unless the request or the server turns it off."""
        value = getattr(self.request, name, None)
        return bool(self.serving.default_sampling_params.get(name, True) if value is None else value)

    def new_parser(self) -> Any:
        serving, request = self.serving, self.request
        if hasattr(serving, "_effective_chat_template_kwargs"):
            options = serving._effective_chat_template_kwargs(request)
        else:
            defaults = getattr(serving, "default_chat_template_kwargs", None) or {}
            options = defaults | (getattr(request, "chat_template_kwargs", None) or {})
        if not has_unified_parsers():
            return ComposedParser(self, *_parser_classes(serving), options)
        return _unified_class(serving)(
            self.tokenizer, request.tools, chat_template_kwargs=options, model_config=serving.model_config
        )

    def in_place_of(self, routes_parser: Any) -> Any:
        """A parser that the route has made knows the tools as the client sent them."""
        return self.new_parser() if routes_parser is not None and self._has_other_tools else routes_parser

    def parse(self, parser: Any, prompt: list[int], output: Any) -> tuple[str | None, str | None, Any]:
        """Returns the reasoning, content and calls of a finished `CompletionOutput`."""
        if hasattr(parser, "set_prompt_token_ids"):
            parser.set_prompt_token_ids(prompt)
        more = {"model_output_token_ids": output.token_ids} if _parse_takes_token_ids() else {}
        reasoning, content, calls = parser.parse(
            output.text, self.request, self.serving.enable_auto_tools, **more
        )
        return reasoning, content, calls

    def new_call_id(self, name: str, index: int) -> str:
        """Mistral's and Kimi's chat templates accept only ids of their own form."""
        if importlib.import_module("vllm.utils.mistral").is_mistral_tokenizer(self.tokenizer):
            mistral = importlib.import_module("vllm.tool_parsers.mistral_tool_parser")
            return str(mistral.MistralToolCall.generate_random_id())
        messages = getattr(self.request, "messages", ())
        earlier = sum(len(each.get("tool_calls") or ()) for each in messages if isinstance(each, dict))
        id_type = getattr(self.serving, "tool_call_id_type", "random")
        return (
            f"functions.{name}:{earlier + index}" if id_type == "kimi_k2" else f"chatcmpl-tool-{token_hex(8)}"
        )


def _with_chat_tools(request: Any) -> Any:
    """Older tool parsers fail on a tool of /v1/responses, or overlook the types of its arguments."""
    functions = [
        tool for tool in request.tools or () if tool.type == "function" and not hasattr(tool, "function")
    ]
    if not functions:
        return request
    chat_tool = importlib.import_module(
        "vllm.entrypoints.openai.chat_completion.protocol"
    ).ChatCompletionToolsParam
    tools = [chat_tool(function={"name": each.name, "parameters": each.parameters}) for each in functions]
    return request.model_copy(update={"tools": tools})


def _with_references_followed(request: Any) -> Any:
    """Most parsers look for an argument's type only in its own schema, where Pydantic writes a `$ref`."""

    def followed(tool: Any) -> Any:
        if function := getattr(tool, "function", None):
            return (
                tool if (new := followed(function)) is function else tool.model_copy(update={"function": new})
            )
        parameters = getattr(tool, "parameters", None)
        new = with_typed_properties(parameters) if isinstance(parameters, dict) else parameters
        return tool if new == parameters else tool.model_copy(update={"parameters": new})

    tools = list(map(followed, request.tools or ()))
    is_unchanged = all(new is old for new, old in zip(tools, request.tools or (), strict=True))
    return request if is_unchanged else request.model_copy(update={"tools": tools})


def call_openings(parser: Any) -> list[str]:
    """Returns the markers that open a call, under the names that tool parsers usually give them."""
    names = ("tool_call_start_token", "tool_calls_start_token", "bot_token", "bot_string")
    markers = (getattr(parser.tool_parser, name, None) for name in names)
    return [each for each in markers if isinstance(each, str) and each.startswith(("<", "["))]


def end_of_reasoning(parser: Any) -> str:
    markers = (getattr(parser._reasoning_parser, name, None) for name in ("reasoning_end_str", "end_token"))
    return next((each for each in markers if isinstance(each, str)), "</think>")


def properties_by_tool(tools: Any) -> dict[str, dict[str, dict[str, Any]]]:
    """Returns the schema of each argument of each tool, from a request's `tools`."""
    found = {}
    for function in (getattr(tool, "function", tool) for tool in tools or ()):
        properties = (getattr(function, "parameters", None) or {}).get("properties")
        items = properties.items() if isinstance(properties, dict) else ()
        if name := _name_of(function):
            found[name] = {key: schema for key, schema in items if isinstance(schema, dict)}
    return found


def _name_of(tool: Any) -> str | None:
    """Reads a tool or a choice of one, in the form of either route."""
    return getattr(getattr(tool, "function", tool), "name", None)
