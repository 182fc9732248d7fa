"""Has the V1 runner make the model's input from a row that still holds placeholders."""

import importlib
from unittest import mock

import torch

from vllm_overlay import Cases, Fault
from vllm_overlay.modules import locate
from vllm_overlay_patches.fakes import HOST_MEMORY, require
from vllm_overlay_patches.fakes.engine import engine_config
from vllm_overlay_patches.fakes.worker import Inert

_MODULE = "vllm.v1.worker.gpu_model_runner"


def _embed(drafts: list[int]) -> None:
    require(locate(_MODULE), "V1 runner")
    module, config, row = importlib.import_module(_MODULE), engine_config(drafts=2), [7, *drafts]
    runner = type("Runner", (module.GPUModelRunner, Inert), {"__init__": Inert.__init__})(
        model_config=config.model_config,
        speculative_config=config.speculative_config,
        input_ids=Inert(gpu=torch.tensor(row)),
        positions=mock.MagicMock(),
        uses_xdrope_dim=0,
        _init_model_kwargs=lambda *_: {},
    )
    scheduler_output = Inert(
        total_num_scheduled_tokens=len(row), scheduled_spec_decode_tokens={"request": drafts}
    )
    with mock.patch.object(module, "get_pp_group", lambda: Inert(is_first_rank=True)):
        ids = runner._preprocess(scheduler_output, len(row))[0]
    with Fault.on(IndexError, saying="the embedding is given -1"):
        torch.nn.Embedding(10, 2)(ids)
    if ids[0] != 7 or (min(drafts) >= 0 and ids.tolist() != row):
        raise Fault("a real token has changed")


CASES = Cases(HOST_MEMORY, lambda: _embed([8, 9]))
CASES.add("a row keeps its placeholders", _embed, [-1, -1])
