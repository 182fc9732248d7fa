"""Validates a value with `jsonschema`, within a time limit, and says which field breaks which keyword."""

import functools
import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from typing import Any

import attrs
import jsonschema
import referencing
import regex
from jsonschema import ValidationError

_LONGEST_QUOTE = 200
_Keyword = Callable[[Any, Any, Any, dict[str, Any]], Any]

deadline: ContextVar[float] = ContextVar("validation deadline")
"""This is on the clock of `time.thread_time`. A client's schema can take exponential time to validate."""


def seconds_left() -> float:
    if (left := deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError("validation takes too long")
    return left


def first_violation(value: object, schema: Any, root: Any = None) -> str | None:
    """Returns None if the value is valid, and raises if that cannot be told. `root` contains `schema`."""
    root = schema if root is None else root
    declared = jsonschema.validators.validator_for(root, jsonschema.Draft202012Validator)
    try:
        return _first_violation(declared, value, schema, root)
    except AttributeError:  # a list under `items`, which the backends take whatever the dialect
        return _first_violation(jsonschema.Draft7Validator, value, schema, root)


def referred_to(reference: str, root: Any) -> Any:
    """Raises for a reference to another document."""
    document = referencing.Registry().with_resource("", referencing.Resource.opaque(root))
    return document.resolver().lookup(reference).contents


def _first_violation(dialect: Any, value: object, schema: Any, root: Any) -> str | None:
    # With a registry of its own, jsonschema never downloads the target of a `$ref`.
    validator = _bounded(dialect)(root, registry=referencing.Registry()).evolve(schema=schema)
    for error in validator.iter_errors(value):
        if _is_well_formed(dialect, error := _most_specific(error)):
            asked = json.dumps(error.validator_value, ensure_ascii=False)[:_LONGEST_QUOTE]
            return f'{error.json_path[:_LONGEST_QUOTE]} does not satisfy "{error.validator}": {asked}'
    return None


def _most_specific(error: ValidationError) -> ValidationError:
    """For `anyOf` and `oneOf`, returns an error from the alternative that the model most likely meant."""
    while error.context:
        branches: dict[object, list[ValidationError]] = {}
        for each in error.context:
            branches.setdefault(each.relative_schema_path[0] if each.relative_schema_path else 0, []).append(
                each
            )
        error = min(branches.values(), key=_distance)[0]
    return error


def _distance(errors: list[ValidationError]) -> tuple[bool, int]:
    """An alternative of another type, or with another name or tag, is far away."""
    is_another = any(
        each.validator in ("type", "const", "enum") and len(each.relative_path) <= 1 for each in errors
    )
    return is_another, len(errors)


def _is_well_formed(dialect: Any, error: ValidationError) -> bool:
    """A keyword with a value from another dialect, such as `"exclusiveMinimum": true`, proves nothing."""
    if error.validator not in ("exclusiveMinimum", "exclusiveMaximum", "required"):
        return True
    return bool(dialect(dialect.META_SCHEMA).is_valid({error.validator: error.validator_value}))


@functools.cache
def _bounded(dialect: Any) -> Any:
    stock = dialect.VALIDATORS
    keywords = stock | {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": functools.partial(_additional_properties, stock["additionalProperties"]),
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
    }
    if "unevaluatedProperties" in stock:
        keywords["unevaluatedProperties"] = functools.partial(_unevaluated, stock["unevaluatedProperties"])
    bounded = jsonschema.validators.extend(dialect, {name: _timed(each) for name, each in keywords.items()})
    bounded.evolve = attrs.evolve  # its own would turn back to the stock class at any `$schema`
    return bounded


def _timed(keyword: _Keyword) -> _Keyword:
    def timed(validator: Any, asked: Any, value: Any, schema: dict[str, Any]) -> Any:
        seconds_left()
        return keyword(validator, asked, value, schema)

    return timed


def _matches(pattern: str, text: str) -> bool:
    """`regex` can be timed out, unlike `re`. Clients differ on whether `\\w` and `\\W` mean ASCII alone."""
    return any(
        regex.search(pattern, text, flags, timeout=seconds_left()) for flags in (regex.UNICODE, regex.ASCII)
    )


def _pattern(_: Any, pattern: str, value: Any, __: object) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError("the pattern does not match")


def _pattern_properties(validator: Any, schemas: Any, value: Any, _: object) -> Iterator[ValidationError]:
    for name in value if isinstance(value, dict) else ():
        for pattern, schema in schemas.items():
            if _matches(pattern, name):
                yield from validator.descend(value[name], schema, path=name, schema_path=pattern)


def _additional_properties(stock: _Keyword, validator: Any, asked: Any, value: Any, schema: Any) -> Any:
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {name: value[name] for name in value if not any(_matches(each, name) for each in patterns)}
    return stock(validator, asked, value, {"properties": schema.get("properties", {})})


def _unevaluated(stock: _Keyword, validator: Any, asked: Any, value: Any, schema: Any) -> Any:
    # jsonschema would look for `patternProperties` through any `$ref`, and match them with `re`.
    if '"patternProperties"' in json.dumps(validator._resolver.lookup("#").contents):
        raise TimeoutError("unevaluatedProperties beside patternProperties cannot be timed out")
    return stock(validator, asked, value, schema)


def _multiple_of(validator: Any, step: float, value: Any, _: object) -> Iterator[ValidationError]:
    """This uses decimal arithmetic, since in floating point 19.99 is not a multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield ValidationError("it is no multiple")


def _unique_items(_: Any, asked: bool, value: Any, __: object) -> Iterator[ValidationError]:
    """jsonschema compares every pair of objects, which cannot be timed out."""
    if asked and isinstance(value, list):
        items = json.loads(json.dumps(value), parse_float=_whole_if_possible)
        if len({json.dumps(each, sort_keys=True) for each in items}) < len(items):
            yield ValidationError("an item is repeated")


def _whole_if_possible(number: str) -> float:
    return int(value) if (value := float(number)).is_integer() else value
