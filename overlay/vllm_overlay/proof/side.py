"""One side of a proof: imports vLLM once, then forks for each preload, patch and case.

Run as `python -m vllm_overlay.proof.side FD SECONDS_PER_CASE NAME...`. The environment decides
whether the side is stock or patched. Events go to the file descriptor, one JSON object a line.
"""

import gc
import importlib
import json
import os
import pickle
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import IO

from vllm_overlay import runtime
from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.patch import Patch, resolve
from vllm_overlay.proof.case import ClearerError, Fault, NotTried
from vllm_overlay.proof.forking import run_forked
from vllm_overlay.proof.head_start import compile_ahead_of_the_other_side
from vllm_overlay.proof.results import Observation, Outcome
from vllm_overlay.proof.runner import SWITCHED_ON
from vllm_overlay.settings import ENABLE, read_settings
from vllm_overlay.state import State
from vllm_overlay.versions import vllm_version

_DETAIL_LENGTH = 400
_LOG_LENGTH = 8000


@dataclass(frozen=True)
class Side:
    events: int
    seconds_per_case: float

    def run(self, patches: Sequence[Patch]) -> None:
        gc.disable()  # until a patch's cases: imports leave little garbage, but much to walk
        if not read_settings().on:
            compile_ahead_of_the_other_side()
        try:
            importlib.import_module("vllm")
        except CONTAINED as error:
            self._give_up(patches, f"vllm cannot be imported: {describe(error)}")
            return
        self._send(vllm=vllm_version())
        self._for_each(_preload_module, patches, self._run_module)

    def _for_each(
        self,
        key: Callable[[Patch], str],
        patches: Sequence[Patch],
        step: Callable[[str, Sequence[Patch]], None],
    ) -> None:
        for shared in dict.fromkeys(map(key, patches)):
            group = [patch for patch in patches if key(patch) == shared]
            self._in_child(partial(step, shared, group), group)

    def _run_module(self, module: str, patches: Sequence[Patch]) -> None:
        if module and (shared_step := getattr(importlib.import_module(module), "before_preloads", None)):
            shared_step()
        self._for_each(lambda patch: patch.preload or "", patches, self._run_preload)

    def _run_preload(self, preload: str, patches: Sequence[Patch]) -> None:
        if preload:
            resolve(preload)()
        importlib.import_module("vllm.plugins").load_general_plugins()  # as a server does
        for patch in patches:
            self._in_child(partial(self._run_patch, patch), [patch])

    def _run_patch(self, patch: Patch) -> None:
        if others := set(os.environ.get(SWITCHED_ON, "").split()) - {patch.name}:
            os.environ[ENABLE] = ",".join(name for name in read_settings().enabled if name not in others)
            runtime.load_as_plugin()
        gc.enable()
        cases = list(resolve(patch.reproduction) or ())
        if not cases:
            self._give_up([patch], "the patch declares no reproduction")
            return
        controls: dict[object, Observation] = {}
        for case in cases:
            self._send(patch=patch.name, running=case.name)
            seen = self._observed(patch, case.run)
            if case.control and seen.outcome is not Outcome.NOT_TRIED:
                if case.control not in controls:
                    controls[case.control] = self._observed(patch, case.control)
                seen = _given_control(seen, controls[case.control])
            expected = patch.surely_affects(vllm_version(), case.fails_on)
            seen = replace(seen, case=case.name, stand_in=case.stand_in, expected_on_stock=expected)
            self._send(patch=patch.name, observation=asdict(seen))
        self._send(patch=patch.name, finished=True, error=None)

    def _observed(self, patch: Patch, run: Callable[[], None]) -> Observation:
        with tempfile.TemporaryFile(buffering=0) as answer:
            ending = run_forked(lambda: pickle.dump(_observe_here(patch, run), answer), self.seconds_per_case)
            answer.seek(0)
            return Observation("", Outcome.ERROR, ending) if ending else pickle.load(answer)

    def _in_child(self, step: Callable[[], None], patches: Sequence[Patch]) -> None:
        def reporting_errors() -> None:
            try:
                step()
            except CONTAINED as error:
                self._give_up(patches, describe(error))

        gc.freeze()  # or each child's collector walks, and so copies, all that was imported
        if ending := run_forked(reporting_errors):
            self._give_up(patches, ending)

    def _give_up(self, patches: Sequence[Patch], why: str) -> None:
        for patch in patches:
            self._send(patch=patch.name, finished=True, error=why[:_DETAIL_LENGTH])

    def _send(self, **event: object) -> None:
        os.write(self.events, json.dumps(event).encode() + b"\n")


def _preload_module(patch: Patch) -> str:
    return patch.preload.rpartition(":")[0] if isinstance(patch.preload, str) else ""


def _given_control(seen: Observation, control: Observation) -> Observation:
    """A case whose control fails proves nothing. If only the patched control fails, the patch does harm."""
    if control.outcome is Outcome.CLEAN:
        return replace(seen, controlled=True)
    harmed = control.outcome is Outcome.FAULT and read_settings().on
    outcome = Outcome.FAULT if harmed else Outcome.ERROR
    return replace(control, outcome=outcome, detail=f"its healthy control fails: {control.detail}")


def _observe_here(patch: Patch, run: Callable[[], None]) -> Observation:
    with tempfile.TemporaryFile() as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
        outcome, detail, cause = _outcome_of(run)
        log = _log(output, cause) if outcome in (Outcome.FAULT, Outcome.ERROR) else ""
    status = next(status for status in runtime.patch_statuses() if status.name == patch.name)
    state = "" if status.state is State.APPLIED else f"{status.state}: {status.reason}"
    return Observation("", outcome, " ".join(detail.split())[:_DETAIL_LENGTH], patch_state=state, log=log)


def _outcome_of(run: Callable[[], None]) -> tuple[Outcome, str, BaseException | None]:
    try:
        run()
    except Fault as fault:
        return Outcome.FAULT, str(fault), fault.__cause__ or fault.__context__
    except ClearerError as error:
        return Outcome.CLEARER_ERROR, str(error), None
    except NotTried as reason:
        return Outcome.NOT_TRIED, str(reason), None
    except CONTAINED as error:
        return Outcome.ERROR, describe(error), error
    return Outcome.CLEAN, "", None


def _log(output: IO[bytes], cause: BaseException | None) -> str:
    sys.stdout.flush()
    sys.stderr.flush()
    output.seek(max(0, output.tell() - _LOG_LENGTH))
    printed = output.read().decode(errors="replace")
    return "".join([printed, *(traceback.format_exception(cause) if cause else ())])[-_LOG_LENGTH:]


if __name__ == "__main__":
    descriptor, seconds, *names = sys.argv[1:]
    os.set_inheritable(int(descriptor), False)
    Side(int(descriptor), float(seconds)).run([runtime.load_catalogue().patches[name] for name in names])
    os._exit(0)  # torch takes a second to unload
