"""The engine reuses a message's buffer once its last frame is sent. ZeroMQ says so at once of a small one."""

from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat.code import names_used_by


def keep_what_is_being_sent(target: Target) -> None:
    used = names_used_by(target.get("EngineCoreProc.process_output_sockets"))
    if "encode_into" not in used or "_send_msg_tracking_payload" in used:
        raise NotNeeded("the engine waits until a buffer itself has been sent")
    target.at("vllm.v1.serial_utils").after("MsgpackEncoder.encode_into", _send_a_copy, watch=False)


@only_if("len(frames) > 1")
def _send_a_copy(frames: list[Any]) -> None:
    if len(frames) > 1:
        frames[0] = bytes(frames[0])
