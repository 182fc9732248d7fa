import json
import sys

import pytest

from tests.support import BIN
from tests.support.installs import UV, run
from tests.support.switches import settings

CHAT = "/v1/chat/completions"
LOADS_CODE = {"mm_processor_kwargs": {"code_revision": "other"}}


def replies(*requests, flags=()):
    from vllm_overlay_patches.fakes import web

    async def ask(http):
        for route, fields, *headers in requests:
            body = {"model": web.MODEL, "messages": [web.GREETING], "max_tokens": 1, **fields}
            # An escape must not hide a field.
            text = json.dumps(body).replace("_kwargs", "\\u005fkwargs")
            found.append(
                await http.post(route, content=text, headers=[("content-type", "application/json"), *headers])
            )

    found = []
    web.session(ask, flags=flags)
    return found


@pytest.mark.releases("0.19, 0.26")
@pytest.mark.with_fakes
@pytest.mark.parametrize("disabled", ["", "request-limits"])
def test_no_route_or_spelling_gets_an_option_by(disabled):
    as_a_form = ("content-type", "multipart/form-data")
    routes = (CHAT, "/invocations", "/tokenize", "/v1/messages")
    with settings(VLLM_OVERLAY_DISABLE=disabled):
        found = replies(*[(route, LOADS_CODE) for route in routes], (CHAT, LOADS_CODE, as_a_form))
    assert {(each.status_code, "code_revision" in each.text) for each in found} == {(400, True)}
    assert found[3].json()["type"] == "error"


@pytest.mark.releases("0.26")
@pytest.mark.with_fakes
def test_usual_options_and_the_servers_own_are_served():
    usual = {
        "mm_processor_kwargs": {"max_pixels": 10**6},
        "media_io_kwargs": {"video": {"num_frames": -1, "fps": 2}},
    }
    flags = ("--mm-processor-kwargs", json.dumps(LOADS_CODE["mm_processor_kwargs"]))
    found = replies(
        (CHAT, usual), (CHAT, LOADS_CODE), (CHAT, {"media_io_kwargs": {"video": {"fps": "inf"}}}), flags=flags
    )
    assert [each.status_code for each in found] == [200, 200, 400]


@pytest.mark.releases("0.26")
@pytest.mark.with_fakes
def test_a_realtime_error_loses_its_address_and_keeps_a_clients_text():
    from vllm.entrypoints.speech_to_text.realtime.protocol import ErrorEvent

    assert (
        ErrorEvent(error="<a at 0x7F01> is at 0x10 in /data/a.wav").error == "<a> is at 0x10 in /data/a.wav"
    )


@pytest.mark.releases("0.19")
def test_the_host_header_under_the_starlette_of_that_releases_day(tmp_path):
    old = ("starlette==0.52.1", "fastapi==0.135.1")
    run(UV, "pip", "install", "--python", sys.executable, "--target", tmp_path, "--no-deps", *old)
    report = json.loads(
        run(BIN / "vllm-overlay", "verify", "--json", "key-paths", PYTHONPATH=str(tmp_path)).stdout
    )
    (proof,) = report["patches"]
    assert [each["outcome"] for each in (*proof["stock"], *proof["patched"])] == ["fault"] * 2 + ["clean"] * 2


@pytest.mark.releases("0.19")
@pytest.mark.with_fakes
def test_the_key_is_asked_for_when_vllms_middleware_is_in_the_main_module():
    """As in 0.14 under `python -m vllm.entrypoints.openai.api_server`, which is how Intel starts it."""
    from vllm.entrypoints.openai.server_utils import AuthenticationMiddleware

    AuthenticationMiddleware.__module__ = "__main__"
    key = ("authorization", "Bearer sesame")
    found = replies(("/invocations", {}), ("/invocations", {}, key), flags=("--api-key", "sesame"))
    assert [each.status_code for each in found] == [401, 200]


@pytest.mark.releases("0.26")
@pytest.mark.with_fakes
def test_a_cache_hit_finds_its_own_tensors_unless_others_have_come_under_that_hash():
    from vllm_overlay_patches.fakes import web
    from vllm_overlay_patches.security.media_features.reproduction import _cache_keys

    async def ask(http):
        assert await _cache_keys(http, (1, None)) == ["a photo"]  # as the chat route has cached it
        assert await _cache_keys(http, (1, 7)) == await _cache_keys(http, (1, None))
        await _cache_keys(http, (1, 8))
        assert await _cache_keys(http, (1, None)) is None

    web.session(ask)


@pytest.mark.releases("0.26-")
@pytest.mark.with_fakes
def test_a_connector_is_not_told_of_a_refused_request_whose_parameters_are_malformed():
    import asyncio
    from unittest import mock

    from vllm.config import KVTransferConfig
    from vllm.v1.engine.async_llm import AsyncLLM

    from vllm_overlay_patches.security.kv_transfer_params.reproduction import _WHOLE

    front_end = mock.AsyncMock()
    front_end.vllm_config.kv_transfer_config = KVTransferConfig(
        kv_connector="NixlConnector", kv_role="kv_both"
    )
    for params, notices in (({"do_remote_prefill": True}, 0), (_WHOLE, 1)):
        asyncio.run(AsyncLLM.notify_kv_transfer_request_rejected(front_end, "a", params))
        assert front_end.engine_core.add_request_async.call_count == notices


@pytest.mark.with_fakes
def test_a_body_that_is_only_observed_reaches_vllm_whole():
    with settings(VLLM_OVERLAY_LIMITS="body_bytes=100"):
        (refused,) = replies((CHAT, {"user": "x" * 100_000}))
        with settings(VLLM_OVERLAY="observe"):
            (observed,) = replies((CHAT, {"user": "x" * 100_000}))
    assert (refused.status_code, observed.status_code) == (413, 200)


@pytest.mark.with_fakes
def test_a_refusal_names_the_field_that_the_client_sent():
    from vllm_overlay_patches.fakes import web

    async def ask(http):
        text = {"format": {"type": "json_schema", "name": "x", "schema": {"type": "string"}}}
        found.append(await web.post(http, "/v1/responses", input="Hello", text=text))
        schema = {"type": "json_schema", "json_schema": text["format"]}
        found.append(await web.post(http, CHAT, messages=[web.GREETING], response_format=schema))

    found = []
    with settings(VLLM_OVERLAY_GRAMMAR_SECONDS="0.000001"):
        web.session(ask)
    for (status, reply), field in zip(found, ("text", "response_format"), strict=True):
        assert (status, reply["error"]["param"]) == (400, field), reply
        assert reply["error"]["message"].startswith(f"{field} takes too long to compile")
