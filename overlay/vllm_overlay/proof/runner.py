"""Starts the stock side and the patched side, and collects what they report."""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_overlay.patch import Patch
from vllm_overlay.proof.forking import how_it_ended
from vllm_overlay.proof.results import Observation, Outcome, Proof, SideReport
from vllm_overlay.proof.sandbox import sandboxed_environment
from vllm_overlay.settings import ENABLE, MASTER, STRICT, read_settings

SWITCHED_ON = "_VLLM_OVERLAY_ON_FOR_THE_RUN"
"""Opt-in patches that the user has not enabled. Each stays on for its own cases alone."""
SECONDS_PER_CASE = 120.0
_SECONDS_TO_IMPORT = 600.0


@dataclass(frozen=True)
class Verification:
    vllm: str | None
    proofs: list[Proof]


def verify(
    patches: Sequence[Patch],
    progress: Callable[[str], None] = lambda _: None,
    seconds_per_case: float = SECONDS_PER_CASE,
) -> Verification:
    """The patched side is the user's install as it is, except that an opt-in patch is on for its cases."""
    settings = read_settings()
    switched_on = [
        patch.name
        for patch in patches
        if patch.opt_in and not {patch.name, patch.family} & {*settings.enabled, *settings.disabled}
    ]
    enabling = {ENABLE: ",".join([*settings.enabled, *switched_on]), SWITCHED_ON: " ".join(switched_on)}
    preloads = [patch.preload for patch in patches]
    by_preload = [patch.name for patch in sorted(patches, key=lambda patch: preloads.index(patch.preload))]
    with tempfile.TemporaryDirectory(prefix="vllm-overlay-") as scratch, contextlib.ExitStack() as running:
        stock, patched = (
            running.enter_context(_SideProcess(name, Path(scratch, name), variables, names, seconds_per_case))
            # From opposite ends, so that on a fresh install each side compiles bytecode for the other.
            for name, variables, names in (
                ("stock", {MASTER: "0"}, by_preload[::-1]),
                ("patched", enabling, by_preload),
            )
        )
        progress("importing vLLM, stock and patched")
        for side, event in _events([stock, patched], _SECONDS_TO_IMPORT + seconds_per_case):
            side.record(event)
            if "running" in event:
                progress(f"{event['patch']}, {side.name}: {event['running']}")
        proofs = [
            Proof(
                patch.name,
                stock.report(patch.name),
                patched.report(patch.name),
                patch.name in switched_on,
                patch.kind == "feature",
            )
            for patch in patches
        ]
        return Verification(stock.vllm or patched.vllm, proofs)


class _SideProcess:
    def __init__(
        self, name: str, scratch: Path, variables: dict[str, str], patches: list[str], seconds_per_case: float
    ) -> None:
        self.name = name
        self.vllm: str | None = None
        self.unfinished = set(patches)
        self._reports = {patch: SideReport() for patch in patches}
        self._unread = b""
        self._log = scratch / "log"
        environment = sandboxed_environment(scratch) | variables | {STRICT: "0"}
        self.events, sending = os.pipe()
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "vllm_overlay.proof.side",
                    str(sending),
                    str(seconds_per_case),
                    *patches,
                ],
                cwd=scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[sending],
                start_new_session=True,
            )
        os.close(sending)

    def __enter__(self) -> "_SideProcess":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self.events)

    def read(self) -> list[dict[str, Any]] | None:
        """The events that have arrived, or None when no more will."""
        received = os.read(self.events, 1 << 16)
        *lines, self._unread = (self._unread + received).split(b"\n")
        events = [json.loads(line) for line in lines]
        return events if received else None

    def record(self, event: dict[str, Any]) -> None:
        self.vllm = event.get("vllm", self.vllm)
        if event.get("patch") not in self.unfinished:
            return
        report = self._reports[event["patch"]]
        if seen := event.get("observation"):
            report.observations.append(Observation(**seen | {"outcome": Outcome(seen["outcome"])}))
        if event.get("finished"):
            report.error = event["error"]
            self.unfinished.remove(event["patch"])

    def report(self, patch: str) -> SideReport:
        report = self._reports[patch]
        if patch in self.unfinished:
            try:
                ending = how_it_ended(self._process.wait(1))
            except subprocess.TimeoutExpired:
                ending = "it stopped making progress"
            last_words = self._log.read_text(errors="replace").strip().splitlines()[-1:]
            report.error = "; last output: ".join([ending, *last_words])
        return report


def _events(sides: Sequence[_SideProcess], patience: float) -> Iterator[tuple[_SideProcess, dict[str, Any]]]:
    with selectors.DefaultSelector() as selector:
        for side in sides:
            selector.register(side.events, selectors.EVENT_READ, side)
        while selector.get_map() and (ready := selector.select(patience)):
            for key, _ in ready:
                events = key.data.read()
                yield from ((key.data, event) for event in events or ())
                if events is None or not key.data.unfinished:
                    selector.unregister(key.fd)
