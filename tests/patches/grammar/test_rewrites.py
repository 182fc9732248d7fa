"""A rewritten grammar, pattern or schema accepts what the original does, apart from what it fixes."""

import copy
import json
import random
import re

import pytest

pytestmark = pytest.mark.with_fakes
PLANES = ((0x20, 0x7E), (0x7F, 0xFF), (0x100, 0xD7FF), (0xE000, 0xFFFF), (0x10000, 0x10FFFF))
SYNTAX = '^-]["\\/{}()|.*'


def character(dice):
    """Any code point but a surrogate. Hexadecimal digits and syntax are common, since they meet escapes."""
    return dice.choice([chr(dice.randint(*dice.choice(PLANES))), dice.choice("09afAF"), dice.choice(SYNTAX)])


def word(dice):
    return "".join(character(dice) for _ in range(dice.randint(1, 5)))


def acceptor(compile_with):
    import xgrammar

    compiled = compile_with(xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1))

    def accepts(text):
        matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
        return matcher.accept_string(text) and matcher.is_terminated()

    return accepts


def stock_and_edited(schema):
    import xgrammar

    from vllm_overlay_patches.grammar.string_length.rules import without_control_characters

    rules = without_control_characters(xgrammar.Grammar.from_json_schema(schema))
    stock = acceptor(lambda compiler: compiler.compile_json_schema(schema))
    return stock, rules and acceptor(lambda compiler: compiler.compile_grammar(rules))


def test_taking_out_control_characters_changes_nothing_else():
    dice, edited_count, accepted = random.Random(0), 0, 0
    for _ in range(300):
        key, values, members = word(dice), [word(dice) for _ in range(3)], word(dice).replace('"', "é")
        pattern = "^[" + "".join("\\" * (each in SYNTAX) + each for each in members) + "]$"
        properties = {key: {"enum": values}, "in class": {"type": "string", "pattern": pattern}}
        properties["limited"] = {"type": "string", "maxLength": 5}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        stock, edited = stock_and_edited(json.dumps(schema, ensure_ascii=dice.random() < 0.5))
        if not edited:
            assert members.startswith("^"), schema  # which xgrammar prints as a negation
            continue
        edited_count += 1
        for _ in range(20):
            parts = [key, dice.choice(values), dice.choice(members), word(dice)]
            if dice.random() < 0.5:
                parts[dice.randrange(3)] = dice.choice([word(dice), character(dice)])
            text = json.dumps(
                dict(zip([parts[0], "in class", "limited"], parts[1:], strict=True)), ensure_ascii=False
            )
            assert edited(text) == stock(text), (schema, text)
            if stock(text):
                accepted += 1
                assert not edited(f'{text[: text.rindex(": ")]}: "{chr(dice.randrange(1, 32))}"}}')
    assert edited_count > 250 and accepted > 1000


@pytest.mark.releases("0.26-")  # the two versions of xgrammar
def test_every_code_point_survives_in_a_literal_before_a_hexadecimal_digit():
    import xgrammar

    from vllm_overlay_patches.grammar.string_length.rules import without_control_characters

    codes = [each for each in range(0x20, 0x110000) if not 0xD800 <= each <= 0xDFFF]
    for start in range(0, len(codes), 50_000):
        literal = "".join(f"{chr(each)}a" for each in codes[start : start + 50_000])
        schema = {
            "anyOf": [{"const": literal}, {"type": "array", "items": {"type": "string", "maxLength": 1}}]
        }
        # It gives up unless xgrammar reads back the very same literals.
        assert without_control_characters(xgrammar.Grammar.from_json_schema(json.dumps(schema))), hex(
            codes[start]
        )


def test_an_escape_means_to_xgrammar_what_it_means_to_python():
    from vllm_overlay_patches.grammar.constraints.escapes import unambiguous

    dice = random.Random(0)
    for _ in range(300):
        letters = [
            dice.choice([chr(dice.randint(1, 0xFF)), character(dice)]) for _ in range(dice.randint(1, 5))
        ]
        spelt = "".join(
            dice.choice([rf"\x{ord(each):02x}", rf"\u{ord(each):04x}"])
            if ord(each) < 256 and not (each.isascii() and each.isalnum())
            else each
            for each in letters
        )
        pattern = dice.choice([spelt, f"[{spelt}]+"])
        accepts = acceptor(lambda compiler, pattern=pattern: compiler.compile_regex(unambiguous(pattern)))
        for text in ("".join(letters), letters[0], letters[-1], word(dice)):
            wanted = bool(re.fullmatch(pattern, text))
            assert bool(re.fullmatch(unambiguous(pattern), text)) == wanted
            assert accepts(text) == wanted, (pattern, text)


@pytest.mark.releases("newest")
def test_a_merged_all_of_allows_the_same_values():
    from jsonschema import Draft202012Validator

    from vllm_overlay_patches.grammar.constraints.rewriting import rewrite_schema

    dice, names = random.Random(0), ["é", "名", "a"]

    def value(depth=0):
        nested = (
            []
            if depth > 1
            else [[value(depth + 1)], {each: value(depth + 1) for each in dice.sample(names, 2)}]
        )
        return dice.choice([dice.randint(0, 6), 1.5, True, None, word(dice), "a", *nested, *nested])

    def schema(depth=0):
        keywords = {
            "type": lambda: dice.choice(["integer", "number", "string", "object", "array"]),
            "enum": lambda: [value(2), value(2)],
            "const": lambda: dice.choice([1, True]),
            "minimum": lambda: dice.randint(0, 4),
            "maxLength": lambda: dice.randint(0, 4),
            "multipleOf": lambda: dice.randint(1, 3),
            "required": lambda: dice.sample(names, 1),
            "additionalProperties": lambda: False,
        }
        if depth < 3:
            keywords |= {
                "properties": lambda: {each: schema(depth + 1) for each in dice.sample(names, 2)},
                "items": lambda: schema(depth + 1),
                "allOf": lambda: [schema(depth + 1), schema(depth + 1)],
                "$ref": lambda: "#/$defs/base",
            }
        return {each: keywords[each]() for each in dice.sample(list(keywords), dice.randint(1, 2))}

    changed = 0
    for _ in range(1500):
        original = {"allOf": [schema(1), schema(1)], "$defs": {"base": schema(3)}}
        rewrite_schema(merged := copy.deepcopy(original))
        changed += "allOf" not in merged
        for each in [value() for _ in range(12)]:
            verdicts = {Draft202012Validator(side).is_valid(each) for side in (original, merged)}
            assert len(verdicts) == 1, (original, merged, each)
    assert changed > 500
