"""Runs an engine's steps. After a fault it trusts only the journal, and creates a new scheduler."""

from collections.abc import Callable
from typing import Any

from vllm_overlay import attached, describe, warn_once
from vllm_overlay_patches.common import counters, exemptions, incidents
from vllm_overlay_patches.compat.engine import Engine, StepResult
from vllm_overlay_patches.compat.grammars import wait_for_mask_threads
from vllm_overlay_patches.engine.recovery import (
    coverage,
    grammars,
    handover,
    hook_points,
    log,
    ranks,
    soundness,
    stalls,
)
from vllm_overlay_patches.engine.recovery.budget import Exhausted
from vllm_overlay_patches.engine.recovery.replay_queue import ReplayQueue


def supervise(engine: Engine) -> None:
    ask_workers = engine.model_executor.collective_rpc
    features = coverage.unsupported_features(engine)
    if not coverage.obstacle_to_replay(features):
        features += filter(None, ask_workers(ranks.unsupported_runner))
    if not (obstacle := coverage.obstacle_to_replay(features)):
        ask_workers(ranks.accept_replays)
        ask_workers(ranks.watch)
    attached(engine, handover.Ability).obstacle = obstacle
    if reason := coverage.reason_for(features):
        log.logger.info("vllm-overlay: %s is off for this engine: %s", log.PATCH, reason)
        exemptions.of(engine)[log.PATCH] = reason
        return
    engine.scheduler._overlay_supervisor = Supervisor(engine)
    hook_points.STEP.attach(engine)
    hook_points.POST_STEP.attach(engine)


class Supervisor:
    def __init__(self, engine: Engine) -> None:
        self.replay_queue = ReplayQueue(engine)
        self._engine = engine
        self._make_scheduler = engine.scheduler._overlay_make_another
        self._is_guarded = False
        """An outer call is under way that will catch the scheduler's exceptions."""
        self._journaled_error: BaseException | None = None
        """The last error from an arrival or an abort that was already in the journal."""
        self._has_retired = False
        self._idle_steps = 0

    def step(self, stock_step: Callable[[], StepResult]) -> StepResult:
        replay_queue = self.replay_queue
        self._is_guarded = True
        try:
            if replay_queue.has_pending_replays:
                replay_queue.admit_the_due()
            by_client, ran = stock_step()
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
            sent = replay_queue.journal.sent
            for batch in by_client.values():
                for output in batch.outputs:
                    try:
                        tokens = sent[output.request_id]
                    except KeyError:  # such as a count for /metrics
                        continue
                    tokens += output.new_token_ids
                    if output.finish_reason is not None:
                        replay_queue.note_ending(output)
        if replay_queue.has_pending_replays:
            by_client = replay_queue.with_endings(by_client or {})
        return by_client, ran

    def post_step(self, stock_post_step: Callable[[], None]) -> None:
        try:
            stock_post_step()
        except BaseException as error:
            if not self._recover(error):
                raise

    def add(self, proceed: Callable[[], None], request: Any) -> None:
        grammars.note_compilation(request)
        if self.replay_queue.is_admitting or self._has_retired:
            proceed()
        elif not self.replay_queue.can_take(request):
            warn_once("a request bypassed add_request or reused an id, so a fault will now stop this engine")
            self._has_retired = True
            exemptions.of(self._engine)[log.PATCH] = "a request bypassed add_request or reused an id"
            proceed()
        else:
            self._after_journaling(self.replay_queue.take(request, proceed))

    def abort(self, proceed: Callable[[], object], names: list[str] | None) -> object:
        self.replay_queue.drop(names)
        return self._after_journaling(proceed) or []

    def _after_journaling(self, change_scheduler: Callable[[], object]) -> object:
        was_guarded, self._is_guarded = self._is_guarded, True
        try:
            return change_scheduler()
        except BaseException as error:
            self._journaled_error = error
            if was_guarded or not self._recover(error):
                raise
            return None
        finally:
            self._is_guarded = was_guarded

    def _recover(self, error: BaseException) -> bool:
        """Returns False if the engine has to stop."""
        if self._has_retired or isinstance(error, KeyboardInterrupt | SystemExit):
            return False
        if isinstance(error, Exhausted):
            return self._retire(error)
        is_journaled, self._journaled_error = error is self._journaled_error, None
        try:
            began_in_a_worker = soundness.reset_workers(self._engine, error, is_journaled)
            self._replace_scheduler()
            self.replay_queue.start_afresh(error)
        except Exception as obstacle:
            return self._retire(obstacle)
        in_the_core = counters.STALL if isinstance(error, stalls.Stalled) else counters.SCHEDULER
        cause = counters.WORKER if began_in_a_worker else in_the_core
        log.recovered(cause, error)
        counters.count(log.PATCH, cause, self._engine.scheduler)
        summary = f"the engine replayed its requests after {type(error).__name__} (cause: {cause})"
        incidents.report(incidents.Incident(incidents.RECOVERY, summary, error, engine=self._engine))
        return True

    def _retire(self, obstacle: Exception) -> bool:
        self._has_retired = True
        why = obstacle if isinstance(obstacle, Exhausted | soundness.Unsound) else describe(obstacle)
        log.logger.error("vllm-overlay: the engine cannot recover, because %s", why)
        return False

    def _replace_scheduler(self) -> None:
        wait_for_mask_threads(self._engine.structured_output_manager)
        old, new = self._engine.scheduler, self._make_scheduler()
        new._overlay_supervisor, new._pause_state = self, old._pause_state
        attached(new, counters.Unsent).events = attached(old, counters.Unsent).events
        self._engine.scheduler, self._idle_steps = new, 0
