"""The engine reuses a message's buffer once its last frame is sent. ZeroMQ says so at once of a small one."""

from contextvars import ContextVar
from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target, noting
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat.code import names_used_by

_in_the_output_thread = ContextVar("in the output thread", default=False)


def keep_what_is_being_sent(target: Target) -> None:
    used = names_used_by(target.get("EngineCoreProc.process_output_sockets"))
    if "encode_into" not in used or "_send_msg_tracking_payload" in used:
        raise NotNeeded("the engine waits until a buffer itself has been sent")
    target.around("EngineCoreProc.process_output_sockets", _note_the_thread, watch=False)
    target.at("vllm.v1.serial_utils").after("MsgpackEncoder.encode_into", _send_a_copy, watch=False)


def _note_the_thread(proceed: Proceed[None]) -> None:
    return noting(_in_the_output_thread, True, proceed)


@only_if("len(frames) > 1")
def _send_a_copy(frames: list[Any]) -> None:
    if len(frames) > 1 and _in_the_output_thread.get():
        frames[0] = bytes(frames[0])
