"""Seeded, well-formed requests whose values sit on and beyond the boundaries."""

import json
import math
import random
import re
from typing import NamedTuple

import jsonschema

CONTEXT = 48
TOKENIZER_SIZE, MODEL_SIZE = 2964, 2976  # of models.write_miniature
TOKEN_IDS = [0, 5, 40, 300, TOKENIZER_SIZE - 3, TOKENIZER_SIZE - 1, TOKENIZER_SIZE, MODEL_SIZE - 1]
BAD_TOKEN_IDS = [-1, -MODEL_SIZE - 1, MODEL_SIZE, 2**31, 2**63]
HUGE = [2**31 - 1, 2**31, 2**63 - 1, 2**63, 2**64]
TEXTS = ["", " ", "a", "\n", "\0", "é𝄞", "\ud800", "<|stop|>", "ab" * 40]
ODD_FLOATS = [1e-50, 1e-30, 1e30, 1e39, math.inf, math.nan]

SCHEMAS = [
    {
        "type": "object",
        "properties": {"a": {"enum": [1, "b"]}},
        "required": ["a"],
        "additionalProperties": False,
    },
    {"type": "boolean"},
    {"const": "é"},
    {"type": "string", "maxLength": 2},
    {"type": "integer", "minimum": 0, "maximum": 99, "multipleOf": 5},
    {"type": "integer", "minimum": 3, "maximum": 3},
    {"type": "integer", "minimum": 5, "maximum": 1},
    {"type": "integer", "minimum": -(2**70), "maximum": 2**70},
    {"type": "array", "items": [{"type": "boolean"}], "maxItems": 1},
    {"type": "array", "items": {"type": "boolean"}, "maxItems": 0},
    {"type": "string", "pattern": "^[ab]{2}$"},
    {"type": "string", "pattern": "("},
    {"type": "object", "patternProperties": {"^a$": {"type": "null"}}, "additionalProperties": False},
    {"anyOf": [{"type": "null"}, {"type": "boolean"}]},
    {"enum": []},
    {"$ref": "#/$defs/absent"},
    {"type": "thing"},
    {},
]
CONSTRAINTS = [
    *({"json": schema} for schema in SCHEMAS),
    *(
        {"regex": pattern}
        for pattern in ("[0-9]{2}", "a|bc", "", "(", "a{0}", "(?=a)a", r"(a)\1", "é+", "\0")
    ),
    *({"choice": choices} for choices in (["yes", "no"], ["a"], [""], [], ['"', "\\"], ["\n"], ["\ud800"])),
    *({"grammar": text} for text in ('root ::= "a" | "b"', "root ::= absent", "", 'start: "a"')),
    *({"structural_tag": text} for text in ("{}", "[", json.dumps({"structures": [], "triggers": []}))),
    {"json_object": True},
    {"json_object": False},
    {"json": "["},
]


def _ids(rng):
    if rng.random() < 0.15:
        return list(range(rng.choice((0, 128, 129, 1024, 1025))))
    return rng.sample(TOKEN_IDS + BAD_TOKEN_IDS * (rng.random() < 0.4), rng.randint(1, 3))


def _one_of(*values):
    return lambda rng: rng.choice(values)


SAMPLING = {
    "max_tokens": _one_of(0, 1, -1, CONTEXT, None, *HUGE),
    "min_tokens": _one_of(1, 2, 3, 3, -1, CONTEXT, 2**31),
    "temperature": _one_of(0, 1e-3, 2, -1, *ODD_FLOATS),
    "top_p": _one_of(0, 1, 0.5, *ODD_FLOATS),
    "top_k": _one_of(-2, -1, 0, 1, MODEL_SIZE, MODEL_SIZE + 1, *HUGE),
    "min_p": _one_of(0, 1, 0.5, *ODD_FLOATS),
    "presence_penalty": _one_of(-2, 2, 3, math.nan),
    "frequency_penalty": _one_of(-2, 2, math.nan),
    "repetition_penalty": _one_of(0, 2, *ODD_FLOATS),
    "seed": _one_of(-1, 0, -(2**63), *HUGE),
    "n": _one_of(0, 2, 2, 5),
    "logprobs": _one_of(0, 1, 20, 21, -1, -2),
    "prompt_logprobs": _one_of(0, 1, 20, 21, -1),
    "logit_bias": lambda rng: {each: rng.choice((100, -100, 1e39, math.nan)) for each in _ids(rng)},
    "allowed_token_ids": _ids,
    "stop_token_ids": _ids,
    "bad_words": lambda rng: rng.sample(TEXTS, rng.randint(1, 2)),
    "stop": lambda rng: rng.sample(TEXTS, rng.randint(1, 2)),
    "ignore_eos": _one_of(True),
    "include_stop_str_in_output": _one_of(True),
    "skip_special_tokens": _one_of(False),
}
ONLY_OVER_HTTP = {
    "truncate_prompt_tokens": _one_of(-1, 0, 1, CONTEXT, *HUGE),
    "priority": _one_of(1, -1, *HUGE),
    "vllm_xargs": _one_of({}, {"a": 2**70}, {"a": "\ud800"}),
    "kv_transfer_params": _one_of({}, {"do_remote_prefill": True}, {"a": 2**70}),
    "cache_salt": _one_of(*TEXTS),
    "request_id": _one_of("same", *TEXTS),
    "logprob_token_ids": _ids,
    "repetition_detection": _one_of(*({"max_pattern_size": size, "min_count": 2} for size in (1, 2**63))),
    "echo": _one_of(True),
    "return_token_ids": _one_of(True),
    "return_tokens_as_token_ids": _one_of(True),
}


class Request(NamedTuple):
    seed: int
    prompt: object
    """Text, or token ids."""
    options: dict
    chat: bool
    stream: bool
    hang_up: bool


def generate(seed, over_http=True):
    rng = random.Random(seed)
    options = {"max_tokens": rng.randint(2, 4), "seed": seed}
    if rng.random() < 0.3:
        options |= {"max_tokens": 12, "structured_outputs": rng.choice(CONSTRAINTS)}
    fields = SAMPLING | ONLY_OVER_HTTP if over_http else SAMPLING
    options |= {name: fields[name](rng) for name in rng.sample(list(fields), rng.choice((0, 1, 1, 2, 2, 3)))}
    if "stop_token_ids" in options and rng.random() < 0.5:  # only then does the sampler look them up
        options.setdefault("min_tokens", 1)
    chat = over_http and rng.random() < 0.4
    prompt = "Say it"
    if rng.random() < 0.25:
        lengths = ([7] * (CONTEXT - short) for short in (0, 1, 2))
        prompt = rng.choice(TEXTS if chat else [*TEXTS, *lengths, *(_ids(rng)[:3] for _ in range(6))])
    stream = over_http and rng.random() < 0.35
    return Request(seed, prompt, options, chat, stream, hang_up=rng.random() < 0.08)


def breaks_its_grammar(request, text, finish_reason, stop_reason):
    """A stop string or token of the client's own may cut an answer short, and an echo precedes it."""
    options, constraint = request.options, request.options.get("structured_outputs")
    if not constraint or finish_reason != "stop" or options.get("echo"):
        return False
    if stop_reason in [*options.get("stop", ()), *options.get("stop_token_ids", ())]:
        return False
    text = re.sub(r"<\|(other )?stop\|>", "", text)
    if "choice" in constraint:
        return text not in constraint["choice"]
    if "regex" in constraint:
        return not re.fullmatch(constraint["regex"], text)
    if "grammar" in constraint:
        return text not in ("a", "b")
    if "json" in constraint or constraint.get("json_object"):
        try:
            return not jsonschema.Draft7Validator(constraint.get("json", {})).is_valid(json.loads(text))
        except ValueError:
            return True
    return False
