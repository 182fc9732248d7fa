"""Lets EngineCore report the patches' states for itself and its workers."""

from functools import partial
from typing import Any

from vllm_overlay import Function, Target, attached, warning_instead
from vllm_overlay_patches.compat.engine import Engine, has_its_own_process
from vllm_overlay_patches.health import process_states, questions
from vllm_overlay_patches.health.process_states import ProcessState

QUESTION = "overlay_standings"
# A plugin's executor may not take a function, and any other has its worker in this process.
_EXECUTORS = ("vllm.v1.executor.multiproc_executor", "vllm.v1.executor.ray_")


class _OfWorkers(list[ProcessState]):
    pass


def answer_for_engines(target: Target) -> None:
    questions.allow(target)
    target.after("EngineCore.__init__", _prepare)


def of_engine(engine: object) -> list[ProcessState]:
    return [*process_states.here(process_states.ENGINE, engine), *attached(engine, _OfWorkers)]


def _prepare(_: None, engine: Engine) -> None:
    """The workers are asked just once, after their warm-up, so that no step ever waits for it."""
    with warning_instead("the patches' states in this engine will not be known"):
        if has_its_own_process(engine):
            questions.answer(engine, QUESTION, partial(of_engine, engine))
        is_rescaling = getattr(engine.vllm_config.parallel_config, "enable_elastic_ep", False)
        if type(engine.model_executor).__module__.startswith(_EXECUTORS) and not is_rescaling:
            heard = engine.model_executor.collective_rpc(_question(process_states.__name__))
            absent = [
                each._replace(state="off", reason="a worker runs without the overlay")
                for each in process_states.here(process_states.WORKER)
            ]
            rows = dict.fromkeys(ProcessState(*row) for rows in heard for row in rows or absent)
            process_states.of_the_others = list(rows)
            attached(engine, _OfWorkers).extend(rows)


def _question(module: str) -> Function:
    """A nested function is pickled by value, so a worker without the overlay can run it."""

    def ask(_: Any) -> list[tuple[str, ...]] | None:
        try:
            found = __import__("importlib").import_module(module)
            return list(map(tuple, found.here(found.WORKER)))
        except Exception:  # it would leave the other workers' replies unread
            return None

    return ask
