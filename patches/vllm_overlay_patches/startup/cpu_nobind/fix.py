"""vLLM's last step in reading the setting is to log each rank's cores. Unbound ranks have none."""

from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import startup as probes

_PARSE = "OMPProcessManager._parse_omp_threads_bind_env"


def start_unbound(target: Target) -> None:
    probes.logs_cores_of_unbound_ranks.require(target)
    target.around(_PARSE, _without_that_line)


def _without_that_line(proceed: Proceed[None], manager: Any) -> None:
    try:
        proceed()
    except IndexError:
        if not (vars(manager).get("skip_setup") and vars(manager).get("cpu_lists") == []):
            raise
