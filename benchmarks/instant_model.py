"""A worker whose model takes no time, so that a server's speed depends only on its CPU."""

import os
import time

import torch
from cpu_shim.worker import Worker
from vllm.v1.outputs import ModelRunnerOutput

RUNNER_SECONDS = float(os.environ["BENCHMARK_RUNNER_MS"]) / 1000
EMBEDDING = torch.full((1024,), 1 / 32)
FIRST_WORD, WORDS = 1000, 2000  # these ids are whole words in SmolLM2's vocabulary


class InstantWorker(Worker):
    """The model runner is skipped too. A busy wait can play the CPU time that it takes on a GPU's host."""

    steps = 0

    def execute_model(self, scheduler_output):
        busy_until = time.perf_counter() + RUNNER_SECONDS
        while time.perf_counter() < busy_until:
            pass
        request_ids = list(scheduler_output.num_scheduled_tokens)
        output = ModelRunnerOutput(req_ids=request_ids, **_index_of(request_ids))
        if self.model_config.runner_type == "pooling":
            output.pooler_output = [EMBEDDING] * len(request_ids)
        else:
            self.steps += 1
            output.sampled_token_ids = [[FIRST_WORD + self.steps % WORDS] for _ in request_ids]
        return output


def _index_of(request_ids):
    """Newer releases derive this field themselves."""
    if "req_id_to_index" not in ModelRunnerOutput.__dataclass_fields__:
        return {}
    return {"req_id_to_index": {each: index for index, each in enumerate(request_ids)}}
