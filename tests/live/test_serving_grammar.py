import json

import jsonschema
import openai
import pytest

from tests.live.samples import AS_CITY, ASK_FOR_CITY, CITY, text, tokens

IGNORING_EOS = {"prompt": ASK_FOR_CITY, "max_tokens": 20, "ignore_eos": True, **AS_CITY}
WARNING = "matcher has terminated"


@pytest.mark.releases("0.20-0.26")
def test_ignore_eos_with_a_schema_is_an_error_on_stock(smollm):
    with pytest.raises(openai.InternalServerError):
        smollm.stock.chat(**IGNORING_EOS)


@pytest.mark.releases("0.19")
@pytest.mark.in_full_runs
def test_ignore_eos_with_a_schema_runs_past_the_json_on_stock(smollm):
    with pytest.raises(json.JSONDecodeError, match="Extra data"):
        json.loads(text(smollm.stock.chat(**IGNORING_EOS)))
    assert "grammar rejected tokens" in smollm.stock.log()


@pytest.mark.releases("-0.26")
def test_ignore_eos_with_a_schema_gives_valid_json_at_full_length(smollm):
    reply = smollm.overlay.chat(**IGNORING_EOS)
    jsonschema.validate(json.loads(text(reply)), CITY)
    assert (len(tokens(reply)), reply.choices[0].finish_reason) == (20, "length")


@pytest.mark.releases("newest")
def test_ignore_eos_is_left_alone_where_stock_serves_it(smollm):
    assert tokens(smollm.overlay.chat(**IGNORING_EOS)) == tokens(smollm.stock.chat(**IGNORING_EOS))


@pytest.mark.releases("0.26")
def test_a_draft_that_holds_the_stop_token(smollm):
    # N-gram lookup drafts the earlier answer, its stop token and the start of the next turn.
    question = {"role": "user", "content": ASK_FOR_CITY}
    conversation = [question, {"role": "assistant", "content": '{"city": "Lima"}'}, question]
    warnings_before = smollm.stock.log().count(WARNING)
    stock, patched = (server.chat(conversation, max_tokens=20, **AS_CITY) for server in smollm)
    assert smollm.stock.log().count(WARNING) > warnings_before
    assert WARNING not in smollm.overlay.log()
    assert tokens(patched) == tokens(stock)
    jsonschema.validate(json.loads(text(patched)), CITY)
