"""Moves requests through the V1 runner's real batch, and reads what its sampler would be given."""

import importlib
from typing import Any

import torch
from vllm.sampling_params import SamplingParams

from vllm_overlay import Cases, Fault
from vllm_overlay.modules import locate
from vllm_overlay_patches.fakes import HOST_MEMORY, require
from vllm_overlay_patches.fakes.engine import call_with_known

_MODULE, _WORDS = "vllm.v1.worker.gpu_input_batch", 64


class Batch:
    def __init__(self) -> None:
        require(locate(_MODULE), "V1 runner")
        self._module = importlib.import_module(_MODULE)
        self.requests: dict[str, Any] = {}
        self.rows = call_with_known(
            self._module.InputBatch,
            **dict.fromkeys(("max_model_len", "max_num_batched_tokens", "vocab_size"), _WORDS),
            block_sizes=[16],
            kernel_block_sizes=[16],
            max_num_blocks_per_req=[4],
            max_num_reqs=8,
            device=torch.device("cpu"),
            pin_memory=False,
        )

    def add(self, name: str, allowed: list[int] | None = None, is_embedded: bool = False) -> None:
        self.requests[name] = call_with_known(
            self._module.CachedRequestState,
            req_id=name,
            prompt_token_ids=None if is_embedded else [7, 8, 9],
            prompt_embeds=torch.ones(3, 2) if is_embedded else None,
            sampling_params=SamplingParams(allowed_token_ids=allowed, repetition_penalty=2.0),
            block_ids=([1],),
            num_computed_tokens=0,
            **dict.fromkeys(("generator", "pooling_params")),
            mm_features=[],
            output_token_ids=[],
        )
        self.rows.add_request(self.requests[name])

    def remove(self, name: str) -> None:
        del self.requests[name]
        self.rows.remove_request(name)

    def check(self) -> None:
        self.rows.condense()
        self.rows.refresh_metadata()
        given = self.rows.sampling_metadata
        for row, request in enumerate(map(self.requests.__getitem__, self.rows.req_ids)):
            masks, allowed = given.allowed_token_ids_mask, request.sampling_params.allowed_token_ids
            if masks is not None and (~masks[row]).nonzero().ravel().tolist() != (
                allowed or [*range(_WORDS)]
            ):
                raise Fault("a request is bound by another's allowed_token_ids")
            if request.prompt_token_ids is None and {7, 8, 9} & set(given.prompt_token_ids[row].tolist()):
                raise Fault("a request is penalised for another's tokens")
            if self.rows.req_prompt_embeds.get(row) is not request.prompt_embeds:
                raise Fault("a request has another's embeddings")


def _moved_down(allowed: list[int] | None) -> None:
    batch = Batch()
    batch.add("first")
    batch.add("limited", allowed)
    batch.check()
    batch.remove("first")
    batch.check()
    batch.add("later")
    batch.check()


def _swapped() -> None:
    batch = Batch()
    batch.add("free")
    batch.add("limited", [5])
    batch.check()
    batch.rows.swap_states(0, 1)
    batch.check()


def _in_a_used_row(is_embedded: bool) -> None:
    batch = Batch()
    batch.add("first", is_embedded=not is_embedded)
    batch.check()
    batch.remove("first")
    batch.add("later", is_embedded=is_embedded)
    batch.check()


CASES = Cases(HOST_MEMORY, lambda: _moved_down(None))
CASES.add("a limited request has left a row", _moved_down, [5], fails_on="-0.30")
CASES.add("a limited request changes rows with another", _swapped, fails_on="-0.30")
CASES.add("embeddings follow token ids", _in_a_used_row, True)
CASES.add("token ids follow embeddings", _in_a_used_row, False, fails_on="-0.30")
