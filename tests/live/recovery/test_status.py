"""`status` foresees what a server with the same flags then reports of itself."""

import subprocess

import pytest

from tests.support import BIN

EVERYTHING = {
    "dtype": "bfloat16",
    "language_model_only": True,
    "speculative_config": {"method": "mtp", "num_speculative_tokens": 2},
    "enable_prefix_caching": True,
    "enable_auto_tool_choice": True,
    "tool_call_parser": "qwen3_coder",
    "kv_offloading_size": 1,
    "data_parallel_size": 2,
}


def status(server, *arguments):
    command = [BIN / "vllm-overlay", "status", *arguments]
    return subprocess.run(command, env=server.environment, capture_output=True, text=True, check=True).stdout


def report_in(shown):
    return shown[shown.index("When an engine fails") :].partition("\n\n")[0].strip()


@pytest.mark.releases("0.26-")
@pytest.mark.in_full_runs
def test_a_hybrid_with_many_features(serve):
    with serve("hybrid", ranks=2, enable="engine-standby", **EVERYTHING) as (server, _):
        planned, running = status(server, *server.command[1:]), status(server, "--url", server.url)
    print(planned, running)
    assert len(planned.splitlines()) < 40 and report_in(planned) == report_in(running)
    assert "engine-recovery is off: it has not been validated with KV offloading" in planned
    assert "engine-restart is on" in planned and "engine-standby is off: a KV connector" in planned
