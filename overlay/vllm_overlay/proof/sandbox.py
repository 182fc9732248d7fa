"""Builds the environment for a reproduction: no device, no network, and no cache shared with a server."""

import os
from pathlib import Path

_NO_DEVICES = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "ROCR_VISIBLE_DEVICES": "",
    "ONEAPI_DEVICE_SELECTOR": "*:cpu",
    "JAX_PLATFORMS": "cpu",
}
_NO_NETWORK = {
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DO_NOT_TRACK": "1",
}
# A thread pool does not survive a fork.
_NO_THREAD_POOLS = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
_SCRATCH_FOLDERS = (
    "TMPDIR",
    "XDG_CACHE_HOME",
    "HF_HOME",
    "VLLM_CACHE_ROOT",
    "VLLM_CONFIG_ROOT",
    "TRITON_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "TORCHINDUCTOR_CACHE_DIR",
)
# These would send a side's metrics, logs or kernels to where the server's go.
_SERVER_OUTPUTS = ("PROMETHEUS_MULTIPROC_DIR", "VLLM_LOGGING_CONFIG_PATH", "TRITON_CACHE_MANAGER")


def sandboxed_environment(scratch: Path) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _SERVER_OUTPUTS}
    for variable in _SCRATCH_FOLDERS:
        folder = scratch / variable.lower()
        folder.mkdir(parents=True)
        environment[variable] = str(folder)
    if path := environment.get("PYTHONPATH"):  # a side runs in its scratch folder
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, path.split(os.pathsep)))
    return environment | _NO_DEVICES | _NO_NETWORK | _NO_THREAD_POOLS
