"""A real server with no restarts left is watched as it serves, is frozen, goes on, and is killed."""

import json
import re
import time

import openai
import psutil
import pytest

from tests.live import models
from tests.live.server import Server, running
from tests.support import BIN, RELEASE
from tests.support.health import reports_in
from tests.support.installs import run
from tests.support.logs import explain

pytestmark = pytest.mark.mainly_on("newest")

KEY = "swordfish"


def status(server):
    result = run(BIN / "vllm-overlay", "status", "--json", "--check", "--url", server.url, check=False)
    return result.returncode, json.loads(result.stdout)


def engine_of(server):
    return psutil.Process(int(re.findall(r"\(EngineCore\w* pid=(\d+)", server.log())[-1]))


def serves(server):
    code, report = status(server)
    patches = {each["name"]: each for each in report["patches"]}
    assert (code, report["vllm"], set(report["counts"].values())) == (0, RELEASE, {0})
    assert patches["engine-recovery"]["processes"]["engine"] == ["applied"]
    in_force = re.search(r"patches in force: ([^;\n]*)", server.log())[1].split(", ")
    assert set(in_force) == {name for name, each in patches.items() if each["state"] == "applied"}
    assert (patches["engine-restart"]["state"], patches["kv-page-size"]["matters"]) == ("off", False)
    assert [explain(server.log())[1][field] for field in ("verdict", "faults")] == ["healthy", []]


def is_frozen_and_goes_on(server):
    engine_of(server).suspend()
    with pytest.raises(openai.InternalServerError, match="the engine is stuck"):
        server.complete("Hello", max_tokens=2)
    assert server.http.get("/health").status_code == 503
    code, report = status(server)
    assert (code, report["stuck"], explain(server.log())[1]["verdict"]) == (1, True, "hang")
    engine_of(server).resume()
    deadline = time.monotonic() + 60
    while not server.healthy() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert server.complete("Hello", max_tokens=2).token_ids
    assert explain(server.log())[1]["verdict"] == "contained"


def is_killed(server):
    engine_of(server).kill()
    assert server.process.wait(120) == 1
    assert "EngineCore" in (last := server.log().rpartition("vllm-overlay: ")[2]) and "SIGKILL" in last
    # Kubernetes keeps only this much of the log as the reason for a container's end.
    assert "SIGKILL" in "\n".join(server.log()[-2048:].splitlines()[-80:])
    found = explain(server.log())[1]
    assert (found["verdict"], found["first_cause"]["signal"], found["faults"]) == ("fatal", "SIGKILL", [])


def test_a_requested_shutdown_ends_as_on_stock(smollm):
    def ending(server):
        logged = len(server.log())
        server.process.terminate()
        return server.process.wait(120), "vllm-overlay" in server.log()[logged:].replace("/vllm-overlay/", "")

    assert ending(smollm.overlay) == ending(smollm.stock) == (0, False)


def test_an_operator_is_told_of_each(servers, tmp_path):
    servers.stop()
    models.in_subprocess(models.write_miniature, tmp_path / "model")
    variables = {"VLLM_OVERLAY_BLOCKED_SECONDS": "3", "VLLM_OVERLAY_REPORTS": str(tmp_path / "reports")}
    variables["VLLM_OVERLAY_RESTARTS"] = "0"
    options = {"dtype": "float32", "hf_token": KEY, "fail_on_environ_validation": True}
    with running(tmp_path / "model", options, True, tmp_path, variables=variables) as server:
        server.complete("Hello", max_tokens=2)
        serves(server)
        is_frozen_and_goes_on(server)
        is_killed(server)
    death, freeze = reports_in(tmp_path / "reports")
    assert (death["kind"], freeze["kind"]) == ("death", "freeze") and death["steps"]
    assert "--hf-token" in death["flags"] and KEY not in json.dumps([death, freeze])


@pytest.mark.parametrize("executor", ["uni", pytest.param("mp", marks=pytest.mark.in_full_runs)])
def test_the_log_of_a_failed_start_ends_with_its_cause(servers, smollm_folder, tmp_path, executor):
    servers.stop()
    options = {"load_format": "pt", "distributed_executor_backend": executor}  # it has no such weights
    server = Server(smollm_folder, options, True, tmp_path)
    try:
        assert server.process.wait(300) == 1
    finally:
        server.stop()
    assert "Cannot find any model weights" in server.log()[-2048:]
    assert "Cannot find any model weights" in explain(server.log())[1]["first_cause"]["text"]
