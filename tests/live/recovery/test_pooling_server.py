import pytest

from tests.live.server import MODEL_NAME, running
from tests.live.shim import saboteur

pytestmark = pytest.mark.mainly_on("newest")


def embed(server, prompt):
    return server.http.post("/v1/embeddings", json={"model": MODEL_NAME, "input": prompt})


def test_a_bad_request_fails_alone_and_a_broken_engine_stops(servers, tiny_models, tmp_path):
    servers.stop()
    options = {"runner": "pooling", "convert": "embed", "dtype": "float32"}
    without_restarts = {"VLLM_OVERLAY_DISABLE": "engine-restart"}
    with running(tiny_models / "llama", options, True, tmp_path, variables=without_restarts) as server:
        calm = embed(server, [50, 51]).json()["data"]
        for _ in range(30):
            reply = embed(server, saboteur.BAD_PROMPT)
            assert reply.status_code == 500 and "whenever it runs" in reply.text
        assert embed(server, [50, 51]).json()["data"] == calm
        assert embed(server, saboteur.LAST_PROMPT).status_code == 500
        assert not server.healthy()
        assert "because it cannot serve the plainest request" in server.log()
