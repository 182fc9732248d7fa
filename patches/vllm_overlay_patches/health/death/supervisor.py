"""The supervisor of `--data-parallel-multi-port-external-lb` exits with 0 after a rank has failed."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.health import log
from vllm_overlay_patches.health.death import children, exit_status


class _Ending:
    """This decides the exit status, so it belongs to the whole process."""

    was_asked_for = False
    cause: str | None = None


def fail_supervisors(target: Target) -> None:
    target.before("DPSupervisor._handle_signal", _note_the_signal, watch=False)
    target.before("DPSupervisor._shutdown_children", _note_the_cause, watch=False)
    target.after("run_dp_supervisor", _fail_unless_asked_to_stop)


def _note_the_signal() -> None:
    _Ending.was_asked_for = True


def _note_the_cause(supervisor: Any) -> None:
    """This runs before the other ranks are ended, after which they would all look dead."""
    if not _Ending.was_asked_for:
        endings = (
            f"{log.label(each.name, each.pid)} {children.how_it_ended(each.exitcode)}"
            for each in supervisor._processes
            if not each.is_alive()
        )
        _Ending.cause = next(endings, "a data-parallel rank fails its /health; the cause is in its own lines")


def _fail_unless_asked_to_stop(_: None) -> None:
    if _Ending.cause:
        exit_status.fail(_Ending.cause)
