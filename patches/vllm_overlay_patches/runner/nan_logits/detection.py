"""What both model runners share."""

from torch import Tensor

SCORE_AGAIN = "_overlay_prompt_logprobs_lost"
"""On a `scheduler_output`: the requests whose prompt logprobs were dropped along with their first token."""


def nan_if_any_is(logits: Tensor) -> Tensor:
    """One value for each row, from one kernel. A maximum passes NaN on, and takes no notice of -inf."""
    return logits.amax(dim=-1)
