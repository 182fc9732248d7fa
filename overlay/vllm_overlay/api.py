"""Gathers the public names, which `vllm_overlay` hands out on first use."""

from vllm_overlay.errors import NotNeeded as NotNeeded
from vllm_overlay.errors import StrictModeError as StrictModeError
from vllm_overlay.errors import Unrecognised as Unrecognised
from vllm_overlay.messages import warn_once as warn_once
from vllm_overlay.patch import Hook as Hook
from vllm_overlay.patch import Patch as Patch
from vllm_overlay.proof.case import Case as Case
from vllm_overlay.proof.case import Fault as Fault
from vllm_overlay.runtime import patch_statuses as patch_statuses
from vllm_overlay.state import PatchStatus as PatchStatus
from vllm_overlay.state import State as State
from vllm_overlay.target import Target as Target
