"""Whatever stock answers validly, the overlay answers too. `python -m tests.ordinary` also times it."""

import json
from typing import Annotated, Literal

import openai
import pydantic
import pytest

from tests.fuzz.online import QUICK_RUNNER
from tests.ordinary import examples, judge

pytestmark = pytest.mark.mainly_on("0.26")

# Twenty take each kind of field once. The V2 runner's kernels are interpreted, which is ten times slower.
SEEDS = range(0, 20, 1 if QUICK_RUNNER else 4)


@pytest.fixture(scope="module")
def pair(servers, tmp_path_factory):
    servers.stop()
    with judge.two_servers(tmp_path_factory.mktemp("ordinary")) as both:
        yield both


@pytest.fixture(scope="module")
def asker():
    return judge.Asker()


def test_generated_models_and_tools(pair, asker):
    verdicts = {}
    for seed in SEEDS:
        example = examples.generate(seed)
        for way in (judge.WAYS[0], judge.WAYS[1 + seed % 3]):
            verdicts[seed, way] = judge.compare(pair, example, asker.request(example, way))
    assert {place: harm for place, (_, harm) in verdicts.items() if harm} == {}
    assert sum(is_served for is_served, _ in verdicts.values()) > len(SEEDS)


class Payment(pydantic.BaseModel):
    kind: Literal["crédit", "débit"]
    receipt: pydantic.HttpUrl
    note: Annotated[str, pydantic.Field(max_length=8)]


@pytest.mark.parametrize("way", judge.WAYS)
def test_a_url_and_an_accent(pair, asker, way):
    example = examples.Example(Payment, {"kind": "crédit", "receipt": "https://example.org/1", "note": "°C"})
    assert json.loads(judge.ask(pair[1], asker.request(example, way)).text) == example.value


class Pets(pydantic.BaseModel):
    count: Annotated[int, pydantic.Field(json_schema_extra={"not": {"const": 13}})]


@pytest.mark.parametrize("way", judge.WAYS[:3])
@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_breaks_its_schema_is_an_error_that_names_the_field(pair, asker, way, stream):
    body = asker.request(examples.Example(Pets, {"count": 13}), way)
    for tool in body.get("tools", ()):  # later releases hold a tool to its schema only if it asks for that
        tool["function"] = tool["function"] | {"strict": True}
    assert json.loads(judge.ask(pair[0], body).text) == {"count": 13}
    with pytest.raises(openai.APIError, match=r'count does not satisfy "not"'):
        list(pair[1].client.chat.completions.create(**body, stream=stream))
    assert pair[1].healthy()
