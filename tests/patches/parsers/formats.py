"""How the models that each parser serves write their tool calls and reasoning."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def as_text(value):
    return value if isinstance(value, str) else as_json(value)


def as_python(value):
    return as_json(value) if isinstance(value, str) else repr(value)


def as_gemma(value):
    match value:
        case str():
            return f'<|"|>{value}<|"|>'
        case list():
            return f"[{','.join(map(as_gemma, value))}]"
        case dict():
            return "{" + ",".join(f"{key}:{as_gemma(each)}" for key, each in value.items()) + "}"
    return as_json(value)


def as_minimax_m3(value):
    if isinstance(value, list | dict):
        pairs = value.items() if isinstance(value, dict) else (("item", each) for each in value)
        return "".join(f"{M3}<{key}>{as_minimax_m3(each)}{M3}</{key}>" for key, each in pairs)
    return as_text(value)


def json_type(value):
    return {
        type(None): "null",
        str: "string",
        bool: "boolean",
        int: "integer",
        list: "array",
        dict: "object",
    }[type(value)]


class Format(NamedTuple):
    call: str
    """A template with NAME and INDEX, and either JSON for the arguments or PAIRS."""
    around: str = "EVERY_CALL"
    between: str = ""
    pair: str = ""
    """A template with KEY and VALUE, and perhaps TYPE or IS_STRING."""
    between_pairs: str = ""
    value: Callable = as_text
    takes_prose: bool = True
    takes_several: bool = True

    def write(self, calls):
        written = (self._call(index, *call) for index, call in enumerate(calls))
        return _fill(self.around, EVERY_CALL=self.between.join(written))

    def _call(self, index, name, arguments):
        pairs = self.between_pairs.join(
            _fill(
                self.pair,
                KEY=key,
                VALUE=self.value(each),
                TYPE=json_type(each),
                IS_STRING=as_json(type(each) is str),
            )
            for key, each in arguments.items()
        )
        return _fill(self.call, NAME=name, INDEX=str(index), JSON=as_json(arguments), PAIRS=pairs)


def _fill(template, **fields):
    return re.sub("|".join(fields), lambda match: fields[match[0]], template)


M3 = "]<]minimax[>["
OBJECT = '{"name": "NAME", "arguments": JSON}'
PYTHON = Format("NAME(PAIRS)", "[EVERY_CALL]", ", ", "KEY=VALUE", ", ", as_python, takes_prose=False)
DEEPSEEK = "<｜tool▁calls▁begin｜>EVERY_CALL<｜tool▁calls▁end｜>"
INVOKE = Format('<invoke name="NAME">\nPAIRS</invoke>\n', pair='<parameter name="KEY">VALUE</parameter>\n')
GLM = Format("<tool_call>NAMEPAIRS</tool_call>", pair="<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>")


def tagged_json(tag):
    return Format(f"<{tag}>\n{OBJECT}\n</{tag}>", between="\n")


def json_list(around, **options):
    return Format(OBJECT, around.replace("EVERY_CALL", "[EVERY_CALL]"), ", ", **options)


def qwen_xml(tag):
    call = f"<{tag}>\n<function=NAME>\nPAIRS</function>\n</{tag}>"
    return Format(call, between="\n", pair="<parameter=KEY>\nVALUE\n</parameter>\n")


def dsml(block, space=""):
    tag = f"｜DSML｜{space}"
    return Format(
        f'<{tag}invoke name="NAME">\nPAIRS</{tag}invoke>\n',
        f"<{tag}{block}>\nEVERY_CALL</{tag}{block}>",
        pair=f'<{tag}parameter name="KEY" string="IS_STRING">VALUE</{tag}parameter>\n',
    )


def plamo(part, inside):
    return f"<|plamo:begin_{part}:plamo|>{inside}<|plamo:end_{part}:plamo|>"


_TOOL_FORMATS = {
    "hermes ernie45 granite4 qwen3_json ripple": tagged_json("tool_call"),
    "longcat": tagged_json("longcat_tool_call"),
    "qwen3_coder qwen3_xml qwen4 step3p5 step5 granite_toolcall_parser": qwen_xml("tool_call"),
    "mimo": qwen_xml("tool_call")._replace(pair="<parameter=KEY>VALUE</parameter>\n"),
    "seed_oss": qwen_xml("seed:tool_call")._replace(pair="<parameter=KEY>VALUE</parameter>\n"),
    "zaya zaya_xml": qwen_xml("zyphra_tool_call"),
    "llama3_json llama4_json": Format(
        '{"name": "NAME", "parameters": JSON}', between="; ", takes_prose=False
    ),
    "pythonic llama4_pythonic": PYTHON,
    "olmo3": PYTHON._replace(around="<function_calls>EVERY_CALL</function_calls>", between="\n"),
    "lfm2": PYTHON._replace(around="<|tool_call_start|>[EVERY_CALL]<|tool_call_end|>"),
    "mistral": json_list("[TOOL_CALLS]EVERY_CALL"),
    "xlam": json_list("EVERY_CALL", takes_prose=False),
    "granite": json_list("<|tool_call|>EVERY_CALL", takes_prose=False),
    "jamba hunyuan_a13b": json_list("<tool_calls>EVERY_CALL</tool_calls>"),
    "phi4_mini_json": json_list("functoolsEVERY_CALL", takes_prose=False),
    "granite-20b-fc": Format(f"<function_call> {OBJECT}", between="\n", takes_prose=False),
    "minimax": Format(OBJECT, "<tool_calls>\nEVERY_CALL\n</tool_calls>", "\n"),
    "internlm": Format(f"<|action_start|><|plugin|>{OBJECT}<|action_end|>", takes_several=False),
    "gigachat3": Format(f"<|function_call|>{OBJECT}", takes_several=False),
    "apertus": Format('{"NAME": JSON}', "<|tools_prefix|>[EVERY_CALL]<|tools_suffix|>", ", "),
    "inkling": Format(
        '<|message_model|><|content_invoke_tool_json|>{"name":"NAME","args":JSON}<|end_message|>',
        takes_prose=False,
    ),
    "glm47 ling3": GLM,
    "glm45 poolside_v1": Format(
        "<tool_call>NAME\nPAIRS</tool_call>",
        between="\n",
        pair="<arg_key>KEY</arg_key>\n<arg_value>VALUE</arg_value>\n",
    ),
    "hy_v3": GLM._replace(
        call="<tool_call>NAME<tool_sep>PAIRS</tool_call>", around="<tool_calls>EVERY_CALL</tool_calls>"
    ),
    "hy_v4": GLM._replace(around="<tool_calls>EVERY_CALL</tool_calls>"),
    "k2_horizon": Format(
        "<ifm|tool_call>NAME\nPAIRS</ifm|tool_call>",
        "<ifm|tool_calls>EVERY_CALL</ifm|tool_calls>",
        pair="<ifm|arg_key>KEY</ifm|arg_key><ifm|arg_value>VALUE</ifm|arg_value>",
    ),
    "deepseek_v3": Format(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME\n```json\nJSON\n```<｜tool▁call▁end｜>",
        DEEPSEEK,
        "\n",
    ),
    "deepseek_v31": Format("<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>JSON<｜tool▁call▁end｜>", DEEPSEEK),
    "deepseek_v32": dsml("function_calls"),
    "deepseek_v4": dsml("tool_calls"),
    "deepseek_v41": dsml("calls", " "),
    "kimi_k2": Format(
        "<|tool_call_begin|>functions.NAME:INDEX<|tool_call_argument_begin|>JSON<|tool_call_end|>",
        "<|tool_calls_section_begin|>EVERY_CALL<|tool_calls_section_end|>",
    ),
    "kimi_k3": Format(
        '<|open|>call tool="NAME" index="INDEX"<|sep|>PAIRS<|close|>call<|sep|>',
        "<|open|>tools<|sep|>EVERY_CALL<|close|>tools<|sep|>",
        pair='<|open|>argument key="KEY" type="TYPE"<|sep|>VALUE<|close|>argument<|sep|>',
        takes_prose=False,
    ),
    "gemma4": Format(
        "<|tool_call>call:NAME{PAIRS}<tool_call|>", pair="KEY:VALUE", between_pairs=",", value=as_gemma
    ),
    "functiongemma": Format(
        "<start_function_call>call:NAME{PAIRS}<end_function_call>",
        pair="KEY:<escape>VALUE<escape>",
        between_pairs=",",
    ),
    "minimax_m2": INVOKE._replace(around="<minimax:tool_call>\nEVERY_CALL</minimax:tool_call>"),
    "dots": INVOKE._replace(around="<dots_function_call>\nEVERY_CALL</dots_function_call>"),
    "minimax_m3": Format(
        f'{M3}<invoke name="NAME">PAIRS{M3}</invoke>\n',
        f"{M3}<tool_call>\nEVERY_CALL{M3}</tool_call>",
        pair=f"{M3}<KEY>VALUE{M3}</KEY>",
        value=as_minimax_m3,
    ),
    "minicpm5": Format(
        '<function name="NAME">PAIRS</function>',
        pair='<param name="KEY"><![CDATA[VALUE]]></param>',
        takes_prose=False,
    ),
    "step3": Format(
        '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="NAME">'
        "PAIRS</steptml:invoke><｜tool_call_end｜>",
        "<｜tool_calls_begin｜>EVERY_CALL<｜tool_calls_end｜>",
        pair='<steptml:parameter name="KEY">VALUE</steptml:parameter>',
    ),
    "muse musespark musespark1x muse_glimmer": Format(
        ' to=NAME<|message|><atem:function_calls>\n<atem:invoke name="NAME">\n'
        "PAIRS</atem:invoke>\n</atem:function_calls>",
        between="<|eom|><|start|>assistant",
        pair='<atem:parameter name="KEY">VALUE</atem:parameter>\n',
        takes_prose=False,
    ),
    "plamo3": Format(
        plamo(
            "tool_request",
            plamo("tool_name", "NAME") + plamo("tool_arguments", "<|plamo:constrain|>json<|plamo:msg|>JSON"),
        ),
        plamo("tool_requests", "EVERY_CALL"),
    ),
}
TOOL_FORMATS = {name: each for names, each in _TOOL_FORMATS.items() for name in names.split()}
TOOL_PARSERS_WITHOUT_SAMPLES = {"openai", "cohere_command3", "cohere_command4", "hf", "beam", "ergo"}


class Thought(NamedTuple):
    prompt: str = "<think>"
    answer: str = "REASONING</think>CONTENT"

    def write(self, reasoning, content):
        return _fill(self.answer, REASONING=reasoning, CONTENT=content)


_THOUGHT_FORMATS = {
    "deepseek_r1 deepseek_v3 deepseek_v4 deepseek_v41 ernie45 glm45 glm47 granite_thinking_parser holo2 "
    "hy_v3 hy_v4 kimi_k2 ling3 mimo minicpmv minimax_m2 nemotron_v3 olmo3 poolside_v1 qwen3 qwen4 step3 "
    "step3p5 step5 zaya minimax_m2_append_think": Thought(),
    "ripple": Thought("", "<think>REASONING</think>CONTENT"),
    "seed_oss": Thought("", "<seed:think>REASONING</seed:think>CONTENT"),
    "gemma4": Thought("", "<|channel>thought\nREASONING<channel|>CONTENT"),
    "granite": Thought("", "Here is my thought process:REASONINGHere is my response:CONTENT"),
    "minimax_m3": Thought("", "<mm:think>REASONING</mm:think>CONTENT"),
    "k2_horizon": Thought("<ifm|think>", "REASONING</ifm|think>CONTENT"),
    "plamo3": Thought("", plamo("think", "REASONING") + "CONTENT"),
    "kimi_k3": Thought(
        "<|open|>think<|sep|>",
        "REASONING<|close|>think<|sep|><|open|>response<|sep|>CONTENT<|close|>response<|sep|>",
    ),
    "inkling": Thought(
        "<|message_model|>",
        "<|content_thinking|>REASONING<|end_message|><|message_model|><|content_text|>CONTENT<|end_message|>",
    ),
    "muse musespark musespark1x muse_glimmer": Thought(
        "<|start|>assistant",
        " to=self<|message|>REASONING<|eom|><|start|>assistant to=user<|message|>CONTENT",
    ),
}
THOUGHT_FORMATS = {name: each for names, each in _THOUGHT_FORMATS.items() for name in names.split()}
REASONING_PARSERS_WITHOUT_SAMPLES = TOOL_PARSERS_WITHOUT_SAMPLES | {
    "openai_gptoss",
    "mistral",
    "hunyuan_a13b",
}

# What the models' own tokenizers have as single tokens. The remaining markup is ordinary text.
_PAIRED = """think tool_call tool_calls tool_response response arg_key arg_value longcat_tool_call seed:think
seed:tool_call zyphra_tool_call minimax:tool_call mm:think ifm|think ifm|tool_calls ifm|tool_call ifm|arg_key
ifm|arg_value dots_function_call"""
_SINGLE = """
｜DSML｜ <tool_sep> [TOOL_CALLS] <|python_tag|> <|tool_call|> <function_call> <|action_start|>
<|plugin|> <|action_end|> <|function_call|> <assistant> <|tools_prefix|> <|tools_suffix|>
<|tool_call_start|> <|tool_call_end|> <|tool_call_begin|> <|tool_call_argument_begin|>
<|tool_calls_section_begin|> <|tool_calls_section_end|> <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜>
<｜tool▁call▁begin｜> <｜tool▁call▁end｜> <｜tool▁sep｜> <｜tool_calls_begin｜> <｜tool_calls_end｜>
<｜tool_call_begin｜> <｜tool_call_end｜> <｜tool_sep｜> <|tool_call> <tool_call|> <|"|> <|channel>
<channel|> <|turn> <turn|> <|tool_response> <tool_response|> <start_function_call>
<end_function_call> <escape> <|open|> <|close|> <|sep|> <|start|> <|message|> <|eom|> <|eot|>
<|message_model|> <|content_thinking|> <|content_text|> <|content_invoke_tool_json|>
<|end_message|> <|content_model_end_sampling|> <|plamo:begin_ <|plamo:end_ :plamo|>
<|plamo:tag|> <|plamo:constrain|> <|plamo:msg|>
"""
MARKERS = [*(f"<{slash}{tag}>" for tag in _PAIRED.split() for slash in ("", "/")), *_SINGLE.split(), M3]
