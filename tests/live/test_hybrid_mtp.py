import json

import jsonschema
import openai
import pytest

from tests.live.samples import AS_CITY, ASK_FOR_CITY, CITY, HEALTHY, ids, text, tokens

pytestmark = [pytest.mark.releases("0.26-"), pytest.mark.mainly_on("0.26")]


@pytest.mark.parametrize("kind", HEALTHY)
def test_healthy_requests_get_the_same_tokens(hybrid, kind):
    assert tokens(hybrid.overlay.chat(**HEALTHY[kind])) == tokens(hybrid.stock.chat(**HEALTHY[kind]))


def test_the_mtp_head_drafts(hybrid):
    before = hybrid.overlay.metric("spec_decode_num_draft_tokens_total")
    hybrid.overlay.chat("Hello")
    assert hybrid.overlay.metric("spec_decode_num_draft_tokens_total") > before


@pytest.mark.releases("0.26")
def test_ignore_eos_with_a_schema_and_mtp_drafts(hybrid):
    request = {"prompt": ASK_FOR_CITY, "max_tokens": 24, "ignore_eos": True, **AS_CITY}
    with pytest.raises(openai.InternalServerError):
        hybrid.stock.chat(**request)
    jsonschema.validate(json.loads(text(hybrid.overlay.chat(**request))), CITY)


@pytest.mark.releases("newest")
@pytest.mark.in_full_runs
def test_too_many_allowed_tokens_are_refused(hybrid):
    with pytest.raises(openai.BadRequestError, match=r"allowed_token_ids.*1024"):
        hybrid.overlay.chat("Hello", allowed_token_ids=ids(1025))
    assert tokens(hybrid.overlay.chat("Hello"))
