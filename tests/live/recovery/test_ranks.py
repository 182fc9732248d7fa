"""Faults in real workers: one in the engine's process, and two ranks that meet over gloo."""

import logging
import os
import sys
from functools import partial

import pytest

from tests.live.recovery.in_process import RUNNERS, core_of, start
from tests.support import RELEASE
from vllm_overlay.versions import among

pytestmark = [pytest.mark.with_cpu_shim, pytest.mark.mainly_on("newest")]

RUNNER = RUNNERS[0]
TENSORS, PIPELINE = {"tensor_parallel_size": 2}, {"pipeline_parallel_size": 2}
BAD_SEED = 13


def sabotage(wrapper, place, ranks=(0, 1), call=3, message="sabotage"):
    """Runs in each worker."""
    runner, calls = wrapper.worker.model_runner, []
    owner, name = {
        "before the step": (wrapper.worker, "execute_model"),
        "between layers": (getattr(runner.model.model.layers[1], "mlp", None), "forward"),
        "sampling": (runner, "sample" if hasattr(runner, "sample") else "_sample"),
        "adding a row": (getattr(runner, "req_states", None) or type(runner.input_batch), "add_request"),
    }[place]
    stock = getattr(owner, name)

    def broken(*args, **kwargs):
        calls.append(name)
        if len(calls) == call:
            raise RuntimeError(message)
        return stock(*args, **kwargs)

    if wrapper.rpc_rank in ranks:
        setattr(owner, name, broken)


def fail_for_a_seed(wrapper):
    stock = wrapper.worker.execute_model

    def execute_model(plan):
        if any(new.sampling_params.seed == BAD_SEED for new in plan.scheduled_new_reqs):
            raise RuntimeError("sabotage")
        return stock(plan)

    wrapper.worker.execute_model = execute_model


def trial_on(models, runner, **options):
    from tests.live.recovery.replayed import PREAMBLE, Trial, greedy

    llm = start(models / "llama", runner, **options)
    return llm, Trial(llm, {name: (PREAMBLE + name, greedy(max_tokens=4), {}) for name in ("One", "Two")})


def survives(llm, trial, place):
    scheduler = core_of(llm).scheduler
    llm.collective_rpc(partial(sabotage, place=place))
    trial.check(trial.serve())
    assert core_of(llm).scheduler is not scheduler


def ends_only_the_culprit(llm):
    from tests.live.recovery.replayed import greedy

    prompts = ["One", "Two", "Three"]
    calm = [each.outputs[0].token_ids for each in llm.generate(prompts, greedy(max_tokens=2, logprobs=None))]
    llm.collective_rpc(fail_for_a_seed)
    params = [greedy(max_tokens=2, logprobs=None, seed=seed) for seed in (None, BAD_SEED, None)]
    first, culprit, last = (each.outputs[0] for each in llm.generate(prompts, params))
    assert [first.token_ids, last.token_ids] == calm[::2]
    assert culprit.finish_reason == "error" and "raises RuntimeError" in culprit.stop_reason


def reason_for_stopping(llm, **fault):
    from tests.live.recovery.replayed import greedy

    sys.modules["vllm_overlay_patches.engine.recovery.ranks"].SECONDS_FOR_THE_OTHER_RANKS = 5
    records, handler = [], logging.Handler()
    handler.emit = records.append
    logging.getLogger("vllm.overlay").addHandler(handler)
    llm.collective_rpc(partial(sabotage, **fault))
    with pytest.raises(RuntimeError, match="sabotage"):
        llm.generate(["One", "Two", "Three"], greedy())
    (record,) = records
    return record.getMessage().removeprefix("vllm-overlay: the engine cannot recover, because ")


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("async_scheduling", [False, True], ids=["sync", "async"])
def test_tensor_parallel_ranks_that_fail_together(tiny_models, runner, async_scheduling):
    llm, trial = trial_on(tiny_models, runner, async_scheduling=async_scheduling, **TENSORS)
    trial.with_faults_in_steps(2)
    survives(llm, trial, "between layers")
    survives(llm, trial, "sampling")
    ends_only_the_culprit(llm)


def pipelines():
    for runner in RUNNERS:
        yield pytest.param(runner, False, id=f"sync-{runner}")
        if runner == "V2" or among(RELEASE, "-0.30"):  # later releases refuse this on the V1 runner
            yield pytest.param(runner, True, id=f"async-{runner}")


@pytest.mark.parametrize("runner, async_scheduling", list(pipelines()))
def test_pipeline_stages_that_fail_together(tiny_models, runner, async_scheduling):
    llm, trial = trial_on(tiny_models, runner, async_scheduling=async_scheduling, **PIPELINE)
    trial.with_faults_in_steps(3)
    survives(llm, trial, "before the step")
    ends_only_the_culprit(llm)


def test_a_rank_left_in_a_collective_stops_the_engine(tiny_models):
    llm = start(tiny_models / "llama", RUNNER, **TENSORS)
    assert reason_for_stopping(llm, place="between layers", ranks=[0]).startswith(
        "the workers do not all answer"
    )


def test_a_rank_whose_error_no_one_reads_stops_the_engine_without_a_timeout(tiny_models):
    """Only rank 0 replies. On stock, rank 1 just logs its error, while rank 0 waits in a collective."""
    from tests.live.recovery.replayed import greedy

    os.environ["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"] = "40"
    llm = start(tiny_models / "llama", RUNNER, async_scheduling=True, **TENSORS)
    right, sent = list(llm.generate("One", greedy(max_tokens=8))[0].outputs[0].token_ids), []
    llm.collective_rpc(partial(sabotage, place="between layers", ranks=[1], message="CUDA out of memory"))
    llm.llm_engine.add_request("disturbed", "One", greedy(max_tokens=8))
    with pytest.raises(Exception) as stop:
        for _ in range(20):
            sent += [list(each.outputs[0].token_ids) for each in llm.llm_engine.step()]
    assert sent[-1] == right[:2]
    assert not isinstance(stop.value, TimeoutError)


def test_stages_that_disagree_stop_the_engine(tiny_models):
    reason = reason_for_stopping(
        start(tiny_models / "llama", RUNNER, **PIPELINE), place="sampling", ranks=[1]
    )
    # The V2 runner's first stage waits to be told what was sampled.
    assert reason.startswith(
        "the ranks did not all fail" if RUNNER == "V1" else "the workers do not all answer"
    )


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_half_written_batch_stops_the_engine(tiny_models, runner):
    reason = reason_for_stopping(start(tiny_models / "llama", runner), place="adding a row", call=2)
    assert reason.endswith("its runner's batch is half written")
