"""Charges a video to the budget once its frames are chosen, and before the first is decoded."""

from collections.abc import Sized
from typing import Any

from vllm_overlay import Function, NotFound, Target
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.security.media_limits import budget

_BYTES_A_PIXEL = 3
_WIDTH, _HEIGHT = 3, 4  # OpenCV's numbers for these properties


def check_video(target: Target) -> None:
    probes.loads_media_without_a_budget.require(target)
    decoders: dict[str, tuple[str, Function]] = {
        "OpenCVVideoBackendMixin": ("read_frames", _for_opencv),
        "PyAVVideoBackendMixin": ("decode_frames", _for_pyav),
        "TorchCodecVideoBackendMixin": ("decode_torchcodec_frames", _for_torchcodec),
    }
    own = [
        name
        for name, kind in vars(target.module).items()
        if name in decoders and kind.__module__ == target.module.__name__
    ]
    if not own:
        raise NotFound("its decoders are elsewhere")
    for name in own:
        target.before(f"{name}.{decoders[name][0]}", decoders[name][1], watch=False)


def _for_opencv(_: object, cap: Any, frame_idx: Sized) -> None:
    _charge(frame_idx, cap.get(_WIDTH), cap.get(_HEIGHT))


def _for_pyav(container: Any, frame_indices: Sized) -> None:
    _charge(frame_indices, container.streams.video[0].width, container.streams.video[0].height)


def _for_torchcodec(decoder: Any, frame_indices: Sized) -> None:
    _charge(frame_indices, decoder.metadata.width or 0, decoder.metadata.height or 0)


def _charge(frames: Sized, width: float, height: float) -> None:
    budget.current().charge("decoded_bytes", len(frames) * width * height * _BYTES_A_PIXEL)
