"""With VLLM_OVERLAY=observe, a request that a patch would refuse fares as on stock, and is counted."""

import io
import logging
import mmap
import os

import pytest

from tests.support import RELEASE
from tests.support.catalogue import PATCHES, is_needed
from tests.support.zygotes import run_in_fork
from vllm_overlay import patch_statuses, runtime
from vllm_overlay.patch import resolve

pytestmark = [pytest.mark.with_fakes, pytest.mark.mainly_on("0.26")]
# Its verdict comes from a timer, so it has a test of its own.
REFUSING = [
    name for name, each in PATCHES.items() if each.under_observe == "counts" and name != "stuck-engine"
]


@pytest.mark.parametrize("name", list(filter(is_needed, REFUSING)))
def test_it_only_counts(name, is_full_run):
    from vllm_overlay_patches.common import counters

    for mode in ("0", "observe"):  # a fix reads the mode as it is applied
        os.environ.update(VLLM_OVERLAY=mode, VLLM_OVERLAY_ONLY=name)
        runtime.load_as_plugin()
    outcomes, count = mmap.mmap(-1, 2), counters.count

    def note(patch, outcome, scheduler=None):
        outcomes[outcome == counters.OBSERVED] = 1
        count(patch, outcome, scheduler)

    counters.count = note
    for case in resolve(PATCHES[name].reproduction):
        if PATCHES[name].surely_affects(RELEASE, case.fails_on) and (is_full_run or not outcomes[1]):
            failure = run_in_fork(lambda run: run(), {"run": case.run})
            assert failure, f"stock fails {case.name}, and it passes here"
    assert outcomes[:] == b"\0\1"
    assert not [each.name for each in patch_statuses() if each.state == "applied"]


def test_the_log_says_what_would_have_been_refused_but_is_not_flooded():
    from vllm_overlay_patches.common import refusals

    os.environ["VLLM_OVERLAY"] = "observe"
    log = io.StringIO()
    logging.getLogger("vllm.overlay").addHandler(logging.StreamHandler(log))
    assert not any(refusals.note("request-limits", f"tools has {count}\nentries") for count in (9000, 9001))
    assert log.getvalue() == (
        "vllm-overlay: request-limits would have refused a request: 'tools has 9000\\nentries'\n"
    )
