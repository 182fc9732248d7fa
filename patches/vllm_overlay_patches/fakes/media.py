"""Small, blank media, and a server on loopback that offers them."""

import base64
import contextlib
import importlib
import importlib.util
import io
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import numpy
from PIL import Image

from vllm_overlay.modules import locate
from vllm_overlay_patches.fakes import require

HAS_AUDIO = all(map(importlib.util.find_spec, ("soundfile", "av")))


def _library(name: str) -> Any:
    require(HAS_AUDIO or name == "cv2", "soundfile and av, which vllm[audio] brings")
    require(importlib.util.find_spec(name), name)
    return importlib.import_module(name)


def vllms(name: str) -> Any:
    require(locate("vllm.multimodal.media"), "media loaders that the fake knows")
    return getattr(importlib.import_module("vllm.multimodal.media"), name)


def as_url(kind: str, *parts: bytes) -> str:
    return f"data:{kind};base64," + ",".join(base64.b64encode(part).decode() for part in parts)


def saved(image: Any, kind: str = "PNG", **options: object) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def picture(side: int, kind: str = "PNG") -> bytes:
    return saved(Image.new("RGB", (side, side)), kind)


def film(frames: int, side: int = 128) -> bytes:
    cv2 = _library("cv2")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "film.avi")
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (side, side))
        for _ in range(frames):
            writer.write(numpy.zeros((side, side, 3), "uint8"))
        writer.release()
        return path.read_bytes()


def silence(seconds: int, rate: int = 16_000, padding: int = 0) -> bytes:
    kind = "WAV" if padding else "FLAC"
    _library("soundfile").write(file := io.BytesIO(), numpy.zeros(seconds * rate), rate, format=kind)
    return file.getvalue() + bytes(padding)


def silence_in_a_container(seconds: int, rate: int = 16_000) -> bytes:
    """Matroska, which only FFmpeg reads."""
    av, file = _library("av"), io.BytesIO()
    with av.open(file, "w", "matroska") as container:
        stream = container.add_stream("flac", rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(numpy.zeros((1, seconds * rate), "int16"), layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@contextlib.contextmanager
def offering(content: bytes) -> Iterator[str]:
    """Serves the media on loopback, and gives the server's address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(OSError):  # the client has had enough
                self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/media"
        finally:
            server.shutdown()
