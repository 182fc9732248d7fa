"""Runs requests through a GDN layer with speculative decoding, and compares them with one prefill."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vllm_overlay_patches.fakes.gdn import GdnLayer, Row


@dataclass(frozen=True)
class Turn:
    request: int
    tokens: int
    kept: int | None = None
    """For a row with drafts, how many of its tokens turn out right."""


def largest_error(
    gdn: GdnLayer,
    steps: Sequence[Sequence[Turn]],
    in_one_pass: Callable[[Tensor], Tensor] | None = None,
    module: Any = None,
) -> float:
    """`in_one_pass` gives the outputs for a whole sequence. By default that is the layer's own prefill."""
    inputs: dict[int, list[Tensor]] = defaultdict(list)
    outputs: dict[int, list[Tensor]] = defaultdict(list)
    accepted: dict[int, int] = {}
    for turns in steps:
        rows = [
            Row(
                turn.request,
                turn.tokens,
                context=len(inputs[turn.request]),
                drafts=-1 if turn.kept is None else turn.tokens - 1,
                accepted=accepted.get(turn.request, 1),
            )
            for turn in turns
        ]
        lengths = [turn.tokens for turn in turns]
        hidden = torch.randn(sum(lengths), gdn.module.hidden_size).to(gdn.dtype)
        result = gdn.forward(rows, hidden, module)
        for turn, given, got in zip(turns, hidden.split(lengths), result.split(lengths), strict=True):
            inputs[turn.request].extend(given[: turn.kept])
            outputs[turn.request].extend(got[: turn.kept])
            accepted[turn.request] = turn.kept or 1
    whole = in_one_pass or (lambda hidden: gdn.forward([Row(0, len(hidden))], hidden))
    errors = [
        (whole(torch.stack(inputs[each])).float() - torch.stack(outputs[each])).abs() for each in inputs
    ]
    return float(torch.cat(errors).nan_to_num(torch.inf).max())
