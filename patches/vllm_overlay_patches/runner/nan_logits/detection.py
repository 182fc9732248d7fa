"""The part of the NaN check that both model runners share."""

from torch import Tensor

SCORE_AGAIN = "_overlay_prompt_logprobs_lost"
"""This attribute of a `scheduler_output` lists requests whose prompt logprobs must be computed again."""


def nan_if_any_is(logits: Tensor) -> Tensor:
    """Returns one value for each row, in one kernel. A maximum propagates NaN, and ignores -inf."""
    return logits.amax(dim=-1)
