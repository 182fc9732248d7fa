"""What /metrics says of a server's own processes."""

import re

import pytest

from tests.support.health import executor, in_a_loop, sample, start_engine, until

pytestmark = pytest.mark.with_fakes


@in_a_loop
async def test_every_counter_starts_from_zero():
    served, _ = start_engine()
    async with served.serving() as front_end:
        await served.generate(front_end)
        assert sample("requests_total", patch="request-checks", outcome="refused") == 0
        assert sample("recoveries_total", cause="worker") == sample("freezes_total", kind="blocked") == 0


@in_a_loop
async def test_a_patch_that_is_off_in_a_worker_alone_is_not_called_in_force():
    import os

    from vllm_overlay import runtime

    served, log = start_engine()

    def switch_off(_):
        os.environ["VLLM_OVERLAY_DISABLE"] = "sampler-limits"
        runtime.load_as_plugin()

    served.Worker.init_device = switch_off
    async with served.serving(executor=executor("mp")) as front_end:
        await served.generate(front_end)
        await until(lambda: "patches in force: " in log.getvalue())
    patch = {"patch": "sampler-limits"}
    assert sample("patch_info", **patch, process="engine", state="applied", reason="") == 1
    reason = "VLLM_OVERLAY_DISABLE names sampler-limits"
    assert sample("patch_info", **patch, process="worker", state="off", reason=reason) == 1
    assert re.search(r"not in force: .*sampler-limits \(off\)", log.getvalue())


@in_a_loop
async def test_the_many_patches_that_one_setting_switches_off_are_only_counted():
    import os

    from vllm_overlay import runtime

    served, log = start_engine()
    os.environ["VLLM_OVERLAY_ONLY"] = "patch-states"
    runtime.load_as_plugin()
    async with served.serving() as front_end:
        await served.generate(front_end)
        await until(lambda: "patches in force: " in log.getvalue())
    counted = r"not in force: \d+ patches \(off: VLLM_OVERLAY_ONLY does not name it\)$"
    assert re.search(counted, log.getvalue(), re.MULTILINE)
