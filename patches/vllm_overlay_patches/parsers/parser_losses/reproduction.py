from vllm_overlay import Cases
from vllm_overlay_patches.fakes import DICTATED_ANSWERS
from vllm_overlay_patches.fakes.chat_replies import Reply, expect, mistral_chat, small_chat, tool

_TOOLS = [tool("edit", text="string", line="integer")]
_INDENTED = "    return total\n"
_QWEN = "<tool_call>\n<function=edit>\n<parameter=text>\n{}\n</parameter>\n</function>\n</tool_call>"
_GLM = "<tool_call>edit<arg_key>text</arg_key><arg_value>{}</arg_value></tool_call>"
_MINIMAX = (
    '<minimax:tool_call><invoke name="edit"><parameter name="text">{}</parameter></invoke>'
    "</minimax:tool_call>"
)
_DEEPSEEK = (
    '<｜DSML｜function_calls><｜DSML｜invoke name="edit"><｜DSML｜parameter name="line" string="false">7'
    "</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜function_calls>"
)


def is_read_as(parser: str, text: str, arguments: dict[str, object]) -> None:
    """Asks for a whole reply, since stock's streams have other faults too."""
    wanted = Reply(calls=[("edit", arguments)], finish="tool_calls")
    expect(small_chat(parser), text, wanted, ways=[None], tools=_TOOLS)


def keeps_a_string(parser: str, template: str, value: str) -> None:
    is_read_as(parser, template.format(value), {"text": value})


def keeps_the_end_of_reasoning() -> None:
    text = "A greeting will do.</think>Good morning."
    expect(
        small_chat("qwen3_xml"), text, Reply(content=text, finish="stop"), [1], prompt="<think>", tools=_TOOLS
    )


def keeps_a_character_of_several_tokens() -> None:
    text = "It is sunny 🙂 today."
    expect(mistral_chat(), text, Reply(content=text, finish="stop"), [None, 1], skip_special_tokens=False)


CASES = Cases(DICTATED_ANSWERS, lambda: keeps_a_string("glm47", _GLM, "total"))
CASES.add("Qwen's indented string", keeps_a_string, "qwen3_coder", _QWEN, _INDENTED, fails_on="0.24-0.25")
CASES.add("GLM's indented string", keeps_a_string, "glm47", _GLM, _INDENTED, fails_on="0.19-0.20")
CASES.add(
    "MiniMax's indented string", keeps_a_string, "minimax_m2", _MINIMAX, _INDENTED, fails_on="0.19-0.25"
)
CASES.add("MiniMax's string `none`", keeps_a_string, "minimax_m2", _MINIMAX, "none", fails_on="0.19-0.21")
CASES.add("DeepSeek's number", is_read_as, "deepseek_v32", _DEEPSEEK, {"line": 7}, fails_on="0.19")
CASES.add(
    "Gemma's null",
    is_read_as,
    "gemma4",
    "<|tool_call>call:edit{line:null}<tool_call|>",
    {"line": None},
    fails_on="0.19.0",
)
CASES.add(
    "Step's null",
    is_read_as,
    "step3p5",
    _QWEN.replace("=text", "=line").format("null"),
    {"line": None},
    fails_on="0.19-0.31",
)
CASES.add(
    "Qwen's last parameter, left open",
    keeps_a_string,
    "qwen3_coder",
    _QWEN.replace("</parameter>\n", ""),
    "total",
    fails_on="0.24-",
)
CASES.add("`</think>` with no reasoning parser", keeps_the_end_of_reasoning, fails_on="0.24-0.29")
CASES.add("Mistral's emoji", keeps_a_character_of_several_tokens, fails_on="0.19-0.34")
