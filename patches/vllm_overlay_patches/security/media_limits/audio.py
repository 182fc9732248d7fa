"""A few kilobytes of compressed silence are hours of samples, and a forged rate multiplies them again."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.security.media_limits import budget

_FILE_LIMIT = "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB"
_MODELS_RATE, _BYTES_A_SAMPLE = 16_000, 4


def check_audio(target: Target) -> None:
    probes.loads_media_without_a_budget.require(target)
    target.find("load_audio")
    target.before("AudioMediaIO.load_bytes", _check_the_size, watch=False)
    target.before("load_audio_soundfile", partial(_check_the_header, target.get("soundfile")))
    target.replace("av", _Proxy(target.get("av"), open=partial(_open, target.get("av"))))
    target.around("load_audio", _with_the_reason)


def _check_the_size(_: object, data: bytes) -> None:
    """vLLM holds only transcriptions to this setting. Its default would refuse chats that stock serves."""
    if (megabytes := int(os.environ.get(_FILE_LIMIT) or 0)) and len(data) > megabytes << 20:
        budget.refuse(
            f"The audio has {len(data)} bytes, and {_FILE_LIMIT} is {megabytes}; send a shorter clip."
        )


def _charge(spent: budget.Budget, samples: int, channels: int, rate: int) -> None:
    resampled = samples * _MODELS_RATE / max(1, rate)
    for limit in ("decoded_bytes", "audio_bytes"):
        spent.charge(limit, max(samples, resampled) * channels * _BYTES_A_SAMPLE)


def _check_the_header(soundfile: Any, path: Any) -> None:
    start = path.tell() if hasattr(path, "tell") else None
    try:
        with soundfile.SoundFile(path) as file:
            shape = file.frames, file.channels, file.samplerate
    except Exception:  # vLLM meets the same error, and turns to another decoder
        return
    finally:
        if start is not None:
            path.seek(start)
    _charge(budget.current(), *shape)


def _open(av: Any, *args: Any, **kwargs: Any) -> Any:
    def decode(*args: Any, **kwargs: Any) -> Iterator[Any]:
        for frame in container.decode(*args, **kwargs):
            _charge(spent, frame.samples, len(frame.layout.channels), frame.sample_rate)
            yield frame

    container, spent = av.open(*args, **kwargs), budget.current()
    return _Proxy(container, decode=decode)


class _Proxy:
    def __init__(self, inner: Any, **own: object) -> None:
        vars(self).update(own, _inner=inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __enter__(self) -> "_Proxy":
        self._inner.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._inner.__exit__(*error)


def _with_the_reason(proceed: Proceed[object]) -> object:
    try:
        return proceed()
    except ValueError as error:  # some releases call any error an invalid file
        if isinstance(error.__cause__, budget.Refused):
            raise error.__cause__ from None
        raise
