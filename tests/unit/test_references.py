import pytest

from vllm_overlay_patches.compat.references import with_typed_properties

DEFINITIONS = {
    "a/b c": {"type": "object"},
    "Loop": {"$ref": "#/$defs/Loop"},
    "Fan": {"anyOf": [{"$ref": "#/$defs/Fan"}] * 50},
}


@pytest.mark.parametrize(
    ("schema", "kind"),
    [
        ({"$ref": "#/$defs/a~1b%20c"}, "object"),
        ({"allOf": [{"$ref": "#/$defs/a~1b c"}], "description": "as Pydantic 1 writes it"}, "object"),
        ({"anyOf": [{"type": "null"}, {"$ref": "#/$defs/a~1b c"}]}, "object"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, None),
        *(
            ({"$ref": each}, None)
            for each in ("#/$defs/Loop", "#/$defs/Fan", "#/missing", "other.json#/$defs", 7)
        ),
    ],
)
def test_the_type_of_an_argument(schema, kind):
    followed = with_typed_properties({"properties": {"x": schema}, "$defs": DEFINITIONS})
    assert followed["properties"]["x"].get("type") == kind and len(str(followed)) < 100_000
