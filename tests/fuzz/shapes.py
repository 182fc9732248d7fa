"""Reads an OpenAPI description, and prints values for each field of each body, as Schemathesis makes them.

    python shapes.py EXAMPLES SEED < openapi.json

It runs in an environment of its own. A whole body of generated values would be refused for the first of them.
"""

import json
import sys

import hypothesis
import schemathesis

RICH = 12
"""Times as many examples for a field with parts of its own, such as `messages`."""


def fields_of(schema, components):
    if "$ref" in schema:
        return fields_of(components[schema["$ref"].rpartition("/")[2]], components)
    fields = list(schema.get("properties", {}).items())
    return fields + [field for each in schema.get("anyOf", ()) for field in fields_of(each, components)]


def values_for(schema, description, count, seed):
    body = {"required": True, "content": {"application/json": {"schema": schema}}}
    alone = description | {"paths": {"/": {"post": {"requestBody": body, "responses": {}}}}}
    values = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(schemathesis.openapi.from_dict(alone)["/"]["POST"].as_strategy())
    def collect(case):
        values.append(case.body)

    collect()
    return [value for value in values if not isinstance(value, bytes)]


def main(count, seed):
    description, made, by_route = json.load(sys.stdin), {}, {}
    for route, methods in description["paths"].items():
        content = methods.get("post", {}).get("requestBody", {}).get("content", {})
        body = content.get("application/json", {}).get("schema", {})
        for name, schema in fields_of(body, description["components"]["schemas"]):
            schema = {
                key: value for key, value in schema.items() if key not in ("title", "description", "default")
            }
            if (key := json.dumps(schema)) not in made:
                made[key] = values_for(schema, description, count * (RICH if "$ref" in key else 1), seed)
            by_route.setdefault(route, {}).setdefault(name, []).extend(made[key])
    json.dump(by_route, sys.stdout)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
