import json
from typing import Any

from vllm.tool_parsers import ToolParserManager

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import DICTATED_ANSWERS
from vllm_overlay_patches.fakes.chat_replies import Reply, expect, small_chat, tool

_TOOLS = [tool("remove", path="string")]
_PATH = "/srv/data/old/cache"


def _json_call(path: str) -> str:
    return f"<tool_call>\n{json.dumps({'name': 'remove', 'arguments': {'path': path}})}\n</tool_call>"


def _xml_call(path: str) -> str:
    return (
        f"<tool_call>\n<function=remove>\n<parameter=path>\n{path}\n</parameter>\n</function>\n</tool_call>"
    )


def _removing(path: str, reasoning: str = "") -> Reply:
    return Reply(reasoning, calls=[("remove", {"path": path})], finish="tool_calls")


def _register_a_parser(name: str, report: Any) -> None:
    """It is Hermes' parser, as a plugin that passes each delta's arguments through `report`."""

    class Plugin(ToolParserManager.get_tool_parser("hermes")):  # type: ignore[misc]
        def extract_tool_calls_streaming(self, *args: Any, **kwargs: Any) -> Any:
            delta = super().extract_tool_calls_streaming(*args, **kwargs)
            for call in delta.tool_calls if delta else ():
                call.function.arguments = report(call.function.arguments or "")
            return delta

        def get_remaining_unstreamed_args(self) -> str:
            return ""

    ToolParserManager.register_module(name, module=Plugin)


def a_call_token_by_token() -> None:
    if (reply := small_chat("hermes").ask(_json_call(_PATH), 1, tools=_TOOLS)) != _removing(_PATH):
        raise Fault(f"the client gets {reply}")


def several_tokens_a_step() -> None:
    markers = [f"<｜tool▁{name}｜>" for name in ("calls▁begin", "call▁begin", "sep", "call▁end", "calls▁end")]
    text = "{}{}remove{}ARGUMENTS{}{}".format(*markers).replace("ARGUMENTS", json.dumps({"path": _PATH}))
    expect(small_chat("deepseek_v31", markers=markers), text, _removing(_PATH), tools=_TOOLS)


def an_unused_stop_string() -> None:
    wanted = Reply("Six sevens.", "It is forty-two.", finish="stop")
    chat = small_chat(reasoning_parser="deepseek_r1")
    expect(chat, "Six sevens.</think>It is forty-two.", wanted, prompt="<think>", stop=["NEVER WRITTEN"])


def a_parser_that_stops_short() -> None:
    _register_a_parser("stops-short", lambda arguments: arguments.replace("}", ""))
    expect(small_chat("stops-short"), _json_call(_PATH * 30), _removing(_PATH * 30), tools=_TOOLS)


def a_parser_that_contradicts_itself() -> None:
    _register_a_parser("loses-a-digit", lambda arguments: arguments.replace("7", ""))
    text = _json_call(_PATH * 30).replace('"path"', '"days": 17, "path"')
    if (reply := small_chat("loses-a-digit").ask(text, 1, tools=_TOOLS)).finish or not reply.error:
        raise Fault(f"the stream ends with {reply.finish}, and with other arguments than the model wrote")


def a_call_that_is_cut_off() -> None:
    chat, text = small_chat("qwen3_coder"), _xml_call(_PATH)
    limit = len(chat.engine.encode(text.partition("/old")[0]))
    for steps in (None, 1):
        reply = chat.ask(text, steps, tools=_TOOLS, max_tokens=limit)
        if reply.finish != "length" or any(isinstance(arguments, dict) for _, arguments in reply.calls):
            raise Fault(f"the client gets {reply.calls}, and the finish reason {reply.finish}")


def a_call_inside_the_reasoning() -> None:
    chat, text = small_chat("hermes", "deepseek_r1"), f"It can go. {_json_call(_PATH)}"
    expect(chat, f"{text}</think>", _removing(_PATH, reasoning=text), prompt="<think>", tools=_TOOLS)


def an_argument_whose_schema_is_a_reference() -> None:
    remove = tool("remove", path={"$ref": "#/$defs/Path"})
    remove["function"]["parameters"]["$defs"] = {"Path": {"type": "object"}}
    wanted = Reply(calls=[("remove", {"path": {"folder": "old"}})], finish="tool_calls")
    expect(small_chat("qwen3_coder"), _xml_call('{"folder": "old"}'), wanted, ways=[None], tools=[remove])


CASES = Cases(DICTATED_ANSWERS, a_call_token_by_token)
CASES.add("several tokens in a step", several_tokens_a_step)
CASES.add("a stop string that holds text back", an_unused_stop_string)
CASES.add("a streaming parser that leaves out the end of a call", a_parser_that_stops_short)
CASES.add("a streaming parser that contradicts the complete parse", a_parser_that_contradicts_itself)
CASES.add("a call that max_tokens cuts off", a_call_that_is_cut_off)
CASES.add("a call inside the reasoning", a_call_inside_the_reasoning)
CASES.add("an argument whose schema is a `$ref`", an_argument_whose_schema_is_a_reference)
