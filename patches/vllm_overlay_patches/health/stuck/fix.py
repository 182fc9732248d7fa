"""The API server does the watching, since a stuck engine may be unable to run any Python."""

import importlib
from typing import Any

from vllm_overlay import Target, warning_instead
from vllm_overlay_patches.compat.engine import Engine, has_its_own_process
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.health import history, questions, stacks
from vllm_overlay_patches.health.stuck import pulse
from vllm_overlay_patches.health.stuck.watch import Watch
from vllm_overlay_patches.hook_points.admission import ARRIVAL
from vllm_overlay_patches.hook_points.processes import OUTPUT_HANDLER, WORKER_LOOP


def watch_engines(target: Target) -> None:
    probes.health_ignores_progress.require(target)
    OUTPUT_HANDLER.after(target, _start_watching)
    ARRIVAL.before(target, _note_request)
    target.before("AsyncLLM.check_health", _check_health)


def give_pulses(target: Target) -> None:
    # a pulse tells an idle engine by this name on its stack
    target.get("EngineCoreProc._process_input_queue")
    history.keep(target)
    questions.allow(target)
    target.after("EngineCore.__init__", _answer_questions)


def show_workers_stacks(target: Target) -> None:
    WORKER_LOOP.before(target, stacks.answer_when_asked)


def _start_watching(_: None, front_end: Any) -> None:
    if "_overlay_watch" not in vars(front_end):
        front_end._overlay_watch = None
        with warning_instead("this server will not notice a stuck engine"):
            if questions.can_be_asked(front_end.engine_core):
                watch = front_end._overlay_watch = Watch(front_end.engine_core, front_end.output_processor)
                questions.run_beside_outputs(front_end, watch.run())


def _note_request(front_end: Any) -> None:
    if watch := vars(front_end).get("_overlay_watch"):
        watch.note_request()


def _check_health(front_end: Any) -> None:
    if (watch := vars(front_end).get("_overlay_watch")) and not watch.is_healthy():
        # The one error that the route answers with 503. The server ends only if `errored` is set too.
        error = importlib.import_module("vllm.v1.engine.exceptions").EngineDeadError()
        error.args = (watch.complaint(),)
        raise error


def _answer_questions(_: None, engine: Engine) -> None:
    if has_its_own_process(engine):
        with warning_instead("this engine cannot be watched"):
            stacks.answer_when_asked()
            questions.answer(engine, pulse.QUESTION, pulse.Taker(engine).take)
            questions.answer(engine, pulse.EVIDENCE, pulse.own_evidence)
