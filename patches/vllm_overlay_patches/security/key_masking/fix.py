import copy
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import front_end as probes

_SECRETS = ("api_key", "hf_token")


def mask_secrets(target: Target) -> None:
    probes.logs_secret_arguments.require(target)
    target.around("log_non_default_args", _masked)


def _masked(proceed: Proceed[object], args: Any) -> object:
    shown = copy.copy(args)
    for name in _SECRETS:
        if getattr(args, name, None) not in (None, True, False):
            setattr(shown, name, "***")
    return proceed(args=shown)
