"""Forks an engine, waits for its death, and forks the next. The keeper itself never opens the device.

It has already imported vLLM, so a new engine is spared those imports.
"""

import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

import vllm.logger
from vllm.utils.system_utils import decorate_logs, set_process_title
from vllm.v1.engine.core import EngineCoreProc

from vllm_overlay_patches.health import log
from vllm_overlay_patches.health.death import children
from vllm_overlay_patches.health.restart import (
    causes,
    coverage,
    in_engine,
    messages,
    notices,
    processes,
    safer,
    signals,
    standbys,
    weights,
)
from vllm_overlay_patches.health.restart.forked_engine import ForkedEngine
from vllm_overlay_patches.health.restart.policy import Exhausted, Policy

LEAST_SECONDS_TO_START = 600
TIMES_THE_FIRST_START = 3


class _Declined(Exception):
    """The engine is not restarted. The message completes a sentence that ends in "because"."""


class Keeper:
    def __init__(self, run_engine: Callable[[], None], config: Any, rank: int) -> None:
        self._run_engine, self.config, self.rank = run_engine, config, rank
        self._policy = Policy(has_speculation=config.speculative_config is not None)
        self._models, self._adapters = weights.of_the_models(config), dict[int, weights.Files | None]()
        self._notice = notices.Notice(keeper_pid=os.getpid())
        self._first: messages.Ready | None = None
        self.seconds_to_start = math.inf
        self._is_stopping = False
        self._standby = standbys.kind.get()(self)
        processes.adopt_orphans()
        self._signals = signals.Signals()

    def run(self) -> int:
        """Returns this process's exit status."""
        set_process_title("EngineKeeper")
        decorate_logs("EngineKeeper")
        if logging_config := getattr(self.config, "logging_config", None):  # older releases do it on import
            vllm.logger.configure_logging(logging_config)
        while True:
            engine = self._standby.next_engine(self._notice._replace(is_ready=True))
            self._wait_for_death(engine)
            cause, words = self._explain(engine)
            try:
                if not engine.end():
                    raise _Declined(f"one of its processes is still there {processes.SECONDS_TO_END} s later")
                if self._is_stopping or self._first is None:
                    return self._stop(words if engine.cause or engine.process.exitcode else None)
                self._prepare_restart(engine, cause)
            except (_Declined, Exhausted) as reason:
                return self._stop(f"{words}; it is not restarted, because {reason}")
            notices.send(self._notice.as_outputs(self.rank), self._first.addresses.outputs)
            engine.process.close()

    def fork(self, prepare: Callable[[], None] = lambda: None) -> ForkedEngine:
        """`prepare` runs in the new process, before its engine is constructed."""
        return ForkedEngine(partial(self._become_the_engine, prepare), self.config, self._signals)

    def announce_standby(self, is_ready: bool) -> None:
        """Call this only while an engine is serving."""
        assert self._first is not None
        self._notice = self._notice._replace(
            has_standby=is_ready, standby_changes=self._notice.standby_changes + 1
        )
        notices.send(
            self._notice._replace(is_ready=True).as_outputs(self.rank), self._first.addresses.outputs
        )

    def _become_the_engine(self, prepare: Callable[[], None], keeper: Connection) -> None:
        if first := self._first:
            weights.pin_revisions(self.config)
            safer.apply(self._policy.measures, self.config, first.num_gpu_blocks)
            # The API servers go on admitting prompts of the length that the first engine found room for.
            if (model := self.config.model_config).original_max_model_len == -1:
                model.original_max_model_len = model.max_model_len = first.max_model_len
        in_engine.link = in_engine.Link(
            keeper, self._notice._replace(is_ready=True), first and first.addresses
        )
        prepare()
        self._run_engine()

    def _wait_for_death(self, engine: ForkedEngine) -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        deadline, was_ready = engine.began + self.seconds_to_start, False
        while not engine.cause and engine.process.exitcode is None:
            descriptors = [engine.pipe.fileno(), self._signals.reader.fileno(), *self._standby.descriptors()]
            until = self._standby.deadline if was_ready else deadline
            timeout = None if until == math.inf else until - time.monotonic()
            wait(descriptors if self._is_stopping else [*descriptors, parent.sentinel], timeout)
            engine.read_messages()
            if engine.ready and not was_ready:
                was_ready = True
                self._note_ready(engine, engine.ready)
            if not was_ready and time.monotonic() >= deadline:
                engine.unrestartable = f"it did not start within {self.seconds_to_start:.0f} s"
                return
            received = self._signals.take()
            if signal.SIGCHLD in received:
                processes.reap_orphans({engine.process.pid, *engine.spared})
            if received & signals.STOP or not (self._is_stopping or parent.is_alive()):
                self._is_stopping = True
                if self._first and not was_ready:  # it has no requests to finish
                    return
                engine.process.terminate()
            elif signals.REPLACE_THE_ENGINE in received and was_ready:
                self._consider_replacing(engine)
            self._standby.tend(engine, self._is_stopping)
        engine.read_messages()
        self._is_stopping |= bool(self._signals.take() & signals.STOP)

    def _consider_replacing(self, stuck: ForkedEngine) -> None:
        """A stuck engine that cannot be replaced is left alive, since it may yet move again."""
        # Finding a culprit gives restarts back, so it is always within the budget.
        if obstacle := self.obstacle(stuck) or (not stuck.on_trial and self._policy.obstacle()):
            log.logger.error("vllm-overlay: the stuck engine is left as it is, because %s", obstacle)
        else:
            stuck.cause = causes.STUCK

    def _note_ready(self, engine: ForkedEngine, ready: messages.Ready) -> None:
        self._policy.note_ready()
        seconds = time.monotonic() - engine.began
        if self._first is None:
            self._first = ready
            self.seconds_to_start = max(LEAST_SECONDS_TO_START, TIMES_THE_FIRST_START * seconds)
            return
        log.logger.warning("vllm-overlay: engine %d is ready again after %.1f s", self.rank, seconds)

    def _explain(self, engine: ForkedEngine) -> tuple[str, str]:
        """Returns the cause, and a clause for the log. engine-death logs the details and writes a report."""
        name = log.label(engine.process.name, engine.process.pid)
        if engine.cause == causes.STUCK:
            return engine.cause, f"{name} was stuck"
        deaths = children.notice_deaths([engine.process])
        cause = engine.cause or causes.of_exit_code(engine.process.exitcode)
        return cause if engine.ready else causes.FAILED_START, deaths[0].words if deaths else f"{name} failed"

    def obstacle(self, engine: ForkedEngine) -> str | None:
        if self._is_stopping:
            return "the server is stopping"
        for files in filter(None, (*self._models, *(self._adapters | engine.adapters).values())):
            if files.have_changed():
                return f"the weights in {files.path} have changed since they were loaded"
        return engine.unrestartable or coverage.obstacle_to_forking()

    def _prepare_restart(self, engine: ForkedEngine, cause: str) -> None:
        if obstacle := self.obstacle(engine):
            raise _Declined(obstacle)
        self._adapters |= engine.adapters
        policy = self._policy
        has_found_the_culprit = policy.note_death(cause, engine.on_trial)
        self._notice = self._notice._replace(
            deaths=self._notice.deaths + 1,
            died_at=time.monotonic(),
            cause=cause,
            trial_tokens=policy.trial_tokens,
            measures=policy.measures,
            culprits=policy.culprits(),
            has_standby=False,
        )
        plan = "every request will be replayed"
        if has_found_the_culprit:
            plan = "the request that was running alone is the culprit, and the others will be replayed"
        elif policy.trial_tokens:
            plan = "it keeps dying, so each request will first run alone"
        log.logger.error("vllm-overlay: engine %d is restarted (cause: %s); %s", self.rank, cause, plan)
        if policy.measures:
            log.logger.error(
                "vllm-overlay: engine %d will run %s, until a culprit is found or the server is restarted",
                self.rank,
                " and ".join(safer.IN_WORDS[each] for each in policy.measures),
            )

    def _stop(self, last_words: str | None) -> int:
        """The API servers then do what they do on stock when an engine has gone."""
        self._standby.dismiss()
        has_failed = bool(last_words) and not self._is_stopping
        if last_words and has_failed:
            children.leave_last_words(last_words)
        if self._first and has_failed:
            notices.send(EngineCoreProc.ENGINE_CORE_DEAD, self._first.addresses.outputs)
        return int(has_failed)
