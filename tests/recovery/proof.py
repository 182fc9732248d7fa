"""Raises at each line that a step executes, and checks that no client can tell."""

import logging
import random
import re
from typing import NamedTuple

from tests.recovery.lines import MOMENTS, Tracer
from tests.recovery.workload import ENGINES, Workload
from vllm_overlay import describe
from vllm_overlay_patches.engine.recovery import budget

_NOT_UNDER_TEST = ("vllm_overlay_patches.fakes", "vllm_overlay_patches.engine.recovery")


class Result(NamedTuple):
    lines: int
    points: int
    tried: int
    problems: list[str]


def prove(engine, moments=MOMENTS, sample=None, seed=0, only=""):
    logging.disable()
    budget.FAULTS_IN_A_PERIOD = float("inf")
    workload = Workload(**ENGINES[engine])
    calm = workload.run()
    survey = Tracer(_is_under_test)
    assert _problem(workload, survey, calm) is None
    assert not any("error" in answer[-1] for name, answer in calm.items() if name != "aborted")
    points = [point for point in survey.points(moments) if re.search(only, str(point))]
    tried, problems = 0, []
    for point in random.Random(seed).sample(points, sample) if sample else points:
        tracer = Tracer(_is_under_test, point)
        if problem := _problem(workload, tracer, calm):
            problems.append(f"{point}: {problem}")
            workload = Workload(**ENGINES[engine])
            workload.run()
        tried += tracer.has_raised
    return Result(len(survey.counts), len(points), tried, problems)


def _problem(workload, tracer, calm):
    try:
        with tracer.on():
            answers = workload.run()
    except Exception as error:
        return describe(error)
    if changed := {name: (answer, calm[name]) for name, answer in answers.items() if answer != calm[name]}:
        return f"answers changed: {changed}"
    return f"left over: {', '.join(leaks)}" if (leaks := workload.leaks()) else None


def _is_under_test(frame):
    """vLLM's code and the other patches', as called by a step, an arrival or an abort."""
    if frame.f_globals["__name__"].startswith(_NOT_UNDER_TEST):
        return False
    while frame := frame.f_back:
        if frame.f_globals.get("__name__", "").endswith("recovery.supervisor"):
            return True
    return False
