"""Faults that `explain` recognises, though they are not vLLM's."""

from vllm_overlay.logs.diagnosis import ForeignFault

FAULTS = [
    ForeignFault(
        name="lmdeploy-shared-matcher",
        summary="in LMDeploy 0.11, TurboMind's tensor-parallel ranks share one C++ grammar matcher",
        symptoms=("The matcher has terminated after accepting the stop token", "double free or corruption"),
        remedy="upgrade to LMDeploy 0.12.2 or later",
    )
]
