import socket

from torch.distributed import TCPStore
from vllm.platforms.cpu import CpuPlatform


class RayPlatform(CpuPlatform):
    """Ray schedules the ranks on accelerators that its nodes only claim to have."""

    ray_device_key = "NPU"


def _open_on_loopback(store, *args, _stock=TCPStore.__init__, **kwargs):
    if kwargs.get("port") == 0:  # the first actor's store, which would listen on every interface
        listener = socket.create_server(("127.0.0.1", 0))
        kwargs.update(port=listener.getsockname()[1], master_listen_fd=listener.detach())
    _stock(store, *args, **kwargs)


TCPStore.__init__ = _open_on_loopback
