"""What a report holds, and what it costs when it cannot be written."""

import asyncio
import errno
import json
import re
from pathlib import Path

import pytest

from tests.support import PROJECT, RELEASE
from tests.support.health import in_a_loop, reports_in, start_engine
from tests.support.logs import explain
from tests.support.packages import logged
from tests.support.recovery import break_allocation

pytestmark = pytest.mark.with_fakes

SECRET = "swordfish"


def quote_the_request():
    raise RuntimeError(f"CUDA error: an illegal memory access in '{SECRET}', at tokens {[31337, 31338]}")


@in_a_loop
async def test_a_death_leaves_the_shape_of_its_requests_and_nothing_that_they_say(tmp_path):
    import sys

    served, _ = start_engine(reports=tmp_path)
    sys.argv = ["/bin/vllm", "serve", "acme/chat", "--api-key", SECRET, "--max-num-seqs=4"]
    seed = served.inject(quote_the_request)
    async with served.serving() as front_end:
        await served.generate(front_end, prompt="first")
        last = served.generate(front_end, seed, SECRET, max_tokens=7, stop=[SECRET], min_p=0.5)
        await asyncio.gather(last, return_exceptions=True)
    [file] = tmp_path.iterdir()
    report = json.loads(file.read_text())
    assert not re.search(
        rf"{SECRET}(?!}})|31337(?!, 31338\]}})", file.read_text()
    )  # but for the line of source
    assert (report["vllm_overlay_report"], report["kind"], report["versions"]["vllm"]) == (
        1,
        "death",
        RELEASE,
    )
    assert report["flags"] == ["serve", "acme/chat", "--api-key", "...", "--max-num-seqs=4"]
    assert report["patches"]["request-checks"] in ("applied", "waiting") and report["stacks"]
    assert report["errors"][0]["message"].startswith("CUDA error: an illegal memory access")
    assert (report["steps"][-1]["tokens"], report["steps"][-1]["new"]) == (len(SECRET), 1)
    request = report["requests"][-1]
    assert (request["prompt_tokens"], request["max_tokens"]) == (len(SECRET), 7)
    assert request["features"] == ["temperature", "seed", "min_p"]
    manual = (PROJECT / "patches/vllm_overlay_patches/health/reports/README.md").read_text()
    assert not [name for name in (*report, *report["steps"][0], *request) if f"`{name}`" not in manual]
    found = explain(file.read_bytes())[1]
    assert found["verdict"] == "fatal" and "in quote_the_request" in found["first_cause"]["frame"]["text"]


def recover(times=1):
    from tests.support.recovery import alone, start_engine

    client, _ = start_engine()
    calm = alone(client, "Answer:")
    for _ in range(times):
        break_allocation(lambda request: request.num_output_tokens > 1, times=1)
        assert alone(client, "Answer:") == calm


def test_a_recovery_leaves_one(tmp_path):
    start_engine(reports=tmp_path / "made as needed")
    recover()
    [file] = (tmp_path / "made as needed").iterdir()
    assert json.loads(file.read_text())["kind"] == "recovery"
    assert explain(file.read_bytes())[1]["verdict"] == "contained"


def test_only_the_oldest_of_its_own_kind_are_pruned(tmp_path):
    start_engine(reports=tmp_path)
    old = [tmp_path / f"recovery-20200101T0000{second:02}.000000Z-7.json" for second in range(25)]
    others = [tmp_path / "death-20190101T000000.000000Z-7.json", tmp_path / "recovery-notes.json"]
    for file in (*old, *others):
        file.write_text("{}")
    recover()
    assert [file.exists() for file in (*old, *others)] == [False] * 6 + [True] * 21


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_fails_costs_only_the_file(number, tmp_path):
    def write_half(file, text):
        file.write_bytes(text[:100].encode())
        raise OSError(number, errno.errorcode[number])

    start_engine(reports=tmp_path)
    recover(0)
    Path.write_text = write_half
    with logged() as warnings:
        recover(2)
    assert not reports_in(tmp_path) and not list(tmp_path.iterdir())
    assert len([each for each in warnings if errno.errorcode[number] in each]) == 1
