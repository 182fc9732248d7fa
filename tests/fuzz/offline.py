"""The same requests through the offline engine, in a process of its own."""

import itertools
import json
import subprocess
import sys
import time

from tests.fuzz.online import AT_ONCE, NO_RECOVERY, OPTIONS, judge_answers
from tests.fuzz.requests import generate
from tests.live.server import ENGINE_OPTIONS, shim_environment
from tests.support import PROJECT

_MARK = "outcome: "
_SECONDS_PER_BATCH = 60  # not a count of steps, which are empty and quick while a grammar compiles
_ENGINE_REFUSED = "vllm-overlay refused"


def fuzz(model, scratch, seeds, overlay, most_deaths=1):
    """Yields (seed, outcome, detail). After a death it starts another engine, and goes on."""
    for _ in range(most_deaths):
        command = [sys.executable, "-m", __name__, model, str(seeds[0]), str(len(seeds))]
        environment = shim_environment(scratch, overlay) | NO_RECOVERY
        run = subprocess.run(
            command, cwd=PROJECT, env=environment, capture_output=True, text=True, check=False
        )
        results = [
            json.loads(line.removeprefix(_MARK)) for line in run.stdout.splitlines() if line.startswith(_MARK)
        ]
        yield from results
        if len(results) < len(seeds):
            yield seeds[len(results)], "death", run.stderr.strip()[-600:]
        if not (seeds := seeds[len(results) + AT_ONCE :]):
            return


def _add(llm, request):
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    options = dict(request.options)
    if "structured_outputs" in options:
        options["structured_outputs"] = StructuredOutputsParams(**options["structured_outputs"])
    prompt = request.prompt if isinstance(request.prompt, str) else {"prompt_token_ids": request.prompt}
    llm.llm_engine.add_request(str(request.seed), prompt, SamplingParams(**options))


def _run_batch(llm, requests):
    """The caller of an offline engine gets any exception at admission, and the engine goes on."""
    outcomes = {}
    for request in requests.values():
        try:
            _add(llm, request)
        except Exception as error:
            outcomes[request.seed] = "refused", str(error)[:200]
    deadline = time.monotonic() + _SECONDS_PER_BATCH
    for step in itertools.count():
        for request in requests.values():
            if step == 1 and request.hang_up and request.seed not in outcomes:
                llm.llm_engine.abort_request([str(request.seed)])
                outcomes[request.seed] = "hung up", ""
        if len(outcomes) == len(requests) or time.monotonic() > deadline:
            break
        for output in llm.llm_engine.step():
            answers = [(each.text, each.finish_reason, each.stop_reason) for each in output.outputs]
            if output.finished:
                refused = any(str(why).startswith(_ENGINE_REFUSED) for *_, why in answers)
                seed = int(output.request_id)
                outcomes[seed] = ("refused", "") if refused else judge_answers(requests[seed], answers)
    return [(seed, *outcomes.get(seed, ("hang", ""))) for seed in requests]


def _main(model, first, count):
    from vllm import LLM

    llm = LLM(model, enforce_eager=True, **ENGINE_OPTIONS | OPTIONS)
    seeds = range(int(first), int(first) + int(count))
    for start in range(0, len(seeds), AT_ONCE):
        batch = {seed: generate(seed, over_http=False) for seed in seeds[start : start + AT_ONCE]}
        for result in _run_batch(llm, batch):
            print(_MARK + json.dumps(result), flush=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
