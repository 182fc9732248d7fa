"""Ends an engine in the middle of a request, and reads what is left in the reports' folder."""

import asyncio
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from vllm_overlay import Cases, Fault
from vllm_overlay.settings import REPORTS
from vllm_overlay_patches.fakes import PAGED_MODEL, served
from vllm_overlay_patches.fakes.model import encode

_PROMPT = "a secret"


async def _reports_after(action: Callable[[], None]) -> list[str]:
    seed = served.inject(action)
    with tempfile.TemporaryDirectory() as folder:
        os.environ[REPORTS] = folder
        async with served.serving() as front_end:
            await asyncio.gather(served.generate(front_end, seed, _PROMPT), return_exceptions=True)
        return [file.read_text() for file in Path(folder).iterdir()]


def _dies(action: Callable[[], None], cause: str) -> None:
    reports = asyncio.run(_reports_after(action))
    if len(reports) != 1:
        raise Fault(f"it leaves {len(reports)} reports")
    if cause not in reports[0] or json.loads(reports[0])["steps"][-1]["tokens"] != len(encode(_PROMPT)):
        raise Fault("the report lacks the cause or the last step")
    if _PROMPT in reports[0]:
        raise Fault("the report holds the prompt")


def _lives() -> None:
    if asyncio.run(_reports_after(lambda: None)):
        raise Fault("a healthy engine leaves a report")


CASES = Cases(PAGED_MODEL, _lives)
CASES.add("the engine is killed", _dies, served.be_killed, "SIGKILL", fails_on="0.18-")
CASES.add(
    "the engine loses its device", _dies, served.lose_the_device, "illegal memory access", fails_on="0.18-"
)
