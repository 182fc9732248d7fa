"""Puts a report on the disk whole or not at all, and keeps the folder small."""

import contextlib
import json
import os
import re
from datetime import datetime, timezone
from pathlib import Path

from vllm import envs

from vllm_overlay import warn_once
from vllm_overlay.settings import REPORTS, read_folder
from vllm_overlay_patches.health import log

KEPT_OF_A_KIND = 20
"""Each kind is pruned separately, so that a run of recoveries does not push out a death."""


def save(kind: str, report: dict[str, object]) -> None:
    folder = Path(read_folder(REPORTS) or Path(envs.VLLM_CACHE_ROOT, "overlay-reports"))
    file = folder / f"{kind}-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}-{os.getpid()}.json"
    unfinished = file.with_suffix(".part")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        unfinished.write_text(json.dumps(report, indent=1) + "\n")
        unfinished.replace(file)
    except OSError as error:
        with contextlib.suppress(OSError):
            unfinished.unlink()
        warn_once(f"no report can be written in {folder}: {error.strerror}. {REPORTS} names another folder")
        return
    log.logger.info("vllm-overlay: a report is in %s", file)
    ours = re.compile(rf"{kind}-\d{{8}}T\d{{6}}\.\d{{6}}Z-\d+\.(json|part)")
    earlier = sorted(each for each in folder.iterdir() if ours.fullmatch(each.name) and each != file)
    for old in earlier[: 1 - KEPT_OF_A_KIND]:
        with contextlib.suppress(OSError):  # another process prunes it too, or it is another user's
            old.unlink()
