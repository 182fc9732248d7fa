"""Takes one patch through its states in this process."""

from collections.abc import Callable
from types import ModuleType

from vllm_overlay import aliases, edits, modules, vllm_envs
from vllm_overlay.errors import CONTAINED, NotFound, NotNeeded, StrictModeError, Unrecognised, describe
from vllm_overlay.messages import warn_once
from vllm_overlay.patch import Hook, Patch, resolve
from vllm_overlay.settings import DISABLE, STRICT, is_observing, read_settings
from vllm_overlay.state import COUNTING, PatchStatus, State
from vllm_overlay.target import Target
from vllm_overlay.versions import vllm_version


class _Progress:
    def __init__(self, hook: Hook) -> None:
        self.hook, self.claimed = hook, False
        self.made: list[edits.Edit] = []
        self.needless: str | None = None
        self.fingerprint: str | None = None


class Tracker:
    def __init__(self, patch: Patch, on_break: Callable[[], None] = lambda: None) -> None:
        self.patch, self._on_break = patch, on_break
        self._hooks: list[_Progress] = []
        self._stopped: PatchStatus | None = PatchStatus(patch.name, State.OFF, "the overlay is not active")

    def status(self) -> PatchStatus:
        if self._stopped:
            return self._stopped
        if self.is_counting():
            return PatchStatus(self.patch.name, State.OFF, COUNTING)
        if any(progress.made for progress in self._hooks):
            return PatchStatus(self.patch.name, State.APPLIED, self.patch.summary)
        awaited = [progress.hook.module for progress in self._hooks if progress.needless is None]
        if awaited:
            return PatchStatus(self.patch.name, State.WAITING, f"{awaited[0]} is not imported")
        return PatchStatus(self.patch.name, State.NOT_NEEDED, self._hooks[0].needless or "")

    def is_counting(self) -> bool:
        return self.patch.under_observe == "counts" and bool(self.made()) and is_observing()

    def awaited_modules(self) -> list[str]:
        return [] if self._stopped else [each.hook.module for each in self._hooks if not each.claimed]

    def made(self) -> list[edits.Edit]:
        return [edit for progress in self._hooks for edit in progress.made]

    def traced_fingerprints(self) -> list[str]:
        return [each.fingerprint for each in self._hooks if each.made and each.fingerprint]

    def switch_off(self, reason: str) -> None:
        self._stop(State.OFF, reason)

    def switch_on(self) -> None:
        if self._stopped is None or self._stopped.state is not State.OFF:
            return
        present: list[Hook] = []
        missing: list[Hook] = []
        try:
            for hook in self.patch.hooks:
                (missing if modules.locate(hook.module) is None else present).append(hook)
        except CONTAINED as error:
            self._stop(State.FAILED, describe(error))
            return
        required = [hook for hook in missing if not hook.optional]
        # With no structure to look at, the declared releases are the only evidence.
        if lost := [hook for hook in missing if self._should_exist(hook, alone=not present)]:
            self._stop(State.UNRECOGNISED, f"there is no module {lost[0].module}")
            return
        if required or not present:
            self._stop(State.NOT_NEEDED, f"there is no module {(required or missing)[0].module}")
            return
        with edits.lock:
            if self._stopped is not None and self._stopped.state is State.OFF:
                self._hooks, self._stopped = [_Progress(hook) for hook in present], None

    def _should_exist(self, hook: Hook, alone: bool) -> bool:
        if not hook.optional:
            return self.patch.affects(vllm_version())
        declared = hook.found_in is not None or (alone and (self.patch.since or self.patch.fixed_in))
        return bool(
            declared
            and self.patch.surely_affects(vllm_version(), hook.found_in)
            and modules.locate(hook.module.partition(".")[0]) is not None  # Triton may not be installed
        )

    def catch_up(self) -> None:
        """Applies the hooks whose modules were imported while nothing was watching."""
        for progress in self._hooks:
            if not progress.claimed and (module := modules.fully_imported(progress.hook.module)):
                self._apply(progress, module, fresh=False)

    def module_imported(self, name: str, module: ModuleType) -> None:
        for progress in self._hooks:
            if progress.hook.module == name:
                self._apply(progress, module, fresh=True)

    def _apply(self, progress: _Progress, module: ModuleType, fresh: bool) -> None:
        with edits.lock:
            if self._stopped or (progress.claimed and not fresh):
                return
            progress.claimed = True
            stale, progress.made = progress.made, []
        try:
            edits.undo(stale)  # whatever outlived a reload of the module
            made = self._run_fix(progress, module)
        except NotNeeded as verdict:
            reason = str(verdict) or f"{progress.hook.module} does not have the fault"
            version = vllm_version()
            if isinstance(verdict, NotFound) and self.patch.surely_affects(version, progress.hook.found_in):
                self._stop(State.UNRECOGNISED, f"{reason}, though vLLM {version} should have the fault")
            else:
                progress.needless = reason
        except Unrecognised as verdict:
            self._stop(State.UNRECOGNISED, " ".join(str(verdict).split()) or describe(verdict))
        except CONTAINED as error:
            self._stop(State.FAILED, describe(error))
        else:
            with edits.lock:
                if not self._stopped:
                    progress.made = made
                    return
            edits.undo(made)  # another hook stopped the patch meanwhile

    def _run_fix(self, progress: _Progress, module: ModuleType) -> list[edits.Edit]:
        fix = resolve(progress.hook.fix)
        target = Target(module, self._bypassed, self.patch.name)
        fix(target)
        if not target.edits:
            raise RuntimeError(f"the fix for {progress.hook.module} asked for no edit")
        home = getattr(fix, "func", fix).__module__  # looks through functools.partial
        if progress.hook.traced:
            progress.fingerprint = vllm_envs.fingerprint(home)
        aliases.fix_modules.add(home)
        edits.commit(target.edits)
        return target.edits

    def _bypassed(self, reason: str) -> None:
        self._stop(State.UNRECOGNISED, reason)
        if read_settings().strict:
            name = self.patch.name
            raise StrictModeError(f"{STRICT} is set and {reason}. To start anyway, set {DISABLE}={name}")

    def _stop(self, state: State, reason: str) -> None:
        with edits.lock:
            if self._stopped and self._stopped.broken and state is not State.OFF:
                return
            self._stopped = PatchStatus(self.patch.name, state, reason)
            made = self.made()
            for progress in self._hooks:
                progress.made = []
        if stuck := edits.undo(made):
            reason += f" (other code has built on its {', '.join(stuck)}, which stays in place)"
            self._stopped = PatchStatus(self.patch.name, State.FAILED, reason)
        if self._stopped.broken:
            warn_once(f"{self.patch.name} is not applied ({self._stopped.state}): {reason}")
            self._on_break()
