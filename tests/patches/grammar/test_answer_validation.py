"""Only a finished answer that really breaks its schema ends in an error, and the error says where."""

import json
import time

import pytest

from tests.support.packages import logged

pytestmark = pytest.mark.with_fakes
NEWEST = pytest.mark.releases("newest")
SLUG = {"type": "string", "pattern": "^[a-z]+$", "maxLength": 3}
CALL = {"type": "object", "properties": {"slug": SLUG, "n": {"type": "number", "multipleOf": 0.5}}}


def reply(wish, engine=None, **constraint):
    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.front_end import reply_to
    from vllm_overlay_patches.fakes.model import STOP, encode

    params = asking_for(**{"max_tokens": 400, **constraint})
    return reply_to(engine or ScriptedEngine(backend="auto"), params, [*encode(wish), STOP])


def violation(value, schema):
    from vllm_overlay_patches.grammar.constraints import validation

    validation.deadline.set(time.thread_time() + 1)
    return validation.first_violation(value, schema)


def calls_of(schema, style="json"):
    content = {"type": "json_schema", "json_schema": schema, "style": style}
    tags = [{"type": "tag", "begin": "<call>", "content": content, "end": "</call>"}]
    return json.dumps(
        {"type": "structural_tag", "format": {"type": "triggered_tags", "triggers": ["<call"], "tags": tags}}
    )


def test_each_call_in_a_tag_is_validated_and_prose_is_not():
    good, bad = '<call>{"slug": "abc", "n": 1.5}</call>', '<call>{"slug": "abcd"}</call>'
    served = reply(f'Prose {{"slug": "long"}} {good}{good}', structural_tag=calls_of(CALL))
    assert served.finish_reason == "stop" and served.text.endswith(good * 2)
    failed = reply(good + bad, structural_tag=calls_of(CALL))
    assert failed.finish_reason == "error"
    assert failed.stop_reason.endswith("""after '<call>', $.slug does not satisfy "maxLength": 3""")


def test_an_answer_that_the_client_cuts_short_is_not_judged():
    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.front_end import reply_to
    from vllm_overlay_patches.fakes.model import encode

    assert reply('"abcdef"', json={"type": "string"}, max_tokens=3).finish_reason == "length"
    params = asking_for(json={"type": "object", "properties": {"a": {"type": "null"}}, "required": ["a"]})
    params.stop = ["nu"]
    assert reply_to(ScriptedEngine(), params, encode('{"a": null}')).finish_reason == "stop"


def test_a_pattern_that_lets_a_quote_through_does_not_pass_for_json():
    failed = reply('"é"b"', json={"type": "string", "pattern": "^é.b$"})
    assert failed.finish_reason == "error" and "it is not JSON" in failed.stop_reason


def test_only_what_follows_the_reasoning_is_validated():
    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    engine, tag = ScriptedEngine(parser="deepseek_r1"), calls_of(CALL)
    thought = 'Perhaps <call>{"slug": "abcd"}</call>?'
    assert (
        reply(thought + '</think><call>{"slug": "a"}</call>', engine, structural_tag=tag).finish_reason
        == "stop"
    )
    assert (
        reply('hm</think><call>{"slug": "abcd"}</call>', engine, structural_tag=tag).finish_reason == "error"
    )
    assert reply(thought, engine, structural_tag=tag).finish_reason == "stop"
    either = {"oneOf": [{"type": "integer"}, {"type": "number"}]}
    assert reply("7 or so</think>7.5", engine, json=either).finish_reason == "stop"
    assert '"oneOf"' in reply("7.5 or so</think>7", engine, json=either).stop_reason


@pytest.mark.releases("-0.26")
def test_a_schema_that_stock_serves_is_not_refused_for_a_list_of_types():
    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    schema = {"type": ["array", "null"], "items": {"type": "integer"}, "uniqueItems": True}
    for backend in ("auto", "xgrammar"):
        engine = ScriptedEngine(backend=backend)
        assert reply("[1, 2]", engine, json=schema).text == "[1, 2]"
        assert '"uniqueItems"' in reply("[1, 1]", engine, json=schema).stop_reason


@NEWEST
@pytest.mark.parametrize(
    ("style", "written"),
    [
        ("qwen_xml", "<parameter=slug>\n{}\n</parameter>\n<parameter=n>\n{}\n</parameter>\n"),
        ("minimax_xml", '<parameter name="slug">{}</parameter><parameter name="n">{}</parameter>'),
        (
            "glm_xml",
            "<arg_key>slug</arg_key><arg_value>{}</arg_value><arg_key>n</arg_key><arg_value>{}</arg_value>",
        ),
        (
            "deepseek_xml",
            '<|DSML|parameter name="slug" string="true">{}</|DSML|parameter>'
            '<|DSML|parameter name="n" string="false">{}</|DSML|parameter>'.replace("|", "\uff5c"),
        ),
        (
            "kimi_k3_xml",
            '<|open|>argument key="slug" type="string"<|sep|>{}<|close|>argument<|sep|>'
            '<|open|>argument key="n" type="number"<|sep|>{}<|close|>argument<|sep|>',
        ),
        (
            "cohere_xml",
            '<cofl:value name="slug" type="raw">{}</cofl:value>'
            '<cofl:value name="n" type="json">{}</cofl:value>',
        ),
    ],
    ids=lambda each: each[:12],
)
def test_arguments_that_are_not_written_as_json(style, written):
    schema = {**CALL, "properties": {**CALL["properties"], "slug": {**SLUG, "pattern": "^[a-z0-9]+$"}}}

    def ending(slug, number):
        wish = f"<call>{written.format(slug, number)}</call>"
        answer = reply(wish, structural_tag=calls_of(schema, style))
        assert answer.text == wish
        return answer.stop_reason

    assert ending("abc", 1.5) is None
    assert ending("123", 2) is None
    assert '$.slug does not satisfy "maxLength"' in ending("abcd", 1.5)
    assert '$.n does not satisfy "multipleOf"' in ending("abc", 0.3)


def in_cohere(name, value):
    named = f' name="{name}"' if name else ""
    if isinstance(value, dict | list):
        kind, inner = type(value).__name__, elements_of(value, in_cohere, None)
    else:
        kind, inner = ("raw", value) if isinstance(value, str) else ("json", json.dumps(value))
    return f'<cofl:value{named} type="{kind}">{inner}</cofl:value>'


def in_minimax(name, value):
    if isinstance(value, dict | list):
        value = elements_of(value, in_minimax, "item")
    return f"]<]minimax[>[<{name}>{value}]<]minimax[>[</{name}>"


def elements_of(value, write, item):
    pairs = value.items() if isinstance(value, dict) else ((item, each) for each in value)
    return "".join(write(*pair) for pair in pairs)


@NEWEST
@pytest.mark.parametrize(("style", "write"), [("cohere_xml", in_cohere), ("minimax_m3_xml", in_minimax)])
def test_nested_arguments_take_their_types_from_the_schema(style, write):
    line = {"type": "object", "properties": {"code": {"type": "string"}, "n": CALL["properties"]["n"]}}
    lines = {"type": "array", "items": {"$ref": "#/$defs/line"}}
    schema = {
        "type": "object",
        "properties": {"lines": lines, "returned": lines},
        "required": ["lines", "returned"],
        "$defs": {"line": line | {"required": ["code", "n"]}},
    }

    def ending(number):
        value = {"lines": [{"code": "7", "n": 1}, {"code": "", "n": number}], "returned": []}
        wish = f"<call>{elements_of(value, write, None)}</call>"
        answer = reply(wish, structural_tag=calls_of(schema, style), max_tokens=len(wish) + 5)
        assert answer.text == wish
        return answer.stop_reason

    assert ending(1.5) is None
    assert '$.lines[1].n does not satisfy "multipleOf"' in ending(0.3)


@NEWEST
def test_the_calls_of_every_model_that_xgrammar_has_a_tag_for():
    """The text around the arguments is whatever the model's tag forces, so no sample of it is needed here."""
    import xgrammar
    from xgrammar.builtin_structural_tag import _structural_tag_registry, get_model_structural_tag

    from vllm_overlay_patches.grammar.constraints import tags, validation

    def written(tag, wanted):
        matcher = xgrammar.GrammarMatcher(
            compiler.compile_structural_tag(tag), terminate_without_stop_token=True
        )
        text, choices = "", ["<|close|>response", *'<}"]{n:', wanted, "\n"]
        for _ in range(200):
            if matcher.is_terminated():
                return text
            forced = matcher.find_jump_forward_string()
            piece = next(each for each in filter(None, [forced, *choices]) if matcher.accept_string(each))
            text += piece
        raise AssertionError(text)

    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]))
    named = {"type": "function", "function": {"name": "f"}}
    schema = {"type": "object", "properties": {"n": {"enum": [3, 4], "multipleOf": 2}}, "required": ["n"]}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    validation.deadline.set(time.thread_time() + 60)
    for model in _structural_tag_registry.keys() - {"harmony"}:
        tag = get_model_structural_tag(model, tools=tools, tool_choice=named, reasoning=False)
        assert tags.first_violation(written(tag, "4"), tag.model_dump()) is None, model
        assert "multipleOf" in tags.first_violation(written(tag, "3"), tag.model_dump()), model


@NEWEST
@pytest.mark.parametrize(
    ("value", "schema"),
    [
        (19.99, {"multipleOf": 0.01}),
        ("é", {"pattern": r"^\W$"}),
        ("é", {"pattern": r"^\w$"}),
        ("ß", {"pattern": r"^\p{L}$"}),
        ("not a URL", {"format": "uri"}),
        (1, {"minimum": 0, "exclusiveMinimum": True}),
        ([1, "a"], {"items": [{"type": "integer"}, {"type": "string"}]}),
        ([1, True, {"a": 1}, {"a": 2}], {"uniqueItems": True}),
        ({"x1": 1}, {"patternProperties": {"^x": {"type": "integer"}}, "additionalProperties": False}),
    ],
    ids=repr,
)
def test_no_false_alarm(value, schema):
    assert violation(value, schema) is None


@NEWEST
def test_the_error_is_that_of_the_alternative_that_was_meant():
    def tool(name, **properties):
        return {"properties": {"name": {"enum": [name]}, "parameters": {"properties": properties}}}

    schema = {"items": {"anyOf": [tool("add", a={"type": "integer"}), tool("tag", a=SLUG), tool("other")]}}
    found = violation([{"name": "tag", "parameters": {"a": "abcd"}}], schema)
    assert found == '$[0].parameters.a does not satisfy "maxLength": 3'
    assert violation("abcd", {"anyOf": [{"type": "null"}, SLUG]}) == '$ does not satisfy "maxLength": 3'
    assert "uniqueItems" in violation([{"a": 1}, {"a": 1.0}], {"uniqueItems": True})


@NEWEST
def test_a_schema_cannot_hold_up_the_server_or_make_it_download():
    import sys

    from referencing.exceptions import Unresolvable

    doubling = {f"d{at}": {"allOf": [{"$ref": f"#/$defs/d{at + 1}"}] * 2} for at in range(60)}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    slow = {"$defs": doubling | {"d60": {}, "top": {**dialect, "$ref": "#/$defs/d0"}}, "$ref": "#/$defs/top"}
    for value, schema in ((1, slow), ("a" * 60, {"pattern": r"^(a|aa)+\1b$|^(a|a?)+c"})):
        with pytest.raises(TimeoutError):
            violation(value, schema)
    opened = []
    sys.addaudithook(
        lambda event, _: opened.append(event) if event.startswith(("urllib", "socket")) else None
    )
    with pytest.raises(Unresolvable):
        violation(1, {"$ref": "http://127.0.0.1:9/schema"})
    assert not opened


@NEWEST
def test_an_answer_that_cannot_be_validated_is_sent_with_one_warning():
    with logged() as warnings:
        served = [reply("1", json={"type": "integer", "not": {"$ref": "#/nowhere"}}) for _ in range(2)]
    assert [each.finish_reason for each in served] == ["stop", "stop"]
    assert len([each for each in warnings if "could not validate an answer" in each]) == 1
