"""Steps an engine. After a fault it trusts nothing but the journal, and starts a new scheduler."""

from collections.abc import Callable
from typing import Any

from vllm_overlay import attached, describe, warn_once
from vllm_overlay_patches.compat.engine import Engine, StepResult
from vllm_overlay_patches.compat.grammars import wait_for_mask_threads
from vllm_overlay_patches.engine.recovery import coverage, grammars, log, ranks, soundness, stalls
from vllm_overlay_patches.engine.recovery.budget import Exhausted
from vllm_overlay_patches.engine.recovery.roster import Roster
from vllm_overlay_patches.seams import exemptions, incidents, tally


def supervise(engine: Engine) -> None:
    ask_workers = engine.model_executor.collective_rpc
    unshown = next(coverage.unshown_in(engine), None)
    if unshown := unshown or next(filter(None, ask_workers(ranks.unshown_runner)), None):
        log.logger.info("vllm-overlay: %s is off for this engine: not shown with %s", log.PATCH, unshown)
        exemptions.of(engine)[log.PATCH] = f"not shown with {unshown}"
        return
    supervisor = Supervisor(engine)
    ask_workers(ranks.watch)
    engine.scheduler._overlay_supervisor = supervisor
    # On the instance, which costs a step one frame and lies outside any plugin's wrapper.
    vars(engine).update(step_fn=supervisor.step, post_step=supervisor.post_step)


class Supervisor:
    def __init__(self, engine: Engine) -> None:
        self.roster = Roster(engine)
        self._engine, self._stock_step, self._stock_post_step = engine, engine.step_fn, engine.post_step
        self._make_scheduler = engine.scheduler._overlay_make_another
        self._is_guarded = False
        """A call is under way that will see the scheduler's errors."""
        self._has_retired = False
        self._idle_steps = 0

    def step(self) -> StepResult:
        """Written flat, since it is part of every step."""
        roster = self.roster
        self._is_guarded = True
        try:
            if not roster.is_calm:
                roster.admit_the_due()
            by_client, ran = self._stock_step()
            self._idle_steps = (
                0 if ran or self._has_retired else stalls.count_idle_step(self._engine, self._idle_steps)
            )
        except BaseException as error:
            if not self._recover(error):
                raise
            by_client, ran = None, False
        finally:
            self._is_guarded = False
        if by_client:
            sent = roster.journal.sent
            for batch in by_client.values():
                for output in batch.outputs:
                    try:
                        tokens = sent[output.request_id]
                    except KeyError:  # such as a count for /metrics
                        continue
                    tokens += output.new_token_ids
                    if output.finish_reason is not None:
                        roster.note_ending(output)
        return (by_client if roster.is_calm else roster.with_endings(by_client or {})), ran

    def post_step(self, model_executed: bool) -> None:
        try:
            self._stock_post_step(model_executed)
        except BaseException as error:
            if not self._recover(error):
                raise

    def add(self, proceed: Callable[[], None], request: Any) -> None:
        grammars.note_compilation(request)
        if self.roster.is_admitting or self._has_retired:
            proceed()
        elif not self.roster.can_take(request):
            warn_once(
                "a request has come by its own way or with a taken id, so a fault will stop this engine"
            )
            self._has_retired = True
            exemptions.of(self._engine)[log.PATCH] = "a request has come by its own way or with a taken id"
            proceed()
        else:
            self._after_journaling(self.roster.take(request, proceed))

    def abort(self, proceed: Callable[[], object], names: list[str] | None) -> object:
        self.roster.drop(names)
        return self._after_journaling(proceed) or []

    def _after_journaling(self, change_scheduler: Callable[[], object]) -> object:
        was_guarded, self._is_guarded = self._is_guarded, True
        try:
            return change_scheduler()
        except BaseException as error:
            if was_guarded or not self._recover(error):
                raise
            return None
        finally:
            self._is_guarded = was_guarded

    def _recover(self, error: BaseException) -> bool:
        """False if the engine must stop."""
        if self._has_retired or isinstance(error, KeyboardInterrupt | SystemExit):
            return False
        if isinstance(error, Exhausted):
            return self._retire(error)
        try:
            began_in_a_worker = soundness.reset_workers(self._engine, error)
            self._replace_scheduler()
            self.roster.start_afresh(error)
        except Exception as obstacle:
            return self._retire(obstacle)
        in_the_core = tally.STALL if isinstance(error, stalls.Stalled) else tally.SCHEDULER
        cause = tally.WORKER if began_in_a_worker else in_the_core
        log.recovered(cause, error)
        tally.count(log.PATCH, cause, self._engine.scheduler)
        summary = f"the engine replayed its requests after {type(error).__name__} (cause: {cause})"
        incidents.report(incidents.Incident(incidents.RECOVERY, summary, error, engine=self._engine))
        return True

    def _retire(self, obstacle: Exception) -> bool:
        self._has_retired = True
        why = obstacle if isinstance(obstacle, Exhausted | soundness.Unsound) else describe(obstacle)
        log.logger.error("vllm-overlay: the engine stops, as on stock, because %s", why)
        return False

    def _replace_scheduler(self) -> None:
        wait_for_mask_threads(self._engine.structured_output_manager)
        old, new = self._engine.scheduler, self._make_scheduler()
        new._overlay_supervisor, new._pause_state = self, old._pause_state
        attached(new, tally.Unsent).events = attached(old, tally.Unsent).events
        self._engine.scheduler, self._idle_steps = new, 0
