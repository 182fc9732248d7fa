"""EngineCore reuses a buffer once a message's last frame is sent, though the first may still be going."""

from contextvars import ContextVar
from typing import Any

from vllm_overlay import Proceed, Target, noting
from vllm_overlay_patches.compat.probes import front_end as probes

_in_the_output_thread = ContextVar("in the output thread", default=False)


def keep_what_is_being_sent(target: Target) -> None:
    probes.reuses_a_buffer_being_sent.require(target)
    target.around("EngineCoreProc.process_output_sockets", _note_the_thread, watch=False)
    target.at("vllm.v1.serial_utils").after("MsgpackEncoder.encode_into", _send_a_copy, watch=False)


def _note_the_thread(proceed: Proceed[None]) -> None:
    return noting(_in_the_output_thread, True, proceed)


def _send_a_copy(frames: list[Any]) -> None:
    if len(frames) > 1 and _in_the_output_thread.get():
        frames[0] = bytes(frames[0])
