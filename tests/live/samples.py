"""Requests that several live tests send."""

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}},
    "required": ["city"],
    "additionalProperties": False,
}
AS_CITY = {"response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}}
ASK_FOR_CITY = 'Repeat this exactly: {"city": "Lima"}'

HEALTHY = {
    "greedy": {"prompt": "Count: one two three, one two three,", "max_tokens": 10},
    "seeded": {"prompt": "Name a colour.", "max_tokens": 6, "temperature": 0.9, "seed": 11},
    "json": {"prompt": ASK_FOR_CITY, "max_tokens": 24, **AS_CITY},
}


def ids(count):
    return list(range(1000, 1000 + count))


def bias(count):
    return {str(token): 0.5 for token in ids(count)}


def tokens(reply):
    assert reply.choices[0].token_ids
    return reply.choices[0].token_ids


def text(reply):
    return reply.choices[0].message.content
